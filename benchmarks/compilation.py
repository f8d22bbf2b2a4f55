"""What a first run pays for compiling, and that other scenes and image sizes compile nothing."""

import os
from pathlib import Path

import building
import numba.core.config
from timing import heading, measured, row

CAPTURES = [(0, 40, 400, 304), (0, 40, 400, 304), (1, 33, 333, 251), (2, 17, 642, 961)]


def empty_caches(folder: Path) -> None:
    os.environ["TRITON_CACHE_DIR"] = os.environ["NUMBA_CACHE_DIR"] = str(folder)
    numba.core.config.reload_config()


def main(folder: Path, method: str) -> None:
    """Must be the first to run a kernel, after `empty_caches`."""

    def compiled() -> int:
        return sum(path.suffix in {".cubin", ".nbc"} for path in folder.rglob("*"))

    heading("Room", "Photos", "Seconds", "Kernels compiled")
    for seed, count, width, height in CAPTURES:
        capture = building.Plot.generate(seed, count, width, height).capture
        before = compiled()
        total = measured(capture, method)[0].seconds["total"]
        row(seed, f"{count} at {width}x{height}", total, compiled() - before)
