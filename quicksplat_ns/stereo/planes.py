"""Carry sure depths across plain regions, as planes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns import backend

REACH = 0.15  # of the map's width, where nothing is in the way
EDGE_LOSS = 0.8  # how much a colour edge holds back
JUMP_LOSS, GENTLE_SLOPE = 30.0, 0.02  # the same for a relative step in depth, beyond a slope
SURE_LOSS = 0.7  # and a cell of full weight, which needs no help from afar
RIDGE = 1e-5  # keeps a plane level where its depths lie on a line
FIT_ERROR = 0.015
FITS = 3
CELLS_AT_ONCE = {"cpu": 2**16, "cuda": 2**22}


def fit_planes(nearness: Tensor, weights: Tensor, likeness: Tensor) -> Tensor:
    """Nearness [V, h, w] of a robust plane through the weighted cells around each cell.

    "Around" stops at edges: `likeness` [V, 2, h, w] is a level's links. Textured regions are so
    fitted closely, and plain ones from afar.
    """
    batch = max(CELLS_AT_ONCE[nearness.device.type] // nearness[0].numel(), 1)
    parts = zip(nearness.split(batch), weights.split(batch), likeness.split(batch), strict=True)
    return torch.cat([_fit_robustly(*part) for part in parts])


def spread(values: Tensor, links: Tensor) -> Tensor:
    """Sum values [V, C, h, w] along rows and then columns, fading by each link that they cross.

    Links [V, 2, h, w] join a cell to the one on its left, and to the one above it.
    """
    along_columns = backend.kernels("quicksplat_ns.stereo.spread", values.device).spread
    return along_columns(along_columns(values.mT, links[:, 0].mT).mT, links[:, 1])


def _fit_robustly(nearness: Tensor, weights: Tensor, likeness: Tensor) -> Tensor:
    log = nearness.log()
    steps = torch.stack([F.pad(log.diff(dim=2), (1, 0)), F.pad(log.diff(dim=1), (0, 0, 1, 0))], 1)
    contrast = 1 / likeness - 1
    # Depth jumps about at random in plain regions, so a jump counts only where the colour does.
    loss = JUMP_LOSS * (steps.abs() - GENTLE_SLOPE).clamp(min=0) * (1 - likeness)
    loss = loss + SURE_LOSS * weights[:, None]
    links = torch.exp(-1 / (REACH * nearness.shape[2]) - EDGE_LOSS * contrast - loss)
    fitted = nearness
    for _ in range(FITS):
        misfit = (fitted / nearness - 1) / FIT_ERROR
        fitted = _fit(nearness, (weights + 1e-4) / (1 + misfit * misfit), links)
    return fitted


def _fit(nearness: Tensor, weights: Tensor, links: Tensor) -> Tensor:
    height, width = nearness.shape[1:]
    x = (torch.arange(width, device=links.device) - width / 2) / width
    y = (torch.arange(height, device=links.device)[:, None] - height / 2) / width
    wx, wy, wn = weights * x, weights * y, weights * nearness
    sums = spread(
        torch.stack([weights, wx, wy, wn, wx * x, wx * y, wy * y, wn * x, wn * y], 1), links
    )
    mx, my, mean, xx, xy, yy, nx, ny = (sums[:, 1:] / sums[:, :1]).unbind(1)
    xx, xy, yy = xx - mx * mx + RIDGE, xy - mx * my, yy - my * my + RIDGE
    nx, ny = nx - mean * mx, ny - mean * my
    rise = (yy * nx - xy * ny) * (x - mx) + (xx * ny - xy * nx) * (y - my)
    return (mean + rise / (xx * yy - xy * xy)).clamp(mean / 2, mean * 2)
