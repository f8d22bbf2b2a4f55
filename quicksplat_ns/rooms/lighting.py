"""Lamps, and the soft light that they spread through a room, kept on a coarse grid of probes."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.rooms.dice import Dice
from quicksplat_ns.rooms.plan import Space
from quicksplat_ns.rooms.solids import Solids, dot, unit

PROBES = 40_000
OCCLUSION_REACH = 0.9  # things farther than this from a probe do not darken it, in metres
LAMP_SIZE = 1.2  # light stops growing this near to a lamp, in metres


@dataclass(frozen=True)
class Lamps:
    positions: np.ndarray  # [L, 3]; the first also casts sharp shadows
    powers: np.ndarray  # [L]
    key_power: float  # of those sharp shadows' light
    ambient: float
    tint: tuple[float, float, float]  # of lamplight against ambient light
    sky: float
    corners: np.ndarray  # [2, 3]: the lowest and highest of the building


def place_lamps(dice: Dice, spaces: list[Space]) -> Lamps:
    main, positions = spaces[0], []
    for space in [main] * dice.randint(1, 3) + spaces[1:]:
        high = space.height - dice.uniform(0.4, 0.7)
        positions.append(
            (*space.spot(dice, 0.4), high if dice.chance(0.75) else dice.uniform(1.3, 1.9))
        )
    windows = [(wall, gap) for wall in main.walls for gap in wall.openings if gap.kind == "window"]
    for wall, gap in windows[:2]:
        positions.append(
            wall.frame.point((gap.start + gap.end) / 2, 0.3, (gap.bottom + gap.top) / 2)
        )
    powers = np.array([dice.scale(1.5, 6) for _ in positions])
    outline, warmth = np.vstack([space.outline for space in spaces]), dice.uniform(-0.12, 0.25)
    return Lamps(
        np.array(positions),
        powers,
        key_power=dice.scale(1, 5) if dice.chance(0.4) else dice.scale(0.1, 0.6),
        ambient=dice.scale(0.35, 1.3),
        tint=(1 + warmth, 1, 1 - 1.4 * warmth),
        sky=dice.scale(3, 15),
        corners=np.array([[*outline.min(0), 0], [*outline.max(0), main.height]]),
    )


@dataclass(frozen=True)
class Light:
    lamps: Lamps
    # [1, 6, Z, Y, X]: ambient light, lamplight and its flow (3), all times the sixth: the share of
    # probes there that lie in the open. Probes inside walls thus leave no pattern on them.
    probes: Tensor
    spacing: float
    corners: Tensor  # [2, 3, 1]
    key: Tensor  # [3, 1]
    tint: Tensor  # [3, 1]

    @staticmethod
    def of(lamps: Lamps, solids: Solids) -> Light:
        new = solids.shapes.new_tensor
        low, high = lamps.corners + np.array([[0.02], [-0.02]])
        spacing = float(np.prod(high - low) / PROBES) ** (1 / 3)
        counts = np.ceil((high - low) / spacing).astype(int) + 1
        axes = [new(np.linspace(*span)) for span in zip(low, high, counts, strict=True)]
        points = torch.stack(torch.meshgrid(*axes[::-1], indexing="ij")[::-1]).view(3, 1, -1)

        offsets = new(lamps.positions.T)[:, :, None] - points
        diagonals = unit(new(list(itertools.product((-1.0, 1.0), repeat=3))).T)
        directions = torch.cat(
            [unit(offsets), diagonals[:, :, None].expand(-1, -1, points.shape[2])], 1
        )
        free, _ = solids.cast(points.expand_as(directions).flatten(1), directions.flatten(1))
        to_lamps, around = free.view(directions.shape[1:]).split([len(lamps.powers), 8])

        squared = dot(offsets, offsets)
        visible = 0.15 + 0.85 * (to_lamps.square() > squared)
        arriving = new(lamps.powers)[:, None] * visible / (squared + LAMP_SIZE**2)
        openness = (around / OCCLUSION_REACH).clamp(max=1).mean(0, keepdim=True)
        flow = (unit(offsets) * arriving).sum(1)
        values = [
            lamps.ambient * openness,
            arriving.sum(0) * openness,
            flow,
            torch.ones_like(openness),
        ]
        probes = (torch.cat(values) * (around[0] > 0)).view(1, 6, *counts[::-1].tolist())
        probes = F.avg_pool3d(probes, 3, stride=1, padding=1)
        corners, key = new(np.stack([low, high]))[:, :, None], new(lamps.positions[0])[:, None]
        return Light(lamps, probes, spacing, corners, key, new(lamps.tint)[:, None])

    def soft(self, points: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
        """The light [3, N] that falls on surfaces, and its flow: a vector towards its source."""
        low, high = self.corners
        grid = (points + self.spacing * normals - low) * (2 / (high - low)) - 1
        sampled = F.grid_sample(
            self.probes, grid.T[None, None, None], padding_mode="border", align_corners=True
        ).view(6, -1)
        ambient, lamplight, flow = (sampled[:5] / (sampled[5] + 1e-3)).split([1, 1, 3])
        direct = 0.3 * lamplight + 0.7 * dot(flow, normals).clamp(min=0)
        return 0.03 + ambient * (1 + 0.15 * normals[2]) + direct * self.tint, flow

    def sharp(self, solids: Solids, points: Tensor) -> Tensor:
        """The flow [3, N] of the first lamp's light at points just off their surfaces."""
        offsets = self.key - points
        directions, squared = unit(offsets), dot(offsets, offsets)
        visible = solids.cast(points, directions)[0].square() > squared
        return directions * (self.lamps.key_power * visible / (squared + LAMP_SIZE**2))
