"""Captures of a painted plane, so that any pixel's colour and depth have a closed form."""

import json
import threading

import numpy as np
import pytest
import torch
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanagerConfig
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.data.utils import colmap_parsing_utils as colmap
from PIL import Image
from plyfile import PlyData, PlyElement
from scipy.spatial.transform import Rotation

from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.readers import CaptureDataManager, load_capture, load_held_out
from quicksplat_ns.readers.images import read_mask
from quicksplat_ns.readers.lens import Lens

LENS = {"fl_x": 60.0, "fl_y": 62.0, "cx": 33.0, "cy": 22.0, "w": 64, "h": 48}
HEIGHT = 3.0  # of the plane, which the cameras look up at
POINTS = np.array([[0.0, 0.0, HEIGHT], [1.0, -0.5, HEIGHT], [-0.7, 0.9, HEIGHT]])
OPENGL = np.diag([1.0, -1.0, -1.0])


def paint(points):
    x, y = points[..., 0], points[..., 1]
    return 127.5 + 120 * np.sin(np.stack([2 * x, 2 * y, x - y], axis=-1))


def pose(index):
    """Camera-to-world rotation, with OpenCV's axes, and position."""
    rotation = Rotation.from_euler("xyz", [0.2, 0.05 * index - 0.2, 0.3 * index]).as_matrix()
    return rotation, np.array([0.2 * index, np.sin(index), 0.1 * np.cos(index)])


def shoot(index, lens, size=None):
    """The photo and z-depth, through a lens with radial terms k1 and k4, or a plain fisheye."""
    width, height = size or (lens["w"], lens["h"])
    u, v = np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height)
    seen = np.stack([u * lens["w"] - lens["cx"], v * lens["h"] - lens["cy"]], axis=-1)
    flat = seen = seen / [lens["fl_x"], lens["fl_y"]]
    for _ in range(20 if "k1" in lens else 0):
        square, k1, k4 = (flat**2).sum(-1, keepdims=True), lens["k1"], lens.get("k4", 0)
        if lens.get("camera_model") == "FULL_OPENCV":
            flat = seen * (1 + k4 * square) / (1 + k1 * square)
        else:
            flat = seen / (1 + k1 * square + k4 * square**4)
    if lens.get("camera_model") == "OPENCV_FISHEYE":
        angle = np.linalg.norm(seen, axis=-1, keepdims=True)
        flat = seen * np.tan(angle) / angle
    rotation, centre = pose(index)
    rays = np.dstack([flat, np.ones_like(u)]) @ rotation.T
    depth = (HEIGHT - centre[2]) / rays[..., 2]
    return paint(centre + depth[..., None] * rays).round().astype(np.uint8), depth


def write_capture(folder, count=4, lens=LENS, own_lenses=None, shift=(0, 0, 0), **top):
    (folder / "images").mkdir(parents=True)
    frames = []
    for index in range(count):
        own = (own_lenses or {}).get(index, {})
        Image.fromarray(shoot(index, lens | own)[0]).save(folder / f"images/{index:02}.png")
        rotation, centre = pose(index)
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = rotation @ OPENGL, centre + shift
        frames.append({"file_path": f"images/{index:02}.png", "transform_matrix": matrix.tolist()})
        frames[-1] |= own
    columns = [*(POINTS + shift).T, *paint(POINTS).astype(np.uint8).T]
    vertices = np.rec.fromarrays(columns, names="x,y,z,red,green,blue")
    PlyData([PlyElement.describe(vertices, "vertex")]).write(folder / "points.ply")
    meta = lens | {"frames": frames, "ply_file_path": "points.ply"} | top
    (folder / "transforms.json").write_text(json.dumps(meta))
    return folder


def edit_frame(folder, index, **changes):
    meta = json.loads((folder / "transforms.json").read_text())
    meta["frames"][index] |= changes
    (folder / "transforms.json").write_text(json.dumps(meta))


def write_colmap(folder, model, extension, count=4, lens=LENS):
    write_capture(folder, count, lens)
    (folder / "transforms.json").unlink()
    parameters = np.array([lens[key] for key in ("fl_x", "fl_y", "cx", "cy")])
    cameras = {1: colmap.Camera(1, "PINHOLE", lens["w"], lens["h"], parameters)}
    images = {}
    for index in range(count):
        rotation, centre = pose(index)
        turn, shift = colmap.rotmat2qvec(rotation.T), -rotation.T @ centre
        name, seen = f"{index:02}.png", (np.ones((1, 2)), np.array([1]))
        images[index + 1] = colmap.Image(index + 1, turn, shift, 1, name, *seen)
    points = {
        n: colmap.Point3D(n, xyz, paint(xyz).astype(int), 0.1, np.array([1]), np.array([0]))
        for n, xyz in enumerate(POINTS, start=1)
    }
    (folder / model).mkdir(parents=True)
    colmap.write_model(cameras, images, points, folder / model, extension)
    return folder


def assert_shows_the_plane(views, input_to_world):
    """Each pixel that counts has the colour of the place where its ray meets the plane."""
    to_input = input_to_world.inverse()
    centres = to_input.apply(views.cameras.centres.double()).numpy()[:, None, None]
    rays = (views.cameras.rays() @ views.cameras.rotations.transpose(1, 2)[:, None]).numpy()
    hits = centres + rays * (HEIGHT - centres[..., 2:]) / rays[..., 2:]
    error = np.abs(paint(hits) - views.photos.numpy())
    error = error if views.masks is None else error[views.masks]
    assert error.mean() < 0.6  # half a pixel off gives about 3
    assert error.max() < 12


def assert_is_the_capture(capture):
    assert_shows_the_plane(capture.views, capture.input_to_world)
    points = capture.input_to_world.inverse().apply(capture.points.positions.double())
    np.testing.assert_allclose(points.numpy(), POINTS, atol=1e-5)
    np.testing.assert_allclose(capture.points.colours * 255, paint(POINTS), atol=1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lens": LENS | {"k1": -0.15}},
        {"lens": LENS | {"k1": 0.1}},
        {"lens": LENS | {"camera_model": "OPENCV_FISHEYE"}},
        {"lens": LENS | {"k1": 0.05, "k4": 0.9}},
        {"lens": LENS | {"k1": 0.3, "k4": 0.45, "camera_model": "FULL_OPENCV"}},
        {"own_lenses": {2: {"camera_model": "OPENCV_FISHEYE"}}},
    ],
    ids=["plain", "barrel", "pincushion", "fisheye", "k4", "rational", "some fisheye"],
)
def test_photos_cameras_and_points_agree_in_the_frame_of_the_input(tmp_path, options):
    capture = load_capture(write_capture(tmp_path / "salle à manger", **options))
    assert_is_the_capture(capture)
    np.testing.assert_array_equal(capture.input_to_world.matrix[:3, :3], np.eye(3))
    assert capture.views.cameras.centres.mean(0).norm() < 1e-5
    assert capture.depth is None


@pytest.mark.parametrize("kind", [NerfstudioDataParserConfig, ColmapDataParserConfig])
def test_the_frame_and_split_are_those_of_the_stock_parsers(tmp_path, kind):
    if kind is ColmapDataParserConfig:
        write_colmap(tmp_path, "colmap/sparse/0", ".bin", count=12)
    else:
        write_capture(tmp_path, count=12, shift=(5, -2, 1))
    config = kind(data=tmp_path, scale_factor=0.7)
    stock = config.setup().get_dataparser_outputs("train")
    ours = CaptureDataManager(FullImageDatamanagerConfig(dataparser=config)).train_dataset
    assert ours.image_filenames == stock.image_filenames
    torch.testing.assert_close(ours.cameras.camera_to_worlds, stock.cameras.camera_to_worlds)


@pytest.mark.parametrize("named", ["train", "test"])
def test_held_out_photos_are_never_opened_and_share_the_world(tmp_path, named):
    names = {"train": ["images/00.png", "./images/02.png", "images/03.png"]}
    names["test"] = ["images/01.png"]
    write_capture(tmp_path, **{f"{named}_filenames": names[named]})
    held_out = load_held_out(tmp_path)
    (tmp_path / "images/01.png").unlink()
    capture = load_capture(tmp_path / "transforms.json")
    assert (len(capture.views), len(held_out)) == (3, 1)
    assert_shows_the_plane(held_out, capture.input_to_world)


def test_a_tenth_is_held_out_unless_photos_are_few(tmp_path):
    assert len(load_held_out(write_capture(tmp_path / "many", count=20))) == 2
    with pytest.raises(QuickSplatError, match="held out"):
        load_held_out(write_capture(tmp_path / "few"))


def test_mixed_sizes_get_the_same_area_and_their_padding_is_masked(tmp_path):
    upright = {"w": 40, "h": 60, "cx": 20.0, "cy": 31.0, "fl_x": 50.0}
    capture = load_capture(write_capture(tmp_path, own_lenses={1: upright}))
    assert capture.views.photos.shape == (4, 68, 64, 3)
    assert capture.views.masks.sum((1, 2)).tolist() == [64 * 48, 45 * 68, 64 * 48, 64 * 48]
    assert_is_the_capture(capture)


@pytest.mark.parametrize("lens", [LENS, LENS | {"k1": -0.15}], ids=["pinhole", "distorted"])
@pytest.mark.parametrize("size", [(32, 24), (128, 96)])
def test_depth_on_some_frames_at_any_resolution_lies_on_the_plane(tmp_path, lens, size):
    write_capture(tmp_path, lens=lens)
    millimetres = [1000 * shoot(index, lens, size)[1] for index in range(4)]
    millimetres[3][:, : size[0] // 4] = np.nan
    Image.fromarray(millimetres[1].round().astype(np.uint16)).save(tmp_path / "1.png")
    np.save(tmp_path / "3.npy", millimetres[3])
    edit_frame(tmp_path, 1, depth_file_path="1.png")
    edit_frame(tmp_path, 3, depth_file_path="3.npy")

    capture = load_capture(tmp_path)
    maps = capture.depth
    assert maps.cameras.width == pytest.approx(min(size[0], 64), abs=1)
    assert maps.confidence.mean((1, 2)).tolist() == pytest.approx([0, 1, 0, 0.75], abs=0.04)
    points = capture.input_to_world.inverse().apply(maps.cameras.unproject(maps.depth))
    error = (points[maps.confidence > 0][:, 2] - HEIGHT).abs().mean()
    assert error < (0.01 if "k1" in lens else 0.004)  # undistortion takes the nearest pixel


def test_photos_and_depth_maps_are_decoded_side_by_side(tmp_path, monkeypatch):
    write_capture(tmp_path)
    np.save(tmp_path / "depth.npy", np.ones((48, 64)))
    for index in range(4):
        edit_frame(tmp_path, index, depth_file_path="depth.npy")
    manager = CaptureDataManager(FullImageDatamanagerConfig(data=tmp_path))
    all_four, straighten = threading.Barrier(4, timeout=60), Lens.straighten

    def together(*arguments):
        all_four.wait()
        return straighten(*arguments)

    monkeypatch.setattr(Lens, "straighten", together)
    assert manager.train_dataset.depth_maps(manager.training_views()).depth.all()


def palette_with_white_first(counts):
    image = Image.fromarray(np.uint8(~counts)).convert("P")
    image.putpalette([255, 255, 255, 0, 0, 0])
    return image


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("bits.png", Image.fromarray),
        ("ones.png", lambda counts: Image.fromarray(np.uint8(counts))),
        ("16-bit.png", lambda counts: Image.fromarray(counts * np.uint16(256))),
        ("blue.png", lambda counts: Image.fromarray(counts[..., None] * np.uint8([0, 0, 1]))),
        ("alpha.png", lambda c: Image.fromarray(np.dstack([c | True, c]) * np.uint8(255))),
        ("palette.png", palette_with_white_first),
        ("ringing.jpg", lambda counts: Image.fromarray(counts * np.uint8(255))),
    ],
)
def test_a_mask_counts_what_looks_lit(tmp_path, name, encode):
    counts = np.hypot(*np.ogrid[-24:24, -32:32]) > 13
    encode(counts).save(tmp_path / name)
    np.testing.assert_array_equal(read_mask(tmp_path / name, (64, 48)), counts)


def test_a_fisheye_as_instant_ngp_marks_it(tmp_path):
    write_capture(tmp_path, lens=LENS | {"camera_model": "OPENCV_FISHEYE"}, is_fisheye=True)
    path = tmp_path / "transforms.json"
    path.write_text(path.read_text().replace('"OPENCV_FISHEYE"', "null"))
    assert_is_the_capture(load_capture(tmp_path))


def test_masks_on_some_frames_hide_photo_and_depth(tmp_path):
    write_capture(tmp_path)
    mask = np.full((24, 32, 3), 255, np.uint8)
    mask[:6] = 0
    Image.fromarray(mask).save(tmp_path / "mask.png")
    np.save(tmp_path / "depth.npy", np.ones((48, 64)))
    edit_frame(tmp_path, 2, mask_path="mask.png", depth_file_path="depth.npy")
    capture = load_capture(tmp_path)
    expected = torch.ones(4, 48, 64, dtype=torch.bool)
    expected[2, :12] = False
    assert torch.equal(capture.views.masks, expected)
    assert torch.equal(capture.depth.depth[2] > 0, expected[2])
