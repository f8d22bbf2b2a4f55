"""What a reconstruction leaves: enough to view and to mesh it, with no networks."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from quicksplat_ns.capture import Cameras, Capture, DepthMaps, Similarity, Views
from quicksplat_ns.capture.frames import FARTHEST
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.evidence.facts import VOXEL
from quicksplat_ns.mesh import Mesh
from quicksplat_ns.mesh.batches import Batch, batch_rows
from quicksplat_ns.mesh.fusion import fuse_batches
from quicksplat_ns.render import Disks, render_depth
from quicksplat_ns.sparse import Voxels

MESH_VOXEL = 0.02
_STEPS = 2**24
MOST_CORRECTION = 0.25  # cameras that are typically farther from the saved ones are other cameras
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

    def place(self, capture: Capture) -> Capture:
        """The capture that this was made from, in the working frame and with corrected cameras."""
        capture = capture.moved(self.input_to_world @ capture.input_to_world.inverse())
        cameras = self.corrected(capture.views.cameras)
        return replace(capture, views=replace(capture.views, cameras=cameras))

    def corrected(self, given: Cameras) -> Cameras:
        """The saved cameras at the size of the capture's, which are in the working frame."""
        if len(given) != len(self.cameras):
            fault = f"it used {len(self.cameras)} photos, and there are now {len(given)}"
        elif (given.centres - self.cameras.centres).norm(dim=1).median() > MOST_CORRECTION:
            fault = "its cameras stood elsewhere"
        else:
            return self.cameras.resized(given.width, given.height)
        raise QuickSplatError(
            f"The saved run was not made from this capture: {fault}. "
            "Give it the same capture and the same split, or start a new run."
        )

    def state(self) -> dict[str, Tensor]:
        """Plain tensors, for a checkpoint."""
        state = {field.name: getattr(self.disks, field.name) for field in fields(Disks)} | {
            "support": self.support,
            "voxels": self.voxels,
            "world_to_camera": self.cameras.world_to_camera,
            "intrinsics": self.cameras.intrinsics,
            "image_size": torch.tensor([self.cameras.width, self.cameras.height]),
            "exposures": self.exposures,
            "input_to_world": torch.tensor(self.input_to_world.matrix),
        }
        return state if self.cameras.far is None else state | {"far": self.cameras.far}

    @staticmethod
    def from_state(state: dict[str, Tensor]) -> Scene:
        width, height = state["image_size"].tolist()
        return Scene(
            Disks(*(state[field.name] for field in fields(Disks))),
            state["support"],
            state["voxels"],
            Cameras(state["world_to_camera"], state["intrinsics"], width, height, state.get("far")),
            state["exposures"],
            Similarity(state["input_to_world"].cpu().numpy()),
        )


def mesh_scene(scene: Scene, views: Views) -> Mesh:
    """The mesh in the input's frame, given the views of `Scene.place`."""
    mesh = fuse_disks(scene.disks, views)
    if mesh.is_empty:
        raise QuickSplatError(NO_SURFACE)
    mesh = replace(mesh, support=support_at(mesh.vertices, scene))
    return mesh.moved(scene.input_to_world.inverse())


def fuse_disks(disks: Disks, views: Views) -> Mesh:
    """The fusion of the disks' median depth in the views."""
    parts = (views[rows] for rows in batch_rows(views.cameras))
    batches = [as_batch(some, render_depth(disks, some.cameras)) for some in parts]
    return fuse_batches(batches, MESH_VOXEL)


def as_batch(views: Views, depth: Tensor) -> Batch:
    """What is fused of the z-depth [V, H, W] that any model renders for the views."""
    counts = depth < FARTHEST
    if views.masks is not None:
        counts &= views.masks.to(depth.device)
    return Batch(DepthMaps.certain(views.cameras, depth * counts), views.photos)


def support_at(points: Tensor, scene: Scene) -> Tensor:
    """The mean support [P], by opacity, of the disks in the eight voxels round each point."""
    voxels, rows = Voxels.around(scene.disks.positions, VOXEL)
    weights = scene.disks.opacities
    # Whole numbers have the same sum in any order, so a GPU gives the same mesh every time.
    terms = (_STEPS * torch.stack([weights * scene.support, weights], dim=1)).long()
    sums = terms.new_zeros(len(voxels) + 1, 2)  # the last row stands for empty voxels
    sums = sums.index_add_(0, rows, terms) / _STEPS
    corners, own = Voxels.around(points - VOXEL / 2, VOXEL)
    total, weight = sums[voxels.rows_around(corners, 0, 1).long()].sum(0)[own].T
    return total / weight.clamp(min=1e-6)
