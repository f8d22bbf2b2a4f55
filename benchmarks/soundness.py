"""Two things that must not happen, measured without priors on unseen generated rooms.

Refinement must not ruin a true surface, and someone who walks through a fifth of the photos must
not become surface.

python benchmarks/soundness.py --rooms 4
"""

import cases
import torch
import tyro
from scipy.spatial import KDTree

from quicksplat_ns.evidence import ask
from quicksplat_ns.mesh import score_mesh
from quicksplat_ns.priors.control import disks_on_surface
from quicksplat_ns.reconstruct import in_working_unit, measure, reconstruct
from quicksplat_ns.refine import refine_anchored
from quicksplat_ns.rooms import Flaws, Room
from quicksplat_ns.scene import fuse_disks
from quicksplat_ns.settings import Settings

CONTROL = Settings(priors="none")
APART, REACH = 0.1, 0.75  # metres: from other surface, and from where the figure stood


def from_the_truth(room: Room) -> list[float]:
    """F of disks on the true surface, before and after refinement."""
    capture, evidence = measure(in_working_unit(room.capture))
    truth, hit = room.truth.moved(capture.input_to_world), room.truth.depth > 0
    start = disks_on_surface(
        truth.cameras.unproject(truth.depth)[hit],
        capture.input_to_world.turn(room.normals[hit]),
        capture.views.photos[hit] / 255,
    )
    *_, refined = refine_anchored(start, evidence, CONTROL.seed)
    meshes = (fuse_disks(disks, capture.views) for disks in (start, refined))
    back = capture.input_to_world.inverse()
    return [score_mesh(mesh.moved(back), room.held_out_truth)["f_5cm"] for mesh in meshes]


def left_by_a_figure(empty: Room, visited: Room) -> list[float]:
    """Square metres in free space that the empty room's mesh lacks: where it walked, and in all.

    The latter is an upper bound, since any change of the photos moves stereo's other mistakes.
    """
    usual, mesh = (reconstruct(room.capture, CONTROL).mesh.to("cpu") for room in (empty, visited))
    centres = mesh.vertices[mesh.faces].mean(1)
    new = torch.from_numpy(KDTree(usual.vertices).query(centres, workers=-1)[0] > APART)
    votes = ask(centres, empty.truth.to("cpu"), APART)
    areas = mesh.area_vectors().norm(dim=1) * (new & (votes.free > 0) & (votes.near == 0))
    walked = torch.cdist(centres[:, :2].float(), visited.footsteps.cpu()).amin(1) < REACH
    return [float(areas[walked].sum()), float(areas.sum())]


def main(rooms: int = 4) -> None:
    print(f"{cases.hardware()}\n| room | F of the truth | F refined | m2 on its path | m2 in all |")
    print("|---" * 5 + "|")
    for seed in range(rooms):
        empty, visited = (cases.room(seed, Flaws(figure=share)) for share in (0.0, 0.2))
        figures = *from_the_truth(empty), *left_by_a_figure(empty, visited)
        print(f"| {seed} |", " | ".join(f"{figure:.3f}" for figure in figures), "|", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
