"""The zero level of a sparse signed field, by surface nets (Gibson, 1998).

Each grid edge whose ends differ in sign gives a quad, which joins the four cells round that edge.
A cell's vertex is the mean of the crossings on its edges.
"""

from __future__ import annotations

import torch
from torch import Tensor

from quicksplat_ns.mesh.triangles import Mesh
from quicksplat_ns.sparse import Voxels, mean_by_row

_BLOCKS_AT_ONCE = 1 << 17
# Crossings are rounded to this many steps of an edge. Their sums are then exact in any order, so a
# GPU gives the same mesh every time.
_STEPS = 1024
# The cells round an edge along x, from the edge's start, anticlockwise seen from +x.
_RING = ((0, -1, -1), (0, 0, -1), (0, 0, 0), (0, -1, 0))


def extract(blocks: Voxels, field: Tensor, voxel_size: float) -> Mesh:
    """A grey mesh that faces the positive side of a field [B, S, S, S] on blocks of S^3 voxels.

    The field is sampled at voxel centres. It is NaN where unknown, and no surface borders on that.
    """
    ring = torch.tensor(_RING, device=field.device)
    cells, offsets, rising = [], [], []
    for axis in range(3):
        for rows in torch.arange(len(blocks), device=field.device).split(_BLOCKS_AT_ONCE):
            starts, before, after = _crossed_edges(blocks, field, rows, axis)
            around = ring.roll(axis, dims=1)
            offset = (-around).float().repeat(len(starts), 1, 1)
            offset[..., axis] = (before / (before - after) * _STEPS).round()[:, None] / _STEPS
            cells.append(starts[:, None] + around)
            offsets.append(offset)
            rising.append(after > before)

    voxels, quads = Voxels.gather(torch.cat(cells))
    within = mean_by_row(torch.cat(offsets).view(-1, 3), quads.flatten(), len(voxels))
    vertices = (voxels.coordinates + 0.5 + within) * voxel_size
    quads = torch.where(torch.cat(rising)[:, None], quads, quads.flip(1))
    return Mesh.grey(vertices, _split(quads, vertices))


def _crossed_edges(
    blocks: Voxels, field: Tensor, rows: Tensor, axis: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Edges along an axis that start in those blocks and change sign.

    Returns their first voxels [E, 3], and the field [E] at either end.
    """
    size, dim = field.shape[1], axis + 1
    coordinates = blocks.coordinates[rows]
    onward = coordinates.clone()
    onward[:, axis] += 1
    following = blocks.find(onward).long()
    beyond = field.narrow(dim, 0, 1)[following]
    beyond.masked_fill_(following.view(-1, 1, 1, 1) < 0, torch.nan)
    before = field[rows]
    after = torch.cat([before.narrow(dim, 1, size - 1), beyond], dim)
    crossed = (((before < 0) & (after >= 0)) | ((before >= 0) & (after < 0))).nonzero()
    where = crossed.unbind(1)
    return coordinates[where[0]] * size + crossed[:, 1:], before[where], after[where]


def _split(quads: Tensor, vertices: Tensor) -> Tensor:
    """Triangles [2Q, 3] of quads [Q, 4], cut along the shorter diagonal."""
    a, b, c, d = (vertices.index_select(0, corner) for corner in quads.T)
    keep = (a - c).square().sum(-1) <= (b - d).square().sum(-1)
    a, b, c, d = torch.where(keep[:, None], quads, quads.roll(1, dims=1)).unbind(1)
    return torch.stack([a, b, c, a, c, d], dim=1).view(-1, 3)
