"""Hand-held camera paths. A path is laid before the furniture, which then keeps out of its way."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from quicksplat_ns.capture import Cameras
from quicksplat_ns.rooms import furniture
from quicksplat_ns.rooms.dice import Dice
from quicksplat_ns.rooms.plan import Space

# tour: once round the whole room, looking across it through a wide lens; a dozen views overlap
# walk: through part of it, or in from the next room, looking about
# pan: turning on the spot, or nearly
# scan: to and fro in front of a cluttered desk or shelf
# orbit: round one piece of furniture
PathKind = Literal["tour", "walk", "pan", "scan", "orbit"]
SHARES: dict[PathKind, float] = {
    "tour": 0.17,
    "walk": 0.4,
    "pan": 0.16,
    "scan": 0.16,
    "orbit": 0.11,
}

SAMPLES = 160
PROGRESS = np.linspace(0, 1, SAMPLES)
WALL_MARGIN = 0.5
LEVEL_CAMERA = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])  # to the world, when it looks along +x

Course = tuple[
    np.ndarray, np.ndarray, np.ndarray
]  # positions [K, 3], yaws and downward pitches [K]


@dataclass(frozen=True)
class CameraPath:
    positions: np.ndarray  # [K, 3]
    angles: np.ndarray  # [K, 3]: yaw, downward pitch, roll
    field_of_view: float  # across the longer side of the photo, in radians
    off_centre: tuple[float, float]  # of the principal point, as a share of the photo's size

    def cameras(self, progress: np.ndarray, width: int, height: int) -> Cameras:
        """The cameras at fractions [V] of the way."""
        poses = np.hstack([self.positions, self.angles])
        poses = np.stack([np.interp(progress, PROGRESS, column) for column in poses.T], axis=1)
        rotations = Rotation.from_euler("ZYX", poses[:, 3:]).as_matrix() @ LEVEL_CAMERA
        focal = max(width, height) / 2 / math.tan(self.field_of_view / 2)
        centre = width * (0.5 + self.off_centre[0]), height * (0.5 + self.off_centre[1])
        intrinsics = torch.tensor([focal, focal, *centre]).repeat(len(progress), 1)
        pose = torch.tensor(rotations), torch.tensor(poses[:, :3])
        return Cameras.from_poses(*pose, intrinsics, width, height)


def lay_path(dice: Dice, spaces: list[Space], kind: PathKind) -> CameraPath:
    course = {"tour": _tour, "walk": _walk, "pan": _pan, "scan": _scan, "orbit": _orbit}[kind]
    positions, yaws, pitches = course(dice, spaces)
    shake = 0.5 if kind == "tour" else dice.scale(0.4, 1.6)
    positions = positions + 0.012 * shake * np.stack([_sway(dice, 12) for _ in "xyz"], axis=1)
    positions[:, 2] = positions[:, 2].clip(0.5, 1.78)
    angles = np.stack([yaws, pitches, dice.scale(0.01, 0.08) * _sway(dice, 3)], axis=1)
    angles += 0.015 * shake * np.stack([_sway(dice, 12) for _ in "xyz"], axis=1)
    for space in spaces:
        space.keep_clear(positions[::2] - (0, 0, 0.6), 0.42)
    degrees = dice.uniform(78, 95) if kind == "tour" else dice.triangular(45, 100, 58)
    return CameraPath(
        positions, angles, math.radians(degrees), (dice.spread(0.02), dice.spread(0.02))
    )


def _sway(dice: Dice, cycles: float) -> np.ndarray:
    """A smooth wander [K], mostly within -1..1, with up to that many swings along the path."""
    waves = (
        np.sin(math.tau * dice.uniform(0.25, 1) * cycles * PROGRESS + dice.angle()) for _ in "abc"
    )
    return sum(waves, np.zeros(SAMPLES)) / 2


def _ring(centre: np.ndarray, radius: np.ndarray | float, bearings: np.ndarray) -> np.ndarray:
    return centre + (radius * np.stack([np.cos(bearings), np.sin(bearings)])).T


def _indoors(space: Space, track: np.ndarray) -> np.ndarray:
    """Shrinks a track [K, 2] towards the middle of the room until it is clear of the walls."""
    middle = space.middle()
    for _ in range(40):
        if space.clearance(track).min() > WALL_MARGIN:
            break
        track = middle + 0.92 * (track - middle)
    return track


def _held(dice: Dice, track: np.ndarray, lowest: float = 0.95) -> np.ndarray:
    heights = dice.uniform(lowest, 1.7) + dice.scale(0.03, 0.2) * _sway(dice, 3)
    return np.column_stack([track, heights])


def _facing(positions: np.ndarray, targets: np.ndarray) -> Course:
    x, y, z = (targets - positions).T
    return positions, np.unwrap(np.arctan2(y, x)), np.arctan2(-z, np.hypot(x, y))


def _tour(dice: Dice, spaces: list[Space]) -> Course:
    room, middle = spaces[0], spaces[0].middle()
    bearings = dice.angle() + dice.side() * 0.96 * math.tau * PROGRESS
    radii = (dice.uniform(0.35, 0.5) * room.sight(middle, bearings)).clip(max=1.5)
    track = _indoors(room, _ring(middle, gaussian_filter1d(radii, 10, mode="wrap"), bearings))
    room.keep_clear(np.array([[*middle, 1.1]]), 1.0)
    nod = 0.12 * np.sin(3 * math.tau * PROGRESS + dice.angle())
    yaws = bearings + math.pi + dice.spread(0.3)
    return _held(dice, track, 1.4), yaws, dice.uniform(0.15, 0.3) + nod


def _walk(dice: Dice, spaces: list[Space]) -> Course:
    room = spaces[0]
    stops = [room.spot(dice, 0.7)]
    doorways = [(w, gap) for w in room.walls for gap in w.openings if gap.kind == "doorway"]
    if doorways and dice.chance(0.4):
        wall, gap = dice.choice(doorways)
        way = np.array([wall.frame.point((gap.start + gap.end) / 2, y, 0)[:2] for y in (-1.0, 0.9)])
        if room.clearance(way[1]) > WALL_MARGIN:
            stops = list(way)
    along, length = [0.0, 1.9][: len(stops)], dice.uniform(3.5, 11)
    for _ in range(30):
        stop = room.spot(dice, 0.7)
        leg = math.dist(stop, stops[-1])
        if leg > 0.6 and room.clearance(np.linspace(stops[-1], stop, 24)).min() > WALL_MARGIN:
            stops.append(stop)
            along.append(along[-1] + leg)
        if along[-1] > length:
            break
    length = min(length, along[-1])
    track = np.stack([np.interp(PROGRESS * length, along, c) for c in np.array(stops).T], axis=1)
    track = gaussian_filter1d(track, 3, axis=0, mode="nearest")
    # The gaze wanders, and turns away from a wall that comes close.
    keys = np.linspace(0, SAMPLES - 1, 4 + int(dice.uniform(0.5, 1.3) * length)).astype(int)
    x, y = room.middle() - track[0]
    yaws, drift = [math.atan2(y, x) + dice.spread(0.8)], dice.spread(0.5)
    for key in keys[1:]:
        options = yaws[-1] + np.array([drift + dice.spread(0.7 + 0.1 * i) for i in range(8)])
        yaws.append(
            options[room.sight(track[key], options).clip(max=dice.uniform(1.2, 2.5)).argmax()]
        )
    gaze = gaussian_filter1d(np.interp(np.arange(SAMPLES), keys, yaws), 4, mode="nearest")
    return (
        _held(dice, track),
        gaze,
        dice.uniform(0, 0.5) + dice.uniform(0.05, 0.3) * _sway(dice, 6),
    )


def _pan(dice: Dice, spaces: list[Space]) -> Course:
    room = spaces[0]
    centre = room.spot(dice, dice.uniform(0.8, 2.0))
    options = np.array([dice.angle() for _ in range(8)])
    ahead = options[room.sight(centre, options).argmax()]
    if dice.chance(0.6):
        yaws = ahead + dice.side() * dice.uniform(2.5, 6.5) * (PROGRESS - 0.5)
    else:
        yaws = ahead + dice.uniform(0.4, 1) * _sway(dice, 3)
    drift = dice.uniform(0.2, 0.9) * np.stack([_sway(dice, 2), _sway(dice, 2)], axis=1)
    track = _indoors(room, _ring(centre, dice.uniform(0.15, 0.5), yaws) + drift)
    return (
        _held(dice, track),
        yaws,
        dice.uniform(-0.1, 0.35) + dice.uniform(0.1, 0.3) * _sway(dice, 4),
    )


def _scan(dice: Dice, spaces: list[Space]) -> Course:
    room = spaces[0]
    kind = dice.choice([furniture.DESK] * 4 + [furniture.TABLE, furniture.SHELVES])
    size = width, depth, height = kind.size(dice)
    for _ in range(30):
        wall = room.any_wall(dice)
        subject = wall.frame.at(dice.uniform(0, wall.length), depth / 2 + dice.scale(0.03, 1.0))
        front = np.array(subject.point(0, depth / 2 + 0.7, 0)[:2])
        if room.clearance(front) > 0.8 and room.claim(subject, *size):
            break
    else:
        return _orbit(dice, spaces)
    kind.build(dice, subject, size, dice.uniform(10, 36))
    across = dice.uniform(0.25, 0.9) * np.sin(dice.uniform(5, 20) * PROGRESS + dice.angle())
    out = depth / 2 + dice.uniform(0.1, 0.8) + 0.6 * (height > 1) + 0.12 * _sway(dice, 3)
    aims = across * dice.uniform(0, 1) + 0.25 * width * _sway(dice, 5)
    track = np.array([subject.point(x, y, 0)[:2] for x, y in zip(across, out, strict=True)])
    targets = np.array([subject.point(x, 0, min(height, 1.1)) for x in aims])
    targets[:, 2] += 0.12 * _sway(dice, 3)
    return _watching(room, _held(dice, _indoors(room, track), 1.2), targets)


def _orbit(dice: Dice, spaces: list[Space]) -> Course:
    room, middle = spaces[0], spaces[0].middle()
    others = [furniture.ARMCHAIR, furniture.CHAIR, furniture.LOW_TABLE, furniture.ODDITY]
    kind = dice.choice([furniture.CHEST] * 3 + others)
    size, subject = kind.size(dice), room.parts.at(middle[0], middle[1], 0, dice.angle())
    room.claim(subject, *size)
    kind.build(dice, subject, size, dice.choice([0, 0, 15]))
    bearings = dice.angle() + dice.side() * dice.uniform(3, 7) * PROGRESS
    track = _indoors(room, _ring(middle, dice.uniform(0.9, 1.7) + 0.15 * _sway(dice, 3), bearings))
    targets = subject.point(0, 0, size[2] / 2) + 0.12 * np.stack([_sway(dice, 4) for _ in "xyz"], 1)
    return _watching(room, _held(dice, track), targets)


def _watching(room: Space, positions: np.ndarray, targets: np.ndarray) -> Course:
    room.keep_clear(((positions + targets) / 2)[::4] * (1, 1, 0.3), 0.5)
    return _facing(positions, targets)
