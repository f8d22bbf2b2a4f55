"""False surface that F cannot see, on unseen generated rooms that each have a tall mirror.

python benchmarks/phantoms.py --rooms 12
"""

import math

import cases
import torch
import tyro
from torch import Tensor

from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.evidence import ask
from quicksplat_ns.mesh import Mesh, cast_depth
from quicksplat_ns.mesh.metrics import JUDGED_BEHIND
from quicksplat_ns.reconstruct import reconstruct
from quicksplat_ns.rooms import Room, Twists
from quicksplat_ns.rooms.layout import lay_out
from quicksplat_ns.settings import Settings

TWISTS = Twists(mirror=True)
BEHIND_GLASS = 0.1  # metres
PAST_DOORWAY = 0.4  # metres beyond a wall's face: its frame and thickness are nearer
LEAST_SHARE = 0.002  # of all pixels, that a mirror or a doorway must fill to be judged


def unseen(points: Tensor, truth: DepthMaps, reach: float) -> Tensor:
    """Which points no camera had in view, but for those that a true surface hides by more."""
    votes = ask(points, truth, reach)
    return votes.hidden == votes.seen


def false_areas(mesh: Mesh, room: Room) -> tuple[float, float]:
    """The share of the mesh where no camera looked, and its square metres behind mirrors."""
    centres, areas = mesh.vertices[mesh.faces].mean(1), mesh.area_vectors().norm(dim=1)
    share = float(areas[unseen(centres, room.truth, JUDGED_BEHIND)].sum() / areas.sum())
    if room.mirrors.float().mean() < LEAST_SHARE:
        return share, math.nan
    through_glass = ask(centres, room.truth.where(room.mirrors), BEHIND_GLASS).hidden > 0
    votes = ask(centres, room.truth, BEHIND_GLASS)
    return share, float(areas[through_glass & (votes.near + votes.free == 0)].sum())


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


def main(rooms: int = 12, first: int = 0, priors: str = "shipped") -> None:
    """A cell is nan where the photos hardly show a mirror, or a doorway."""
    print(cases.hardware())
    print(
        "| room | share unseen | m2 behind mirrors | share of doorways open |\n" + "|---" * 4 + "|"
    )
    for seed in range(first, first + rooms):
        room = cases.room(seed, twists=TWISTS)
        mesh = reconstruct(room.capture, Settings(priors=priors)).mesh
        doorways = torch.from_numpy(lay_out(seed, None, TWISTS).doorways)
        figures = *false_areas(mesh, room), open_share(mesh, room.truth, doorways)
        print(f"| {seed} |", " | ".join(f"{figure:.4f}" for figure in figures), "|", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
