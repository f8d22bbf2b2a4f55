"""The large planes among measured depths, in a level frame."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.sparse import Voxels, mean_by_row

GRID = 64  # depths along a map's longer edge that are enough to find planes in
ON_PLANE = 0.07  # a point this near to a plane lies on it
_PATCH = 0.2  # points are pooled in cells of this size, so that area counts and not views
_GUESSES = 600
_ALIKE = 0.9  # the cosine between a patch's normal and its plane's
_PLUMB = 0.1  # how far the patches of a leaning plane must spread, squared, to stay leaning
_LEAST_PATCHES = 12
_MOST_PLANES = 32
_CHART, _CHART_CELL = 80, 0.25  # cells along the side of a plane's chart, and their size
_BLURS = 0.2, 0.7  # what counts as close by, and as round about


@dataclass(frozen=True)
class Planes:
    """P planes, the largest first."""

    axes: Tensor  # [P, 3, 3] columns: two in the plane, and the normal, which faces the cameras
    middles: Tensor  # [P, 3] along those axes
    charts: Tensor  # [P, 2, C, C] round the middle: the share that was measured, at both _BLURS
    areas: Tensor  # [P] that were measured

    @staticmethod
    def of(maps: DepthMaps) -> Planes:
        points, facing = _patches(maps)
        origins, normals = _largest(points, facing)
        # Across a wall is level. For a floor, any direction will do.
        other = torch.eye(3, device=points.device)[2 * (normals[:, 2].abs() < 0.7)]
        across = F.normalize(torch.linalg.cross(other, normals), dim=1)
        axes = torch.stack([across, torch.linalg.cross(normals, across), normals], dim=2)

        plane, patch = _on_planes(points, facing, origins, normals).nonzero().unbind(1)
        places = ((points[patch] - origins[plane])[:, None] @ axes[plane])[:, 0, :2]
        column, row = (places / _CHART_CELL + _CHART / 2).long().clamp(0, _CHART - 1).unbind(1)
        counts = ((plane * _CHART + row) * _CHART + column).bincount(
            minlength=len(axes) * _CHART**2
        )
        areas = counts.view(-1, 1, _CHART, _CHART) * _PATCH**2
        line = torch.arange(_CHART, device=points.device) * _CHART_CELL
        blurs = line.new_tensor(_BLURS)[:, None, None]
        bells = torch.exp(-(((line[:, None] - line) / blurs) ** 2) / 2) / blurs
        charts = bells @ areas @ bells / math.tau
        return Planes(axes, (origins[:, None] @ axes)[:, 0], charts, areas.sum((1, 2, 3)))

    @property
    def normals(self) -> Tensor:
        return self.axes[..., 2]

    @property
    def offsets(self) -> Tensor:
        return self.middles[:, 2]

    def measured_round(self, origins: Tensor, rays: Tensor, depths: Tensor) -> Tensor:
        """The charts [P, 2, B, h, w] at depths [P, B, h, w] along rays [B, h, w, 3] from [B, 3]."""
        flat = self.axes[..., :2]
        starts = (origins @ flat - self.middles[:, None, :2])[:, :, None, None]
        places = starts + depths[..., None] * torch.einsum("bhwi,pij->pbhwj", rays, flat)
        places = places.flatten(1, 2) * (2 / (_CHART * _CHART_CELL))
        return F.grid_sample(self.charts, places, align_corners=False).unflatten(2, rays.shape[:2])


def _largest(points: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
    """The middles and normals [P, 3] of the planes that most patches lie on."""
    if len(points) < _LEAST_PATCHES:
        return points[:0], normals[:0]
    guesses = slice(None, None, len(points) // _GUESSES + 1)
    origins, axes = points[guesses], normals[guesses]
    for reach in (0.6, 1.5, torch.inf, torch.inf):  # a patch's own normal is too rough to go far
        near = (points - origins[:, None]).square().sum(-1) < reach**2
        members = near & _on_planes(points, normals, origins, axes)
        weights = members / members.sum(1, keepdim=True).clamp(min=1)
        origins = weights @ points
        offsets = points - origins[:, None]
        spread = (offsets * weights[..., None]).mT @ offsets
        # One step of inverse iteration. A patch alone keeps its own normal.
        spread = spread + 1e-3 * torch.eye(3, device=points.device)
        spread[:, 2, 2] += _PLUMB * (axes[:, 2].abs() < 0.25)
        axes = F.normalize(torch.linalg.solve(spread, weights @ normals), dim=1)

    lying = _on_planes(points, normals, origins, axes).cpu().numpy()
    counts, left = lying.sum(1), np.ones(len(points), dtype=bool)
    chosen: list[int] = []
    while len(chosen) < _MOST_PLANES and counts.max() >= _LEAST_PATCHES:
        chosen.append(int(counts.argmax()))
        taken = left & lying[chosen[-1]]
        counts, left = counts - lying[:, taken].sum(1), left & ~taken
    return origins[chosen], axes[chosen]


def _on_planes(points: Tensor, normals: Tensor, origins: Tensor, axes: Tensor) -> Tensor:
    gaps = (axes[:, None] * (points - origins[:, None])).sum(-1)
    return (gaps.abs() < ON_PLANE) & (axes @ normals.T > _ALIKE)


def lowest_surface(maps: DepthMaps) -> Tensor:
    """Its height, or 0 if the maps are empty."""
    heights = maps.cameras.unproject(maps.depth)[..., 2].masked_fill(maps.depth == 0, torch.nan)
    return heights.flatten()[::7].nanquantile(0.01).nan_to_num()


def oriented_points(maps: DepthMaps) -> Tensor:
    """Each pixel's point, and its normal towards the camera or else zeros: [V, H, W, 6]."""
    points, known = maps.cameras.unproject(maps.depth), maps.depth > 0
    corner = points[:, :-1, :-1]
    normals = torch.linalg.cross(points[:, 1:, :-1] - corner, points[:, :-1, 1:] - corner)
    whole = known[:, :-1, :-1] & known[:, 1:, :-1] & known[:, :-1, 1:]
    normals = F.pad(F.normalize(normals, dim=-1) * whole[..., None], (0, 0, 0, 1, 0, 1))
    return torch.cat([points, normals], dim=-1)


def _patches(maps: DepthMaps) -> tuple[Tensor, Tensor]:
    """The middles [N, 3] and normals [N, 3] of flat patches."""
    samples = oriented_points(maps)
    samples = samples[samples[..., 3:].any(-1)]
    cells, rows = Voxels.around(samples[:, :3], _PATCH)
    points, normals = mean_by_row(samples, rows, len(cells)).split(3, dim=1)
    flat = (normals.norm(dim=1) > 0.85) & (rows.bincount(minlength=len(cells)) >= 4)
    return points[flat], F.normalize(normals[flat], dim=1)
