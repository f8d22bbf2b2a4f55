"""The whole method, one stage at a time."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import torch

from quicksplat_ns import backend, refine, stereo
from quicksplat_ns.adapters import require_libraries, with_libraries
from quicksplat_ns.capture import Capture, DepthMaps, frames
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.evidence import ask
from quicksplat_ns.evidence.extent import short_sighted
from quicksplat_ns.evidence.facts import VOXEL, Evidence
from quicksplat_ns.mesh import Mesh
from quicksplat_ns.priors import Priors, gradient, load_priors
from quicksplat_ns.priors.control import disks_on_evidence
from quicksplat_ns.render import Disks
from quicksplat_ns.render.exposure import exposures_of
from quicksplat_ns.scene import NO_SURFACE, Scene, mesh_scene
from quicksplat_ns.settings import Settings
from quicksplat_ns.sparse import Voxels

__all__ = ["Progress", "Reconstruction", "Scene", "mesh_scene", "reconstruct", "reconstruct_steps"]

_LEAST_MEASURED = 0.01  # of a mesh. Photos of nothing still agree here and there, by chance.


@dataclass(frozen=True)
class Reconstruction:
    scene: Scene
    mesh: Mesh  # in the input's frame and units
    seconds: dict[str, float]  # by stage, and their "total"


@dataclass(frozen=True)
class Progress:
    stage: str  # that has just run
    done: float  # 0..1
    scene: Scene | None  # the latest
    seconds: dict[str, float]
    mesh: Mesh | None  # only at the end


def reconstruct(capture: Capture, settings: Settings | None = None) -> Reconstruction:
    """Photos to mesh, on a GPU if there is one. Raises QuickSplatError if it finds no surface."""
    settings, device = settings or Settings(), backend.default_device()
    priors = load_priors(settings.priors, device)
    for progress in reconstruct_steps(capture.to(device), settings, priors):
        last = progress
    assert last.scene is not None
    assert last.mesh is not None
    return Reconstruction(last.scene, last.mesh, last.seconds)


def most_steps(settings: Settings, learned: bool = True) -> int:
    """The most times that `reconstruct_steps` yields, with the priors' steps or without."""
    return 4 + learned * settings.steps + (settings.refinement != "none") * refine.REPORTS


def reconstruct_steps(
    capture: Capture, settings: Settings, priors: Priors | None, saved: Scene | None = None
) -> Iterator[Progress]:
    """The same on the capture's device, pausing between stages. The pauses are not timed.

    A saved scene of that capture takes the place of the poses' correction and of the first disks.
    """
    steps = most_steps(settings, learned=priors is not None and saved is None)
    require_libraries(settings, capture.device)
    seconds: dict[str, float] = {}
    started = time.perf_counter()
    for count, (stage, scene, mesh) in enumerate(_stages(capture, settings, priors, saved), 1):
        backend.synchronize(capture.device)
        seconds[stage] = seconds.get(stage, 0) + time.perf_counter() - started
        done = count / steps if mesh is None else 1.0
        yield Progress(stage, done, scene, seconds | {"total": sum(seconds.values())}, mesh)
        started = time.perf_counter()


@torch.no_grad()
def _stages(
    capture: Capture, settings: Settings, priors: Priors | None, saved: Scene | None
) -> Iterator[tuple[str, Scene | None, Mesh | None]]:
    capture = saved.place(capture) if saved else in_working_unit(capture, settings.metres_per_unit)
    if settings.correct_poses and not saved:
        cameras = stereo.correct_poses(capture.views, capture.points)
        capture = replace(capture, views=replace(capture.views, cameras=cameras))
    yield "poses", None, None

    network = priors.stereo if priors else None
    capture, evidence = measure(capture, settings.stereo, network, is_level=saved is not None)
    evidence = short_sighted(evidence)
    capture = replace(capture, views=evidence.views)
    yield "stereo", None, None

    surfaces = with_libraries(settings, _surfaces(evidence, settings, priors, saved))
    for stage, disks, voxels in surfaces:
        if len(disks) == 0:
            raise QuickSplatError(NO_SURFACE)
        support = ask(disks.positions, evidence.sure, VOXEL).near.clone()  # frees the other sums
        gains = support.new_ones(len(capture.views), 3)
        coordinates, cameras = voxels.coordinates.int(), capture.views.cameras
        scene = Scene(disks, support, coordinates, cameras, gains, capture.input_to_world)
        yield stage, scene, None

    del evidence  # meshing needs the room
    scene = replace(scene, exposures=exposures_of(scene.disks, capture.views))
    mesh = mesh_scene(scene, capture.views)
    if settings.stereo and mesh.measured_share < _LEAST_MEASURED:
        raise QuickSplatError(NO_SURFACE)
    yield "mesh", scene, mesh


def _surfaces(
    evidence: Evidence, settings: Settings, priors: Priors | None, saved: Scene | None
) -> Iterator[tuple[str, Disks, Voxels]]:
    """Ever better disks, each time with the stage that made them and their voxels."""
    if saved:
        disks, voxels = saved.disks, Voxels.gather(saved.voxels)[0]
        yield "checkpoint", disks, voxels
    elif priors is None:
        disks = disks_on_evidence(evidence)
        voxels = Voxels.around(disks.positions, VOXEL)[0]
        yield "control", disks, voxels
    else:
        for stage, disks, voxels in _learned(evidence, priors, settings.steps):
            yield stage, disks, voxels

    if settings.refinement == "anchored":
        refinement = refine.refine_anchored(disks, evidence, settings.seed, priors is not None)
    elif settings.refinement == "published":
        refinement = refine.refine_published(disks, evidence, settings.seed)
    else:
        return
    for refined in refinement:
        yield "refinement", refined, voxels


def _learned(evidence: Evidence, priors: Priors, steps: int) -> Iterator[tuple[str, Disks, Voxels]]:
    seeded = replace(evidence)  # a copy, so that the seeds that it caches are freed with it
    if len(seeded.seeds[0]) == 0:
        raise QuickSplatError(NO_SURFACE)
    scaffold = priors.start(seeded)[0]
    del seeded
    disks = priors.decoder(scaffold)
    yield "initializer", disks, scaffold.voxels

    turns = gradient.views_in_turn(evidence.views, disks)
    for step, views in enumerate(islice(turns, steps)):
        scaffold = priors.step(
            scaffold, gradient.photo_gradient(priors.decoder, scaffold, views), evidence, step
        )[0]
        yield "steps", priors.decoder(scaffold), scaffold.voxels


def in_working_unit(capture: Capture, metres_per_unit: float | None = None) -> Capture:
    """Centred on the cameras, and in metres if they are known, or else sized by typical depth."""
    if metres_per_unit is None:
        scale = frames.TYPICAL_DEPTH / stereo.typical_depth(capture.views, capture.points)
    else:
        scale = metres_per_unit / capture.input_to_world.scale
    return capture.moved(frames.sized(capture.views.cameras, scale))


def measure(
    capture: Capture,
    use_stereo: bool = True,
    network: stereo.StereoNetwork | None = None,
    is_level: bool = False,
) -> tuple[Capture, Evidence]:
    """The evidence of a capture in the working unit; both come back level."""
    if use_stereo:
        depths = stereo.estimate_depth(capture.views, capture.points, network)
        if capture.depth is not None:
            depths = stereo.with_user_depth(depths, capture.depth)
    else:
        given = capture.depth or DepthMaps.unknown(capture.views.cameras)
        depths = stereo.Stereo(given, given)
    if not is_level:
        turn = frames.levelled(depths.fine)
        capture, depths = capture.moved(turn), depths.moved(turn)
    if use_stereo:  # first, or a gap in the false walls of a sky would pass for a mirror
        depths = stereo.without_sky(depths, capture.views)
    depths = stereo.without_mirrors(depths, capture.views.photos)
    return capture, Evidence(capture.views, depths.fine, depths.coarse, capture.points)
