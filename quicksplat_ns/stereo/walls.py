"""The large planes among measured depths, in a level frame."""

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.sparse import Voxels, mean_by_row

ON_PLANE = 0.07  # a point this near to a plane lies on it
_PATCH = 0.2  # points are pooled in cells of this size, so that area counts and not views
_GUESSES = 600
_ALIKE = 0.9  # the cosine between a patch's normal and its plane's
_PLUMB = 0.1  # how far the patches of a leaning plane must spread, squared, to stay leaning
_LEAST_PATCHES = 12
_MOST_PLANES = 32


def large_planes(maps: DepthMaps) -> Tensor:
    """[P, 4] on the host: a unit normal that faces the cameras, and the offset along it."""
    points, normals = _patches(maps)
    if len(points) < _LEAST_PATCHES:
        return torch.zeros(0, 4)
    guesses = slice(None, None, len(points) // _GUESSES + 1)
    origins, axes = points[guesses], normals[guesses]
    for reach in (0.6, 1.5, torch.inf, torch.inf):  # a patch's own normal is too rough to go far
        near = (points - origins[:, None]).square().sum(-1) < reach**2
        members = near & _on_planes(points, normals, origins, axes)
        weights = members / members.sum(1, keepdim=True).clamp(min=1)
        origins = weights @ points
        offsets = points - origins[:, None]
        spread = (offsets * weights[..., None]).mT @ offsets
        # One step of inverse iteration. A patch alone keeps its own normal.
        spread = spread + 1e-3 * torch.eye(3, device=points.device)
        spread[:, 2, 2] += _PLUMB * (axes[:, 2].abs() < 0.25)
        axes = F.normalize(torch.linalg.solve(spread, weights @ normals), dim=1)

    members = _on_planes(points, normals, origins, axes).cpu()
    chosen: list[int] = []
    while len(chosen) < _MOST_PLANES:
        count, best = members.sum(1).max(0)
        if count < _LEAST_PATCHES:
            break
        chosen.append(int(best))
        members = members[:, ~members[best]]
    return torch.cat([axes, (axes * origins).sum(1, keepdim=True)], dim=1).cpu()[chosen]


def _on_planes(points: Tensor, normals: Tensor, origins: Tensor, axes: Tensor) -> Tensor:
    gaps = (axes[:, None] * (points - origins[:, None])).sum(-1)
    return (gaps.abs() < ON_PLANE) & (axes @ normals.T > _ALIKE)


def oriented_points(maps: DepthMaps) -> Tensor:
    """Each pixel's point, and its normal towards the camera or else zeros: [V, H, W, 6]."""
    points, known = maps.cameras.unproject(maps.depth), maps.depth > 0
    corner = points[:, :-1, :-1]
    normals = torch.linalg.cross(points[:, 1:, :-1] - corner, points[:, :-1, 1:] - corner)
    whole = known[:, :-1, :-1] & known[:, 1:, :-1] & known[:, :-1, 1:]
    normals = F.pad(F.normalize(normals, dim=-1) * whole[..., None], (0, 0, 0, 1, 0, 1))
    return torch.cat([points, normals], dim=-1)


def _patches(maps: DepthMaps) -> tuple[Tensor, Tensor]:
    """The middles [N, 3] and normals [N, 3] of flat patches."""
    samples = oriented_points(maps)
    samples = samples[samples[..., 3:].any(-1)]
    cells, rows = Voxels.around(samples[:, :3], _PATCH)
    points, normals = mean_by_row(samples, rows, len(cells)).split(3, dim=1)
    flat = (normals.norm(dim=1) > 0.85) & (rows.bincount(minlength=len(cells)) >= 4)
    return points[flat], F.normalize(normals[flat], dim=1)
