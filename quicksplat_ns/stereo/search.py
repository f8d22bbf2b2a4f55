"""Find each cell's nearness (1 / depth): among all there are, or near a surface found before."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture.frames import FARTHEST
from quicksplat_ns.stereo.matching import Level, aggregate, costs_of, lowest
from quicksplat_ns.stereo.neighbours import Neighbours

BEYOND = 2 * FARTHEST  # the depth that stands for all that is too far to build
PULL = 0.02  # the cost of the band's ends, which keeps a cell without evidence where it was


@dataclass(frozen=True)
class Search:
    """How hard to look, and how smooth a result to ask for."""

    neighbours: int
    labels: int
    step: float  # the price of moving to the next label, from one cell to the next
    jump: float  # and to any other, where the colour stays the same


def sweep(level: Level, neighbours: Neighbours, nearest: Tensor, search: Search) -> Tensor:
    """Nearness [V, h, w] among planes that face each camera, up to a nearness `nearest` [V]."""
    spacing = (nearest - 1 / BEYOND) / (search.labels - 1)
    offsets = 1 / BEYOND + spacing[:, None] * torch.arange(search.labels, device=nearest.device)
    labels = _choose(level, neighbours, search, offsets, None, torch.zeros_like(offsets[0]))
    return 1 / BEYOND + spacing[:, None, None] * labels


def polish(
    level: Level, neighbours: Neighbours, surface: Tensor, reach: float, search: Search
) -> Tensor:
    """Nearness [V, h, w] in a band around a smooth `surface` of any size.

    Windows follow the surface and smoothness is measured from it, so slanted surfaces lose
    nothing. The band reaches that share of a view's mean nearness to either side.
    """
    base = F.interpolate(surface[:, None], level.grey.shape[1:], mode="bilinear")[:, 0]
    places = torch.linspace(-1, 1, search.labels, device=base.device)
    half = reach * surface.mean((1, 2))[:, None]
    labels = _choose(level, neighbours, search, half * places, base, PULL * places**2)
    change = half[:, None] * (2 * labels / (search.labels - 1) - 1)
    middle = F.interpolate(surface[:, None], change.shape[1:], mode="bilinear")[:, 0]
    return (middle + change).clamp(min=1 / BEYOND)


def _choose(
    level: Level,
    neighbours: Neighbours,
    search: Search,
    offsets: Tensor,
    base: Tensor | None,
    prior: Tensor,
) -> Tensor:
    planes = F.pad(offsets[..., None], (2, 0))
    jumps = search.jump * level.links * level.links.sqrt()
    batches = costs_of(level, neighbours.first(search.neighbours), planes, base)
    return torch.cat(
        [lowest(aggregate(costs.add_(prior), jumps[some], search.step)) for some, costs in batches]
    )
