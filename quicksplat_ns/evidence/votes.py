"""Any point can ask the depth maps and photos about itself."""

from __future__ import annotations

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from quicksplat_ns import backend
from quicksplat_ns.capture import DepthMaps

# The weight of a pixel with no depth, so that a point on a plain wall still gets a colour.
DOUBTFUL_WEIGHT = 0.02
_SUMS = 14  # the kernels write one row for each number in Votes, in the order of its fields


@dataclass(frozen=True)
class Votes:
    """Sums over the views that have a point in their frustum, float32 and [N] unless stated.

    Each view gives the depth and the confidence c of the pixel that the point falls in. The gap is
    that depth less the point's, in units of the reach: positive in front of the surface. The view's
    weight w is c if the point is near, plus DOUBTFUL_WEIGHT * (1 - c).
    """

    seen: Tensor  # 1
    free: Tensor  # c where gap > 1
    hidden: Tensor  # c where gap < -1
    near: Tensor  # c elsewhere
    gap: Tensor  # c * gap where near
    gap_squared: Tensor  # c * gap^2 where near
    direction: Tensor  # [N, 3] w * the unit vector from the point to the camera
    colour_weight: Tensor  # w; like the two below, zero without photos
    colour: Tensor  # [N, 3] w * rgb, in 0..1
    colour_squared: Tensor  # w * |rgb|^2

    @property
    def weight(self) -> Tensor:
        """The sum of w, with or without photos."""
        return self.near + DOUBTFUL_WEIGHT * (self.seen - self.free - self.hidden - self.near)

    @property
    def mean_colour(self) -> Tensor:
        """[N, 3] in 0..1, and black where no photo shows the point."""
        return self.colour / self.colour_weight[:, None].clamp(min=1e-6)

    def __add__(self, other: Votes) -> Votes:
        """The votes of two sets of views on the same points."""
        return Votes(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


def ask(points: Tensor, maps: DepthMaps, reach: float, photos: Tensor | None = None) -> Votes:
    """The views' votes on points [N, 3], without gradients. Faster if neighbours are adjacent.

    A point is near a surface when their z-depths differ by at most `reach`. The photos,
    [V, h, w, 3] uint8, have the maps' fields of view at any resolution.
    """
    if photos is not None and len(photos) != len(maps):
        raise ValueError(f"{len(photos)} photos for {len(maps)} depth maps")
    sums = torch.empty(_SUMS, len(points), dtype=torch.float32, device=points.device)
    if len(points):
        cameras = maps.cameras
        inputs = points, cameras.world_to_camera, cameras.intrinsics, cameras.depth_limits
        backend.kernels("quicksplat_ns.evidence.votes", points.device).sum_votes(
            *(x.detach().float().contiguous() for x in (*inputs, maps.depth, maps.confidence)),
            None if photos is None else photos.contiguous(),
            float(reach),
            DOUBTFUL_WEIGHT,
            sums,
        )
    seen, free, hidden, near, gap, gap_squared = sums[:6]
    return Votes(
        seen, free, hidden, near, gap, gap_squared, sums[6:9].T, sums[9], sums[10:13].T, sums[13]
    )
