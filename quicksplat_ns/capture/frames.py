"""The working frame: +z up, walls along the axes, and a unit that comes near a metre in a room."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture.cameras import Cameras
from quicksplat_ns.capture.similarity import Similarity
from quicksplat_ns.capture.views import DepthMaps

TYPICAL_DEPTH = 2.5  # in the working unit
FARTHEST = 8 * TYPICAL_DEPTH  # beyond this a pixel is wider than a voxel, and is left out

_TOLERANCES = (12, 12, 8, 8, 5, 5, 3, 3, 3)  # degrees, narrowing as up improves
_CAMERA_WEIGHT = 1e-3  # of all the surfaces together: decides only what they leave open
_STEADIER = 0.1  # how much longer the mean of the cameras' x axes is than that of their y axes
_MOST_CLIMB = 0.5  # of the cameras' spread
_RAISED = 0.17  # the sine of the cameras' mean pitch. Level ones can see ceiling and no floor.
_ALL_CEILING, _SOME_CEILING = 10, 0.03  # times what faces up; of all the surfaces
_MOST_MAPS = 400
_NORMAL_GRID = 40  # normals across a map. Wide steps average the noise of stereo out.
_GUESSES, _GUESS_NORMALS, _GUESS_TOLERANCE = 3000, 3000, 10  # over the sphere; a sample; degrees


def sized(cameras: Cameras, scale: float) -> Similarity:
    """To a frame centred on the cameras, in which lengths are `scale` times as large."""
    centre = cameras.centres.double().mean(0).cpu().numpy()
    return Similarity.of(scale=scale, shift=-scale * centre)


def levelled(maps: DepthMaps) -> Similarity:
    """The rotation that makes floors level and walls plumb, and turns the main walls onto the axes.

    People tilt their cameras, so the cameras decide only what the surfaces leave open.
    """
    normals, weights = _surface_normals(maps[:: len(maps) // _MOST_MAPS + 1])
    right, down, ahead = maps.cameras.rotations.double().cpu().unbind(-1)
    if sideways := _on_their_side(right, down, maps.cameras.centres.double().cpu()):
        right, down = down, right
    held_up = F.normalize(-down.mean(0), dim=0)
    up = _rough_up(normals, weights, right, held_up, maps.depth.device)
    for degrees in _TOLERANCES:
        tolerance = math.sin(math.radians(degrees))
        rise = (normals @ up).square()
        wall = weights * torch.exp(-rise / tolerance**2)
        floor = weights * torch.exp(-(1 - rise) / tolerance**2)
        # Up is the direction most across the walls' normals, and most along the floors'.
        cost = (normals.T * (wall - floor)) @ normals - _CAMERA_WEIGHT * held_up.outer(held_up)
        up = torch.linalg.eigh(cost).eigenvectors[:, 0]
        up = up * (up @ held_up).sign()
    # People photograph more floor than ceiling, and phones also store photos upside down.
    floors, ceilings = (floor @ (side * normals @ up).clamp(min=0) for side in (1, -1))
    only_up = ahead.mean(0) @ up > _RAISED and ceilings > _ALL_CEILING * floors + _SOME_CEILING
    if only_up or (sideways and ceilings > floors):
        up = -up

    across = right[(right @ up).abs().argmin()]
    y = F.normalize(torch.linalg.cross(up, across), dim=0)
    x = torch.linalg.cross(y, up)
    yaw = _wall_yaw(torch.atan2(normals @ y, normals @ x), wall)
    x, y = x * math.cos(yaw) + y * math.sin(yaw), y * math.cos(yaw) - x * math.sin(yaw)
    return Similarity.of(rotation=np.stack([x.numpy(), y.numpy(), up.numpy()]))


def _on_their_side(right: Tensor, down: Tensor, centres: Tensor) -> bool:
    """Phones store upright photos so. People turn about the vertical, and hardly move along it."""
    steady, offsets = right.mean(0), centres - centres.mean(0)
    level = (offsets @ F.normalize(steady, dim=0)).norm() <= _MOST_CLIMB * offsets.norm()
    return bool(level and steady.norm() > down.mean(0).norm() + _STEADIER)


def _rough_up(
    normals: Tensor, weights: Tensor, right: Tensor, held_up: Tensor, device: torch.device
) -> Tensor:
    """The direction that best explains the surfaces as floors and walls, of many that are tried.

    Cameras are rolled far less than they are pitched, and see more floor than ceiling.
    """
    turns = torch.arange(_GUESSES, dtype=torch.float64) + 0.5
    z, angles = 1 - 2 * turns / _GUESSES, turns * math.pi * (3 - 5**0.5)
    across = (1 - z * z).sqrt()
    guesses = torch.stack([across * angles.cos(), across * angles.sin(), z], dim=1)
    guesses = guesses[guesses @ held_up > 0.25]

    step = max(1, len(normals) // _GUESS_NORMALS)
    rise = guesses.to(device) @ normals[::step].to(device).T
    width = math.sin(math.radians(_GUESS_TOLERANCE)) ** 2
    level = torch.exp(-(1 - rise.square()) / width) * torch.where(rise > 0, 1.0, 0.5)
    fits = level + 0.5 * torch.exp(-rise.square() / width)
    explained = (fits @ weights[::step].to(device)).cpu() * step
    roll = (guesses @ right.T).square().mean(1)
    return guesses[(explained - roll + 0.3 * (guesses @ held_up)).argmax()]


def _wall_yaw(angles: Tensor, weights: Tensor) -> float:
    """The commonest of angles [N], counting those a right angle apart as one."""
    turns = torch.polar(weights, 4 * angles)
    yaw = turns.sum().angle()
    for sharpness in (2, 5, 12, 30):
        yaw = (turns * torch.exp(sharpness * (torch.cos(4 * angles - yaw) - 1))).sum().angle()
    return float(yaw) / 4


def _surface_normals(maps: DepthMaps) -> tuple[Tensor, Tensor]:
    """Normals [N, 3] towards the cameras, and weights [N] that sum to 1 at most, on the host."""
    coarse = maps.thinned(_NORMAL_GRID)
    points = coarse.cameras.unproject(coarse.depth)
    across = points[:, 1:-1, 2:] - points[:, 1:-1, :-2]
    along = points[:, 2:, 1:-1] - points[:, :-2, 1:-1]
    normals = F.normalize(torch.linalg.cross(along, across), dim=-1)
    sure = coarse.confidence
    around = [sure[:, 1:-1, 2:], sure[:, 1:-1, :-2], sure[:, 2:, 1:-1], sure[:, :-2, 1:-1]]
    weights = torch.stack(around).amin(0).square()
    keep = weights > 0.01
    weights = weights[keep].double().cpu()
    return normals[keep].double().cpu(), weights / weights.sum().clamp(min=1)
