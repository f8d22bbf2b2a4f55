"""Refinement that improves the surface: colour alone would bend it to explain gloss and noise."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.evidence.extent import budget_for
from quicksplat_ns.evidence.facts import SURE, Evidence
from quicksplat_ns.refine.descent import Schedule, descend
from quicksplat_ns.refine.flatness import Flatness
from quicksplat_ns.refine.patches import Patches
from quicksplat_ns.render import Disks, Rendering, render_depth
from quicksplat_ns.render.exposure import appearance_loss
from quicksplat_ns.render.losses import normal_consistency

SCHEDULE = Schedule(
    steps=160,
    views=10,
    position=4e-3,
    rotation=2e-3,
    log_scale=2e-2,
    opacity_logit=0.3,
    colour=1.5e-2,
    last_rate=0.1,
)
# The networks leave plain walls nearer to the truth than the photos can tell: those must not drift.
GENTLE = replace(SCHEDULE, steps=60, position=1e-3)
MOST_VIEWS = 128  # for each room
PIXELS = 320 * 240  # a view
_TOLERANCE = 0.02  # a depth error beyond this pulls less and less
_TRUST_POWER = 8  # of stereo's confidence: only the surest depth may overrule the start


@dataclass(frozen=True)
class Weights:
    """Of each term, against the photo loss."""

    start: float = 0.004  # depth stays where it began
    stereo: float = 0.015  # and near sure depth
    outline: float = 0.3  # holes neither open, nor close with whatever is beside them
    patches: float = 0.7
    normals: float = 0.05  # disks lie in the surface that they make
    turning: float = 0.3
    bending: float = 0.08


WEIGHTS = Weights()


def refine_anchored(
    disks: Disks, evidence: Evidence, seed: int, gently: bool = False
) -> Iterator[Disks]:
    rows = evidence.views.cameras.spread(budget_for(disks, MOST_VIEWS))
    chosen = torch.tensor(rows, device=disks.positions.device)
    views = evidence.views.shrunk_to(PIXELS)[chosen]
    cameras, grey = views.cameras, views.photos[..., 0].float()
    grey.add_(views.photos[..., 1]).add_(views.photos[..., 2]).div_(3 * 255)
    counted = torch.ones_like(grey, dtype=torch.bool) if views.masks is None else views.masks
    start = render_depth(disks, cameras)
    covered = counted & (start > 0)
    views = replace(views, masks=covered)
    flatness, patches = Flatness(grey, covered), Patches(grey, counted, cameras, start)

    def objective(rendering: Rendering, batch: Tensor) -> Tensor:
        some = views[batch]
        began = DepthMaps.certain(some.cameras, start[batch])
        stereo = evidence.fine[chosen[batch]].above(SURE).resampled(cameras.width, cameras.height)
        stereo = replace(stereo, confidence=stereo.confidence**_TRUST_POWER)
        return (
            appearance_loss(rendering, some)
            + WEIGHTS.start * _depth_loss(rendering.depth, began)
            + WEIGHTS.stereo * _depth_loss(rendering.depth, stereo)
            + WEIGHTS.outline * (rendering.alpha - began.confidence).abs().mean()
            + WEIGHTS.patches * patches.disagreement(rendering.depth, batch)
            + WEIGHTS.normals * normal_consistency(rendering, some.cameras)
            + WEIGHTS.turning * flatness.turning(rendering, batch)
            + WEIGHTS.bending * flatness.bending(rendering, batch)
        )

    return descend(disks, cameras, objective, GENTLE if gently else SCHEDULE, seed)


def _depth_loss(depth: Tensor, target: DepthMaps) -> Tensor:
    return (target.confidence * torch.log1p((depth - target.depth).abs() / _TOLERANCE)).mean()
