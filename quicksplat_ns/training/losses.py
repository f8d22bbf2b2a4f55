"""What the networks are trained to make small."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import DepthMaps, Views
from quicksplat_ns.priors.gradient import DISTORTION_WEIGHT
from quicksplat_ns.priors.scaffold import Scaffold
from quicksplat_ns.render import Rendering
from quicksplat_ns.render.exposure import appearance_loss
from quicksplat_ns.sparse.unet import Occupancy
from quicksplat_ns.training.surface import Surface

_TOLERANCE = 0.03  # errors count as log(1 + error / this), so that hopeless ones do not rule
_HOLE = math.log1p(0.4 / _TOLERANCE)  # a hole is as bad as a surface 40 cm off

WEIGHTS = {
    "occupancy": 4.0,
    "distance": 0.7,
    "normal": 0.7,
    "depth": 0.7,
    "median": 0.5,
    "colour": 2.0,
    "distortion": DISTORTION_WEIGHT,
    # Of the stereo network.
    "nearness": 1.0,
    "slope": 1.0,
    "blunders": 4.0,
    "fits": 0.3,
    "aligned": 0.1,
    "choices": 0.5,
    "confidence": 1.0,
}


def total(losses: dict[str, Tensor]) -> Tensor:
    return torch.stack([WEIGHTS[name] * loss for name, loss in losses.items()]).sum()


def means(steps: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Of each of the last step's losses, over the steps that have it."""
    return {name: torch.stack([s[name] for s in steps if name in s]).mean() for name in steps[-1]}


def voxel_losses(
    scaffold: Scaffold, occupancies: list[Occupancy], surface: Surface
) -> dict[str, Tensor]:
    """In 3D. Occupancy is not balanced by class: its odds must be honest to serve as opacity."""
    occupancy = [
        F.binary_cross_entropy_with_logits(
            level.logits, surface.holds(level.voxels, level.stride).float()
        )
        for level in occupancies
    ]
    points = scaffold.points
    nearest, normals = surface.nearest(points.detach())
    flatness = normals.norm(dim=1)
    distances = ((points - nearest) * F.normalize(normals, dim=1)).sum(1)
    count = flatness.sum().clamp(min=1)
    return {
        "occupancy": (torch.stack(occupancy).mean() + occupancy[-1]) / 2,
        "distance": (flatness * _error(distances)).sum() / count,
        "normal": (normals - flatness[:, None] * scaffold.normals)
        .square()
        .sum(1)
        .add(1e-3)
        .sqrt()
        .sum()
        / count,
    }


def rendering_losses(rendering: Rendering, views: Views, truth: DepthMaps) -> dict[str, Tensor]:
    alpha, median = rendering.alpha, rendering.median_depth
    depth = alpha * _error(rendering.depth - truth.depth) + (1 - alpha) * _HOLE
    return {
        "depth": torch.where(truth.depth > 0, depth, alpha * _HOLE).mean(),
        "median": (_error(median - truth.depth) * (median > 0) * truth.confidence).mean(),
        "colour": appearance_loss(rendering, views),
        "distortion": rendering.distortion.mean(),
    }


def _error(difference: Tensor) -> Tensor:
    return torch.log1p(difference.abs() / _TOLERANCE)
