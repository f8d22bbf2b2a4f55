"""The sparse U-Net that all three networks are made of.

It has no normalisation: each residual branch starts near zero instead. So one room is a whole
batch, and a voxel's result does not depend on how large the scene is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from quicksplat_ns.sparse.convolution import Convolution, Wiring
from quicksplat_ns.sparse.voxels import Voxels

_BRANCH_GAIN = 0.1
_ROWS_AT_ONCE = 2**20  # through a stem, whose hidden layer is wide
_KEEP_ABOVE = -2.5  # a logit. What is pruned at a coarse level is lost for good, so be generous.
_DENSE_REACH = 2  # cells of the coarsest level, which are 64 cm wide at 4 cm voxels

Describe = Callable[[Voxels, int], Tensor]
"""What is known about voxels [N] of the given stride: [N, E]."""


@dataclass(frozen=True)
class Level:
    voxels: Voxels
    features: Tensor  # [N, C]

    def on(self, voxels: Voxels) -> Tensor:
        """These features on another set, with zeros where it has voxels that this lacks."""
        if voxels is self.voxels:
            return self.features
        rows = voxels.rows_of(self.voxels).long()
        spread = self.features.new_zeros(len(voxels) + 1, self.features.shape[1])
        return spread.index_copy(0, rows + 1, self.features)[1:]


@dataclass(frozen=True)
class Occupancy:
    """One level's candidates, and how likely each is to hold surface."""

    stride: int
    voxels: Voxels
    logits: Tensor  # [N] float32


class Blocks(nn.Module):
    """Residual blocks of two 3x3x3 convolutions, with a learned shift for each of `times`."""

    def __init__(self, width: int, count: int, times: int = 0) -> None:
        super().__init__()
        self.first = nn.ModuleList(Convolution(27, width, width, 2.0) for _ in range(count))
        self.second = nn.ModuleList(
            Convolution(27, width, width, _BRANCH_GAIN) for _ in range(count)
        )
        self.clock = nn.Parameter(torch.zeros(times, width)) if times else None

    def forward(self, features: Tensor, voxels: Voxels, time: int) -> Tensor:
        wiring = Wiring.within(voxels)
        shift = None if self.clock is None else self.clock[min(time, len(self.clock) - 1)]
        for first, second in zip(self.first, self.second, strict=True):
            features = features + second(F.silu(first(F.silu(features), wiring, shift)), wiring)
        return features


class Encoder(nn.Module):
    """Features at strides 1, 2, 4, ..., one level for each width."""

    def __init__(self, inputs: int, widths: Sequence[int], depth: int, times: int = 0) -> None:
        super().__init__()
        hidden = 2 * widths[0]
        self.stem = nn.Sequential(
            nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, widths[0])
        )
        self.downs = nn.ModuleList(
            Convolution(8, fine, coarse, 1.4) for fine, coarse in pairwise(widths)
        )
        self.blocks = nn.ModuleList(Blocks(width, depth, times) for width in widths)

    def forward(self, voxels: Voxels, features: Tensor, time: int = 0) -> list[Level]:
        features = torch.cat([self.stem(some) for some in features.split(_ROWS_AT_ONCE)])
        levels = [Level(voxels, self.blocks[0](features, voxels, time))]
        for index, down in enumerate(self.downs, 1):
            fine, coarse = levels[-1], levels[-1].voxels.parents
            features = down(fine.features, Wiring.down(fine.voxels, coarse))
            levels.append(Level(coarse, self.blocks[index](features, coarse, time)))
        return levels


class Decoder(nn.Module):
    """From the coarsest level back onto the encoder's own voxels."""

    def __init__(self, widths: Sequence[int], depth: int, times: int = 0) -> None:
        super().__init__()
        self.ups = nn.ModuleList(
            Convolution(8, coarse, fine, 2.0) for fine, coarse in pairwise(widths)
        )
        self.blocks = nn.ModuleList(Blocks(width, depth, times) for width in widths[:-1])

    def forward(self, levels: Sequence[Level], time: int = 0) -> Level:
        level = levels[-1]
        for index in reversed(range(len(self.ups))):
            level = self.rise(index, level, levels[index].voxels, levels[index].features, time)
        return level

    def rise(self, index: int, coarse: Level, voxels: Voxels, skip: Tensor, time: int) -> Level:
        features = skip + self.ups[index](coarse.features, Wiring.up(coarse.voxels, voxels))
        return Level(voxels, self.blocks[index](features, voxels, time))


class GenerativeDecoder(nn.Module):
    """Grows voxels: at each level, the children of the likely ones, and the encoder's own."""

    def __init__(self, facts: int, widths: Sequence[int], depth: int, times: int = 0) -> None:
        super().__init__()
        self.decoder = Decoder(widths, depth, times)
        self.readers = nn.ModuleList(nn.Linear(facts, width) for width in widths[:-1])
        self.heads = nn.ModuleList(_occupancy_head(width) for width in widths[:-1])

    def forward(
        self, levels: Sequence[Level], describe: Describe, time: int = 0
    ) -> tuple[Level, list[Occupancy]]:
        """The candidates of stride 1, unpruned, and each level's occupancy, finest last."""
        level, occupancies = levels[-1], []
        most = len(level.voxels)
        for index in reversed(range(len(self.heads))):
            voxels = level.voxels.children().union(levels[index].voxels)
            skip = levels[index].on(voxels) + self.readers[index](describe(voxels, 2**index))
            level = self.decoder.rise(index, level, voxels, skip, time)
            logits = self.heads[index](level.features)[:, 0].float()
            # The keys alone: `voxels` has cached its neighbours, which are far larger.
            occupancies.append(Occupancy(2**index, Voxels(voxels.keys), logits))
            if index > 0:
                # Surfaces grow fourfold a level. This bounds memory when a network is lost.
                most *= 4
                rows = likeliest(logits, 2 * most, _KEEP_ABOVE)
                level = Level(voxels[rows], level.features.index_select(0, rows))
        return level, occupancies


class DenseBottleneck(nn.Module):
    """Fills in the coarsest level, so that surfaces can appear far from any input.

    It fills every cell within reach of an input cell: all of a room, but not the way to a stray
    far point, as the input's bounding box would.
    """

    def __init__(self, facts: int, widths: Sequence[int], depth: int) -> None:
        super().__init__()
        self.reader = nn.Linear(facts, widths[0])
        self.encoder = Encoder(widths[0], widths, depth)
        self.decoder = Decoder(widths, depth)

    def forward(self, level: Level, stride: int, describe: Describe) -> Level:
        cells = level.voxels.dilated(-_DENSE_REACH, _DENSE_REACH)
        features = level.on(cells) + self.reader(describe(cells, stride))
        return Level(cells, features + self.decoder(self.encoder(cells, features)).features)


def _occupancy_head(width: int) -> nn.Linear:
    head = nn.Linear(width, 1)
    # Training then grows from the input's voxels, which is far cheaper than shrinking from all.
    nn.init.constant_(head.bias, _KEEP_ABOVE - 0.5)
    return head


def likeliest(logits: Tensor, most: int, above: float) -> Tensor:
    """Ascending rows of the highest logits [N]: at most `most`, and only those over `above`."""
    rows = torch.nonzero(logits > above)[:, 0]
    if len(rows) > most:
        rows = rows[logits[rows].topk(most, sorted=False).indices].sort().values
    return rows
