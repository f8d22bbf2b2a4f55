"""The loops over texels, in numba. A texel is a position, a normal and a slack: 7 floats."""

from __future__ import annotations

import numpy as np
from numba import njit

from quicksplat_ns.threads import INNER

# Where each begins, among a photo's bands and a texel's sums. The two bands are RGB.
SMOOTH, CRISPNESS, WEIGHT, DETAIL, DETAIL_WEIGHT, SUMS = 0, 3, 4, 5, 8, 9

_BLOCK = 256  # texels that are culled together
_SELECTIVITY = 6  # the power of a view's weight by which its detail counts
_AVERTED, _GRAZING = -0.1, 0.01  # cosines: normals are rough, so views between them count a bit
_STEEP = 0.3  # below this cosine, the slack along a ray grows no more
_NEAREST = 0.5  # a view that is nearer than this is no better
_FAINT = 1e-30  # keeps the detail's weight from vanishing in float32


def bound_blocks(texels: np.ndarray) -> np.ndarray:
    """The centre and the radius [B, 4] of a ball round each block."""
    starts = np.arange(0, len(texels), _BLOCK)
    low, high = (end.reduceat(texels[:, :3], starts) for end in (np.minimum, np.maximum))
    return np.column_stack([low + high, np.linalg.norm(high - low, axis=1)]) / 2


@njit(cache=True)
def _turned(pose: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z,
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z,
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z,
    )


@njit(cache=True)
def _beyond(across: float, z: float, radius: float, focal: float, centre: float, size: int) -> bool:
    """Whether a ball in the camera's frame misses the image along one of its axes."""
    before = focal * across + centre * z < -radius * np.hypot(focal, centre)
    return before or (size - centre) * z - focal * across < -radius * np.hypot(focal, size - centre)


@njit(cache=True)
def add_view(
    texels: np.ndarray,
    balls: np.ndarray,
    pose: np.ndarray,
    lens: np.ndarray,
    depth: np.ndarray,
    bands: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Adds a photo's bands [H, W, SUMS] to the sums [T, SUMS] of the texels that it sees."""
    for block in range(len(balls)):
        if _in_view(balls[block], pose, lens, depth.shape[1], depth.shape[0]):
            _add_block(texels, block * _BLOCK, pose, lens, depth, bands, sums)


@njit(cache=True)
def _in_view(ball: np.ndarray, pose: np.ndarray, lens: np.ndarray, width: int, height: int) -> bool:
    x, y, z = _turned(pose, ball[0], ball[1], ball[2])
    x, y, z = x + pose[0, 3], y + pose[1, 3], z + pose[2, 3]
    beside = _beyond(x, z, ball[3], lens[0], lens[2], width)
    return not (beside or _beyond(y, z, ball[3], lens[1], lens[3], height))


@njit(error_model="numpy", fastmath=True, **INNER)
def _add_block(
    texels: np.ndarray,
    first: int,
    pose: np.ndarray,
    lens: np.ndarray,
    depth: np.ndarray,
    bands: np.ndarray,
    sums: np.ndarray,
) -> None:
    height, width = depth.shape
    fx, fy, cx, cy = lens[0], lens[1], lens[2], lens[3]
    for i in range(first, min(first + _BLOCK, len(texels))):
        x, y, z = _turned(pose, texels[i, 0], texels[i, 1], texels[i, 2])
        x, y, z = x + pose[0, 3], y + pose[1, 3], z + pose[2, 3]
        if z <= 0:
            continue
        u, v = fx * x / z + cx, fy * y / z + cy
        if not (0 <= u < width and 0 <= v < height):
            continue
        a, b, c = _turned(pose, texels[i, 3], texels[i, 4], texels[i, 5])
        lengths = np.sqrt((a * a + b * b + c * c) * (x * x + y * y + z * z) + _FAINT)
        facing = -(a * x + b * y + c * z) / lengths
        row, column = int(v), int(u)
        slack = (texels[i, 6] + z / fx) / max(facing, _STEEP)
        if facing < _AVERTED or 0 < depth[row, column] < z - slack:
            continue
        weight = bands[row, column, WEIGHT] * max(facing, _GRAZING) / max(z, _NEAREST)
        if weight > 0:
            _add(bands, u, v, weight, sums, i)


@njit(error_model="numpy", fastmath=True, **INNER)
def _add(bands: np.ndarray, u: float, v: float, weight: float, sums: np.ndarray, i: int) -> None:
    height, width, _ = bands.shape
    u, v = max(u - 0.5, 0), max(v - 0.5, 0)
    left, top = int(u), int(v)
    right, bottom = min(left + 1, width - 1), min(top + 1, height - 1)
    s, t = u - left, v - top
    sharp = weight**_SELECTIVITY + _FAINT
    for k in range(DETAIL_WEIGHT):
        if k != WEIGHT:
            upper = bands[top, left, k] * (1 - s) + bands[top, right, k] * s
            lower = bands[bottom, left, k] * (1 - s) + bands[bottom, right, k] * s
            sums[i, k] += (weight if k < WEIGHT else sharp) * (upper * (1 - t) + lower * t)
    sums[i, WEIGHT] += weight
    sums[i, DETAIL_WEIGHT] += sharp


@njit(cache=True)
def join_bands(sums: np.ndarray, colours: np.ndarray) -> None:
    """Overwrites the colours [T, 3], in 0..255, of the texels that some view saw."""
    for i in range(len(sums)):
        if sums[i, WEIGHT] > 0:
            for k in range(3):
                smooth = sums[i, SMOOTH + k] / sums[i, WEIGHT]
                colours[i, k] = 255 * (smooth + sums[i, DETAIL + k] / sums[i, DETAIL_WEIGHT])
