"""Meshes on disk."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.lib.recfunctions import structured_to_unstructured
from plyfile import PlyData, PlyElement, PlyParseError
from torch import Tensor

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
    write_whole(path, *ply_parts(mesh))


def needs_doubles(mesh: Mesh) -> bool:
    error = (mesh.vertices - mesh.vertices.float()).abs().max()
    return bool(error > _ROUNDING * (mesh.vertices.amax(0) - mesh.vertices.amin(0)).max())


def ply_parts(mesh: Mesh, texture: tuple[str, np.ndarray] | None = None) -> list[bytes]:
    """A texture is an image's name and the corners' places [F, 3, 2] in it, as MeshLab has them."""
    real = "<f8" if needs_doubles(mesh) else "<f4"
    columns, kinds = [*mesh.vertices.cpu().numpy().T], [(axis, real) for axis in _AXES]
    if texture is None:  # viewers would multiply the two
        columns += [*mesh.colours.cpu().numpy().T]
        kinds += [(channel, "u1") for channel in _CHANNELS]
    if mesh.support is not None:
        columns.append(mesh.support.cpu().numpy())
        kinds.append((_SUPPORT, "<f4"))
    vertices = np.rec.fromarrays(columns, dtype=kinds)

    lists, comments = {_CORNER_LISTS[0]: mesh.faces.cpu().numpy().astype("<i4", order="C")}, []
    if texture is not None:
        lists["texcoord"] = texture[1].reshape(-1, 6).astype("<f4", order="C")
        comments.append(f"TextureFile {texture[0]}")
    # plyfile writes lists one at a time, so it gives the header and the rows are packed here.
    faces = np.empty(len(mesh.faces), [(name, x.dtype, x.shape[1]) for name, x in lists.items()])
    elements = [PlyElement.describe(vertices, "vertex"), PlyElement.describe(faces, "face")]
    header = f"{PlyData(elements, byte_order='<', comments=comments).header}\n"
    counted = [np.insert(x.view(np.uint8), 0, x.shape[1], axis=1) for x in lists.values()]
    return [header.encode(), vertices.tobytes(), np.hstack(counted).tobytes()]


def read_mesh(path: Path | str, or_points: bool = False) -> Mesh:
    """Read a PLY of triangles. It is grey unless its vertices have 8-bit colours.

    With `or_points`, a cloud of points is a mesh with no faces.
    """
    ply = _read_ply(path)
    vertices = _positions(ply)
    names = ply["face"].data.dtype.names if "face" in ply and ply["face"].count else ()
    lists = [ply["face"][name] for name in _CORNER_LISTS if name in names]
    if not lists and or_points:
        return Mesh.grey(vertices, torch.empty(0, 3, dtype=torch.int64))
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
