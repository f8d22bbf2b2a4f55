"""Where a photo is plain, nothing in it places the surface, and the best guess is a plane."""

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.render import Rendering

_NORMAL_CELL = 4  # pixels
_BEND_CELLS = (4, 16)  # the wider reaches across a wall in few steps
_EDGE = 0.025  # a step in brightness, of 1, that may well be a crease
_GENTLE_BEND = 1.2e-3  # relative, for each pixel of a cell. Sharper bends pull less and less.
_AXES = (-1, -2)


class Flatness:
    def __init__(self, grey: Tensor, covered: Tensor) -> None:
        """For photos [V, H, W] in 0..1, of which the pixels `covered` [V, H, W] show surface."""
        self._plain = {}
        for cell in {_NORMAL_CELL, *_BEND_CELLS}:
            brightness, whole = (
                F.avg_pool2d(grey, cell),
                F.avg_pool2d(covered.float(), cell) > 0.999,
            )
            for axis in _AXES:
                both = torch.logical_and(*_pairs(whole, axis))
                self._plain[cell, axis] = both * torch.exp(-brightness.diff(dim=axis).abs() / _EDGE)

    def turning(self, rendering: Rendering, batch: Tensor) -> Tensor:
        """How much the normals change from cell to cell, in the views `batch`."""
        normals = F.avg_pool2d(rendering.normals.permute(0, 3, 1, 2), _NORMAL_CELL)
        loss = normals.new_zeros(())
        for axis in _AXES:
            turn = (normals.diff(dim=axis).square().sum(1) + 1e-4).sqrt()
            loss = loss + (turn * self._plain[_NORMAL_CELL, axis][batch]).mean()
        return loss

    def bending(self, rendering: Rendering, batch: Tensor) -> Tensor:
        """How far inverse depth is from linear across the image, as it is on any plane."""
        nearness = 1 / rendering.depth.clamp(min=0.1)
        loss = nearness.new_zeros(())
        for cell in _BEND_CELLS:
            pooled = F.avg_pool2d(nearness, cell)
            for axis in _AXES:
                if pooled.shape[axis] < 3:
                    continue
                middle = pooled.detach().narrow(axis, 1, pooled.shape[axis] - 2)
                bend = pooled.diff(2, axis).abs() / (middle * (cell * _GENTLE_BEND))
                plain = torch.mul(*_pairs(self._plain[cell, axis][batch], axis))
                loss = loss + (plain * bend.log1p()).mean()
        return loss


def _pairs(cells: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Each cell but the last along that axis, and the one after it."""
    length = cells.shape[axis] - 1
    return cells.narrow(axis, 0, length), cells.narrow(axis, 1, length)
