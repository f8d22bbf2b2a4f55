"""Small things: what lies on tables, shelves and floors, and plants."""

import math

from quicksplat_ns.rooms import materials
from quicksplat_ns.rooms.dice import Dice
from quicksplat_ns.rooms.materials import Material
from quicksplat_ns.rooms.parts import Parts
from quicksplat_ns.rooms.textures import Pattern

ORIGIN = (0.0, 0.0, 0.0)


def strew(dice: Dice, top: Parts, width: float, depth: float, density: float) -> None:
    """Scatter things over a surface centred on a frame, about `density` to a square metre."""
    for _ in range(int(width * depth * density + dice.random())):
        x, y = dice.spread(max(width / 2 - 0.08, 0)), dice.spread(max(depth / 2 - 0.08, 0))
        small_thing(dice, top.at(x, y, 0, dice.angle()), dice.scale(0.07, 0.3))


def small_thing(dice: Dice, at: Parts, size: float) -> None:
    kind, material = dice.random(), materials.goods(dice)
    extent = size, size * dice.uniform(0.3, 1), size * dice.scale(0.2, 1.3)
    if kind < 0.22:
        at.box(ORIGIN, extent, material, size * dice.choice([0, 0, 0.05, 0.2]))
    elif kind < 0.36:  # a pile of books
        thick = dice.uniform(0.015, 0.05)
        for i in range(dice.randint(1, 4)):
            book, turn = (size + 0.08, 0.7 * size + 0.05, thick), (dice.spread(0.3), 0, 0)
            at.box((0, 0, i * thick), book, materials.goods(dice), turn=turn)
    elif kind < 0.48:  # paper
        at.box((0, 0, dice.uniform(0, 0.004)), (0.3, 0.21, 0.002), materials.picture(dice, 0.3))
    elif kind < 0.66:  # a cup, a bottle or a vase
        width = size * dice.uniform(0.3, 0.7)
        at.cylinder(ORIGIN, width, size, material, size * dice.choice([0, 0, 0.15, 0.5]))
        if dice.chance(0.5):
            at.cylinder((0, 0, 0.9 * size), 0.4 * width, 0.45 * size, material)
    elif kind < 0.74:
        at.blob(ORIGIN, extent, material)
    elif kind < 0.88:
        heap(dice, at, size, material)
    elif kind < 0.97:
        cable(dice, at, size)
    else:
        plant(dice, at, size + 0.1, 2 * size)


def heap(dice: Dice, at: Parts, size: float, material: Material) -> None:
    """Lumps run together, as in a bag, a toy or a pile of clothes."""
    for _ in range(dice.randint(2, 6)):
        extent = (
            size * dice.uniform(0.4, 1),
            size * dice.uniform(0.3, 0.7),
            size * dice.scale(0.2, 0.8),
        )
        base = dice.spread(0.3 * size), dice.spread(0.3 * size), dice.uniform(-0.1, 0.25) * size
        turn = dice.angle(), dice.spread(0.7), dice.spread(0.7)
        material = materials.goods(dice) if dice.chance(0.2) else material
        at.box(base, extent, material, size * dice.uniform(0.08, 0.4), turn)


def cable(dice: Dice, at: Parts, step: float) -> None:
    material, width = materials.metal(dice), dice.uniform(0.005, 0.012)
    for _ in range(dice.randint(2, 6)):
        at.rod((0, 0, width / 2), (step / 2, 0, width / 2), width, material)
        at = at.at(step / 2, 0, 0, dice.uniform(-0.5, 1.4))


def books(dice: Dice, shelf: Parts, width: float, depth: float, height: float) -> None:
    x, stop = -width / 2 + dice.uniform(0, 0.3) * width, width / 2 - dice.uniform(0.1, 0.4) * width
    stock = [materials.goods(dice) for _ in range(4)]
    while x < stop:
        size = (
            dice.scale(0.03, 0.11),
            depth * dice.uniform(0.6, 0.9),
            height * dice.uniform(0.55, 0.9),
        )
        shelf.box((x + size[0] / 2, 0, 0), size, dice.choice(stock))
        x += size[0] + (dice.uniform(0.05, 0.2) if dice.chance(0.12) else 0.002)


def monitor(dice: Dice, at: Parts, width: float) -> None:
    case, lift, height = (
        materials.metal(dice),
        dice.uniform(0.05, 0.16),
        width * dice.uniform(0.55, 0.8),
    )
    at.cylinder(ORIGIN, 0.22, 0.02, case)
    at.box((0, -0.03, 0), (0.06, 0.03, lift + 0.1), case)
    # Were all screens plumb, the networks would stand real ones upright.
    lean = Dice(f"lean {width}").uniform(-0.08, 0.35)
    panel_screen(dice, at.at(0, 0, lift), width, height, case, lean)


def panel_screen(
    dice: Dice, at: Parts, width: float, height: float, case: Material, lean: float = 0.0
) -> None:
    """It leans back by that many radians."""
    turn, glass = (0.0, 0.0, lean), (width - 0.04, 0.004, height - 0.04)
    at.box(ORIGIN, (width, 0.04, height), case, 0.008, turn)
    base = 0, 0.02 * math.cos(lean), 0.02 + 0.02 * math.sin(lean)
    at.box(base, glass, materials.screen(dice, width), turn=turn)


def keyboard(dice: Dice, at: Parts) -> None:
    keys = materials.patterned(dice, materials.any_colour(dice), Pattern.TILES, 0.1, 0.4)
    at.box(ORIGIN, (0.44, 0.15, 0.025), keys, 0.005)
    at.blob((0.33, dice.spread(0.06), -0.01), (0.065, 0.11, 0.05), materials.metal(dice))


def plant(dice: Dice, at: Parts, width: float, height: float) -> None:
    pot, green = height * dice.uniform(0.18, 0.4), materials.leaf(dice)
    at.cylinder(
        ORIGIN,
        width * dice.uniform(0.35, 0.6),
        pot,
        materials.panel(dice),
        pot * dice.scale(0.02, 0.5),
    )
    length, slender = width * dice.uniform(0.2, 0.5), dice.uniform(0.15, 0.65)
    leaves = dice.randint(2, 6 if height < 0.7 else 14)
    for _ in range(dice.randint(3, 8)):
        stem = at.at(0, 0, pot, dice.angle())
        out, up = width * dice.uniform(0.05, 0.4), (height - pot) * dice.uniform(0.4, 0.95)
        stem.rod(ORIGIN, (out, 0, up), dice.uniform(0.006, 0.02), green)
        for _ in range(leaves):
            along, yaw = dice.uniform(0.3, 1), dice.angle()
            base = along * out + math.cos(yaw) * length / 2, math.sin(yaw) * length / 2, along * up
            turn = yaw, dice.spread(1.0), dice.spread(0.9)
            stem.blob(base, (length, length * slender, 0.008), green, turn)


def person(dice: Dice, at: Parts) -> None:
    top, trousers, skin = materials.fabric(dice), materials.fabric(dice), materials.wood(dice)
    for side in (-1, 1):
        at.rod((side * 0.1, side * 0.2, 0.08), (side * 0.09, 0, 0.88), 0.15, trousers)
        at.rod((side * 0.23, 0, 1.38), (side * 0.28, -side * 0.15, 0.88), 0.09, top)
    at.box((0, 0, 0.85), (0.4, 0.24, 0.63), top, 0.11)
    at.blob((0, 0, 1.47), (0.17, 0.2, 0.25), skin)
