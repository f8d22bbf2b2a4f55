"""Whether stereo finds generated rooms as hard as real ones, and what its network adds.

python benchmarks/stereo_statistics.py --scenes FOLDER... --rooms 12
"""

from dataclasses import replace
from pathlib import Path

import cases
import numpy as np
import torch
import tyro

from quicksplat_ns import backend
from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.priors import load_priors
from quicksplat_ns.reconstruct import in_working_unit, measure
from quicksplat_ns.rooms import Flaws, Twists
from quicksplat_ns.stereo import correct_poses

OUTLIER = 0.05  # of the depth


def statistics(sure: DepthMaps, truth: DepthMaps) -> list[float]:
    """The share of sure depths; and, seen from the true maps, their median error and outliers.

    An outlier floats in free space. One behind the truth cannot be told from hidden surface.
    """
    sure = sure.thinned(60)
    pixels, depth = truth.cameras.project(sure.cameras.unproject(sure.depth)[sure.depth > 0])
    views, rows = truth.cameras.contains(pixels, depth).nonzero().T
    x, y = pixels[views, rows].long().T
    true = truth.depth[views, y, x]
    gaps = (1 - depth[views, rows] / true)[true > 0]
    near, floating = gaps.abs() <= OUTLIER, gaps > OUTLIER
    shares = (sure.depth > 0).float().mean(), floating.sum() / (floating.sum() + near.sum())
    return [100 * float(x) for x in (shares[0], gaps[near].abs().median(), shares[1])]


@torch.no_grad()
def row_of(case: cases.Case, priors: str) -> list[float]:
    device = backend.default_device()
    capture = in_working_unit(case.capture.to(device))
    cameras = correct_poses(capture.views, capture.points)
    capture = replace(capture, views=replace(capture.views, cameras=cameras), depth=None)
    row = []
    for network in None, load_priors(priors, device).stereo:
        level, evidence = measure(capture, network=network)
        row += statistics(evidence.sure, case.depth.to(device).moved(level.input_to_world))
    return row


def main(scenes: tuple[Path, ...] = (), rooms: int = 12, priors: str = "shipped") -> None:
    """Prints percentages, without the network and then with it. Rooms are as in training."""

    def show(name: str, row: list[float]) -> None:
        print(f"| {name} |", " | ".join(f"{figure:.2f}" for figure in row), "|", flush=True)

    print(f"{cases.hardware()}\n| scene |" + " sure | error | outliers |" * 2)
    print("|---" * 7 + "|")
    for scene in scenes:
        show(scene.name, row_of(cases.load_case(scene), priors))
    made = (cases.room(seed, Flaws.random(seed), Twists.random(seed)) for seed in range(rooms))
    rows = [row_of(cases.Case.of(room), priors) for room in made]
    for name, pick in ("least", np.min), ("median", np.median), ("most", np.max):
        show(f"{name} of {rooms} generated rooms", pick(rows, axis=0))


if __name__ == "__main__":
    tyro.cli(main)
