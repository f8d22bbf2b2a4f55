"""Depth maps checked against each other."""

from __future__ import annotations

from dataclasses import dataclass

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
