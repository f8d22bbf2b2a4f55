"""Whether neighbouring photos show the same patch where the rendered depth says they should.

The disks' own colours play no part, so they cannot hide a wrong depth.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import Cameras
from quicksplat_ns.capture.frames import TYPICAL_DEPTH
from quicksplat_ns.stereo.neighbours import choose_neighbours

_NEIGHBOURS, _BEST = 3, 2  # one neighbour may be blocked from the patch
_CELL = 3  # pixels; a patch is 2x2 cells
_NOISE_VARIANCE = 2e-5
_UNRELATED = 0.7  # a cost beyond which patches say nothing of the depth


class Patches:
    def __init__(self, grey: Tensor, counted: Tensor, cameras: Cameras, depth: Tensor) -> None:
        """For photos [V, H, W] in 0..1, the pixels [V, H, W] that count, and their rough depth."""
        nearness = torch.where(depth > 0, depth, TYPICAL_DEPTH).reciprocal_()
        neighbours = choose_neighbours(cameras, nearness, _NEIGHBOURS)
        size = grey.new_tensor([cameras.width, cameras.height])
        warps = neighbours.warps(cameras)
        # To the coordinates of grid_sample, which run from -1 to 1.
        warps[:, :, :2] = (2 * warps[:, :, :2] + warps[:, :, 2:]) / size[:, None] - warps[:, :, 2:]
        rows, columns = (torch.arange(n).to(grey) for n in grey.shape[1:])
        self._pixels = F.pad(torch.cartesian_prod(rows, columns).flip(1), (0, 1), value=1).T
        self._warps, self._neighbours = warps, neighbours.index
        self._grey, self._counted = grey, counted

    def disagreement(self, depth: Tensor, batch: Tensor) -> Tensor:
        """The mean of 1 - correlation over patches, given depth [B, H, W] in the views `batch`."""
        warps, others = self._warps[batch], self._neighbours[batch]
        nearness = 1 / depth.clamp(min=0.1).flatten(1)[:, None, None]
        flat, z = (warps[..., :3] @ self._pixels + warps[..., 3:] * nearness).split([2, 1], dim=2)
        grid = (flat / z.clamp(min=1e-3)).mT.reshape(-1, *depth.shape[1:], 2)
        warped = F.grid_sample(self._images(others.flatten()), grid, align_corners=False)
        theirs, seen = warped.unflatten(0, others.shape).unbind(2)
        mine, counted = self._images(batch).split(1, dim=1)
        seen = seen.detach() * counted * (z > 0).view_as(seen) * (depth > 0)[:, None]

        mean, their_mean = _patch_means(mine), _patch_means(theirs)
        variance = _patch_means(mine * mine) - mean * mean + _NOISE_VARIANCE
        their_variance = _patch_means(theirs * theirs) - their_mean * their_mean + _NOISE_VARIANCE
        covariance = _patch_means(mine * theirs) - mean * their_mean
        cost = 1 - covariance * (variance * their_variance).clamp(min=1e-12).rsqrt()
        cost = torch.where(_patch_means(seen) > 0.99, cost.clamp(max=_UNRELATED), _UNRELATED)
        return cost.topk(min(_BEST, cost.shape[1]), dim=1, largest=False).values.mean()

    def _images(self, views: Tensor) -> Tensor:
        return torch.stack([self._grey[views], self._counted[views].float()], dim=1)


def _patch_means(images: Tensor) -> Tensor:
    return F.avg_pool2d(F.avg_pool2d(images, _CELL), 2, 1)
