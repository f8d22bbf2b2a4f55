"""The scene as the networks see it, a latent for each voxel, and its decoding into disks."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from quicksplat_ns.evidence.facts import VOXEL
from quicksplat_ns.render import Disks, rotations_facing
from quicksplat_ns.sparse import Voxels
from quicksplat_ns.sparse.unet import Level

LATENT = 64
DISKS_PER_VOXEL = 2

# Slots of a latent that have a meaning. The rest are the networks' own.
OFFSET, NORMAL, SCALES, OPACITY, COLOUR = slice(0, 3), slice(3, 6), slice(6, 8), 8, slice(9, 12)
NAMED = 12

_FARTHEST_OFFSET = 4  # voxels along each axis
_TYPICAL_SCALE = 0.5 * VOXEL
_SCALE_RANGE = 1.5  # as a logarithm, each way
_SPLIT = 0.2 * VOXEL  # each disk starts this far from the voxel's point, so that the two differ


@dataclass(frozen=True)
class Scaffold:
    voxels: Voxels
    latents: Tensor  # [N, LATENT] float32

    def __len__(self) -> int:
        return len(self.voxels)

    def detach(self) -> Scaffold:
        return Scaffold(self.voxels, self.latents.detach())

    @property
    def points(self) -> Tensor:
        """Where each voxel puts the surface: [N, 3]."""
        return _place(self.voxels.centres(VOXEL), self.latents[:, OFFSET])

    @property
    def normals(self) -> Tensor:
        """[N, 3], towards free space."""
        return F.normalize(self.latents[:, NORMAL], dim=1)

    def joined(self, other: Scaffold) -> Scaffold:
        """Both sets of voxels, which must have none in common."""
        voxels = self.voxels.union(other.voxels)
        mine, theirs = (Level(part.voxels, part.latents).on(voxels) for part in (self, other))
        return Scaffold(voxels, mine + theirs)


class Placer(nn.Module):
    """The first latent of a new voxel, from a network's features there."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.head = nn.Sequential(nn.Linear(width, 64), nn.SiLU(), nn.Linear(64, 9))

    def forward(self, level: Level, logits: Tensor, colours: Tensor) -> Scaffold:
        """Occupancy logits [N] become the opacities; the photos' colours [N, 3] are adjusted."""
        distance, normal, scales, tint = self.head(level.features).float().split([1, 3, 2, 3], 1)
        normal = F.normalize(normal, dim=1)
        colours = colours.clamp(0.02, 0.98).logit() + 0.1 * tint
        named = [distance * normal.detach(), normal, 0.1 * scales, logits[:, None], colours]
        return Scaffold(level.voxels, F.pad(torch.cat(named, dim=1), (0, LATENT - NAMED)))


class DiskDecoder(nn.Module):
    """Two disks a voxel: its named slots, and a correction for each from the free ones.

    There are no biases, so a new voxel, whose free slots are zero, decodes as it was placed.
    """

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.hidden = nn.Linear(LATENT - NAMED, width, bias=False)
        self.head = nn.Linear(width, DISKS_PER_VOXEL * NAMED, bias=False)
        nn.init.normal_(self.head.weight, std=0.01)

    def forward(self, scaffold: Scaffold) -> Disks:
        """Disks 2n and 2n + 1 belong to voxel n."""
        named, free = scaffold.latents.split([NAMED, LATENT - NAMED], dim=1)
        corrections = self.head(F.silu(self.hidden(free))).view(-1, DISKS_PER_VOXEL, NAMED)
        raw = (named[:, None] + corrections).flatten(0, 1)

        normals = scaffold.normals.detach()
        aside = _SPLIT * torch.linalg.cross(normals, torch.ones_like(normals)) / 2**0.5
        centres = scaffold.voxels.centres(VOXEL)
        centres = torch.stack([centres + aside, centres - aside], dim=1).flatten(0, 1)
        return Disks(
            positions=_place(centres, raw[:, OFFSET]),
            rotations=rotations_facing(F.normalize(raw[:, NORMAL], dim=1)),
            scales=_TYPICAL_SCALE * _limited(raw[:, SCALES], _SCALE_RANGE).exp(),
            opacities=raw[:, OPACITY].sigmoid(),
            colours=raw[:, COLOUR].sigmoid(),
        )


def _place(centres: Tensor, offsets: Tensor) -> Tensor:
    return centres + VOXEL * _limited(offsets, _FARTHEST_OFFSET)


def _limited(values: Tensor, limit: float) -> Tensor:
    return limit * torch.tanh(values / limit)
