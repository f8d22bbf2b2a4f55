"""Where things go: on the floor, on the walls, and hanging from the ceiling."""

import math

from quicksplat_ns.rooms import clutter, furniture, materials
from quicksplat_ns.rooms.clutter import ORIGIN
from quicksplat_ns.rooms.dice import Dice
from quicksplat_ns.rooms.parts import Parts, Triple
from quicksplat_ns.rooms.plan import Space
from quicksplat_ns.rooms.textures import Pattern

TRIES = 6  # to find a place for a piece
MOST_PIECES = 36


def furnish(dice: Dice, space: Space, fullness: float) -> None:
    """Fullness is 1 for an ordinary room."""
    mess = dice.scale(2, 16)
    count = min(round(fullness * (4 + 0.5 * space.area)), MOST_PIECES)
    kinds = dice.choices(furniture.KINDS, [kind.frequency for kind in furniture.KINDS], k=count)
    for kind in sorted(kinds, key=lambda kind: -kind.largest[0] * kind.largest[1]):
        size = kind.size(dice)
        if frame := _find_place(dice, space, size, dice.chance(kind.by_wall)):
            kind.build(dice, frame, size, mess * dice.scale(0.3, 2))
            if kind in (furniture.DESK, furniture.TABLE):
                _seat(dice, space, frame, size)
    for _ in range(int(fullness * mess * dice.random())):
        if frame := _find_place(dice, space, (0.2, 0.2, 0.3), dice.chance(0.6)):
            clutter.small_thing(dice, frame.at(0, 0, 0, dice.angle()), dice.scale(0.12, 0.4))
    if dice.chance(0.4):
        x, y = space.spot(dice, 1.3)
        reach = 1.4 * min(float(space.margin.max()), 1.6)
        extent = (
            reach * dice.uniform(0.7, 1.3),
            reach * dice.uniform(0.5, 1),
            dice.uniform(0.006, 0.02),
        )
        corner, turn = 2.0 * dice.chance(0.2), (space.walls[0].frame.yaw, 0, 0)
        space.parts.solid((x, y, 0), extent, materials.fabric(dice), (corner, corner, 0), turn)
    for _ in range(int(sum(wall.length for wall in space.walls) * dice.scale(0.25, 1.5))):
        _hang_on_wall(dice, space, mess)
    for _ in range(dice.randint(0, 2 + int(space.area / 12))):
        _hang_from_ceiling(dice, space)


def _find_place(dice: Dice, space: Space, size: Triple, by_wall: bool) -> Parts | None:
    width, depth, _ = size
    for _ in range(TRIES):
        wall = space.any_wall(dice)
        if by_wall:
            gap, yaw = dice.scale(0.02, 0.15), 0.0
            if dice.chance(0.15):
                gap, yaw = 0.3 * width, dice.spread(0.6)
            frame = wall.frame.at(
                dice.uniform(width / 2, wall.length - width / 2), depth / 2 + gap, 0, yaw
            )
        else:
            x, y = space.spot(dice, depth / 2 + 0.2)
            yaw = wall.frame.yaw if dice.chance(0.6) else dice.angle()
            frame = space.parts.at(x, y, 0, yaw)
        if space.claim(frame, *size):
            return frame
    return None


def _seat(dice: Dice, space: Space, table: Parts, size: Triple) -> None:
    """Draw chairs up to a table. They are one set, so each is built from the same throws."""
    style, chair = dice.random(), furniture.CHAIR.size(dice)
    places = int(size[0] / 0.65)
    for side in (0, math.pi):
        for i in range(places):
            x, y = (i + 0.5 - places / 2) * 0.65, size[1] / 2 + 0.25
            frame = table.at(0, 0, 0, side).at(x, y, 0, math.pi + dice.spread(0.5))
            if dice.chance(0.65) and space.claim(frame, 0.3, 0.3, chair[2]):
                furniture.chair(Dice(style), frame.at(0, dice.uniform(-0.05, 0.25)), chair, 0)


def _hang_on_wall(dice: Dice, space: Space, mess: float) -> None:
    wall, kind = space.any_wall(dice), dice.random()
    width = dice.uniform(0.08, 0.25) if kind < 0.2 else dice.triangular(0.25, 1.6, 0.5)
    if (start := wall.take(dice, width)) is None:
        return
    height = min(width * dice.scale(0.6, 1.6), 1.5)
    level = min(dice.uniform(1.2, 1.75), space.height - 0.1 - height / 2) - height / 2
    floor = wall.frame.at(start + width / 2, 0)
    at, edge = floor.at(0, 0, level), materials.panel(dice)
    if kind < 0.2:  # a switch, a socket or a note
        base = 0.0, 0.0, dice.choice([0.3, 1.1, level])
        floor.box(base, (width, dice.scale(0.01, 0.1), height), materials.goods(dice), 0.005)
    elif kind < 0.38:  # a poster
        at.box(ORIGIN, (width, 0.006, height), materials.picture(dice, width))
    elif kind < 0.58:
        border = width * dice.uniform(0.03, 0.12)
        at.box(ORIGIN, (width, 0.06, height), edge)
        size = width - 2 * border, 0.066, height - 2 * border
        at.box((0, 0, border), size, materials.polished(dice, materials.picture(dice, width)))
    elif kind < 0.66:
        height = dice.uniform(0.6, 1.75)
        at = floor.at(0, 0, dice.uniform(1.8, 2.1) - height)
        at.box(ORIGIN, (width, 0.03, height), edge)
        at.box((0, 0, 0.02), (width - 0.04, 0.036, height - 0.04), materials.MIRROR)
    elif kind < 0.72:
        clutter.panel_screen(dice, at.at(0, 0.05), width, 0.58 * width, materials.metal(dice))
    elif kind < 0.82:
        for i in range(dice.randint(1, 3)):
            shelf = floor.at(0, 0.11, 1.15 + 0.35 * i)
            shelf.box((0, 0, -0.03), (width, 0.22, 0.03), edge)
            if dice.chance(0.5):
                clutter.books(dice, shelf, width, 0.22, 0.3)
            else:
                clutter.strew(dice, shelf, width, 0.22, mess + 6)
    elif kind < 0.89:  # a cupboard or an air conditioner
        tall = dice.uniform(0.25, 0.7)
        base = 0, 0.14, dice.uniform(1.4, space.height - tall - 0.05)
        floor.box(base, (width, 0.28, tall), edge, dice.choice([0, 0.04]))
    elif kind < 0.94:  # a radiator
        fins = materials.patterned(dice, materials.pale(dice), Pattern.STRIPES, 0.7, 0.2)
        floor.box((0, 0.08, 0.15), (width, 0.08, dice.uniform(0.4, 0.7)), fins, 0.015)
    elif kind < 0.97:  # coats
        for _ in range(dice.randint(1, 4)):
            long, turn = dice.uniform(0.5, 1.1), (dice.spread(0.4), dice.spread(0.1), 0)
            base = dice.spread(width / 2), 0.09, 1.75 - long
            floor.box(base, (0.38, 0.16, long), materials.fabric(dice), 0.15, turn)
    else:  # a pipe
        floor.cylinder((0, 0.07, 0), dice.uniform(0.03, 0.12), space.height, materials.metal(dice))


def _hang_from_ceiling(dice: Dice, space: Space) -> None:
    x, y = space.spot(dice, 0.6)
    at, kind = space.parts.at(x, y, space.height, space.walls[0].frame.yaw), dice.random()
    width, tall = dice.uniform(0.15, 0.55), dice.uniform(0.04, 0.3)
    if kind < 0.3:
        at.cylinder((0, 0, -tall / 3), width, tall, materials.lit(dice), tall * dice.random())
    elif kind < 0.55:
        at.box((0, 0, -tall / 4), (1.1, width, tall), materials.lit(dice))
    elif kind < 0.85:
        drop = dice.uniform(0.3, space.height - 1.7)
        at.rod(ORIGIN, (0, 0, -drop), 0.012, materials.metal(dice))
        shade = materials.lit(dice) if dice.chance(0.5) else materials.metal(dice)
        at.cylinder((0, 0, -drop - tall), width, tall + 0.05, shade, dice.choice([0, tall]))
    else:  # in mid-air, so that the networks believe their evidence over their habits
        floating = at.at(0, 0, -dice.uniform(0.5, space.height - 0.6), dice.angle())
        clutter.heap(dice, floating, width, materials.goods(dice))
