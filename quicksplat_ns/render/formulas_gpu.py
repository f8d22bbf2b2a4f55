"""The formulas as Triton functions."""

import triton
import triton.language as tl

from quicksplat_ns.render import blend_formulas, formulas, project_formulas

TILE = tl.constexpr(8)  # pixels a side
RECORD = tl.constexpr(formulas.RECORD)


@triton.jit
def row(table: tl.tensor, index: tl.tensor, width: tl.constexpr) -> tuple:
    """Row `index` of a contiguous table, as a tuple."""
    start = table + index.to(tl.int64) * width
    values = (tl.load(start),)
    for column in tl.static_range(1, width):
        values = values + (tl.load(start + column),)  # type: ignore[assignment]  # noqa: RUF005
    return values


COMPILED = tl.constexpr(isinstance(row, triton.JITFunction))  # and not interpreted


@triton.jit
def quarters(table: tl.tensor, index: tl.tensor) -> list:
    """Where rows `index` [B] of a table of RECORD columns lie, as four blocks [B, 4].

    A lane reaches each of them with one 16-byte access.
    """
    start = table + index.to(tl.int64)[:, None] * RECORD + tl.arange(0, 4)[None, :]
    return [start + first for first in (0, 4, 8, 12)]


@triton.jit
def record_at(table: tl.tensor, index: tl.tensor) -> tuple:
    """As `row`, for a table of RECORD columns."""
    places, values = quarters(table, index), ()
    for k in tl.static_range(4):
        even, odd = tl.split(tl.reshape(tl.load(places[k]), [index.shape[0], 2, 2]))
        a, c = tl.split(even)
        b, d = tl.split(odd)
        values = values + (a, b, c, d)  # type: ignore[assignment]  # noqa: RUF005
    return values


@triton.jit
def _reciprocal(x: tl.tensor) -> tl.tensor:
    """One instruction. Division, like tl.exp, spends several more on denormal numbers."""
    if COMPILED:
        return tl.inline_asm_elementwise(
            "rcp.approx.ftz.f32 $0, $1;", "=r,r", [x], tl.float32, True, 1
        )
    else:
        return 1.0 / x


@triton.jit
def _fade(x: tl.tensor) -> tl.tensor:
    return tl.exp2(x)


# The compiler takes only constexpr globals, and the interpreter cannot multiply one by a block.
_constant = tl.constexpr if COMPILED else float
_BINDINGS = {"fade": _fade, "reciprocal": _reciprocal, "TILE_SIDE": _constant(float(TILE.value))}
projection, blending = (
    formulas.compiled(
        module, triton.jit, _constant, ops=tl, Real=tl.tensor, Reals=tl.tensor, **_BINDINGS
    )
    for module in (project_formulas, blend_formulas)
)
