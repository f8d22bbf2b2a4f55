"""The gradient that tells the densifier and the optimizer how the photos disagree."""

import math
from collections.abc import Iterator
from itertools import cycle

import torch
from torch import Tensor

from quicksplat_ns.capture import Views
from quicksplat_ns.evidence.extent import budget_for
from quicksplat_ns.priors.networks import STEPS
from quicksplat_ns.priors.scaffold import DISKS_PER_VOXEL, DiskDecoder, Scaffold
from quicksplat_ns.render import Disks, render
from quicksplat_ns.render.exposure import appearance_loss

VIEWS_A_STEP = 25  # at most, for each room
PIXELS = 240 * 180  # a view: a disk then covers a few pixels at the typical depth
DISTORTION_WEIGHT = 10.0
_VIEWS_A_CALL = 25
_VOXELS_A_CALL = 2**19


def views_in_turn(views: Views, disks: Disks) -> Iterator[Views]:
    """The views of each step, without end. Each takes others, so that few a step see the room."""
    most = budget_for(disks, VIEWS_A_STEP)
    chosen = views.cameras.spread(STEPS * most)
    turns = math.ceil(len(chosen) / most)
    return cycle(views[chosen[turn::turns]].shrunk_to(PIXELS) for turn in range(turns))


def photo_gradient(decoder: DiskDecoder, scaffold: Scaffold, views: Views) -> Tensor:
    """The photo loss's gradient to the latents, summed over views: [N, LATENT], a constant.

    Each channel is scaled by its mean size and compressed, so that neither the number of views
    nor a few outliers set the scale.
    """
    with torch.no_grad():
        leaves = [attribute.requires_grad_() for attribute in decoder(scaffold).tensors()]
    with torch.enable_grad():
        for first in range(0, len(views), _VIEWS_A_CALL):
            some = views[first : first + _VIEWS_A_CALL]
            rendering = render(Disks(*leaves), some.cameras)
            loss = (
                appearance_loss(rendering, some) + DISTORTION_WEIGHT * rendering.distortion.mean()
            )
            (loss * len(some)).backward()
        gradient = torch.empty_like(scaffold.latents)
        # The decoder's graph is several times the size of the latents.
        for first in range(0, len(scaffold), _VOXELS_A_CALL):
            rows = slice(first, first + _VOXELS_A_CALL)
            own = slice(DISKS_PER_VOXEL * rows.start, DISKS_PER_VOXEL * rows.stop)
            latents = scaffold.latents[rows].detach().requires_grad_()
            decoded = list(decoder(Scaffold(scaffold.voxels[rows], latents)).tensors())
            upstream = [leaf.grad[own] for leaf in leaves]
            (gradient[rows],) = torch.autograd.grad(decoded, latents, upstream)
    size = gradient.abs().mean(0).clamp(min=1e-20)
    return torch.asinh(gradient / size) / 2
