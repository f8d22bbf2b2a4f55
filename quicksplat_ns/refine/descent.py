"""The loop that both refinements share: Adam on free disks, a few shuffled views a step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from quicksplat_ns.render import Disks

REPORTS = 20  # times that a descent yields its disks

Objective = Callable[[Disks, Tensor], Tensor]
"""The loss of the disks in the views with the given indices."""


@dataclass(frozen=True)
class Schedule:
    """How long to descend, and Adam's rate for each attribute."""

    steps: int
    views: int  # a step
    position: float
    rotation: float
    log_scale: float
    opacity_logit: float
    colour: float
    last_rate: float = 1.0  # the share of each rate left at the end


def descend(
    disks: Disks, objective: Objective, view_count: int, schedule: Schedule, seed: int
) -> Iterator[Disks]:
    """Yields the disks at most REPORTS times, the last when it has finished."""
    starts = (
        (disks.positions, schedule.position),
        (disks.rotations, schedule.rotation),
        (disks.scales.log(), schedule.log_scale),
        (disks.opacities.logit(1e-4), schedule.opacity_logit),
        (disks.colours, schedule.colour),
    )
    free = [start.detach().clone().requires_grad_() for start, _ in starts]
    groups = [{"params": [leaf], "lr": rate} for leaf, (_, rate) in zip(free, starts, strict=True)]
    adam = torch.optim.Adam(groups, eps=1e-15, fused=disks.positions.is_cuda)
    decay = torch.optim.lr_scheduler.ExponentialLR(adam, schedule.last_rate ** (1 / schedule.steps))

    batches = _shuffled(view_count, schedule, seed).to(disks.positions.device)
    for run in batches.chunk(REPORTS):
        with torch.enable_grad():
            for batch in run:
                adam.zero_grad()
                objective(_activated(*free), batch).backward()
                adam.step()
                decay.step()
        yield _activated(*(leaf.detach().clone() for leaf in free))


def _activated(
    positions: Tensor, rotations: Tensor, log_scales: Tensor, logits: Tensor, colours: Tensor
) -> Disks:
    return Disks(positions, rotations, log_scales.exp(), logits.sigmoid(), colours.clamp(0, 1))


def _shuffled(view_count: int, schedule: Schedule, seed: int) -> Tensor:
    """The views of each step [steps, views]. All take a turn before any takes another."""
    generator = torch.Generator().manual_seed(seed)
    views = min(schedule.views, view_count)
    rounds = schedule.steps * views // view_count + 1
    order = torch.cat([torch.randperm(view_count, generator=generator) for _ in range(rounds)])
    return order[: schedule.steps * views].view(-1, views)
