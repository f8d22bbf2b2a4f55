"""Ray casting with no tree and no Newton steps: a search along every ray for every solid."""

import numpy as np


def level(shapes, points):
    """The norm that is at most 1 inside each of S solids, at points [N, S, 3]."""
    local = np.einsum("sij,nsj->nsi", shapes[:, 3:12].reshape(-1, 3, 3), points - shapes[:, :3])
    half, radii = shapes[:, 12:15], shapes[:, 15:]
    return np.linalg.norm((np.abs(local) - half + radii).clip(min=0) / radii, axis=2)


def cast(shapes, origins, directions, far=30.0):
    """Distances [N], infinite for a miss, and solids [N], of rays [N, 3]."""

    def along(t):
        return level(shapes, origins[:, None] + t[..., None] * directions[:, None])

    start = np.zeros((len(origins), len(shapes)))
    low, high = start, start + far
    for _ in range(45):  # to the ray's deepest point in the solid
        a, b = (2 * low + high) / 3, (low + 2 * high) / 3
        falling = along(a) > along(b)
        low, high = np.where(falling, a, low), np.where(falling, high, b)
    hit = along(high) <= 1
    low = start
    for _ in range(30):  # and back to where it enters
        middle = (low + high) / 2
        inside = along(middle) <= 1
        low, high = np.where(inside, low, middle), np.where(inside, middle, high)
    distances = np.where(hit, high, np.inf)
    return distances.min(1), distances.argmin(1)
