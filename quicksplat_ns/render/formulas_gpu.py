"""The formulas as Triton functions."""

import math

import triton
import triton.language as tl

from quicksplat_ns.render import blend_formulas, formulas, project_formulas

TILE = tl.constexpr(8)  # pixels a side
RECORD = tl.constexpr(formulas.RECORD)
LOG2_E = tl.constexpr(math.log2(math.e))


@triton.jit
def row(table: tl.tensor, index: tl.tensor, width: tl.constexpr) -> tuple:
    """Row `index` of a contiguous table, as a tuple."""
    start = table + index.to(tl.int64) * width
    values = (tl.load(start),)
    for column in tl.static_range(1, width):
        values = values + (tl.load(start + column),)  # type: ignore[assignment]  # noqa: RUF005
    return values


@triton.jit
def _reciprocal(x: tl.tensor) -> tl.tensor:
    """Two instructions. Division, like tl.exp, spends several more on denormal numbers."""
    root = tl.rsqrt(x)
    return root * root


@triton.jit
def _fade(x: tl.tensor) -> tl.tensor:
    return tl.exp2(x * LOG2_E)


# The compiler takes only constexpr globals, and the interpreter cannot multiply one by a block.
_constant = tl.constexpr if isinstance(row, triton.JITFunction) else float
_BINDINGS = {"fade": _fade, "reciprocal": _reciprocal, "TILE_SIDE": _constant(float(TILE.value))}
projection, blending = (
    formulas.compiled(
        module, triton.jit, _constant, ops=tl, Real=tl.tensor, Reals=tl.tensor, **_BINDINGS
    )
    for module in (project_formulas, blend_formulas)
)
