"""What changes when a scene is larger than a room. For one room, nothing here has any effect."""

from dataclasses import replace

import torch
from torch import Tensor

from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.capture.frames import FARTHEST, TYPICAL_DEPTH
from quicksplat_ns.evidence.facts import SURE, Evidence
from quicksplat_ns.render import Disks

DISKS_A_ROOM = 400_000  # at most, as a rule
ROOM_RADIUS = 3 * TYPICAL_DEPTH  # one room's cameras are all this near to their middle
_SIGHT_GRID = 80  # depths along a map's longer edge that are looked at
_USUAL_SHARE = 0.95  # of a view's depths. The farthest of the rest are mostly mistakes.
_SIGHT_FACTOR, _SIGHT_MARGIN = 1.15, 0.6


def budget_for(disks: Disks, of_a_room: int) -> int:
    """A number of views that serves one room, grown with the surface that the disks cover."""
    return max(of_a_room, of_a_room * len(disks) // DISKS_A_ROOM)


def short_sighted(evidence: Evidence) -> Evidence:
    """In a building, the same with each camera limited to the depth that it sees to.

    Otherwise a view would draw, and vote on, every room behind the wall that it faces.
    """
    centres = evidence.views.cameras.centres
    if (centres - centres.mean(0)).norm(dim=1).max() < ROOM_RADIUS:
        return evidence
    far = _sight(evidence.fine)
    views = replace(evidence.views, cameras=replace(evidence.views.cameras, far=far))
    fine, coarse = (
        replace(maps, cameras=replace(maps.cameras, far=far))
        for maps in (evidence.fine, evidence.coarse)
    )
    return replace(evidence, views=views, fine=fine, coarse=coarse)


def _sight(maps: DepthMaps) -> Tensor:
    """A depth [V] beyond all that each view is sure of, and most of the rest."""
    maps = maps.thinned(_SIGHT_GRID)
    depth = torch.where(maps.depth > 0, maps.depth, torch.nan).flatten(1)
    usual = torch.cat([some.nanquantile(_USUAL_SHARE, 1) for some in depth.split(1024)])
    farthest = usual.nan_to_num(FARTHEST).maximum(maps.above(SURE).depth.amax((1, 2)))
    return (_SIGHT_FACTOR * farthest + _SIGHT_MARGIN).clamp(max=FARTHEST)
