"""How the CPU kernels are compiled by numba, and shared among threads.

The run that compiles a kernel must get the same numbers as later runs, which load it from the
cache. Numba gives the first its own copy of each parallel loop and each function that is called,
and under fast-math the copies round differently. So we inline all calls, and bring our own threads.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, wraps
from typing import Any

import numba
import torch

# For a function that Python never calls. Wrappers are half of the compile time.
INNER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}


def threaded(**options: Any) -> Callable[[Callable], Callable]:
    """Compiles `function(thread, threads, ...)`, to be called without its first two arguments.

    It then runs once on each of torch's number of threads, and sees tensors as arrays.
    """

    def decorate(function: Callable) -> Callable:
        compiled = numba.njit(nogil=True, cache=True, **options)(function)

        @wraps(function)
        def run(*arguments: Any) -> None:
            threads, arrays = torch.get_num_threads(), _as_arrays(arguments)
            pool = _pool(threads, os.getpid())
            others = [pool.submit(compiled, n, threads, *arrays) for n in range(1, threads)]
            try:
                compiled(0, threads, *arrays)
            finally:
                wait(others)
            for other in others:
                other.result()

        return run

    return decorate


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork leaves the threads behind."""
    return ThreadPoolExecutor(threads)


def _as_arrays(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_as_arrays, value))
    return value.detach().numpy() if isinstance(value, torch.Tensor) else value
