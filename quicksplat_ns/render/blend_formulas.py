"""One record blended into one pixel. See `formulas` for the rules that this code keeps to.

A pixel's running state is

    0 transmittance | 1-3 colour | 4-6 normal | 7 depth | 8-9 inverse depth and its square
    10 median depth

and its outputs are

    0-2 colour | 3 alpha | 4 depth | 5 median depth | 6-8 normal | 9 distortion
    10 mean inverse depth, which only the backward pass reads
"""

import math

from quicksplat_ns.render.formulas import (
    LOW_PASS,
    MIN_ALPHA,
    NEAR,
    Real,
    Reals,
    fade,
    ops,
    reciprocal,
)

# numba would widen to float64 at a bare literal, and halve the lanes of its vectors.
ZERO, HALF, ONE, TWO = 0.0, 0.5, 1.0, 2.0
TINY = 1e-6
PER_NEAR = 1 / NEAR
LOG2_E = math.log2(math.e)
MAX_ALPHA = 0.99
# A ray that passes a thin disk's blob can meet its plane anywhere. Beyond this squared number of
# standard deviations, the centre's depth stands in for the hit's.
MAX_HIT = 64.0
# 2DGS measures distortion in d = far / (far - near) (1 - near / z), with near 0.2 and far 100.
DISTORTION = (100 / (100 - 0.2) * 0.2) ** 2


def meet(r: Reals, x: Real, y: Real, unfinished: Real) -> Reals:
    """A pixel's ray against a record: its alpha, depth and inverse depth, then the workings."""
    dx, dy = x - r[0], y - r[1]
    u, v = r[2] * dx + r[3] * dy, r[4] * dx + r[5] * dy
    w = ops.maximum(ONE - r[6] * u - r[7] * v, TINY)
    stretch = reciprocal(w)
    on_disk = (u * u + v * v) * (stretch * stretch)
    on_blob = LOW_PASS * (dx * dx + dy * dy)
    hit = (on_disk < MAX_HIT) & (w < r[8] * PER_NEAR)
    sharp = hit & (on_disk < on_blob)
    density = fade(r[9] * LOG2_E - (HALF * LOG2_E) * ops.where(sharp, on_disk, on_blob))
    density = ops.where(unfinished & (density >= MIN_ALPHA), density, ZERO)
    stretch = ops.where(hit, stretch, ONE)
    inverse = ops.where(hit, w, ONE) * reciprocal(r[8])
    workings = dx, dy, u, v, stretch, on_disk, hit, sharp, density
    return ops.minimum(density, MAX_ALPHA), r[8] * stretch, inverse, workings


def blend(s: Reals, r: Reals, x: Real, y: Real, cutoff: Real) -> Reals:
    """The state after one more record. A pixel whose transmittance is down to `cutoff` is done."""
    alpha, depth, inverse, _workings = meet(r, x, y, s[0] > cutoff)
    weight = alpha * s[0]
    return (
        s[0] - weight,
        s[1] + weight * r[10], s[2] + weight * r[11], s[3] + weight * r[12],
        s[4] + weight * r[13], s[5] + weight * r[14], s[6] + weight * r[15],
        s[7] + weight * depth,
        s[8] + weight * inverse, s[9] + weight * inverse * inverse,
        ops.where(s[0] > HALF, depth, s[10]),
    )  # fmt: skip


def finish(s: Reals) -> Reals:
    """The outputs of a final state."""
    alpha = ONE - s[0]
    per_alpha = ONE / ops.maximum(alpha, TINY)
    median = ops.where(s[0] > HALF, ZERO, s[10])
    # The sum over pairs of w_i w_j (d_i - d_j)^2, from the moments.
    distortion = DISTORTION * ops.maximum(alpha * s[9] - s[8] * s[8], ZERO)
    return (
        s[1], s[2], s[3], alpha, s[7] * per_alpha, median,
        s[4], s[5], s[6], distortion, s[8] * per_alpha,
    )  # fmt: skip


def start_backward(out: Reals, mean_inverse: Real, g: Reals) -> Reals:
    """From a pixel's outputs and their gradients: what a record's weight is worth, and the total.

    The worth has factors for 0-2 colour, 3-5 normal, 6 depth, 7 the squared distance of inverse
    depth from 8 its mean, and 9 a constant. 10 is the median's gradient.
    """
    per_alpha = ONE / ops.maximum(out[3], TINY)
    # An empty pixel has no gradients to give, and the clamp must not magnify them.
    per_alpha = ops.where(out[3] > ZERO, per_alpha, ZERO)
    constant = g[3] + (g[9] * out[9] - g[4] * out[4]) * per_alpha
    worth = (
        g[0], g[1], g[2], g[6], g[7], g[8],
        g[4] * per_alpha, g[9] * DISTORTION * out[3], mean_inverse, constant, g[5],
    )  # fmt: skip
    colour = g[0] * out[0] + g[1] * out[1] + g[2] * out[2]
    normal = g[6] * out[6] + g[7] * out[7] + g[8] * out[8]
    return worth, colour + normal + g[3] * out[3] + TWO * g[9] * out[9]


def blend_backward(
    clear: Real, behind: Real, s: Reals, worth: Reals, r: Reals, x: Real, y: Real, cutoff: Real
) -> Reals:
    """The next transmittance and worth behind, and `s`, the record's gradient, with this pixel's.

    This too runs front to back: what lies behind a record is the total less all so far.
    """
    alpha, depth, inverse, workings = meet(r, x, y, clear > cutoff)
    dx, dy, u, v, stretch, on_disk, hit, sharp, density = workings
    weight = alpha * clear
    after = clear - weight
    offset = inverse - worth[8]
    pull = worth[7] * offset
    value = worth[9] + worth[6] * depth + pull * offset
    value = value + worth[0] * r[10] + worth[1] * r[11] + worth[2] * r[12]
    value = value + worth[3] * r[13] + worth[4] * r[14] + worth[5] * r[15]
    behind = behind - weight * value

    # As in 2DGS, the gradient passes the clamp at MAX_ALPHA.
    g_log = density * (clear * value - behind * reciprocal(ONE - alpha))
    g_median = ops.where((clear > HALF) & (after <= HALF), worth[10], ZERO)
    g_depth = g_median + weight * (worth[6] - TWO * pull * inverse * inverse)
    g_disk = ops.where(sharp, g_log, ZERO)
    g_blob = g_log - g_disk
    # The gradients of w, u and v, all negated.
    g_w = ops.where(hit, (g_depth * depth - g_disk * on_disk) * stretch, ZERO)
    radial = g_disk * (stretch * stretch)
    g_u, g_v = radial * u - g_w * r[6], radial * v - g_w * r[7]
    gradient = (
        s[0] + g_u * r[2] + g_v * r[4] + g_blob * (LOW_PASS * dx),
        s[1] + g_u * r[3] + g_v * r[5] + g_blob * (LOW_PASS * dy),
        s[2] - dx * g_u, s[3] - dy * g_u, s[4] - dx * g_v, s[5] - dy * g_v,
        s[6] + g_w * u, s[7] + g_w * v, s[8] + g_depth * stretch, s[9] + g_log,
        s[10] + weight * worth[0], s[11] + weight * worth[1], s[12] + weight * worth[2],
        s[13] + weight * worth[3], s[14] + weight * worth[4], s[15] + weight * worth[5],
    )  # fmt: skip
    return after, behind, gradient
