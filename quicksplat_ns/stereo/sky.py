"""A clear sky cannot be matched, and would be filled in as a plain ceiling. This finds it.

It is plain, bright and blue, and it ends at the horizon, which a blue wall does not.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import Cameras, DepthMaps, Views
from quicksplat_ns.capture.frames import FARTHEST
from quicksplat_ns.stereo.depth import Stereo

_PIXELS = 120 * 90  # of a photo that are looked at
_BRIGHT, _BLUE, _PLAIN = 150, 35, 8  # of 255: blue; its lead over red; any channel's range in 3x3
_HORIZON = -0.03  # the sine of an elevation, which allows for an error of up
# Of all pixels, and of those above the horizon. Less may be a window, which tints the ceiling too.
_LEAST_SHARE, _LEAST_OF_ABOVE = 0.04, 0.3
_MOST_BELOW = 0.03  # of the plain blue pixels
_CONFIDENCE = 0.9
_SENSED = 0.99  # a confidence that a depth sensor has
_VIEWS_AT_ONCE = 64


def without_sky(stereo: Stereo, views: Views) -> Stereo:
    """With the depth of a clear sky beyond all that is built. For a level frame."""
    parts = [
        _plain_blue(views[first : first + _VIEWS_AT_ONCE].shrunk_to(_PIXELS))
        for first in range(0, len(views), _VIEWS_AT_ONCE)
    ]
    blue, above = (torch.cat(each) for each in zip(*parts, strict=True))
    sky = blue & above
    least = max(_LEAST_SHARE * sky.numel(), _LEAST_OF_ABOVE * int(above.sum()))
    if sky.sum() < least or (blue & ~above).sum() > _MOST_BELOW * sky.sum():
        return stereo
    return Stereo(_opened(stereo.fine, sky), _opened(stereo.coarse, sky))


def _plain_blue(views: Views) -> tuple[Tensor, Tensor]:
    """Which pixels [V, h, w] are so, and which are above the horizon."""
    colour = views.photos.permute(0, 3, 1, 2).float()
    red, green, blue = colour.unbind(1)
    span = (F.max_pool2d(colour, 3, 1, 1) + F.max_pool2d(-colour, 3, 1, 1)).amax(1)
    found = (blue > _BRIGHT) & (blue > red + _BLUE) & (blue >= green) & (span < _PLAIN)
    above = _elevation(views.cameras) > _HORIZON
    return (found, above) if views.masks is None else (found & views.masks, above & views.masks)


def _elevation(cameras: Cameras) -> Tensor:
    """The sine [V, h, w] of each pixel's."""
    up = cameras.world_to_camera[:, None, None, :, 2]
    return (F.normalize(cameras.rays(), dim=-1) * up).sum(-1)


def _opened(maps: DepthMaps, sky: Tensor) -> DepthMaps:
    sky = F.interpolate(sky[:, None].float(), maps.depth.shape[1:], mode="nearest-exact")[:, 0] > 0
    sky &= maps.confidence < _SENSED
    depth = maps.depth.masked_fill(sky, 2 * FARTHEST)
    return DepthMaps(maps.cameras, depth, maps.confidence.masked_fill(sky, _CONFIDENCE))
