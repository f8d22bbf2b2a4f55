"""Refinement as QuickSplat publishes it: colour alone, one view a step."""

from collections.abc import Iterator

from torch import Tensor

from quicksplat_ns.evidence.facts import Evidence
from quicksplat_ns.refine.descent import Schedule, descend
from quicksplat_ns.render import Disks, Rendering
from quicksplat_ns.render.losses import photo_loss

SCHEDULE = Schedule(
    steps=2000,
    views=1,
    position=1.6e-4,
    rotation=1e-3,
    log_scale=5e-3,
    opacity_logit=5e-2,
    colour=2.5e-3 * 0.2821,  # the paper's rate is for the first spherical harmonic
)


def refine_published(disks: Disks, evidence: Evidence, seed: int) -> Iterator[Disks]:
    def objective(rendering: Rendering, batch: Tensor) -> Tensor:
        views = evidence.views[batch]
        on_white = rendering.colour + (1 - rendering.alpha[..., None])
        return photo_loss(on_white, views.photos / 255, views.masks)

    return descend(disks, evidence.views.cameras, objective, SCHEDULE, seed)
