"""Depth maps from posed photos, coarse to fine."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import DepthMaps, Points, Similarity, Views
from quicksplat_ns.stereo.agreement import gather_votes
from quicksplat_ns.stereo.matching import Level, aggregate, costs_of, lowest
from quicksplat_ns.stereo.neighbours import Neighbours, choose_neighbours
from quicksplat_ns.stereo.sparse_depth import nearest_points

USUAL_DEPTH = 2.5
NEAREST, FARTHEST = 0.4, 40.0
SURVEY_PIXELS, SWEEP_PIXELS, FINE_PIXELS = 128 * 96, 320 * 240, 640 * 480
MATCHED, WITNESSES = 6, 16
PLANES, OFFSETS = 64, 8
STEP, JUMP = 0.15, 2.0


@dataclass(frozen=True)
class Stereo:
    """Confidence is about the chance that a depth is right. Doubtful depths are kept."""

    fine: DepthMaps
    coarse: DepthMaps  # from wider windows, which reach further into plain regions

    def to(self, device: torch.device | str) -> Stereo:
        return Stereo(self.fine.to(device), self.coarse.to(device))

    def moved(self, old_to_new: Similarity) -> Stereo:
        return Stereo(self.fine.moved(old_to_new), self.coarse.moved(old_to_new))


def estimate_depth(views: Views, points: Points) -> Stereo:
    """Multi-view stereo, in a frame whose unit makes the median depth about USUAL_DEPTH."""
    expected = nearest_points(views.cameras, points)
    rough = survey(views, torch.where(expected > 0, expected, 1 / USUAL_DEPTH), SURVEY_PIXELS)
    sure = torch.where(rough.confidence > 0.5, 1 / rough.depth, torch.nan)
    usual = sure.flatten(1).nanmedian(1).values.nan_to_num(1 / USUAL_DEPTH)
    nearest = sure.flatten(1).nanquantile(0.995, 1).nan_to_num(1 / NEAREST) * 1.3
    neighbours = choose_neighbours(
        views.cameras, torch.where(sure.isnan(), usual[:, None, None], sure), WITNESSES
    )
    level = Level.of(views, SWEEP_PIXELS)
    coarse = _judge(level, _sweep(level, neighbours, nearest), neighbours, 0.02)
    level = Level.of(views, FINE_PIXELS)
    nearness = _polish(level, neighbours, 1 / coarse.depth.clamp(min=NEAREST / 2))
    return Stereo(_judge(level, nearness, neighbours, 0.01), coarse)


def survey(views: Views, expected: Tensor, pixels: int) -> DepthMaps:
    """A first look over all depths, given a guess [V, h, w] at the nearness."""
    level = Level.of(views, pixels)
    neighbours = choose_neighbours(views.cameras, expected, MATCHED)
    nearness = _sweep(level, neighbours, torch.full_like(expected[:, 0, 0], 1 / NEAREST))
    return _judge(level, nearness, neighbours, 0.04)


def _search(
    level: Level,
    neighbours: Neighbours,
    first: Tensor,
    step: Tensor,
    count: int,
    base: Tensor | None,
) -> Tensor:
    offsets = first[:, None] + step[:, None] * torch.arange(count, device=step.device)
    planes = F.pad(offsets[..., None], (2, 0))
    labels = [
        lowest(aggregate(costs, JUMP * level.links[some], STEP))
        for some, costs in costs_of(level, neighbours.first(MATCHED), planes, base)
    ]
    return first[:, None, None] + step[:, None, None] * torch.cat(labels)


def _sweep(level: Level, neighbours: Neighbours, nearest: Tensor) -> Tensor:
    first = torch.full_like(nearest, 1 / FARTHEST)
    return _search(level, neighbours, first, (nearest - first) / (PLANES - 1), PLANES, None)


def _polish(level: Level, neighbours: Neighbours, nearness: Tensor) -> Tensor:
    base = F.avg_pool2d(nearness[:, None], 3, 1, 1, count_include_pad=False)
    base = F.interpolate(base, level.grey.shape[1:], mode="bilinear")
    step = 0.01 * nearness.flatten(1).median(1).values
    change = _search(level, neighbours, -step * (OFFSETS - 1) / 2, step, OFFSETS, base[:, 0])
    return (F.avg_pool2d(base, 2)[:, 0] + change).clamp(min=1 / FARTHEST)


def _judge(level: Level, nearness: Tensor, neighbours: Neighbours, tolerance: float) -> DepthMaps:
    votes = gather_votes(level.cells, nearness, level.valid.float(), neighbours, tolerance)
    nearness = nearness * (1 + votes.shift / (votes.support + 1))
    confidence = votes.support**2 / (votes.support**2 + 3 + votes.conflict)
    return DepthMaps(level.cells, level.valid / nearness, level.valid * confidence)
