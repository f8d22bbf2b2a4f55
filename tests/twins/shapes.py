"""Cameras, and the depth maps of simple shapes in closed form."""

import torch
import torch.nn.functional as F

from quicksplat_ns.capture import Cameras


def looking(eyes, targets, width=64, height=48, focal=50.0):
    """Cameras with +z up, oblong pixels and a principal point off the centre."""
    eyes = torch.as_tensor(eyes, dtype=torch.float32)
    forward = F.normalize(torch.as_tensor(targets) - eyes, dim=-1)
    right = F.normalize(torch.linalg.cross(forward, torch.tensor([[0.0, 0, 1]])), dim=-1)
    rotations = torch.stack([right, torch.linalg.cross(forward, right), forward], dim=-1)
    lens = torch.tensor([focal, 1.05 * focal, width / 2 + 1.3, height / 2 - 0.8])
    return Cameras.from_poses(rotations, eyes, lens.repeat(len(eyes), 1), width, height)


def world_rays(cameras):
    """Origins [V, 1, 1, 3], and directions [V, H, W, 3] of unit z-depth."""
    directions = torch.einsum("vij,vhwj->vhwi", cameras.rotations, cameras.rays())
    return cameras.centres[:, None, None], directions


def plane_depth(cameras, normal, offset, far=20.0):
    """Of the plane normal . x = offset."""
    origins, directions = world_rays(cameras)
    normal = torch.as_tensor(normal, dtype=torch.float32)
    depth = (offset - origins @ normal) / (directions @ normal)
    return torch.where((depth > 0) & (depth < far), depth, 0)


def sphere_depth(cameras, centre, radius):
    origins, directions = world_rays(cameras)
    origins = origins - torch.as_tensor(centre)
    a, b = directions.square().sum(-1), (origins * directions).sum(-1)
    depth = (-b - (b * b - a * (origins.square().sum(-1) - radius**2)).sqrt()) / a
    return torch.where(depth > 0, depth, 0)


def box_depth(cameras, low, high):
    """From inside or outside."""
    origins, directions = world_rays(cameras)
    planes = torch.stack([(torch.as_tensor(side) - origins) / directions for side in (low, high)])
    enter, leave = planes.amin(0).amax(-1), planes.amax(0).amin(-1)
    return torch.where(enter < leave, torch.where(enter > 0, enter, leave), 0).clamp(min=0)


def nearest(first, second):
    """The depth of two shapes together."""
    return torch.where((first > 0) & ((first < second) | (second == 0)), first, second)
