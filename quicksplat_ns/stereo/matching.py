"""Try surfaces against the photos, and choose among them.

A surface is a map of nearness (1 / depth), in which a plane is linear. A photo is cut into cells
of 2x2 pixels, and each cell gets one result.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns import backend
from quicksplat_ns.capture import Cameras, Views
from quicksplat_ns.stereo.constants import GREY_STEPS, HIDDEN
from quicksplat_ns.stereo.neighbours import Neighbours

SMALLEST_SIDE = 16
EDGE_CONTRAST = 6.0  # a step in colour that halves the price of a jump in depth
COSTS_AT_ONCE = {"cpu": 2**22, "cuda": 2**24}


@dataclass(frozen=True)
class Level:
    """The photos at one size, made ready for matching."""

    cameras: Cameras  # of the photos; both sides are even
    grey: Tensor  # [V, H, W] in -128..127; HIDDEN where masked
    quads: Tensor  # [V, H, W] int64: four 16-bit pixels for one bilinear sample; -1 if hidden
    moments: Tensor  # [V, 2, h, w]: mean and variance of the window around each cell
    links: Tensor  # [V, 2, h, w] in 0..1: how like its left and upper neighbours a cell is
    valid: Tensor  # [V, h, w] bool: not masked

    @staticmethod
    def of(views: Views, pixels: int) -> Level:
        """With about that many pixels a photo, or the photos' own number if that is less."""
        sides = views.cameras.height, views.cameras.width
        factor = min((pixels / (sides[0] * sides[1])) ** 0.5, 1)
        height, width = (max(round(side * factor / 2) * 2, SMALLEST_SIDE) for side in sides)
        batch = max(COSTS_AT_ONCE[views.photos.device.type] // (sides[0] * sides[1]), 1)
        parts = [_prepare(views[i : i + batch], height, width) for i in range(0, len(views), batch)]
        joined = (torch.cat(each) for each in zip(*parts, strict=True))
        return Level(views.cameras.resized(width, height), *joined)

    @property
    def cells(self) -> Cameras:
        return self.cameras.resized(self.cameras.width // 2, self.cameras.height // 2)


def _prepare(views: Views, height: int, width: int) -> tuple[Tensor, ...]:
    def resize(images: Tensor) -> Tensor:
        if images.shape[2:] == (height, width):
            return images
        return F.interpolate(images, (height, width), mode="bilinear", antialias=True)

    colour = views.photos.permute(0, 3, 1, 2).float()
    hidden = torch.zeros(len(views), 1, height, width, dtype=torch.bool, device=colour.device)
    if views.masks is not None:
        colour = colour * views.masks[:, None]
        hidden = resize((~views.masks[:, None]).float()) > 0
    colour = resize(colour)
    bright = 0.3 * colour[:, :1] + 0.55 * colour[:, 1:2] + 0.15 * colour[:, 2:]
    steps = (bright * GREY_STEPS).round().int().masked_fill(hidden, -1)[:, 0]
    pairs = steps[:, :, :-1] | steps[:, :, 1:] << 16
    upper, lower = pairs[:, :-1], pairs[:, 1:]
    lower = lower.masked_fill(upper < 0, -1)
    quads = F.pad(torch.stack([upper, lower], -1).view(torch.int64)[..., 0], (0, 1, 0, 1), value=-1)
    grey = (bright - 128).masked_fill(hidden, HIDDEN)
    powers = F.pad(F.avg_pool2d(torch.cat([grey, grey * grey], 1), 2), (1,) * 4, mode="replicate")
    mean, square = F.avg_pool2d(powers, 3, 1).unbind(1)
    variance = torch.where(square > HIDDEN, 2 * HIDDEN, (square - mean * mean).clamp(min=0))
    cells = F.avg_pool2d(colour, 2)
    across = F.pad(cells.diff(dim=3).abs().mean(1), (1, 0))
    down = F.pad(cells.diff(dim=2).abs().mean(1), (0, 0, 1, 0))
    links = 1 / (1 + torch.stack([across, down], 1) / EDGE_CONTRAST)
    valid = F.avg_pool2d(hidden.float(), 2)[:, 0] == 0
    return grey[:, 0], quads, torch.stack([mean, variance], 1), links, valid


def costs_of(
    level: Level, neighbours: Neighbours, planes: Tensor, base: Tensor | None = None
) -> Iterator[tuple[slice, Tensor]]:
    """Costs [C, h, w, D] in 0..1 of D surfaces a view, for a few views at a time.

    Surface d has nearness base [V, H, W] + planes[:, d] . (column, row, 1). Each neighbour is
    warped through it, and compared over 3x3 cells: the variance of the difference, over the sum
    of the variances. That ignores brightness, as correlation does, but knows that a plain window
    matches only a plain one. The best three neighbours are averaged, as others may be occluded.
    """
    device = level.grey.device
    match = backend.kernels("quicksplat_ns.stereo.match", device).match
    warps = neighbours.warps(level.cameras)
    batch = max(COSTS_AT_ONCE[device.type] // (level.valid[0].numel() * planes.shape[1]), 1)
    for start in range(0, len(planes), batch):
        some = slice(start, start + batch)
        grey = level.grey[some]
        under = torch.zeros_like(grey) if base is None else base[some]
        others = neighbours.index[some], warps[some]
        yield some, match(level.quads, grey, level.moments[some], *others, under, planes[some])


def aggregate(costs: Tensor, jumps: Tensor, step: float) -> Tensor:
    """Semi-global matching (Hirschmueller 2008) of costs [C, h, w, D] along rows and columns.

    Moving to the next label costs `step`, and to any other `jumps` [C, 2, h, w], which holds the
    price between a cell and the one to its left, and above it. Each path's least cost is zero.
    """
    kernel = backend.kernels("quicksplat_ns.stereo.aggregate", costs.device)
    return kernel.aggregate(costs, jumps, step)


def lowest(costs: Tensor) -> Tensor:
    """The label [...] at which costs [..., D] are least, between labels by a parabola."""
    best = costs.min(-1, keepdim=True).indices.clamp(1, costs.shape[-1] - 2)
    before, at, after = (costs.gather(-1, best + shift)[..., 0] for shift in (-1, 0, 1))
    offset = (before - after) / (2 * (before + after - 2 * at)).clamp(min=1e-6)
    return best[..., 0] + offset.clamp(-1, 1)
