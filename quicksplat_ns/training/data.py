"""Training examples: rooms measured by the product's own stereo, varied at each draw."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from quicksplat_ns.capture import DepthMaps, Points, Similarity, Views
from quicksplat_ns.capture.frames import FARTHEST
from quicksplat_ns.evidence.facts import Evidence
from quicksplat_ns.priors import gradient
from quicksplat_ns.reconstruct import in_working_unit, measure
from quicksplat_ns.stereo import StereoNetwork
from quicksplat_ns.training.sources import Known
from quicksplat_ns.training.surface import Surface

_STOREY = 60.0  # between rooms that train together. Cameras seldom look straight up or down.
_FEWEST_VIEWS = 10


@dataclass(frozen=True)
class Example:
    """Evidence and truth, view for view, in the working frame."""

    evidence: Evidence
    truth: DepthMaps
    normals: Tensor  # [V, H, W, 3] float16, at the truth's pixels, in each camera's frame

    @staticmethod
    @torch.no_grad()
    def of(known: Known, network: StereoNetwork | None) -> Example:
        capture, evidence = measure(in_working_unit(known.capture), network=network)
        evidence = replace(evidence, views=evidence.views.shrunk_to(gradient.PIXELS))

        side = known.truth.cameras.width // 2
        truth = known.truth.thinned(side).moved(capture.input_to_world).within(FARTHEST)
        normals = known.normals[known.truth.thinning(side)].flatten(1, 2)
        normals = (normals @ known.truth.cameras.rotations).view(*truth.depth.shape, 3)
        return Example(evidence, truth, normals.half())

    def varied(self, random: np.random.Generator, storey: int = 0) -> Example:
        """Some of the views, in another frame, and at times without stereo or without points."""
        evidence, count = self.evidence, len(self.truth)
        kept = (
            count
            if random.random() < 0.35
            else random.integers(min(_FEWEST_VIEWS, count), count + 1)
        )
        first = random.integers(count - kept + 1)
        some = slice(first, first + kept)

        lacking = random.choice(["nothing", "stereo", "points"], p=[0.75, 0.15, 0.1])
        # Only stereo can level a room well.
        move = _random_frame(random, tilt=6.0 if lacking == "stereo" else 0.7)
        move = Similarity.of(shift=np.array([0, 0, storey * _STOREY])) @ move
        views = evidence.views[some]
        views = replace(views, cameras=views.cameras.moved(move))
        keep = slice(0 if lacking == "points" else None)
        points = Points(move.apply(evidence.points.positions[keep]), evidence.points.colours[keep])
        fine, coarse = evidence.fine[some].moved(move), evidence.coarse[some].moved(move)
        if lacking == "stereo":
            fine, coarse = fine.above(1), coarse.above(1)
        truth = self.truth[some].moved(move)
        return Example(Evidence(views, fine, coarse, points), truth, self.normals[some])

    @staticmethod
    def together(rooms: Sequence[Example]) -> Example:
        """Rooms on different storeys as one scene, so that a batch needs no more launches."""
        return _concatenated(rooms)

    def surface(self) -> Surface:
        cameras, hit = self.truth.cameras, self.truth.depth > 0
        normals = self.normals.flatten(1, 2).float() @ cameras.world_to_camera[:, :, :3]
        samples = torch.cat(
            [cameras.unproject(self.truth.depth), normals.view_as(self.normals)], -1
        )
        return Surface(*samples[hit].split(3, dim=1))

    def targets(self, chosen: Tensor) -> tuple[Views, DepthMaps]:
        """Those photos at their true cameras, and their true depth on the same pixels."""
        views, truth = self.evidence.views[chosen], self.truth[chosen]
        views = views.resized(truth.cameras.width, truth.cameras.height)
        return replace(views, cameras=truth.cameras), truth


def _concatenated(parts: Sequence[Any]) -> Any:
    """Dataclasses whose tensors all run over views or points, joined; their sizes must agree."""
    first = parts[0]
    if is_dataclass(first) and not isinstance(first, type):
        names = [field.name for field in fields(first)]
        return type(first)(*(_concatenated([getattr(p, name) for p in parts]) for name in names))
    return torch.cat(list(parts)) if isinstance(first, Tensor) else first


def _random_frame(random: np.random.Generator, tilt: float) -> Similarity:
    """As a real working frame may be: its unit, up and wall directions are all estimates."""
    yaw = 90 * random.integers(4) + (
        random.normal() if random.random() < 0.7 else 90 * random.random()
    )
    turn = Rotation.from_euler("zxy", [yaw, *random.normal(0, tilt, 2)], degrees=True)
    scale = float(np.exp(random.uniform(-0.35, 0.2)))
    return Similarity.of(turn.as_matrix(), scale, random.uniform(-1, 1, 3))
