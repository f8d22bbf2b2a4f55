"""Semi-global aggregation, in numba. `matching.py` states what is computed."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from quicksplat_ns.threads import INNER, threaded

f32 = np.float32


def aggregate(costs: Tensor, jumps: Tensor, step: float) -> Tensor:
    total = torch.zeros(costs.shape)
    for columns in False, True:
        _aggregate(costs.contiguous(), jumps.contiguous(), f32(step), columns, total)
    return total


@threaded()
def _aggregate(
    thread: int,
    threads: int,
    costs: np.ndarray,
    jumps: np.ndarray,
    step: float,
    columns: bool,
    total: np.ndarray,
) -> None:
    count, height, width, _ = costs.shape
    lines, apart, stride, length = (
        (width, 1, width, height) if columns else (height, width, 1, width)
    )
    for job in range(count * lines * thread // threads, count * lines * (thread + 1) // threads):
        v, line = job // lines, job % lines
        _both_ways(costs[v], jumps[v, int(columns)], step, total[v], line * apart, stride, length)


@njit(fastmath=True, **INNER)
def _both_ways(
    costs: np.ndarray,
    jumps: np.ndarray,
    step: float,
    total: np.ndarray,
    start: int,
    stride: int,
    length: int,
) -> None:
    labels = costs.shape[2]
    costs, total, jumps = costs.reshape(-1, labels), total.reshape(-1, labels), jumps.reshape(-1)
    before, path = np.full(labels + 2, 1e9, f32), np.empty(labels, f32)
    # Floats above zero sort as their bits do, and a minimum of integers runs on vectors.
    path_bits, least = path.view(np.int32), np.empty(1, f32)
    least_bits = least.view(np.int32)
    for backwards in range(2):
        before[1:-1] = 0
        for i in range(length):
            cell = start + (length - 1 - i if backwards else i) * stride
            jump = jumps[cell + backwards * stride] if i else f32(0)
            for d in range(labels):
                beside = min(before[d], before[d + 2]) + step
                path[d] = costs[cell, d] + min(min(before[d + 1], jump), beside) + f32(1)
            lowest = path_bits[0]
            for d in range(labels):
                lowest = min(lowest, path_bits[d])
            least_bits[0] = lowest
            floor = least[0]
            for d in range(labels):
                before[d + 1] = path[d] - floor
                total[cell, d] += path[d] - floor
