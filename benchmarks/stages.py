"""The Python call: seconds by stage and peak memory, from one room to a floor of twenty."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import building
from timing import heading, measured, row

from quicksplat_ns.capture import Capture
from quicksplat_ns.reconstruct import Reconstruction

STAGES = "poses", "stereo", "initializer", "steps", "refinement", "mesh", "total"
ROOM, SIZE = 1, (560, 400)
FLAT = 3, 100, 1080, 720  # rooms, photos of each, and their size
FLOOR_PHOTOS = 150  # of each room


def scenes(folders: Sequence[Path], methods: Sequence[str]) -> None:
    """The given captures, or else a generated room."""
    captures = {folder.name: _load(folder) for folder in folders}
    captures = captures or {"generated room": building.Plot.generate(ROOM, 80, *SIZE).capture}
    _heading()
    for name, capture in captures.items():
        for method in methods:
            _timed(name, capture, method)


def flat(methods: Sequence[str]) -> None:
    capture = building.joined(building.lay_out(*FLAT))
    _heading()
    for method in methods:
        _timed("flat", capture, method)


def photos(few: int, size: tuple[int, int], methods: Sequence[str]) -> None:
    """One room from some photos, and from ten times as many."""
    _heading()
    for count in (few, 10 * few):
        capture = building.Plot.generate(ROOM, count, *size).capture
        for method in methods:
            _timed("one room", capture, method)


def floor(rooms: int, alone: int, methods: Sequence[str]) -> None:
    """Many rooms as one capture. The first `alone` are also scored against runs of their own."""
    plots = building.lay_out(rooms, FLOOR_PHOTOS, *SIZE)
    capture, scored = building.joined(plots), plots[:alone]
    for method in methods:
        _heading()
        mesh = _timed(f"{rooms} rooms", capture, method).mesh
        own = [measured(plot.capture, method)[0].mesh for plot in scored]
        scores = building.f_scores(2 * scored, [mesh] * len(scored) + own)
        heading("F of room", *map(str, range(len(scored))), "mean")
        for name, some in (("in the floor", scores[: len(own)]), ("alone", scores[len(own) :])):
            row(name, *(f"{score:.3f}" for score in (*some, statistics.mean(some))))


def warm_up() -> None:
    """Loads the libraries and kernels, which a process does once."""
    measured(building.Plot.generate(0, 20, 160, 120).capture, "quicksplat-fast")


def _load(folder: Path) -> Capture:
    from quicksplat_ns.readers import load_capture  # Nerfstudio is slow to import

    return load_capture(folder)


def _heading() -> None:
    heading("Capture", "Photos", "Method", "Disks", *STAGES, "Peak GB")


def _timed(name: str, capture: Capture, method: str) -> Reconstruction:
    result, peak = measured(capture, method)
    cameras = capture.views.cameras
    size = f"{len(cameras)} at {cameras.width}x{cameras.height}"
    times = (result.seconds.get(stage, "") for stage in STAGES)
    row(name, size, method, f"{len(result.scene.disks):,}", *times, peak)
    return result
