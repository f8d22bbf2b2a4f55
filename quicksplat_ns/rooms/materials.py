"""What surfaces look like, and how often. Most large ones are plain, as in real rooms."""

import colorsys
from typing import NamedTuple

from quicksplat_ns.rooms.dice import Dice
from quicksplat_ns.rooms.textures import VARIANTS, Pattern

Colour = tuple[float, float, float]


class Material(NamedTuple):
    red: float  # linear albedo
    green: float
    blue: float
    tile: float = 0  # in the atlas
    period: float = 1.0  # of the pattern, in metres
    contrast: float = 0.0  # deviation of the log albedo
    hues: float = 0.0  # how far the pattern varies the colour
    stains: float = 0.0  # contrast of a second, broad pattern that hides the first one's repeats
    gloss: float = 0.0  # strength of highlights
    shininess: float = 20.0
    mirror: float = 0.0  # share of light that is reflected sharply
    glow: float = 0.0


MIRROR = Material(0.02, 0.02, 0.02, mirror=0.9)
MIRROR_LIKE = 0.5  # a surface that reflects more than this passes for what it shows


def _linear(hue: float, saturation: float, value: float) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(hue, saturation, value)
    return red**2.2, green**2.2, blue**2.2


def pale(dice: Dice) -> Colour:
    hue = dice.uniform(0.05, 0.17) if dice.chance(0.6) else dice.random()
    return _linear(hue, dice.scale(0.01, 0.25), dice.uniform(0.68, 0.95))


def dark(dice: Dice) -> Colour:
    return _linear(dice.random(), dice.uniform(0, 0.4), dice.uniform(0.06, 0.25))


def any_colour(dice: Dice) -> Colour:
    if dice.chance(0.5):
        return pale(dice) if dice.chance(0.6) else dark(dice)
    return _linear(dice.random(), dice.uniform(0.05, 0.75), dice.uniform(0.3, 0.85))


def patterned(
    dice: Dice, colour: Colour, pattern: Pattern, period: float, contrast: float, hues: float = 0.0
) -> Material:
    """Period and contrast are typical values, which each material varies."""
    tile = pattern * VARIANTS + dice.randrange(VARIANTS)
    period, contrast = period * dice.scale(0.55, 1.8), contrast * dice.scale(0.4, 2.0)
    return Material(*colour, tile, period, contrast, hues * dice.random(), dice.scale(0.004, 0.06))


def polished(dice: Dice, material: Material, mirrors: float = 0.15) -> Material:
    mirror = dice.scale(0.02, 0.15) if dice.chance(mirrors) else 0.0
    return material._replace(
        gloss=dice.scale(0.03, 0.5), shininess=dice.scale(6, 200), mirror=mirror
    )


def paint(dice: Dice, colour: Colour) -> Material:
    if dice.chance(0.5):
        return Material(*colour, stains=dice.scale(0.001, 0.015))
    pattern = dice.choice([Pattern.CLOUDS, Pattern.GRAIN, Pattern.SPECKS])
    return patterned(dice, colour, pattern, 1.6, 0.012)._replace(stains=dice.scale(0.003, 0.03))


def wood(dice: Dice, pattern: Pattern = Pattern.WOOD) -> Material:
    colour = _linear(dice.uniform(0.04, 0.11), dice.uniform(0.25, 0.65), dice.uniform(0.22, 0.85))
    return polished(dice, patterned(dice, colour, pattern, 1.5, 0.15, 0.06))


def wall(dice: Dice) -> Material:
    colour = pale(dice) if dice.chance(0.85) else any_colour(dice)
    if dice.chance(0.75):
        material = paint(dice, colour)
        return polished(dice, material, 0)._replace(gloss=0.05) if dice.chance(0.3) else material
    return patterned(dice, colour, dice.choice(list(Pattern)), 1.5, 0.1, 0.08)


def ceiling(dice: Dice) -> Material:
    if dice.chance(0.8):
        return paint(dice, pale(dice))
    return patterned(dice, pale(dice), dice.choice([Pattern.TILES, Pattern.PLANKS]), 2.4, 0.1)


def floor(dice: Dice) -> Material:
    kind = dice.random()
    if kind < 0.35:
        return wood(dice, Pattern.PLANKS)
    if kind < 0.65:
        return patterned(dice, any_colour(dice), Pattern.GRAIN, 1.4, 0.14, 0.03)
    if kind < 0.8:
        return polished(dice, patterned(dice, any_colour(dice), Pattern.TILES, 1.8, 0.14), 0.3)
    return polished(dice, paint(dice, pale(dice) if dice.chance(0.7) else any_colour(dice)), 0.3)


def panel(dice: Dice) -> Material:
    """For cabinets, doors and table tops."""
    kind = dice.random()
    if kind < 0.35:
        return wood(dice)
    if kind < 0.42:
        return patterned(dice, any_colour(dice), Pattern.STRIPES, 0.4, 0.2)
    return polished(dice, paint(dice, pale(dice) if kind < 0.65 else any_colour(dice)))


def fabric(dice: Dice) -> Material:
    kind = dice.random()
    if kind < 0.35:
        material = paint(dice, any_colour(dice))
        return polished(dice, material, 0) if kind < 0.15 else material
    if kind < 0.7:
        pattern = dice.choice([Pattern.GRAIN, Pattern.CLOUDS])
        return patterned(dice, any_colour(dice), pattern, 0.8, 0.1)
    pattern = dice.choice([Pattern.STRIPES, Pattern.MOTIF, Pattern.PICTURE])
    return patterned(dice, any_colour(dice), pattern, 1.1, 0.35, 0.4)


def metal(dice: Dice) -> Material:
    return polished(dice, Material(*(dark(dice) if dice.chance(0.55) else pale(dice))), 0)


def picture(dice: Dice, size: float) -> Material:
    if dice.chance(0.3):
        return patterned(dice, pale(dice), Pattern.PRINT, max(size, 0.3), 0.6, 0.1)
    colour = _linear(dice.random(), dice.uniform(0, 0.4), dice.uniform(0.4, 0.7))
    return patterned(dice, colour, Pattern.PICTURE, 1.6 * size, 1.0, 0.6)


def screen(dice: Dice, size: float) -> Material:
    if dice.chance(0.25):
        return picture(dice, size)._replace(glow=dice.uniform(0.4, 1.5))
    return polished(dice, Material(0.006, 0.006, 0.008), 0)._replace(mirror=dice.scale(0.005, 0.06))


def goods(dice: Dice) -> Material:
    """For books, packets and other small things."""
    if dice.chance(0.45):
        return picture(dice, 0.35)
    return polished(dice, Material(*any_colour(dice), stains=0.05), 0)


def leaf(dice: Dice) -> Material:
    colour = _linear(dice.uniform(0.2, 0.38), dice.uniform(0.4, 0.8), dice.uniform(0.2, 0.55))
    return polished(dice, patterned(dice, colour, Pattern.CLOUDS, 0.5, 0.3, 0.1), 0)


def lit(dice: Dice) -> Material:
    return Material(*pale(dice), glow=dice.scale(0.8, 8))
