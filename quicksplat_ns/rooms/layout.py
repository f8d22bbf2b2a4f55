"""Everything that a seed decides about a room, before any pixel is made."""

from dataclasses import dataclass

import numpy as np

from quicksplat_ns.rooms import clutter
from quicksplat_ns.rooms.dice import Dice
from quicksplat_ns.rooms.furnish import furnish
from quicksplat_ns.rooms.lighting import Lamps, place_lamps
from quicksplat_ns.rooms.parts import Parts
from quicksplat_ns.rooms.paths import SHARES, CameraPath, PathKind, lay_path
from quicksplat_ns.rooms.plan import draw_plan
from quicksplat_ns.rooms.shell import build_shell
from quicksplat_ns.rooms.twists import Twists, add_sheen, hang_mirror

ELBOW_ROOM = 0.15  # nothing is nearer than this to the path, in metres
LEAST_WIDTH = {"tour": 3.4, "orbit": 3.8, "scan": 3.0}  # of a room that such a path fits in


@dataclass(frozen=True)
class Layout:
    shapes: np.ndarray  # [S, 18], as `Solids` takes them
    materials: np.ndarray  # [S, 12], the fields of `Material`
    figure: Parts  # someone who may walk by, standing at the origin of that frame
    lamps: Lamps
    path: CameraPath
    doorways: np.ndarray  # [D, 2, 3]: opposite corners of each, the lower one first


def lay_out(seed: int, kind: PathKind | None, twists: Twists | None = None) -> Layout:
    dice, parts, twists = Dice(seed), Parts(), twists or Twists()
    drawn = dice.choices(list(SHARES), list(SHARES.values()))[0]
    kind = kind or drawn
    spaces = draw_plan(dice, parts, LEAST_WIDTH.get(kind, 0), twists.doorways, twists.sill)
    path = lay_path(dice, spaces, kind)
    for space in spaces:
        build_shell(dice, space, space is spaces[0], not (twists.roofless and space is spaces[0]))
    if twists.mirror:
        hang_mirror(dice, spaces[0], path, twists.glass)
    furnish(dice, spaces[0], dice.uniform(0.9 if kind == "tour" else 0.35, 1.7))
    for space in spaces[1:]:
        furnish(dice, space, 0.5)
    shapes, materials = parts.tables()
    add_sheen(Dice(f"sheen {seed}"), shapes, materials, twists.sheen)
    kept = _out_of_the_way(shapes, path.positions)
    figure = Parts([], *spaces[0].middle())
    clutter.person(dice, figure.at(0, 0, 0, dice.angle()))
    doorways = [
        [wall.frame.point(gap.start, 0, 0), wall.frame.point(gap.end, 0, gap.top)]
        for wall in spaces[0].walls
        for gap in wall.openings
        if gap.kind == "doorway"
    ]
    lamps = place_lamps(dice, spaces)
    return Layout(
        shapes[kept], materials[kept], figure, lamps, path, np.reshape(doorways, (-1, 2, 3))
    )


def _out_of_the_way(shapes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Leaves, lamps and open doors reach beyond the floor that was set aside for them."""
    axes = shapes[:, 3:12].reshape(-1, 3, 3)
    local = (axes.reshape(-1, 3) @ positions.T).reshape(len(shapes), 3, -1)
    local -= axes @ shapes[:, :3, None]
    return (np.abs(local) > shapes[:, 12:15, None] + ELBOW_ROOM).any(1).all(1)
