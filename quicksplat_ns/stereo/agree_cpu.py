"""What other views' depths say of a view's own, in numba. See `agreement.py`."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from quicksplat_ns.stereo.constants import CONFLICT_GAP, FULL_PARALLAX
from quicksplat_ns.threads import INNER, threaded

f32 = np.float32


def agree(
    nearness: Tensor,
    weights: Tensor,
    sources: Tensor,
    warps: Tensor,
    baselines: Tensor,
    tolerance: float,
) -> Tensor:
    votes = torch.zeros(4, *nearness.shape)
    inputs = nearness, weights, sources, warps, baselines
    _agree(*(each.contiguous() for each in inputs), f32(tolerance), votes)
    return votes


@threaded()
def _agree(
    thread: int,
    threads: int,
    nearness: np.ndarray,
    weights: np.ndarray,
    sources: np.ndarray,
    warps: np.ndarray,
    baselines: np.ndarray,
    tolerance: float,
    votes: np.ndarray,
) -> None:
    for v in range(thread, len(nearness), threads):
        for n in range(sources.shape[1]):
            theirs, trust = nearness[sources[v, n]].ravel(), weights[sources[v, n]].ravel()
            _ask(nearness[v], theirs, trust, warps[v, n], baselines[v, n], tolerance, votes, v)


@njit(fastmath=True, error_model="numpy", **INNER)
def _ask(
    own: np.ndarray,
    theirs: np.ndarray,
    trust: np.ndarray,
    warp: np.ndarray,
    baseline: float,
    tolerance: float,
    votes: np.ndarray,
    view: int,
) -> None:
    """Each step is a loop of its own, so that all but the gather run on vectors."""
    height, width = own.shape
    right, bottom, one = f32(width - 1), f32(height - 1), f32(1)
    index = np.empty(width, np.int32)
    across, down, ratio = np.empty(width, f32), np.empty(width, f32), np.empty(width, f32)
    gaps, weight = np.empty(width, f32), np.empty(width, f32)
    for y in range(height):
        row, near = f32(y), own[y]
        ux, u0, ur = warp[0, 0], warp[0, 1] * row + warp[0, 2], warp[0, 3]
        vx, v0, vr = warp[1, 0], warp[1, 1] * row + warp[1, 2], warp[1, 3]
        zx, z0, zr = warp[2, 0], warp[2, 1] * row + warp[2, 2], warp[2, 3]
        for x in range(width):
            column = f32(np.int32(x))
            z = zx * column + z0 + zr * near[x]
            scale = one / max(z, f32(1e-6))
            u = (ux * column + u0 + ur * near[x]) * scale
            v = (vx * column + v0 + vr * near[x]) * scale
            inside = (z > f32(1e-6)) & (u >= 0) & (u < right) & (v >= 0) & (v < bottom)
            left, top = np.floor(u), np.floor(v)
            index[x] = np.int32(top * f32(width) + left if inside else -one)
            across[x], down[x], ratio[x] = u - left, v - top, z / max(near[x], f32(1e-6))
        for x in range(width):
            gaps[x], weight[x] = 0, 0
            if index[x] >= 0:
                i, j, next_ = np.uint64(index[x]), np.uint64(index[x] + width), np.uint64(1)
                upper = theirs[i] + (theirs[i + next_] - theirs[i]) * across[x]
                lower = theirs[j] + (theirs[j + next_] - theirs[j]) * across[x]
                gaps[x] = (upper + (lower - upper) * down[x]) * ratio[x] - one
                weight[x] = min(min(trust[i], trust[i + next_]), min(trust[j], trust[j + next_]))
        support, shift = votes[0, view, y], votes[1, view, y]
        conflict, asked = votes[2, view, y], votes[3, view, y]
        for x in range(width):
            weight[x] *= min(baseline * near[x] * f32(1 / FULL_PARALLAX), one)
            gap = gaps[x] / tolerance
            closeness = max(one - gap * gap * f32(0.25), f32(0))
            vote = weight[x] * closeness * closeness
            support[x] += vote
            shift[x] += vote * gaps[x]
        for x in range(width):
            conflict[x] += weight[x] if gaps[x] < -f32(CONFLICT_GAP) * tolerance else f32(0)
            asked[x] += weight[x]
