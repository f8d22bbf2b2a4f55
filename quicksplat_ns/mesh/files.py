"""Meshes and ground truth on disk."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.lib.recfunctions import structured_to_unstructured
from PIL import Image
from plyfile import PlyData, PlyElement, PlyParseError
from torch import Tensor

from quicksplat_ns.capture import Cameras, DepthMaps
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.files import write_whole
from quicksplat_ns.mesh.triangles import Mesh

_AXES = ["x", "y", "z"]
_CHANNELS = ["red", "green", "blue"]
_SUPPORT = "quality"  # the name under which MeshLab shows and filters a number at each vertex
_CORNER_LISTS = ("vertex_indices", "vertex_index")
_ROUNDING = 1e-6  # how far float32 may move a vertex, as a share of the mesh's extent


def write_mesh(mesh: Mesh, path: Path | str) -> None:
    """Write a binary PLY, whole or not at all. Coordinates are doubles only if they need to be."""
    path = Path(path)
    if mesh.is_empty:
        raise QuickSplatError(f"No surface was found, so {path} was not written.")
    error = (mesh.vertices - mesh.vertices.float()).abs().max()
    extent = (mesh.vertices.amax(0) - mesh.vertices.amin(0)).max()
    real = "<f8" if error > _ROUNDING * extent else "<f4"
    columns = [*mesh.vertices.cpu().numpy().T, *mesh.colours.cpu().numpy().T]
    kinds = [(axis, real) for axis in _AXES] + [(channel, "u1") for channel in _CHANNELS]
    if mesh.support is not None:
        columns.append(mesh.support.cpu().numpy())
        kinds.append((_SUPPORT, "<f4"))
    vertices = np.rec.fromarrays(columns, dtype=kinds)
    corners = mesh.faces.int().cpu().numpy().astype("<i4", order="C", copy=False)
    faces = corners.view([(_CORNER_LISTS[0], "<i4", 3)])[:, 0]
    elements = [PlyElement.describe(vertices, "vertex"), PlyElement.describe(faces, "face")]
    # plyfile writes lists one at a time, so it gives the header and the rows are packed here.
    rows = np.empty(len(corners), [("length", "u1"), ("corners", "<i4", 3)])
    rows["length"], rows["corners"] = 3, corners
    header = f"{PlyData(elements, byte_order='<').header}\n"
    write_whole(path, header.encode(), vertices.tobytes(), rows.tobytes())


def read_mesh(path: Path | str) -> Mesh:
    """Read a PLY of triangles. It is grey unless its vertices have 8-bit colours."""
    ply = _read_ply(path)
    vertices = _positions(ply)
    names = ply["face"].data.dtype.names if "face" in ply and ply["face"].count else ()
    lists = [ply["face"][name] for name in _CORNER_LISTS if name in names]
    if not lists:
        raise QuickSplatError(f"{path} has no faces.")
    corners = lists[0]
    if corners.dtype == object:  # as from a text file
        if any(len(face) != 3 for face in corners):
            raise QuickSplatError(f"{path} has faces that are not triangles.")
        corners = np.stack(corners)
    faces = torch.from_numpy(corners.astype(np.int64))
    if faces.min() < 0 or faces.max() >= len(vertices):
        raise QuickSplatError(f"{path} has faces whose vertices are missing.")
    table, mesh = ply["vertex"].data, Mesh.grey(vertices, faces)
    if all(name in table.dtype.names and table.dtype[name] == np.uint8 for name in _CHANNELS):
        mesh = replace(mesh, colours=_columns(table, _CHANNELS))
    if _SUPPORT in table.dtype.names:
        mesh = replace(mesh, support=torch.from_numpy(table[_SUPPORT].astype(np.float32)))
    return mesh


def read_truth(folder: Path | str) -> tuple[DepthMaps, Tensor]:
    """The true depth maps and surface points [P, 3] of a capture, in its own frame.

    The folder holds transforms.json, gt/points.ply and, for some frames, gt/depth/<stem>.png in
    thousandths of the unit, at the photo's size.
    """
    folder = Path(folder)
    depths, poses, intrinsics = [], [], []
    try:
        common = json.loads((folder / "transforms.json").read_text())
        for frame in common["frames"]:
            path = folder / "gt" / "depth" / f"{Path(frame['file_path']).stem}.png"
            if path.exists():
                with Image.open(path) as image:
                    depths.append(torch.from_numpy(np.asarray(image, np.float32) / 1000))
                poses.append(frame["transform_matrix"][:3])
                intrinsics.append([(common | frame)[key] for key in ("fl_x", "fl_y", "cx", "cy")])
    except KeyError as fault:
        raise QuickSplatError(f"{folder / 'transforms.json'} lacks {fault}.") from fault
    except (OSError, ValueError) as fault:
        raise QuickSplatError(f"Cannot read the ground truth in {folder}: {fault}") from fault
    if not depths:
        raise QuickSplatError(f"{folder / 'gt' / 'depth'} has no depth map for any frame.")

    height, width = np.max([depth.shape for depth in depths], axis=0).tolist()
    canvas = torch.zeros(len(depths), height, width)
    for padded, depth in zip(canvas, depths, strict=True):
        padded[: depth.shape[0], : depth.shape[1]] = depth
    matrices = torch.tensor(poses, dtype=torch.float64)
    rotations = matrices[..., :3] * torch.tensor([1, -1, -1])  # from OpenGL's axes
    lenses = torch.tensor(intrinsics)
    cameras = Cameras.from_poses(rotations, matrices[..., 3], lenses, width, height)
    return DepthMaps.certain(cameras, canvas), _positions(_read_ply(folder / "gt" / "points.ply"))


def _read_ply(path: Path | str) -> PlyData:
    try:
        ply = PlyData.read(path, known_list_len={"face": dict.fromkeys(_CORNER_LISTS, 3)})
    except (OSError, PlyParseError, ValueError) as fault:
        raise QuickSplatError(f"Cannot read {path} as PLY points or triangles: {fault}") from fault
    if "vertex" not in ply or not set(_AXES) <= set(ply["vertex"].data.dtype.names):
        raise QuickSplatError(f"{path} has no vertex positions.")
    return ply


def _positions(ply: PlyData) -> Tensor:
    positions = _columns(ply["vertex"].data, _AXES)
    return positions if positions.is_floating_point() else positions.double()


def _columns(table: np.ndarray, names: list[str]) -> Tensor:
    columns = structured_to_unstructured(np.asarray(table)[names])
    return torch.from_numpy(columns.astype(columns.dtype.newbyteorder("="), order="C"))
