"""Culling, projection and the listing of tiles, in numba. `binning` says what the arrays hold."""

import numpy as np
from numba import literal_unroll, prange
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy import ndarray

from quicksplat_ns.render.formulas import RECORD
from quicksplat_ns.render.formulas_cpu import inlined, kernel, projection

SHARES = 64  # fixed, so that sums do not depend on the number of threads


@inlined
def _disk(disks: tuple, i: int) -> tuple:
    p, q, s, opacities, c = disks
    position, colour = (p[i, 0], p[i, 1], p[i, 2]), (c[i, 0], c[i, 1], c[i, 2])
    return position, (q[i, 0], q[i, 1], q[i, 2], q[i, 3]), (s[i, 0], s[i, 1]), opacities[i], colour


@inlined
def _camera(poses: ndarray, intrinsics: ndarray, view: int) -> tuple:
    return to_fixed_tuple(poses[view], 12), to_fixed_tuple(intrinsics[view], 4)


@kernel
def cull(disks: tuple, cameras: tuple, size: tuple, far: ndarray, seen: ndarray) -> None:
    p, _, s, opacities, _ = disks
    poses, intrinsics = cameras[0].reshape(-1, 12), cameras[1]
    width, height = size
    views, count = seen.shape
    for task in prange(views * SHARES):
        view, share = task // SHARES, task % SHARES
        camera = _camera(poses, intrinsics, np.int64(view))
        for i in range(np.int64(share) * count // SHARES, np.int64(share + 1) * count // SHARES):
            position, scales = (p[i, 0], p[i, 1], p[i, 2]), (s[i, 0], s[i, 1])
            seen[np.int64(view), i] = projection.in_view(
                position, scales, opacities[i], camera, (width, height), far[np.int64(view)]
            )


@kernel
def project(
    disks: tuple,
    cameras: tuple,
    size: tuple,
    pairs: ndarray,
    records: ndarray,
    boxes: ndarray,
    counts: ndarray,
) -> None:
    p, q, s, o, c = disks
    poses, intrinsics = cameras[0].reshape(-1, 12), cameras[1]
    width, height = size
    for pair in prange(len(pairs)):
        view, i = divmod(pairs[pair], len(p))
        disk, camera = _disk((p, q, s, o, c), i), _camera(poses, intrinsics, view)
        record, box = projection.project(disk, camera, (width, height))
        put(records, pair, record)
        boxes[pair, 0], boxes[pair, 1], boxes[pair, 2] = box[0], box[1], box[2]
        counts[pair] = box[2] * box[3]


@kernel
def list_tiles(
    pairs: ndarray,
    records: ndarray,
    boxes: ndarray,
    order: ndarray,
    ends: ndarray,
    disk_count: int,
    grid: tuple,
    tiles: int,
    keys: ndarray,
    owners: ndarray,
) -> None:
    columns, rows = grid
    # In the pairs' own order reads are sequential. The scattered writes keep nothing waiting.
    spans = np.empty((len(order), 2), np.int64)
    for rank in prange(len(order)):
        spans[order[rank], 0] = ends[np.int64(rank) - 1] if rank else 0
        spans[order[rank], 1] = ends[rank]
    for pair in prange(len(order)):
        record = to_fixed_tuple(records[pair], RECORD)
        first_row = pairs[pair] // disk_count * rows
        left, row, span = boxes[pair, 0], np.int64(boxes[pair, 1]), boxes[pair, 2]
        entry = spans[pair, 0]
        while entry < spans[pair, 1]:
            for column in range(left, left + span):
                touched = projection.touches(record, column, row)
                keys[entry] = (first_row + row) * columns + column if touched else tiles
                owners[entry] = pair
                entry += 1
            row += 1


@kernel
def project_backward(
    disks: tuple,
    cameras: tuple,
    pairs: ndarray,
    records: ndarray,
    g_records: ndarray,
    g_disks: ndarray,
    g_poses: ndarray,
) -> None:
    p, q, s, o, c = disks
    poses, intrinsics = cameras[0].reshape(-1, 12), cameras[1]
    count, views = len(p), len(poses)
    pose_shares = np.zeros((SHARES * views, 12))
    for task in prange(SHARES):
        # Each share owns a range of disks in all views, so no two write to the same place.
        share = np.int64(task)
        for view in range(views):
            camera = _camera(poses, intrinsics, view)
            first = np.searchsorted(pairs, view * count + share * count // SHARES)
            last = np.searchsorted(pairs, view * count + (share + 1) * count // SHARES)
            for pair in range(first, last):
                i = pairs[pair] - view * count
                g, g_pose = projection.project_backward(
                    _disk((p, q, s, o, c), i),
                    camera,
                    to_fixed_tuple(records[pair], RECORD),
                    to_fixed_tuple(g_records[pair], RECORD),
                )
                add(g_disks, i, g)
                add(pose_shares, share * views + view, g_pose)
    for view in range(len(g_poses)):
        for k in range(12):
            total = 0.0
            for other in range(SHARES):
                total += pose_shares[other * views + view, k]
            g_poses[view, k // 4, k % 4] = total


@inlined
def put(table: ndarray, index: int, values: tuple) -> None:
    column = 0
    for value in literal_unroll(values):
        table[index, column] = value
        column += 1  # noqa: SIM113 (numba cannot enumerate a tuple of mixed types)


@inlined
def add(table: ndarray, index: int, values: tuple) -> None:
    column = 0
    for value in literal_unroll(values):
        table[index, column] += value
        column += 1  # noqa: SIM113
