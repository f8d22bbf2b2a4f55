"""Blending in Triton. One warp serves a few neighbouring tiles, each with its own list.

Every block holds one number for each lane, and a lane's several pixels are the items of a tuple.
Blocks of more dimensions let the compiler move values between layouts, through shared memory, in
the innermost loop. With several tiles to a warp, a lane sums more of a record's gradient in its own
registers, and one round of loads, of shuffles and of atomics serves several records.
"""

# Triton builds tuples by adding them: it has no starred items, and no annotated variables.
# ruff: noqa: RUF005
# mypy: disable-error-code="assignment"

import triton
import triton.language as tl
from torch import Tensor

from quicksplat_ns.render.formulas_gpu import RECORD, TILE, blending, record_at

FORWARD_TILES = 2  # to a warp
BACKWARD_TILES = 2  # at least 2, so that a tile has no more lanes than a record has floats
CHECK_EVERY = tl.constexpr(4)  # entries between looks at whether the tiles are opaque
WARP = tl.constexpr(32)
SKIP = tl.constexpr(2.0)  # a cutoff above any transmittance, for a tile whose list has run out


@triton.jit
def _nearby(GROUP: tl.constexpr) -> tl.tensor:
    """The run of WARP tiles that this warp shares out with its neighbours."""
    return tl.program_id(0) * GROUP // WARP * WARP + tl.arange(0, WARP)


@triton.jit
def _share(lengths: tl.tensor, GROUP: tl.constexpr) -> tuple:
    """Each lane's tile and the length of its list, from the lengths of the `_nearby` tiles.

    A warp works until its longest list ends, so it takes lists that are about as long.
    """
    lane, first = tl.arange(0, WARP), tl.program_id(0) * GROUP
    ranked = tl.sort(lane - lengths * WARP)
    mine = tl.gather(ranked, first % WARP + lane // (WARP // GROUP), 0)
    return first // WARP * WARP + (mine & (WARP - 1)), ((mine & (WARP - 1)) - mine) // WARP


@triton.jit
def _locate(
    tile: tl.tensor, tiles: tl.tensor, width: tl.tensor, height: tl.tensor, GROUP: tl.constexpr
) -> tuple:
    """Each lane's x; then y, offset in the images, and being inside them, by pixel."""
    LANES: tl.constexpr = WARP // GROUP
    lane = tl.arange(0, WARP) % LANES
    columns, rows = tl.cdiv(width, TILE), tl.cdiv(height, TILE)
    first_row = (tile // (columns * rows)).to(tl.int64) * height
    # A lane's pixels share a column, so what depends on x alone is worked out once.
    x = tile % columns * TILE + lane % TILE
    ys, pixels, inside = (), (), ()
    for step in tl.static_range(0, TILE, LANES // TILE):
        y = tile // columns % rows * TILE + lane // TILE + step
        ys = ys + (y.to(tl.float32) + 0.5,)
        pixels = pixels + ((first_row + y) * width + x,)
        inside = inside + ((tile < tiles) & (x < width) & (y < height),)
    return x.to(tl.float32) + 0.5, ys, pixels, inside


@triton.jit
def _places(images: tl.tensor, pixel: tl.tensor) -> tuple:
    """Where a pixel's outputs lie, in the order of `blend_formulas`."""
    colour, alpha, depth, median, normals, distortion = images
    c, n = colour + pixel * 3, normals + pixel * 3
    return (
        c, c + 1, c + 2, alpha + pixel, depth + pixel, median + pixel,
        n, n + 1, n + 2, distortion + pixel,
    )  # fmt: skip


@triton.jit(do_not_specialize=["tiles", "width", "height"])
def _blend(
    records: tl.tensor, entries: tl.tensor, starts: tl.tensor, used: tl.tensor,
    colour: tl.tensor, alpha: tl.tensor, depth: tl.tensor, median: tl.tensor,
    normals: tl.tensor, distortion: tl.tensor, inverse: tl.tensor,
    cutoff: tl.tensor, tiles: tl.tensor, width: tl.tensor, height: tl.tensor, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    nearby = _nearby(GROUP)
    ends = tl.load(starts + tl.minimum(nearby + 1, tiles))
    tile, count = _share((ends - tl.load(starts + tl.minimum(nearby, tiles))).to(tl.int32), GROUP)
    x, ys, pixels, inside = _locate(tile, tiles, width, height, GROUP)
    listed = entries + tl.load(starts + tl.minimum(tile, tiles))
    o = tl.zeros([WARP], tl.float32)
    states = [(tl.where(real, 1.0, o), o, o, o, o, o, o, o, o, o, o) for real in inside]
    k = 0
    longest = tl.max(count, 0)
    pair = tl.load(listed, mask=count > 0, other=0)
    while k < longest:
        record = record_at(records, pair)
        pair = tl.load(listed + k + 1, mask=k + 1 < count, other=0)
        limit = tl.where(k < count, cutoff, SKIP)
        blended = ()
        for i in tl.static_range(len(ys)):
            blended = blended + (blending.blend(states[i], record, x, ys[i], limit),)
        states = blended
        k += 1
        if k % CHECK_EVERY == 0:
            clearest = o
            for i in tl.static_range(len(ys)):
                clearest = tl.maximum(clearest, states[i][0])
            longest = tl.max(tl.where(clearest > cutoff, count, 0), 0)
    tl.store(used + tile, tl.minimum(k, count), mask=tile < tiles)

    for i in tl.static_range(len(ys)):
        out = blending.finish(states[i])
        places = _places((colour, alpha, depth, median, normals, distortion), pixels[i])
        for j in tl.static_range(len(places)):
            tl.store(places[j], out[j], mask=inside[i])
        tl.store(inverse + pixels[i], out[10], mask=inside[i])


def blend(
    records: Tensor, entries: Tensor, starts: Tensor, cutoff: float, images: tuple, used: Tensor
) -> None:
    _, height, width = images[1].shape
    _blend[(-(-len(used) // FORWARD_TILES),)](
        records, entries, starts, used, *images,
        cutoff, len(used), width, height, FORWARD_TILES, num_warps=1,
    )  # fmt: skip


@triton.jit
def _read(images: tl.tensor, pixel: tl.tensor, inside: tl.tensor) -> list:
    return [tl.load(place, mask=inside, other=0.0) for place in _places(images, pixel)]


@triton.jit
def _fold(values: tl.tensor, STRIDE: tl.constexpr) -> tuple:
    """Half as many values, each summed over two lanes STRIDE apart.

    The lanes swap the halves that they give up, so n sums over n lanes take n - 1 shuffles.
    """
    lane = tl.arange(0, WARP)
    upper = (lane & STRIDE) != 0
    folded = ()
    for j in tl.static_range(0, len(values), 2):
        kept = tl.where(upper, values[j + 1], values[j])
        given = tl.where(upper, values[j], values[j + 1])
        folded = folded + (kept + tl.gather(given, lane ^ STRIDE, 0),)
    return folded


@triton.jit(do_not_specialize=["tiles", "width", "height"])
def _blend_backward(
    records: tl.tensor, entries: tl.tensor, starts: tl.tensor, used: tl.tensor,
    colour: tl.tensor, alpha: tl.tensor, depth: tl.tensor, median: tl.tensor,
    normals: tl.tensor, distortion: tl.tensor, inverse: tl.tensor,
    g_colour: tl.tensor, g_alpha: tl.tensor, g_depth: tl.tensor, g_median: tl.tensor,
    g_normals: tl.tensor, g_distortion: tl.tensor, g_records: tl.tensor,
    cutoff: tl.tensor, tiles: tl.tensor, width: tl.tensor, height: tl.tensor, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    nearby = _nearby(GROUP)
    tile, count = _share(tl.load(used + nearby, mask=nearby < tiles, other=0), GROUP)
    x, ys, pixels, inside = _locate(tile, tiles, width, height, GROUP)
    listed = entries + tl.load(starts + tl.minimum(tile, tiles))
    images = colour, alpha, depth, median, normals, distortion
    g_images = g_colour, g_alpha, g_depth, g_median, g_normals, g_distortion
    worths, states = (), ()
    for i in tl.static_range(len(ys)):
        out, g = _read(images, pixels[i], inside[i]), _read(g_images, pixels[i], inside[i])
        mean_inverse = tl.load(inverse + pixels[i], mask=inside[i], other=0.0)
        worth, total = blending.start_backward(out, mean_inverse, g)
        worths, states = worths + (worth,), states + ((tl.where(inside[i], 1.0, 0.0), total),)

    LANES: tl.constexpr = WARP // GROUP
    o = tl.zeros([WARP], tl.float32)
    k = 0
    longest = tl.max(count, 0)
    pair = tl.load(listed, mask=count > 0, other=0)
    while k < longest:
        record = record_at(records, pair)
        place = g_records + pair.to(tl.int64) * RECORD + tl.arange(0, WARP) % LANES
        pair = tl.load(listed + k + 1, mask=k + 1 < count, other=0)
        limit = tl.where(k < count, cutoff, SKIP)
        advanced, sums = (), (o, o, o, o, o, o, o, o, o, o, o, o, o, o, o, o)
        for i in tl.static_range(len(ys)):
            clear, behind, sums = blending.blend_backward(
                states[i][0], states[i][1], sums, worths[i], record, x, ys[i], limit
            )
            advanced = advanced + ((clear, behind),)
        states = advanced
        for level in tl.static_range(4):
            if 2**level < LANES:
                sums = _fold(sums, 2**level)
        for j in tl.static_range(len(sums)):
            tl.atomic_add(place + j * LANES, sums[j], mask=k < count, sem="relaxed")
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
