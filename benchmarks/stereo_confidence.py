"""Fit the weights of `quicksplat_ns.stereo.confidence` on generated rooms, and print them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns import backend
from quicksplat_ns.capture import Similarity
from quicksplat_ns.capture.frames import TYPICAL_DEPTH
from quicksplat_ns.rooms import Flaws, generate_room
from quicksplat_ns.stereo.confidence import WEIGHTS, cues, resized
from quicksplat_ns.stereo.depth import run_stages

ROOMS = ((40, 320, 240), (24, 512, 384), (60, 320, 240), (12, 400, 300), (30, 480, 360))
RIGHT = 0.02
RIDGE = 0.1  # keeps the weights finite where a few rows can be told apart perfectly


def samples(seed: int, views: int, width: int, height: int) -> list[Tensor]:
    """For the fine and the coarse maps, rows of cues that end in whether the depth is right."""
    flaws = Flaws(figure=0.2 * (seed % 2), position_error=0.002, rotation_error=0.04)
    device = backend.default_device()
    room = generate_room(seed, views=views, width=width, height=height, flaws=flaws, device=device)
    truth = room.truth.depth
    scale = TYPICAL_DEPTH / float(truth[truth > 0].median())
    capture = room.capture.moved(Similarity.of(scale=scale))
    stages = run_stages(capture.views, capture.points)
    tables = []
    for found in (stages.fine, stages.coarse):
        size = found.nearness.shape[1:]
        right = (resized(truth, size) * scale * found.nearness - 1).abs() < RIGHT
        columns = [resized(cue, size) for cue in cues(stages).values()]
        rows = torch.stack([*columns, right.float()], -1).flatten(0, 2)
        tables.append(rows[torch.randint(len(rows), (50_000,))])
    return tables


def logistic_regression(table: Tensor, counts: Tensor | float = 1.0) -> Tensor:
    """Of the last column on the others, with each row counted that many times."""
    inputs, right = table[:, :-1].double(), table[:, -1].double()
    weights = torch.zeros_like(inputs[0])
    ridge = RIDGE * torch.eye(len(weights)).to(weights)
    for _ in range(12):
        chance = F.sigmoid(inputs @ weights)
        curvature = (inputs.T * counts * chance * (1 - chance)) @ inputs + ridge
        slope = inputs.T @ (counts * (right - chance)) - ridge @ weights
        weights += torch.linalg.solve(curvature, slope)
    return weights


if __name__ == "__main__":
    torch.manual_seed(0)
    rooms = [samples(100 + index, *room) for index, room in enumerate(ROOMS)]
    fits = [logistic_regression(torch.cat(tables)) for tables in zip(*rooms, strict=True)]
    for name, fine, coarse in zip(WEIGHTS, *fits, strict=True):
        print(f'    "{name}": ({fine:.2f}, {coarse:.2f}),')
