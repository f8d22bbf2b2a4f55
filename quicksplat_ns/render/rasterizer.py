"""Draws disks into many views at once: project, bin by tile, blend front to back.

This is 2D Gaussian Splatting (Huang et al. 2024), with two changes that keep edge-on disks tame:
the low-pass blob sits on the image of the disk's centre, and a ray that meets the disk's plane far
outside the disk takes the centre's depth.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from quicksplat_ns import backend
from quicksplat_ns.capture import Cameras
from quicksplat_ns.render.binning import Size, bin_disks
from quicksplat_ns.render.disks import Disks
from quicksplat_ns.render.formulas import RECORD

MIN_TRANSMITTANCE = 1e-4
MEDIAN_TRANSMITTANCE = 0.5
CHANNELS = ((3,), (), (), (), (3,), (), ())  # of a Rendering's images, then of mean inverse depth
PIXELS_PER_CHUNK = 2**22
PAIRS_PER_CHUNK = 2**23


@dataclass(frozen=True)
class Rendering:
    """V images. Depths are z in the camera's frame, where each pixel's ray meets each disk."""

    colour: Tensor  # [V, H, W, 3] on black: add (1 - alpha) times a background
    alpha: Tensor  # [V, H, W]
    depth: Tensor  # [V, H, W] mean by blending weight; 0 where nothing is drawn
    median_depth: Tensor  # [V, H, W] of the disk that brings alpha to 0.5; 0 if none does
    normals: Tensor  # [V, H, W, 3] in the camera's frame, facing it; no longer than alpha
    distortion: Tensor  # [V, H, W] how spread out along the ray the weights are, as in 2DGS


# Another library's, while `adapters` has put it in the place of ours.
OTHER_RASTERIZER: ContextVar[Callable[[Disks, Cameras], Rendering]] = ContextVar("rasterizer")


def render(disks: Disks, cameras: Cameras) -> Rendering:
    """Differentiable in every attribute of the disks, and in the cameras' poses."""
    return _rasterize(disks, cameras, MIN_TRANSMITTANCE)


@torch.no_grad()
def render_depth(disks: Disks, cameras: Cameras) -> Tensor:
    """Median depth [V, H, W] of any number of views. Blending stops as soon as it is known."""
    depth = cameras.intrinsics.new_empty(len(cameras), cameras.height, cameras.width)
    by_pixels = PIXELS_PER_CHUNK // (cameras.width * cameras.height)
    step = max(1, min(by_pixels, PAIRS_PER_CHUNK // max(1, len(disks))))
    for first in range(0, len(cameras), step):
        chunk = slice(first, first + step)
        depth[chunk] = _rasterize(disks, cameras[chunk], MEDIAN_TRANSMITTANCE).median_depth
    return depth


def _rasterize(disks: Disks, cameras: Cameras, cutoff: float) -> Rendering:
    if other := OTHER_RASTERIZER.get(None):
        return other(disks, cameras)
    tensors = (cameras.world_to_camera, cameras.intrinsics, *disks.tensors())
    size = cameras.width, cameras.height
    inputs = (tensor.float().contiguous() for tensor in tensors)
    return Rendering(*_Rasterize.apply(size, cutoff, cameras.depth_limits, *inputs))


class _Rasterize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, size: Size, cutoff: float, far: Tensor, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        poses, intrinsics, disks = inputs[0], inputs[1], inputs[2:]
        bins = bin_disks(disks, (poses, intrinsics), size, far)
        images = tuple(poses.new_empty(len(poses), size[1], size[0], *c) for c in CHANNELS)
        used = torch.empty_like(bins.starts[1:], dtype=torch.int32)  # entries blended, by tile
        blending = backend.kernels("quicksplat_ns.render.blend", poses.device)
        blending.blend(bins.records, bins.entries, bins.starts, cutoff, images, used)
        ctx.cutoff = cutoff
        ctx.save_for_backward(
            bins.pairs, bins.records, bins.entries, bins.starts, used, *inputs, *images
        )
        return images[:-1]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *g_images: Tensor) -> tuple[Tensor | None, ...]:
        pairs, records, entries, starts, used, poses, intrinsics, *rest = ctx.saved_tensors
        disks, images = tuple(rest[: -len(CHANNELS)]), tuple(rest[-len(CHANNELS) :])
        g_images = tuple(g.contiguous() for g in g_images)
        g_records = torch.zeros_like(records)
        backend.kernels("quicksplat_ns.render.blend", poses.device).blend_backward(
            records, entries, starts, used, ctx.cutoff, images, g_images, g_records
        )
        # A row for each disk, as wide as a record. Poses that want no gradient get no rows.
        g_disks = records.new_zeros(len(disks[0]), RECORD)
        g_poses = torch.zeros_like(poses if ctx.needs_input_grad[3] else poses[:0])
        backend.kernels("quicksplat_ns.render.project", poses.device).project_backward(
            disks, (poses, intrinsics), pairs, records, g_records, g_disks, g_poses
        )
        g_p, g_q, g_s, g_o, g_c, _ = g_disks.split([3, 4, 2, 1, 3, 3], dim=1)
        g_cameras = g_poses if len(g_poses) else None, None
        return None, None, None, *g_cameras, g_p, g_q, g_s, g_o[:, 0], g_c
