"""The ground truth that a capture keeps in its `gt` folder."""

import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from quicksplat_ns.capture import Cameras, DepthMaps, Similarity
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.mesh.files import read_mesh
from quicksplat_ns.mesh.metrics import points_of
from quicksplat_ns.mesh.triangles import Mesh


def read_truth(
    folder: Path | str, input_to_world: Similarity | None = None
) -> tuple[DepthMaps, Tensor]:
    """The true depth maps and surface points [P, 3] of a capture, by default in its own frame.

    The folder holds transforms.json and, for some frames, gt/depth/<stem>.png: pinhole z-depth in
    thousandths of the unit. The points are those of gt/points.ply, or else of the maps.
    """
    folder, to_world = Path(folder), input_to_world or Similarity()
    depths, poses, intrinsics = [], [], []
    try:
        common = json.loads((folder / "transforms.json").read_bytes())
        for frame in common["frames"]:
            path = folder / "gt" / "depth" / f"{Path(frame['file_path']).stem}.png"
            if path.exists():
                depths.append(_read_depth(path) * to_world.scale)
                poses.append(to_world.matrix[:3] @ [*frame["transform_matrix"][:3], [0, 0, 0, 1]])
                intrinsics.append(_lens(common | frame, *depths[-1].shape))
    except KeyError as fault:
        raise QuickSplatError(f"{folder / 'transforms.json'} lacks {fault}.") from fault
    except (OSError, TypeError, ValueError) as fault:
        raise QuickSplatError(f"Cannot read the ground truth in {folder}: {fault}") from fault
    if not any(depth.any() for depth in depths):
        raise QuickSplatError(f"{folder / 'gt' / 'depth'} has no depth map for any frame.")

    height, width = np.max([depth.shape for depth in depths], axis=0).tolist()
    canvas = torch.zeros(len(depths), height, width)
    for padded, depth in zip(canvas, depths, strict=True):
        padded[: depth.shape[0], : depth.shape[1]] = depth
    matrices = torch.from_numpy(np.stack(poses))
    rotations = matrices[..., :3] * torch.tensor([1, -1, -1]) / to_world.scale  # from OpenGL's axes
    lenses = torch.tensor(intrinsics)
    cameras = Cameras.from_poses(rotations, matrices[..., 3], lenses, width, height)
    maps, cloud = DepthMaps.certain(cameras, canvas), folder / "gt" / "points.ply"
    if not cloud.exists():
        return maps, points_of(maps)
    return maps, to_world.apply(read_surface(cloud).vertices.double()).float()


def read_surface(path: Path, or_points: bool = True) -> Mesh:
    """A mesh or a cloud that can be scored, or scored against."""
    surface = read_mesh(path, or_points)
    if len(surface.vertices) == 0 or not surface.vertices.isfinite().all():
        raise QuickSplatError(f"{path} has no points, or some that are not finite.")
    return surface


def _read_depth(path: Path) -> Tensor:
    with Image.open(path) as image:
        if not image.mode.startswith("I"):
            raise ValueError(f"{path.name} is not a 16-bit grey image")
        return torch.from_numpy(np.asarray(image, np.float32) / 1000)


def _lens(frame: dict, height: int, width: int) -> list[float]:
    """fx, fy, cx and cy of a map of that size, which may be coarser than its photo."""
    across, down = width / (frame.get("w") or width), height / (frame.get("h") or height)
    return [frame["fl_x"] * across, frame["fl_y"] * down, frame["cx"] * across, frame["cy"] * down]
