"""Depth maps to a mesh, through a sparse truncated signed distance field (TSDF)."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.evidence import ask
from quicksplat_ns.mesh.extraction import extract
from quicksplat_ns.mesh.triangles import Mesh
from quicksplat_ns.sparse import Voxels

# Lengths are in voxels.
BLOCK = 4
TRUNCATION = 4.0
BANDS = ((1.5, 1.0), (TRUNCATION, 0.25))
LEAST_AREA = 25.0
FURTHEST = 10_000.0

_MOST_BLOCKS = 1 << 22
_AT_ONCE = 1 << 22  # pixels or voxels


def fuse(maps: DepthMaps, photos: Tensor | None, voxel_size: float = 0.02) -> Mesh:
    """The surface that the maps see, facing their cameras, on their device. It may be empty.

    Photos [V, h, w, 3] uint8 colour it; without them it is grey.
    """
    blocks = _blocks_near_depths(maps, voxel_size)
    line = torch.arange(BLOCK, device=maps.depth.device) + 0.5
    within = torch.cartesian_prod(line, line, line)
    field = within.new_empty(len(blocks), BLOCK, BLOCK, BLOCK)
    step = _AT_ONCE // len(within)
    for corners, part in zip(blocks.coordinates.split(step), field.split(step), strict=True):
        points = (corners[:, None] * BLOCK + within) * voxel_size
        part.view(-1).copy_(_signed_distance(points.view(-1, 3), maps, voxel_size))

    mesh = extract(blocks, field, voxel_size).without_floaters(LEAST_AREA * voxel_size**2)
    if photos is None:
        return mesh
    votes = ask(mesh.vertices, maps, TRUNCATION * voxel_size, photos)
    weight = votes.colour_weight[:, None]
    colours = torch.where(weight > 0, 255 * votes.colour / weight, mesh.colours)
    return replace(mesh, colours=colours.round().byte().contiguous())


@torch.no_grad()
def _blocks_near_depths(maps: DepthMaps, voxel_size: float) -> Voxels:
    """The blocks that hold a depth sample, and those next to them."""
    blocks = Voxels(torch.empty(0, dtype=torch.int64, device=maps.depth.device))
    step = max(1, _AT_ONCE // (maps.cameras.width * maps.cameras.height))
    for first in range(0, len(maps), step):
        some = maps[first : first + step]
        known = (some.confidence > 0) & (some.depth > 0) & (some.depth < FURTHEST * voxel_size)
        cells = some.cameras.unproject(some.depth).div_(BLOCK * voxel_size).floor_()
        # Most pixels share a block with the one to their left, and need not be sorted.
        new = known.clone()
        new[:, :, 1:] &= (cells[:, :, 1:] != cells[:, :, :-1]).any(-1) | ~known[:, :, :-1]
        blocks = blocks.union(Voxels.gather(cells[new])[0])
    blocks = blocks.dilated()
    if len(blocks) > _MOST_BLOCKS:
        raise QuickSplatError(
            f"The surface is too large to mesh with voxels of {voxel_size:g}. Use larger ones."
        )
    return blocks


def _signed_distance(points: Tensor, maps: DepthMaps, voxel_size: float) -> Tensor:
    """The views' mean distance [N] to the surface, in voxels. NaN where none can tell."""
    total, weight = points.new_zeros(2, len(points))
    for reach, share in BANDS:
        votes = ask(points, maps, reach * voxel_size)
        total.add_(votes.gap + votes.free, alpha=share * reach)
        weight.add_(votes.near + votes.free, alpha=share)
    return total / weight
