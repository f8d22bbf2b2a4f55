"""Votes in Triton: a thread holds a point's sums in registers while it visits the views."""

from __future__ import annotations

import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 128
_MARGIN = tl.constexpr(1)  # pixels, against rounding in the test of a box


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
    photo_size = (0, 0) if photos is None else photos.shape[1:3]
    _sum_votes[(triton.cdiv(len(points), _BLOCK),)](
        *(points, poses, intrinsics, far, depth, confidence, photos, sums),
        *(len(points), *depth.shape, *photo_size, reach, doubtful_weight),
        COLOURED=photos is not None,
        BLOCK=_BLOCK,
        num_warps=_BLOCK // 32,
    )


@triton.jit
def _dot(row: tl.tensor, step: int, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    return tl.load(row) * x + tl.load(row + step) * y + tl.load(row + 2 * step) * z


@triton.jit
def _span(values: tl.tensor) -> tuple:
    return tl.min(values, 0), tl.max(values, 0)


@triton.jit
def _highest(
    pose: tl.tensor, axis: int, across: tl.tensor, ahead: tl.tensor, box: tl.tensor
) -> tl.tensor:
    """The most that a mix of a camera's x or y, and its z, comes to in a box."""
    total = across * tl.load(pose + 4 * axis + 3) + ahead * tl.load(pose + 11)
    for k in tl.static_range(3):
        slope = across * tl.load(pose + 4 * axis + k) + ahead * tl.load(pose + 8 + k)
        total += tl.maximum(slope * box[k][0], slope * box[k][1])
    return total


@triton.jit
def _may_see(
    pose: tl.tensor, lens: tl.tensor, far: tl.tensor, size: tl.tensor, box: tl.tensor
) -> tl.tensor:
    """False for the views that have the box wholly beyond one side of their frustum."""
    may = _highest(pose, 0, 0.0, -1.0, box) > -far
    for axis in tl.static_range(2):
        focal, centre = tl.load(lens + axis), tl.load(lens + 2 + axis)
        may &= _highest(pose, axis, focal, centre + _MARGIN, box) >= 0
        may &= _highest(pose, axis, -focal, size[axis] - centre + _MARGIN, box) >= 0
    return may


@triton.jit(
    do_not_specialize=["far", "count", "views", "height", "width", "photo_height", "photo_width"]
)
def _sum_votes(
    points: tl.tensor,
    poses: tl.tensor,
    intrinsics: tl.tensor,
    far: tl.tensor,
    depth: tl.tensor,
    confidence: tl.tensor,
    photos: tl.tensor,
    sums: tl.tensor,
    count: tl.tensor,
    views: int,
    height: int,
    width: int,
    photo_height: int,
    photo_width: int,
    reach: float,
    doubtful_weight: float,
    COLOURED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    valid = rows < count
    point = points + 3 * tl.minimum(rows, count - 1)
    px, py, pz = tl.load(point), tl.load(point + 1), tl.load(point + 2)
    box = _span(px), _span(py), _span(pz)

    zero = tl.zeros([BLOCK], tl.float32)
    seen, free, hidden, near, gaps, gaps_squared = zero, zero, zero, zero, zero, zero
    towards_x, towards_y, towards_z = zero, zero, zero
    weights, reds, greens, blues, squares = zero, zero, zero, zero, zero
    per_reach = 1.0 / reach
    # The threads first test a view each against their points' box, then visit those that passed.
    first = 0
    while first < views:
        some = tl.minimum(first + tl.arange(0, BLOCK), views - 1)
        cameras = poses + 12 * some, intrinsics + 4 * some, tl.load(far + some)
        waiting = tl.where(
            _may_see(cameras[0], cameras[1], cameras[2], (width, height), box), some, views
        )
        view = tl.min(waiting, 0)
        while view < views:
            pose, lens = poses + 12 * view, intrinsics + 4 * view
            x = _dot(pose, 1, px, py, pz) + tl.load(pose + 3)
            y = _dot(pose + 4, 1, px, py, pz) + tl.load(pose + 7)
            z = _dot(pose + 8, 1, px, py, pz) + tl.load(pose + 11)
            per_z = 1.0 / tl.maximum(z, 1e-12)
            u = x * per_z * tl.load(lens) + tl.load(lens + 2)
            v = y * per_z * tl.load(lens + 1) + tl.load(lens + 3)
            inside = (
                valid
                & (z > 0)
                & (z < tl.load(far + view))
                & (u >= 0)
                & (u < width)
                & (v >= 0)
                & (v < height)
            )
            u, v = tl.where(inside, u, 0.0), tl.where(inside, v, 0.0)

            image = tl.full([], view, tl.int64)
            pixel = image * height * width + (v.to(tl.int32) * width + u.to(tl.int32))
            surface = tl.load(depth + pixel, inside, 0.0)
            sure = tl.where(surface > 0, tl.load(confidence + pixel, inside, 0.0), 0.0)
            gap = (surface - z) * per_reach
            is_near = tl.abs(gap) <= 1
            close = tl.where(is_near, sure, 0.0)
            seen += inside.to(tl.float32)
            free += tl.where(gap > 1, sure, 0.0)
            hidden += tl.where(gap < -1, sure, 0.0)
            near += close
            gap = tl.where(is_near, gap, 0.0)
            gaps += close * gap
            gaps_squared += close * gap * gap

            weight = tl.where(inside, close + doubtful_weight * (1 - sure), 0.0)
            pull = weight * tl.math.rsqrt(tl.maximum(x * x + y * y + z * z, 1e-24))
            towards_x -= pull * _dot(pose, 4, x, y, z)
            towards_y -= pull * _dot(pose + 1, 4, x, y, z)
            towards_z -= pull * _dot(pose + 2, 4, x, y, z)

            if COLOURED:
                column = tl.minimum((u * (photo_width / width)).to(tl.int32), photo_width - 1)
                line = tl.minimum((v * (photo_height / height)).to(tl.int32), photo_height - 1)
                texel = photos + 3 * (
                    image * photo_height * photo_width + line * photo_width + column
                )
                red = tl.load(texel, weight > 0, 0).to(tl.float32) * (1 / 255)
                green = tl.load(texel + 1, weight > 0, 0).to(tl.float32) * (1 / 255)
                blue = tl.load(texel + 2, weight > 0, 0).to(tl.float32) * (1 / 255)
                weights += weight
                reds += weight * red
                greens += weight * green
                blues += weight * blue
                squares += weight * (red * red + green * green + blue * blue)
            view = tl.min(tl.where(waiting > view, waiting, views), 0)
        first += BLOCK

    out, step = sums + rows, count.to(tl.int64)
    tl.store(out, seen, valid)
    tl.store(out + step, free, valid)
    tl.store(out + 2 * step, hidden, valid)
    tl.store(out + 3 * step, near, valid)
    tl.store(out + 4 * step, gaps, valid)
    tl.store(out + 5 * step, gaps_squared, valid)
    tl.store(out + 6 * step, towards_x, valid)
    tl.store(out + 7 * step, towards_y, valid)
    tl.store(out + 8 * step, towards_z, valid)
    tl.store(out + 9 * step, weights, valid)
    tl.store(out + 10 * step, reds, valid)
    tl.store(out + 11 * step, greens, valid)
    tl.store(out + 12 * step, blues, valid)
    tl.store(out + 13 * step, squares, valid)
