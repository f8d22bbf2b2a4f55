"""Scores variants of the method, on captures with ground truth and on unseen generated rooms.

python benchmarks/accuracy.py --tables methods --scenes FOLDER... --rooms 4
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import cases
import numpy as np
import tyro
from variants import TABLES, Variant

from quicksplat_ns.reconstruct import Reconstruction, reconstruct

COLUMNS = "f_5cm", "acc_2cm", "acc_5cm", "abs_err", "coverage", "chamfer", "paper_abs_err"
COLUMNS += "psnr", "filled", "tilt", "disks", "seconds"


def run(case: cases.Case, variant: Variant, priors: str) -> Reconstruction:
    settings = variant.settings
    if settings.priors != "none":
        settings = replace(settings, priors=priors)
    with ExitStack() as patched:
        for each in variant.patches:
            patched.enter_context(each)
        return reconstruct(variant.spoil(case.capture), settings)


def rows_of(
    source: Path | int, tables: tuple[str, ...], priors: str, turn: AbstractContextManager
) -> dict[str, list[float]]:
    """Jobs take turns on the device, so that their times count, and score side by side."""
    case, rows = cases.load_case(source), {}
    variants = {name: each for table in tables for name, each in TABLES[table].items()}
    run(case, TABLES["methods"]["quicksplat-fast"], priors)  # loads the kernels
    for name, variant in variants.items():
        with turn:
            result = run(case, variant, priors)
        scores = cases.judge(case, result) | {"seconds": result.seconds["total"]}
        rows[name] = [scores[column] for column in COLUMNS]
    return rows


def main(
    tables: tuple[str, ...] = ("methods",),
    scenes: tuple[Path, ...] = (),
    rooms: int = 0,
    priors: str = "shipped",
    jobs: int = 1,
) -> None:
    """Prints a Markdown table. The rows of generated rooms are means over the first `rooms`.

    Args:
        tables: Of methods, networks, views, thin, paper, gaps, ablation and frames.
    """
    print(cases.hardware())
    print("| scene | variant |", " | ".join(COLUMNS), "|\n" + "|---" * (2 + len(COLUMNS)) + "|")
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(jobs, spawn) as pool:
        work = partial(rows_of, tables=tables, priors=priors, turn=manager.Lock())
        results = pool.map(work, [*scenes, *range(rooms)])
        for scene in scenes:
            print_means(scene.name, [next(results)])
        if rooms:
            print_means(f"{rooms} generated rooms", list(results))


def print_means(name: str, runs: list[dict[str, list[float]]]) -> None:
    for variant in runs[0]:
        means = np.nanmean([each[variant] for each in runs], axis=0)
        print("|", " | ".join([name, variant, *(f"{x:.4f}" for x in means)]), "|", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
