"""Every disk against every pixel, in float64, with gradients left to autograd."""

import torch
from torch.nn.functional import conv2d, normalize

from quicksplat_ns.render import Rendering


def turn(quaternion, vector):
    w, axis = quaternion[0], quaternion[1:]
    return vector + 2 * torch.linalg.cross(axis, torch.linalg.cross(axis, vector) + w * vector)


def render_view(disks, pose, lens, width, height):
    fx, fy, cx, cy = lens
    y, x = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    x, y = x.double(), y.double()
    rays = torch.stack([(x - cx) / fx, (y - cy) / fy, torch.ones_like(x)], -1)
    positions, rotations, scales, opacities, colours = (t.double() for t in disks.tensors())
    centres = positions @ pose[:, :3].T + pose[:, 3]

    clear = torch.ones_like(x)
    colour, normals = torch.zeros_like(rays), torch.zeros_like(rays)
    depth, median, distortion = (torch.zeros_like(x) for _ in range(3))
    layers = []
    for i in centres[:, 2].argsort(stable=True):
        centre = centres[i]
        if centre[2] <= 0.1:
            continue
        quaternion = normalize(rotations[i], dim=0)
        t_u, t_v, normal = (pose[:, :3] @ turn(quaternion, e) for e in torch.eye(3).double())
        z = (normal @ centre) / (rays @ normal)
        offset = z[..., None] * rays - centre
        on_disk = (offset @ t_u / scales[i, 0]) ** 2 + (offset @ t_v / scales[i, 1]) ** 2
        hit = (z > 0.1) & (on_disk < 64)
        dx, dy = x - (fx * centre[0] / centre[2] + cx), y - (fy * centre[1] / centre[2] + cy)
        rho = torch.minimum(torch.where(hit, on_disk, torch.inf), 2 * (dx**2 + dy**2))
        z = torch.where(hit, z, centre[2])

        alpha = opacities[i] * torch.exp(-rho / 2)
        alpha = alpha - (alpha - 0.99).clamp(min=0).detach()
        alpha = torch.where((alpha >= 1 / 255) & (clear > 1e-4), alpha, 0)
        weight = alpha * clear
        colour = colour + weight[..., None] * colours[i]
        normals = normals + weight[..., None] * (-normal if normal @ centre > 0 else normal)
        depth = depth + weight * z
        median = torch.where((clear > 0.5) & (clear - weight <= 0.5), z, median)
        d = 100 / (100 - 0.2) * (1 - 0.2 / z)
        for other_weight, other_d in layers:
            distortion = distortion + weight * other_weight * (d - other_d) ** 2
        layers.append((weight, d))
        clear = clear - weight
    return colour, 1 - clear, depth / (1 - clear).clamp(min=1e-6), median, normals, distortion


def render(disks, cameras):
    views = [
        render_view(disks, pose.double(), lens.double(), cameras.width, cameras.height)
        for pose, lens in zip(cameras.world_to_camera, cameras.intrinsics, strict=True)
    ]
    return Rendering(*map(torch.stack, zip(*views, strict=True)))


def ssim(a, b):
    """Of the pixels whose whole window is in the image: [V, H - 10, W - 10, 3]."""
    line = torch.exp(-((torch.arange(11.0) - 5) ** 2) / (2 * 1.5**2)).double()
    window = (line[:, None] * line / line.sum() ** 2).expand(3, 1, 11, 11)

    def mean(image):
        return conv2d(image.double().permute(0, 3, 1, 2), window, groups=3).permute(0, 2, 3, 1)

    mean_a, mean_b = mean(a), mean(b)
    variances = mean(a * a) - mean_a**2 + mean(b * b) - mean_b**2
    covariance = mean(a * b) - mean_a * mean_b
    brightness = (2 * mean_a * mean_b + 1e-4) / (mean_a**2 + mean_b**2 + 1e-4)
    return brightness * (2 * covariance + 9e-4) / (variances + 9e-4)
