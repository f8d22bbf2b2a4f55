"""Blending in numba. The loops over a tile's pixels are branch-free and float32: they vectorise.

A tile's working values lie in one flat array, a plane of PIXELS after another. With constant
offsets the compiler can see that planes do not overlap.
"""

import numpy as np
from numba import njit
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy import ndarray
from torch import Tensor

from quicksplat_ns.render.formulas import RECORD
from quicksplat_ns.render.formulas_cpu import TILE, blending, inlined, kernel

PIXELS = TILE * TILE
RUN = 8  # tiles are dealt out in runs, which evens the threads' work and keeps their writes apart
CHECK_EVERY = 4  # entries between looks at whether a tile is opaque
VALUES = 11  # in a pixel's state, and in its worth
X, Y, CLEAR, BEHIND = (PIXELS * (VALUES + k) for k in range(4))  # planes that follow them
PLANES = VALUES + 4


@inlined
def _get(a: ndarray, i: int) -> tuple:
    n = PIXELS
    return (
        a[i], a[i + n], a[i + 2 * n], a[i + 3 * n], a[i + 4 * n], a[i + 5 * n],
        a[i + 6 * n], a[i + 7 * n], a[i + 8 * n], a[i + 9 * n], a[i + 10 * n],
    )  # fmt: skip


@inlined
def _set(a: ndarray, i: int, values: tuple) -> None:
    n = PIXELS
    (
        a[i], a[i + n], a[i + 2 * n], a[i + 3 * n], a[i + 4 * n], a[i + 5 * n],
        a[i + 6 * n], a[i + 7 * n], a[i + 8 * n], a[i + 9 * n], a[i + 10 * n],
    ) = values  # fmt: skip


@inlined
def _read(images: tuple, at: tuple) -> tuple:
    c, n = images[0][at], images[4][at]
    alpha, depth, median, distortion = images[1][at], images[2][at], images[3][at], images[5][at]
    return c[0], c[1], c[2], alpha, depth, median, n[0], n[1], n[2], distortion


@inlined
def _start_tile(work: ndarray, tile: int, shape: tuple, clear: int) -> tuple:
    """Reset the planes, with pixels beyond the image opaque. Returns the view, top and left."""
    _, height, width = shape
    columns, rows = (width + TILE - 1) // TILE, (height + TILE - 1) // TILE
    view, top, left = tile // (columns * rows), tile // columns % rows * TILE, tile % columns * TILE
    work[:] = 0
    for i in range(PIXELS):
        y, x = top + i // TILE, left + i % TILE
        work[X + i], work[Y + i], work[clear + i] = x + 0.5, y + 0.5, (x < width) & (y < height)
    return view, top, left


@inlined
def _blend_tile(work: ndarray, records: ndarray, entries: ndarray, cutoff: float) -> int:
    for k in range(len(entries)):
        record = to_fixed_tuple(records[entries[k]], RECORD)
        for i in range(PIXELS):
            _set(work, i, blending.blend(_get(work, i), record, work[X + i], work[Y + i], cutoff))
        if k % CHECK_EVERY == CHECK_EVERY - 1:
            unfinished = False
            for i in range(PIXELS):
                unfinished |= work[i] > cutoff
            if not unfinished:
                return k + 1
    return len(entries)


@inlined
def _write_tile(work: ndarray, corner: tuple, images: tuple) -> None:
    colour, alpha, depth, median, normals, distortion, inverse = images
    view, top, left = corner
    for y in range(top, min(top + TILE, alpha.shape[1])):
        for x in range(left, min(left + TILE, alpha.shape[2])):
            out = blending.finish(_get(work, (y - top) * TILE + x - left))
            alpha[view, y, x], depth[view, y, x], median[view, y, x] = out[3:6]
            distortion[view, y, x], inverse[view, y, x] = out[9:]
            for k in range(3):
                colour[view, y, x, k], normals[view, y, x, k] = out[k], out[6 + k]


@kernel
def blend(
    thread: int,
    threads: int,
    records: ndarray,
    entries: ndarray,
    starts: ndarray,
    cutoff: float,
    images: tuple,
    used: ndarray,
) -> None:
    work = np.empty(PLANES * PIXELS, np.float32)
    for run in range(thread * RUN, len(used), threads * RUN):
        for tile in range(run, min(run + RUN, len(used))):
            corner = _start_tile(work, tile, images[1].shape, 0)
            listed = entries[starts[tile] : starts[tile + 1]]
            used[tile] = _blend_tile(work, records, listed, np.float32(cutoff))
            _write_tile(work, corner, images)


@inlined
def _read_tile(work: ndarray, corner: tuple, images: tuple, g_images: tuple) -> None:
    view, top, left = corner
    for y in range(top, min(top + TILE, images[1].shape[1])):
        for x in range(left, min(left + TILE, images[1].shape[2])):
            at, i = (view, y, x), (y - top) * TILE + x - left
            out, g = _read(images, at), _read(g_images, at)
            worth, work[BEHIND + i] = blending.start_backward(out, images[6][at], g)
            _set(work, i, worth)


@inlined
def _record_gradient(work: ndarray, record: tuple, cutoff: float) -> tuple:
    z = np.float32(0)
    s = (z, z, z, z, z, z, z, z, z, z, z, z, z, z, z, z)
    for i in range(PIXELS):
        clear, behind, x, y = work[CLEAR + i], work[BEHIND + i], work[X + i], work[Y + i]
        work[CLEAR + i], work[BEHIND + i], s = blending.blend_backward(
            clear, behind, s, _get(work, i), record, x, y, cutoff
        )
    return s


def blend_backward(
    records: Tensor,
    entries: Tensor,
    starts: Tensor,
    used: Tensor,
    cutoff: float,
    images: tuple,
    g_images: tuple,
    g_records: Tensor,
) -> None:
    """Threads write a gradient for each entry of a view. Adding those up in order is repeatable."""
    views = len(images[1])
    for view in range(views):
        tiles = view * len(used) // views, (view + 1) * len(used) // views
        g_entries = np.empty((int(starts[tiles[1]] - starts[tiles[0]]), RECORD), np.float32)
        _entry_gradients(records, entries, starts, used, tiles, cutoff, images, g_images, g_entries)
        _add_up(entries.numpy(), starts.numpy(), used.numpy(), tiles, g_entries, g_records.numpy())


@kernel
def _entry_gradients(
    thread: int,
    threads: int,
    records: ndarray,
    entries: ndarray,
    starts: ndarray,
    used: ndarray,
    tiles: tuple,
    cutoff: float,
    images: tuple,
    g_images: tuple,
    g_entries: ndarray,
) -> None:
    first, last = tiles
    work = np.empty(PLANES * PIXELS, np.float32)
    for run in range(first + thread * RUN, last, threads * RUN):
        for tile in range(run, min(run + RUN, last)):
            _read_tile(work, _start_tile(work, tile, images[1].shape, CLEAR), images, g_images)
            for entry in range(starts[tile], starts[tile] + used[tile]):
                record = to_fixed_tuple(records[entries[entry]], RECORD)
                gradient = _record_gradient(work, record, np.float32(cutoff))
                for k in range(RECORD):
                    g_entries[entry - starts[first], k] = gradient[k]


@njit(cache=True)
def _add_up(
    entries: ndarray,
    starts: ndarray,
    used: ndarray,
    tiles: tuple,
    g_entries: ndarray,
    g_records: ndarray,
) -> None:
    for tile in range(tiles[0], tiles[1]):
        for entry in range(starts[tile], starts[tile] + used[tile]):
            source, target = entry - starts[tiles[0]], entries[entry]
            for k in range(RECORD):
                g_records[target, k] += g_entries[source, k]
