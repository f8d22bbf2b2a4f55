"""The building itself: floor, ceiling, walls, doors, windows, beams, columns and stairs."""

import math

import numpy as np

from quicksplat_ns.rooms import materials
from quicksplat_ns.rooms.dice import Dice
from quicksplat_ns.rooms.materials import Material
from quicksplat_ns.rooms.parts import Parts
from quicksplat_ns.rooms.plan import Opening, Space, Wall

SLAB = 0.5  # thickness of floors and ceilings
STEP_UP = 0.002  # keeps two faces out of one plane, where either could show


def build_shell(dice: Dice, space: Space, is_main: bool, roofed: bool) -> None:
    paint = materials.wall(dice)
    trim = materials.panel(dice) if dice.chance(0.5) else Material(*materials.pale(dice))
    skirting = dice.uniform(0.05, 0.16) if dice.chance(0.75) else 0.0
    _slabs(dice, space, 0.0 if is_main else STEP_UP, roofed)
    before = np.roll(space.edges, 1, axis=0)
    convex = before[:, 0] * space.edges[:, 1] > before[:, 1] * space.edges[:, 0]
    overhang = np.where(convex, space.thickness, -STEP_UP).tolist()
    for i, wall in list(enumerate(space.walls))[0 if is_main else 1 :]:
        own = materials.wall(dice) if dice.chance(0.15) else paint
        start, stop = -overhang[i], wall.length + overhang[(i + 1) % len(overhang)]
        solid: list[tuple[float, float, float, float]] = []  # left, right, bottom, top
        for gap in sorted(wall.openings):
            solid += [(start, gap.start, 0, space.height), (gap.start, gap.end, 0, gap.bottom)]
            solid.append((gap.start, gap.end, gap.top, space.height))
            start = gap.end
            _fit(dice, space, wall, gap, trim)
        for left, right, bottom, top in [*solid, (start, stop, 0, space.height)]:
            if top > bottom:
                x, width = (left + right) / 2, right - left + 2 * STEP_UP
                size = width, space.thickness, top - bottom + 2 * STEP_UP
                wall.frame.box((x, -space.thickness / 2, bottom - STEP_UP), size, own)
                if skirting and bottom == 0:
                    wall.frame.box((x, 0, 0), (width + STEP_UP, 0.03, min(skirting, top)), trim)
    if is_main:
        _structure(dice, space, paint)


def _slabs(dice: Dice, space: Space, lift: float, roofed: bool) -> None:
    frame = max(space.walls, key=lambda wall: wall.length).frame
    cos, sin = math.cos(frame.yaw), math.sin(frame.yaw)
    local = (space.outline - (frame.x, frame.y)) @ [[cos, -sin], [sin, cos]]
    x, y = (local.min(0) + local.max(0)) / 2
    width, depth = np.ptp(local, axis=0) + 2 * space.thickness - STEP_UP
    frame.box((x, y, lift - SLAB), (width, depth, SLAB), materials.floor(dice))
    if roofed:
        frame.box((x, y, space.height - lift), (width, depth, SLAB), materials.ceiling(dice))


def _fit(dice: Dice, space: Space, wall: Wall, gap: Opening, trim: Material) -> None:
    """What goes in and around an opening."""
    width, height = gap.end - gap.start, gap.top - gap.bottom
    frame = wall.frame.at((gap.start + gap.end) / 2, 0, gap.bottom)
    if gap.kind == "window":
        _window(dice, frame, width, height, space.thickness, trim)
        if dice.chance(0.55):
            _curtains(dice, wall.frame.at(gap.start + width / 2, 0.12), width + 0.3, gap)
        return
    if dice.chance(0.8):
        casing, y, depth = dice.uniform(0.05, 0.11), -space.thickness / 2, space.thickness + 0.04
        for side in (-1, 1):
            frame.box((side * (width + casing - 0.02) / 2, y, 0), (casing, depth, height), trim)
        frame.box((0, y, height - 0.01), (width + 2 * casing, depth + 0.01, casing), trim)
    if gap.kind == "door":
        _door(dice, frame.at(0, -dice.uniform(0.01, 0.1)), width, height)
        space.keep_clear(np.array([frame.point(0, 0.2, 0)]), 0.5)
    elif width < 1 and dice.chance(0.6):
        hinge = frame.at(-width / 2, 0.03, 0, dice.uniform(1.4, 2.8))
        _door(dice, hinge.at(width / 2, 0), width, height)


def _door(dice: Dice, frame: Parts, width: float, height: float) -> None:
    leaf = materials.panel(dice)
    if dice.chance(0.25):
        leaf = materials.polished(dice, Material(*materials.dark(dice)))
    frame.box((0, 0, 0), (width, 0.04, height), leaf)
    if dice.chance(0.35):
        for bottom, tall in ((0.15, 0.7), (1.1, height - 1.25)):
            frame.box((0, 0, bottom), (width - 0.25, 0.06, tall), leaf, 0.01)
    x, handle = dice.side() * (width / 2 - 0.12), materials.metal(dice)
    frame.rod((x - 0.05, 0.06, 1.0), (x + 0.05, 0.06, 1.0), 0.022, handle)


def _window(
    dice: Dice, frame: Parts, width: float, height: float, reveal: float, trim: Material
) -> None:
    bar, y = dice.uniform(0.03, 0.08), -0.7 * reveal
    across, up = dice.randint(1, 3), dice.randint(1, 3)
    for i in range(across + 1):
        frame.box((width * (i / across - 0.5), y, 0), (bar, 0.05, height), trim)
    for i in range(up + 1):
        frame.box((0, y, height * i / up - bar / 2), (width, 0.04, bar), trim)
    frame.box((0, 0, -0.02), (width + 0.1, dice.uniform(0.05, 0.25), 0.03), trim)
    kind = dice.random()
    if kind < 0.2:  # a blind, partly drawn
        drawn = height * dice.uniform(0.3, 1)
        blind = materials.fabric(dice)._replace(glow=dice.uniform(0.2, 2))
        frame.box((0, -0.03, height - drawn), (width, 0.01, drawn), blind)
    elif kind < 0.3:
        for i in range(int(height * dice.uniform(0.4, 1) / 0.07)):
            slat = width, 0.05, 0.003
            frame.box((0, -0.03, height - 0.07 * i), slat, trim, turn=(0, 0, 0.8))


def _curtains(dice: Dice, frame: Parts, width: float, gap: Opening) -> None:
    cloth = materials.fabric(dice)._replace(glow=dice.scale(0.02, 0.6))
    bottom = 0.04 if dice.chance(0.6) else max(gap.bottom - 0.15, 0.04)
    top, fold = gap.top + 0.1, dice.uniform(0.08, 0.16)
    frame.rod((-width / 2, 0, top), (width / 2, 0, top), 0.025, materials.metal(dice))
    for side in (-1, 1):
        for i in range(math.ceil(width * dice.uniform(0.1, 0.5) / fold)):
            base = side * (width / 2 - i * fold), dice.spread(0.02), bottom
            size = 1.4 * fold, dice.uniform(0.05, 0.1), top - bottom
            frame.solid(base, size, cloth, (1, 1, 0))


def _structure(dice: Dice, space: Space, paint: Material) -> None:
    wall = max(space.walls, key=lambda wall: wall.length)
    if space.height > 2.5 and dice.chance(0.3):
        beam = paint if dice.chance(0.6) else materials.wood(dice)
        width, drop = dice.uniform(0.1, 0.4), dice.uniform(0.1, 0.35)
        for x in np.arange(dice.uniform(0.3, 1.5), wall.length, dice.uniform(0.7, 3)).tolist():
            foot = np.array(wall.frame.point(x, 0.01, 0)[:2])
            span = float(space.sight(foot, np.array([wall.frame.yaw + math.pi / 2]))[0])
            wall.frame.box((x, span / 2, space.height - drop), (width, span + 0.1, drop), beam)
    if dice.chance(0.12):  # under a roof
        pitch = 0, 0, dice.uniform(0.5, 0.9)
        base, size = (wall.length / 2, 0.2, space.height - 0.35), (wall.length, 1.6, 0.1)
        wall.frame.box(base, size, paint, turn=pitch)
    for _ in range(dice.choice([0, 0, 0, 1, 3])):
        width = dice.uniform(0.2, 0.55)
        x, y = space.spot(dice, 0.3)
        frame = space.parts.at(x, y, 0, wall.frame.yaw)
        if space.area > 18 and space.claim(frame, width, width, space.height):
            radius = width * dice.chance(0.4)
            frame.solid((0, 0, 0), (width, width, space.height), paint, (radius, radius, 0))
    if dice.chance(0.15):
        _stairs(dice, space)
    for wall in filter(space.is_outermost, space.walls):
        if any(gap.kind == "window" for gap in wall.openings) and dice.chance(0.3):
            sunlit = materials.floor(dice)._replace(glow=dice.scale(1, 8), mirror=0)
            base = wall.length / 2, -dice.uniform(1.5, 5), -1
            wall.frame.box(base, (wall.length, 0.2, dice.uniform(2, 5)), sunlit)  # across the yard


def _stairs(dice: Dice, space: Space) -> None:
    steps, rise, run = dice.randint(4, int(space.height / 0.19)), 0.18, dice.uniform(0.24, 0.3)
    width, is_open, way = dice.uniform(0.7, 1.1), dice.chance(0.4), dice.side()
    tread, rail = materials.floor(dice), materials.metal(dice)
    for _ in range(8):
        wall = space.any_wall(dice)
        frame = wall.frame.at(dice.uniform(0, wall.length), width / 2 + 0.01)
        if space.claim(frame, steps * run, width, 1.9):
            for i in range(1, steps + 1):
                x, top, y = way * (i - 0.5 - steps / 2) * run, i * rise, width / 2 - 0.03
                thick = 0.04 if is_open else top
                frame.box((x, 0, top - thick), (run + 0.01, width, thick), tread)
                frame.rod((x, y, top), (x, y, top + 0.85), 0.025, rail)
            end = way * (steps - 1) * run / 2
            frame.rod((-end, y, rise + 0.85), (end, y, steps * rise + 0.85), 0.045, rail)
            return
