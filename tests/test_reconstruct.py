"""The whole method on one small generated room that the shipped weights never saw."""

import math
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from scipy.spatial.transform import Rotation

import quicksplat_ns
from quicksplat_ns.capture import DepthMaps, Points, Similarity
from quicksplat_ns.mesh import score_mesh
from quicksplat_ns.priors import gradient, load_priors
from quicksplat_ns.priors.control import disks_on_surface
from quicksplat_ns.reconstruct import in_working_unit, measure, most_steps, reconstruct_steps
from quicksplat_ns.refine import anchored, refine_anchored
from quicksplat_ns.rooms import generate_room
from quicksplat_ns.scene import fuse_disks
from quicksplat_ns.settings import Settings

CONTROL = Settings(priors="none", refinement="none")


@pytest.fixture(scope="module")
def room():
    return generate_room(2, views=20, width=200, height=150, held_out=4, path="walk")


@pytest.fixture(scope="module")
def control(room):
    return score(room, quicksplat_ns.reconstruct(room.capture, CONTROL).mesh)


def score(room, mesh):
    return score_mesh(mesh, room.held_out_truth)


def test_the_priors_beat_the_control_and_no_later_stage_undoes_that(room, control, monkeypatch):
    monkeypatch.setattr(gradient, "PIXELS", 120 * 90)
    monkeypatch.setattr(anchored, "GENTLE", replace(anchored.GENTLE, views=3))
    stages = list(reconstruct_steps(room.capture, Settings(), load_priors("shipped", "cpu")))
    order = ["poses", "stereo", "initializer", *["steps"] * 5, *["refinement"] * 20, "mesh"]
    assert [p.stage for p in stages] == order
    assert len(stages) == most_steps(Settings())

    def score_of(scene):
        views = replace(room.capture.views, cameras=scene.cameras)
        return score(room, fuse_disks(scene.disks, views).moved(scene.input_to_world.inverse()))

    initial, stepped = score_of(stages[2].scene), score_of(stages[7].scene)
    assert initial["f_5cm"] > control["f_5cm"] + 0.02
    assert stepped["acc_5cm"] > initial["acc_5cm"]
    assert score(room, stages[-1].mesh)["f_5cm"] > stepped["f_5cm"] - 0.005


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_any_scale_and_any_up_give_the_same_mesh(room, control, scale):
    move = Similarity.of(Rotation.from_euler("xz", [90, 25], degrees=True).as_matrix(), scale)
    result = quicksplat_ns.reconstruct(room.capture.moved(move), CONTROL)
    assert score(room, result.mesh)["f_5cm"] == pytest.approx(control["f_5cm"], abs=0.02)
    assert result.scene.input_to_world.rotation[2, 2] > math.cos(math.radians(1.5))


def test_depth_on_some_frames_at_another_size_and_scale_improves_the_mesh(room, control):
    maps = room.truth.thinned(200).resampled(90, 70)
    some = (torch.arange(len(maps)) % 3 == 0)[:, None, None]
    capture = replace(room.capture, depth=DepthMaps.certain(maps.cameras, 7 * maps.depth * some))
    mesh = quicksplat_ns.reconstruct(capture, CONTROL).mesh
    assert score(room, mesh)["f_5cm"] > control["f_5cm"] + 0.05


def test_refinement_keeps_a_true_surface(room, monkeypatch):
    monkeypatch.setattr(anchored, "SCHEDULE", replace(anchored.SCHEDULE, steps=40, views=4))
    capture, evidence = measure(in_working_unit(room.capture))
    truth, hit = room.truth.moved(capture.input_to_world), room.truth.depth > 0
    normals = capture.input_to_world.turn(room.normals[hit])
    points = truth.cameras.unproject(truth.depth)[hit]
    start = disks_on_surface(points, normals, capture.views.photos[hit] / 255)
    *_, refined = refine_anchored(start, evidence, seed=0)
    mesh = fuse_disks(refined, capture.views).moved(capture.input_to_world.inverse())
    assert not torch.allclose(refined.positions, start.positions, atol=1e-3)
    assert score(room, mesh)["f_5cm"] > 0.95


@pytest.mark.parametrize("stereo", [True, False])
@pytest.mark.parametrize("priors", ["none", "shipped"])
def test_blank_photos_and_no_points_give_no_mesh(room, priors, stereo):
    views = replace(room.capture.views, photos=torch.full_like(room.capture.views.photos, 128))[:6]
    capture = replace(room.capture, views=views, points=Points(*torch.zeros(2, 0, 3)))
    with pytest.raises(quicksplat_ns.QuickSplatError):
        quicksplat_ns.reconstruct(capture, Settings(priors, stereo=stereo, metres_per_unit=1))


def test_importing_the_package_loads_nothing_heavy():
    check = "import sys, quicksplat_ns; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
