"""What some rooms have that misleads stereo badly. The default is none of it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from quicksplat_ns.rooms.dice import Dice
from quicksplat_ns.rooms.materials import MIRROR, Material, panel
from quicksplat_ns.rooms.paths import CameraPath
from quicksplat_ns.rooms.plan import Space

_SHINY_AREA = 0.3  # square metres of a solid's largest face, above which sheen may reach it


@dataclass(frozen=True)
class Twists:
    mirror: bool = False
    """A mirror on the stretch of wall that the cameras face most."""
    glass: tuple[float, float, float] = 1.0, 0.45, 1.95
    """Its width, and the heights of its lower and upper edge, in metres."""
    doorways: float = 0.3
    """The chance that an outer wall opens on another room."""
    sill: float = 0.0
    """The height at which those openings begin. Above the floor, they are hatches."""
    sheen: float = 0.0
    """Share of the large surfaces, ceilings too, that show strong highlights and reflections."""
    roofless: bool = False
    """Open sky in place of the main room's ceiling."""

    @staticmethod
    def random(seed: int) -> Twists:
        """The mix that the networks train on."""
        dice = Dice(f"twists {seed}")
        return Twists(
            mirror=dice.chance(0.5),
            glass=(dice.uniform(0.6, 1.6), dice.uniform(0.05, 1.0), dice.uniform(1.75, 2.1)),
            doorways=dice.uniform(0.25, 0.75),
            sill=dice.chance(0.12) * dice.uniform(0.7, 1.1),
            sheen=dice.chance(0.45) * dice.random() / 2,
            roofless=dice.chance(0.07),
        )


def hang_mirror(dice: Dice, space: Space, path: CameraPath, glass: tuple[float, ...]) -> None:
    """Before the furniture, which then keeps clear of it. Nothing, if no wall has room."""
    width, sill, top = glass
    gaze = np.stack([np.cos(path.angles[:, 0]), np.sin(path.angles[:, 0])], axis=1)
    places = []
    for wall in space.walls:
        for start in np.arange(0.15, wall.length - width - 0.15, 0.1).tolist():
            if all(start > b + 0.1 or start + width < a - 0.1 for a, b in wall.taken):
                front = np.array(wall.frame.point(start + width / 2, 0.3, 0)[:2])
                ways = front - path.positions[:, :2]
                facing = (ways * gaze).sum(1) / np.linalg.norm(ways, axis=1)
                squarely = ways @ (np.sin(wall.frame.yaw), -np.cos(wall.frame.yaw)) > 0.5
                places.append((float((facing.clip(0) ** 8 * squarely).sum()), start, wall))
    if places:
        _, start, wall = max(places, key=lambda place: place[0])
        wall.taken.append((start, start + width))
        at = wall.frame.at(start + width / 2, 0, sill)
        at.box((0, 0, -0.03), (width + 0.06, 0.03, top - sill + 0.06), panel(dice))
        at.box((0, 0, 0), (width, 0.036, top - sill), MIRROR)
        space.keep_clear(np.array([at.point(0, 0.3, 0)]), 0.7)


def add_sheen(dice: Dice, shapes: np.ndarray, materials: np.ndarray, share: float) -> None:
    """In place, on the tables of `Parts.tables`."""
    faces = 4 * np.sort(shapes[:, 12:15], axis=1)[:, 1:].prod(1)
    for row in np.flatnonzero(faces > _SHINY_AREA):
        if dice.chance(share):
            old = Material(*materials[row])
            materials[row] = old._replace(
                gloss=dice.scale(0.15, 1.2),
                shininess=dice.scale(5, 120),
                mirror=max(old.mirror, dice.scale(0.02, 0.25) * dice.chance(0.3)),
            )
