"""Follow corners of each photo into its neighbours, starting from rough depth."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import Cameras
from quicksplat_ns.stereo.constants import HIDDEN
from quicksplat_ns.stereo.neighbours import Neighbours

CORNER_GRID = (12, 16)  # rows and columns of regions that give one corner each
RADIUS = 4  # of a patch, in pixels of whichever level it is cut from
STEPS = 3  # of Lucas-Kanade on each level
LEAST_CORRELATION = 0.85
LEAST_CORNERNESS = 1.0  # mean squared gradient in the weaker direction
MOST_CONTRAST = 1e4  # a patch with more has touched a masked pixel
SAMPLES_AT_ONCE = {"cpu": 2**19, "cuda": 2**25}


@dataclass(frozen=True)
class Tracks:
    """K corners a view, in its N neighbours. Pixels count from the first pixel's centre."""

    corners: Tensor  # [V, K, 2]
    nearness: Tensor  # [V, K], rough
    matches: Tensor  # [V, K, N, 2]
    sharpness: Tensor  # [V, K, N, 2, 2]: scales a match's error by how well each direction is held
    found: Tensor  # [V, K, N] bool


def track(
    cameras: Cameras, pyramid: list[Tensor], nearness: Tensor, neighbours: Neighbours
) -> Tracks:
    """`pyramid` holds grey photos [V, H, W], smallest first; the last fits `cameras`.

    `nearness` [V, h, w] says where to look first, and how each patch is slanted.
    """
    warps = neighbours.warps(cameras)
    samples = CORNER_GRID[0] * CORNER_GRID[1] * warps.shape[1] * (2 * RADIUS + 1) ** 2
    batch = max(SAMPLES_AT_ONCE[cameras.device.type] // samples, 1)
    parts = [
        _track(pyramid, own, nearness[own], neighbours.index[own], warps[own])
        for own in torch.arange(len(cameras), device=cameras.device).split(batch)
    ]
    return Tracks(*(torch.cat(each) for each in zip(*parts, strict=True)))


def _track(
    pyramid: list[Tensor], own: Tensor, nearness: Tensor, others: Tensor, warps: Tensor
) -> tuple[Tensor, ...]:
    size = _size(pyramid[-1])
    corners = _corners(pyramid[-1][own])
    near, slope = _surface_at(nearness, (corners + 0.5) / size, size)
    matches, affine, ahead = _predict(corners, near, slope, warps)
    line = torch.arange(-RADIUS, RADIUS + 1.0, device=own.device)
    offsets = torch.cartesian_prod(line, line).flip(1)
    spread = offsets @ affine.transpose(-1, -2)
    for grey in pyramid:
        zoom = _size(grey) / size
        centres = ((corners + 0.5) * zoom - 0.5)[:, :, None, None]
        patch, gradient, contrast = _template(grey, own, centres + offsets)
        structure = gradient.transpose(-1, -2) @ gradient
        solver = gradient @ _inverse(structure + 0.01 * torch.eye(2, device=own.device))
        for _ in range(STEPS):
            centres = ((matches + 0.5) * zoom - 0.5)[..., None, :]
            seen, level = _normalised(_sample(grey, others[:, None, :, None], centres + spread))
            step = ((patch - seen) @ solver).clamp(-1.5, 1.5) * (level < MOST_CONTRAST)
            matches = matches + (affine * step[..., None, :]).sum(-1) / zoom
    found = ahead & ((patch * seen).sum(-1) > LEAST_CORRELATION) & (level[..., 0] < MOST_CONTRAST)
    found &= ((matches >= RADIUS) & (matches <= size - 1 - RADIUS)).all(-1)
    cornerness = _weaker(structure[..., 0, 0], structure[..., 0, 1], structure[..., 1, 1])
    found &= (cornerness * contrast[..., 0, 0] ** 2 / len(offsets) > LEAST_CORNERNESS)[..., None]
    sharpness = _root(structure)[:, :, None] @ _inverse(affine)
    matches = torch.where(found[..., None], matches, 0)
    return corners, near, matches, torch.where(found[..., None, None], sharpness, 0), found


def _size(images: Tensor) -> Tensor:
    """Width and height [2], made on the device: a copy from the host would wait for it."""
    height, width = images.shape[-2:]
    return width + (height - width) * torch.arange(2.0, device=images.device)


def _corners(grey: Tensor) -> Tensor:
    """The strongest corner (Shi and Tomasi 1994) in each region of the photos: [C, K, 2]."""
    across = grey[:, 1:-1, 2:] - grey[:, 1:-1, :-2]
    down = grey[:, 2:, 1:-1] - grey[:, :-2, 1:-1]
    products = torch.stack([across * across, across * down, down * down], 1)
    xx, xy, yy = F.avg_pool2d(F.avg_pool2d(products, 3), 3, 1).unbind(1)
    strength = torch.where(xx + yy < HIDDEN, _weaker(xx, xy, yy), 0)
    best = F.adaptive_max_pool2d(strength, CORNER_GRID, return_indices=True)[1].flatten(1)
    return torch.stack([best % strength.shape[2], best // strength.shape[2]], -1) * 3.0 + 5


def _surface_at(nearness: Tensor, places: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Nearness [C, K] and its slope a pixel [C, K, 2] at places [C, K, 2] in 0..1."""
    reach = 2 / _size(nearness)
    steps = torch.diag(reach)
    around = places[:, :, None] + torch.cat([0 * steps[:1], steps, -steps])
    values = F.grid_sample(nearness[:, None], 2 * around - 1, "bilinear", "border", False)[:, 0]
    forward, backward = values[..., 1:3] - values[..., :1], values[..., :1] - values[..., 3:]
    # The gentler of the two sides, so that a jump in depth is not taken for a slope.
    slope = torch.where(forward.abs() < backward.abs(), forward, backward)
    return values[..., 0], slope * (forward * backward > 0) / (reach * size)


def _predict(corners: Tensor, near: Tensor, slope: Tensor, warps: Tensor) -> tuple[Tensor, ...]:
    """Where corners land [C, K, N, 2], how patches stretch [C, K, N, 2, 2], and which are fit."""
    point = torch.cat([corners, torch.ones_like(near[..., None]), near[..., None]], -1)
    image = (warps[:, None] * point[:, :, None, None]).sum(-1)
    z = image[..., 2:].clamp(min=1e-3)
    pixels = image[..., :2] / z
    change = warps[:, None, :, :, :2] + warps[:, None, :, :, 3:] * slope[:, :, None, None]
    affine = (change[..., :2, :] - pixels[..., None] * change[..., 2:, :]) / z[..., None]
    area = _determinant(affine)
    return pixels, affine, (image[..., 2] > 1e-3) & (area > 0.3) & (area < 3)


def _template(grey: Tensor, own: Tensor, pixels: Tensor) -> tuple[Tensor, ...]:
    """Unit patches [C, K, 1, P], their gradients [C, K, P, 2] and contrast [C, K, 1, 1]."""
    patch, contrast = _normalised(_sample(grey, own[:, None, None, None], pixels))
    square = patch.view(*patch.shape[:2], 2 * RADIUS + 1, -1)
    gradient = torch.stack(torch.gradient(square, dim=(3, 2)), -1).flatten(2, 3)
    # Take out what a change of brightness or contrast would explain.
    gradient = gradient - gradient.mean(2, keepdim=True)
    gradient = gradient - patch.transpose(2, 3) * (patch @ gradient)
    return patch, gradient * (contrast < MOST_CONTRAST), contrast


def _sample(grey: Tensor, view: Tensor, pixels: Tensor) -> Tensor:
    """Bilinear samples at pixels [..., 2] of the photos `view` [...], as one tall picture."""
    count, height, width = grey.shape
    x = pixels[..., 0] * (2 / (width - 1)) - 1
    y = (pixels[..., 1].clamp(0.1, height - 1.1) + view * height) * (2 / (count * height - 1)) - 1
    grid = torch.stack([x, y], -1).view(1, 1, -1, 2)
    return F.grid_sample(grey.view(1, 1, -1, width), grid, "bilinear", "border", True).view(x.shape)


def _normalised(patches: Tensor) -> tuple[Tensor, Tensor]:
    centred = patches - patches.mean(-1, keepdim=True)
    length = centred.norm(dim=-1, keepdim=True)
    return centred / length.clamp(min=1e-3), length


def _weaker(xx: Tensor, xy: Tensor, yy: Tensor) -> Tensor:
    """The lesser eigenvalue of symmetric 2x2 matrices."""
    return (xx + yy) / 2 - torch.hypot((xx - yy) / 2, xy)


def _determinant(matrices: Tensor) -> Tensor:
    a, b, c, d = matrices.flatten(-2).unbind(-1)
    return a * d - b * c


def _inverse(matrices: Tensor) -> Tensor:
    a, b, c, d = matrices.flatten(-2).unbind(-1)
    adjugate = torch.stack([d, -b, -c, a], -1).view(matrices.shape)
    return adjugate / _determinant(matrices)[..., None, None]


def _root(matrices: Tensor) -> Tensor:
    """Square roots of symmetric 2x2 matrices, scaled so that their eigenvalues average one."""
    lift = _determinant(matrices).clamp(min=0).sqrt()[..., None, None]
    root = matrices + lift * torch.eye(2, device=matrices.device)
    return 2 * root / (root[..., :1, :1] + root[..., 1:, 1:])
