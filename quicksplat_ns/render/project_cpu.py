"""Culling, projection and the listing of tiles, in numba. `binning` says what the arrays hold."""

import numpy as np
from numba import literal_unroll
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy import ndarray
from torch import Tensor

from quicksplat_ns.render.formulas import RECORD
from quicksplat_ns.render.formulas_cpu import inlined, kernel, projection

SHARES = 64  # fixed, so that sums do not depend on the number of threads


@inlined
def _part(count: int, index: int, parts: int) -> range:
    return range(index * count // parts, (index + 1) * count // parts)


@inlined
def _disk(disks: tuple, i: int) -> tuple:
    p, q, s, opacities, c = disks
    position, colour = (p[i, 0], p[i, 1], p[i, 2]), (c[i, 0], c[i, 1], c[i, 2])
    return position, (q[i, 0], q[i, 1], q[i, 2], q[i, 3]), (s[i, 0], s[i, 1]), opacities[i], colour


@inlined
def _camera(poses: ndarray, intrinsics: ndarray, view: int) -> tuple:
    return to_fixed_tuple(poses[view], 12), to_fixed_tuple(intrinsics[view], 4)


@kernel
def cull(
    thread: int,
    threads: int,
    disks: tuple,
    cameras: tuple,
    size: tuple,
    far: ndarray,
    seen: ndarray,
) -> None:
    p, _, s, opacities, _ = disks
    poses, intrinsics = cameras[0].reshape(-1, 12), cameras[1]
    width, height = size
    views, count = seen.shape
    for task in range(thread, views * SHARES, threads):
        view, share = task // SHARES, task % SHARES
        camera = _camera(poses, intrinsics, view)
        for i in _part(count, share, SHARES):
            position, scales = (p[i, 0], p[i, 1], p[i, 2]), (s[i, 0], s[i, 1])
            seen[view, i] = projection.in_view(
                position, scales, opacities[i], camera, (width, height), far[view]
            )


@kernel
def project(
    thread: int,
    threads: int,
    disks: tuple,
    cameras: tuple,
    size: tuple,
    pairs: ndarray,
    records: ndarray,
    boxes: ndarray,
    counts: ndarray,
) -> None:
    poses, intrinsics = cameras[0].reshape(-1, 12), cameras[1]
    width, height = size
    for pair in _part(len(pairs), thread, threads):
        view, i = divmod(pairs[pair], len(disks[0]))
        disk, camera = _disk(disks, i), _camera(poses, intrinsics, view)
        record, box = projection.project(disk, camera, (width, height))
        put(records, pair, record)
        boxes[pair, 0], boxes[pair, 1], boxes[pair, 2] = box[0], box[1], box[2]
        counts[pair] = box[2] * box[3]


@kernel
def list_tiles(
    thread: int,
    threads: int,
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
    own = _part(len(order), thread, threads)
    # In the pairs' own order reads are sequential. The scattered writes keep nothing waiting.
    spans = np.empty((len(own), 2), np.int64)
    for rank in range(len(order)):
        if own.start <= order[rank] < own.stop:
            spans[order[rank] - own.start, 0] = ends[rank - 1] if rank else 0
            spans[order[rank] - own.start, 1] = ends[rank]
    for pair in own:
        record = to_fixed_tuple(records[pair], RECORD)
        first_row = pairs[pair] // disk_count * rows
        left, row, span = boxes[pair, 0], np.int64(boxes[pair, 1]), boxes[pair, 2]
        entry, end = spans[pair - own.start, 0], spans[pair - own.start, 1]
        while entry < end:
            for column in range(left, left + span):
                touched = projection.touches(record, column, row)
                keys[entry] = (first_row + row) * columns + column if touched else tiles
                owners[entry] = pair
                entry += 1
            row += 1


def project_backward(
    disks: tuple,
    cameras: tuple,
    pairs: Tensor,
    records: Tensor,
    g_records: Tensor,
    g_disks: Tensor,
    g_poses: Tensor,
) -> None:
    shares = records.new_zeros(SHARES, *cameras[0].shape).double()
    _project_backward(disks, cameras, pairs, records, g_records, g_disks, shares.view(-1, 12))
    g_poses.copy_(shares.sum(0)[: len(g_poses)])


@kernel
def _project_backward(
    thread: int,
    threads: int,
    disks: tuple,
    cameras: tuple,
    pairs: ndarray,
    records: ndarray,
    g_records: ndarray,
    g_disks: ndarray,
    pose_shares: ndarray,
) -> None:
    poses, intrinsics = cameras[0].reshape(-1, 12), cameras[1]
    count, views = len(disks[0]), len(poses)
    # Each share owns a range of disks in all views, so no two write to the same place.
    for share in range(thread, SHARES, threads):
        for view in range(views):
            camera = _camera(poses, intrinsics, view)
            first = np.searchsorted(pairs, view * count + share * count // SHARES)
            last = np.searchsorted(pairs, view * count + (share + 1) * count // SHARES)
            for pair in range(first, last):
                i = pairs[pair] - view * count
                g, g_pose = projection.project_backward(
                    _disk(disks, i),
                    camera,
                    to_fixed_tuple(records[pair], RECORD),
                    to_fixed_tuple(g_records[pair], RECORD),
                )
                add(g_disks, i, g)
                add(pose_shares, share * views + view, g_pose)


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
