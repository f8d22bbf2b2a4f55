"""gsplat's 2DGS rasterizer, giving what ours gives.

Its depths are those of the disks' centres, not of where rays meet them, and poses get no gradient.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from quicksplat_ns.capture import Cameras
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.render import Disks, Rendering
from quicksplat_ns.render.blend_formulas import DISTORTION, TINY
from quicksplat_ns.render.formulas import NEAR
from quicksplat_ns.render.rasterizer import MEDIAN_TRANSMITTANCE

_INSTEAD = "or leave out --pipeline.model.rasterizer gsplat"


def require(device: torch.device) -> None:
    if device.type != "cuda":
        raise QuickSplatError(f"gsplat cannot run on a CPU. Use an NVIDIA GPU, {_INSTEAD}.")
    try:
        from gsplat.cuda._backend import _C  # compiles on first use; None if there is no nvcc
    except Exception as fault:  # a failed build raises all kinds
        raise QuickSplatError(f"{fault}\ngsplat did not build. Mend that, {_INSTEAD}.") from fault
    if _C is None:
        raise QuickSplatError(f"gsplat needs nvcc to build. Install CUDA's toolkit, {_INSTEAD}.")


def render(disks: Disks, cameras: Cameras) -> Rendering:
    disks = Disks(*(tensor.float() for tensor in disks.tensors()))
    # With several cameras in a call, it writes all their normals and medians into one image.
    views = [_render_one(disks, cameras[view : view + 1]) for view in range(len(cameras))]
    blended, alpha, normals, median = map(torch.cat, zip(*views, strict=True))
    nearness, squared, *_, depth = blended[..., 3:].unbind(-1)
    return Rendering(
        blended[..., :3],
        alpha,
        depth / alpha.clamp(min=TINY),
        median * (1 - alpha <= MEDIAN_TRANSMITTANCE),
        normals,
        DISTORTION * (alpha * squared - nearness.square()).clamp(min=0),
    )


def _render_one(disks: Disks, camera: Cameras) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Blended channels [1, H, W, 8], alpha, normals in the camera's frame, and median depth."""
    from gsplat.rendering import rasterization_2dgs

    pose, lens = torch.eye(4, device=camera.device), torch.eye(3, device=camera.device)
    pose[:3] = camera.world_to_camera[0]
    lens[[0, 1, 0, 1], [0, 1, 2, 2]] = camera.intrinsics[0]
    # Its own distortion is not the one that the networks learned from, so the moments of that ride
    # along as colours. It has a kernel for eight channels, and takes the median of the last.
    z = (disks.positions @ pose[2, :3] + pose[2, 3]).clamp(min=NEAR)[:, None]
    channels = torch.cat([disks.colours, 1 / z, 1 / z**2, pad(z, (2, 0))], dim=1)
    blended, alpha, normals, _, _, median, _ = rasterization_2dgs(
        disks.positions,
        disks.rotations,
        pad(disks.scales, (0, 1), value=1.0),
        disks.opacities,
        channels[None],
        pose[None],
        lens[None],
        camera.width,
        camera.height,
        near_plane=NEAR,
        far_plane=float(camera.depth_limits[0]),
    )
    return blended, alpha[..., 0], normals @ pose[:3, :3].T, median[..., 0]
