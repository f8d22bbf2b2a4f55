"""Scores variants of the method, on captures with ground truth and on unseen generated rooms.

    python benchmarks/accuracy.py --scenes FOLDER... --rooms 8 --variants control fast full

A capture's truth is gt/depth/<photo>.png (millimetres) and gt/points.ply. Prints Markdown.
"""

import platform
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
import tyro
from quicksplat_ns.render.losses import psnr
from quicksplat_ns.rooms import generate_room
from torch import Tensor

from quicksplat_ns import backend
from quicksplat_ns.capture import Capture, DepthMaps, Views
from quicksplat_ns.mesh import read_truth, score_mesh, write_mesh
from quicksplat_ns.readers import load_capture, load_held_out
from quicksplat_ns.reconstruct import Scene, reconstruct
from quicksplat_ns.render import render
from quicksplat_ns.render.exposure import exposed
from quicksplat_ns.settings import Settings

PAPER = Settings(correct_poses=False, stereo=False, refinement="published")
VARIANTS = {
    "control": Settings(priors="none", refinement="none"),
    "control-refined": Settings(priors="none"),
    "initializer": Settings(steps=0, refinement="none"),
    "fast": Settings(refinement="none"),
    "full": Settings(),
    "paper": PAPER,
    "paper-control": replace(PAPER, priors="none"),
}
COLUMNS = "f_5cm", "acc_2cm", "acc_5cm", "abs_err", "coverage", "chamfer", "psnr", "seconds"


@dataclass
class Case:
    """The truth and the held-out views are in the input's frame."""

    name: str
    capture: Capture
    held_out: Views
    depth: DepthMaps
    points: Tensor | None = None


def cases(scenes: tuple[Path, ...], rooms: int) -> Iterator[Case]:
    for folder in scenes:
        capture, held_out = load_capture(folder), load_held_out(folder)
        cameras = held_out.cameras.moved(capture.input_to_world.inverse())
        yield Case(folder.name, capture, replace(held_out, cameras=cameras), *read_truth(folder))
    for seed in range(rooms):
        device = backend.default_device()
        room = generate_room(seed, views=80, width=480, height=360, held_out=10, device=device)
        yield Case("generated", room.capture, room.held_out, room.held_out_truth.to("cpu"))


def held_out_psnr(scene: Scene, views: Views) -> float:
    """At the poses given, with each photo's exposure fitted."""
    views = replace(views, cameras=views.cameras.moved(scene.input_to_world))
    views = views.to(scene.cameras.device)
    colour = exposed(render(scene.disks, views.cameras), views)
    return float(psnr(colour.clamp(0, 1), views.photos / 255).mean())


def main(
    scenes: tuple[Path, ...] = (),
    rooms: int = 0,
    variants: tuple[str, ...] = tuple(VARIANTS),
    priors: str = "shipped",
    meshes: Path | None = None,
) -> None:
    """Rows of generated rooms are means over `rooms`. Meshes of scenes are kept in `meshes`."""
    rows: dict[tuple[str, str], list[list[float]]] = {}
    for case in cases(scenes, rooms):
        for variant in variants:
            settings = VARIANTS[variant]
            result = reconstruct(
                case.capture,
                settings if settings.priors == "none" else replace(settings, priors=priors),
            )
            scores = score_mesh(result.mesh, case.depth, case.points)
            scores |= {"psnr": held_out_psnr(result.scene, case.held_out)}
            scores |= {"seconds": result.seconds["total"]}
            rows.setdefault((case.name, variant), []).append([scores[name] for name in COLUMNS])
            if meshes is not None and case.points is not None:
                write_mesh(result.mesh, meshes / f"{case.name}-{variant}.ply")

    print(torch.cuda.get_device_name() if torch.cuda.is_available() else platform.machine())
    print("| scene | variant |", " | ".join(COLUMNS), "|\n" + "|---" * (2 + len(COLUMNS)) + "|")
    for names, scores_of_runs in rows.items():
        print("|", " | ".join([*names, *(f"{x:.3f}" for x in np.mean(scores_of_runs, 0))]), "|")


if __name__ == "__main__":
    tyro.cli(main)
