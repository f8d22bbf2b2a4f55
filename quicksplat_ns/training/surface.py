"""The true surface of a training room, on the networks' grids."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.evidence.facts import VOXEL
from quicksplat_ns.sparse import Voxels, mean_by_row

# A voxel holds surface if its centre is this near it, in voxels. A band thicker than one voxel
# leaves no hole where the evidence is unsure between two layers; offsets then flatten it.
_ACROSS, _ALONG = 0.75, 1.0
_WIDE_STRIDE = 4


@dataclass(frozen=True)
class _Band:
    """Voxels at or beside the surface, each with the nearest sample of it."""

    spacing: float
    voxels: Voxels
    samples: Tensor  # [N, 6] point and mean normal

    @staticmethod
    def around(samples: Tensor, spacing: float) -> tuple[_Band, Tensor]:
        """The band, and the samples [P, 6] thinned to one a voxel."""
        held, rows = Voxels.around(samples[:, :3], spacing)
        means = mean_by_row(samples, rows, len(held))
        voxels = held.dilated()
        near = held.rows_around(voxels).long()
        distances = (means[:, :3][near] - voxels.centres(spacing)).square().sum(-1)
        best = distances.masked_fill(near < 0, torch.inf).argmin(0, keepdim=True)
        return _Band(spacing, voxels, means[near.gather(0, best)[0]]), means

    def at(self, points: Tensor) -> Tensor:
        """The sample [N, 6] for each point, or zeros outside the band."""
        rows = self.voxels.find(torch.floor(points / self.spacing))
        return self.samples[rows.long()] * (rows >= 0)[:, None]


class Surface:
    """Made of what the cameras saw, so that no network learns to invent the rest."""

    def __init__(self, points: Tensor, normals: Tensor) -> None:
        """From dense samples [P, 3], with unit normals [P, 3] that face free space."""
        self._narrow, thinned = _Band.around(torch.cat([points, normals], dim=1), VOXEL)
        self._wide, _ = _Band.around(thinned, _WIDE_STRIDE * VOXEL)
        point, normal = self._narrow.samples.split(3, dim=1)
        offset = (self._narrow.voxels.centres(VOXEL) - point) / VOXEL
        across = (offset * F.normalize(normal, dim=1)).sum(1).square()
        along = offset.square().sum(1) - across
        self._occupied = self._narrow.voxels[(across < _ACROSS**2) & (along < _ALONG**2)]

    def holds(self, voxels: Voxels, stride: int) -> Tensor:
        """Which voxels of that stride hold surface: [N] bool."""
        occupied = self._occupied
        for _ in range(stride.bit_length() - 1):
            occupied = occupied.parents
        return occupied.rows_of(voxels) >= 0

    def nearest(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """A true point [N, 3] near each of points [N, 3], and the mean normal [N, 3] there.

        The normal is shorter where the surface bends, and zero where there is none near.
        """
        narrow, wide = self._narrow.at(points), self._wide.at(points)
        found = torch.where(narrow.any(1, keepdim=True), narrow, wide)
        return found[:, :3], found[:, 3:]
