"""`quicksplat eval`: scores of runs and meshes, and their mean."""

import math
from pathlib import Path
from statistics import fmean

from quicksplat_ns.mesh.truth import read_surface
from quicksplat_ns.plugin.console import CONSOLE
from quicksplat_ns.scoring import tables
from quicksplat_ns.scoring.commands import is_mesh
from quicksplat_ns.scoring.tables import Scores
from quicksplat_ns.scoring.truth import load_truth, metres_about

GROUPS = {"The mesh": tables.MESH, "As in the QuickSplat paper": tables.PAPER | tables.TIME}
MEAN = "mean"


def evaluate(
    paths: list[Path], truth: Path | None, metres_per_unit: float, output: Path | None
) -> None:
    """`paths` are meshes and runs' configs."""
    results: dict[str, Scores] = {}
    for number, path in enumerate(paths, start=1):
        CONSOLE.print(f"{number}: {path}")
        results[str(path)] = scores = _score(path, truth, metres_per_unit)
        if scores["f_5cm"] == 0:
            CONSOLE.print("It is nowhere near the truth. Are they in the same frame and units?")
    if len(results) > 1:
        keys = dict.fromkeys(key for scores in results.values() for key in scores)
        results[MEAN] = {key: fmean(s.get(key, math.nan) for s in results.values()) for key in keys}

    # Paths are too long for a table, so its rows go by their numbers.
    numbered = {
        MEAN if name == MEAN else str(n): results[name] for n, name in enumerate(results, 1)
    }
    for title, shown in GROUPS.items():
        if len(rows := tables.cells(numbered, shown)) > 1:
            tables.print_cells([list(column) for column in zip(*rows, strict=True)], title)
    if output is not None:
        tables.write_scores(output, results)
        CONSOLE.print(f"Scores: {output}")


def _score(path: Path, source: Path | None, metres_per_unit: float) -> Scores:
    if is_mesh(path):
        assert source is not None  # the command has checked
        mesh = read_surface(path, or_points=False)
        return load_truth(source, metres_about(mesh, metres_per_unit), None).score(mesh)

    from quicksplat_ns.scoring.entry import Entry  # with Nerfstudio, which a mesh can do without

    entry = Entry.open(path)
    manager, frame = entry.run.manager, metres_about(entry.mesh, metres_per_unit)
    truth = load_truth(source or manager.get_datapath(), frame, manager)
    return entry.scores(truth) | {"seconds": entry.seconds}
