"""Pinhole cameras. Axes are OpenCV's (x right, y down, z forward); pixel centres lie at +0.5."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from quicksplat_ns.capture.similarity import Similarity

Index = Tensor | slice | list[int]
PROBES, PROBE_SIDE = 32, 160  # views, and pixels along their longer side


@dataclass(frozen=True)
class Cameras:
    """V cameras that share one image size."""

    world_to_camera: Tensor  # [V, 3, 4] float32, rigid
    intrinsics: Tensor  # [V, 4] float32: fx, fy, cx, cy in pixels
    width: int
    height: int
    far: Tensor | None = None  # [V] float32: each renders, and votes on, nothing deeper

    @staticmethod
    def from_poses(
        rotations: Tensor, centres: Tensor, intrinsics: Tensor, width: int, height: int
    ) -> Cameras:
        """From camera-to-world rotations [V, 3, 3] and camera positions [V, 3]."""
        inverse = rotations.transpose(1, 2)
        world_to_camera = torch.cat([inverse, -inverse @ centres[:, :, None]], dim=2)
        return Cameras(world_to_camera.float(), intrinsics.float(), width, height)

    def __len__(self) -> int:
        return len(self.intrinsics)

    def __getitem__(self, index: Index) -> Cameras:
        poses, intrinsics = self.world_to_camera[index], self.intrinsics[index]
        far = None if self.far is None else self.far[index]
        return Cameras(poses, intrinsics, self.width, self.height, far)

    @property
    def device(self) -> torch.device:
        return self.intrinsics.device

    @property
    def rotations(self) -> Tensor:
        """Camera-to-world rotations [V, 3, 3]: the columns are right, down and forward."""
        return self.world_to_camera[:, :, :3].transpose(1, 2)

    @property
    def centres(self) -> Tensor:
        """Positions in the world [V, 3]."""
        return -(self.rotations @ self.world_to_camera[:, :, 3:])[:, :, 0]

    @property
    def places(self) -> Tensor:
        """[V, 6]: the centre, and a point a unit ahead, which moves also when a camera turns."""
        return torch.cat([self.centres, self.centres + self.rotations[:, :, 2]], dim=1)

    @property
    def depth_limits(self) -> Tensor:
        """`far` [V] as kernels take it: infinite if there is none."""
        if self.far is None:
            return self.intrinsics.new_full((len(self),), torch.inf)
        return self.far.contiguous()

    def to(self, device: torch.device | str) -> Cameras:
        poses, intrinsics = self.world_to_camera.to(device), self.intrinsics.to(device)
        far = None if self.far is None else self.far.to(device)
        return Cameras(poses, intrinsics, self.width, self.height, far)

    def resized(self, width: int, height: int) -> Cameras:
        """The same fields of view on another pixel grid."""
        intrinsics = self.intrinsics * (width / self.width)
        intrinsics[:, 1::2] = self.intrinsics[:, 1::2] * (height / self.height)
        return replace(self, intrinsics=intrinsics, width=width, height=height)

    def moved(self, old_to_new: Similarity) -> Cameras:
        """The same cameras in another frame. Depths scale with it."""
        rotations = old_to_new.turn(self.world_to_camera[:, :, :3]).transpose(1, 2)
        centres = old_to_new.apply(self.centres)
        moved = Cameras.from_poses(rotations, centres, self.intrinsics, self.width, self.height)
        return replace(moved, far=None if self.far is None else self.far * old_to_new.scale)

    def spread(self, count: int) -> list[int]:
        """Up to `count` cameras, each the farthest from those before it in place and direction."""
        if len(self) <= count:
            return list(range(len(self)))
        places = self.places.cpu()
        chosen, distance = [0], torch.full((len(self),), torch.inf)
        while len(chosen) < count:
            distance = distance.minimum((places - places[chosen[-1]]).norm(dim=1))
            distance[chosen[-1]] = -1
            chosen.append(int(distance.argmax()))
        return sorted(chosen)

    def probes(self) -> Cameras:
        """A few small views that sample what all of these see."""
        shrink = min(1, PROBE_SIDE / max(self.width, self.height))
        size = (max(1, round(shrink * side)) for side in (self.width, self.height))
        return self[self.spread(PROBES)].resized(*size)

    def rays(self) -> Tensor:
        """Each pixel's ray in its camera's frame, with z = 1: [V, H, W, 3]."""
        fx, fy, cx, cy = self.intrinsics.T[:, :, None, None]
        x = (torch.arange(self.width, device=self.device) + 0.5 - cx) / fx
        y = (torch.arange(self.height, device=self.device)[:, None] + 0.5 - cy) / fy
        return torch.stack(torch.broadcast_tensors(x, y, torch.ones_like(fx)), dim=-1)

    def unproject(self, depth: Tensor) -> Tensor:
        """World points [V, H, W, 3] of z-depths [V, H, W]."""
        local = (self.rays() * depth[..., None]).flatten(1, 2)
        world = local @ self.world_to_camera[:, :, :3] + self.centres[:, None]
        return world.view(*depth.shape, 3)

    def project(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Pixel coordinates [V, N, 2] and z-depths [V, N] of world points [N, 3] or [V, N, 3]."""
        local = points @ self.rotations + self.world_to_camera[:, None, :, 3]
        depth = local[..., 2]
        flat = local[..., :2] / depth[..., None].clamp(min=1e-12)
        return flat * self.intrinsics[:, None, :2] + self.intrinsics[:, None, 2:], depth

    def contains(self, pixels: Tensor, depth: Tensor) -> Tensor:
        """Which results of `project` fall in the image, in front of the camera: [V, N]."""
        x, y = pixels.unbind(-1)
        return (depth > 0) & (x >= 0) & (x < self.width) & (y >= 0) & (y < self.height)
