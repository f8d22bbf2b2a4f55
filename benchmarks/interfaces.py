"""What a user waits for: whole commands, start-up included, and a frame of the viewer."""

import subprocess
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import building
import torch
from timing import heading, measured, milliseconds, row, seconds

from quicksplat_ns import backend
from quicksplat_ns.capture import Cameras, Similarity

FRAME = 1920, 1080
FRAMES = 8


def commands(folders: Sequence[Path], methods: Sequence[str], output: Path) -> None:
    """Training, then meshing the saved run. `methods` may name any of Nerfstudio's."""
    heading("Capture", "Method", "ns-train", "ns-export quicksplat-mesh")
    for folder in folders:
        for method in methods:
            viewer = "--viewer.quit-on-train-completion", "True"
            train = _run("ns-train", method, "--data", folder, "--output-dir", output, *viewer)
            latest = max((output / folder.name / method).iterdir())
            run = "--load-config", latest / "config.yml", "--output-dir", latest / "exports"
            export = _run("ns-export", "quicksplat-mesh", *run)
            row(folder.name, method, train, export)


def _run(*words: str | Path) -> float:
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    return seconds(lambda: subprocess.run(words, check=True, **quiet))


def viewer() -> None:
    """From a camera to colour on the host, where Nerfstudio then encodes it."""
    from quicksplat_ns.plugin.outputs import Look, draw  # Nerfstudio is slow to import

    capture = building.Plot.generate(0, 40, 480, 270).capture
    scene = measured(capture, "quicksplat-fast")[0].scene.to(backend.default_device())
    cameras, background = scene.cameras.resized(*FRAME), scene.support.new_zeros(3)

    def frame(camera: Cameras, look: Look) -> None:
        images = draw(scene.disks, scene.support, Similarity(), camera, look, background)
        (255 * images["rgb"]).byte().cpu()

    heading(f"Frame at 1080p, {len(scene.disks):,} disks", "Median ms", "Slowest camera")
    for name, look in (("colour", replace(Look(), extras=())), ("every output", Look())):
        calls = (partial(frame, cameras[[index]], look) for index in cameras.spread(FRAMES))
        times = torch.tensor([milliseconds(call) for call in calls])
        row(name, float(times.median()), float(times.max()))
