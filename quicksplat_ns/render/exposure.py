"""Photos differ in exposure and white balance, which geometry must not try to explain."""

import torch
from torch import Tensor

from quicksplat_ns.capture import Views
from quicksplat_ns.render import Disks, Rendering, render
from quicksplat_ns.render.losses import photo_loss

_BACKGROUND = 0.5
_PIXELS = 160 * 120  # enough for a mean colour
_VIEWS_A_CALL = 25
_PULL = 0.01  # towards a gain of 1, as if that share of the image asked for it


def fit_exposure(rendering: Rendering, views: Views) -> Tensor:
    """The gains [V, 3] that give each rendering its photo's mean colour, where both have one."""
    colour, photos = rendering.colour.detach(), views.photos * rendering.alpha.detach()[..., None]
    if views.masks is not None:
        colour, photos = colour * views.masks[..., None], photos * views.masks[..., None]
    return (photos.mean((1, 2)) / 255 + _PULL) / (colour.mean((1, 2)) + _PULL)


def exposed(rendering: Rendering, views: Views) -> Tensor:
    """The colour [V, H, W, 3] at each photo's exposure, on grey."""
    colour = rendering.colour * fit_exposure(rendering, views)[:, None, None]
    return colour + _BACKGROUND * (1 - rendering.alpha[..., None])


def appearance_loss(rendering: Rendering, views: Views) -> Tensor:
    """The photo loss, with exposure taken out."""
    return photo_loss(exposed(rendering, views), views.photos / 255, views.masks)


def exposures_of(disks: Disks, views: Views) -> Tensor:
    """The gains [V, 3] from the disks' colours to each photo's."""
    small = views.shrunk_to(_PIXELS)
    runs = (small[first : first + _VIEWS_A_CALL] for first in range(0, len(small), _VIEWS_A_CALL))
    return torch.cat([fit_exposure(render(disks, some.cameras), some) for some in runs])
