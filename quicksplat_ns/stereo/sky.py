"""The networks know rooms, and would fill a sky in as a ceiling or as more wall. This finds it.

Its plain parts are bright blue or blown out, and end at the horizon, which paint does not. Its
clouds are matched beyond all that is built, which the stereo network takes for a mistake.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import Cameras, DepthMaps, Views
from quicksplat_ns.capture.frames import FARTHEST
from quicksplat_ns.stereo.depth import Stereo
from quicksplat_ns.stereo.search import BEYOND

_PIXELS = 120 * 90  # of a photo that are looked at
_BRIGHT, _BLUE, _PLAIN = 150, 35, 8  # of 255: blue; its lead over red; any channel's range in 3x3
_BLOWN_OUT = 240  # every channel
_HORIZON = -0.03  # the sine of an elevation, which allows for an error of up
# Of all pixels, and of those above the horizon. Less may be a window, which tints the ceiling too.
_LEAST_SHARE, _LEAST_OF_ABOVE = 0.04, 0.3
_MOST_BELOW = 0.03  # of the plain pixels of one colour
_CONFIDENCE = 0.9
_SENSED = 0.99  # a confidence that a depth sensor has
_VIEWS_AT_ONCE = 64


def without_sky(stereo: Stereo, views: Views) -> Stereo:
    """With the depth of the sky beyond all that is built. For a level frame."""
    parts = [
        _looks(views[first : first + _VIEWS_AT_ONCE].shrunk_to(_PIXELS))
        for first in range(0, len(views), _VIEWS_AT_ONCE)
    ]
    above, *colours = (torch.cat(each) for each in zip(*parts, strict=True))
    sky = _resized(stereo.coarse.depth > FARTHEST, above)
    for plain in colours:
        sky |= plain & ((plain & ~above).sum() <= _MOST_BELOW * (plain & above).sum())
    sky &= above
    if sky.sum() < max(_LEAST_SHARE * sky.numel(), _LEAST_OF_ABOVE * int(above.sum())):
        return stereo
    return Stereo(_opened(stereo.fine, sky), _opened(stereo.coarse, sky))


def _looks(views: Views) -> list[Tensor]:
    """Which pixels [V, h, w] are above the horizon, which are plain blue, and which plain white."""
    colour = views.photos.permute(0, 3, 1, 2).float()
    red, green, blue = colour.unbind(1)
    plain = (F.max_pool2d(colour, 3, 1, 1) + F.max_pool2d(-colour, 3, 1, 1)).amax(1) < _PLAIN
    looks = [
        _elevation(views.cameras) > _HORIZON,
        plain & (blue > _BRIGHT) & (blue > red + _BLUE) & (blue >= green),
        plain & (colour.amin(1) > _BLOWN_OUT),
    ]
    return looks if views.masks is None else [look & views.masks for look in looks]


def _elevation(cameras: Cameras) -> Tensor:
    """The sine [V, h, w] of each pixel's."""
    up = cameras.world_to_camera[:, None, None, :, 2]
    return (F.normalize(cameras.rays(), dim=-1) * up).sum(-1)


def _opened(maps: DepthMaps, sky: Tensor) -> DepthMaps:
    sky = _resized(sky, maps.depth) & (maps.confidence < _SENSED)
    depth = maps.depth.masked_fill(sky, BEYOND)
    return DepthMaps(maps.cameras, depth, maps.confidence.masked_fill(sky, _CONFIDENCE))


def _resized(masks: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(masks[:, None].float(), like.shape[1:], mode="nearest-exact")[:, 0] > 0
