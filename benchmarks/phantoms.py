"""False surface that F cannot see, on unseen generated rooms that each have a tall mirror.

python benchmarks/phantoms.py --first 216 --rooms 24
"""

import math
from dataclasses import replace
from functools import partial

import cases
import numpy as np
import torch
import tyro
from scipy.spatial import KDTree
from timing import METHODS, heading, row
from torch import Tensor

from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.evidence import ask
from quicksplat_ns.mesh import Mesh, cast_depth
from quicksplat_ns.mesh.metrics import JUDGED_BEHIND, points_of
from quicksplat_ns.reconstruct import reconstruct
from quicksplat_ns.rooms import Room, Twists, generate_room
from quicksplat_ns.rooms.layout import lay_out

TWISTS = Twists(mirror=True)
BEHIND_GLASS = 0.1  # metres
PAST_DOORWAY = 0.4  # metres beyond a wall's face: its frame and thickness are nearer
LEAST_SHARE = 0.002  # of all pixels, that a mirror or a doorway must fill to be judged
SUMMARIES = {"least": np.nanmin, "median": np.nanmedian, "mean": np.nanmean, "most": np.nanmax}


def unseen_shares(mesh: Mesh, truth: DepthMaps) -> list[float]:
    """Of the mesh: what is in no camera's field; that with what true surfaces hide well; and the
    part of those that is also far from all surface that is seen."""
    centres, areas = mesh.vertices[mesh.faces].mean(1), mesh.area_vectors().norm(dim=1)
    votes = ask(centres, truth, JUDGED_BEHIND)
    unseen = votes.hidden == votes.seen
    gaps = KDTree(points_of(truth.thinned(200)).cpu()).query(centres.cpu())[0]
    kinds = votes.seen == 0, unseen, unseen & (areas.new_tensor(gaps) > JUDGED_BEHIND)
    return [float(areas[kind].sum() / areas.sum()) for kind in kinds]


def behind_mirrors(mesh: Mesh, room: Room) -> float:
    """Square metres behind the glass, in space that no camera sees in another way."""
    if room.mirrors.float().mean() < LEAST_SHARE:
        return math.nan
    centres, areas = mesh.vertices[mesh.faces].mean(1), mesh.area_vectors().norm(dim=1)
    through_glass = ask(centres, room.truth.where(room.mirrors), BEHIND_GLASS).hidden > 0
    votes = ask(centres, room.truth, BEHIND_GLASS)
    return float(areas[through_glass & (votes.near + votes.free == 0)].sum())


def open_share(mesh: Mesh, truth: DepthMaps, doorways: Tensor) -> float:
    """Of the rays that truly pass well through a doorway, those that the mesh lets through it."""
    truth = truth.thinned(140)
    cameras, ours = truth.cameras, cast_depth(mesh, truth.cameras)
    origins = cameras.centres[:, None, None]
    rays = cameras.unproject(torch.ones_like(ours)) - origins
    passing, let_through = torch.zeros(2, *ours.shape, dtype=torch.bool, device=ours.device)
    for low, high in doorways.to(ours):
        along, top = high[:2] - low[:2], high[2]
        normal = torch.stack([-along[1], along[0], 0 * top]) / along.norm()
        depth = ((low - origins) @ normal) / (rays @ normal)
        at = origins + depth[..., None] * rays - low
        across = at[..., :2] @ along / along.square().sum()
        inside = (depth > 0) & (across > 0) & (across < 1) & (at[..., 2] > 0) & (at[..., 2] < top)
        margin = PAST_DOORWAY / (rays @ normal).abs()
        mine = inside & (truth.depth > depth + margin)
        passing |= mine
        let_through |= mine & ((ours == 0) | (ours > depth + margin / 2))
    if passing.float().mean() < LEAST_SHARE:
        return math.nan
    return float(let_through.sum() / passing.sum())


def main(
    rooms: int = 24,
    first: int = 216,
    method: str = "quicksplat",
    priors: str = "shipped",
    small: bool = False,
) -> None:
    """Shares, but for the mirrors. A cell is nan where no mirror or doorway is well in view.

    Args:
        small: For a CPU: 48 photos at 448x320, one step and no refinement.
    """
    settings, make = replace(METHODS[method], priors=priors), cases.room
    if small:
        settings = replace(settings, steps=1, refinement="none")
        make = partial(generate_room, views=48, width=448, height=320, held_out=6)
    print(cases.hardware())
    heading("room", "outside", "unseen", "and apart", "m2 behind mirrors", "doorways open")
    rows = []
    for seed in range(first, first + rooms):
        room = make(seed, twists=TWISTS)
        mesh = reconstruct(room.capture, settings).mesh
        doorways = torch.from_numpy(lay_out(seed, None, TWISTS).doorways)
        figures = unseen_shares(mesh, room.truth)
        figures += behind_mirrors(mesh, room), open_share(mesh, room.truth, doorways)
        row(seed, *(f"{figure:.4f}" for figure in figures))
        rows.append(figures)
    for name, summary in SUMMARIES.items():
        row(name, *(f"{figure:.4f}" for figure in summary(rows, axis=0)))


if __name__ == "__main__":
    tyro.cli(main)
