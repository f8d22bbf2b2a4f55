import torch
import torch.nn.functional as F

from quicksplat_ns.evidence import Votes


def ask(points, maps, reach, photos):
    """Every point against every view at once, by the definitions."""
    cameras = maps.cameras
    pixels, z = cameras.project(points)
    inside = cameras.contains(pixels, z) & (z < cameras.depth_limits[:, None])

    def look_up(images):
        height, width = images.shape[1:3]
        zoom = torch.tensor([width / cameras.width, height / cameras.height])
        x, y = (pixels * zoom * inside[..., None]).long().unbind(-1)
        return images[torch.arange(len(images))[:, None], y, x]

    c = look_up(maps.confidence) * inside
    gap = (look_up(maps.depth) - z) / reach
    near = c * (gap.abs() <= 1)
    w = (near + 0.02 * (1 - c)) * inside
    rgb = look_up(photos) / 255
    return Votes(
        seen=inside.float().sum(0),
        free=(c * (gap > 1)).sum(0),
        hidden=(c * (gap < -1)).sum(0),
        near=near.sum(0),
        gap=(near * gap).sum(0),
        gap_squared=(near * gap**2).sum(0),
        direction=(w[..., None] * F.normalize(cameras.centres[:, None] - points, dim=-1)).sum(0),
        colour_weight=w.sum(0),
        colour=(w[..., None] * rgb).sum(0),
        colour_squared=(w * rgb.square().sum(-1)).sum(0),
    )
