"""The two commands' options. What does the work is imported only once they are checked."""

import math
from dataclasses import dataclass
from pathlib import Path

import tyro

from quicksplat_ns.errors import QuickSplatError


@dataclass
class Evaluate:
    """Score runs or meshes against true depth maps, points or a mesh."""

    results: tyro.conf.Positional[list[Path]]
    """Runs of any method (a folder or its config.yml), or PLY meshes in the input's frame."""
    truth: Path | None = None
    """A capture with gt/depth, a ScanNet++ scene, or a PLY of points or triangles. By default, each
    run's own capture."""
    metres_per_unit: float = 1.0
    """The length of the input's unit. Scores are in metres."""
    output_path: Path | None = None
    """A JSON file for the scores."""

    def main(self) -> None:
        _check(self.truth, self.metres_per_unit)
        results = [path if is_mesh(path) else _config_of(path) for path in self.results]
        if not results:
            raise QuickSplatError("Give at least one run or mesh.")
        for mesh in filter(is_mesh, results):
            if self.truth is None:
                raise QuickSplatError(f"{mesh} names no capture. Give --truth, or give its run.")
        from quicksplat_ns.scoring.evaluate import evaluate

        evaluate(list(dict.fromkeys(results)), self.truth, self.metres_per_unit, self.output_path)


@dataclass
class Compare:
    """Compare runs of any methods on one capture, in a table and on a page of pictures."""

    runs: tyro.conf.Positional[list[Path]]
    """Each a run's folder or its config.yml."""
    output_dir: Path
    """The folder for index.html and scores.json."""
    truth: Path | None = None
    """As for `quicksplat eval`. Without any, meshes are shown and not scored."""
    metres_per_unit: float = 1.0
    """The length of the input's unit. Scores are in metres."""

    def main(self) -> None:
        _check(self.truth, self.metres_per_unit)
        configs = list(dict.fromkeys(_config_of(path).resolve() for path in self.runs))
        if not configs:
            raise QuickSplatError("Give at least one run.")
        from quicksplat_ns.scoring.compare import compare

        compare(configs, self.truth, self.metres_per_unit, self.output_dir)


def is_mesh(path: Path) -> bool:
    return path.suffix.lower() == ".ply" and path.is_file()


def _config_of(run: Path) -> Path:
    config = run / "config.yml" if run.is_dir() else run
    if not config.is_file():
        raise QuickSplatError(f"{config} does not exist.")
    if config.suffix.lower() not in (".yml", ".yaml"):
        raise QuickSplatError(f"{config} is not a run's config.yml. Only `eval` takes PLY meshes.")
    return config


def _check(truth: Path | None, metres_per_unit: float) -> None:
    if truth is not None and not truth.exists():
        raise QuickSplatError(f"{truth} does not exist.")
    if not 0 < metres_per_unit < math.inf:
        raise QuickSplatError("--metres-per-unit must be a positive number.")
