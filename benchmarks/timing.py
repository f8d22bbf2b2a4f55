"""Clocks, memory gauges and tables for the parts of `speed.py`."""

import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch

from quicksplat_ns import backend
from quicksplat_ns.capture import Capture
from quicksplat_ns.reconstruct import Reconstruction, reconstruct
from quicksplat_ns.settings import Settings

METHODS = {"quicksplat-fast": Settings(refinement="none"), "quicksplat": Settings()}
REPEATS = 5


def seconds(work: Callable[[], object]) -> float:
    device = backend.default_device()
    backend.synchronize(device)
    start = time.perf_counter()
    work()
    backend.synchronize(device)
    return time.perf_counter() - start


def milliseconds(work: Callable[[], object]) -> float:
    """The median of REPEATS calls, after one that warms up."""
    return 1000 * statistics.median([seconds(work) for _ in range(1 + REPEATS)][1:])


def measured(capture: Capture, method: str) -> tuple[Reconstruction, float]:
    """The result, on the host, and the peak GB that tensors took on a GPU, or else the process."""
    on_gpu = backend.default_device().type == "cuda"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    else:
        Path("/proc/self/clear_refs").write_text("5")
    result = reconstruct(capture, METHODS[method])
    if on_gpu:
        peak = torch.cuda.max_memory_allocated()
    else:
        peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    on_host = Reconstruction(result.scene.to("cpu"), result.mesh.to("cpu"), result.seconds)
    return on_host, peak / 1e9


def heading(*columns: str) -> None:
    print()
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells: object) -> None:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)
