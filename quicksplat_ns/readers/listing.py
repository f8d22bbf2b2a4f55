"""Finds a capture's format, and lists what it holds in the terms of `transforms.json`."""

import json
import shlex
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParser, ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.data.utils import colmap_parsing_utils as colmap
from plyfile import PlyData, PlyParseError

from quicksplat_ns.capture import Similarity
from quicksplat_ns.errors import QuickSplatError

COLMAP_FOLDERS = ("sparse/0", "sparse", "colmap/sparse/0")
SPLITS = ("train", "val", "test")
LENS_KEYS = ("fl_x", "fl_y", "cx", "cy", "w", "h", "k1", "k2", "k3", "k4", "p1", "p2")
GREY = 128

Config = TypeVar("Config")


@dataclass(frozen=True)
class Listing:
    source: Path  # the file or folder that holds the poses, for messages
    frames: list[dict[str, Any]]  # each with its own lens, and absolute paths as strings
    shared: dict[str, Any]  # `camera_model`, `orientation_override` and `<split>_filenames`
    points: np.ndarray  # [P, 3] float64, in the input's frame
    colours: np.ndarray  # [P, 3] uint8
    input_to_listed: Similarity = field(default_factory=Similarity)  # to the frames' poses


def list_capture(config: NerfstudioDataParserConfig | ColmapDataParserConfig) -> Listing:
    data = config.data.absolute()
    if not data.exists():
        raise QuickSplatError(f"{data} does not exist. Give the folder of a capture.")
    transforms = data if data.is_file() else data / "transforms.json"
    if transforms.exists() and not isinstance(config, ColmapDataParserConfig):
        with reading(transforms):
            return _list_transforms(transforms)

    config = options_as(ColmapDataParserConfig, config)
    for folder in (config.colmap_path, *COLMAP_FOLDERS):
        if any((data / folder / name).exists() for name in ("cameras.bin", "cameras.txt")):
            with reading(data / folder):
                return _list_colmap(replace(config, data=data), data / folder)
    raise QuickSplatError(
        f"{data} has no poses: neither transforms.json nor a COLMAP model. To find them, run\n"
        f"ns-process-data images --data {shlex.quote(str(data))} --output-dir NEW_FOLDER"
    )


def options_as(kind: type[Config], config: Any) -> Config:
    """A config for another parser, with the options that the two have in common."""
    names = {option.name for option in fields(config)} & vars(kind()).keys()
    return kind(**{name: getattr(config, name) for name in names - {"_target"}})


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns the many ways in which parsers fail on a bad file into one message that names it."""
    try:
        yield
    except FileNotFoundError as error:
        raise QuickSplatError(f"{error.filename} is missing, and the capture needs it.") from error
    except KeyError as error:
        raise QuickSplatError(f"Cannot read {path}: {error} is missing or unknown.") from error
    except (
        AssertionError,
        EOFError,
        OSError,
        PlyParseError,
        RuntimeError,
        TypeError,
        ValueError,
        struct.error,
    ) as error:
        raise QuickSplatError(f"Cannot read {path}: {error}") from error


def _list_transforms(path: Path) -> Listing:
    meta = json.loads(path.read_bytes())  # as bytes, so that json works out the encoding
    lens = {key: meta[key] for key in (*LENS_KEYS, "distortion_params") if key in meta}
    frames = [lens | frame for frame in meta["frames"]]
    for frame in frames:
        for key in frame.keys() & {"file_path", "mask_path", "depth_file_path"}:
            frame[key] = str(path.parent / frame[key])

    named = {
        split: [str(path.parent / name) for name in meta[f"{split}_filenames"]]
        for split in SPLITS
        if f"{split}_filenames" in meta
    }
    shared = {key: meta[key] for key in ("camera_model", "orientation_override") if key in meta}
    shared |= _complete_splits(named, [frame["file_path"] for frame in frames])
    if "ply_file_path" not in meta:
        return Listing(path, frames, shared, np.empty((0, 3)), np.empty((0, 3), np.uint8))
    return Listing(path, frames, shared, *_read_ply(path.parent / meta["ply_file_path"]))


def _complete_splits(named: dict[str, list[str]], photos: list[str]) -> dict[str, list[str]]:
    """Nerfstudio wants every split named or none. One that is not named gets the other photos."""
    if not named:
        return {}
    rest = sorted(set(photos).difference(*named.values()))
    train = named.get("train", rest)
    held_out = named.get("test", named.get("val", rest))
    return {f"{split}_filenames": named.get(split, held_out) for split in SPLITS} | {
        "train_filenames": train
    }


def _read_ply(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with reading(path):
        vertices = PlyData.read(path)["vertex"].data
        points = np.stack([vertices[axis] for axis in "xyz"], axis=1).astype(np.float64)
        colours = np.full(points.shape, GREY)
        if "red" in vertices.dtype.names:
            colours = np.stack([vertices[name] for name in ("red", "green", "blue")], axis=1)
    if colours.dtype.kind == "f" and colours.max(initial=0) <= 1:
        colours = np.round(colours * 255)
    finite = np.isfinite(points).all(axis=1)
    return points[finite], colours[finite].astype(np.uint8)


def _list_colmap(config: ColmapDataParserConfig, folder: Path) -> Listing:
    parser = ColmapDataParser(config)
    meta = parser._get_all_images_and_cameras(folder)
    frames = meta["frames"]
    for frame in frames:
        frame["transform_matrix"] = frame["transform_matrix"].tolist()
        if "depth_path" in frame:
            frame["depth_file_path"] = frame.pop("depth_path")

    photos = [Path(frame["file_path"]) for frame in frames]
    train, test = (
        [str(photos[index]) for index in parser._get_image_indices(photos, split)]
        for split in ("train", "test")
    )
    shared = {"camera_model": meta["camera_model"]}
    shared |= _complete_splits({"train": train, "test": test}, train + test)

    if (folder / "points3D.bin").exists():
        tracks = colmap.read_points3D_binary(folder / "points3D.bin").values()
    else:
        tracks = colmap.read_points3D_text(folder / "points3D.txt").values()
    points = np.array([track.xyz for track in tracks], np.float64).reshape(-1, 3)
    colours = np.array([track.rgb for track in tracks], np.uint8).reshape(-1, 3)
    turn = np.array(meta.get("applied_transform", np.eye(4)))[:3, :3]
    return Listing(folder, frames, shared, points, colours, Similarity.of(turn))
