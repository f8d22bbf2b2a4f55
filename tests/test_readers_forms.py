"""The same room in many forms loads as the same Capture, from which the same mesh follows."""

import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.data.dataparsers.scannetpp_dataparser import ScanNetppDataParserConfig
from nerfstudio.process_data.colmap_utils import colmap_to_json
from nerfstudio.process_data.polycam_utils import polycam_to_json
from nerfstudio.process_data.record3d_utils import record3d_to_json
from PIL import Image, ImageFilter
from scipy.spatial.transform import Rotation

from quicksplat_ns.readers import keyframes, load_capture, load_held_out
from tests.readers_room import (
    HEIGHT,
    OPENGL,
    VIEWS,
    WIDTH,
    assert_is_the_room,
    edited,
    intrinsics,
    manager_of,
    photo,
    photo_name,
    points,
    poses,
    room,
    saved,
    saved_as_colmap,
    write_model,
    write_ply,
)

Z_UP = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
CYCLED = np.eye(4)[[2, 0, 1, 3]]
GEOREFERENCED = np.eye(4)
GEOREFERENCED[:3, 3] = 4.2e5, 5.3e6, 310


def test_a_folder_or_its_file_under_any_name_is_read_and_never_written_to(tmp_path):
    folder = saved(tmp_path / "salle à manger [2]")
    shutil.copy(folder / "transforms.json", folder / "Poses.JSON")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    for path in folder, folder / "transforms.json", folder / "Poses.JSON":
        assert_is_the_room(load_capture(path))
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


@pytest.mark.parametrize(
    ("to_input", "extra"),
    [
        (Z_UP, {"applied_transform": Z_UP[:3].tolist()}),
        (np.eye(4), {"applied_scale": 0.3}),
        (Z_UP, {"applied_transform": Z_UP[:3].tolist(), "applied_scale": 0.3}),
        (GEOREFERENCED, {}),
    ],
    ids=["applied transform", "applied scale", "both", "georeferenced"],
)
def test_the_frame_is_that_of_the_poses(tmp_path, to_input, extra):
    with edited(saved(tmp_path)) as meta:
        meta |= extra
        for frame in meta["frames"]:
            frame["transform_matrix"] = (to_input @ frame["transform_matrix"]).tolist()
    positions, colours = points()
    write_ply(tmp_path / "sparse_pc.ply", positions @ to_input[:3, :3].T + to_input[:3, 3], colours)
    assert_is_the_room(load_capture(tmp_path), to_input)


def test_georeferenced_points_keep_their_digits_or_are_left_out(tmp_path):
    """A text file may call them floats and give them whole. `ns-process-data` rounds them."""
    saved_as_colmap(tmp_path, "colmap/sparse/0", shift=GEOREFERENCED[:3, 3])
    colmap_to_json(tmp_path / "colmap/sparse/0", tmp_path)
    manager, to_input = manager_of(tmp_path), Z_UP @ GEOREFERENCED
    assert "sparse_pc.ply, which float32 has rounded" in manager.summary()
    assert len(manager.capture().points) == 0

    path, (positions, colours) = tmp_path / "sparse_pc.ply", points()
    write_ply(path, positions @ to_input[:3, :3].T + to_input[:3, 3], colours, text=True)
    path.write_text(path.read_text().replace("double", "float"))
    assert_is_the_room(load_capture(tmp_path), to_input)


@pytest.mark.parametrize("text", [False, True])
def test_a_ply_with_accents_in_a_comment_and_a_header_from_windows(tmp_path, text):
    path = saved(tmp_path) / "sparse_pc.ply"
    write_ply(path, *points(), text=text)
    header, end, body = path.read_bytes().partition(b"end_header\n")
    header = header.replace(b"element", "comment C:\\Séjour\nelement".encode("cp1252"))
    path.write_bytes((header + end).replace(b"\n", b" \r\n") + body)
    assert_is_the_room(load_capture(tmp_path))


def test_a_scale_in_the_rotations_and_three_rows_change_nothing(tmp_path):
    with edited(saved(tmp_path)) as meta:
        for frame in meta["frames"]:
            frame["transform_matrix"] = (np.array(frame["transform_matrix"]) * [7, 7, 7, 1])[
                :3
            ].tolist()
    assert_is_the_room(load_capture(tmp_path))


@pytest.mark.parametrize("models", [("OPENCV",), ("PINHOLE", "SIMPLE_RADIAL")])
def test_what_ns_process_data_writes_for_images_and_video(tmp_path, models):
    saved_as_colmap(tmp_path, "colmap/sparse/0", models=models)
    colmap_to_json(tmp_path / "colmap/sparse/0", tmp_path)
    assert_is_the_room(load_capture(tmp_path), Z_UP)


def test_what_ns_process_data_writes_for_polycam(tmp_path):
    """With intrinsics on every frame, depth, and a gap where it skipped a blurred one."""
    saved(tmp_path)
    names = [Path(photo_name(index + 1)) for index in range(VIEWS)]
    (tmp_path / "depth").mkdir()
    for index, pose in enumerate(poses() @ OPENGL):
        Image.fromarray(photo(index)).save(tmp_path / "images" / names[index])
        millimetres = (1000 * room().truth.depth[index].numpy()).round().astype(np.uint16)
        Image.fromarray(millimetres).save(tmp_path / "depth" / names[index])
        camera = dict(zip(("fx", "fy", "cx", "cy"), intrinsics(), strict=True))
        camera |= {f"t_{i}{j}": pose[i, j] for i, j in np.ndindex(3, 4)}
        camera |= {"width": WIDTH, "height": HEIGHT, "blur_score": 100 * index}
        (tmp_path / names[index].with_suffix(".json")).write_text(json.dumps(camera))
    polycam_to_json(names, names, None, tmp_path, tmp_path, min_blur_score=25, crop_border_pixels=0)
    capture = load_capture(tmp_path)
    assert_is_the_room(capture, CYCLED, used=slice(1, None), with_points=False)
    torch.testing.assert_close(capture.depth.depth, room().truth.depth[1:], atol=1e-3, rtol=0)


def test_what_ns_process_data_writes_for_record3d(tmp_path):
    saved(tmp_path)
    fx, _, cx, cy = intrinsics()
    rows = [[*Rotation.from_matrix(p[:3, :3]).as_quat(), *p[:3, 3]] for p in poses() @ OPENGL]
    metadata = {"poses": rows, "K": [fx, 0, 0, 0, fx, 0, cx, cy, 1], "w": WIDTH, "h": HEIGHT}
    (tmp_path / "metadata.json").write_text(json.dumps(metadata))
    names = [Path("images") / photo_name(index) for index in range(VIEWS)]
    record3d_to_json(names, tmp_path / "metadata.json", tmp_path, np.arange(VIEWS))
    with edited(tmp_path) as meta:  # it puts the principal point in the middle, whatever K says
        meta |= {"cx": cx, "cy": cy}
    assert_is_the_room(load_capture(tmp_path), with_points=False)


def test_what_ns_process_data_writes_for_metashape(tmp_path):
    pytest.importorskip("open3d.t")
    from nerfstudio.process_data.metashape_utils import metashape_to_json

    saved(tmp_path)
    fx, _, cx, cy = intrinsics()
    cameras = "".join(
        f'<camera label="{index}" sensor_id="0">'
        f"<transform>{' '.join(map(str, pose.ravel()))}</transform></camera>"
        for index, pose in enumerate(poses())
    )
    (tmp_path / "cameras.xml").write_text(
        f'<document><chunk><sensors><sensor id="0" type="frame">'
        f'<resolution width="{WIDTH}" height="{HEIGHT}"/><calibration><f>{fx}</f>'
        f"<cx>{cx - WIDTH / 2}</cx><cy>{cy - HEIGHT / 2}</cy></calibration></sensor></sensors>"
        f"<cameras>{cameras}</cameras></chunk></document>"
    )
    names = {str(index): Path("images") / photo_name(index) for index in range(VIEWS)}
    metashape_to_json(names, tmp_path / "cameras.xml", tmp_path, tmp_path / "sparse_pc.ply")
    assert_is_the_room(load_capture(tmp_path), CYCLED)


@pytest.mark.parametrize(
    ("parser", "used"),
    [
        (
            NerfstudioDataParserConfig(
                scale_factor=9, orientation_method="pca", center_method="focus"
            ),
            slice(None),
        ),
        (NerfstudioDataParserConfig(auto_scale_poses=False, center_method="none"), slice(None)),
        (NerfstudioDataParserConfig(eval_mode="interval", eval_interval=2), slice(1, None, 2)),
        (ColmapDataParserConfig(colmap_path=Path("mine")), slice(1, 8)),
        (
            ColmapDataParserConfig(
                colmap_path=Path("mine"),
                eval_mode="all",
                assume_colmap_world_coordinate_convention=False,
            ),
            slice(None),
        ),
    ],
)
def test_a_parsers_options_choose_photos_and_leave_the_frame_alone(tmp_path, parser, used):
    write_model(saved(tmp_path) / "mine", ".bin")
    assert_is_the_room(manager_of(tmp_path, parser).capture(), used=used)


@pytest.mark.parametrize("extension", [".bin", ".txt"])
@pytest.mark.parametrize("model", ["sparse/0", "sparse", "colmap/sparse/0"])
def test_a_bare_colmap_folder(tmp_path, model, extension):
    saved_as_colmap(tmp_path, model, extension, names="my room {}.PNG".format)
    assert_is_the_room(load_capture(tmp_path))


def test_a_georeferenced_colmap_model_with_accents_and_mixed_camera_models(tmp_path):
    models = "SIMPLE_PINHOLE", "FULL_OPENCV", "OPENCV"
    saved_as_colmap(
        tmp_path, "sparse", ".txt", "café {}.png".format, shift=GEOREFERENCED[:3, 3], models=models
    )
    assert_is_the_room(load_capture(tmp_path), GEOREFERENCED)


@pytest.mark.parametrize(
    ("listing", "photos", "masks", "parser"),
    [
        (
            "transforms_undistorted.json",
            "resized_undistorted_images",
            "resized_undistorted_masks",
            None,
        ),
        ("transforms.json", "resized_images", "resized_anon_masks", ScanNetppDataParserConfig()),
    ],
)
def test_a_scannetpp_scene_loads_in_the_frame_of_its_scan(tmp_path, listing, photos, masks, parser):
    dslr = saved(tmp_path / "dslr")
    with edited(dslr) as meta:
        for index, frame in enumerate(meta["frames"]):
            pose = np.array(frame["transform_matrix"])[[1, 0, 2, 3]] * [[1], [1], [-1], [1]]
            frame |= {"file_path": photo_name(index), "mask_path": "mask.png", "is_bad": index == 0}
            frame["transform_matrix"] = pose.tolist()
        meta["test_frames"] = [meta["frames"].pop()]
    (dslr / "images").rename(dslr / photos)
    for name in "nerfstudio", masks:
        (dslr / name).mkdir()
    (dslr / "transforms.json").rename(dslr / "nerfstudio" / listing)
    mask = np.tile(np.arange(WIDTH) > 5, (HEIGHT, 1))
    Image.fromarray(mask).save(dslr / masks / "mask.png")
    write_model(dslr / "colmap", ".txt")

    capture = manager_of(tmp_path, parser).capture()
    assert_is_the_room(capture, used=slice(1, -1))
    assert (capture.views.masks.numpy() == mask).all()
    assert torch.equal(
        load_held_out(dslr / "nerfstudio" / listing).photos[0], torch.tensor(photo(-1))
    )


@pytest.mark.parametrize("text", [False, True])
def test_far_and_non_finite_points_are_left_out(tmp_path, text):
    positions, colours = points()
    strays = np.array([[1e4, 0, 0], [0, -1e30, 5], [np.nan, 0, 0], [0, 0, np.inf]])
    both = np.vstack([strays, positions]), np.vstack([colours[:4], colours])
    write_ply(saved(tmp_path) / "sparse_pc.ply", *both, text=text)
    assert_is_the_room(load_capture(tmp_path))


@pytest.mark.parametrize(
    "encode", [lambda c: c / 255, lambda c: c * np.uint16(257)], ids=["float", "16-bit"]
)
def test_colours_of_points_in_other_ranges(tmp_path, encode):
    write_ply(saved(tmp_path) / "sparse_pc.ply", points()[0], encode(points()[1]))
    assert_is_the_room(load_capture(tmp_path))


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", ".png"),
        ("I;16", ".png"),
        ("I;16", ".TIF"),
        ("P", ".png"),
        ("RGBA", ".png"),
        ("LA", ".png"),
        ("CMYK", ".JPG"),
    ],
)
def test_image_modes(tmp_path, mode, suffix):
    expected, opaque = [], np.tile(np.arange(WIDTH) > 5, (HEIGHT, 1))
    with edited(saved(tmp_path)) as meta:
        for index, frame in enumerate(meta["frames"]):
            image = Image.fromarray(photo(index)).convert(
                "L" if mode == "I;16" else mode, palette=Image.Palette.ADAPTIVE
            )
            expected.append(np.asarray(image.convert("RGB")))
            if mode == "I;16":
                image = Image.fromarray(np.asarray(image) * np.uint16(256) + np.uint16(7))
            if "A" in mode:
                image.putalpha(Image.fromarray(opaque))
            frame["file_path"] = f"{index}{suffix}"
            image.save(
                tmp_path / frame["file_path"], **({"quality": 100} if mode == "CMYK" else {})
            )
    views = load_capture(tmp_path).views
    np.testing.assert_allclose(
        views.photos.numpy().astype(int), expected, atol=3 * (mode == "CMYK")
    )
    assert (views.masks.numpy() == opaque).all() if "A" in mode else views.masks is None


def test_exif_rotation_applies_where_the_camera_was_posed_with_it(tmp_path):
    saved(tmp_path)
    stored = [(6, np.rot90(photo(0))), (8, np.rot90(photo(1), -1)), (5, photo(2).swapaxes(0, 1))]
    stored += [(7, photo(3)[::-1, ::-1].swapaxes(0, 1)), (6, photo(4))]  # the last, posed as stored
    for index, (orientation, pixels) in enumerate(stored):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(pixels).save(tmp_path / "images" / photo_name(index), exif=exif)
    assert_is_the_room(load_capture(tmp_path))


def test_4k_photos_are_worked_on_at_a_sensible_size(tmp_path):
    size = 4003, 3001  # a JPEG's blocks do not divide it
    with edited(saved(tmp_path)) as meta:
        meta["frames"] = meta["frames"][3:6]
        for key, value in zip(
            ("fl_x", "fl_y", "cx", "cy"),
            intrinsics() * np.tile(np.divide(size, (WIDTH, HEIGHT)), 2),
            strict=True,
        ):
            meta[key] = value
        meta["w"], meta["h"] = size
        for index, frame in enumerate(meta["frames"], start=3):
            frame["file_path"] = f"{index}.jpg"
            Image.fromarray(photo(index)).resize(size, Image.Resampling.NEAREST).save(
                tmp_path / f"{index}.jpg", quality=95
            )
    views = load_capture(tmp_path).views
    assert views.cameras.width * views.cameras.height == pytest.approx(400_000, rel=0.01)
    clean = room().capture.views[3:6]
    torch.testing.assert_close(
        views.cameras.resized(WIDTH, HEIGHT).intrinsics, clean.cameras.intrinsics
    )
    whole = Image.open(tmp_path / "3.jpg").resize(
        views.photos.shape[2:0:-1], Image.Resampling.LANCZOS
    )
    assert np.abs(views.photos[0].numpy().astype(int) - whole).mean() < 0.3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_and_paths_as_windows_saves_them(tmp_path, encoding):
    with edited(saved(tmp_path)) as meta:
        (tmp_path / "images").rename(tmp_path / unicodedata.normalize("NFD", "Séjour du bas"))
        for index, frame in enumerate(meta["frames"]):
            frame |= {
                "file_path": f".\\séjour du bas\\{photo_name(index).upper()}",
                "mask_path": None,
            }
        meta["train_filenames"] = [frame["file_path"] for frame in meta["frames"]]
    text = json.dumps(meta, indent=4, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "transforms.json").write_bytes(text.encode(encoding))
    assert_is_the_room(load_capture(tmp_path))


def test_of_repeated_frames_the_sharpest_is_kept(tmp_path):
    with edited(saved(tmp_path)) as meta:
        frames = meta["frames"]
        for index, name in (1, "a.png"), (4, "z.png"):
            Image.fromarray(photo(index)).filter(ImageFilter.GaussianBlur(1)).save(tmp_path / name)
            frames.append(frames[index] | {"file_path": name})
        frames.append(frames[2])
    assert_is_the_room(manager_of(tmp_path, NerfstudioDataParserConfig(eval_mode="all")).capture())


def test_keyframes_of_a_video_follow_its_path_and_not_its_frame_rate(tmp_path, monkeypatch):
    def chosen(count):
        folder = tmp_path / str(count)
        with edited(saved(folder)) as meta:
            meta["frames"] = []
            for index, along in enumerate(np.linspace(0, 6, count)):
                pose = poses()[4] @ OPENGL
                pose[:3, 3] += along * pose[:3, 0]
                (folder / f"{index:04}.png").write_bytes(b"." * (index * 7 % 11))  # never opened
                meta["frames"].append(
                    {"file_path": f"{index:04}.png", "transform_matrix": pose.tolist()}
                )
        return (
            np.array([int(path.stem) for path in manager_of(folder).train_dataset.image_filenames])
            / count
        )

    monkeypatch.setattr(keyframes, "ENOUGH", 10)
    slow, fast = chosen(500), chosen(1500)
    assert len(fast) == pytest.approx(len(slow), rel=0.3)
    # The reader judges the depth from the points that this path sees, and so only roughly.
    apart = keyframes.NOVEL * float(room().truth.depth[4].median())
    assert apart / 2 < 6 / len(fast) < 2 * apart
    assert 10 < len(fast) <= 150
    assert np.diff([0, *fast, 1]).max() < 3 / len(fast)
    monkeypatch.setattr(keyframes, "MOST", 12)
    assert 6 < len(chosen(300)) <= 12


def test_a_run_starts_by_saying_what_it_uses_and_leaves_out(tmp_path, capsys):
    with edited(saved(tmp_path)) as meta:
        frames = meta["frames"]
        meta["test_filenames"] = [frames[3]["file_path"]]
        del frames[7]["transform_matrix"], frames[8]
        frames[1] |= {"transform_matrix": frames[0]["transform_matrix"]}
        frames[2] |= {"mask_path": "images/mask.png", "depth_file_path": "depth.npy"}
        frames[4] |= {"mask_path": "images/mask.png"}
    Image.new("L", (8, 6), 255).save(tmp_path / "images/mask.png")
    Image.new("RGB", (WIDTH, HEIGHT)).save(tmp_path / "images" / photo_name(1))
    np.save(tmp_path / "depth.npy", np.ones((6, 8)))
    write_ply(tmp_path / "sparse_pc.ply", np.vstack([points()[0], [1e5, 0, 0]]))

    load_capture(tmp_path)
    assert capsys.readouterr().out == ""
    manager_of(tmp_path).capture()
    assert capsys.readouterr().out.splitlines() == [
        f"Capture:  {tmp_path}/transforms.json",
        "Photos:   5 of 80x60",
        f"Points:   {len(points()[0])} from {tmp_path}/sparse_pc.ply",
        "Masks:    for 2 photos",
        "Depth:    for 1 photo, at 0.001 of the poses' unit a step",
        "Left out: 1 photo held out for evaluation (frame_00003.png)",
        "          1 photo too like a sharper one (frame_00001.png)",
        "          2 photos with no pose (frame_00007.png, frame_00008.png)",
        "          1 point far from the rest, or not finite",
    ]


@pytest.mark.parametrize("processed", [False, True])
def test_a_larger_colmap_model_is_pointed_out(tmp_path, processed):
    models = saved_as_colmap(tmp_path, "colmap/sparse/0", count=4) / "colmap/sparse"
    write_model(models / "1", ".bin", count=3)
    write_model(models / "2", ".txt")
    write_model(models / "3", ".bin")
    (models / "3/images.bin").write_bytes(b"")
    if processed:
        colmap_to_json(models / "0", tmp_path)
    summary = manager_of(tmp_path).summary()
    assert "5 photos with no pose" in summary
    assert summary.count("larger COLMAP model") == 1
    assert (
        f"of 9 photos: to use it, end the command with `colmap --colmap-path {models}/2`" in summary
    )
    advised = ColmapDataParserConfig(colmap_path=models / "2", eval_mode="all")
    assert "Left out: nothing" in manager_of(tmp_path, advised).summary()
