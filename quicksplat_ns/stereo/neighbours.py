"""Which views to compare with which, and how a pixel of one maps into another."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import Cameras
from quicksplat_ns.stereo.groups import in_groups

PROBES = (16, 12)  # the grid of pixels that stands for a view
BEST_ANGLE = 0.14  # radians between two rays to a point
PROBES_AT_ONCE = 2**23


@dataclass(frozen=True)
class Neighbours:
    """N other views for each of V, best first."""

    index: Tensor  # [V, N] int64
    usable: Tensor  # [V, N] bool: false where a view has run out of neighbours

    def first(self, count: int) -> Neighbours:
        return Neighbours(self.index[:, :count], self.usable[:, :count])

    def baselines(self, cameras: Cameras) -> Tensor:
        """Distances between the cameras [V, N]."""
        centres = cameras.centres
        return (centres[self.index] - centres[:, None]).norm(dim=-1) * self.usable

    def warps(self, cameras: Cameras) -> Tensor:
        """Matrices [V, N, 3, 4] from (column, row, 1, nearness) to z * nearness * (column, row, 1).

        Columns and rows count from the first pixel's centre, and nearness is 1 / depth.
        An unusable neighbour has zeros, which puts every pixel out of its view.
        """
        fx, fy, cx, cy = cameras.intrinsics.T
        cx, cy, zero, one = cx - 0.5, cy - 0.5, torch.zeros_like(fx), torch.ones_like(fx)
        lens = torch.stack([fx, zero, cx, zero, fy, cy, zero, zero, one], 1).view(-1, 3, 3)
        to_ray = torch.stack([1 / fx, zero, -cx / fx, zero, 1 / fy, -cy / fy, zero, zero, one], 1)
        # Doubles, because a GPU may be set to multiply floats with ten bits.
        rotations, centres = cameras.rotations.double(), cameras.centres.double()
        into = (lens.double() @ rotations.transpose(1, 2))[self.index]
        turn = into @ (rotations @ to_ray.view(-1, 3, 3).double())[:, None]
        shift = into @ (centres[:, None] - centres[self.index])[..., None]
        return torch.cat([turn, shift], -1).float() * self.usable[..., None, None]


def choose_neighbours(cameras: Cameras, nearness: Tensor, count: int) -> Neighbours:
    """Views that see the same surface from a useful angle, given rough nearness [V, h, w].

    They are taken one at a time, and each lowers the worth of others for the pixels that it
    covers, most of all of those that stand near it. So every part of a photo is served, from
    several sides.
    """
    every = torch.arange(len(cameras), device=cameras.device)

    def among(rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        index, gains = _choose(cameras[rows], nearness[rows], count)
        return every[rows][index], gains > 0

    return Neighbours(*in_groups(cameras, among))


def _choose(cameras: Cameras, nearness: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each view's neighbours [V, N], and what each of them added."""
    probes = cameras.resized(*PROBES)
    nearness = F.interpolate(nearness[:, None], PROBES[::-1], mode="nearest-exact")[:, 0]
    points = probes.unproject(1 / nearness).flatten(1, 2)
    centres = cameras.centres
    batch = max(PROBES_AT_ONCE // (len(cameras) * points.shape[1]), 1)
    chosen, worths = [], []
    for own, some in zip(centres.split(batch), points.split(batch), strict=True):
        worth = _worth(probes, own, some)
        rows = torch.arange(len(some), device=some.device)
        need = torch.ones_like(worth[:, 0])
        fresh = torch.ones_like(worth[:, :, 0])
        baselines = (centres - own[:, None]).norm(dim=-1).clamp(min=1e-9)
        for _ in range(count):
            gain, pick = ((worth @ need[..., None])[..., 0] * fresh).max(1)
            need = need * (1 - 0.4 * worth[rows, pick])
            apart = (centres - centres[pick][:, None]).norm(dim=-1) / baselines
            fresh = (fresh * (0.4 + apart).clamp(max=1)).scatter(1, pick[:, None], 0.0)
            chosen.append(pick)
            worths.append(gain)
    index, gains = (
        torch.cat([torch.stack(each[i : i + count], 1) for i in range(0, len(each), count)])
        for each in (chosen, worths)
    )
    return index, gains


def _worth(cameras: Cameras, own: Tensor, points: Tensor) -> Tensor:
    """In 0..1, [C, V, S]: how well each view can place points [C, S, 3] seen from own [C, 3]."""
    shape = len(cameras), *points.shape[:2]
    pixels, depth = cameras.project(points.flatten(0, 1))
    seen = cameras.contains(pixels, depth).view(shape)
    mine = (points - own[:, None]).square().sum(-1)
    theirs = (points - cameras.centres[:, None, None]).square().sum(-1)
    between = (own - cameras.centres[:, None]).square().sum(-1)[..., None]
    product = (mine * theirs).sqrt().clamp(min=1e-12)
    scale_change = (mine.sqrt() - theirs.sqrt()).square()
    angle = ((between - scale_change).clamp(min=0) / product).sqrt() / BEST_ANGLE
    by_angle = torch.where(angle < 1, angle**1.5, 1 / (1 + ((angle - 1) / 2) ** 2))
    by_scale = 1 / (1 + 6 * scale_change / product)
    return (seen * (angle > 0.02) * by_angle * by_scale).transpose(0, 1).contiguous()
