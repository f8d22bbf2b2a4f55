"""The cost of surface hypotheses, in Triton. `matching.py` states what is computed."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from quicksplat_ns.stereo import constants

GREY_STEPS = tl.constexpr(constants.GREY_STEPS)
HIDDEN = tl.constexpr(constants.HIDDEN)
WINDOW_PIXELS = tl.constexpr(constants.WINDOW_PIXELS)
NOISE_VARIANCE = tl.constexpr(constants.NOISE_VARIANCE)
UNSEEN_COST = tl.constexpr(constants.UNSEEN_COST)
CELLS_A_PROGRAM = 256
_SIZES = ["neighbours", "depths", "height", "width"]


def match(
    quads: Tensor,
    grey: Tensor,
    moments: Tensor,
    sources: Tensor,
    warps: Tensor,
    base: Tensor,
    planes: Tensor,
) -> Tensor:
    count, height, width = grey.shape
    neighbours, depths, cells = sources.shape[1], planes.shape[1], height * width // 4
    sums = grey.new_empty(count, depths, neighbours, 3, cells)
    costs = torch.empty(count, depths, height // 2, width // 2, device=grey.device)
    grid = triton.cdiv(cells, CELLS_A_PROGRAM), depths, count
    sizes = neighbours, depths, height, width
    inputs = (each.contiguous() for each in (quads, grey, sources, warps, base, planes))
    _sum_cells[grid](*inputs, sums, *sizes, BLOCK=CELLS_A_PROGRAM, num_warps=8)
    _compare[grid](sums, moments.contiguous(), costs, *sizes, BLOCK=CELLS_A_PROGRAM, num_warps=8)
    return costs.permute(0, 2, 3, 1).contiguous()


@triton.jit
def _sample(
    quads: tl.tensor,
    warp: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    nearness: tl.tensor,
    height: int,
    width: int,
) -> tl.tensor:
    u = tl.load(warp) * x + tl.load(warp + 1) * y + tl.load(warp + 2)
    v = tl.load(warp + 4) * x + tl.load(warp + 5) * y + tl.load(warp + 6)
    z = tl.load(warp + 8) * x + tl.load(warp + 9) * y + tl.load(warp + 10)
    z += tl.load(warp + 11) * nearness
    scale = 1.0 / tl.maximum(z, 1e-6)
    u = (u + tl.load(warp + 3) * nearness) * scale
    v = (v + tl.load(warp + 7) * nearness) * scale
    inside = (z > 1e-6) & (u >= 0) & (u < width - 1) & (v >= 0) & (v < height - 1)
    u, v = tl.where(inside, u, 0.0), tl.where(inside, v, 0.0)
    left, top = u.to(tl.int32), v.to(tl.int32)
    quad = tl.load(quads + top * width + left, mask=inside, other=-1)
    low, high = quad.to(tl.int32), (quad >> 32).to(tl.int32)
    a, b = (low & 0xFFFF).to(tl.float32), (low >> 16).to(tl.float32)
    c, d = (high & 0xFFFF).to(tl.float32), (high >> 16).to(tl.float32)
    upper, lower = a + (b - a) * (u - left), c + (d - c) * (u - left)
    value = (upper + (lower - upper) * (v - top)) * (1.0 / GREY_STEPS) - 128.0
    return tl.where(high < 0, HIDDEN, value)


@triton.jit(do_not_specialize=["planes", *_SIZES])
def _sum_cells(
    quads: tl.tensor,
    grey: tl.tensor,
    sources: tl.tensor,
    warps: tl.tensor,
    base: tl.tensor,
    planes: tl.tensor,
    sums: tl.tensor,
    neighbours: int,
    depths: int,
    height: int,
    width: int,
    BLOCK: tl.constexpr,
) -> None:
    view = tl.program_id(2).to(tl.int64)
    job = view * depths + tl.program_id(1)
    pixels = height * width
    cells = pixels // 4
    wanted = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    cell = tl.minimum(wanted, cells - 1)
    left, top = cell % (width // 2) * 2, cell // (width // 2) * 2
    plane = planes + job * 3
    slope_x, slope_y, offset = tl.load(plane), tl.load(plane + 1), tl.load(plane + 2)
    for n in range(neighbours):
        photo = quads + tl.load(sources + view * neighbours + n) * pixels
        warp = warps + (view * neighbours + n) * 12
        plain = tl.zeros([BLOCK], tl.float32)
        squared = tl.zeros([BLOCK], tl.float32)
        crossed = tl.zeros([BLOCK], tl.float32)
        for corner in tl.static_range(4):
            column, row = left + corner % 2, top + corner // 2
            pixel = view * pixels + row * width + column
            x, y = column.to(tl.float32), row.to(tl.float32)
            nearness = tl.load(base + pixel) + slope_x * x + slope_y * y + offset
            value = _sample(photo, warp, x, y, nearness, height, width)
            plain += value
            squared += value * value
            crossed += value * tl.load(grey + pixel)
        out = sums + (job * neighbours + n) * 3 * cells + cell
        tl.store(out, plain, mask=wanted < cells)
        tl.store(out + cells, squared, mask=wanted < cells)
        tl.store(out + 2 * cells, crossed, mask=wanted < cells)


@triton.jit(do_not_specialize=["moments", *_SIZES])
def _compare(
    sums: tl.tensor,
    moments: tl.tensor,
    costs: tl.tensor,
    neighbours: int,
    depths: int,
    height: int,
    width: int,
    BLOCK: tl.constexpr,
) -> None:
    view = tl.program_id(2).to(tl.int64)
    job = view * depths + tl.program_id(1)
    rows, columns = height // 2, width // 2
    cells = rows * columns
    wanted = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    cell = tl.minimum(wanted, cells - 1)
    own_mean = tl.load(moments + view * 2 * cells + cell)
    own_variance = tl.load(moments + (view * 2 + 1) * cells + cell)
    first = tl.full([BLOCK], 2.0, tl.float32)
    second = tl.full([BLOCK], 2.0, tl.float32)
    third = tl.full([BLOCK], 2.0, tl.float32)
    for n in range(neighbours):
        start = sums + (job * neighbours + n) * 3 * cells
        plain = tl.zeros([BLOCK], tl.float32)
        squared = tl.zeros([BLOCK], tl.float32)
        crossed = tl.zeros([BLOCK], tl.float32)
        for tap in tl.static_range(9):
            x = tl.minimum(tl.maximum(cell % columns + (tap % 3 - 1), 0), columns - 1)
            y = tl.minimum(tl.maximum(cell // columns + (tap // 3 - 1), 0), rows - 1)
            plain += tl.load(start + (y * columns + x))
            squared += tl.load(start + (cells + y * columns + x))
            crossed += tl.load(start + (2 * cells + y * columns + x))
        mean = plain * (1.0 / WINDOW_PIXELS)
        spread = squared * (1.0 / WINDOW_PIXELS) - mean * mean + own_variance
        covariance = crossed * (1.0 / WINDOW_PIXELS) - mean * own_mean
        cost = tl.minimum((spread - 2.0 * covariance) / (spread + NOISE_VARIANCE), 1.0)
        cost = tl.where(squared + own_variance > HIDDEN, UNSEEN_COST, cost)
        third = tl.minimum(third, tl.maximum(second, cost))
        second = tl.minimum(second, tl.maximum(first, cost))
        first = tl.minimum(first, cost)
    tl.store(costs + job * cells + cell, (first + second + third) * (1.0 / 3), mask=wanted < cells)
