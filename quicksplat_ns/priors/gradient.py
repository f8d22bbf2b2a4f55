"""The gradient that tells the densifier and the optimizer how the photos disagree."""

import torch
from torch import Tensor

from quicksplat_ns.capture import Views
from quicksplat_ns.priors.scaffold import DiskDecoder, Scaffold
from quicksplat_ns.render import Disks, render
from quicksplat_ns.render.exposure import appearance_loss

MOST_VIEWS = 100  # for each room
PIXELS = 240 * 180  # a view: a disk then covers a few pixels at the typical depth
DISTORTION_WEIGHT = 10.0
_VIEWS_A_CALL = 25


def photo_gradient(decoder: DiskDecoder, scaffold: Scaffold, views: Views) -> Tensor:
    """The photo loss's gradient to the latents, summed over views: [N, LATENT], a constant.

    Each channel is scaled by its mean size and compressed, so that neither the number of views
    nor a few outliers set the scale.
    """
    with torch.enable_grad():
        latents = scaffold.latents.detach().requires_grad_()
        decoded = list(decoder(Scaffold(scaffold.voxels, latents)).tensors())
        leaves = [attribute.detach().requires_grad_() for attribute in decoded]
        for first in range(0, len(views), _VIEWS_A_CALL):
            some = views[first : first + _VIEWS_A_CALL]
            rendering = render(Disks(*leaves), some.cameras)
            loss = (
                appearance_loss(rendering, some) + DISTORTION_WEIGHT * rendering.distortion.mean()
            )
            (loss * len(some)).backward()
        (gradient,) = torch.autograd.grad(decoded, latents, [leaf.grad for leaf in leaves])
    size = gradient.abs().mean(0).clamp(min=1e-20)
    return torch.asinh(gradient / size) / 2
