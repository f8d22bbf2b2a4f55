"""Furniture, built to a given size, with `mess` small things to a square metre on top."""

import math
from collections.abc import Callable
from typing import NamedTuple

from quicksplat_ns.rooms import clutter, materials
from quicksplat_ns.rooms.clutter import ORIGIN
from quicksplat_ns.rooms.dice import Dice
from quicksplat_ns.rooms.materials import Material
from quicksplat_ns.rooms.parts import Parts, Triple

CORNERS = (-1, -1), (1, -1), (1, 1), (-1, 1)


def _legs(dice: Dice, at: Parts, size: Triple, material: Material) -> None:
    thick, splay = dice.scale(0.018, 0.07), dice.choice([0, 0, 0.05])
    for sx, sy in CORNERS:
        x, y = sx * (size[0] / 2 - 0.05), sy * (size[1] / 2 - 0.05)
        if splay:
            at.rod((x, y, 0), (x - sx * splay, y - sy * splay, size[2] - thick), thick, material)
        else:
            at.box((x, y, 0), (thick, thick, size[2]), material)


def _cushions(dice: Dice, at: Parts, width: float) -> None:
    for _ in range(dice.randint(0, 3)):
        size = dice.uniform(0.3, 0.55), dice.uniform(0.1, 0.18), dice.uniform(0.3, 0.42)
        turn = dice.spread(0.4), dice.spread(0.2), dice.uniform(0.2, 0.9)
        at.solid(
            (dice.spread(width / 2), 0, -0.03), size, materials.fabric(dice), (0.1, 1, 0.1), turn
        )


def sofa(dice: Dice, at: Parts, size: Triple, mess: float) -> None:
    width, depth, height = size
    cloth, soft = materials.fabric(dice), dice.uniform(0.02, 0.12)
    lift, seat, arm = (
        dice.choice([0.02, 0.08, 0.16]),
        dice.uniform(0.38, 0.48),
        dice.uniform(0.08, 0.24),
    )
    _legs(dice, at, (width - 0.05, depth - 0.05, lift + 0.03), materials.metal(dice))
    at.box((0, 0, lift), (width - 0.02, depth - 0.02, seat - 0.12 - lift), cloth, soft / 2)
    at.box((0, 0.1 - depth / 2, lift), (width - 0.01, 0.2, height - lift - 0.05), cloth, soft)
    if dice.chance(0.85):
        rest = arm, depth, dice.uniform(0.55, height) - lift
        for side in (-1, 1):
            at.box((side * (width - arm) / 2, 0, lift), rest, cloth, soft)
    seats = max(round(width / 0.8), 1)
    each = (width - 2 * arm) / seats
    for i in range(seats):
        x = (i + 0.5 - seats / 2) * each
        at.box((x, 0.08, seat - 0.15), (each, depth - 0.16, 0.15), cloth, soft)
        at.box((x, 0.25 - depth / 2, seat), (each, 0.17, height - seat), cloth, soft, (0, 0, 0.2))
    _cushions(dice, at.at(0, 0.42 - depth / 2, seat), max(width - 0.8, 0))
    if dice.chance(0.3):
        clutter.heap(dice, at.at(dice.spread(width / 4), 0.1, seat), 0.45, materials.fabric(dice))


def bed(dice: Dice, at: Parts, size: Triple, mess: float) -> None:
    width, depth, height = size
    frame, cover, top = materials.panel(dice), materials.fabric(dice), dice.uniform(0.4, 0.6)
    _legs(dice, at, (width, depth, 0.2), frame)
    at.box((0, 0, dice.uniform(0, 0.15)), (width, depth, 0.2), frame)
    at.box((0, 0.03 - depth / 2, 0), (width + 0.02, 0.07, height), frame, 0.02)
    at.box((0, 0, 0.2), (width - 0.04, depth - 0.06, top - 0.2), materials.fabric(dice), 0.06)
    at.box((0, 0.25, 0.25), (width + 0.04, depth - 0.5, top - 0.2), cover, 0.1)
    for _ in range(dice.randint(0, 6)):
        base = dice.spread(width / 5), dice.uniform(0, depth / 4), top - 0.06
        at.blob(base, (0.6 * width, dice.uniform(0.2, 0.6), 0.18), cover, (dice.angle(), 0, 0))
    _cushions(dice, at.at(0, 0.3 - depth / 2, top), width - 0.5)
    clutter.strew(dice, at.at(0, 0.2, top + 0.05), width - 0.3, depth - 0.8, mess / 5)


def table(dice: Dice, at: Parts, size: Triple, mess: float) -> None:
    width, depth, height = size
    top, thick, kind = materials.panel(dice), dice.uniform(0.02, 0.06), dice.random()
    support = top if dice.chance(0.5) else materials.metal(dice)
    corner = width if kind < 0.2 else dice.choice([0, 0, 0.06])
    at.solid((0, 0, height - thick), (width, depth, thick), top, (corner, corner, 0))
    if kind < 0.2:
        at.cylinder(ORIGIN, dice.uniform(0.05, 0.2), height - thick, support)
        at.cylinder(ORIGIN, 0.6 * min(width, depth), 0.03, support)
        width, depth = 0.8 * width, 0.8 * depth
    elif kind < 0.4:
        for side in (-1, 1):
            at.box((side * (width / 2 - 0.03), 0, 0), (0.03, depth - 0.04, height - thick), support)
    else:
        _legs(dice, at, (width, depth, height - thick), support)
        if dice.chance(0.4):
            level = dice.choice([0.15, height - 0.11])
            at.box((0, 0, level), (width - 0.1, depth - 0.1, 0.05), support)
    clutter.strew(dice, at.at(0, 0, height), width, depth, mess)


def desk(dice: Dice, at: Parts, size: Triple, mess: float) -> None:
    width, depth, height = size
    table(dice, at, size, 1.5 * mess)
    screens = dice.randint(1, 2 if width > 1.2 else 1)
    for i in range(screens):
        x = (i + 0.5 - screens / 2) * 0.6 + dice.spread(0.05)
        stand = at.at(x, 0.2 - depth / 2, height, 0.8 * x + dice.spread(0.2))
        clutter.monitor(dice, stand, dice.uniform(0.38, 0.6))
    clutter.keyboard(dice, at.at(dice.spread(0.15), depth / 2 - 0.17, height, dice.spread(0.3)))
    if dice.chance(0.6):
        under = at.at(dice.side() * (width / 2 - 0.3), 0)
        cabinet(dice, under, (dice.uniform(0.2, 0.42), depth - 0.15, height - 0.15), 0)


def chair(dice: Dice, at: Parts, size: Triple, mess: float) -> None:
    width, depth, height = size
    frame, seat = materials.metal(dice), dice.uniform(0.42, 0.5)
    cover = materials.fabric(dice) if dice.chance(0.6) else materials.panel(dice)
    pad, soft, back = dice.uniform(0.02, 0.08), dice.scale(0.02, 0.2), 0.03 - depth / 2
    at.solid((0, 0, seat - pad), (width, depth, pad), cover, (soft, soft, pad))
    if dice.chance(0.35):
        at.cylinder((0, 0, 0.08), 0.05, seat - 0.1, frame)
        for i in range(5):
            at.at(0, 0, 0, i * math.tau / 5).rod((0, 0, 0.12), (0.3, 0, 0.03), 0.04, frame)
    else:
        _legs(dice, at, (width, depth, seat - pad), frame)
    if dice.chance(0.88):
        rest, posts = (height - seat) * dice.uniform(0.25, 0.95), dice.choice([2, 2, 5])
        at.solid(
            (0, back, height - rest), (width, pad, rest), cover, (soft, pad, soft), (0, 0, 0.12)
        )
        for i in range(posts):
            x = (i / (posts - 1) - 0.5) * (width - 0.1)
            at.rod((x, back, seat), (x, back, height - rest / 2), 0.022, frame)
    if dice.chance(0.3):
        for x in (-width / 2, width / 2):
            at.rod((x, back, seat + 0.2), (x, 0.15, seat + 0.2), 0.04, frame)
            at.rod((x, 0.1, seat - pad), (x, 0.1, seat + 0.2), 0.025, frame)


def cabinet(dice: Dice, at: Parts, size: Triple, mess: float) -> None:
    width, depth, height = size
    body, handle, lift = (
        materials.panel(dice),
        materials.metal(dice),
        dice.choice([0, 0, 0.03, 0.12]),
    )
    front = body if dice.chance(0.7) else materials.panel(dice)
    at.box((0, -0.01, lift), (width, depth - 0.02, height - lift), body, dice.choice([0, 0.01]))
    if lift:
        _legs(dice, at, (width, depth, lift + 0.02), handle)
    across, up = max(round(width / dice.uniform(0.4, 0.8)), 1), dice.choice([1, 1, 2, 3, 4])
    each, tall, has_handles = width / across, (height - lift) / up, dice.chance(0.8)
    for i in range(across):
        for j in range(up):
            x, z = (i + 0.5) * each - width / 2, lift + j * tall
            at.box((x, depth / 2 - 0.01, z + 0.005), (each - 0.01, 0.02, tall - 0.01), front)
            if has_handles:
                at.box((x, depth / 2 + 0.01, z + 0.6 * tall), (0.12, 0.03, 0.018), handle, 0.008)
    if width > 0.9 and height < 1 and dice.chance(0.35):
        clutter.monitor(dice, at.at(0, 0, height), dice.uniform(0.6, 0.9) * min(width, 1.5))
    clutter.strew(dice, at.at(0, 0, height), width, depth, mess)


def shelves(dice: Dice, at: Parts, size: Triple, mess: float) -> None:
    width, depth, height = size
    board, levels = materials.panel(dice), max(round(height / dice.uniform(0.3, 0.45)), 1)
    if dice.chance(0.7):
        at.box((0, 0.01 - depth / 2, 0), (width, 0.015, height), board)
        for side in (-1, 1):
            at.box((side * width / 2, 0, 0), (0.025, depth + 0.01, height), board)
    else:
        _legs(dice, at, (width + 0.08, depth + 0.08, height), materials.metal(dice))
    pitch = (height - 0.06) / levels
    for level in range(levels + 1):
        shelf = at.at(0, 0, 0.065 + level * pitch)
        shelf.box((0, 0, -0.025), (width, depth, 0.025), board)
        if level < levels and dice.chance(0.55):
            clutter.books(dice, shelf, width, depth, pitch - 0.03)
        else:
            clutter.strew(dice, shelf, width, depth, mess + 3)


def lamp(dice: Dice, at: Parts, size: Triple, mess: float) -> None:
    width, _, height = size
    stand, shade = materials.metal(dice), dice.uniform(0.12, 0.3)
    at.cylinder(ORIGIN, 0.7 * width, 0.03, stand)
    at.cylinder(ORIGIN, dice.uniform(0.018, 0.04), height - shade, stand)
    cloth = materials.lit(dice) if dice.chance(0.6) else materials.fabric(dice)
    at.cylinder((0, 0, height - shade), width, shade, cloth, dice.choice([0, shade]))


def potted_plant(dice: Dice, at: Parts, size: Triple, mess: float) -> None:
    clutter.plant(dice, at, 1.5 * size[0], size[2])


def luggage(dice: Dice, at: Parts, size: Triple, mess: float) -> None:
    """Cartons, bins, bags and stools."""
    width, depth, height = size
    kind = dice.random()
    if kind < 0.35:
        clutter.heap(dice, at, 1.2 * width, materials.fabric(dice))
    elif kind < 0.55:
        at.cylinder(ORIGIN, width, height, materials.goods(dice), dice.scale(0.005, 0.15))
    elif kind < 0.7:
        material = materials.goods(dice)
        for side in (-1, 1):
            at.box((side * width / 2, 0, 0), (0.012, depth, height), material)
            at.box((0, side * depth / 2, 0), (width, 0.012, height), material)
    else:
        at.box(ORIGIN, size, materials.goods(dice), dice.choice([0, 0, 0.05]))
        clutter.small_thing(dice, at.at(0, 0, height, dice.angle()), 0.8 * width)


def oddity(dice: Dice, at: Parts, size: Triple, mess: float) -> None:
    """Stands for all that has no recipe here: instruments, easels, machines, coat stands."""
    width, depth, height = size
    stock, joint = [materials.goods(dice), materials.panel(dice), materials.metal(dice)], ORIGIN
    for _ in range(dice.randint(3, 8)):
        end = dice.spread(width / 2), dice.spread(depth / 2), dice.uniform(0.1, 0.9) * height
        at.rod(joint, end, dice.scale(0.015, 0.08), dice.choice(stock))
        extent = (
            width * dice.scale(0.1, 0.9),
            depth * dice.scale(0.03, 0.7),
            height * dice.scale(0.05, 0.5),
        )
        radii = dice.scale(0.005, 0.5), dice.scale(0.005, 0.5), dice.scale(0.005, 0.5)
        base, turn = (end[0], end[1], end[2] - extent[2] / 2), (dice.angle(), dice.spread(0.5), 0)
        at.solid(base, extent, dice.choice(stock), radii, turn)
        joint = end if dice.chance(0.6) else (end[1], end[0], 0)


class Kind(NamedTuple):
    build: Callable[[Dice, Parts, Triple, float], None]
    smallest: Triple
    largest: Triple
    by_wall: float  # how likely it is to stand with its back to one
    frequency: float

    def size(self, dice: Dice) -> Triple:
        width, depth, height = map(dice.uniform, self.smallest, self.largest)
        return width, depth, height


CHAIR = Kind(chair, (0.4, 0.4, 0.75), (0.55, 0.52, 1.1), 0.3, 2)
DESK = Kind(desk, (1.0, 0.6, 0.7), (2.0, 0.9, 0.78), 0.75, 1.3)
TABLE = Kind(table, (0.8, 0.7, 0.7), (2.0, 1.1, 0.8), 0.2, 1.2)
LOW_TABLE = Kind(table, (0.4, 0.4, 0.35), (1.2, 0.7, 0.6), 0.3, 1.2)
ARMCHAIR = Kind(sofa, (0.75, 0.7, 0.7), (1.1, 0.95, 1.05), 0.5, 1)
CHEST = Kind(cabinet, (0.4, 0.4, 0.5), (0.9, 0.8, 1.1), 0.8, 1.2)
SHELVES = Kind(shelves, (0.5, 0.25, 0.8), (1.4, 0.42, 2.1), 0.92, 1.6)
ODDITY = Kind(oddity, (0.3, 0.3, 0.5), (0.9, 0.7, 1.7), 0.6, 1.2)
LUGGAGE = Kind(luggage, (0.25, 0.2, 0.2), (0.6, 0.5, 0.7), 0.6, 2.5)
KINDS = [
    *(CHAIR, DESK, TABLE, LOW_TABLE, ARMCHAIR, CHEST, SHELVES, ODDITY, LUGGAGE),
    Kind(sofa, (1.4, 0.8, 0.7), (2.6, 1.05, 0.98), 0.8, 2),
    Kind(bed, (0.9, 1.9, 0.7), (1.8, 2.1, 1.2), 1, 0.8),
    Kind(cabinet, (0.9, 0.35, 0.45), (2.8, 0.65, 1.15), 0.9, 1.6),
    Kind(cabinet, (0.55, 0.4, 1.5), (1.8, 0.65, 2.15), 0.97, 1),
    Kind(lamp, (0.2, 0.2, 1.1), (0.45, 0.45, 1.85), 0.85, 0.9),
    Kind(potted_plant, (0.3, 0.3, 0.6), (0.65, 0.65, 2.0), 0.8, 1.4),
]
