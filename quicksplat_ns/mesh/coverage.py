"""A picture of how well the photos support each part of a mesh."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from quicksplat_ns.capture import Cameras
from quicksplat_ns.mesh.pictures import shaded_from_above
from quicksplat_ns.mesh.triangles import Mesh

# Support, and its colour. They differ in lightness and from red to blue, for any eyes.
SUPPORT_SCALE = {0: (215, 48, 39), 1: (253, 174, 97), 3: (254, 240, 170), 8: (90, 160, 215)}
_SIDE = 900  # pixels along the longer side
_LEGEND = 44  # its height
_SIGHT = 14  # the length of a camera's line of sight
_CAPTION = "Photos that measured each surface. White: no surface. Dots: cameras."


def coverage_picture(mesh: Mesh, cameras: Cameras) -> Image.Image:
    """A mesh with +z up, from above and without its ceiling, in the colours of its support."""
    mesh, cameras = mesh.to("cpu"), cameras.to("cpu")
    assert mesh.support is not None
    painted = replace(mesh, colours=support_colours(mesh.support))
    pixels, above = shaded_from_above(painted, cameras.centres, _SIDE)
    image = Image.new("RGB", (_SIDE, above.height + _LEGEND), "white")
    left = (_SIDE - above.width) // 2
    image.paste(Image.fromarray(pixels.numpy()), (left, 0))
    draw = ImageDraw.Draw(image)

    places = above.project(cameras.centres)[0][0] + torch.tensor([left, 0])
    sights = _SIGHT * (cameras.rotations[:, :, 2] @ above.rotations[0])[:, :2]
    for (x, y), end in zip(places.tolist(), (places + sights).tolist(), strict=True):
        draw.line([x, y, *end], "black")
        draw.ellipse([x - 3, y - 3, x + 3, y + 3], "black", "white")
    _draw_legend(draw, above.height + _LEGEND // 2)
    return image


def support_colours(support: Tensor) -> Tensor:
    channels = zip(*SUPPORT_SCALE.values(), strict=True)
    colours = [np.interp(support.numpy(), list(SUPPORT_SCALE), channel) for channel in channels]
    return torch.from_numpy(np.stack(colours, axis=1).astype(np.uint8))


def _draw_legend(draw: ImageDraw.ImageDraw, y: int) -> None:
    font, x = ImageFont.load_default(16), 30
    for support, colour in SUPPORT_SCALE.items():
        draw.rectangle([x, y - 9, x + 26, y + 9], colour)
        label = f"{support}+" if support == max(SUPPORT_SCALE) else f"{support}"
        draw.text((x + 32, y), label, "black", font, anchor="lm")
        x += 66
    draw.text((x + 10, y), _CAPTION, "black", font, anchor="lm")
