"""Culling, projection and the listing of tiles, in Triton. `binning` says what the tensors hold.

Lanes past the end repeat the last item, so that only sums need a mask.
"""

import triton
import triton.language as tl
from torch import Tensor

from quicksplat_ns.render.formulas_gpu import projection, quarters, record_at, row

BLOCK = tl.constexpr(128)


def _blocks(count: int) -> int:
    return -(-count // BLOCK.value)


@triton.jit
def _items(block: tl.tensor, count: tl.tensor) -> tuple:
    index = block.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    return tl.minimum(index, count - 1), index < count


@triton.jit
def _quarter(values: tl.tensor, k: tl.constexpr) -> tl.tensor:
    """The k-th four of some blocks [BLOCK], side by side."""
    even, odd = (
        tl.join(values[4 * k], values[4 * k + 2]),
        tl.join(values[4 * k + 1], values[4 * k + 3]),
    )
    return tl.reshape(tl.join(even, odd), [BLOCK, 4])


@triton.jit
def _disk(disks: tl.tensor, i: tl.tensor) -> tuple:
    p, q, s, opacities, c = disks
    return row(p, i, 3), row(q, i, 4), row(s, i, 2), tl.load(opacities + i), row(c, i, 3)


@triton.jit(do_not_specialize=["far", "count", "views"])
def _cull(
    positions: tl.tensor, scales: tl.tensor, opacities: tl.tensor,
    poses: tl.tensor, intrinsics: tl.tensor, far: tl.tensor, seen: tl.tensor,
    count: tl.tensor, views: tl.tensor, width: tl.tensor, height: tl.tensor,
) -> None:  # fmt: skip
    i, _real = _items(tl.program_id(0), count)
    position, scale, opacity = row(positions, i, 3), row(scales, i, 2), tl.load(opacities + i)
    view = 0
    while view < views:
        camera = row(poses, view, 12), row(intrinsics, view, 4)
        size, limit = (width, height), tl.load(far + view)
        tl.store(seen + i, projection.in_view(position, scale, opacity, camera, size, limit))
        i += count
        view += 1


def cull(disks: tuple, cameras: tuple, size: tuple, far: Tensor, seen: Tensor) -> None:
    views, count = seen.shape
    _cull[(_blocks(count),)](
        disks[0], disks[2], disks[3], *cameras, far, seen, count, views, *map(float, size)
    )


@triton.jit(do_not_specialize=["count", "disk_count"])
def _project(
    p: tl.tensor, q: tl.tensor, s: tl.tensor, o: tl.tensor, c: tl.tensor,
    poses: tl.tensor, intrinsics: tl.tensor,
    pairs: tl.tensor, records: tl.tensor, boxes: tl.tensor, counts: tl.tensor,
    count: tl.tensor, disk_count: tl.tensor, width: tl.tensor, height: tl.tensor,
) -> None:  # fmt: skip
    pair, _real = _items(tl.program_id(0), count)
    code = tl.load(pairs + pair)
    view = code // disk_count
    disk = _disk((p, q, s, o, c), code - view * disk_count)
    camera = row(poses, view, 12), row(intrinsics, view, 4)
    record, box = projection.project(disk, camera, (width, height))
    places = quarters(records, pair)
    for k in tl.static_range(4):
        tl.store(places[k], _quarter(record, k))
    for k in tl.static_range(3):
        tl.store(boxes + pair * 3 + k, box[k].to(tl.int32))
    tl.store(counts + pair, (box[2] * box[3]).to(tl.int32))


def project(
    disks: tuple,
    cameras: tuple,
    size: tuple,
    pairs: Tensor,
    records: Tensor,
    boxes: Tensor,
    counts: Tensor,
) -> None:
    sizes = len(pairs), len(disks[0]), *map(float, size)
    _project[(_blocks(len(pairs)),)](*disks, *cameras, pairs, records, boxes, counts, *sizes)


@triton.jit(
    do_not_specialize=["count", "pair_count", "top", "disk_count", "columns", "rows", "tiles"]
)
def _list_tiles(
    pairs: tl.tensor, records: tl.tensor, boxes: tl.tensor, order: tl.tensor, ends: tl.tensor,
    keys: tl.tensor, owners: tl.tensor, count: tl.tensor, pair_count: tl.tensor, top: tl.tensor,
    disk_count: tl.tensor, columns: tl.tensor, rows: tl.tensor, tiles: tl.tensor,
) -> None:  # fmt: skip
    # A lane for each entry, which finds its pair by bisection: big disks hold up no one.
    entry, _real = _items(tl.program_id(0), count)
    rank, start = tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int64)
    step = top
    while step > 0:
        end = tl.load(ends + tl.minimum(rank + step, pair_count) - 1)
        rank, start = tl.where(end <= entry, rank + step, rank), tl.where(end <= entry, end, start)
        step = step // 2
    pair = tl.load(order + rank)
    left, first_row, span = row(boxes, pair, 3)
    within = (entry - start).to(tl.int32)
    x, y = left + within % span, first_row + within // span
    view = (tl.load(pairs + pair) // disk_count).to(tl.int32)
    touched = projection.touches(record_at(records, pair), x.to(tl.float32), y.to(tl.float32))
    key = tl.where(touched, (view * rows + y) * columns + x, tiles)
    tl.store(keys + entry, key)
    tl.store(owners + entry, pair.to(tl.int32))


def list_tiles(
    pairs: Tensor,
    records: Tensor,
    boxes: Tensor,
    order: Tensor,
    ends: Tensor,
    disk_count: int,
    grid: tuple,
    tiles: int,
    keys: Tensor,
    owners: Tensor,
) -> None:
    top = 2 ** len(pairs).bit_length() // 2
    sizes = len(keys), len(pairs), top, disk_count, *grid, tiles
    _list_tiles[(_blocks(len(keys)),)](pairs, records, boxes, order, ends, keys, owners, *sizes)


@triton.jit(do_not_specialize=["count", "disk_count"])
def _project_backward(
    p: tl.tensor, q: tl.tensor, s: tl.tensor, o: tl.tensor, c: tl.tensor,
    poses: tl.tensor, intrinsics: tl.tensor,
    pairs: tl.tensor, records: tl.tensor, g_records: tl.tensor,
    g_disks: tl.tensor, g_poses: tl.tensor, count: tl.tensor, disk_count: tl.tensor,
) -> None:  # fmt: skip
    pair, real = _items(tl.program_id(0), count)
    code = tl.load(pairs + pair)
    view = code // disk_count
    i = code - view * disk_count
    camera = row(poses, view, 12), row(intrinsics, view, 4)
    g, g_pose = projection.project_backward(
        _disk((p, q, s, o, c), i), camera, record_at(records, pair), record_at(g_records, pair)
    )
    places, zero = quarters(g_disks, i), tl.zeros([BLOCK], tl.float32)
    g = g + (zero, zero, zero)  # noqa: RUF005
    for k in tl.static_range(4):
        tl.atomic_add(places[k], _quarter(g, k), mask=real[:, None], sem="relaxed")
    if g_poses is not None:
        # Nearly every block lies in one view, and adds to its pose once.
        first = tl.min(view, 0)
        for k in tl.static_range(12):
            total = tl.sum(tl.where(real & (view == first), g_pose[k], 0.0), 0)
            tl.atomic_add(g_poses + first * 12 + k, total, sem="relaxed")
            tl.atomic_add(g_poses + view * 12 + k, g_pose[k], real & (view != first), sem="relaxed")


def project_backward(
    disks: tuple,
    cameras: tuple,
    pairs: Tensor,
    records: Tensor,
    g_records: Tensor,
    g_disks: Tensor,
    g_poses: Tensor,
) -> None:
    _project_backward[(_blocks(len(pairs)),)](
        *disks, *cameras, pairs, records, g_records, g_disks, g_poses if len(g_poses) else None,
        len(pairs), len(disks[0]),
    )  # fmt: skip
