"""Reads points, from a PLY file or a COLMAP model, and keeps a bounded sample of them.

Nerfstudio's readers make several objects a point, which takes minutes and gigabytes for millions.
"""

import io
import struct
import warnings
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from plyfile import PlyData

from quicksplat_ns.readers.limits import require_few_points
from quicksplat_ns.readers.listing import Cloud, reading

KEPT_POINTS = 1_000_000
STRAY = 20  # times as far from the cameras' middle as most points, and all cameras, are
GREY = 128
MOST_HEADER_LINES = 10_000
AXES, COLOURS = ["x", "y", "z"], ["red", "green", "blue"]
ROUNDED = 0.003  # of the cameras' extent: about a centimetre in a room
COLMAP_POINT = struct.Struct("<8x3d3B8xQ")  # id, position, colour, error, length of its track


def read_ply(path: Path) -> Cloud:
    with reading(path):
        with path.open("rb") as file:
            header = _ply_header(file)
            element = header["vertex"]
            require_few_points(element.count, path)
            layout = element.dtype(header.byte_order)
            if header.elements[0] is not element or layout.hasobject:  # slow, and rare
                vertices = PlyData.read(path)["vertex"].data
            elif header.text:  # a `float` may be written with more digits than float32 has
                layout = [(n, "f8" if n in AXES else layout[n]) for n in layout.names]
                vertices = _table(file, dtype=layout, max_rows=element.count, ndmin=1)
            else:
                vertices = np.fromfile(file, layout, element.count)
        _require_whole(len(vertices), element.count)
        vertices = vertices[:: _stride(element.count)]
        positions = np.stack([vertices[axis] for axis in AXES], axis=1).astype(np.float64)
        colours = np.full(positions.shape, GREY)
        if "red" in element:
            colours = np.stack([vertices[name] for name in COLOURS], axis=1)
    if colours.dtype.kind == "f" and colours.max(initial=0) <= 1:
        colours = np.round(colours * 255)
    elif colours.max(initial=0) > 255:  # 16 bits, as laser scanners write
        colours = colours / 257
    return Cloud(positions, colours.astype(np.uint8), path, element.count)


def read_colmap_points(path: Path) -> Cloud:
    """From points3D.bin or points3D.txt."""
    with reading(path):
        rows, total = _binary_points(path) if path.suffix == ".bin" else _text_points(path)
    return Cloud(rows[:, :3], rows[:, 3:].astype(np.uint8), path, total)


def without_strays(cloud: Cloud, centres: np.ndarray) -> Cloud:
    """Less the points that are not finite, or are far beyond the cameras [V, 3] and the rest."""
    middle = centres.mean(axis=0)
    distances = np.abs(cloud.positions - middle).max(axis=1)
    keep = np.isfinite(distances)
    if keep.any():
        keep &= distances <= STRAY * max(np.median(distances[keep]), np.abs(centres - middle).max())
    return replace(cloud, positions=cloud.positions[keep], colours=cloud.colours[keep])


def is_rounded(cloud: Cloud, centres: np.ndarray) -> bool:
    """Whether float32 has ruined georeferenced points, as it does in `ns-process-data`."""
    sample = cloud.positions[:1000]
    step = np.spacing(np.abs(centres).max().astype(np.float32))
    coarse = step > ROUNDED * np.ptp(centres, axis=0).max()
    axis = np.abs(centres[0]).argmax()
    return bool(coarse and len(sample) and (sample[:, axis] == np.float32(sample[:, axis])).all())


def _ply_header(file: IO[bytes]) -> PlyData:
    """Without its comments, which hold names in any encoding, where plyfile wants ASCII."""
    lines = []
    for line in islice(file, MOST_HEADER_LINES):
        if not line.startswith((b"comment", b"obj_info")):
            lines.append(line.strip() + b"\n")
        if line.startswith(b"end_header"):
            break
    return PlyData._parse_header(io.BytesIO(b"".join(lines)))


def _binary_points(path: Path) -> tuple[np.ndarray, int]:
    with path.open("rb") as file:
        (total,) = struct.unpack("<Q", file.read(8))
        require_few_points(total, path)
        stride = _stride(total)
        rows = np.empty((-(-total // stride), 6))
        for index in range(total):
            *row, track = COLMAP_POINT.unpack(file.read(COLMAP_POINT.size))
            file.seek(8 * track, 1)
            if index % stride == 0:
                rows[index // stride] = row
    return rows, total


def _text_points(path: Path) -> tuple[np.ndarray, int]:
    with path.open(encoding="utf-8-sig") as file:
        require_few_points(sum(not line.startswith("#") for line in file), path)
        file.seek(0)
        rows = _table(file, usecols=range(1, 7), ndmin=2)
    return rows[:: _stride(len(rows))].copy(), len(rows)


def _table(file: IO[Any], **options: Any) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of an empty table, which is no fault
        return np.loadtxt(file, **options)


def _stride(count: int) -> int:
    return max(-(-count // KEPT_POINTS), 1)


def _require_whole(found: int, count: int) -> None:
    if found < count:
        raise EOFError(f"it ends after {found:,} of its {count:,} points")
