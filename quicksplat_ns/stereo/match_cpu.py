"""The cost of surface hypotheses, in numba. `matching.py` states what is computed."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from quicksplat_ns.stereo.constants import (
    GREY_STEPS,
    HIDDEN,
    NOISE_VARIANCE,
    UNSEEN_COST,
    WINDOW_PIXELS,
)
from quicksplat_ns.threads import INNER, threaded

f32 = np.float32
_inner = njit(fastmath=True, error_model="numpy", **INNER)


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
    costs = torch.empty(count, planes.shape[1], height // 2, width // 2)
    inputs = quads.flatten(1), grey, moments.flatten(2), sources, warps, base, planes
    _match(*(each.contiguous() for each in inputs), costs.flatten(2))
    return costs.permute(0, 2, 3, 1).contiguous()


@threaded()
def _match(
    thread: int,
    threads: int,
    quads: np.ndarray,
    grey: np.ndarray,
    moments: np.ndarray,
    sources: np.ndarray,
    warps: np.ndarray,
    base: np.ndarray,
    planes: np.ndarray,
    costs: np.ndarray,
) -> None:
    count, depths, cells = costs.shape
    for job in range(thread, count * depths, threads):
        v, d = job // depths, job % depths
        sums = np.empty((3, cells), f32)
        spare = np.empty(cells, f32)
        best = np.full((3, cells), 2, f32)
        for n in range(sources.shape[1]):
            _sum_cells(quads[sources[v, n]], grey[v], warps[v, n], base[v], planes[v, d], sums)
            for moment in range(3):
                _sum_windows(sums[moment], spare, grey.shape[2] // 2)
            _keep_best(sums, moments[v], best[0], best[1], best[2])
        for i in range(cells):
            costs[v, d, i] = (best[0, i] + best[1, i] + best[2, i]) * f32(1 / 3)


@_inner
def _sum_cells(
    quads: np.ndarray,
    grey: np.ndarray,
    warp: np.ndarray,
    base: np.ndarray,
    plane: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Each step is a loop of its own, so that all but the gather run on vectors."""
    height, width = grey.shape
    index, found = np.empty(width, np.uint32), np.empty(width, np.int64)
    across, down = np.empty(width, f32), np.empty(width, f32)
    warped = np.empty((2, width), f32)
    for y in range(height):
        _locate(warp, base[y], plane, y, height, index, across, down)
        for x in range(width):
            found[x] = quads[index[x]]
        _interpolate(found, across, down, warped[y % 2])
        if y % 2:
            first, last = y // 2 * (width // 2), (y // 2 + 1) * (width // 2)
            plain, squared, crossed = sums[0, first:last], sums[1, first:last], sums[2, first:last]
            top, bottom, own_top, own_bottom = warped[0], warped[1], grey[y - 1], grey[y]
            for x in range(width // 2):
                a, b, c, d = top[2 * x], top[2 * x + 1], bottom[2 * x], bottom[2 * x + 1]
                plain[x] = a + b + c + d
                squared[x] = a * a + b * b + c * c + d * d
            for x in range(width // 2):
                upper = top[2 * x] * own_top[2 * x] + top[2 * x + 1] * own_top[2 * x + 1]
                lower = bottom[2 * x] * own_bottom[2 * x]
                crossed[x] = upper + lower + bottom[2 * x + 1] * own_bottom[2 * x + 1]


@_inner
def _locate(
    warp: np.ndarray,
    base: np.ndarray,
    plane: np.ndarray,
    y: int,
    height: int,
    index: np.ndarray,
    across: np.ndarray,
    down: np.ndarray,
) -> None:
    width = len(base)
    row, right, bottom = f32(y), f32(width - 1), f32(height - 1)
    ux, u0, ur = warp[0, 0], warp[0, 1] * row + warp[0, 2], warp[0, 3]
    vx, v0, vr = warp[1, 0], warp[1, 1] * row + warp[1, 2], warp[1, 3]
    zx, z0, zr = warp[2, 0], warp[2, 1] * row + warp[2, 2], warp[2, 3]
    slope, offset = plane[0], plane[1] * row + plane[2]
    for x in range(width):
        column = f32(np.int32(x))
        nearness = base[x] + slope * column + offset
        z = zx * column + z0 + zr * nearness
        scale = f32(1) / max(z, f32(1e-6))
        u = (ux * column + u0 + ur * nearness) * scale
        v = (vx * column + v0 + vr * nearness) * scale
        inside = (z > f32(1e-6)) & (u >= 0) & (u < right) & (v >= 0) & (v < bottom)
        u, v = (u if inside else right), (v if inside else bottom)
        left, top = np.floor(u), np.floor(v)
        index[x] = np.int32(top * f32(width) + left)
        across[x], down[x] = u - left, v - top


@_inner
def _interpolate(quads: np.ndarray, across: np.ndarray, down: np.ndarray, out: np.ndarray) -> None:
    for x in range(len(out)):
        low, high = np.int32(quads[x]), np.int32(quads[x] >> 32)
        a, b = f32(np.int32(low & 0xFFFF)), f32(np.int32(low >> 16))
        c, d = f32(np.int32(high & 0xFFFF)), f32(np.int32(high >> 16))
        top, bottom = a + (b - a) * across[x], c + (d - c) * across[x]
        value = (top + (bottom - top) * down[x]) * f32(1 / GREY_STEPS) - f32(128)
        out[x] = f32(HIDDEN) if high < 0 else value


@_inner
def _sum_windows(cells: np.ndarray, rows: np.ndarray, width: int) -> None:
    """Sum over 3x3 cells in place, repeating those at the border."""
    count = len(cells)
    for i in range(count - 2):
        rows[i + 1] = cells[i] + cells[i + 1] + cells[i + 2]
    for i in range(0, count, width):
        rows[i] = cells[i] + cells[i] + cells[i + 1]
        last = i + width - 1
        rows[last] = cells[last - 1] + cells[last] + cells[last]
    for i in range(0, count, width):
        above, here = rows[max(i - width, 0) :], rows[i:]
        below, out = rows[min(i + width, count - width) :], cells[i:]
        for x in range(width):
            out[x] = above[x] + here[x] + below[x]


@_inner
def _keep_best(
    sums: np.ndarray, own: np.ndarray, first: np.ndarray, second: np.ndarray, third: np.ndarray
) -> None:
    share = f32(1 / WINDOW_PIXELS)
    costs = sums[0]
    for i in range(len(costs)):
        mean = costs[i] * share
        spread = sums[1, i] * share - mean * mean + own[1, i]
        covariance = sums[2, i] * share - mean * own[0, i]
        cost = min((spread - f32(2) * covariance) / (spread + f32(NOISE_VARIANCE)), f32(1))
        costs[i] = f32(UNSEEN_COST) if sums[1, i] + own[1, i] > f32(HIDDEN) else cost
    for i in range(len(costs)):
        cost, a, b = costs[i], first[i], second[i]
        first[i] = min(a, cost)
        second[i] = min(b, max(a, cost))
        third[i] = min(third[i], max(b, cost))
