"""Carry sure depths across plain regions, as planes."""

from typing import Any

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
    return _Spread.apply(_Spread.apply(values.mT, links[:, 0].mT).mT, links[:, 1])


class _Spread(torch.autograd.Function):
    """Along columns. Its gradient needs links below 1."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, links: Tensor) -> Tensor:
        ctx.spread = backend.kernels("quicksplat_ns.stereo.spread", values.device).spread
        sums = ctx.spread(values.detach(), links.detach())
        ctx.save_for_backward(sums, links)
        return sums

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        sums, links = (each.detach() for each in ctx.saved_tensors)
        back = ctx.spread(gradients[0], links)  # the operator is symmetric
        # A link carries what is above it down, and what is below it up. The sums on its two sides
        # are above + link * below and link * above + below, which gives both.
        link = links[:, None, 1:]
        (above, below), (from_above, from_below) = (
            (each[:, :, :-1] - link * each[:, :, 1:], each[:, :, 1:] - link * each[:, :, :-1])
            for each in (sums, back)
        )
        crossing = (above * from_below + below * from_above).sum(1)
        to_links = crossing / (1 - link[:, 0] ** 2) ** 2
        return back, F.pad(to_links, (0, 0, 1, 0))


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
        fitted = weighted_planes(nearness, (weights + 1e-4) / (1 + misfit * misfit), links)
    return fitted


def weighted_planes(nearness: Tensor, weights: Tensor, links: Tensor) -> Tensor:
    """One least-squares fit [V, h, w] round each cell, through the links of `spread`."""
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


def aligned_planes(
    nearness: Tensor, weights: Tensor, links: Tensor, rays: Tensor
) -> tuple[Tensor, Tensor]:
    """The same for planes that face along x, y or z, and for any plumb one: [V, 4, h, w].

    The rays [V, 3, h, w] are in a level frame. One depth settles such a plane, or two if it is only
    plumb. Each fit comes with its relative error at the cells that it was fitted to.
    """
    nearness, weights = nearness[:, None], weights[:, None]
    terms = [rays * rays, rays * nearness, rays[:, :1] * rays[:, 1:2], nearness * nearness]
    sums = spread(torch.cat([weights, weights * torch.cat(terms, dim=1)], dim=1), links)
    squares, products, xy, total = (sums[:, 1:] / sums[:, :1]).split([3, 3, 1, 1], dim=1)
    squares = squares + RIDGE
    along = products / squares
    others = squares[:, :2].flip(1)
    plumb = others * products[:, :2] - xy * products[:, :2].flip(1)
    plumb = plumb / (others[:, :1] * others[:, 1:] - xy * xy)

    def applied(to: Tensor) -> Tensor:
        return torch.cat([along * to, (plumb * to[:, :2]).sum(1, keepdim=True)], dim=1)

    with torch.no_grad():
        usual, errors = total.sqrt(), (1 - applied(products) / total).clamp(min=0).sqrt()
    return applied(rays).clamp(usual / 4, usual * 4), errors
