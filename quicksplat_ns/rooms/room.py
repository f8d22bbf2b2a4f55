"""From a seed to a capture and its truth."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from quicksplat_ns.capture import Cameras, Capture, DepthMaps, Views
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.rooms.flaws import Flaws, develop, draw_gains, draw_motion, misplace
from quicksplat_ns.rooms.layout import Layout, lay_out
from quicksplat_ns.rooms.lighting import Light
from quicksplat_ns.rooms.paths import PathKind
from quicksplat_ns.rooms.points import find_corners, triangulate
from quicksplat_ns.rooms.scene import Scene
from quicksplat_ns.rooms.solids import Solids
from quicksplat_ns.rooms.twists import Twists

# A GPU wants few launches, and a CPU wants its work to stay in cache.
PIXELS_AT_ONCE = {"cuda": 5_000_000, "cpu": 80_000}
METER_SIZE = 16, 12  # of the pictures that exposure is judged from


@dataclass(frozen=True)
class Room:
    """In metres, with +z up and the floor at z = 0."""

    capture: Capture  # all that a reconstruction may see: its cameras and points are slightly off
    truth: DepthMaps  # true cameras; what stands still, at pixel centres; a mirror is its glass
    normals: Tensor  # [V, H, W, 3] of the truth, in the world, facing the camera; 0 for the sky
    mirrors: Tensor  # [V, H, W] bool: the pixels that show a mirror's glass
    held_out: Views  # flawless photos from between the others, with true cameras
    held_out_truth: DepthMaps
    footsteps: Tensor  # [K, 2]: where a passer-by stood, in each photo that has one


class _Shots(NamedTuple):
    photos: Tensor  # [V, H, W, 3] uint8
    depth: Tensor  # [V, H, W]
    normals: Tensor  # [V, H, W, 3]
    mirrors: Tensor  # [V, H, W] bool
    apparent: Tensor  # [V, H, W]: where a matcher would put each pixel; 0 on what moves
    corners: Tensor  # [V, H, W]


def generate_room(
    seed: int,
    *,
    views: int = 60,
    width: int = 320,
    height: int = 240,
    device: torch.device | str = "cpu",
    flaws: Flaws | None = None,
    held_out: int = 0,
    path: PathKind | None = None,
    twists: Twists | None = None,
) -> Room:
    """A furnished room, photographed along a path of that kind, or of any kind.

    The seed, kind and twists alone decide the room and path. More views lie closer together on it.
    """
    if seed < 0 or views < 1:
        raise QuickSplatError("A room needs a seed of 0 or more, and at least one view.")
    device, flaws = torch.device(device), flaws or Flaws()
    layout, rng = lay_out(seed, path, twists), np.random.default_rng(seed)
    mid_tone = rng.uniform(0.12, 0.4)
    share = 0.06 + 0.6 * rng.random() ** 2  # of the corners that get matched
    generator = torch.Generator(device).manual_seed(seed)
    solids = Solids.of(layout.shapes, device)
    scene = Scene(
        solids, solids.shapes.new_tensor(layout.materials), Light.of(layout.lamps, solids)
    )

    between = _between(views, held_out)
    every = layout.path.cameras(np.concatenate([np.linspace(0, 1, views), between]), width, height)
    given = misplace(every[:views], flaws, rng).to(device)
    true, extra = every[:views].to(device), every[views:].to(device)

    brightness = _meter(scene, true)
    exposure = mid_tone / np.exp(np.log(brightness).mean())
    gains, motion = exposure * draw_gains(brightness, flaws, rng), draw_motion(views, rng)
    figure = _Figure(layout, scene, true, flaws.figure, rng) if flaws.figure else None
    shots = _shoot(scene, true, gains, motion, flaws, figure, generator)
    points = triangulate(true, shots.photos, shots.corners, shots.apparent, flaws, share, generator)

    steady = np.full((held_out, 3), exposure), np.zeros((held_out, 2))
    tests = _shoot(scene, extra, *steady, Flaws.none(), None, generator)
    return Room(
        Capture(Views(given, shots.photos), points),
        DepthMaps.certain(true, shots.depth),
        shots.normals,
        shots.mirrors,
        Views(extra, tests.photos),
        DepthMaps.certain(extra, tests.depth),
        figure.footsteps if figure else true.centres[:0, :2],
    )


def _between(views: int, count: int) -> np.ndarray:
    """Fractions of the path, spread along it, at which no photo of the capture is taken."""
    gaps = max(views - 1, 1)
    each = -(-count // gaps)
    slots = (np.arange(gaps)[:, None] + np.arange(1, each + 1) / (each + 1)).ravel() / gaps
    return slots[((np.arange(count) + 0.5) * len(slots) / max(count, 1)).astype(int)]


def _meter(scene: Scene, cameras: Cameras) -> np.ndarray:
    """The brightness [V] of each view, which windows and lamps may raise only so far."""
    radiance = scene.view(cameras.resized(*METER_SIZE), smooth=False).radiance
    return radiance.clamp(0.01, 2).mean((0, 2, 3)).cpu().numpy()


class _Figure:
    """Someone who crosses the picture during a run of photos."""

    def __init__(
        self, layout: Layout, room: Scene, cameras: Cameras, share: float, rng: np.random.Generator
    ) -> None:
        shapes, materials = layout.figure.tables()
        new = room.materials.new_tensor
        self.scene = Scene(Solids.of(shapes, cameras.device), new(materials), room.light)
        count = round(share * len(cameras))
        first = int(rng.integers(len(cameras) - count + 1))
        self.views = range(first, first + count)
        # It walks to and fro, half-way to what each camera looks at, and at most 1.8 m from it.
        depth = room.view(cameras.resized(*METER_SIZE), smooth=False).distance
        ahead = (0.55 * depth.flatten(1).median(1).values).clamp(0.55, 1.8)[:, None]
        right, _, forward = cameras.rotations.unbind(2)
        across = new(0.4 * np.sin(0.9 * np.arange(len(cameras)) + rng.uniform(0, 6)))[:, None]
        places = cameras.centres + ahead * (forward + across * right)
        self.footsteps = places[first : first + count, :2]
        shifts = (places - new(layout.figure.point(0, 0, 0))) * new([1, 1, 0])
        # Moving the cameras the other way saves building it anew for every photo.
        pose = cameras.rotations, cameras.centres - shifts
        self.cameras = Cameras.from_poses(*pose, cameras.intrinsics, cameras.width, cameras.height)

    def paint(self, first: int, radiance: Tensor, depth: Tensor, apparent: Tensor) -> None:
        """Draws it into the views that begin at `first`, where nothing stands before it."""
        start, stop = max(first, self.views.start), min(first + len(depth), self.views.stop)
        if start < stop:
            seen, own = (
                self.scene.view(self.cameras[start:stop], smooth=False),
                slice(start - first, stop - first),
            )
            covers = (seen.solid >= 0) & ((seen.distance < depth[own]) | (depth[own] == 0))
            radiance[:, own] = torch.where(covers, seen.radiance, radiance[:, own])
            apparent[own] *= ~covers


def _shoot(
    scene: Scene,
    cameras: Cameras,
    gains: np.ndarray,
    motion: np.ndarray,
    flaws: Flaws,
    figure: _Figure | None,
    generator: torch.Generator,
) -> _Shots:
    shape, like = (len(cameras), cameras.height, cameras.width), scene.materials
    photos, normals = like.new_empty(*shape, 3, dtype=torch.uint8), like.new_empty(*shape, 3)
    depth, apparent, corners = (like.new_empty(shape) for _ in range(3))
    mirrors = like.new_empty(shape, dtype=torch.bool)
    step = max(PIXELS_AT_ONCE[cameras.device.type] // (cameras.width * cameras.height), 1)
    for first in range(0, len(cameras), step):
        some = slice(first, first + step)
        seen = scene.view(cameras[some])
        if figure:
            figure.paint(first, seen.radiance, seen.distance, seen.apparent)
        exposed = seen.radiance.transpose(0, 1) * like.new_tensor(gains[some])[:, :, None, None]
        photos[some] = develop(exposed, like.new_tensor(motion[some]), flaws, generator)
        depth[some], normals[some] = seen.distance, seen.normals.permute(1, 2, 3, 0)
        apparent[some], corners[some] = seen.apparent, find_corners(photos[some], flaws)
        mirrors[some] = seen.mirrors
    return _Shots(photos, depth, normals, mirrors, apparent, corners)
