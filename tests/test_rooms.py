"""Whole generated rooms: their truth, their flaws and their files."""

import json
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from PIL import Image
from plyfile import PlyData
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.rooms import Flaws, PathKind, clutter, generate_room, save_room
from quicksplat_ns.rooms.dice import Dice
from quicksplat_ns.rooms.layout import lay_out
from quicksplat_ns.rooms.parts import Parts
from quicksplat_ns.rooms.solids import Solids


def tour(flaws, **changes):
    options = {"views": 20, "width": 128, "height": 96, "held_out": 3, "path": "tour"}
    return generate_room(3, flaws=flaws, **options | changes)


@pytest.fixture(scope="module")
def perfect():
    return tour(Flaws.none())


def distances_to_truth(room, points):
    surface = room.truth.cameras.unproject(room.truth.depth)[room.truth.depth > 0]
    return cKDTree(surface.numpy()).query(np.asarray(points))[0]


def test_neighbouring_views_agree_in_depth_and_colour(perfect):
    truth, photos = perfect.truth, perfect.capture.views.photos.float()
    points = truth.cameras[:-1].unproject(truth.depth[:-1]).flatten(1, 2)
    pixels, z = truth.cameras[1:].project(points)
    shared = truth.cameras.contains(pixels, z)
    view, (x, y) = shared.nonzero()[:, 0] + 1, pixels[shared].long().T

    assert shared.float().mean(1).min() > 0.4
    assert (truth.depth[view, y, x] / z[shared] - 1).abs().median() < 0.005
    assert (photos[view, y, x] - photos[:-1].flatten(1, 2)[shared]).abs().median() <= 3
    assert photos.std() > 25


def test_normals_are_those_of_the_depth_and_the_floor_is_at_zero(perfect):
    points = perfect.truth.cameras.unproject(perfect.truth.depth)
    corner = points[:, :-1, :-1]
    across = torch.linalg.cross(points[:, 1:, :-1] - corner, points[:, :-1, 1:] - corner)
    agreement = torch.cosine_similarity(across, perfect.normals[:, :-1, :-1], dim=3)
    to_camera = perfect.truth.cameras.centres[:, None, None] - points

    assert (agreement > 0.999).float().mean() > 0.6
    assert ((perfect.normals * to_camera).sum(3) < -1e-3).float().mean() < 1e-3
    assert points[..., 2].min().item() == pytest.approx(0, abs=2e-3)


def test_flaws_and_photo_size_leave_the_room_and_the_path_alone(perfect):
    flawed = tour(replace(Flaws.random(1), figure=0.3))
    larger = tour(Flaws.none(), views=2, width=384, height=288, held_out=0)

    assert torch.equal(flawed.truth.depth, perfect.truth.depth)
    assert not torch.equal(flawed.capture.views.photos, perfect.capture.views.photos)
    difference = larger.truth.depth[:, 1::3, 1::3] - perfect.truth.depth[[0, -1]]
    assert (difference.abs() < 1e-3).float().mean() > 0.999


def test_a_seed_repeats_exactly_and_another_differs():
    first, again, other = (generate_room(s, views=8, width=64, height=48) for s in (1, 1, 2))

    assert torch.equal(first.capture.views.photos, again.capture.views.photos)
    assert torch.equal(first.capture.points.positions, again.capture.points.positions)
    assert not torch.equal(first.truth.depth, other.truth.depth)


@pytest.mark.parametrize(("seed", "views"), [(-1, 4), (0, 0)])
def test_impossible_requests_are_refused(seed, views):
    with pytest.raises(QuickSplatError, match="A room needs"):
        generate_room(seed, views=views)


def test_given_cameras_are_off_by_the_stated_amounts():
    room = tour(Flaws(position_error=0.02, rotation_error=0.5), width=16, height=12)
    given, true = room.capture.views.cameras, room.truth.cameras
    turns = Rotation.from_matrix((given.rotations.mT @ true.rotations).numpy()).magnitude()

    assert (given.centres - true.centres).square().sum(1).mean().sqrt() == pytest.approx(0.02, 0.01)
    assert np.degrees(np.sqrt(np.mean(turns**2))) == pytest.approx(0.5, 0.01)


@pytest.mark.parametrize(
    ("flaw", "strength"),
    [
        ("exposure", 0.4),
        ("blur", 2),
        ("noise", 0.02),
        ("rolling_shutter", 3),
        ("distortion", 6),
        ("harshness", 0.5),
        ("vignetting", 0.4),
    ],
)
def test_each_flaw_of_the_photos_shows_in_them(perfect, flaw, strength):
    room = tour(replace(Flaws.none(), **{flaw: strength}))
    change = room.capture.views.photos.float() - perfect.capture.views.photos

    assert 1 < change.abs().mean() < 25
    assert torch.equal(room.held_out.photos, perfect.held_out.photos)


def test_a_figure_appears_in_its_share_of_the_photos(perfect):
    room = tour(replace(Flaws.none(), figure=0.2))
    covered = (
        (room.capture.views.photos != perfect.capture.views.photos).any(3).float().mean((1, 2))
    )

    assert (covered > 0).sum() == (covered > 0.02).sum() == len(room.footsteps) == 4


def test_points_lie_on_the_surface_but_for_the_outliers(perfect):
    flawed = tour(replace(Flaws.none(), outliers=0.3))
    exact, loose = (
        distances_to_truth(perfect, r.capture.points.positions) for r in (perfect, flawed)
    )

    assert len(exact) > 200
    assert (exact < 1e-3).mean() > 0.95  # a mirror's lie behind it
    assert 0.2 < (loose > 1e-3).mean() < 0.4


def test_plain_photos_give_no_points():
    assert len(tour(replace(Flaws.none(), blur=60), width=32, height=24).capture.points) < 20


@pytest.mark.parametrize("kind", get_args(PathKind))
def test_paths_stay_indoors_and_out_of_the_furniture(kind):
    for seed in range(12):
        layout = lay_out(seed, kind)
        solids = Solids.of(layout.shapes, torch.device("cpu"))
        stops = torch.tensor(layout.path.positions.T).float()
        steps = stops.diff(dim=1)
        ahead, _ = solids.cast(stops[:, :-1], steps / steps.norm(dim=0))
        above, _ = solids.cast(stops, torch.tensor([[0.0], [0], [1]]).expand_as(stops))

        assert (ahead > steps.norm(dim=0) + 0.05).all()
        assert (above < 4).all()


@pytest.mark.parametrize("held_out", [0, 2, 7])
def test_held_out_views_are_new_ones(held_out):
    room = generate_room(0, views=4, width=16, height=12, held_out=held_out, path="tour")
    centres = torch.cat([room.truth.cameras.centres, room.held_out.cameras.centres])

    assert room.held_out.photos.shape == (held_out, 12, 16, 3)
    assert torch.pdist(centres).min() > 0.02


def test_saved_files_describe_the_same_room(perfect, tmp_path):
    save_room(perfect, tmp_path)

    meta = json.loads((tmp_path / "transforms.json").read_text())
    frames = {frame["file_path"]: np.array(frame["transform_matrix"]) for frame in meta["frames"]}
    assert list(frames) == meta["train_filenames"] + meta["test_filenames"]
    photo = Image.open(tmp_path / meta["train_filenames"][5])
    np.testing.assert_array_equal(photo, perfect.capture.views.photos[5])
    assert PlyData.read(tmp_path / meta["ply_file_path"])["vertex"].count == len(
        perfect.capture.points
    )

    name = meta["test_filenames"][1]
    depth = np.asarray(Image.open(tmp_path / name.replace("images", "gt/depth"))) / 1000
    y, x = np.nonzero(depth)
    right, up = (x + 0.5 - meta["cx"]) / meta["fl_x"], (meta["cy"] - y - 0.5) / meta["fl_y"]
    local = np.stack([right, up, -np.ones(len(x))], 1) * depth[y, x, None]
    points = local @ frames[name][:3, :3].T + frames[name][:3, 3]
    assert np.median(distances_to_truth(perfect, points)) < 0.015
    saved = PlyData.read(tmp_path / "gt/points.ply")["vertex"]
    assert cKDTree(np.stack([saved[axis] for axis in "xyz"], 1)).query(points)[0].max() < 0.045


@pytest.mark.skipif(not torch.cuda.is_available(), reason="too slow to interpret")
def test_a_gpu_makes_the_same_room():
    flaws = Flaws(noise=0, figure=0.2)
    ours, theirs = tour(flaws), tour(flaws, device="cuda")
    capture = theirs.capture.to("cpu")

    assert ((theirs.truth.depth.cpu() - ours.truth.depth).abs() < 1e-3).float().mean() > 0.999
    assert (capture.views.photos.float() - ours.capture.views.photos).abs().mean() < 0.5
    assert len(capture.points) == pytest.approx(len(ours.capture.points), rel=0.1)


def test_monitors_lean_and_keep_their_glass_on_the_face_of_the_case():
    leans = []
    for seed in range(8):
        parts = Parts().at(1, 2, 0.7, yaw=seed)
        clutter.monitor(Dice(seed), parts, 0.4 + seed / 20)
        case, glass = parts.tables()[0][-2:]
        axes = case[3:12].reshape(3, 3)
        assert glass[3:12] == pytest.approx(case[3:12])
        assert axes @ (glass[:3] - case[:3]) == pytest.approx([0, 0.02, 0], abs=1e-9)
        leans.append(axes[1, 2])
    assert np.ptp(leans) > 0.15
