"""Lists a COLMAP model, with Nerfstudio's readers and its split."""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParser, ColmapDataParserConfig
from nerfstudio.data.utils import colmap_parsing_utils as stock
from nerfstudio.process_data.colmap_utils import parse_colmap_camera_params
from scipy.spatial.transform import Rotation

from quicksplat_ns.capture import Similarity
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.readers.cameras import FLIP_Y_AND_Z
from quicksplat_ns.readers.clouds import read_colmap_points
from quicksplat_ns.readers.limits import require_few_photos
from quicksplat_ns.readers.listing import (
    SPLITS,
    Cloud,
    Files,
    Frame,
    Listing,
    complete_splits,
    reading,
)

Z_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])  # Nerfstudio's guess: COLMAP's y points down
FULL_OPENCV = ("fl_x", "fl_y", "cx", "cy", "k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
COUNT, BINARY_IMAGE = struct.Struct("<Q"), struct.Struct("<I7dI")  # id, pose, camera
POINT_2D_BYTES = 24


def model_file(folder: Path, stem: str) -> Path:
    """The text file if the model has a text form, as Nerfstudio prefers, or else the binary."""
    return folder / (stem + (".txt" if (folder / "cameras.txt").exists() else ".bin"))


def is_model(folder: Path) -> bool:
    return model_file(folder, "cameras").exists()


def list_colmap(config: ColmapDataParserConfig, folder: Path, with_points: bool) -> Listing:
    """Unlike the stock parser, it takes any mix of camera models, and spaces in names."""
    lenses, files = _lenses(model_file(folder, "cameras")), Files()
    world = Z_UP if config.assume_colmap_world_coordinate_convention else np.eye(3)
    frames: list[Frame] = []
    for image in _images(model_file(folder, "images")):
        with reading(f"the entry of {image.name} in {folder}"):
            if image.camera_id not in lenses:
                raise ValueError(f"the model has no camera {image.camera_id}")
            rotation = world @ Rotation.from_quat(np.roll(image.qvec, -1)).as_matrix().T
        pose = np.column_stack([rotation * FLIP_Y_AND_Z, -rotation @ image.tvec])
        photo = files.find(config.data / config.images_path, image.name)
        frame = lenses[image.camera_id] | {"file_path": str(photo), "transform_matrix": pose}
        for key, place in ("mask_path", config.masks_path), ("depth_file_path", config.depths_path):
            if place is not None:
                frame[key] = _companion(files, config.data / place, image.name)
        frames.append(frame)

    photos = [frame["file_path"] for frame in frames]
    shared = complete_splits(_splits(config, files, photos), photos)
    cloud = points_of(folder) if with_points else Cloud.empty()
    larger = larger_models(folder, len(frames))
    return Listing(folder, frames, shared, cloud, Similarity.of(world), larger)


def points_of(folder: Path) -> Cloud:
    path = model_file(folder, "points3D")
    return read_colmap_points(path) if path.exists() else Cloud.empty()


def larger_models(folder: Path, photos: int) -> tuple[str, ...]:
    """COLMAP numbers the parts of a capture that it could not join, and not by their size."""
    others = [path for path in sorted(folder.parent.glob("[0-9]*")) if path != folder]
    counts = {}
    for other in others if folder.name.isdigit() else ():
        with suppress(QuickSplatError):  # a broken model does no harm unless it is chosen
            counts[other] = _count_images(model_file(other, "images"))
    return tuple(
        f"a larger COLMAP model, of {count:,} photos: to use it, end the command with "
        f"`colmap --colmap-path {other}`"
        for other, count in counts.items()
        if count > photos
    )


def _lenses(path: Path) -> dict[int, Frame]:
    with reading(path):
        read = stock.read_cameras_text if path.suffix == ".txt" else stock.read_cameras_binary
        return {number: _lens(camera, path) for number, camera in read(path).items()}


def _lens(camera: stock.Camera, path: Path) -> Frame:
    if len(camera.params) != stock.CAMERA_MODEL_NAMES[camera.model].num_params:
        raise ValueError(f"camera {camera.id} has the wrong number of values for {camera.model}")
    if camera.model == "FULL_OPENCV":
        size = {"w": camera.width, "h": camera.height, "camera_model": camera.model}
        return size | dict(zip(FULL_OPENCV, camera.params.tolist(), strict=True))
    try:
        return parse_colmap_camera_params(camera)
    except NotImplementedError as error:
        raise QuickSplatError(
            f"{path} has a {camera.model} camera, which is not supported. "
            "Run `colmap image_undistorter`, and give its output."
        ) from error


def _images(path: Path) -> list[stock.Image]:
    require_few_photos(_count_images(path), path)
    with reading(path):
        images = _text_images(path) if path.suffix == ".txt" else _binary_images(path)
        return sorted(images, key=lambda image: image.id)


def _count_images(path: Path) -> int:
    with reading(path):
        if path.suffix == ".txt":
            return sum(1 for _ in _text_images(path))
        with path.open("rb") as file:
            return int(COUNT.unpack(file.read(COUNT.size))[0])


def _binary_images(path: Path) -> Iterator[stock.Image]:
    """Skips the 2D points, on which the stock reader spends a minute for thousands of photos."""
    with path.open("rb") as file:
        for _ in range(*COUNT.unpack(file.read(COUNT.size))):
            number, *pose, camera = BINARY_IMAGE.unpack(file.read(BINARY_IMAGE.size))
            name = b"".join(takewhile(b"\0".__ne__, iter(partial(file.read, 1), b""))).decode()
            file.seek(POINT_2D_BYTES * COUNT.unpack(file.read(COUNT.size))[0], os.SEEK_CUR)
            yield stock.Image(number, np.array(pose[:4]), np.array(pose[4:]), camera, name, (), ())
        if file.tell() > path.stat().st_size:
            raise EOFError("it is cut short")


def _text_images(path: Path) -> Iterator[stock.Image]:
    """The stock reader cuts a name at its first space. Lines of 2D points end in a digit."""
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(map(str.strip, file), start=1):
            if line and line[0] != "#" and not line[-1].isdigit():
                *words, name = line.split(maxsplit=9)
                try:
                    pose = np.array(words[1:8], float)
                    yield stock.Image(
                        int(words[0]), pose[:4], pose[4:], int(words[8]), name, (), ()
                    )
                except (IndexError, ValueError) as error:
                    raise ValueError(f"line {number} is not a photo's pose and name") from error


def _companion(files: Files, folder: Path, name: str) -> str:
    """The mask or depth of `a.jpg`: `a.png` as Nerfstudio names it, or COLMAP's `a.jpg.png`."""
    ours, theirs = (
        files.find(folder, f"{stem}.png") for stem in (Path(name).with_suffix(""), name)
    )
    return str(theirs if theirs.exists() else ours)


def _splits(
    config: ColmapDataParserConfig, files: Files, photos: list[str]
) -> dict[str, list[str]]:
    named = {}
    for split in SPLITS:
        path = config.data / f"{split}_list.txt"
        if path.exists():
            with reading(path):
                names = filter(None, map(str.strip, path.read_text("utf-8-sig").splitlines()))
            named[split] = [str(files.find(config.data / config.images_path, n)) for n in names]
    if named or not photos:
        return named
    parser, paths = ColmapDataParser(config), [Path(photo) for photo in photos]
    with reading(config.data):
        return {
            split: [photos[index] for index in parser._get_image_indices(paths, split)]
            for split in ("train", "test")
        }
