"""Ray casting in numba: each ray walks the tree by itself."""

import math

import numpy as np
from numba import njit

from quicksplat_ns.rooms.solids import FAR, NEWTON_STEPS, TOLERANCE
from quicksplat_ns.threads import INNER, threaded

Triple = tuple[float, float, float]
_BLOCK = 256  # rays that a thread takes at a time
_inner = njit(fastmath=True, error_model="numpy", **INNER)


@_inner
def _inverse(x: float) -> float:
    return 1 / (x if abs(x) > 1e-12 else 1e-12)


@_inner
def _clip(near: float, far: float, low: float, high: float, inverse: float) -> tuple[float, float]:
    a, b = low * inverse, high * inverse
    return max(near, min(a, b)), min(far, max(a, b))


@_inner
def _turned(shapes: np.ndarray, s: int, x: float, y: float, z: float) -> Triple:
    return (
        shapes[s, 3] * x + shapes[s, 4] * y + shapes[s, 5] * z,
        shapes[s, 6] * x + shapes[s, 7] * y + shapes[s, 8] * z,
        shapes[s, 9] * x + shapes[s, 10] * y + shapes[s, 11] * z,
    )


@_inner
def _excess(p: float, half: float, radius: float) -> tuple[float, float]:
    """One axis's term of the squared norm that defines a solid, and half its derivative."""
    q = max(abs(p) - half + radius, 0.0) / radius
    return q * q, math.copysign(q / radius, p)


@_inner
def _hit(shapes: np.ndarray, s: int, origin: Triple, direction: Triple, far: float) -> float:
    x, y, z = origin
    x, y, z = _turned(shapes, s, x - shapes[s, 0], y - shapes[s, 1], z - shapes[s, 2])
    dx, dy, dz = _turned(shapes, s, direction[0], direction[1], direction[2])
    hx, hy, hz = shapes[s, 12], shapes[s, 13], shapes[s, 14]
    t, far = _clip(0.0, far, -hx - x, hx - x, _inverse(dx))
    t, far = _clip(t, far, -hy - y, hy - y, _inverse(dy))
    t, far = _clip(t, far, -hz - z, hz - z, _inverse(dz))
    for _ in range(NEWTON_STEPS):
        if t > far:
            break
        qx, gx = _excess(x + t * dx, hx, shapes[s, 15])
        qy, gy = _excess(y + t * dy, hy, shapes[s, 16])
        qz, gz = _excess(z + t * dz, hz, shapes[s, 17])
        gap = qx + qy + qz - math.sqrt(qx + qy + qz)
        if gap <= TOLERANCE * math.sqrt(gx * gx + gy * gy + gz * gz):
            return t
        slope = gx * dx + gy * dy + gz * dz
        if slope >= 0:
            break
        t -= gap / slope
    return FAR


@threaded(fastmath=True, error_model="numpy")
def cast(
    thread: int,
    threads: int,
    shapes: np.ndarray,
    bounds: np.ndarray,
    skips: np.ndarray,
    leaves: np.ndarray,
    rays: np.ndarray,
    distance: np.ndarray,
    solid: np.ndarray,
) -> None:
    for ray in range(len(distance)):
        if ray // _BLOCK % threads != thread:
            continue
        x, y, z = rays[0, ray], rays[1, ray], rays[2, ray]
        dx, dy, dz = rays[3, ray], rays[4, ray], rays[5, ray]
        ix, iy, iz = _inverse(dx), _inverse(dy), _inverse(dz)
        best, nearest, node = FAR, -1, 1
        while node:
            near, far = _clip(0.0, best, bounds[node, 0] - x, bounds[node, 3] - x, ix)
            near, far = _clip(near, far, bounds[node, 1] - y, bounds[node, 4] - y, iy)
            near, far = _clip(near, far, bounds[node, 2] - z, bounds[node, 5] - z, iz)
            if near <= far:
                if node < len(leaves):
                    node *= 2
                    continue
                candidate = leaves[node - len(leaves)]
                t = _hit(shapes, candidate, (x, y, z), (dx, dy, dz), best)
                if t < best:
                    best, nearest = t, candidate
            node = skips[node]
        distance[ray], solid[ray] = best, nearest
