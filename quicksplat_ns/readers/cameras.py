"""The one boundary between Nerfstudio's cameras (OpenGL axes, camera to world) and ours."""

import torch
from nerfstudio.cameras.cameras import Cameras as ParserCameras

from quicksplat_ns.capture import Cameras

FLIP_Y_AND_Z = (1.0, -1.0, -1.0)


def from_nerfstudio(cameras: ParserCameras) -> Cameras:
    """Pinholes [V], in the same frame, on a canvas that holds the largest."""
    poses = cameras.camera_to_worlds.float()
    return Cameras.from_poses(
        poses[:, :3, :3] * poses.new_tensor(FLIP_Y_AND_Z),
        poses[:, :3, 3],
        torch.cat([cameras.fx, cameras.fy, cameras.cx, cameras.cy], dim=1),
        int(cameras.width.max()),
        int(cameras.height.max()),
    )


def to_nerfstudio(cameras: Cameras) -> ParserCameras:
    rotations = cameras.rotations * cameras.intrinsics.new_tensor(FLIP_Y_AND_Z)
    poses = torch.cat([rotations, cameras.centres[:, :, None]], dim=2)
    fx, fy, cx, cy = cameras.intrinsics.split(1, dim=1)
    return ParserCameras(poses, fx, fy, cx, cy, cameras.width, cameras.height)
