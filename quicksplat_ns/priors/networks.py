"""The three networks: one places voxels, one adds more, and one updates them all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from quicksplat_ns import backend
from quicksplat_ns.evidence.facts import COLOUR, FACTS, SEED_FACTS, VOXEL, Evidence
from quicksplat_ns.priors.scaffold import LATENT, OFFSET, DiskDecoder, Placer, Scaffold
from quicksplat_ns.sparse.unet import (
    Decoder,
    DenseBottleneck,
    Encoder,
    GenerativeDecoder,
    Level,
    Occupancy,
    likeliest,
)
from quicksplat_ns.stereo.network import StereoNetwork

STEPS = 5  # that the networks tell apart; any later step is taken for the last
# Occupancy logits. From points alone the odds are low everywhere, and holes cost more than guesses.
_PLACE_ABOVE, _GUESS_ABOVE = -0.5, -1.0
_ADD_ABOVE = -3.5
_FIRST_BUDGET = 20_000  # new voxels at the first step, or a sixth of a larger scaffold


@dataclass(frozen=True)
class Architecture:
    """Widths at strides 1, 2, 4, 8 and 16, in multiples of 16, and residual blocks a level."""

    initializer: Sequence[int] = (32, 64, 64, 64, 64)
    densifier: Sequence[int] = (32, 32, 64, 64, 64)
    optimizer: Sequence[int] = (64, 64, 64, 64, 64)
    depth: int = 1
    bottleneck: int | None = None  # the initializer's width at stride 32, if not that at 16
    stereo: Sequence[int] = ()  # the stereo network's widths, if there is one


_STEREO = 24, 32, 48, 64, 80
SIZES = {
    "shipped": Architecture(stereo=_STEREO),
    "published": Architecture(
        (64, 64, 96, 128, 128), (64, 64, 96, 128, 128), (64, 96, 128, 192, 256), 2, 256, _STEREO
    ),
}


class _Grower(nn.Module):
    """What the initializer and the densifier share: from encoded levels to new latents."""

    def __init__(self, widths: Sequence[int], depth: int, times: int = 0) -> None:
        super().__init__()
        self.decoder = GenerativeDecoder(FACTS, widths, depth, times)
        self.placer = Placer(widths[0])

    def place(self, level: Level, logits: Tensor, rows: Tensor, evidence: Evidence) -> Scaffold:
        chosen = Level(level.voxels[rows], level.features.index_select(0, rows))
        colours = evidence.describe(chosen.voxels, 1)[:, COLOUR] + 0.5
        return self.placer(chosen, logits.index_select(0, rows), colours)


class Initializer(_Grower):
    """The first scaffold, from the evidence alone."""

    def __init__(self, widths: Sequence[int], depth: int, bottleneck: int | None) -> None:
        super().__init__(widths, 2 * depth)
        self.encoder = Encoder(SEED_FACTS, widths, depth)
        self.bottleneck = DenseBottleneck(FACTS, [widths[-1], bottleneck or widths[-1]], 2 * depth)

    def forward(self, seeds: Level, evidence: Evidence) -> tuple[Scaffold, list[Occupancy]]:
        levels = self.encoder(seeds.voxels, seeds.features)
        levels[-1] = self.bottleneck(levels[-1], 2 ** (len(levels) - 1), evidence.describe)
        level, occupancies = self.decoder(levels, evidence.describe)
        logits = occupancies[-1].logits
        above = _PLACE_ABOVE if evidence.fine.confidence.any() else _GUESS_ABOVE
        rows = likeliest(logits, len(logits), above)
        return self.place(level, logits, rows, evidence), occupancies


class Densifier(_Grower):
    """New voxels near the scaffold's: the likeliest n(t), where n halves at each step."""

    def __init__(self, widths: Sequence[int], depth: int) -> None:
        super().__init__(widths, depth, STEPS)
        self.encoder = Encoder(2 * LATENT, widths, depth, STEPS)

    def forward(
        self, scaffold: Scaffold, gradient: Tensor, evidence: Evidence, time: int
    ) -> tuple[Scaffold, list[Occupancy]]:
        levels = self.encoder(scaffold.voxels, _read(scaffold, gradient), time)
        level, occupancies = self.decoder(levels, evidence.describe, time)
        logits = occupancies[-1].logits
        scores = logits.detach().masked_fill(scaffold.voxels.rows_of(level.voxels) >= 0, -torch.inf)
        rows = likeliest(scores, budget(len(scaffold), time), _ADD_ABOVE)
        return self.place(level, logits, rows, evidence), occupancies


class Optimizer(nn.Module):
    """A bounded update of every latent, from its gradient and the evidence at its point."""

    def __init__(self, widths: Sequence[int], depth: int) -> None:
        super().__init__()
        self.encoder = Encoder(2 * LATENT + FACTS, widths, depth, STEPS)
        self.decoder = Decoder(widths, depth, STEPS)
        self.head = nn.Linear(widths[0], LATENT + 1)
        # Training starts from a step that changes next to nothing.
        nn.init.normal_(self.head.weight, std=1e-3)
        nn.init.zeros_(self.head.bias)

    def forward(
        self, scaffold: Scaffold, gradient: Tensor, evidence: Evidence, time: int
    ) -> Scaffold:
        facts = evidence.facts(scaffold.points.detach(), VOXEL)
        inputs = _read(scaffold, gradient, facts)
        levels = self.encoder(scaffold.voxels, inputs, time)
        del facts, inputs  # gigabytes, in a building
        level = self.decoder(levels, time)
        update, lift = self.head(level.features).float().tanh().split([LATENT, 1], dim=1)
        # Moving along the normal is what corrects a surface, so it has an output of its own.
        offset = 0.5 * update[:, OFFSET] + lift * scaffold.normals.detach()
        update = torch.cat([offset, update[:, OFFSET.stop :]], dim=1)
        return Scaffold(scaffold.voxels, scaffold.latents + max(0.7**time, 0.5) * update)


class Priors(nn.Module):
    """All the learned weights. The networks run in bf16 on a GPU; latents stay in float32."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.digest = ""  # SHA-256 of the file that these weights came from, if any
        self.initializer = Initializer(
            architecture.initializer, architecture.depth, architecture.bottleneck
        )
        self.densifier = Densifier(architecture.densifier, architecture.depth)
        self.optimizer = Optimizer(architecture.optimizer, architecture.depth)
        self.decoder = DiskDecoder()
        self.stereo = StereoNetwork(architecture.stereo) if architecture.stereo else None

    def start(self, evidence: Evidence) -> tuple[Scaffold, list[Occupancy]]:
        seeds = Level(*evidence.seeds)  # camera geometry needs full precision
        with backend.half_precision(seeds.features.device):
            return self.initializer(seeds, evidence)

    def step(
        self, scaffold: Scaffold, gradient: Tensor, evidence: Evidence, time: int
    ) -> tuple[Scaffold, list[Occupancy]]:
        """Add voxels, whose gradient counts as zero, then update all."""
        with backend.half_precision(gradient.device):
            added, occupancies = self.densifier(scaffold, gradient, evidence, time)
            grown = scaffold.joined(added)
            gradient = Level(scaffold.voxels, gradient).on(grown.voxels)
            return self.optimizer(grown, gradient, evidence, time), occupancies


def budget(voxels: int, time: int) -> int:
    """n(t): how many voxels the densifier may add to a scaffold of that size."""
    return max(_FIRST_BUDGET, voxels // 6) >> time


def _read(scaffold: Scaffold, *others: Tensor) -> Tensor:
    """Lowered part by part, since the whole is a building's largest tensor."""
    parts = [backend.lowered(scaffold.latents.asinh()), *map(backend.lowered, others)]
    return torch.cat(parts, dim=1)
