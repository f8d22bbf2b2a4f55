"""Scores and times the method through each other library that can run here, beside our kernels.

python benchmarks/backends.py SCENE
"""

import time
from dataclasses import replace
from pathlib import Path

import cases
import tyro

from quicksplat_ns import backend
from quicksplat_ns.adapters import require_libraries
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.mesh import read_truth, score_mesh
from quicksplat_ns.readers import load_capture
from quicksplat_ns.reconstruct import reconstruct
from quicksplat_ns.settings import Settings


def main(scene: Path, /, refine: bool = True) -> None:
    """Prints a Markdown table. The scene is a capture with ground truth."""
    ours = Settings(refinement="anchored" if refine else "none")
    variants = {
        "builtin": ours,
        "gsplat": replace(ours, rasterizer="gsplat"),
        "torchsparse": replace(ours, convolution="torchsparse"),
    }
    capture, truth = load_capture(scene), read_truth(scene)
    reconstruct(capture, ours)  # compiles the kernels
    print(cases.hardware(), "\n| backend | f_5cm | seconds | CPU seconds |\n|---|---|---|---|")
    for name, settings in variants.items():
        try:
            require_libraries(settings, backend.default_device())
        except QuickSplatError:
            print(f"| {name} | cannot run here | | |")
            continue
        started = time.process_time()
        result = reconstruct(capture, settings)
        times = result.seconds["total"], time.process_time() - started
        score = score_mesh(result.mesh, *truth)["f_5cm"]
        print(f"| {name} | {score:.4f} | {times[0]:.1f} | {times[1]:.1f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
