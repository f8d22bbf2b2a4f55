"""The images that the viewer, `ns-render` and `ns-eval` get of a scene."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache

import torch
import torch.nn.functional as F
from nerfstudio.data.scene_box import OrientedBox
from torch import Tensor

from quicksplat_ns.capture import Cameras, Similarity
from quicksplat_ns.mesh.coverage import SUPPORT_SCALE, support_colours
from quicksplat_ns.render import Disks, render

SHADES = 256  # in the table of support's colours


@dataclass(frozen=True)
class Look:
    """What to draw. The viewer's controls narrow it."""

    extras: Collection[str] = ("normals", "support")  # those not named here are left black
    below: float = math.inf  # the height, in the working frame, from which all is cut away
    box: OrientedBox | None = None  # in the parser's frame; all outside it is cut away

    @property
    def cuts(self) -> bool:
        return self.box is not None or self.below < math.inf

    def keeps(self, points: Tensor, to_parser: Similarity) -> Tensor:
        """Which points [N, 3] of the working frame are not cut away: [N]."""
        kept = points[:, 2] < self.below
        if self.box is not None:
            kept &= in_box(to_parser.apply(points), self.box)
        return kept

    def cut(self, disks: Disks, to_parser: Similarity) -> Disks:
        """Clears the others: taking them out would make the host wait for the device."""
        if not self.cuts:
            return disks
        return replace(disks, opacities=disks.opacities * self.keeps(disks.positions, to_parser))


def in_box(points: Tensor, box: OrientedBox) -> Tensor:
    """As `box.within`, which warns, and inverts a matrix on the device."""
    return (((points - box.T.to(points)) @ box.R.to(points)).abs() < box.S.to(points) / 2).all(1)


def draw(
    disks: Disks,
    support: Tensor,
    to_parser: Similarity,
    camera: Cameras,
    look: Look,
    background: Tensor,
) -> dict[str, Tensor]:
    """Images [H, W, C] of disks in the working frame. All else is in the parser's."""
    disks, placed = look.cut(disks, to_parser), camera.moved(to_parser.inverse())
    rendering = render(disks, placed)
    alpha = rendering.alpha[0, :, :, None]
    behind = (1 - alpha) * background.to(alpha)
    depth = rendering.median_depth[0, :, :, None] * to_parser.scale
    black = alpha.new_zeros(3).expand_as(behind)
    images = {
        "rgb": (rendering.colour[0] + behind).clamp_(0, 1),
        # The viewer hides whatever is behind this, so a pixel with no surface must be far.
        "depth": torch.where(depth > 0, depth, depth.max().clamp(min=1)),
        "normals": black,
        "accumulation": alpha,
        "support": black,
    }
    if "normals" in look.extras:
        normals = F.normalize(rendering.normals[0], dim=-1) @ camera.rotations[0].T
        images["normals"] = (normals + 1) / 2 * alpha
    if "support" in look.extras:
        shades = (support * (SHADES / max(SUPPORT_SCALE))).long().clamp(0, SHADES)
        painted = replace(disks, colours=_palette(support.device)[shades])
        images["support"] = (render(painted, placed).colour[0] + behind).clamp_(0, 1)
    return images


@cache
def _palette(device: torch.device) -> Tensor:
    return (support_colours(torch.linspace(0, max(SUPPORT_SCALE), SHADES + 1)) / 255).to(device)
