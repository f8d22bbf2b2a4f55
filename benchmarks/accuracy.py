"""Scores variants of the method, on captures with ground truth and on unseen generated rooms.

python benchmarks/accuracy.py --table methods --scenes FOLDER... --rooms 8
"""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal
from unittest.mock import patch

import cases
import numpy as np
import tyro

from quicksplat_ns.capture import Capture
from quicksplat_ns.reconstruct import reconstruct
from quicksplat_ns.refine import anchored
from quicksplat_ns.settings import Settings

COLUMNS = "f_5cm", "acc_2cm", "acc_5cm", "abs_err", "coverage", "psnr", "tilt"


@dataclass(frozen=True)
class Variant:
    settings: Settings
    spoil: Callable[[Capture], Capture] = lambda capture: capture
    weights: anchored.Weights = field(default_factory=anchored.Weights)


FULL, FAST = Settings(), Settings(refinement="none")
CONTROL, FAST_CONTROL = replace(FULL, priors="none"), replace(FAST, priors="none")
PAPER = Settings(correct_poses=False, stereo=False, refinement="published")


def without(*terms: str) -> Variant:
    return Variant(CONTROL, weights=anchored.Weights(**dict.fromkeys(terms, 0.0)))


TABLES = {
    "methods": {
        "control, unrefined": Variant(FAST_CONTROL),
        "control": Variant(CONTROL),
        "initializer alone": Variant(replace(FAST, steps=0)),
        "quicksplat-fast": Variant(FAST),
        "quicksplat": Variant(FULL),
    },
    "steps": {f"{steps} steps": Variant(replace(FAST, steps=steps)) for steps in range(6)},
    "thin": {
        "every 4th photo: control, unrefined": Variant(FAST_CONTROL, cases.every_fourth),
        "every 4th photo: quicksplat-fast": Variant(FAST, cases.every_fourth),
    },
    "paper": {
        "quicksplat-paper, no priors": Variant(replace(PAPER, priors="none")),
        "quicksplat-paper": Variant(PAPER),
    },
    "ablation": {
        "unrefined, poses as given": Variant(replace(FAST_CONTROL, correct_poses=False)),
        "unrefined": Variant(FAST_CONTROL),
        "refined": Variant(CONTROL),
        "without the anchors": without("start", "stereo", "outline"),
        "without patches": without("patches"),
        "without normals": without("normals"),
        "without flatness": without("turning", "bending"),
    },
    "frames": {
        "as given": Variant(CONTROL),
        "noisy poses": Variant(CONTROL, cases.shaken),
        "x 0.001, on its side": Variant(CONTROL, partial(cases.on_its_side, scale=1e-3)),
        "x 1000, on its side": Variant(CONTROL, partial(cases.on_its_side, scale=1e3)),
    },
}


def rows_of(
    source: Path | int, table: str, skip: tuple[str, ...], priors: str
) -> dict[str, list[float]]:
    case, rows = cases.load_case(source), {}
    for name, variant in TABLES[table].items():
        if name in skip:
            continue
        settings = variant.settings
        if settings.priors != "none":
            settings = replace(settings, priors=priors)
        with patch.object(anchored, "WEIGHTS", variant.weights):
            scores = cases.judge(case, reconstruct(variant.spoil(case.capture), settings))
        rows[name] = [scores[column] for column in COLUMNS]
    return rows


def main(
    table: Literal["methods", "steps", "thin", "paper", "ablation", "frames"] = "methods",
    scenes: tuple[Path, ...] = (),
    rooms: int = 0,
    skip: tuple[str, ...] = (),
    priors: str = "shipped",
    jobs: int = 1,
) -> None:
    """Prints a Markdown table. The rows of generated rooms are means over the first `rooms`.

    `skip` names variants to leave out.
    """
    print(cases.hardware())
    print("| scene | variant |", " | ".join(COLUMNS), "|\n" + "|---" * (2 + len(COLUMNS)) + "|")
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        results = pool.map(
            partial(rows_of, table=table, skip=skip, priors=priors), [*scenes, *range(rooms)]
        )
        for scene in scenes:
            print_means(scene.name, [next(results)])
        if rooms:
            print_means(f"{rooms} generated rooms", list(results))


def print_means(name: str, runs: list[dict[str, list[float]]]) -> None:
    for variant in runs[0]:
        means = np.mean([run[variant] for run in runs], axis=0)
        print("|", " | ".join([name, variant, *(f"{x:.4f}" for x in means)]), "|", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
