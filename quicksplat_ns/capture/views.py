"""Photos, depth maps and points, and the capture that they make together."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture.cameras import Cameras, Index
from quicksplat_ns.capture.similarity import Similarity

_EDGE = 0.02  # depths that differ by this share belong to different surfaces


@dataclass(frozen=True)
class Views:
    """Undistorted photos on one canvas. A smaller photo is padded, and its padding masked."""

    cameras: Cameras
    photos: Tensor  # [V, H, W, 3] uint8
    masks: Tensor | None = None  # [V, H, W] bool, true where a pixel counts

    def __len__(self) -> int:
        return len(self.cameras)

    def __getitem__(self, index: Index) -> Views:
        masks = None if self.masks is None else self.masks[index]
        return Views(self.cameras[index], self.photos[index], masks)

    def to(self, device: torch.device | str) -> Views:
        masks = None if self.masks is None else self.masks.to(device)
        return Views(self.cameras.to(device), self.photos.to(device), masks)

    def shrunk_to(self, pixels: int) -> Views:
        """The same views with about that many pixels each, or as they are if they have fewer."""
        factor = (pixels / (self.cameras.width * self.cameras.height)) ** 0.5
        if factor >= 1:
            return self
        return self.resized(round(self.cameras.width * factor), round(self.cameras.height * factor))

    def resized(self, width: int, height: int) -> Views:
        size = height, width
        photos = torch.cat([_resample(some, size).round().byte() for some in self.photos.split(16)])
        masks = self.masks
        if masks is not None:
            masks = torch.cat(
                [_resample(some[..., None], size) > 0.999 for some in masks.split(16)]
            )
            masks = masks[..., 0]
        return Views(self.cameras.resized(width, height), photos.contiguous(), masks)


def _resample(images: Tensor, size: tuple[int, int]) -> Tensor:
    planes = images.permute(0, 3, 1, 2).float()
    return F.interpolate(planes, size, mode="bilinear", antialias=True).permute(0, 2, 3, 1)


@dataclass(frozen=True)
class DepthMaps:
    """A depth map for each view, from stereo, a sensor or a rendering."""

    cameras: Cameras  # at the maps' own resolution
    depth: Tensor  # [V, H, W] float32 z-depth; 0 where unknown
    confidence: Tensor  # [V, H, W] float32 in 0..1; 0 where unknown

    @staticmethod
    def certain(cameras: Cameras, depth: Tensor) -> DepthMaps:
        return DepthMaps(cameras, depth, (depth > 0).float())

    @staticmethod
    def unknown(cameras: Cameras) -> DepthMaps:
        """Maps with no depth in them, which still know what each camera can see."""
        nothing = torch.zeros(len(cameras), 1, 1, device=cameras.device)
        return DepthMaps(cameras.resized(1, 1), nothing, nothing)

    def __len__(self) -> int:
        return len(self.cameras)

    def __getitem__(self, index: Index) -> DepthMaps:
        return DepthMaps(self.cameras[index], self.depth[index], self.confidence[index])

    def to(self, device: torch.device | str) -> DepthMaps:
        return DepthMaps(self.cameras.to(device), self.depth.to(device), self.confidence.to(device))

    def where(self, keep: Tensor) -> DepthMaps:
        """Unknown wherever `keep` [V, H, W] is false."""
        return DepthMaps(self.cameras, self.depth * keep, self.confidence * keep)

    def above(self, confidence: float) -> DepthMaps:
        return self.where(self.confidence > confidence)

    def within(self, distance: float) -> DepthMaps:
        return self.where(self.depth < distance)

    def resampled(self, width: int, height: int) -> DepthMaps:
        """On another pixel grid. Depth is interpolated, so it is unknown across its own edges."""
        known = (self.depth > 0).float()
        planes = torch.stack([self.depth, self.depth.square(), known, self.confidence], dim=1)
        depth, squared, known, confidence = F.interpolate(
            planes, (height, width), mode="bilinear"
        ).unbind(1)
        smooth = (known > 0.999) & (squared - depth.square() < (_EDGE * depth).square())
        return DepthMaps(self.cameras.resized(width, height), depth, confidence).where(smooth)

    def thinning(self, side: int) -> tuple[slice, slice, slice]:
        """Indexes every n-th pixel, so that about `side` are left along the longer edge."""
        step = max(1, round(max(self.cameras.width, self.cameras.height) / side))
        return slice(None), slice(step // 2, None, step), slice(step // 2, None, step)

    def thinned(self, side: int) -> DepthMaps:
        """The pixels of `thinning`, each still on its own ray."""
        pick = self.thinning(side)
        step = pick[1].step
        depth, intrinsics = self.depth[pick], self.cameras.intrinsics / step
        intrinsics[:, 2:] += 0.5 - (step // 2 + 0.5) / step
        height, width = depth.shape[1:]
        cameras = replace(self.cameras, intrinsics=intrinsics, width=width, height=height)
        return DepthMaps(cameras, depth, self.confidence[pick])

    def moved(self, old_to_new: Similarity) -> DepthMaps:
        depth = self.depth * old_to_new.scale
        return DepthMaps(self.cameras.moved(old_to_new), depth, self.confidence)


@dataclass(frozen=True)
class Points:
    """Coloured points, usually from structure from motion. There may be none."""

    positions: Tensor  # [P, 3] float32
    colours: Tensor  # [P, 3] float32 in 0..1

    def __len__(self) -> int:
        return len(self.positions)

    def to(self, device: torch.device | str) -> Points:
        return Points(self.positions.to(device), self.colours.to(device))


@dataclass(frozen=True)
class Capture:
    """All that a reconstruction may look at, in one frame (its world)."""

    views: Views
    points: Points
    depth: DepthMaps | None = None  # the user's own, a map a view, empty for views that have none
    input_to_world: Similarity = field(default_factory=Similarity)

    @property
    def device(self) -> torch.device:
        return self.views.cameras.device

    def to(self, device: torch.device | str) -> Capture:
        depth = None if self.depth is None else self.depth.to(device)
        return Capture(self.views.to(device), self.points.to(device), depth, self.input_to_world)

    def moved(self, old_to_new: Similarity) -> Capture:
        """The same capture in another frame. It remembers the way back to the user's."""
        return Capture(
            replace(self.views, cameras=self.views.cameras.moved(old_to_new)),
            replace(self.points, positions=old_to_new.apply(self.points.positions)),
            None if self.depth is None else self.depth.moved(old_to_new),
            old_to_new @ self.input_to_world,
        )
