"""Finds the ground truth of a capture, and scores meshes against it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from quicksplat_ns.capture import Cameras, DepthMaps, Similarity
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.mesh import Mesh, cast_depth, metrics
from quicksplat_ns.mesh.truth import read_surface, read_truth

if TYPE_CHECKING:
    from quicksplat_ns.readers import CaptureDataManager

DEPTH_MAPS = Path("gt/depth")
LASER_SCAN = Path("scans/mesh_aligned_0.05.ply")  # of a ScanNet++ scene


@dataclass(frozen=True)
class Truth:
    """On the CPU, in metres and near the origin, where float32 holds it. It has maps or a scan."""

    input_to_metres: Similarity
    maps: DepthMaps | None
    points: Tensor | None  # [P, 3]: what the maps see, if that is given apart from them
    scan: Mesh | None  # the whole surface; with no faces, a cloud of points

    def place(self, mesh: Mesh) -> Mesh:
        """A mesh of the input's frame, in this one."""
        return _placed(mesh, self.input_to_metres)

    def score(self, mesh: Mesh) -> dict[str, float]:
        """Every score that this truth allows, of a mesh in the input's frame."""
        mesh = self.place(mesh)
        if self.maps is not None:
            scores = metrics.score_mesh(mesh, self.maps, self.points)
        else:
            assert self.scan is not None
            scores = metrics.score_surface(mesh, self.scan)
        if self.scan is not None and not self.scan.is_empty:
            scores["paper_chamfer"] = metrics.paper_chamfer(mesh, self.scan)
        return scores


def find_truth(capture: Path) -> Path | None:
    """The folder with a capture's truth, given anything that `--data` takes."""
    capture = capture.absolute()
    folder = capture if capture.is_dir() else capture.parent
    if (folder / DEPTH_MAPS).is_dir():
        return folder
    scenes = folder, folder.parent, folder.parent.parent  # up from dslr/nerfstudio
    return next((scene for scene in scenes if (scene / LASER_SCAN).is_file()), None)


def load_truth(
    source: Path, input_to_metres: Similarity, manager: CaptureDataManager | None
) -> Truth:
    """From a capture or a PLY file. A true mesh gives maps in the held-out views of `manager`."""
    if source.suffix.lower() != ".ply":
        folder = find_truth(source)
        if folder is None:
            raise QuickSplatError(
                f"{source} has no ground truth: neither {DEPTH_MAPS} nor {LASER_SCAN}. "
                "Give --truth a capture that has, or a PLY of points or triangles."
            )
        if (folder / DEPTH_MAPS).is_dir():
            return Truth(input_to_metres, *read_truth(folder, input_to_metres), None)
        source, manager = folder / LASER_SCAN, manager or _manager_of(folder)

    scan = _placed(read_surface(source), input_to_metres)
    if scan.is_empty or manager is None or not manager.held_out:
        return Truth(input_to_metres, None, None, scan)
    cameras = held_out_cameras(manager, input_to_metres)
    depth = torch.cat([cast_depth(scan, cameras[[view]]) for view in range(len(cameras))])
    if not depth.any():
        raise QuickSplatError(
            f"No held-out camera sees {source}. It must be in the frame and units of the input."
        )
    return Truth(input_to_metres, DepthMaps.certain(cameras, depth), None, scan)


def metres_about(mesh: Mesh, metres_per_unit: float) -> Similarity:
    """From the input's frame to one in metres, whose origin is in the middle of the mesh."""
    middle = mesh.vertices.cpu().double().median(dim=0).values.numpy()
    return Similarity.of(scale=metres_per_unit, shift=-metres_per_unit * middle)


def held_out_cameras(manager: CaptureDataManager, input_to_frame: Similarity) -> Cameras:
    from quicksplat_ns.readers.cameras import from_nerfstudio

    cameras = from_nerfstudio(manager.eval_dataset.cameras)
    return cameras.moved(input_to_frame @ manager.input_to_parser.inverse())


def _manager_of(scene: Path) -> CaptureDataManager:
    # Nerfstudio takes seconds to import, and a mesh needs it for a ScanNet++ scene alone.
    from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanagerConfig

    from quicksplat_ns.readers import CaptureDataManager

    return CaptureDataManager(FullImageDatamanagerConfig(data=scene), test_mode="test")


def _placed(mesh: Mesh, input_to_metres: Similarity) -> Mesh:
    mesh = mesh.to("cpu").moved(input_to_metres)
    return replace(mesh, vertices=mesh.vertices.float())
