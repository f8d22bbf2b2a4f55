"""Generated rooms side by side, as one capture that is scored room by room."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from quicksplat_ns import backend
from quicksplat_ns.capture import Cameras, Capture, DepthMaps, Points, Similarity, Views
from quicksplat_ns.mesh import Mesh, score_mesh
from quicksplat_ns.rooms import generate_room

WALL = 0.3  # metres between what is seen of one room and of the next
HELD_OUT = 10


@dataclass(frozen=True)
class Plot:
    """A room, on the host: its capture, its held-out truth, and the ground that it stands on."""

    capture: Capture
    truth: DepthMaps
    bounds: Tensor  # [2, 2]: the least x and y, and the greatest

    @staticmethod
    def generate(seed: int, views: int, width: int, height: int) -> "Plot":
        size = {"views": views, "width": width, "height": height, "held_out": HELD_OUT}
        room = generate_room(seed, device=backend.default_device(), **size)
        seen = room.truth.thinned(40)
        ground = torch.cat([seen.cameras.unproject(seen.depth).flatten(0, 2), seen.cameras.centres])
        bounds = torch.stack(ground[:, :2].aminmax(dim=0)).cpu()
        return Plot(room.capture.to("cpu"), room.held_out_truth.to("cpu"), bounds)

    def at(self, x: float, y: float) -> "Plot":
        """The same room with its least corner there."""
        shift = torch.tensor([x, y]) - self.bounds[0]
        move = Similarity.of(shift=np.append(shift.numpy(), 0))
        capture = replace(self.capture.moved(move), input_to_world=Similarity())
        return Plot(capture, self.truth.moved(move), self.bounds + shift)

    def f_score(self, mesh: Mesh) -> float:
        """Of the part of a mesh that stands on this room's ground."""
        low, high = self.bounds.to(mesh.vertices)
        ground = mesh.vertices[:, :2]
        own = mesh.where(((ground > low - WALL / 2) & (ground < high + WALL / 2)).all(dim=1))
        return score_mesh(own, self.truth)["f_5cm"]


def lay_out(rooms: int, views: int, width: int, height: int) -> list[Plot]:
    """Rooms of seeds from 0, with that many views each, in rows that make about a square."""
    plots = [Plot.generate(seed, views, width, height) for seed in range(rooms)]
    across, placed, y = math.ceil(rooms**0.5), [], 0.0
    for first in range(0, rooms, across):
        x = 0.0
        for plot in plots[first : first + across]:
            placed.append(plot.at(x, y))
            x = float(placed[-1].bounds[1, 0]) + WALL
        y = max(float(plot.bounds[1, 1]) for plot in placed) + WALL
    return placed


def joined(plots: list[Plot]) -> Capture:
    views, points = [p.capture.views for p in plots], [p.capture.points for p in plots]
    poses = torch.cat([some.cameras.world_to_camera for some in views])
    intrinsics = torch.cat([some.cameras.intrinsics for some in views])
    cameras = Cameras(poses, intrinsics, views[0].cameras.width, views[0].cameras.height)
    return Capture(
        Views(cameras, torch.cat([some.photos for some in views])),
        Points(torch.cat([p.positions for p in points]), torch.cat([p.colours for p in points])),
    )


def f_scores(plots: list[Plot], meshes: list[Mesh]) -> list[float]:
    """Each room's score in its own mesh of the list."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(Plot.f_score, plots, meshes))
