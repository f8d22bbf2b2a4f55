"""Floor plans: walls, the gaps in them, and how much room is left on the floor."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from quicksplat_ns.rooms.dice import Dice
from quicksplat_ns.rooms.parts import Parts

CELL = 0.08  # of the grid that keeps track of the floor, in metres


class Opening(NamedTuple):
    start: float  # along the wall
    end: float
    bottom: float
    top: float
    kind: Literal["doorway", "hatch", "door", "window"]


@dataclass
class Wall:
    frame: Parts  # at its start, with x along it and y into the room
    length: float
    openings: list[Opening] = field(default_factory=list)
    taken: list[tuple[float, float]] = field(default_factory=list)

    def take(self, dice: Dice, width: float) -> float | None:
        """The start of a stretch of that width which nothing else hangs on, if one is found."""
        if width < self.length - 0.2:
            for _ in range(4):
                start = dice.uniform(0.1, self.length - width - 0.1)
                if all(start > b + 0.08 or start + width < a - 0.08 for a, b in self.taken):
                    self.taken.append((start, start + width))
                    return start
        return None


class Space:
    """One room, inside a counter-clockwise outline [C, 2]."""

    def __init__(self, parts: Parts, outline: np.ndarray, height: float, thickness: float) -> None:
        self.parts, self.outline, self.height, self.thickness = parts, outline, height, thickness
        self.edges = np.roll(outline, -1, axis=0) - outline
        self.walls = [
            Wall(parts.at(x, y, 0, math.atan2(dy, dx)), math.hypot(dx, dy))
            for (x, y), (dx, dy) in zip(outline.tolist(), self.edges.tolist(), strict=True)
        ]
        self.low, self.high = outline.min(0) - 2 * CELL, outline.max(0) + 2 * CELL
        self.x, self.y = (np.arange(self.low[i], self.high[i], CELL) + CELL / 2 for i in (0, 1))
        self.cells = np.stack(np.meshgrid(self.x, self.y, indexing="ij"), axis=-1)
        self.margin = self.clearance(self.cells)
        self.headroom = np.where(self.margin > 0, height, 0.0)  # how tall a new thing may be
        self.area = float((self.margin > 0).sum()) * CELL**2

    def clearance(self, points: np.ndarray) -> np.ndarray:
        """Distance from points [..., 2] to the nearest wall; negative outside the room."""
        x, y = (points[..., i, None] - self.outline[:, i] for i in (0, 1))
        dx, dy = self.edges.T
        along = ((x * dx + y * dy) / (dx * dx + dy * dy)).clip(0, 1)
        distance = np.sqrt(((x - along * dx) ** 2 + (y - along * dy) ** 2).min(-1))
        crossed = ((y < 0) != (y < dy)) & ((x * dy < y * dx) == (dy > 0))
        return np.where(crossed.sum(-1) % 2 == 1, distance, -distance)

    def sight(self, point: np.ndarray, yaws: np.ndarray) -> np.ndarray:
        """How far it is from a point to a wall in each direction [N]; 0 where there is none."""
        x, y = (self.outline - point).T
        dx, dy = self.edges.T
        cos, sin = np.cos(yaws)[:, None], np.sin(yaws)[:, None]
        slant = cos * dy - sin * dx + 1e-12
        distance, along = (x * dy - y * dx) / slant, (x * sin - y * cos) / slant
        nearest = np.where((distance > 0) & (along >= 0) & (along <= 1), distance, np.inf).min(1)
        return np.where(np.isfinite(nearest), nearest, 0)

    def spot(self, dice: Dice, margin: float) -> np.ndarray:
        """A random point that far from the walls, or as far as the room allows."""
        cells = np.flatnonzero(self.margin >= min(margin, self.margin.max() - CELL))
        return self.cells.reshape(-1, 2)[cells[dice.randrange(len(cells))]]

    def middle(self) -> np.ndarray:
        """The open place that is nearest to the centre."""
        off_centre = np.linalg.norm(self.cells - self.outline.mean(0), axis=-1)
        return self.cells.reshape(-1, 2)[np.argmax(self.margin - 0.2 * off_centre)]

    def is_outermost(self, wall: Wall) -> bool:
        """What stands behind such a wall meets neither the room nor what is behind another."""
        inward = np.array([-math.sin(wall.frame.yaw), math.cos(wall.frame.yaw)])
        return bool(((self.outline - (wall.frame.x, wall.frame.y)) @ inward).min() > -1e-6)

    def any_wall(self, dice: Dice) -> Wall:
        return dice.choices(self.walls, [wall.length for wall in self.walls])[0]

    def claim(self, frame: Parts, width: float, depth: float, height: float) -> bool:
        """Take the floor under a thing centred on a frame, if it fits there."""
        headroom, x, y = self._around(frame.x, frame.y, math.hypot(width, depth) / 2)
        cos, sin = math.cos(frame.yaw), math.sin(frame.yaw)
        under = (np.abs(cos * x + sin * y) < width / 2) & (np.abs(cos * y - sin * x) < depth / 2)
        if not under.any() or headroom[under].min() < height:
            return False
        headroom[under] = 0
        return True

    def keep_clear(self, points: np.ndarray, radius: float) -> None:
        """Let nothing that comes later rise above points [N, 3], within a radius of them."""
        for at_x, at_y, height in points.tolist():
            headroom, x, y = self._around(at_x, at_y, radius)
            np.minimum(headroom, height, out=headroom, where=x * x + y * y < radius**2)

    def _around(self, x: float, y: float, reach: float) -> tuple[np.ndarray, ...]:
        rows, columns = (
            slice(max(int((at - reach) / CELL), 0), max(int((at + reach) / CELL) + 1, 0))
            for at in (x - self.low[0], y - self.low[1])
        )
        return self.headroom[rows, columns], self.x[rows, None] - x, self.y[columns] - y


def draw_plan(
    dice: Dice, parts: Parts, least_width: float, doorways: float, sill: float
) -> list[Space]:
    """The main room, then those that its doorways lead to. Their first wall is one of its own."""
    height = dice.uniform(2.2, 3.0) if dice.chance(0.8) else dice.uniform(3.0, 4.0)
    main = Space(parts, _outline(dice, least_width), height, dice.uniform(0.12, 0.3))
    spaces = [main]
    for wall in dice.sample(main.walls, len(main.walls)):
        if (
            main.is_outermost(wall)
            and wall.length > 2
            and len(spaces) < 3
            and dice.chance(doorways)
        ):
            spaces.append(_next_room(dice, main, wall, sill))
        else:
            _pierce(dice, wall, height)
    for space in spaces[1:]:
        _pierce(dice, space.walls[2], height)
    return spaces


def _outline(dice: Dice, least_width: float) -> np.ndarray:
    width = dice.scale(3.0, 7.0)
    length = min(width * dice.scale(1.0, 1.8), 12.0)
    if dice.chance(0.12):  # a corridor
        width, length = dice.uniform(1.6, 2.8), dice.uniform(5, 12)
    width, length = max(width, least_width), max(length, least_width)
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (length / 2, width / 2)
    if dice.chance(0.3):
        corners += [[dice.spread(0.13 * width) for _ in "xy"] for _ in corners]
    points = []
    for i, corner in enumerate(corners):
        back, ahead = corners[i - 1] - corner, corners[(i + 1) % 4] - corner
        kind, most = dice.random(), 0.36 if dice.chance(0.5) else 0.16
        a, b = back * dice.uniform(0.3, 1) * most, ahead * dice.uniform(0.3, 1) * most
        if kind < 0.25 and width > 2.8:  # an L shape, or a shaft in the corner
            points += [corner + a, corner + a + b, corner + b]
        elif kind < 0.33:
            points += [corner + a, corner + b]
        else:
            points.append(corner)
        if dice.chance(0.2) and np.hypot(*ahead) > 3.5:  # an alcove or a chimney breast
            depth = dice.uniform(0.3, 1.2) if dice.chance(0.6) else -dice.uniform(0.15, 0.4)
            out = np.array([ahead[1], -ahead[0]]) / np.hypot(*ahead) * depth
            a, b = corner + 0.39 * ahead, corner + 0.61 * ahead
            points += [a, a + out, b + out, b]
    yaw = dice.angle()
    return np.array(points) @ [[math.cos(yaw), math.sin(yaw)], [-math.sin(yaw), math.cos(yaw)]]


def _next_room(dice: Dice, main: Space, wall: Wall, sill: float) -> Space:
    width = dice.uniform(0.8, 1.0) if dice.chance(0.7) else dice.uniform(1.0, wall.length - 0.8)
    start = dice.uniform(0.3, wall.length - width - 0.3)
    top = dice.uniform(2.0, 2.1) if width < 1 else dice.uniform(2.0, main.height - 0.1)
    wall.openings.append(Opening(start, start + width, sill, top, "hatch" if sill else "doorway"))
    wall.taken.append((start, start + width))
    left = max(start - dice.uniform(0.3, 2.5), 0.15)
    right = min(start + width + dice.uniform(0.3, 2.5), wall.length - 0.15)
    near, far = -main.thickness, -main.thickness - dice.uniform(1.4, 3.5)
    corners = (right, near), (left, near), (left, far), (right, far)
    outline = np.array([wall.frame.point(x, y, 0)[:2] for x, y in corners])
    space = Space(main.parts, outline, main.height, 0.12)
    space.walls[0].taken.append((right - start - width, right - start))
    threshold = np.array([wall.frame.point(start + width / 2, near / 2, 0)])
    for either in (main, space):
        either.keep_clear(threshold, 0.8)
    return space


def _pierce(dice: Dice, wall: Wall, height: float) -> None:
    for _ in range(math.ceil(wall.length / 3)):
        kind = dice.random()
        width = dice.uniform(0.75, 1.0) if kind < 0.25 else dice.uniform(0.6, 2.2)
        if kind < 0.5 and (start := wall.take(dice, width)) is not None:
            if kind < 0.25:
                opening = Opening(start, start + width, 0, dice.uniform(1.98, 2.12), "door")
            else:
                sill = dice.uniform(0.6, 1.2) if dice.chance(0.8) else 0.1
                top = dice.uniform(1.9, height - 0.15)
                opening = Opening(start, start + width, sill, top, "window")
            wall.openings.append(opening)
