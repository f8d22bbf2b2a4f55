"""Fits a rendering's pose and exposure to a held-out photo.

A held-out pose is as wrong as the training poses were, and a method that corrected those is blamed
for the difference. Only images are asked of a model, never gradients, so all are treated alike.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import Cameras, Views
from quicksplat_ns.render.losses import psnr

# One camera to its colour [1, H, W, 3] and z-depth [1, H, W], in a unit near a metre.
Draw = Callable[[Cameras], tuple[Tensor, Tensor]]

LEVELS = (40 * 30, 80 * 60, 160 * 120, 320 * 240)  # pixels, from coarse to fine
ROUNDS = LEVELS, LEVELS[-1:]  # each starts from a new rendering
STEPS = 10  # of Gauss-Newton, at a level
OUTLIER = 0.05  # a colour difference beyond this pulls less and less
DAMPING = 1e-4  # keeps the camera still where the photo is blank
LEAST_POINTS = 100


def raw_and_aligned(view: Views, draw: Draw) -> tuple[Tensor, Tensor]:
    """Two renderings [1, H, W, 3] of one view: from its given pose, and the one that fits best."""
    photo = view.photos / 255
    counted = torch.ones_like(photo[..., 0], dtype=torch.bool) if view.masks is None else view.masks
    view = replace(view, masks=counted)
    renderings = [draw(view.cameras)]
    for levels in ROUNDS:
        view = replace(view, cameras=_fit_pose(view, *renderings[-1], levels))
        renderings.append(draw(view.cameras))
    exposed = (
        (colour * _gains(colour[counted], photo[counted])).clamp(0, 1) for colour, _ in renderings
    )
    return renderings[0][0], max(exposed, key=lambda colour: float(psnr(colour, photo, counted)))


def _gains(colours: Tensor, targets: Tensor) -> Tensor:
    """The gains [3] that bring colours [P, 3] nearest to their targets.

    There is no offset, with which a poor rendering would score better by fading to grey.
    """
    return (colours * targets).sum(0) / colours.square().sum(0).clamp(min=1e-6)


def _fit_pose(view: Views, colour: Tensor, depth: Tensor, levels: tuple[int, ...]) -> Cameras:
    """Moves the camera until the rendering's coloured points fall on their like in the photo."""
    rendered = Views(view.cameras, (255 * colour).round().byte(), depth > 0)
    motion = torch.eye(4)  # from the camera's old frame to its new one
    for pixels in levels:
        source, target = rendered.shrunk_to(pixels), view.shrunk_to(pixels)
        assert source.masks is not None
        assert target.masks is not None
        z = F.interpolate(depth[None], source.masks.shape[1:], mode="nearest-exact")[0]
        solid = source.masks & (z > 0)
        points, colours = (source.cameras.rays() * z[..., None])[solid], source.photos[solid] / 255
        photo = target.photos.permute(0, 3, 1, 2) / 255
        usable = -F.max_pool2d(-target.masks[None].float(), 3, 1, 1)  # slopes read the neighbours
        planes = torch.cat([photo, *torch.gradient(photo, dim=(3, 2)), usable], dim=1)
        for _ in range(STEPS):
            moved = points @ motion[:3, :3].T + motion[:3, 3]
            motion = _step(moved, colours, planes, target.cameras) @ motion
    pose = torch.cat([view.cameras.world_to_camera[0], torch.eye(4)[3:]])
    return replace(view.cameras, world_to_camera=(motion @ pose)[None, :3])


def _step(points: Tensor, colours: Tensor, planes: Tensor, camera: Cameras) -> Tensor:
    """A rigid motion [4, 4] of points [P, 3] in the camera's frame, towards their colours [P, 3].

    Planes [1, 10, H, W] are the photo, its slopes across and down, and its mask.
    """
    focal, centre = camera.intrinsics[0].split(2)
    z = points[:, 2:].clamp(min=1e-6)
    grid = 2 * (points[:, :2] / z * focal + centre) / torch.tensor([camera.width, camera.height])
    samples = F.grid_sample(planes, grid[None, None] - 1, align_corners=False)[0, :, 0].T
    inside = samples[:, -1] > 0.999
    if inside.sum() < LEAST_POINTS:
        return torch.eye(4)
    points, colours, z = points[inside], colours[inside], z[inside]
    seen, across, down = samples[inside, :-1].split(3, dim=1)
    residuals = (seen - _gains(colours, seen) * colours).flatten()

    # How each channel changes as its point moves [P, 3, 3], and so as the camera turns and shifts.
    by_x, by_y = across * focal[0] / z, down * focal[1] / z
    by_point = torch.stack([by_x, by_y, -(by_x * points[:, :1] + by_y * points[:, 1:2]) / z], -1)
    jacobian = torch.cat([torch.linalg.cross(points[:, None], by_point), by_point], -1).view(-1, 6)
    weighted = jacobian.T / (1 + (residuals / OUTLIER) ** 2) / len(residuals)
    twist = -torch.linalg.solve(weighted @ jacobian + DAMPING * torch.eye(6), weighted @ residuals)
    generator = torch.zeros(4, 4)
    generator[:3, :3], generator[:3, 3] = (
        torch.linalg.cross(torch.eye(3), twist[None, :3]),
        twist[3:],
    )
    return torch.linalg.matrix_exp(generator)
