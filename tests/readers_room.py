"""One small generated room, and ways to write it down as other tools do."""

import json
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanagerConfig
from nerfstudio.data.utils import colmap_parsing_utils as colmap
from PIL import Image
from plyfile import PlyData, PlyElement

from quicksplat_ns.readers import CaptureDataManager
from quicksplat_ns.rooms import generate_room, save_room

VIEWS, WIDTH, HEIGHT = 9, 80, 60  # so few that none is held out by default
OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])


@cache
def room():
    return generate_room(5, views=VIEWS, width=WIDTH, height=HEIGHT, path="scan")


def saved(folder):
    save_room(room(), folder)
    return folder


def photo_name(index):
    return f"frame_{index:05}.png"


def photo(index):
    return room().capture.views.photos[index].numpy()


def intrinsics():
    return room().capture.views.cameras.intrinsics[0].double().numpy()


def poses():
    """Camera to world [V, 4, 4], with OpenCV's axes."""
    inverse = np.tile(np.eye(4), (VIEWS, 1, 1))
    inverse[:, :3] = room().capture.views.cameras.world_to_camera.numpy()
    return np.linalg.inv(inverse)


def points():
    """Positions, and colours in uint8."""
    given = room().capture.points
    return given.positions.double().numpy(), (255 * given.colours).round().byte().numpy()


@contextmanager
def edited(folder):
    meta = json.loads((folder / "transforms.json").read_text())
    yield meta
    (folder / "transforms.json").write_text(json.dumps(meta))


def write_ply(path, positions, colours=None, text=False):
    columns = [*positions.T, *([] if colours is None else colours.T)]
    vertices = np.rec.fromarrays(
        columns, names=["x", "y", "z", "red", "green", "blue"][: len(columns)]
    )
    PlyData([PlyElement.describe(vertices, "vertex")], text=text).write(path)


def write_model(
    folder, extension, names=photo_name, count=VIEWS, shift=(0, 0, 0), models=("PINHOLE",)
):
    """A COLMAP model whose photos take turns with one camera of each of `models`."""
    cameras, images = {}, {}
    for number, model in enumerate(models, start=1):
        values = intrinsics()[1:] if model.startswith("SIMPLE") else intrinsics()
        values = np.pad(values, (0, colmap.CAMERA_MODEL_NAMES[model].num_params - len(values)))
        cameras[number] = colmap.Camera(number, model, WIDTH, HEIGHT, values)
    for index, pose in enumerate(poses()[:count]):
        turn = colmap.rotmat2qvec(pose[:3, :3].T)
        offset = -colmap.qvec2rotmat(turn) @ (pose[:3, 3] + shift)
        seen, camera = (np.ones((2, 2)), np.array([1, -1])), index % len(models) + 1
        images[index + 1] = colmap.Image(index + 1, turn, offset, camera, names(index), *seen)
    tracks = {
        n: colmap.Point3D(n, xyz + shift, rgb, 0.1, *np.ones((2, 1 + n % 3), int))
        for n, (xyz, rgb) in enumerate(zip(*points(), strict=True), start=1)
    }
    folder.mkdir(parents=True, exist_ok=True)
    colmap.write_model(cameras, images, tracks, folder, extension)


def saved_as_colmap(folder, model="sparse/0", extension=".bin", names=photo_name, **options):
    (folder / "images").mkdir(parents=True)
    for index in range(VIEWS):
        Image.fromarray(photo(index)).save(folder / "images" / names(index))
    write_model(folder / model, extension, names, **options)
    return folder


def manager_of(folder, parser=None):
    """As `ns-train` makes it, with a parser's config where one follows the method."""
    chosen = {} if parser is None else {"dataparser": parser}
    return CaptureDataManager(FullImageDatamanagerConfig(data=folder, **chosen))


def assert_is_the_room(capture, to_input=None, *, used=slice(None), photos=0, with_points=True):
    """In the frame that `to_input` [4, 4] takes the room to, with a mean error up to `photos`."""
    to_room = np.linalg.inv(
        capture.input_to_world.matrix @ (np.eye(4) if to_input is None else to_input)
    )
    turn, shift = to_room[:3, :3], to_room[:3, 3]
    cameras, clean = capture.views.cameras, room().capture.views[used]
    np.testing.assert_allclose(
        cameras.centres.numpy() @ turn.T + shift, clean.cameras.centres, atol=2e-5
    )
    np.testing.assert_allclose(turn @ cameras.rotations.numpy(), clean.cameras.rotations, atol=1e-5)
    torch.testing.assert_close(cameras.intrinsics, clean.cameras.intrinsics, atol=1e-3, rtol=0)
    assert (capture.views.photos.float() - clean.photos).abs().mean() <= photos
    if with_points:
        positions, colours = points()
        np.testing.assert_allclose(
            capture.points.positions.numpy() @ turn.T + shift, positions, atol=1e-4
        )
        np.testing.assert_allclose(capture.points.colours * 255, colours, atol=0.01)
