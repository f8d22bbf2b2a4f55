"""What the stereo network learns from, and its losses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.reconstruct import in_working_unit
from quicksplat_ns.stereo.depth import run_stages, second_look
from quicksplat_ns.stereo.learned import readings
from quicksplat_ns.stereo.network import COLOUR, Judgement, Reading, StereoNetwork
from quicksplat_ns.training.sources import Known

RIGHT = 0.02  # the relative error that confidence speaks of
_TOLERANCE = 0.01  # errors count as log(1 + error / this), so that hopeless ones do not rule
_SLOPE_REACHES = 1, 4  # cells


@dataclass(frozen=True)
class Lesson:
    reading: Reading
    depth: Tensor  # [B, h, w] true, in the reading's unit; 0 where there is no surface

    @staticmethod
    @torch.no_grad()
    def of(known: Known, network: StereoNetwork) -> Lesson:
        """Every view twice: for a first look, and after the one that the network now takes."""
        capture = in_working_unit(known.capture)
        first = run_stages(capture.views, capture.points)
        looks = first, second_look(capture.views, first, network)
        parts = [part for look in looks for _, part in readings(look, capture.views.photos)]
        reading = Reading(
            torch.cat([p.nearness for p in parts]), torch.cat([p.cues for p in parts])
        )
        # Outlines have most to teach, and there interpolation would make depths up.
        size, depth = reading.nearness.shape[2:], known.truth.depth[:, None]
        nearest = F.interpolate(depth, size, mode="nearest-exact")[:, 0]
        smooth = known.truth.resampled(size[1], size[0]).depth
        depth = torch.where(smooth > 0, smooth, nearest) * capture.input_to_world.scale
        return Lesson(reading, depth.repeat(len(looks), 1, 1))

    @staticmethod
    def mixed(rooms: Sequence[Lesson], views: int, random: np.random.Generator) -> Lesson:
        """That many views of each room, with its colours swapped and its unit changed."""
        nearness, cues, depth = [], [], []
        for room in rooms:
            count = len(room.depth)
            step = max(1, count // views)
            some = slice(random.integers(max(1, count - step * (views - 1))), None, step)
            scale = float(np.exp(random.uniform(-0.2, 0.2)))
            nearness.append(room.reading.nearness[some][:views] / scale)
            cues.append(room.reading.cues[some][:views])
            depth.append(room.depth[some][:views] * scale)
        parts = [torch.cat(each) for each in (nearness, cues, depth)]
        parts[1][:, COLOUR] = parts[1][:, COLOUR].roll(int(random.integers(3)), dims=1)
        if random.random() < 0.5:
            parts = [part.flip(-1) for part in parts]
        return Lesson(Reading(*parts[:2]), parts[2])


def stereo_losses(answer: Judgement, depth: Tensor) -> dict[str, Tensor]:
    known = depth > 0
    truth = -depth.clamp(min=1e-3).log()
    error = answer.log_nearness - truth
    slopes = [
        _mean_error(
            error.narrow(axis, reach, length) - error.narrow(axis, 0, length),
            known.narrow(axis, reach, length) & known.narrow(axis, 0, length),
        )
        for reach in _SLOPE_REACHES
        for axis in (1, 2)
        for length in [error.shape[axis] - reach]
    ]
    right = known & (error.abs() < RIGHT)
    return {
        "nearness": _mean_error(error, known),
        "slope": torch.stack(slopes).mean(),
        "fits": _mean_error(answer.fits - truth[:, None], known[:, None]),
        "confidence": F.binary_cross_entropy_with_logits(answer.odds, right.float()),
    }


def _mean_error(differences: Tensor, counted: Tensor) -> Tensor:
    return (torch.log1p(differences.abs() / _TOLERANCE) * counted).mean()
