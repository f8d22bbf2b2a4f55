"""Points like those of structure from motion: at corners in the photos, and nowhere else."""

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import Cameras, Points
from quicksplat_ns.rooms.flaws import REFERENCE_WIDTH, Flaws

MOST_POINTS = 15_000
MOST_CANDIDATES = 40_000
PAIRS_AT_ONCE = 4_000_000  # of a point and a view
LEAST_PARALLAX = 0.03  # in radians
MOST_PARALLAX = 0.5  # beyond this, a corner looks too different to be matched


def find_corners(photos: Tensor, flaws: Flaws) -> Tensor:
    """Each pixel's strength as a corner [V, H, W]: above 1 where a detector would fire, else 0."""
    grey = photos.sum(3, dtype=torch.float32)[:, None] / (3 * 255)
    grey = F.pad(grey, [1] * 4, mode="replicate")
    dx, dy = grey[..., 1:-1, 2:] - grey[..., 1:-1, :-2], grey[..., 2:, 1:-1] - grey[..., :-2, 1:-1]
    xx, yy, xy = F.avg_pool2d(torch.cat([dx * dx, dy * dy, dx * dy], 1), 3, 1, 1).unbind(1)
    weaker = (xx + yy) / 2 - torch.hypot((xx - yy) / 2, xy)
    strength = weaker / (0.022**2 + (2.2 * flaws.noise) ** 2)
    return strength * ((strength > 1) & (strength == F.max_pool2d(strength, 3, 1, 1)))


def triangulate(
    cameras: Cameras,
    photos: Tensor,
    corners: Tensor,
    depth: Tensor,
    flaws: Flaws,
    share: float,
    generator: torch.Generator,
) -> Points:
    """Points for a share of the corners that another view sees too.

    `depth` [V, H, W] is where things appear to be, so a mirror's points lie behind its glass.
    """

    def uniform(count: int) -> Tensor:
        return torch.rand(count, generator=generator, device=depth.device)

    found = (corners * depth).nonzero()
    # Strong corners are likelier to be matched.
    luck = uniform(len(found)) / (1 - 1 / corners[found.unbind(1)].sqrt()).clamp(min=1e-3)
    view, row, column = found[luck.argsort()[: min(int(share * len(found)), MOST_CANDIDATES)]].T
    intrinsics, z = cameras.intrinsics[view], depth[view, row, column][:, None]
    flat = (torch.stack([column, row], 1) + 0.5 - intrinsics[:, 2:]) / intrinsics[:, :2]
    rays = (cameras.rotations[view] * (F.pad(flat, (0, 1), value=1) * z)[:, None]).sum(2)
    points = cameras.centres[view] + rays

    chunk = PAIRS_AT_ONCE // len(cameras)
    pieces = zip(points.split(chunk), rays.split(chunk), strict=True)
    parallax = torch.cat([_parallax(cameras, depth, *piece) for piece in pieces])[:, None]

    error = flaws.point_error * max(depth.shape[1:]) / REFERENCE_WIDTH / intrinsics[:, :1]
    normal = torch.randn(len(points), 5, generator=generator, device=depth.device)
    along = error * normal[:, :1] / parallax.clamp(min=LEAST_PARALLAX)
    false = (uniform(len(points)) < flaws.outliers)[:, None]
    points = points + rays * torch.expm1(along + 0.3 * normal[:, 1:2] * false)
    points = points + 0.5 * error * z * normal[:, 2:]
    kept = (parallax[:, 0] > LEAST_PARALLAX).nonzero()[:MOST_POINTS, 0]
    return Points(points[kept], photos[view, row, column][kept] / 255)


def _parallax(cameras: Cameras, depth: Tensor, points: Tensor, rays: Tensor) -> Tensor:
    """The widest angle [N] between each point's first ray and that of a view which can match it."""
    pixels, z = cameras.project(points)
    x = pixels[..., 0].clamp(0, cameras.width - 1).long()
    y = pixels[..., 1].clamp(0, cameras.height - 1).long()
    there = depth.flatten(1).gather(1, y * cameras.width + x)
    seen = cameras.contains(pixels, z) & ((there - z).abs() < 0.02 * z)
    others = F.normalize(points - cameras.centres[:, None], dim=2)
    angles = (others - F.normalize(rays, dim=1)).norm(dim=2)
    return (angles * (seen & (angles < MOST_PARALLAX))).amax(0)
