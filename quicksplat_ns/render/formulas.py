"""The rasterizer's arithmetic, written once and compiled by both Triton and numba.

The `*_formulas` modules hold branch-free functions of numbers and tuples of numbers. A number is
a scalar under numba and a block under Triton. They reach anything beyond operators through `ops`,
and their float constants take the compiler's 32-bit type.
"""

from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

Real = Any
Reals = Any  # a tuple of them
# Each compiler's own, bound by `compiled`.
ops: Any = None  # where, minimum, maximum, abs, floor, sqrt, log
reciprocal: Any = None  # of a positive number
fade: Any = None  # exp2, on -9..0; anything lower gives no more than exp2(-9)
TILE_SIDE: Any = None  # in pixels, of the squares that are blended together

RECORD = 16  # floats that describe one disk in one view

NEAR = 0.1  # disks whose centre is nearer are dropped
MIN_ALPHA = 1 / 255
LOW_PASS = 2.0  # inverse variance, in pixels, of the blob that keeps thin disks visible


def compiled(
    formulas: ModuleType, jit: Callable, constant: Callable, **bindings: object
) -> ModuleType:
    """A copy of a module of formulas, with its functions and constants made over for a compiler."""
    copy = ModuleType(formulas.__name__)
    names = vars(copy)
    for name, value in vars(formulas).items():
        if isinstance(value, float):
            names[name] = constant(value)
        elif isinstance(value, FunctionType):
            names[name] = jit(FunctionType(value.__code__, names))
    names.update(bindings)
    return copy
