"""Fit the weights of `quicksplat_ns.stereo.mirrors` on generated rooms, and print them."""

from collections.abc import Iterator
from dataclasses import replace
from unittest.mock import patch

import torch
import tyro
from stereo_confidence import logistic_regression
from torch import Tensor

from quicksplat_ns import backend, stereo
from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.evidence.facts import SURE
from quicksplat_ns.priors import load_priors
from quicksplat_ns.reconstruct import in_working_unit, measure
from quicksplat_ns.rooms import Flaws, Twists, generate_room
from quicksplat_ns.sparse import Voxels
from quicksplat_ns.stereo.confidence import resized
from quicksplat_ns.stereo.mirrors import WEIGHTS, suspects
from quicksplat_ns.stereo.walls import GRID
from quicksplat_ns.training.sources import FIRST_SEED

ON_GLASS, PAST_GLASS = 0.15, 0.3
LEAST_GAIN = 4  # depths that a pane must mend for each that it spoils
CELL = 0.1
COUNTS = 0.2, 2.2  # a pane counts by the area that it takes away, within these


def measured(seed: int, network: stereo.StereoNetwork) -> tuple[stereo.Stereo, Tensor, DepthMaps]:
    """A room's depths with its mirrors left open, its photos, and its truth. Most have a mirror."""
    room = generate_room(
        seed,
        views=30 + seed % 71,
        width=560,
        height=400,
        device=backend.default_device(),
        flaws=Flaws.random(seed),
        twists=replace(Twists.random(seed), mirror=seed % 4 > 0),
    )
    with patch.object(stereo, "without_mirrors", lambda depths, _: depths):
        capture, found = measure(in_working_unit(room.capture), True, network)
    truth = room.truth.moved(capture.input_to_world)
    return stereo.Stereo(found.fine, found.coarse), capture.views.photos, truth


def rows(depths: stereo.Stereo, photos: Tensor, truth: DepthMaps) -> Iterator[list[float]]:
    """For each pane: its cues, whether it is right, and how much it counts."""
    fine, coarse = depths.fine.thinned(GRID), depths.coarse.thinned(GRID)
    for pane, cues in suspects(depths, photos):
        mended = spoilt = 0
        for maps in fine, coarse:
            glass = pane.glazed(maps).depth
            error = (resized(truth.depth, glass.shape[1:]) - glass)[glass < maps.depth - PAST_GLASS]
            mended += int((error.abs() < ON_GLASS).sum())
            spoilt += int((error > PAST_GLASS).sum())
        gone = (pane.glazed(fine).depth < fine.depth - PAST_GLASS) & (fine.confidence > SURE)
        area = CELL**2 * len(Voxels.around(fine.cameras.unproject(fine.depth)[gone], CELL)[0])
        count = min(COUNTS[0] + area, COUNTS[1])
        yield [*(cues[name] for name in WEIGHTS), mended > LEAST_GAIN * spoilt, count]


@torch.no_grad()
def main(rooms: int = 360) -> None:
    """So many rooms need a GPU."""
    network = load_priors("shipped", backend.default_device()).stereo
    seeds = range(FIRST_SEED, FIRST_SEED + rooms)
    table = torch.tensor([row for seed in seeds for row in rows(*measured(seed, network))])
    for name, weight in zip(WEIGHTS, logistic_regression(table[:, :-1], table[:, -1]), strict=True):
        print(f'    "{name}": {weight:.1f},')


if __name__ == "__main__":
    tyro.cli(main)
