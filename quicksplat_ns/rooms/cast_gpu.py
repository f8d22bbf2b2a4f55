"""Ray casting in Triton: a warp's rays walk the tree together, into any node that one touches."""

import triton
import triton.language as tl
from torch import Tensor

from quicksplat_ns.rooms.solids import FAR, NEWTON_STEPS, TOLERANCE

BUNDLE = 32


def cast(
    shapes: Tensor,
    bounds: Tensor,
    skips: Tensor,
    leaves: Tensor,
    rays: Tensor,
    distance: Tensor,
    solid: Tensor,
) -> None:
    arrays = shapes, bounds, skips, leaves, rays, distance, solid
    _cast[(triton.cdiv(len(distance), BUNDLE),)](
        *arrays, len(distance), len(leaves), FAR, TOLERANCE, NEWTON_STEPS, BUNDLE, num_warps=1
    )


@triton.jit
def _inverse(x: tl.tensor) -> tl.tensor:
    return 1 / tl.where(tl.abs(x) > 1e-12, x, 1e-12)


@triton.jit
def _clip(
    near: tl.tensor, far: tl.tensor, low: tl.tensor, high: tl.tensor, inverse: tl.tensor
) -> tuple:
    a, b = low * inverse, high * inverse
    return tl.maximum(near, tl.minimum(a, b)), tl.minimum(far, tl.maximum(a, b))


@triton.jit
def _triple(at: tl.tensor) -> tuple:
    return tl.load(at), tl.load(at + 1), tl.load(at + 2)


@triton.jit
def _along(axis: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    return tl.load(axis) * x + tl.load(axis + 1) * y + tl.load(axis + 2) * z


@triton.jit
def _turned(shape: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tuple:
    return _along(shape + 3, x, y, z), _along(shape + 6, x, y, z), _along(shape + 9, x, y, z)


@triton.jit
def _excess(p: tl.tensor, half: tl.tensor, radius: tl.tensor) -> tuple:
    """One axis's term of the squared norm that defines a solid, and half its derivative."""
    q = tl.maximum(tl.abs(p) - half + radius, 0.0) / radius
    return q * q, tl.where(p < 0, -q, q) / radius


@triton.jit(do_not_specialize=["count", "leaf_count"])
def _cast(
    shapes: tl.tensor,
    bounds: tl.tensor,
    skips: tl.tensor,
    leaves: tl.tensor,
    rays: tl.tensor,
    distance: tl.tensor,
    solid: tl.tensor,
    count: tl.tensor,
    leaf_count: tl.tensor,
    FAR: tl.constexpr,
    TOLERANCE: tl.constexpr,
    NEWTON_STEPS: tl.constexpr,
    BUNDLE: tl.constexpr,
) -> None:
    lane = tl.program_id(0) * BUNDLE + tl.arange(0, BUNDLE)
    ray, row = rays + tl.minimum(lane, count - 1), count.to(tl.int64)
    x, y, z = tl.load(ray), tl.load(ray + row), tl.load(ray + 2 * row)
    dx, dy, dz = tl.load(ray + 3 * row), tl.load(ray + 4 * row), tl.load(ray + 5 * row)
    ix, iy, iz = _inverse(dx), _inverse(dy), _inverse(dz)
    zero = tl.zeros([BUNDLE], tl.float32)
    best = zero + FAR
    nearest = tl.full([BUNDLE], -1, tl.int32)
    node = tl.full([], 1, tl.int32)
    while node != 0:
        x0, y0, z0 = _triple(bounds + 6 * node)
        x1, y1, z1 = _triple(bounds + 6 * node + 3)
        near, far = _clip(zero, best, x0 - x, x1 - x, ix)
        near, far = _clip(near, far, y0 - y, y1 - y, iy)
        near, far = _clip(near, far, z0 - z, z1 - z, iz)
        touched = tl.max((near <= far).to(tl.int32), 0) > 0
        if touched & (node >= leaf_count):
            candidate = tl.load(leaves + node - leaf_count)
            shape = shapes + 18 * candidate
            cx, cy, cz = _triple(shape)
            hx, hy, hz = _triple(shape + 12)
            rx, ry, rz = _triple(shape + 15)
            px, py, pz = _turned(shape, x - cx, y - cy, z - cz)
            ux, uy, uz = _turned(shape, dx, dy, dz)
            t, end = _clip(zero, best, -hx - px, hx - px, _inverse(ux))
            t, end = _clip(t, end, -hy - py, hy - py, _inverse(uy))
            t, end = _clip(t, end, -hz - pz, hz - pz, _inverse(uz))
            seeking = t <= end
            steps = tl.full([], 0, tl.int32)
            while (tl.max(seeking.to(tl.int32), 0) > 0) & (steps < NEWTON_STEPS):
                qx, gx = _excess(px + t * ux, hx, rx)
                qy, gy = _excess(py + t * uy, hy, ry)
                qz, gz = _excess(pz + t * uz, hz, rz)
                gap = qx + qy + qz - tl.sqrt(qx + qy + qz)
                arrived = gap <= TOLERANCE * tl.sqrt(gx * gx + gy * gy + gz * gz)
                closer = seeking & arrived & (t < best)
                best, nearest = tl.where(closer, t, best), tl.where(closer, candidate, nearest)
                slope = gx * ux + gy * uy + gz * uz
                seeking = seeking & (arrived == 0) & (slope < 0)
                t -= tl.where(seeking, gap, 0.0) / tl.minimum(slope, -1e-12)
                seeking = seeking & (t <= end)
                steps += 1
        node = tl.where(touched & (node < leaf_count), 2 * node, tl.load(skips + node))
    tl.store(distance + lane, best, lane < count)
    tl.store(solid + lane, nearest, lane < count)
