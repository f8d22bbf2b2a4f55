"""One large generated room, photographed in the ways that people do, for `quicksplat-fast`.

python benchmarks/captures.py
"""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch
import tyro

from quicksplat_ns.capture import Cameras, Capture, DepthMaps, Points, Views
from quicksplat_ns.mesh import score_mesh
from quicksplat_ns.reconstruct import reconstruct
from quicksplat_ns.rooms import Flaws, Room, generate_room
from quicksplat_ns.rooms.layout import lay_out
from quicksplat_ns.settings import Settings

VIEWS, LONG, SHORT = 32, 256, 192
QUARTER_TURN = torch.tensor([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]])  # of a camera about its axis


def photograph(seed: int, upright: bool = False, radius: float | None = None) -> Room:
    """On a walk round the room looking across it, or on a circle in its middle looking out."""
    layout = lay_out(seed, "tour")
    if radius is not None:
        yaws = layout.path.angles[:, 0]
        ring = radius * np.stack([np.cos(yaws), np.sin(yaws), 0 * yaws], axis=1)
        path = replace(layout.path, positions=layout.path.positions.mean(0) + ring)
        layout = replace(layout, path=path)
    width, height = (SHORT, LONG) if upright else (LONG, SHORT)
    with patch("quicksplat_ns.rooms.room.lay_out", return_value=layout):
        return generate_room(seed, views=VIEWS, width=width, height=height, flaws=Flaws.none())


def on_their_side(capture: Capture) -> Capture:
    """The same pixels, stored a quarter turn anticlockwise."""
    given = capture.views.cameras
    fx, fy, cx, cy = given.intrinsics.T
    lens = torch.stack([fy, fx, cy, given.width - cx], dim=1)
    cameras = Cameras(QUARTER_TURN @ given.world_to_camera, lens, given.height, given.width)
    photos = capture.views.photos.rot90(1, (1, 2)).contiguous()
    return replace(capture, views=Views(cameras, photos))


def main(seed: int = 13) -> None:
    def row(name: str, capture: Capture, truth: DepthMaps, **options: float) -> None:
        mesh = reconstruct(capture, Settings(refinement="none", **options)).mesh
        print(f"| {name} | {score_mesh(mesh.to('cpu'), truth)['f_5cm']:.2f} |", flush=True)

    walk, upright = photograph(seed), photograph(seed, upright=True)
    row("Walking round", walk.capture, walk.truth)
    row("Upright", upright.capture, upright.truth)
    row("Upright, stored on their side", on_their_side(upright.capture), upright.truth)
    for radius in 1.0, 0.15, 0.5:
        pan = photograph(seed, radius=radius)
        row(f"From the middle, on a circle of radius {radius} m", pan.capture, pan.truth)
    row(
        "The last, with no points",
        replace(pan.capture, points=Points(*torch.empty(2, 0, 3))),
        pan.truth,
    )
    row("The last, given the true unit", pan.capture, pan.truth, metres_per_unit=1.0)


if __name__ == "__main__":
    tyro.cli(main)
