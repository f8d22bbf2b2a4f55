"""A generated room on disk: a Nerfstudio capture, with its truth beside it in `gt/`."""

import json
from pathlib import Path

import numpy as np
from PIL import Image
from plyfile import PlyData, PlyElement

from quicksplat_ns.capture import DepthMaps, Views
from quicksplat_ns.rooms.room import Room

TRUTH_SPACING = 0.025  # between true points, in metres
OPENCV_TO_OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])


def save_room(room: Room, folder: Path | str) -> None:
    """Writes transforms.json, images/ and sparse_pc.ply.

    Held-out views become the validation and test split, and give gt/depth/ (millimetres, 16 bits)
    and gt/points.ply.
    """
    folder = Path(folder)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    train = _save_views(room.capture.views.to("cpu"), folder, "frame")
    test = _save_views(room.held_out.to("cpu"), folder, "held_out")
    cameras, points = room.truth.cameras, room.capture.points.to("cpu")
    meta = {
        "camera_model": "OPENCV",
        "w": cameras.width,
        "h": cameras.height,
        **dict(zip(("fl_x", "fl_y", "cx", "cy"), cameras.intrinsics[0].tolist(), strict=True)),
        "ply_file_path": "sparse_pc.ply",
        "frames": [
            {"file_path": n, "transform_matrix": pose} for n, pose in (train | test).items()
        ],
    }
    colours = (255 * points.colours).round().byte().numpy()
    _save_points(folder / "sparse_pc.ply", points.positions.numpy(), colours)
    if test:
        meta |= {"train_filenames": [*train], "val_filenames": [*test], "test_filenames": [*test]}
        _save_truth(room.held_out_truth.to("cpu"), folder / "gt", list(test))
    (folder / "transforms.json").write_text(json.dumps(meta, indent=1))


def _save_views(views: Views, folder: Path, stem: str) -> dict[str, list[list[float]]]:
    """Writes the photos, and returns each file's OpenGL camera-to-world matrix."""
    poses = {}
    for i, world_to_camera in enumerate(views.cameras.world_to_camera.numpy()):
        name = f"images/{stem}_{i:05}.png"
        Image.fromarray(views.photos[i].numpy()).save(folder / name, compress_level=1)
        pose = np.linalg.inv(np.vstack([world_to_camera, [0, 0, 0, 1]]))
        poses[name] = (pose @ OPENCV_TO_OPENGL).tolist()
    return poses


def _save_truth(truth: DepthMaps, folder: Path, names: list[str]) -> None:
    (folder / "depth").mkdir(parents=True, exist_ok=True)
    for name, depth in zip(names, truth.depth.numpy(), strict=True):
        millimetres = (1000 * depth).round().astype(np.uint16)
        Image.fromarray(millimetres).save(folder / "depth" / Path(name).name)
    points = truth.cameras.unproject(truth.depth)[truth.depth > 0].numpy()
    cells = np.floor(points / TRUTH_SPACING).astype(np.int64) @ (1 << 40, 1 << 20, 1)
    _save_points(folder / "points.ply", points[np.unique(cells, return_index=True)[1]], None)


def _save_points(path: Path, positions: np.ndarray, colours: np.ndarray | None) -> None:
    columns = dict(zip("xyz", positions.T, strict=True))
    if colours is not None:
        columns |= dict(zip(("red", "green", "blue"), colours.T, strict=True))
    vertices = np.empty(len(positions), [(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
        vertices[name] = values
    PlyData([PlyElement.describe(vertices, "vertex")]).write(str(path))
