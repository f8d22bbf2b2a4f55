"""Depth maps from posed photos, coarse to fine."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from quicksplat_ns.capture import DepthMaps, Points, Similarity, Views
from quicksplat_ns.capture.frames import TYPICAL_DEPTH
from quicksplat_ns.stereo.agreement import Estimate, cross_check
from quicksplat_ns.stereo.confidence import Stages, rate, resized, with_confidence
from quicksplat_ns.stereo.groups import in_groups
from quicksplat_ns.stereo.learned import judged
from quicksplat_ns.stereo.matching import Level
from quicksplat_ns.stereo.neighbours import Neighbours, choose_neighbours
from quicksplat_ns.stereo.network import StereoNetwork
from quicksplat_ns.stereo.planes import fit_planes
from quicksplat_ns.stereo.search import Search, polish, sweep
from quicksplat_ns.stereo.sparse_depth import nearest_points

NEAREST = 0.4
# Sizes at which photos are matched. A depth map has a quarter as many pixels.
SURVEY_PIXELS, COARSE_PIXELS, FINE_PIXELS = 128 * 96, 320 * 240, 640 * 480
SURVEY = Search(neighbours=6, labels=64, step=0.15, jump=3.0)
SWEEP = Search(neighbours=10, labels=96, step=0.2, jump=4.0)
WIDE, WIDE_REACH = Search(neighbours=10, labels=16, step=0.04, jump=0.6), 0.09
NARROW, NARROW_REACH = Search(neighbours=8, labels=8, step=0.1, jump=1.2), 0.028
WITNESSES = 16  # views whose depths a view's own are checked against
SURVEY_TOLERANCE, TOLERANCE = 0.04, 0.01
NEAR_MARGIN = 1.3


@dataclass(frozen=True)
class Stereo:
    """Confidence is about the chance that a depth is within 2%. Doubtful depths are kept."""

    fine: DepthMaps
    coarse: DepthMaps  # from wider windows and plane fits, which reach further into plain regions

    def to(self, device: torch.device | str) -> Stereo:
        return Stereo(self.fine.to(device), self.coarse.to(device))

    def moved(self, old_to_new: Similarity) -> Stereo:
        return Stereo(self.fine.moved(old_to_new), self.coarse.moved(old_to_new))


def estimate_depth(views: Views, points: Points, network: StereoNetwork | None = None) -> Stereo:
    """Multi-view stereo, in a frame whose unit makes the median depth about TYPICAL_DEPTH.

    A network makes the fine maps. The coarse ones stay as matching left them, a second opinion.
    """
    found = in_groups(views.cameras, lambda rows: _estimate(views[rows], points, network))
    pairs = found[:2], found[2:]
    return Stereo(
        *(DepthMaps(views.cameras.resized(d.shape[2], d.shape[1]), d, c) for d, c in pairs)
    )


def _estimate(views: Views, points: Points, network: StereoNetwork | None) -> tuple[Tensor, ...]:
    stages = run_stages(views, points)
    fine, coarse = rate(stages)
    if network is not None:
        stages = second_look(views, stages, network)
        fine = with_confidence(stages, *judged(stages, views.photos, network, TOLERANCE))
    return fine.depth, fine.confidence, coarse.depth, coarse.confidence


def run_stages(views: Views, points: Points) -> Stages:
    rough = survey(views, expected_nearness(views, points))
    sure = torch.where(rough.trust > 0.5, rough.nearness, torch.nan).flatten(1)
    nearest = sure.nanquantile(0.995, 1).nan_to_num(1 / NEAREST) * NEAR_MARGIN
    neighbours = choose_neighbours(views.cameras, rough.filled(1 / TYPICAL_DEPTH), WITNESSES)
    level = Level.of(views, COARSE_PIXELS)
    check = partial(_checked, level, neighbours)

    def flatten(found: Estimate) -> Estimate:
        return check(fit_planes(found.nearness, found.trust**4, level.links))

    swept = check(sweep(level, neighbours, nearest, SWEEP))
    coarse = flatten(check(polish(level, neighbours, flatten(swept).nearness, WIDE_REACH, WIDE)))
    return Stages(swept, coarse, _sharpened(views, neighbours, coarse), level, neighbours)


def second_look(views: Views, stages: Stages, network: StereoNetwork) -> Stages:
    """The stages again, from the network's depth in place of the coarse one.

    Matching then follows a better surface, and each view hears what was made of the others.
    """
    found, odds = judged(stages, views.photos, network, TOLERANCE)
    size = stages.coarse.nearness.shape[1:]
    coarse = _checked(stages.level, stages.neighbours, resized(found.nearness, size))
    odds = resized(odds, size)
    del found  # matching needs the room
    fine = _sharpened(views, stages.neighbours, coarse)
    return replace(stages, coarse=coarse, fine=fine, odds=odds, matched=stages.coarse.nearness)


def _sharpened(views: Views, neighbours: Neighbours, coarse: Estimate) -> Estimate:
    level = Level.of(views, FINE_PIXELS)
    nearness = polish(level, neighbours, coarse.nearness, NARROW_REACH, NARROW)
    return _checked(level, neighbours, nearness)


def _checked(level: Level, neighbours: Neighbours, nearness: Tensor) -> Estimate:
    return cross_check(level.cells, level.valid, nearness, neighbours, TOLERANCE)


def expected_nearness(views: Views, points: Points) -> Tensor:
    """A guess [V, h, w] that needs no photos."""
    nearness = nearest_points(views.cameras, points)
    return torch.where(nearness > 0, nearness, 1 / TYPICAL_DEPTH)


def survey(views: Views, expected: Tensor, pixels: int = SURVEY_PIXELS) -> Estimate:
    """A first look over all depths, given a guess [V, h, w] at the nearness."""
    level = Level.of(views, pixels)
    neighbours = choose_neighbours(views.cameras, expected, SURVEY.neighbours)
    nearness = sweep(level, neighbours, torch.full_like(expected[:, 0, 0], 1 / NEAREST), SURVEY)
    return cross_check(level.cells, level.valid, nearness, neighbours, SURVEY_TOLERANCE)
