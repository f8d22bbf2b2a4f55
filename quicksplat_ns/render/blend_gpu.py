"""Blending in Triton. One warp serves a few neighbouring tiles, each with its own list.

Blocks are shaped [pixels of a lane, tiles of the warp, lanes of a tile]. With several tiles to a
warp, a lane sums more of a record's gradient in its own registers, and one round of shuffles, one
of loads and one atomic serve several records.
"""

import triton
import triton.language as tl
from torch import Tensor

from quicksplat_ns.render.formulas_gpu import RECORD, TILE, blending, row

FORWARD_TILES = 2  # to a warp
BACKWARD_TILES = 2
CHECK_EVERY = tl.constexpr(4)  # entries between looks at whether the tiles are opaque
WARP = tl.constexpr(32)
SKIP = tl.constexpr(2.0)  # a cutoff above any transmittance, for a tile whose list has run out


@triton.jit
def _locate(tiles: tl.tensor, width: tl.tensor, height: tl.tensor, GROUP: tl.constexpr) -> tuple:
    """This warp's tiles, and their pixels' centres, offsets in the images and being inside them."""
    LANES: tl.constexpr = WARP // GROUP
    tile = tl.program_id(0) * GROUP + tl.arange(0, GROUP)[None, :, None]
    lane = tl.arange(0, LANES)[None, None, :]
    columns, rows = tl.cdiv(width, TILE), tl.cdiv(height, TILE)
    # A lane's pixels share a column, so what depends on x alone is worked out once.
    x = tile % columns * TILE + lane % TILE
    y = tile // columns % rows * TILE + lane // TILE
    y = y + tl.arange(0, TILE * TILE // LANES)[:, None, None] * (LANES // TILE)
    pixel = ((tile // (columns * rows)).to(tl.int64) * height + y) * width + x
    inside = (tile < tiles) & (x < width) & (y < height)
    return tile, x.to(tl.float32) + 0.5, y.to(tl.float32) + 0.5, pixel, inside


@triton.jit
def _largest(block: tl.tensor) -> tl.tensor:
    return tl.max(tl.max(tl.max(block, 0), 1), 0)


@triton.jit(do_not_specialize=["tiles", "width", "height"])
def _blend(
    records: tl.tensor, entries: tl.tensor, starts: tl.tensor, used: tl.tensor,
    colour: tl.tensor, alpha: tl.tensor, depth: tl.tensor, median: tl.tensor,
    normals: tl.tensor, distortion: tl.tensor, inverse: tl.tensor,
    cutoff: tl.tensor, tiles: tl.tensor, width: tl.tensor, height: tl.tensor, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    tile, x, y, pixel, inside = _locate(tiles, width, height, GROUP)
    start = tl.load(starts + tl.minimum(tile, tiles))
    count = (tl.load(starts + tl.minimum(tile + 1, tiles)) - start).to(tl.int32)
    listed = entries + start
    clear = tl.where(inside, 1.0, 0.0)
    o = tl.zeros_like(clear)
    state = (clear, o, o, o, o, o, o, o, o, o, o)
    k = 0
    pair = tl.load(listed, mask=count > 0, other=0)
    while _largest(tl.where(k < count, state[0], 0.0)) > cutoff:
        for _step in tl.static_range(CHECK_EVERY):
            record = row(records, pair, RECORD)
            pair = tl.load(listed + k + 1, mask=k + 1 < count, other=0)
            state = blending.blend(state, record, x, y, tl.where(k < count, cutoff, SKIP))
            k += 1
    tl.store(used + tile, tl.minimum(k, count), mask=tile < tiles)

    out = blending.finish(state)
    for channel in tl.static_range(3):
        tl.store(colour + pixel * 3 + channel, out[channel], mask=inside)
        tl.store(normals + pixel * 3 + channel, out[6 + channel], mask=inside)
    tl.store(alpha + pixel, out[3], mask=inside)
    tl.store(depth + pixel, out[4], mask=inside)
    tl.store(median + pixel, out[5], mask=inside)
    tl.store(distortion + pixel, out[9], mask=inside)
    tl.store(inverse + pixel, out[10], mask=inside)


def blend(
    records: Tensor, entries: Tensor, starts: Tensor, cutoff: float, images: tuple, used: Tensor
) -> None:
    _, height, width = images[1].shape
    _blend[(-(-len(used) // FORWARD_TILES),)](
        records, entries, starts, used, *images,
        cutoff, len(used), width, height, FORWARD_TILES, num_warps=1,
    )  # fmt: skip


@triton.jit
def _read(images: tl.tensor, pixel: tl.tensor, inside: tl.tensor) -> tuple:
    colour, alpha, depth, median, normals, distortion = images
    c, n = colour + pixel * 3, normals + pixel * 3
    places = (
        c, c + 1, c + 2, alpha + pixel, depth + pixel, median + pixel,
        n, n + 1, n + 2, distortion + pixel,
    )  # fmt: skip
    return [tl.load(place, mask=inside, other=0.0) for place in places]


@triton.jit(do_not_specialize=["tiles", "width", "height"])
def _blend_backward(
    records: tl.tensor, entries: tl.tensor, starts: tl.tensor, used: tl.tensor,
    colour: tl.tensor, alpha: tl.tensor, depth: tl.tensor, median: tl.tensor,
    normals: tl.tensor, distortion: tl.tensor, inverse: tl.tensor,
    g_colour: tl.tensor, g_alpha: tl.tensor, g_depth: tl.tensor, g_median: tl.tensor,
    g_normals: tl.tensor, g_distortion: tl.tensor, g_records: tl.tensor,
    cutoff: tl.tensor, tiles: tl.tensor, width: tl.tensor, height: tl.tensor, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    tile, x, y, pixel, inside = _locate(tiles, width, height, GROUP)
    listed = entries + tl.load(starts + tl.minimum(tile, tiles))
    count = tl.load(used + tile, mask=tile < tiles, other=0)
    out = _read((colour, alpha, depth, median, normals, distortion), pixel, inside)
    g = _read((g_colour, g_alpha, g_depth, g_median, g_normals, g_distortion), pixel, inside)
    worth, behind = blending.start_backward(out, tl.load(inverse + pixel, inside, 0.0), g)
    clear = tl.where(inside, 1.0, 0.0)

    LANES: tl.constexpr = WARP // GROUP
    SPAN: tl.constexpr = LANES if LANES < RECORD else RECORD
    lane = tl.arange(0, LANES)[None, None, :]
    longest = _largest(count)
    following = tl.load(listed, mask=count > 0, other=0)
    k = 0
    while k < longest:
        pair = following
        record = row(records, pair, RECORD)
        following = tl.load(listed + k + 1, mask=k + 1 < count, other=0)
        clear, behind, gradient = blending.blend_backward(
            clear, behind, worth, record, x, y, tl.where(k < count, cutoff, SKIP)
        )
        # Each lane takes one of the sums, so that a record's atomics go out together.
        for first in tl.static_range(0, RECORD, SPAN):
            sums = tl.zeros([1, GROUP, LANES], tl.float32)
            for j in tl.static_range(SPAN):
                total = tl.sum(tl.sum(gradient[first + j], 0, keep_dims=True), 2, keep_dims=True)
                sums = tl.where(lane == j, total, sums)
            place = g_records + pair.to(tl.int64) * RECORD + first + lane
            tl.atomic_add(place, sums, mask=(k < count) & (lane < SPAN), sem="relaxed")
        k += 1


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
    _, height, width = images[1].shape
    _blend_backward[(-(-len(used) // BACKWARD_TILES),)](
        records, entries, starts, used, *images, *g_images, g_records,
        cutoff, len(used), width, height, BACKWARD_TILES, num_warps=1,
    )  # fmt: skip
