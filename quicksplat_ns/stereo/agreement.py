"""Depth maps checked against each other."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from quicksplat_ns import backend
from quicksplat_ns.capture import Cameras
from quicksplat_ns.stereo.neighbours import Neighbours


@dataclass(frozen=True)
class Votes:
    """Weighted counts of neighbours, each [V, h, w]. One with little parallax counts for less."""

    support: Tensor  # those that see a surface at the same place
    shift: Tensor  # the sum of how much nearer, as a ratio less one, the supporters see it
    conflict: Tensor  # those that see through the place
    asked: Tensor  # those that have it in view


def gather_votes(
    cameras: Cameras, nearness: Tensor, weights: Tensor, neighbours: Neighbours, tolerance: float
) -> Votes:
    """Look up each pixel's point in its neighbours' maps [V, h, w], which vote with `weights`.

    Support fades with the relative gap in depth, to nothing at twice `tolerance`.
    """
    kernel = backend.kernels("quicksplat_ns.stereo.agree", nearness.device)
    pairs = neighbours.index, neighbours.warps(cameras), neighbours.baselines(cameras)
    return Votes(*kernel.agree(nearness, weights, *pairs, tolerance))


@dataclass(frozen=True)
class Estimate:
    """Nearness (1 / depth) for every cell [V, h, w], and what the neighbours made of it."""

    cameras: Cameras
    nearness: Tensor
    valid: Tensor  # false where masked
    votes: Votes

    @property
    def trust(self) -> Tensor:
        """In 0..1. It passes a half with two supporters, or more if others see through it."""
        support = self.votes.support.square()
        return self.valid * support / (support + 3 + self.votes.conflict)

    def filled(self, default: float) -> Tensor:
        """The nearness, with a view's median in place of what is doubtful."""
        sure = torch.where(self.trust > 0.5, self.nearness, torch.nan)
        usual = sure.flatten(1).nanmedian(1).values.nan_to_num(default)
        return torch.where(sure.isnan(), usual[:, None, None], sure)


def cross_check(
    cameras: Cameras, valid: Tensor, nearness: Tensor, neighbours: Neighbours, tolerance: float
) -> Estimate:
    """Average each depth with those that support it."""
    votes = gather_votes(cameras, nearness, valid.float(), neighbours, tolerance)
    nearness = nearness * (1 + votes.shift / (votes.support + 1))
    return Estimate(cameras, nearness, valid, votes)
