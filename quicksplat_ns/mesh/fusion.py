"""Depth maps to a mesh, through a sparse truncated signed distance field (TSDF)."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor

from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.evidence import ask
from quicksplat_ns.mesh.extraction import extract
from quicksplat_ns.mesh.triangles import Mesh
from quicksplat_ns.sparse import Voxels

# Lengths are in voxels, and distances to the surface are differences of z-depth.
BLOCK = 4
TRUNCATION = 4.0
THIN_TRUNCATION = 1.5  # where views face each other
GRAZING_TRUNCATION = 12.0  # where no view can tell otherwise
SUPPORT = 2.0  # a face needs a corner this near to some view's depth
LEAST_AREA = 25.0  # smaller parts are floaters
FURTHEST = 10_000.0  # deeper pixels make no surface

# The thin band's weight rises while the length of the views' mean direction falls between these.
_AGREED, _OPPOSED = 0.7, 0.5
_THIN_WEIGHT = 10.0
_MOST_BLOCKS = 1 << 22  # a field of 1 GiB
_AT_ONCE = 1 << 22  # pixels or voxels


def fuse(maps: DepthMaps, photos: Tensor | None, voxel_size: float = 0.02) -> Mesh:
    """The surface that the maps see, facing their cameras, on their device. It may be empty.

    Confidence weighs views against each other; a doubtful depth that none contradicts is kept.
    Photos [V, h, w, 3] uint8 colour the mesh; without them it is grey.
    """
    if not 0 < voxel_size < math.inf:
        raise QuickSplatError(f"The voxel size must be a positive length, not {voxel_size:g}.")
    blocks = _blocks_near_depths(maps, voxel_size)
    mesh = extract(blocks, _field(blocks, maps, voxel_size), voxel_size)
    # The field also changes sign along the edge of the space that an object hides.
    supported = ask(mesh.vertices, maps, SUPPORT * voxel_size).near > 0
    mesh = replace(mesh, faces=mesh.faces[supported[mesh.faces].any(dim=1)])
    mesh = mesh.without_floaters(LEAST_AREA * voxel_size**2)
    return mesh if photos is None else _coloured(mesh, maps, photos, voxel_size)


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


def _field(blocks: Voxels, maps: DepthMaps, voxel_size: float) -> Tensor:
    """The signed distance at every voxel centre: [B, BLOCK, BLOCK, BLOCK]."""
    line = torch.arange(BLOCK, device=maps.depth.device) + 0.5
    within = torch.cartesian_prod(line, line, line)
    field = within.new_empty(len(blocks), BLOCK, BLOCK, BLOCK)
    step = _AT_ONCE // len(within)
    for corners, part in zip(blocks.coordinates.split(step), field.split(step), strict=True):
        points = (corners[:, None] * BLOCK + within) * voxel_size
        part.view(-1).copy_(_signed_distance(points.view(-1, 3), maps, voxel_size))
    return field


def _signed_distance(points: Tensor, maps: DepthMaps, voxel_size: float) -> Tensor:
    """The views' mean truncated distance [N] to the surface, in voxels. NaN where none can tell."""
    votes = ask(points, maps, TRUNCATION * voxel_size)
    total, weight = TRUNCATION * (votes.gap + votes.free), votes.near + votes.free

    # A view takes what lies just behind its surface for solid, which swells a board seen from both
    # sides. A narrow band does not, but it averages noise badly, so it serves only there.
    agreement = votes.direction.T.square().sum(0).sqrt() / votes.weight
    rows = ((agreement < _AGREED) & (votes.near > 0)).nonzero()[:, 0]
    share = _THIN_WEIGHT * ((_AGREED - agreement[rows]) / (_AGREED - _OPPOSED)).clamp(max=1)
    thin = ask(points[rows], maps, THIN_TRUNCATION * voxel_size)
    total[rows] += share * THIN_TRUNCATION * (thin.gap + thin.free)
    weight[rows] += share * (thin.near + thin.free)

    # Along a grazing ray, even the first voxel under a floor lies far behind it.
    rows = ((weight == 0) & (votes.hidden > 0)).nonzero()[:, 0]
    deep = ask(points[rows], maps, GRAZING_TRUNCATION * voxel_size)
    total[rows], weight[rows] = GRAZING_TRUNCATION * deep.gap, deep.near
    return total / weight


def _coloured(mesh: Mesh, maps: DepthMaps, photos: Tensor, voxel_size: float) -> Mesh:
    """A vertex gets the mean colour of the views that see it, or else of those that nearly do."""
    colours = mesh.colours.clone()
    rows = torch.arange(len(colours), device=colours.device)
    for reach in (SUPPORT, GRAZING_TRUNCATION):
        votes = ask(mesh.vertices[rows], maps, reach * voxel_size, photos)
        weight = votes.colour_weight[:, None]
        mean = (255 * votes.colour / weight).round()
        colours[rows] = torch.where(weight > 0, mean, colours[rows]).byte()
        rows = rows[votes.near == 0]
    return replace(mesh, colours=colours)
