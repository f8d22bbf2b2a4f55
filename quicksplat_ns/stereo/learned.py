"""From what matching found to the stereo network, and from its answer to depth maps."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.stereo.agreement import Estimate, cross_check, gather_votes
from quicksplat_ns.stereo.confidence import Stages, cues, rate_coarse, resized, with_confidence
from quicksplat_ns.stereo.layout import Layout
from quicksplat_ns.stereo.matching import costs_of
from quicksplat_ns.stereo.network import BAND, FINE, Reading, StereoNetwork

_NEIGHBOURS = 8
_TOLERANCE = 0.02  # within which a sure neighbour bears a first opinion out


def readings(stages: Stages, photos: Tensor) -> Iterator[tuple[slice, Reading]]:
    """A few views at a time, given their photos [V, H, W, 3] uint8."""
    level, coarse = stages.level, stages.coarse
    size = coarse.nearness.shape[1:]
    base = resized(coarse.nearness, level.grey.shape[1:])
    offsets = coarse.nearness.mean((1, 2))[:, None] * base.new_tensor(BAND)
    planes = F.pad(offsets[..., None], (2, 0))
    every = cues(stages)
    votes = [cue for name, cue in every.items() if name != "constant"]
    trust, opinions = coarse.trust, _opinions(stages)
    odds = stages.odds
    maps = rate_coarse(stages, every) if odds is None else with_confidence(stages, coarse, odds)
    matched = coarse.nearness if stages.matched is None else stages.matched
    layout = Layout.of(maps, photos)
    for some, costs in costs_of(level, stages.neighbours.first(_NEIGHBOURS), planes, base):
        valid = coarse.valid[some, None]
        colour = F.interpolate(
            photos[some].permute(0, 3, 1, 2).float(), size, mode="bilinear", antialias=True
        )
        rays, on_plane, surroundings = layout.read(some, maps[some], matched[some])
        known = [
            colour / 255,
            trust[some, None],
            2 * costs.permute(0, 3, 1, 2) - 1,
            *(resized(cue[some], size)[:, None] / 2 for cue in votes),
            valid,
            opinions[some],
            surroundings,
        ]
        found = [resized(each.nearness[some], size) for each in (stages.swept, coarse, stages.fine)]
        nearness = torch.stack([*found, matched[some], on_plane], dim=1)
        yield some, Reading(nearness, (torch.cat(known, dim=1) * valid).half(), rays)


def _opinions(stages: Stages) -> Tensor:
    """How sure the first look was, and what its sure views say of each other: [V, 3, h, w].

    Without these, a guess that the views share would pass for a measurement.
    """
    coarse, odds = stages.coarse, stages.odds
    if odds is None:
        return torch.zeros_like(coarse.nearness)[:, None].expand(-1, 3, -1, -1)
    weights = coarse.valid * odds.sigmoid().square()
    votes = gather_votes(coarse.cameras, coarse.nearness, weights, stages.neighbours, _TOLERANCE)
    return torch.stack([1 + 2 * odds.sigmoid(), votes.support.log1p(), votes.conflict.log1p()], 1)


@torch.no_grad()
def judged(
    stages: Stages, photos: Tensor, network: StereoNetwork, tolerance: float
) -> tuple[Estimate, Tensor]:
    """The network's depth on the fine cells, checked between views, and its odds [V, h, w]."""
    fine = stages.fine
    size = fine.nearness.shape[1:]
    nearness, odds = torch.empty_like(fine.nearness), torch.empty_like(fine.nearness)
    for some, reading in readings(stages, photos):
        answer = network(reading)
        # Where the network sides with the fine pass, that pass's detail is kept too.
        detail = fine.nearness[some].log() - resized(reading.nearness[:, FINE].log(), size)
        smooth = resized(answer.log_nearness, size)
        nearness[some] = (smooth + resized(answer.fine_share, size) * detail).exp()
        odds[some] = resized(answer.odds, size)
    return cross_check(fine.cameras, fine.valid, nearness, stages.neighbours, tolerance), odds
