"""A list of solids under construction, added to from a frame that can be moved and turned."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from quicksplat_ns.rooms.materials import Material
from quicksplat_ns.rooms.solids import SHARP

Triple = tuple[float, float, float]
UPRIGHT = (0.0, 0.0, 0.0)


@dataclass
class Parts:
    """A thing stands on its frame's origin with its width along x, and faces +y.

    A solid is placed by the middle of its base, and then turned about its centre by yaw, pitch and
    roll: about z, the new y and the new x.
    """

    rows: list[tuple[float, ...]] = field(default_factory=list)
    x: float = 0.0
    y: float = 0.0
    z: float = 0.0
    yaw: float = 0.0

    def point(self, x: float, y: float, z: float) -> Triple:
        cos, sin = math.cos(self.yaw), math.sin(self.yaw)
        return self.x + cos * x - sin * y, self.y + sin * x + cos * y, self.z + z

    def at(self, x: float, y: float, z: float = 0.0, yaw: float = 0.0) -> Parts:
        """Another frame, given in this one, that adds to the same list."""
        return Parts(self.rows, *self.point(x, y, z), self.yaw + yaw)

    def solid(
        self, base: Triple, size: Triple, material: Material, radii: Triple, turn: Triple = UPRIGHT
    ) -> None:
        centre = self.point(base[0], base[1], base[2] + size[2] / 2)
        self.rows.append((*centre, self.yaw + turn[0], turn[1], turn[2], *size, *radii, *material))

    def box(
        self,
        base: Triple,
        size: Triple,
        material: Material,
        rounding: float = 0.0,
        turn: Triple = UPRIGHT,
    ) -> None:
        self.solid(base, size, material, (rounding, rounding, rounding), turn)

    def cylinder(
        self, base: Triple, width: float, height: float, material: Material, rounding: float = 0.0
    ) -> None:
        self.solid(base, (width, width, height), material, (width, width, rounding))

    def blob(self, base: Triple, size: Triple, material: Material, turn: Triple = UPRIGHT) -> None:
        self.solid(base, size, material, size, turn)

    def rod(self, start: Triple, end: Triple, width: float, material: Material) -> None:
        x, y, z = end[0] - start[0], end[1] - start[1], end[2] - start[2]
        length = math.hypot(x, y, z) + width
        base = start[0] + x / 2, start[1] + y / 2, start[2] + (z - length) / 2
        turn = math.atan2(y, x), math.atan2(math.hypot(x, y), z), 0.0
        self.solid(base, (width, width, length), material, (width, width, width / 2), turn)

    def tables(self) -> tuple[np.ndarray, np.ndarray]:
        """Shapes [S, 18], as `Solids` takes them, and materials [S, 12]."""
        rows = np.array(self.rows)
        axes = Rotation.from_euler("ZYX", rows[:, 3:6]).as_matrix().transpose(0, 2, 1)
        half = np.maximum(rows[:, 6:9] / 2, SHARP)
        radii = rows[:, 9:12].clip(SHARP, half)
        return np.hstack([rows[:, :3], axes.reshape(-1, 9), half, radii]), rows[:, 12:]
