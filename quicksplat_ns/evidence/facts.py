"""All that was measured of a scene, in the form that the networks read."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import DepthMaps, Points, Views
from quicksplat_ns.capture.frames import FARTHEST
from quicksplat_ns.evidence.reach import within_reach
from quicksplat_ns.evidence.votes import ask
from quicksplat_ns.sparse import Voxels

VOXEL = 0.04  # the spacing of the finest grid
FACTS = 34  # channels of `Evidence.facts`
SEED_FACTS = FACTS + 8  # channels of `Evidence.seeds`
COLOUR = slice(FACTS - 3, FACTS)  # where the facts keep the mean colour, less a half

SURE = 0.5  # the confidence above which a depth can be believed with no further judgement
_SEED_CONFIDENCE = 0.3
_SEED_GRID = 160  # depths along a map's longer edge that become seeds
_ENOUGH_VIEWS = 32  # counts saturate here, so that 1,000 photos look like 100
_POINTS_AT_ONCE, _MAPS_AT_ONCE = 2**20, 128


@dataclass(frozen=True)
class Evidence:
    """Photos, depth at two scales, and points, all in the working frame."""

    views: Views
    fine: DepthMaps
    coarse: DepthMaps
    points: Points

    @cached_property
    def sure(self) -> DepthMaps:
        return self.fine.above(SURE)

    def describe(self, voxels: Voxels, stride: int) -> Tensor:
        """The facts at the centres of voxels `stride` times as large as the finest."""
        return self.facts(voxels.centres(stride * VOXEL), stride * VOXEL)

    def facts(self, points: Tensor, spacing: float) -> Tensor:
        """What the views say of points [N, 3] that stand for voxels of that spacing: [N, FACTS].

        They tell free space from unseen space, where the nearest surface lies, and whether the
        photos agree there. Each channel is of order 1.
        """
        return torch.cat([self._facts(some, spacing) for some in points.split(_POINTS_AT_ONCE)])

    def _facts(self, points: Tensor, spacing: float) -> Tensor:
        wide = ask(points, self.fine, 4 * spacing, self.views.photos)
        votes = ask(points, self.sure, 1.5 * spacing), wide, ask(points, self.coarse, 2.5 * spacing)
        sums = torch.stack(
            [s for v in votes for s in (v.near, v.free, v.hidden, v.gap, v.gap_squared)]
        )
        sums = sums.view(3, 5, -1)
        counts, near = sums[:, :3], sums[:, :1] + 0.1
        views = wide.seen.clamp(min=1)
        shares = counts / views

        weight = wide.colour_weight.clamp(min=1e-6)
        colour, direction = wide.mean_colour.T, wide.direction.T / weight
        variance = wide.colour_squared / weight - colour.square().sum(0)
        channels = [
            torch.log1p(shares * views.clamp(max=_ENOUGH_VIEWS)).flatten(0, 1) / 2,
            shares[:, :2].flatten(0, 1) * 2,
            (sums[:, :1] / (near + sums[:, 1:2]))[:, 0],
            (sums[:, 3:] / near).flatten(0, 1) * 2,
            torch.log1p(wide.seen.clamp(max=_ENOUGH_VIEWS))[None] / 2,
            (wide.seen == 0)[None],
            F.normalize(direction, dim=0),
            (1 - direction.square().sum(0, keepdim=True)).clamp(min=0).sqrt() * 2,
            torch.tanh(variance.clamp(min=0).sqrt() * 6)[None] * 2,
            colour - 0.5,
        ]
        return torch.cat(channels).T

    @cached_property
    def seeds(self) -> tuple[Voxels, Tensor]:
        """The voxels in which anything was measured, and what is known of each: [N, SEED_FACTS]."""
        measured = [
            _pooled(_measured_points(maps[first : first + _MAPS_AT_ONCE]))
            for maps in (self.fine, self.coarse)
            for first in range(0, len(maps), _MAPS_AT_ONCE)
        ]
        tracked = _pooled(self.points.positions[self.points.positions.norm(dim=1) < self._radius()])
        voxels = Voxels(torch.cat([cells.keys for cells, _ in (*measured, tracked)]).unique())
        channels = [self.describe(voxels, 1)]
        for parts in (measured, [tracked]):
            total = channels[0].new_zeros(len(voxels), 4)
            for cells, sums in parts:
                total.index_add_(0, voxels.rows_of(cells), sums)
            channels.append(total / total[:, 3:].clamp(min=1))
        keep = within_reach(voxels.centres(VOXEL), self.sure)
        return voxels[keep], torch.cat(channels, dim=1)[keep]

    def _radius(self) -> Tensor:
        """No camera can make out anything farther than this from the origin."""
        return self.views.cameras.centres.norm(dim=1).max() + FARTHEST


def _measured_points(maps: DepthMaps) -> Tensor:
    maps = maps.thinned(_SEED_GRID)
    keep = (maps.confidence > _SEED_CONFIDENCE) & (maps.depth < FARTHEST)
    return maps.cameras.unproject(maps.depth)[keep]


def _pooled(points: Tensor) -> tuple[Voxels, Tensor]:
    """The voxels of points, with the sums [N, 4] of their offsets, in -1..1, and their number."""
    voxels, rows = Voxels.around(points, VOXEL)
    offsets = (points - voxels.centres(VOXEL)[rows]) * (2 / VOXEL)
    sums = points.new_zeros(len(voxels), 4)
    return voxels, sums.index_add_(0, rows, F.pad(offsets, (0, 1), value=1))
