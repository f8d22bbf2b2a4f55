"""Refinement that keeps the surface: colour alone would bend it to explain gloss and noise."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.evidence.facts import Evidence
from quicksplat_ns.refine.descent import Schedule, descend
from quicksplat_ns.render import Disks, render, render_depth
from quicksplat_ns.render.exposure import appearance_loss
from quicksplat_ns.render.losses import normal_consistency

SCHEDULE = Schedule(
    steps=200,
    views=6,
    position=5e-4,
    rotation=3e-3,
    log_scale=1e-2,
    opacity_logit=5e-2,
    colour=1e-2,
    last_rate=0.1,
)
_SIDE = 320  # pixels along a view's longer edge, about
_TOLERANCE = 0.02  # a depth error beyond this pulls less and less


@dataclass(frozen=True)
class Weights:
    """Of each term, against the photo loss."""

    start: float = 0.02
    stereo: float = 0.05
    normals: float = 0.05


WEIGHTS = Weights()


def refine_anchored(disks: Disks, evidence: Evidence, seed: int) -> Iterator[Disks]:
    """Fits the photos, with each view's depth held to where it started and to sure stereo."""
    views = evidence.views.shrunk_to(_SIDE * _SIDE * 3 // 4)
    cameras = views.cameras
    stereo = evidence.sure.resampled(cameras.width, cameras.height)
    start = DepthMaps.certain(cameras, render_depth(disks, cameras))

    def objective(disks: Disks, batch: Tensor) -> Tensor:
        some = views[batch]
        rendering = render(disks, some.cameras)
        return (
            appearance_loss(rendering, some)
            + WEIGHTS.start * _depth_loss(rendering.depth, start[batch])
            + WEIGHTS.stereo * _depth_loss(rendering.depth, stereo[batch])
            + WEIGHTS.normals * normal_consistency(rendering, some.cameras)
        )

    return descend(disks, objective, len(views), SCHEDULE, seed)


def _depth_loss(depth: Tensor, target: DepthMaps) -> Tensor:
    return (target.confidence * torch.log1p((depth - target.depth).abs() / _TOLERANCE)).mean()
