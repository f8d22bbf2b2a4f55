"""What the points from structure from motion say of each view's depth."""

import torch
from torch import Tensor

from quicksplat_ns.capture import Cameras, Points

GRID = (16, 12)
MOST_POINTS = 20_000


def nearest_points(cameras: Cameras, points: Points) -> Tensor:
    """Nearness [V, 12, 16] of the nearest point in each part of each photo; 0 where there is none.

    The parts are large so that most points behind a surface are hidden by one on it.
    """
    grid = cameras.resized(*GRID)
    pixels, depth = grid.project(points.positions[:: len(points) // MOST_POINTS + 1])
    seen = grid.contains(pixels, depth)
    column, row = torch.where(seen[..., None], pixels, 0).long().unbind(-1)
    nearness = depth.new_zeros(len(cameras), GRID[0] * GRID[1])
    nearness.scatter_reduce_(1, row * GRID[0] + column, torch.where(seen, 1 / depth, 0), "amax")
    return nearness.view(-1, GRID[1], GRID[0])
