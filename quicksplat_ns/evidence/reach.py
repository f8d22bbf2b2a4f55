"""How far from the cameras a surface is built. Outdoors, the ground would run to the horizon."""

import torch
from torch import Tensor

from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.capture.frames import FARTHEST, TYPICAL_DEPTH
from quicksplat_ns.sparse import Voxels

PATCH = 0.64  # the networks fill a cell of this size from a single measurement
NEAR = 2  # typical depths
FAR_PATCHES = 400  # as many as a room has


def within_reach(points: Tensor, maps: DepthMaps) -> Tensor:
    """Which points [N, 3] are near a camera, or in the nearest patches of those beyond: [N]."""
    depth = maps.thinned(16).within(FARTHEST).depth
    typical = max(TYPICAL_DEPTH, float(depth[depth > 0].median()))  # the first, if that is NaN
    patches, rows = Voxels.around(points, PATCH)
    distances = torch.cdist(patches.centres(PATCH), maps.cameras.centres).amin(1)
    ranks = distances.argsort().argsort()
    return (ranks < (distances < NEAR * typical).sum() + FAR_PATCHES)[rows]
