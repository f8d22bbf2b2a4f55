"""The loop that both refinements share: Adam on free disks, a few shuffled views a step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from quicksplat_ns.capture import Cameras
from quicksplat_ns.evidence.extent import budget_for
from quicksplat_ns.refine.replay import Replayed
from quicksplat_ns.render import Disks, Rendering, render

REPORTS = 20  # times that a descent yields its disks
_VIEWS_A_CALL = 20

Objective = Callable[[Rendering, Tensor], Tensor]
"""The loss of a rendering of the views with the given indices. It must be fit to be `Replayed`."""


@dataclass(frozen=True)
class Schedule:
    """How long to descend, and Adam's rate for each attribute."""

    steps: int
    views: int  # a step, for each room
    position: float
    rotation: float
    log_scale: float
    opacity_logit: float
    colour: float
    last_rate: float = 1.0  # the share of each rate left at the end


def descend(
    disks: Disks, cameras: Cameras, objective: Objective, schedule: Schedule, seed: int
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

    views = min(budget_for(disks, schedule.views), len(cameras))
    batches = _shuffled(len(cameras), schedule.steps, views, seed).to(cameras.device)
    gradients = Replayed(partial(_image_gradients, objective))
    for run in batches.chunk(REPORTS):
        with torch.enable_grad():
            for step in run:
                adam.zero_grad()
                for batch in step:
                    _add_gradients(render(_activated(*free), cameras[batch]), batch, gradients)
                adam.step()
                decay.step()
        yield _activated(*(leaf.detach().clone() for leaf in free))


def _image_gradients(objective: Objective, batch: Tensor, *images: Tensor) -> tuple:
    """The objective's gradient to each image of a rendering, or None if it has no use for it."""
    leaves = [image.detach().requires_grad_() for image in images]
    return torch.autograd.grad(objective(Rendering(*leaves), batch), leaves, allow_unused=True)


def _add_gradients(rendering: Rendering, batch: Tensor, gradients: Replayed) -> None:
    images = list(vars(rendering).values())
    found = gradients(batch, *(image.detach() for image in images))
    used = [index for index, gradient in enumerate(found) if gradient is not None]
    torch.autograd.backward([images[i] for i in used], [found[i] for i in used])


def _activated(
    positions: Tensor, rotations: Tensor, log_scales: Tensor, logits: Tensor, colours: Tensor
) -> Disks:
    return Disks(positions, rotations, log_scales.exp(), logits.sigmoid(), colours.clamp(0, 1))


def _shuffled(view_count: int, steps: int, views: int, seed: int) -> Tensor:
    """About `views` a step, as [steps, calls, views]. All take a turn before any takes another."""
    generator = torch.Generator().manual_seed(seed)
    calls = -(-views // _VIEWS_A_CALL)
    total = steps * calls * (views // calls)
    rounds = range(total // view_count + 1)
    order = torch.cat([torch.randperm(view_count, generator=generator) for _ in rounds])
    return order[:total].view(steps, calls, -1)
