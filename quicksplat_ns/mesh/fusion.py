"""Depth maps to a mesh, through a sparse truncated signed distance field (TSDF)."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

import torch
from torch import Tensor

from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.evidence import Votes, ask
from quicksplat_ns.mesh.batches import Batch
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
    return fuse_batches([Batch(maps, photos)], voxel_size)


def fuse_batches(batches: Iterable[Batch], voxel_size: float) -> Mesh:
    """The same, from views that come a batch at a time. They are gone through several times."""
    if not 0 < voxel_size < math.inf:
        raise QuickSplatError(f"The voxel size must be a positive length, not {voxel_size:g}.")
    blocks = _blocks_near_depths(batches, voxel_size)
    mesh = extract(blocks, _field(blocks, batches, voxel_size), voxel_size)
    # The field also changes sign along the edge of the space that an object hides.
    support = _ask(mesh.vertices, batches, SUPPORT * voxel_size).near
    mesh = replace(mesh, faces=mesh.faces[(support > 0)[mesh.faces].any(dim=1)], support=support)
    return _coloured(mesh.without_floaters(LEAST_AREA * voxel_size**2), batches, voxel_size)


def _ask(points: Tensor, batches: Iterable[Batch], reach: float, colour: bool = False) -> Votes:
    def votes(batch: Batch) -> Votes:
        photos = batch.photos.to(points.device) if colour and batch.photos is not None else None
        return ask(points, batch.maps, reach, photos)

    return reduce(Votes.__add__, map(votes, batches))


def _blocks_near_depths(batches: Iterable[Batch], voxel_size: float) -> Voxels:
    """The blocks that hold a depth sample, and those next to them."""
    held = (_blocks_at_depths(batch.maps, voxel_size) for batch in batches)
    return _few_enough(reduce(lambda a, b: _few_enough(a.union(b)), held).dilated())


@torch.no_grad()
def _blocks_at_depths(maps: DepthMaps, voxel_size: float) -> Voxels:
    blocks = Voxels(torch.empty(0, dtype=torch.int64, device=maps.depth.device))
    step = max(1, _AT_ONCE // (maps.cameras.width * maps.cameras.height))
    for first in range(0, len(maps), step):
        some = maps[first : first + step]
        known = (some.confidence > 0) & (some.depth > 0) & (some.depth < FURTHEST * voxel_size)
        cells = some.cameras.unproject(some.depth).div_(BLOCK * voxel_size).floor_()
        # Most pixels share a block with the one to their left, and need not be sorted.
        new = known.clone()
        new[:, :, 1:] &= (cells[:, :, 1:] != cells[:, :, :-1]).any(-1) | ~known[:, :, :-1]
        blocks = _few_enough(blocks.union(Voxels.gather(cells[new])[0]))
    return blocks


def _few_enough(blocks: Voxels) -> Voxels:
    if len(blocks) > _MOST_BLOCKS:
        raise QuickSplatError("The surface is too large to mesh with such voxels. Use larger ones.")
    return blocks


def _field(blocks: Voxels, batches: Iterable[Batch], voxel_size: float) -> Tensor:
    """The signed distance at every voxel centre: [B, BLOCK, BLOCK, BLOCK]."""
    line = torch.arange(BLOCK, device=blocks.coordinates.device) + 0.5
    within = torch.cartesian_prod(line, line, line)
    field = within.new_empty(len(blocks), BLOCK, BLOCK, BLOCK)
    step = _AT_ONCE // len(within)
    for corners, part in zip(blocks.coordinates.split(step), field.split(step), strict=True):
        points = (corners[:, None] * BLOCK + within) * voxel_size
        part.view(-1).copy_(_signed_distance(points.view(-1, 3), batches, voxel_size))
    return field


def _signed_distance(points: Tensor, batches: Iterable[Batch], voxel_size: float) -> Tensor:
    """The views' mean truncated distance [N] to the surface, in voxels. NaN where none can tell."""
    votes = _ask(points, batches, TRUNCATION * voxel_size)
    total, weight = TRUNCATION * (votes.gap + votes.free), votes.near + votes.free

    # A view takes what lies just behind its surface for solid, which swells a board seen from both
    # sides. A narrow band does not, but it averages noise badly, so it serves only there.
    agreement = votes.direction.T.square().sum(0).sqrt() / votes.weight
    rows = ((agreement < _AGREED) & (votes.near > 0)).nonzero()[:, 0]
    share = _THIN_WEIGHT * ((_AGREED - agreement[rows]) / (_AGREED - _OPPOSED)).clamp(max=1)
    thin = _ask(points[rows], batches, THIN_TRUNCATION * voxel_size)
    total[rows] += share * THIN_TRUNCATION * (thin.gap + thin.free)
    weight[rows] += share * (thin.near + thin.free)

    # Along a grazing ray, even the first voxel under a floor lies far behind it.
    rows = ((weight == 0) & (votes.hidden > 0)).nonzero()[:, 0]
    deep = _ask(points[rows], batches, GRAZING_TRUNCATION * voxel_size)
    total[rows], weight[rows] = GRAZING_TRUNCATION * deep.gap, deep.near
    return total / weight


def _coloured(mesh: Mesh, batches: Iterable[Batch], voxel_size: float) -> Mesh:
    """A vertex gets the mean colour of the views that see it, or else of those that nearly do."""
    colours = mesh.colours.clone()
    rows = torch.arange(len(colours), device=colours.device)
    for reach in (SUPPORT, GRAZING_TRUNCATION):
        votes = _ask(mesh.vertices[rows], batches, reach * voxel_size, colour=True)
        mean = (255 * votes.mean_colour).round()
        colours[rows] = torch.where(votes.colour_weight[:, None] > 0, mean, colours[rows]).byte()
        rows = rows[votes.near == 0]
    return replace(mesh, colours=colours)
