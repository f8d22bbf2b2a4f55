"""What other views' depths say of a view's own, in Triton. See `agreement.py`."""

import triton
import triton.language as tl
from torch import Tensor

from quicksplat_ns.stereo import constants

CONFLICT_GAP = tl.constexpr(constants.CONFLICT_GAP)
FULL_PARALLAX = tl.constexpr(constants.FULL_PARALLAX)
PIXELS_A_PROGRAM = 256


def agree(
    nearness: Tensor,
    weights: Tensor,
    sources: Tensor,
    warps: Tensor,
    baselines: Tensor,
    tolerance: float,
) -> Tensor:
    count, height, width = nearness.shape
    votes = nearness.new_empty(count, 4, height, width)
    inputs = (each.contiguous() for each in (nearness, weights, sources, warps, baselines))
    grid = triton.cdiv(height * width, PIXELS_A_PROGRAM), count
    _agree[grid](*inputs, votes, tolerance, sources.shape[1], height, width, PIXELS_A_PROGRAM)
    return votes.transpose(0, 1)


@triton.jit(do_not_specialize=["neighbours", "height", "width"])
def _agree(
    nearness: tl.tensor,
    weights: tl.tensor,
    sources: tl.tensor,
    warps: tl.tensor,
    baselines: tl.tensor,
    votes: tl.tensor,
    tolerance: float,
    neighbours: int,
    height: int,
    width: int,
    BLOCK: tl.constexpr,
) -> None:
    view = tl.program_id(1).to(tl.int64)
    pixels = height * width
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = pixel < pixels
    x, y = (pixel % width).to(tl.float32), (pixel // width).to(tl.float32)
    near = tl.load(nearness + view * pixels + pixel, mask=live, other=1.0)
    support = tl.zeros([BLOCK], tl.float32)
    shift = tl.zeros([BLOCK], tl.float32)
    conflict = tl.zeros([BLOCK], tl.float32)
    asked = tl.zeros([BLOCK], tl.float32)
    for n in range(neighbours):
        pair = view * neighbours + n
        warp = warps + pair * 12
        u = tl.load(warp) * x + tl.load(warp + 1) * y + tl.load(warp + 2)
        v = tl.load(warp + 4) * x + tl.load(warp + 5) * y + tl.load(warp + 6)
        z = tl.load(warp + 8) * x + tl.load(warp + 9) * y + tl.load(warp + 10)
        z += tl.load(warp + 11) * near
        scale = 1.0 / tl.maximum(z, 1e-6)
        u = (u + tl.load(warp + 3) * near) * scale
        v = (v + tl.load(warp + 7) * near) * scale
        inside = (z > 1e-6) & (u >= 0) & (u < width - 1) & (v >= 0) & (v < height - 1)
        u, v = tl.where(inside, u, 0.0), tl.where(inside, v, 0.0)
        left, top = u.to(tl.int32), v.to(tl.int32)
        corner = tl.load(sources + pair) * pixels + top * width + left
        theirs, trust = nearness + corner, weights + corner
        upper, lower = tl.load(theirs), tl.load(theirs + width)
        upper += (tl.load(theirs + 1) - upper) * (u - left)
        lower += (tl.load(theirs + width + 1) - lower) * (u - left)
        gap = (upper + (lower - upper) * (v - top)) * z / tl.maximum(near, 1e-6) - 1.0
        weight = tl.minimum(tl.load(trust), tl.load(trust + 1))
        weight = tl.minimum(weight, tl.minimum(tl.load(trust + width), tl.load(trust + width + 1)))
        weight *= tl.minimum(tl.load(baselines + pair) * near * (1.0 / FULL_PARALLAX), 1.0)
        weight = tl.where(inside, weight, 0.0)
        closeness = tl.maximum(1.0 - gap * gap * (0.25 / (tolerance * tolerance)), 0.0)
        vote = weight * closeness * closeness
        support += vote
        shift += vote * gap
        conflict += tl.where(gap < -tolerance * CONFLICT_GAP, weight, 0.0)
        asked += weight
    out = votes + view * 4 * pixels + pixel
    tl.store(out, support, mask=live)
    tl.store(out + pixels, shift, mask=live)
    tl.store(out + 2 * pixels, conflict, mask=live)
    tl.store(out + 3 * pixels, asked, mask=live)
