"""Flat Gaussians: the surface elements that are rendered."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from quicksplat_ns.capture.cameras import Index


@dataclass(frozen=True)
class Disks:
    """N disks in the world frame. Both sides of a disk look alike."""

    positions: Tensor  # [N, 3]
    rotations: Tensor  # [N, 4] quaternions wxyz of any length; matrix columns t_u, t_v, normal
    scales: Tensor  # [N, 2] standard deviations along t_u and t_v
    opacities: Tensor  # [N] in 0..1
    colours: Tensor  # [N, 3] in 0..1

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Index) -> Disks:
        return Disks(*(tensor[index] for tensor in self.tensors()))

    def tensors(self) -> Iterator[Tensor]:
        """The attributes, in the constructor's order."""
        yield from (self.positions, self.rotations, self.scales, self.opacities, self.colours)

    def to(self, device: torch.device | str) -> Disks:
        return Disks(*(tensor.to(device) for tensor in self.tensors()))

    def detach(self) -> Disks:
        return Disks(*(tensor.detach() for tensor in self.tensors()))

    @property
    def normals(self) -> Tensor:
        """Unit normals [N, 3], of arbitrary sign."""
        w, x, y, z = normalize(self.rotations, dim=-1).unbind(-1)
        return torch.stack([2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)], -1)


def rotations_facing(normals: Tensor) -> Tensor:
    """Unit quaternions [N, 4] of disks perpendicular to `normals` [N, 3], of any length."""
    unit = normalize(normals, dim=-1)
    # The shortest turn from +z is singular at -z, so aim at the end of the normal that is above.
    x, y, z = torch.where(unit[..., 2:] < 0, -unit, unit).unbind(-1)
    return normalize(torch.stack([1 + z, -y, x, torch.zeros_like(z)], dim=-1), dim=-1)
