"""Captures with their truth, the ways of spoiling them, and the scores of a reconstruction."""

import platform
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch import Tensor

from quicksplat_ns import backend
from quicksplat_ns.capture import Cameras, Capture, DepthMaps, Similarity, Views
from quicksplat_ns.mesh import read_truth, score_mesh
from quicksplat_ns.mesh.metrics import MATCH, paper_depth_scores, points_of
from quicksplat_ns.reconstruct import Reconstruction, Scene
from quicksplat_ns.render import render
from quicksplat_ns.render.exposure import exposed
from quicksplat_ns.render.losses import psnr
from quicksplat_ns.rooms import Flaws, Room, Twists, generate_room

GAP = 0.25  # metres from the nearest of a capture's points


@dataclass
class Case:
    """The held-out views and the truth are in the input's frame."""

    capture: Capture
    held_out: Views
    depth: DepthMaps
    points: Tensor

    @staticmethod
    def of(room: Room) -> "Case":
        truth = room.held_out_truth
        return Case(room.capture, room.held_out, truth, points_of(truth).cpu())


def hardware() -> str:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else platform.machine()


def room(seed: int, flaws: Flaws | None = None, twists: Twists | None = None) -> Room:
    """A decent hand-held capture. Training never sees seeds this low."""
    device = backend.default_device()
    return generate_room(
        seed,
        views=80,
        width=560,
        height=400,
        held_out=10,
        device=device,
        flaws=flaws,
        twists=twists,
    )


def load_case(source: Path | int) -> Case:
    """A capture with gt/depth/<photo>.png in millimetres and gt/points.ply, or a room's seed."""
    if isinstance(source, int):
        return Case.of(room(source))
    from quicksplat_ns.readers import load_capture, load_held_out  # Nerfstudio is slow to import

    capture, held_out = load_capture(source), load_held_out(source)
    cameras = held_out.cameras.moved(capture.input_to_world.inverse())
    return Case(capture, replace(held_out, cameras=cameras), *read_truth(source))


def judge(case: Case, result: Reconstruction) -> dict[str, float]:
    """PSNR is at the held-out poses as given, with each photo's exposure fitted."""
    scene = result.scene
    views = replace(case.held_out, cameras=case.held_out.cameras.moved(scene.input_to_world))
    views = views.to(scene.cameras.device)
    colour = exposed(render(scene.disks, views.cameras), views).clamp(0, 1)
    return score_mesh(result.mesh, case.depth, case.points) | {
        "paper_abs_err": paper_abs_err(scene, case.depth.to(views.cameras.device)),
        "disks": len(scene.disks),
        "psnr": float(psnr(colour, views.photos / 255)),
        "filled": filled_share(case, result),
        "tilt": float(np.degrees(np.arccos(min(1, scene.input_to_world.rotation[2, 2])))),
    }


def paper_abs_err(scene: Scene, truth: DepthMaps) -> float:
    """The measure of the paper's ablation: of the disks' own depth, with a hole as depth 0."""
    depth = render(scene.disks, truth.cameras.moved(scene.input_to_world)).depth
    return paper_depth_scores(depth / scene.input_to_world.scale, truth)["paper_abs_err"]


def filled_share(case: Case, result: Reconstruction) -> float:
    """Of the true surface that lies far from the capture's points, how much the mesh has."""
    given = case.capture.input_to_world.inverse().apply(case.capture.points.positions.double())
    far = case.points[KDTree(given.cpu()).query(case.points)[0] > GAP]
    vertices = KDTree(result.mesh.vertices.cpu(), balanced_tree=False)
    return float(np.mean(vertices.query(far, distance_upper_bound=MATCH)[0] < MATCH))


def every_fourth(capture: Capture) -> Capture:
    return replace(capture, views=capture.views[::4], depth=None)


def shaken(capture: Capture) -> Capture:
    """With noise of 2 cm and 0.5 degrees on each axis of each pose."""
    cameras, random = capture.views.cameras, np.random.default_rng(0)
    shifts, turns = random.normal(size=(2, len(cameras), 3))
    turns = Rotation.from_rotvec(0.5 * turns, degrees=True).as_matrix()
    noisy = Cameras.from_poses(
        cameras.rotations @ torch.tensor(turns).to(cameras.intrinsics),
        cameras.centres + 0.02 * torch.tensor(shifts).to(cameras.intrinsics),
        cameras.intrinsics,
        cameras.width,
        cameras.height,
    )
    return replace(capture, views=replace(capture.views, cameras=noisy))


def on_its_side(capture: Capture, scale: float) -> Capture:
    turn = Rotation.from_euler("xz", [90, 25], degrees=True).as_matrix()
    return capture.moved(Similarity.of(turn, scale))
