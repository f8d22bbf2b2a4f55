"""What the stereo network learns from: a few views from each of many rooms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.utils.data import DataLoader, Dataset

from quicksplat_ns.reconstruct import in_working_unit
from quicksplat_ns.stereo.depth import run_stages, second_look
from quicksplat_ns.stereo.layout import THROUGH
from quicksplat_ns.stereo.learned import readings
from quicksplat_ns.stereo.network import COLOUR, LAYOUT, Reading, StereoNetwork
from quicksplat_ns.training.sources import Known, Source

_VIEWS = 12  # that are kept of a look
_PLAIN = 0.05  # a view is kept by the share of it that passes through a plane, plus this


@dataclass(frozen=True)
class Lesson:
    reading: Reading
    depth: Tensor  # [B, h, w] true, in the reading's unit; 0 where there is no surface

    @staticmethod
    @torch.no_grad()
    def of(known: Known, network: StereoNetwork, random: np.random.Generator) -> Lesson:
        """Some views for a first look, and some after the one that the network now takes.

        Those of doorways and mirrors are favoured. The truth has no say in that, or the network
        would learn wrong odds.
        """
        capture = in_working_unit(known.capture)
        first = run_stages(capture.views, capture.points)
        # Outlines have most to teach, and there interpolation would make depths up.
        size = first.coarse.nearness.shape[1:]
        nearest = F.interpolate(known.truth.depth[:, None], size, mode="nearest-exact")[:, 0]
        smooth = known.truth.resampled(size[1], size[0]).depth
        depth = torch.where(smooth > 0, smooth, nearest) * capture.input_to_world.scale

        kept = []
        for look in first, second_look(capture.views, first, network):
            parts = readings(look, capture.views.photos)
            every = Lesson.joined([Lesson(reading, depth[some]) for some, reading in parts])
            odds = every.reading.cues[:, LAYOUT][:, THROUGH].double().mean((1, 2)).cpu() + _PLAIN
            count = min(_VIEWS, len(odds))
            kept.append(every[random.choice(len(odds), count, False, odds / odds.sum()).tolist()])
        return Lesson.joined(kept)

    @staticmethod
    def joined(lessons: Sequence[Lesson]) -> Lesson:
        parts = zip(*(each._parts for each in lessons), strict=True)
        return Lesson._from(*map(torch.cat, parts))

    @staticmethod
    def mixed(rooms: Sequence[Lesson], views: int, random: np.random.Generator) -> Lesson:
        """That many views of each room, with their colours swapped and their unit changed."""
        picked = []
        for room in rooms:
            step = max(1, len(room.depth) // views)
            first = int(random.integers(step))
            picked.append(room[first : first + step * views : step])
        nearness, cues, rays, depth = Lesson.joined(picked)._parts
        scales = depth.new_tensor(np.exp(random.uniform(-0.2, 0.2, (len(depth), 1, 1))))
        cues[:, COLOUR] = cues[:, COLOUR].roll(int(random.integers(3)), dims=1)
        parts = [nearness / scales[:, None], cues, rays, depth * scales]
        return Lesson._from(
            *([part.flip(-1) for part in parts] if random.random() < 0.5 else parts)
        )

    def __getitem__(self, views: slice | list[int]) -> Lesson:
        return Lesson._from(*(part[views] for part in self._parts))

    def to(self, device: torch.device | str) -> Lesson:
        return Lesson._from(*(part.to(device) for part in self._parts))

    @property
    def _parts(self) -> tuple[Tensor, ...]:
        return self.reading.nearness, self.reading.cues, self.reading.rays, self.depth

    @staticmethod
    def _from(nearness: Tensor, cues: Tensor, rays: Tensor, depth: Tensor) -> Lesson:
        return Lesson(Reading(nearness, cues, rays), depth)


def lessons(
    source: Source, network: StereoNetwork, workers: int, random: np.random.Generator
) -> Iterator[Lesson]:
    """Without end, from the network's latest weights. Python bounds the making of one, so several
    processes share the device."""

    def orders() -> Iterator[tuple[int, Tensor]]:
        while True:
            yield (
                int(random.integers(2**63)),
                parameters_to_vector(network.parameters()).detach().cpu(),
            )

    loader = DataLoader(
        _Maker(source, network.widths),
        batch_size=None,
        sampler=orders(),
        num_workers=workers,
        multiprocessing_context="spawn" if workers else None,
    )
    return (lesson.to(source.device) for lesson in loader)


class _Maker(Dataset[Lesson]):
    def __init__(self, source: Source, widths: Sequence[int]) -> None:
        self.source, self.widths = source, widths
        self.gpu = torch.cuda.current_device() if source.device.type == "cuda" else -1

    def __getitem__(self, order: tuple[int, Tensor]) -> Lesson:
        random, network = np.random.default_rng(order[0]), StereoNetwork(self.widths)
        vector_to_parameters(order[1], network.parameters())
        with torch.cuda.device(self.gpu):
            return Lesson.of(self.source(random), network.to(self.source.device), random).to("cpu")
