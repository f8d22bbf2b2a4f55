"""What a reconstruction leaves: enough to view and to mesh it, with no networks."""

from __future__ import annotations

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from quicksplat_ns.capture import Cameras, DepthMaps, Similarity, Views
from quicksplat_ns.capture.frames import FARTHEST
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.mesh import Mesh, fuse
from quicksplat_ns.render import Disks, render_depth

MESH_VOXEL = 0.02
NO_SURFACE = (
    "Found no surface in this capture. Check that the photos overlap, that they were taken from "
    "different positions, and that their poses are right."
)


@dataclass(frozen=True)
class Scene:
    """All in the working frame."""

    disks: Disks
    support: Tensor  # [N] how many views measured depth at each disk, by their confidence
    voxels: Tensor  # [M, 3] int32, the scaffold's coordinates
    cameras: Cameras  # of the training photos, corrected
    exposures: Tensor  # [V, 3] gains from the disks' colours to each photo's
    input_to_world: Similarity

    def to(self, device: torch.device | str) -> Scene:
        return Scene.from_state({name: part.to(device) for name, part in self.state().items()})

    def state(self) -> dict[str, Tensor]:
        """Plain tensors, for a checkpoint."""
        return {field.name: getattr(self.disks, field.name) for field in fields(Disks)} | {
            "support": self.support,
            "voxels": self.voxels,
            "world_to_camera": self.cameras.world_to_camera,
            "intrinsics": self.cameras.intrinsics,
            "image_size": torch.tensor([self.cameras.width, self.cameras.height]),
            "exposures": self.exposures,
            "input_to_world": torch.tensor(self.input_to_world.matrix),
        }

    @staticmethod
    def from_state(state: dict[str, Tensor]) -> Scene:
        return Scene(
            Disks(*(state[field.name] for field in fields(Disks))),
            state["support"],
            state["voxels"],
            Cameras(state["world_to_camera"], state["intrinsics"], *state["image_size"].tolist()),
            state["exposures"],
            Similarity(state["input_to_world"].cpu().numpy()),
        )


def mesh_scene(scene: Scene, views: Views) -> Mesh:
    """Fuses the disks' median depth in the training views. The mesh is in the input's frame."""
    maps = DepthMaps.certain(scene.cameras, render_depth(scene.disks, scene.cameras))
    if views.masks is not None:
        maps = maps.where(views.masks)
    mesh = fuse(maps.within(FARTHEST), views.photos, MESH_VOXEL)
    if len(mesh.faces) == 0:
        raise QuickSplatError(NO_SURFACE)
    return mesh.moved(scene.input_to_world.inverse())
