"""A textured box seen from inside, whose depth is known in closed form."""

import torch
from scipy.spatial.transform import Rotation

from quicksplat_ns.capture import Cameras, Points, Views

HALF_SIZE = torch.tensor([1.6, 1.0, 2.8])
NO_POINTS = Points(torch.zeros(0, 3), torch.zeros(0, 3))


def turns(vectors):
    return torch.from_numpy(Rotation.from_rotvec(vectors.numpy()).as_matrix()).float()


def box_cameras(count, width, height):
    """Each has a lens of its own, with its centre off the middle."""
    random = torch.Generator().manual_seed(1)
    centres = (torch.rand(count, 3, generator=random) - 0.5) * torch.tensor([1.2, 0.7, 0.4])
    rotations = turns(0.08 * torch.randn(count, 3, generator=random))
    lens = torch.tensor([0.8 * width, 0.8 * width, width / 2, height / 2])
    lenses = lens * (1 + 0.03 * torch.randn(count, 4, generator=random))
    return Cameras.from_poses(rotations, centres, lenses, width, height)


def box_depth(cameras):
    rays = cameras.rays() @ cameras.world_to_camera[:, None, :, :3]
    return ((HALF_SIZE * rays.sign() - cameras.centres[:, None, None]) / rays).abs().amin(-1)


def paint(points, finest):
    """Grey levels [..., 3] from waves of up to `finest` radians a unit."""
    random = torch.Generator().manual_seed(2)
    waves = (2 * torch.rand(3, 40, generator=random) - 1) * finest
    value = torch.sin(points @ waves + 6 * torch.rand(40, generator=random)).sum(-1, keepdim=True)
    return (128 + 9 * value).clamp(0, 255).round().byte().expand(*points.shape).contiguous()


def box_views(count=8, width=96, height=72):
    cameras = box_cameras(count, width, height)
    return Views(cameras, paint(cameras.unproject(box_depth(cameras)), width / 4))
