"""How the CPU kernels are compiled by numba, and shared among threads.

The run that compiles a kernel must get the same numbers as later runs, which load it from the
cache. Numba gives the first its own copy of each parallel loop and each function that is called,
and under fast-math the copies round differently. So we inline all calls, and keep the loop apart.
"""

import ctypes
from collections.abc import Callable
from functools import wraps
from typing import Any

import numba
import torch

# For a function that Python never calls. Wrappers are half of the compile time.
INNER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
_Work = ctypes.CFUNCTYPE(None, ctypes.c_int64)
# OpenMP's threads are torch's. Numba would try TBB first, and warn of Open3D's old one.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]


def threaded(**options: Any) -> Callable[[Callable], Callable]:
    """Compiles `function(thread, threads, ...)`, to be called without its first two arguments.

    It then runs once on each of torch's number of threads, and sees tensors as arrays.
    """

    def decorate(function: Callable) -> Callable:
        compiled = numba.njit(nogil=True, cache=True, **options)(function)

        @wraps(function)
        def run(*arguments: Any) -> None:
            threads, arrays = torch.get_num_threads(), _as_arrays(arguments)
            # No exception passes through C. Only Ctrl-C can stop `work` before it has an outcome.
            faults: dict[int, BaseException] = dict.fromkeys(range(threads), KeyboardInterrupt())

            def work(thread: int) -> None:
                try:
                    compiled(thread, threads, *arrays)
                    del faults[thread]
                except BaseException as fault:
                    faults[thread] = fault

            _limit_numba(threads)
            _on_each(_Work(work), threads)
            arrays = ()  # the callback is in a cycle, and would hold them until a collection
            if faults:
                raise faults.popitem()[1]

        return run

    return decorate


def _limit_numba(threads: int) -> None:
    """It would take every core, and on starting it also makes that torch's number of threads."""
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


@numba.njit(parallel=True, nogil=True, cache=True)
def _on_each(work: Callable[[int], None], threads: int) -> None:
    """A pool of our own would compete with torch's threads, which spin while they wait."""
    for thread in numba.prange(threads):
        work(thread)


def _as_arrays(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_as_arrays, value))
    return value.detach().numpy() if isinstance(value, torch.Tensor) else value
