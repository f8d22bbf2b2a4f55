"""Sets of integer voxel coordinates. Voxel i spans [i, i + 1) times the grid's spacing."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

_BITS = 21
_BIAS = 1 << (_BITS - 1)
_ONES = (1 << 2 * _BITS) + (1 << _BITS) + 1  # what adds to a key for a step along every axis
_KEYS_AT_ONCE = 2**24


def _pack(coordinates: Tensor) -> Tensor:
    x, y, z = (coordinates.long() + _BIAS).unbind(-1)
    return (x << 2 * _BITS) | (y << _BITS) | z


@cache
def _key_steps(low: int, high: int, device: torch.device) -> Tensor:
    """What adds to a key for each offset of the cube low..high, with z changing fastest."""
    cube = product(range(low, high + 1), repeat=3)
    return torch.tensor([(x << 2 * _BITS) + (y << _BITS) + z for x, y, z in cube], device=device)


@dataclass(frozen=True, eq=False)
class Voxels:
    """N distinct voxels, as sorted keys, so that a look-up is a binary search on any device.

    Coordinates must lie within a million voxels of the origin.
    """

    keys: Tensor  # [N] int64, ascending

    @staticmethod
    def gather(coordinates: Tensor) -> tuple[Voxels, Tensor]:
        """The distinct voxels among coordinates [P, 3], and the row [P] of each coordinate."""
        keys, rows = torch.unique(_pack(coordinates), return_inverse=True)
        return Voxels(keys), rows

    @staticmethod
    def around(points: Tensor, spacing: float) -> tuple[Voxels, Tensor]:
        """The voxels that hold points [P, 3], and the row [P] of each point."""
        return Voxels.gather(torch.floor(points / spacing))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, keep: Tensor | slice) -> Voxels:
        """A subset, by a mask or by ascending rows."""
        return Voxels(self.keys[keep])

    @cached_property
    def coordinates(self) -> Tensor:
        """[N, 3] int64."""
        fields = torch.stack([self.keys >> 2 * _BITS, self.keys >> _BITS, self.keys], dim=-1)
        return (fields & ((1 << _BITS) - 1)) - _BIAS

    def centres(self, spacing: float) -> Tensor:
        """[N, 3] float32."""
        return (self.coordinates + 0.5) * spacing

    def find(self, coordinates: Tensor) -> Tensor:
        """The row of each of coordinates [..., 3], or -1: [...] int32."""
        return self._find_keys(_pack(coordinates))

    def rows_of(self, other: Voxels) -> Tensor:
        """The row here of each of `other`'s voxels, or -1: [M] int32."""
        return self._find_keys(other.keys)

    def rows_around(self, other: Voxels, low: int = -1, high: int = 1) -> Tensor:
        """Rows here of the cube of offsets low..high about each of `other`'s voxels: [K, M]."""
        side = high - low + 1
        columns = _key_steps(low, high, self.keys.device)[::side, None]
        runs = columns.split(max(1, _KEYS_AT_ONCE // max(1, len(other))))
        return torch.cat([self._find_runs(other.keys + some, side) for some in runs]).flatten(0, 1)

    @cached_property
    def neighbours(self) -> Tensor:
        """Rows of each voxel's 3x3x3 neighbourhood, or -1: [27, N] int32."""
        return self.rows_around(self)

    def union(self, other: Voxels) -> Voxels:
        return Voxels(torch.unique(torch.cat([self.keys, other.keys])))

    def dilated(self, low: int = -1, high: int = 1) -> Voxels:
        """Every voxel at an offset in the cube low..high from one of these."""
        keys, line = self.keys, torch.arange(low, high + 1, device=self.keys.device)[:, None]
        for axis in range(3):
            keys = torch.unique(keys + (line << axis * _BITS))
        return Voxels(keys)

    @cached_property
    def parents(self) -> Voxels:
        """The voxels that hold these on a grid of twice the spacing."""
        return Voxels(torch.unique(self._parent_keys()))

    def children(self) -> Voxels:
        """All 8 voxels inside each of these on a grid of half the spacing."""
        return Voxels(self._child_keys().flatten().sort().values)

    def rows_of_children(self, coarse: Voxels) -> Tensor:
        """Rows here of the 8 children of each of `coarse`'s voxels, or -1: [8, M] int32."""
        return self._find_keys(coarse._child_keys())

    def rows_of_parents(self, fine: Voxels) -> Tensor:
        """The inverse [8, M]: each fine voxel's parent here, at the place of the child it is."""
        which = (fine.keys & _ONES) == _key_steps(0, 1, self.keys.device)[:, None]
        return torch.where(which, self._find_keys(fine._parent_keys()), -1)

    def _parent_keys(self) -> Tensor:
        return ((self.keys & ~_ONES) >> 1) + _ONES * _BIAS // 2

    def _child_keys(self) -> Tensor:
        first = (self.keys - _ONES * _BIAS // 2) << 1
        return first + _key_steps(0, 1, self.keys.device)[:, None]

    def _find_keys(self, keys: Tensor) -> Tensor:
        if len(self) == 0:
            return torch.full_like(keys, -1, dtype=torch.int32)
        rows = torch.searchsorted(self.keys, keys, out_int32=True).clamp_(max=len(self) - 1)
        return torch.where(self.keys[rows] == keys, rows, -1)

    def _find_runs(self, keys: Tensor, length: int) -> Tensor:
        """Rows [K, length, M] of keys [K, M] and those after them along z, from one search."""
        padded = F.pad(self.keys, (0, 1), value=-1)  # a search may end past the last
        rows, found = torch.searchsorted(self.keys, keys, out_int32=True), []
        for step in range(length):
            present = padded[rows] == keys + step
            found.append(torch.where(present, rows, -1))
            rows += present
        return torch.stack(found, dim=1)


def mean_by_row(values: Tensor, rows: Tensor, count: int) -> Tensor:
    """The mean of values [P, C] over each of `count` rows, or 0 for one with none: [count, C]."""
    padded = torch.cat([values, values.new_ones(len(values), 1)], dim=1)
    sums = padded.new_zeros(count, padded.shape[1]).index_add_(0, rows, padded)
    return sums[:, :-1] / sums[:, -1:].clamp(min=1)
