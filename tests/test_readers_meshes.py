"""Forms of a room that load as different Captures still give the same mesh, by its F-score."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
import torch
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import Image

from quicksplat_ns.capture import Cameras, DepthMaps
from quicksplat_ns.mesh import metrics, score_mesh
from quicksplat_ns.reconstruct import reconstruct
from quicksplat_ns.rooms import Flaws, generate_room, save_room
from quicksplat_ns.settings import Settings
from tests.readers_room import edited, manager_of, write_ply

SETTINGS = Settings(priors="none", refinement="none")
TOLERANCE = 0.03
SIDE = 256  # of the square pictures from which every lens takes its own part
ZOOM = 0.72  # from their focal length to that of the photos
PLAIN = {"w": 144, "h": 108, "cx": 72, "cy": 54}


@pytest.fixture(autouse=True)
def fewer_samples(monkeypatch):
    monkeypatch.setattr(metrics, "SAMPLES", 100_000)


@cache
def room():
    return generate_room(0, views=14, width=SIDE, height=SIDE, flaws=Flaws.none(), path="tour")


def shoot(index, lens):
    """A photo through a lens with one radial term, or a plain fisheye."""
    u, v = np.meshgrid(np.arange(2 * lens["w"]) + 0.5, np.arange(2 * lens["h"]) + 0.5)
    flat = seen = np.dstack([u / 2 - lens["cx"], v / 2 - lens["cy"]]) / lens["fl_x"]
    for _ in range(8 if "k1" in lens else 0):
        flat = seen / (1 + lens["k1"] * (flat**2).sum(-1, keepdims=True))
    if lens.get("camera_model") == "OPENCV_FISHEYE":
        angle = np.linalg.norm(seen, axis=-1, keepdims=True)
        flat = seen * np.tan(angle) / angle
    views = room().capture.views
    focal, centre = views.cameras.intrinsics[index].view(2, 2).numpy()
    sources = (flat * focal + centre - 0.5).astype(np.float32)
    pixels = cv2.remap(views.photos[index].numpy(), sources, None, cv2.INTER_CUBIC)
    return Image.fromarray(pixels).resize((lens["w"], lens["h"]), Image.Resampling.LANCZOS)


def saved(folder, lenses=(PLAIN,)):
    """The room, with its photos taken in turn through each of `lenses`."""
    save_room(room(), folder)
    with edited(folder) as meta:
        for index, frame in enumerate(meta["frames"]):
            lens = lenses[index % len(lenses)]
            focal = meta["fl_x"] * ZOOM * lens.get("zoom", 1)
            frame |= lens | {"fl_x": focal, "fl_y": focal}
            shoot(index, frame).save(folder / frame["file_path"], compress_level=1)
    return folder


def capture_of(folder):
    return manager_of(folder, NerfstudioDataParserConfig(eval_mode="all")).capture()


def score(capture):
    """Against the middle of each picture, which every lens takes in."""
    truth, margin = room().truth, SIDE // 4
    lens = truth.cameras.intrinsics - torch.tensor([0, 0, margin, margin])
    cameras = Cameras(truth.cameras.world_to_camera, lens, SIDE - 2 * margin, SIDE - 2 * margin)
    middle = DepthMaps.certain(cameras, truth.depth[:, margin:-margin, margin:-margin].contiguous())
    return score_mesh(reconstruct(capture, SETTINGS).mesh, middle)["f_5cm"]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """The score of the plain form."""
    return score(capture_of(saved(tmp_path_factory.mktemp("plain"))))


def test_the_plain_form_gives_a_mesh_worth_comparing_with(plain):
    assert plain > 0.6  # with no priors, plain walls stay empty


@pytest.mark.parametrize(
    "lenses",
    [
        (
            PLAIN,
            {"w": 144, "h": 176, "cx": 72, "cy": 88},
            {"w": 216, "h": 150, "cx": 118, "cy": 70, "zoom": 1.5},
        ),
        (PLAIN | {"k1": -0.15},),
        (PLAIN | {"camera_model": "OPENCV_FISHEYE"},),
    ],
    ids=["mixed, upright and off-centre", "distorted", "fisheye"],
)
def test_other_cameras(tmp_path, plain, lenses):
    """Each lens takes in about what the plain one does: a narrower one would match less."""
    assert score(capture_of(saved(tmp_path, lenses))) > plain - TOLERANCE


def test_upright_photos_give_what_the_same_pixels_give_on_their_side(tmp_path, plain):
    with edited(saved(tmp_path)) as meta:
        for frame in meta["frames"]:
            path = tmp_path / frame["file_path"]
            Image.open(path).transpose(Image.Transpose.ROTATE_90).save(path, compress_level=1)
            pose = np.array(frame["transform_matrix"])[:, [1, 0, 2, 3]] * [-1, 1, 1, 1]
            frame |= {"w": 108, "h": 144, "cx": 54, "cy": 72, "transform_matrix": pose.tolist()}
    assert score(capture_of(tmp_path)) > plain - TOLERANCE


def test_no_points(tmp_path, plain):
    with edited(saved(tmp_path)) as meta:
        del meta["ply_file_path"]
    capture = capture_of(tmp_path)
    assert len(capture.points) == 0
    assert score(capture) > plain - TOLERANCE


def test_five_million_points_with_no_colours_and_far_outliers(tmp_path, plain):
    truth, rng = room().truth, np.random.default_rng(0)
    surface = truth.cameras.unproject(truth.depth)[truth.depth > 0].numpy()
    positions = surface[rng.integers(len(surface), size=5_000_000)]
    positions[::101] *= 10 ** rng.uniform(0.5, 8, (len(positions[::101]), 1))
    write_ply(saved(tmp_path) / "sparse_pc.ply", positions)
    capture = capture_of(tmp_path)
    assert 900_000 < len(capture.points) <= 1_000_000
    assert score(capture) > plain - TOLERANCE


def test_repeated_and_blurred_frames(tmp_path, plain):
    """Each third photo comes twice, and each fourth again smeared, from a little further on."""
    with edited(saved(tmp_path)) as meta:
        frames = meta["frames"]
        for index, frame in enumerate(frames[:]):
            pixels = np.asarray(Image.open(tmp_path / frame["file_path"]))
            if index % 3 == 0:
                frames.append(frame | {"file_path": f"images/frame_{index:05}_again.png"})
                Image.fromarray(pixels).save(tmp_path / frames[-1]["file_path"])
            if index % 4 == 1:
                pose = np.array(frame["transform_matrix"])
                pose[:3, 3] += 0.01 * pose[:3, 0]
                name = f"images/frame_{index:05}_smeared.png"
                frames.append(frame | {"file_path": name, "transform_matrix": pose.tolist()})
                Image.fromarray(cv2.blur(pixels, (7, 3))).save(tmp_path / name)
    capture = capture_of(tmp_path)
    assert len(capture.views) == 14 + 4
    assert score(capture) > plain - TOLERANCE


def test_a_pan_from_the_middle_of_a_large_room_needs_no_points_and_no_unit(tmp_path):
    """The cameras' spread, by which Nerfstudio scales a scene, says nothing of this room's size."""
    pan = generate_room(5, views=16, width=144, height=108, flaws=Flaws.none(), path="pan")
    centres = pan.truth.cameras.centres
    assert pan.truth.depth.median() > 5 * (centres - centres.mean(0)).norm(dim=1).mean()
    known = reconstruct(pan.capture, replace(SETTINGS, metres_per_unit=1.0))
    save_room(pan, tmp_path)
    with edited(tmp_path) as meta:
        del meta["ply_file_path"]
    found = reconstruct(capture_of(tmp_path), SETTINGS)
    expected, actual = (score_mesh(each.mesh, pan.truth)["f_5cm"] for each in (known, found))
    assert actual > expected - TOLERANCE > 0.3
