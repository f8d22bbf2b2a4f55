"""Each fault stops the loading of a capture with a message that names it and says what to do."""

import shutil
import struct
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import Image

from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.readers import load_capture
from quicksplat_ns.rooms import generate_room, save_room
from tests.readers_room import (
    OPENGL,
    VIEWS,
    edited,
    manager_of,
    photo,
    photo_name,
    points,
    poses,
    saved,
    saved_as_colmap,
    write_ply,
)

THIRD = f"images/{photo_name(2)}"


def assert_refused(path, message, parser=None):
    with pytest.raises(QuickSplatError, match=message):
        manager_of(path, parser).capture()


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])


def cut_jpeg(path):
    Image.fromarray(photo(2)).save(path, "JPEG", quality=95)
    cut_short(path)


def cut_text_ply(path):
    write_ply(path, *points(), text=True)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-3]))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (".", shutil.rmtree, "scene does not exist. Give"),
        ("transforms.json", cut_short, "Cannot read .*transforms.json: .* line .* export it again"),
        ("transforms.json", lambda path: path.write_text("[]"), "transforms.json: it has a list"),
        ("transforms.json", lambda path: path.write_bytes(b'{"\xe9": 1}'), "Save it as UTF-8"),
        (THIRD, Path.unlink, f"{THIRD} is missing. Put it back"),
        (THIRD, cut_short, f"Cannot read .*{THIRD}: .* export it again"),
        (THIRD, cut_jpeg, f"Cannot read .*{THIRD}: .*truncated"),
        (THIRD, lambda path: path.write_text(""), f"Cannot read .*{THIRD}"),
        (THIRD, Image.new("RGB", (40, 30)).save, f"{THIRD} is 40x30, but its camera is 80x60. Use"),
        (THIRD, Image.new("RGB", (60, 80)).save, f"{THIRD} is 60x80, but its camera is 80x60. Use"),
        (THIRD, lambda path: Image.new("F", (80, 60)).save(path, "TIFF"), f"{THIRD}: .* floats"),
        ("sparse_pc.ply", Path.unlink, "sparse_pc.ply is missing. Put it back"),
        ("sparse_pc.ply", cut_short, "Cannot read .*sparse_pc.ply"),
        ("sparse_pc.ply", cut_text_ply, "Cannot read .*sparse_pc.ply: it ends after"),
    ],
)
def test_a_bad_file(tmp_path, name, damage, message):
    folder = saved(tmp_path / "scene")
    damage(folder / name)
    assert_refused(folder, message)


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin", "cameras.txt"])
def test_a_cut_off_colmap_model(tmp_path, name):
    path = saved_as_colmap(tmp_path, extension=name[-4:]) / "sparse/0" / name
    path.write_bytes(path.read_bytes()[:-24])
    assert_refused(tmp_path, f"Cannot read .*{name}")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transform_matrix": [[np.nan] * 4] * 4}, f"pose of .*{THIRD} is not finite. Remove"),
        ({"transform_matrix": [[1, 0, 0, np.inf]] * 4}, f"pose of .*{THIRD} is not finite"),
        ({"transform_matrix": np.diag([1, 1, -1, 1]).tolist()}, f"{THIRD} is mirrored"),
        ({"transform_matrix": np.zeros((4, 4)).tolist()}, f"{THIRD} is mirrored or skewed"),
        ({"transform_matrix": np.tri(4).tolist()}, f"{THIRD} .* transposed"),
        ({"transform_matrix": [1] * 16}, f"{THIRD} .* four rows"),
        ({"fl_x": 0}, f"{THIRD} .* lengths in pixels"),
        ({"k1": np.nan}, f"{THIRD} .* finite"),
        ({"distortion_params": [0] * 4}, f"{THIRD} .* must be k1, k2, k3, k4, p1, p2"),
        ({"k4": 9, "k6": 900}, f"distortion of .*{THIRD} is too strong"),
        ({"camera_model": "EQUIRECTANGULAR"}, f"{THIRD} .* --camera-type equirectangular"),
        ({"depth_file_path": "depth.png"}, "depth.png is missing"),
        ({"mask_path": "mask.png"}, "mask.png is missing"),
        ({"file_path": f"images/{photo_name(0)}"}, f"two different frames for .*{photo_name(0)}"),
        ({"w": 20_000, "h": 15_000}, f"{THIRD} has 300,000,000 pixels; the limit is 250,000,000"),
    ],
)
def test_a_bad_frame(tmp_path, change, message):
    with edited(saved(tmp_path)) as meta:
        meta["frames"][2] |= change
    assert_refused(tmp_path, message)


@pytest.mark.parametrize(
    ("key", "image", "message"),
    [
        ("mask_path", Image.new("L", (30, 40), 255), "extra.png is 30x40, which is not the shape"),
        ("mask_path", Image.new("L", (40, 30)), "hide every pixel. Make white what counts"),
        ("depth_file_path", Image.new("I;16", (30, 40)), "extra.png is 30x40, which is not the"),
        ("depth_file_path", Image.new("P", (40, 30)), "extra.png is not a depth map"),
    ],
)
def test_a_mask_or_depth_map_that_cannot_be_meant(tmp_path, key, image, message):
    image.save(tmp_path / "extra.png")
    with edited(saved(tmp_path)) as meta:
        meta["frames"] = [frame | {key: "extra.png"} for frame in meta["frames"]]
    assert_refused(tmp_path, message)


def test_points_in_another_unit(tmp_path):
    write_ply(saved(tmp_path) / "sparse_pc.ply", 1000 * (points()[0] - poses()[4, :3, 3]))
    assert_refused(tmp_path, "lie about 1,000 times as far .* or leave them out")


@pytest.mark.parametrize(("far", "with_points"), [(1e5, True), (200, False)])
def test_a_camera_far_from_the_rest(tmp_path, far, with_points):
    with edited(saved(tmp_path)) as meta:
        meta["frames"][2]["transform_matrix"][0][3] += far
        meta["ply_file_path"] *= with_points
    assert_refused(tmp_path, f"{THIRD} stands .* times as far out as the others. Remove")


def test_equirectangular_cameras(tmp_path):
    with edited(saved(tmp_path)) as meta:
        meta["camera_model"] = "EQUIRECTANGULAR"
    assert_refused(tmp_path, f"equirectangular camera of .*{photo_name(0)} .*ns-process-data")


def test_one_photo(tmp_path):
    with edited(saved(tmp_path)) as meta:
        del meta["frames"][1:]
    assert_refused(tmp_path, "transforms.json has a pose for one photo only.* Take dozens")


def reposed(folder, change):
    with edited(folder) as meta:
        for frame in meta["frames"]:
            frame["transform_matrix"] = change(np.array(frame["transform_matrix"])).tolist()
    return folder


def test_all_cameras_in_one_position(tmp_path):
    reposed(saved(tmp_path), lambda pose: np.column_stack([pose[:, :3], poses()[0, :, 3]]))
    assert_refused(tmp_path, "transforms.json have the same position. Walk about")


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda pose: pose @ OPENGL, "negate columns 2 and 3"),
        (lambda pose: pose @ np.diag([-1, -1, 1, 1]), "negate columns 1 and 2"),
        (np.linalg.inv, "with each pose inverted[.]"),
        (lambda pose: np.linalg.inv(pose @ OPENGL), "inverted, then its columns 2 and 3 negated"),
        (lambda pose: pose[:, [1, 2, 0, 3]], "Check that the photos overlap"),
    ],
    ids=["OpenCV axes", "upside down", "world to camera", "COLMAP's matrices", "cycled axes"],
)
def test_camera_axes_so_wrong_that_no_views_agree(tmp_path, mistake, advice):
    assert_refused(reposed(saved(tmp_path), mistake), f"No views agree .* in {tmp_path}.*{advice}")


def test_wrong_axes_do_not_pass_because_one_group_of_views_agrees(tmp_path, monkeypatch):
    """Percentages for the given poses, then for corrections, of which the best is advised."""
    shares = iter([1, 12, 6, 0, 13, *(0, 0, 0), *(1, 36, 14), *(22, 59, 56)])
    monkeypatch.setattr(
        "quicksplat_ns.readers.agreement._probe",
        lambda *_: SimpleNamespace(share=next(shares) / 100),
    )
    assert_refused(saved(tmp_path), "with each pose inverted[.]")


def test_a_plain_room_is_not_taken_for_wrong_axes(tmp_path):
    """Faint photos that are blank but for a third of their height."""
    saved(tmp_path)
    for index in range(VIEWS):
        pixels = 100 + photo(index) // 4
        pixels[:20] = pixels[40:] = 130
        Image.fromarray(pixels).save(tmp_path / "images" / photo_name(index))
    assert len(load_capture(tmp_path).views) == VIEWS


def test_a_few_photos_from_all_round_a_room_are_not_taken_for_wrong_axes(tmp_path):
    save_room(generate_room(1, views=6, width=80, height=60, path="tour"), tmp_path)
    assert len(load_capture(tmp_path).views) == 6


def test_photos_or_a_video_with_no_poses(tmp_path):
    folder = saved(tmp_path / "my room")
    command = f"ns-process-data images --data '{folder}/images' --output-dir"
    with edited(folder) as meta:
        meta["frames"] = [{"file_path": frame["file_path"]} for frame in meta["frames"]]
    assert_refused(folder, command)
    (folder / "transforms.json").unlink()
    for path in folder, folder / "images", folder / THIRD:
        assert_refused(path, command)
    (tmp_path / "walk.MOV").touch()
    assert_refused(tmp_path / "walk.MOV", f"ns-process-data video --data {tmp_path}/walk.MOV")


def test_georeferenced_cameras_that_may_not_be_centred(tmp_path):
    reposed(saved(tmp_path), lambda pose: pose + np.outer([4e5, 5e6, 0, 0], [0, 0, 0, 1]))
    assert_refused(tmp_path, "float32. Leave out", NerfstudioDataParserConfig(center_method="none"))


def test_a_colmap_path_that_is_wrong_is_not_replaced_by_another(tmp_path):
    parser = ColmapDataParserConfig(colmap_path=Path("sparse/1"))
    assert_refused(saved_as_colmap(tmp_path), "sparse/1 is not a COLMAP model", parser)


def test_limits_are_checked_on_counts_before_anything_is_read(tmp_path):
    model = saved_as_colmap(tmp_path / "colmap") / "sparse/0"
    (model / "points3D.bin").write_bytes(struct.pack("<Q", 10**12))
    assert_refused(model.parents[1], "points3D.bin has 1,000,000,000,000 points; the limit is 50,")
    (model / "images.bin").write_bytes(struct.pack("<Q", 100_001))
    assert_refused(model.parents[1], "images.bin has 100,001 photos; the limit is 100,000. Keep")

    header = "ply\nformat ascii 1.0\nelement vertex 50000001\nproperty float x\nend_header\n"
    (saved(tmp_path) / "sparse_pc.ply").write_text(header)
    assert_refused(tmp_path, "sparse_pc.ply has 50,000,001 points; the limit is 50,000,000. Thin")
    with edited(tmp_path) as meta:
        meta["frames"] = [{}] * 100_001
    assert_refused(tmp_path, "transforms.json has 100,001 photos")
    with (tmp_path / "transforms.json").open("ab") as file:
        file.truncate(500_000_001)  # a hole, which takes no space
    assert_refused(tmp_path, "transforms.json has 500,000,001 bytes")
