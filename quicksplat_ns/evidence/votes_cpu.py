"""Votes in numba: a thread takes a block of points, and skips the views that miss its box."""

from __future__ import annotations

import numpy as np
from numba import njit
from torch import Tensor

from quicksplat_ns.threads import INNER, threaded

_BLOCK = 128
_ONE = np.float32(1)
_MARGIN = 0.5  # pixels round a frustum, so that rounding never skips a view that sees a point


def sum_votes(
    points: Tensor,
    poses: Tensor,
    intrinsics: Tensor,
    far: Tensor,
    depth: Tensor,
    confidence: Tensor,
    photos: Tensor | None,
    reach: float,
    doubtful_weight: float,
    sums: Tensor,
) -> None:
    """Fill sums [14, N]. All tensors are contiguous."""
    colours = np.empty((0, 0, 0, 3), np.uint8) if photos is None else photos
    numbers = np.float32(reach), np.float32(doubtful_weight)
    _sum_votes(points, poses, intrinsics, far, depth, confidence, colours, *numbers, sums)


@njit(**INNER)
def _frustum_sides(
    poses: np.ndarray, intrinsics: np.ndarray, far: np.ndarray, width: int, height: int
) -> np.ndarray:
    """Five world planes for each view, positive inside: [V, 5, 4]."""
    sides = np.empty((len(poses), 5, 4))
    for view in range(len(poses)):
        for k in range(4):
            sides[view, 4, k] = -poses[view, 2, k]
        sides[view, 4, 3] += far[view]
        for axis, size in enumerate((width, height)):
            focal, centre = intrinsics[view, axis], intrinsics[view, 2 + axis]
            for k in range(4):
                across, forward = focal * poses[view, axis, k], poses[view, 2, k]
                sides[view, 2 * axis, k] = (centre + _MARGIN) * forward + across
                sides[view, 2 * axis + 1, k] = (size - centre + _MARGIN) * forward - across
    return sides


@njit(cache=True, inline="always")
def _misses(sides: np.ndarray, view: int, box: np.ndarray) -> bool:
    """Whether a box [3, 2] lies wholly outside one of a view's sides."""
    for side in range(5):
        furthest = sides[view, side, 3]
        for k in range(3):
            furthest += max(sides[view, side, k] * box[k, 0], sides[view, side, k] * box[k, 1])
        if furthest < 0:
            return True
    return False


@njit(error_model="numpy", **INNER)
def _project(block: np.ndarray, pose: np.ndarray, lens: np.ndarray, out: np.ndarray) -> None:
    """Pixel x, pixel y and z-depth [3, B] of points [3, B], in a loop that vectorises."""
    a, b, c, d = pose[0, 0], pose[0, 1], pose[0, 2], pose[0, 3]
    e, f, g, h = pose[1, 0], pose[1, 1], pose[1, 2], pose[1, 3]
    p, q, r, s = pose[2, 0], pose[2, 1], pose[2, 2], pose[2, 3]
    fx, fy, cx, cy = lens[0], lens[1], lens[2], lens[3]
    for i in range(block.shape[1]):
        x, y, z = block[0, i], block[1, i], block[2, i]
        depth = p * x + q * y + r * z + s
        per_depth = _ONE / depth
        out[0, i] = (a * x + b * y + c * z + d) * per_depth * fx + cx
        out[1, i] = (e * x + f * y + g * z + h) * per_depth * fy + cy
        out[2, i] = depth


@threaded(error_model="numpy")
def _sum_votes(
    thread: int,
    threads: int,
    points: np.ndarray,
    poses: np.ndarray,
    intrinsics: np.ndarray,
    far: np.ndarray,
    depth: np.ndarray,
    confidence: np.ndarray,
    photos: np.ndarray,
    reach: float,
    doubtful_weight: float,
    sums: np.ndarray,
) -> None:
    _, height, width = depth.shape
    sides = _frustum_sides(poses, intrinsics, far, width, height)
    for index in range(thread, (len(points) + _BLOCK - 1) // _BLOCK, threads):
        _sum_block(
            points, poses, intrinsics, far, depth, confidence, photos, reach, doubtful_weight,
            sums, sides, index * _BLOCK,
        )  # fmt: skip


@njit(error_model="numpy", **INNER)
def _sum_block(
    points: np.ndarray,
    poses: np.ndarray,
    intrinsics: np.ndarray,
    far: np.ndarray,
    depth: np.ndarray,
    confidence: np.ndarray,
    photos: np.ndarray,
    reach: float,
    doubtful_weight: float,
    sums: np.ndarray,
    sides: np.ndarray,
    first: int,
) -> None:
    views, height, width = depth.shape
    _, photo_height, photo_width, _ = photos.shape
    zoom_x, zoom_y = np.float32(photo_width / width), np.float32(photo_height / height)
    count = min(_BLOCK, len(points) - first)
    block = np.empty((3, count), np.float32)
    box = np.empty((3, 2), np.float32)
    for k in range(3):
        for i in range(count):
            block[k, i] = points[first + i, k]
        box[k, 0], box[k, 1] = block[k].min(), block[k].max()
    projected = np.empty_like(block)
    totals = np.zeros((count, len(sums)), np.float32)

    for view in range(views):
        if _misses(sides, view, box):
            continue
        pose = poses[view]
        _project(block, pose, intrinsics[view], projected)
        eye_x = -(pose[0, 0] * pose[0, 3] + pose[1, 0] * pose[1, 3] + pose[2, 0] * pose[2, 3])
        eye_y = -(pose[0, 1] * pose[0, 3] + pose[1, 1] * pose[1, 3] + pose[2, 1] * pose[2, 3])
        eye_z = -(pose[0, 2] * pose[0, 3] + pose[1, 2] * pose[1, 3] + pose[2, 2] * pose[2, 3])
        for i in range(count):
            u, v, z = projected[0, i], projected[1, i], projected[2, i]
            if not (
                0 < z < far[view] and 0 <= u < np.float32(width) and 0 <= v < np.float32(height)
            ):
                continue
            totals[i, 0] += _ONE
            line, column = np.uint32(v), np.uint32(u)
            surface, weight = depth[view, line, column], doubtful_weight
            if surface > 0:
                sure, gap = confidence[view, line, column], (surface - z) / reach
                weight *= _ONE - sure
                if gap > 1:
                    totals[i, 1] += sure
                elif gap < -1:
                    totals[i, 2] += sure
                else:
                    totals[i, 3] += sure
                    totals[i, 4] += sure * gap
                    totals[i, 5] += sure * gap * gap
                    weight += sure
            if weight == 0:
                continue
            x, y, z = eye_x - block[0, i], eye_y - block[1, i], eye_z - block[2, i]
            pull = weight / np.sqrt(max(x * x + y * y + z * z, np.float32(1e-24)))
            totals[i, 6] += pull * x
            totals[i, 7] += pull * y
            totals[i, 8] += pull * z
            if photo_width:
                line = np.uint32(min(int(v * zoom_y), photo_height - 1))
                column = np.uint32(min(int(u * zoom_x), photo_width - 1))
                totals[i, 9] += weight
                for k in range(3):
                    value = np.float32(photos[view, line, column, k]) * np.float32(1 / 255)
                    totals[i, 10 + k] += weight * value
                    totals[i, 13] += weight * value * value

    for k in range(len(sums)):
        for i in range(count):
            sums[k, first + i] = totals[i, k]
