"""The chance that a depth is within 2% of the truth: a logistic function of a few cues."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.stereo.agreement import Estimate
from quicksplat_ns.stereo.matching import Level
from quicksplat_ns.stereo.neighbours import Neighbours

# Weights for the fine and the coarse maps, from benchmarks/stereo_confidence.py (generated rooms).
WEIGHTS = {
    "constant": (1.46, 1.44),
    "sweep support": (1.06, 0.98),
    "coarse support": (0.69, 1.75),
    "fine support": (0.23, -0.84),
    "conflict": (-0.90, -0.73),
    "asked": (-0.63, -0.70),
    "texture": (-0.34, -0.34),
    "depth edge": (-0.63, -0.40),
    "moved": (-0.57, -0.71),
}
LEAST_CONTRAST = 9.0  # variance of brightness that some window of a photo must reach


@dataclass(frozen=True)
class Stages:
    """What stereo found on its way."""

    swept: Estimate  # before any plane fit, so that its agreement is the photos' own
    coarse: Estimate
    fine: Estimate
    level: Level  # the coarse one
    neighbours: Neighbours
    odds: Tensor | None = None  # [V, h, w] of the coarse depths, if they are the network's
    matched: Tensor | None = None  # [V, h, w] the nearness that those took the place of

    @property
    def variance(self) -> Tensor:
        """Of brightness in the coarse windows: [V, h, w], and 0 where masked."""
        return self.level.moments[:, 1] * self.coarse.valid


def rate(stages: Stages) -> tuple[DepthMaps, DepthMaps]:
    """The fine and the coarse maps, with their confidence."""
    every = cues(stages)
    return _rated(stages, stages.fine, every, 0), rate_coarse(stages, every)


def rate_coarse(stages: Stages, every: dict[str, Tensor]) -> DepthMaps:
    """The coarse maps alone, given the stages' `cues`."""
    return _rated(stages, stages.coarse, every, 1)


def _rated(stages: Stages, found: Estimate, every: dict[str, Tensor], column: int) -> DepthMaps:
    odds = torch.zeros_like(found.nearness)
    for name, cue in every.items():
        odds.add_(resized(cue, odds.shape[1:]), alpha=WEIGHTS[name][column])
    return with_confidence(stages, found, odds)


def with_confidence(stages: Stages, found: Estimate, odds: Tensor) -> DepthMaps:
    """Given the logit [V, h, w] that each depth is right."""
    # Blank photos all get the same guess, and so seem to support each other.
    not_blank = (stages.variance.amax((1, 2), keepdim=True) / LEAST_CONTRAST).clamp(0, 1)
    # What no other view supports is a guess, however well it fits its surroundings.
    confidence = not_blank * odds.sigmoid() * (0.25 + 1.5 * found.votes.support).clamp(max=1)
    return DepthMaps(found.cameras, found.valid / found.nearness, found.valid * confidence)


def cues(stages: Stages) -> dict[str, Tensor]:
    """Maps [V, h, w], each at the size of the stage that it comes from."""
    coarse, fine = stages.coarse, stages.fine
    swept = stages.swept.votes.support.log1p()
    log = coarse.nearness.log()
    span = F.max_pool2d(log, 3, 1, 1) + F.max_pool2d(-log, 3, 1, 1)
    moved = fine.nearness / resized(coarse.nearness, fine.nearness.shape[1:]) - 1
    return {
        "constant": torch.ones_like(swept),
        "sweep support": F.avg_pool2d(swept, 5, 1, 2, count_include_pad=False),
        "coarse support": coarse.votes.support.log1p(),
        "fine support": fine.votes.support.log1p(),
        "conflict": fine.votes.conflict.log1p(),
        "asked": coarse.votes.asked.log1p(),
        "texture": stages.variance.clamp(max=30).log1p(),
        "depth edge": (span / 0.03).log1p(),
        "moved": (moved.abs() / 0.01).clamp(max=3),
    }


def resized(maps: Tensor, size: torch.Size) -> Tensor:
    if maps.shape[1:] == size:
        return maps
    return F.interpolate(maps[:, None], size, mode="bilinear")[:, 0]
