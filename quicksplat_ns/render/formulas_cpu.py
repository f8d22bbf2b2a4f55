"""The formulas as numba functions."""

import inspect
import math
import sys
import zlib
from collections.abc import Callable
from types import ModuleType

import numba
import numpy as np

from quicksplat_ns.render import blend_formulas, formulas, project_formulas
from quicksplat_ns.threads import INNER, threaded

TILE = 8  # pixels a side

# All of fast-math but the promise of finite numbers: a disk with a NaN must fail to be in view.
OPTIONS = {"fastmath": {"nsz", "arcp", "contract", "afn", "reassoc"}, "error_model": "numpy"}
inlined = numba.njit(**INNER, **OPTIONS)

EXP_FLOOR, EXP_MIDDLE, EIGHTH = np.float32(-9), np.float32(-3), np.float32(1 / 8)
EXP_SERIES = tuple(
    np.float32(2 ** (-3 / 8) * math.log(2) ** k / math.factorial(k)) for k in range(8)
)


@inlined
def _fade(x: np.float32) -> np.float32:
    """Unlike a call to libm, a polynomial vectorises."""
    t, c = ((x if x > EXP_FLOOR else EXP_FLOOR) - EXP_MIDDLE) * EIGHTH, EXP_SERIES
    y = c[0] + t * (
        c[1] + t * (c[2] + t * (c[3] + t * (c[4] + t * (c[5] + t * (c[6] + t * c[7])))))
    )
    y *= y
    y *= y
    return y * y


_ops = ModuleType("ops")
vars(_ops).update(
    where=inlined(lambda condition, a, b: a if condition else b),
    minimum=inlined(lambda a, b: a if a < b else b),
    maximum=inlined(lambda a, b: a if a > b else b),
    abs=abs,
    floor=np.floor,
    sqrt=math.sqrt,
    log=math.log,
)
_BINDINGS = {
    "ops": _ops,
    "fade": _fade,
    "reciprocal": inlined(lambda x: np.float32(1) / x),
    "TILE_SIDE": np.float32(TILE),
}
_MODULES = (project_formulas, blend_formulas)
projection, blending = (formulas.compiled(m, inlined, np.float32, **_BINDINGS) for m in _MODULES)
_SOURCE = "".join(map(inspect.getsource, (*_MODULES, formulas, sys.modules[__name__])))


def kernel(function: Callable) -> Callable:
    """A `threaded` function that uses the formulas."""
    # numba's cache watches only the function's own file, so name it after the formulas too.
    function.__qualname__ += f"_{zlib.crc32(_SOURCE.encode()):x}"
    return threaded(**OPTIONS)(function)
