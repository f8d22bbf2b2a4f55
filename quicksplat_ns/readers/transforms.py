"""Lists a `transforms.json`: Nerfstudio's own, or that of a ScanNet++ scene."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from quicksplat_ns.capture import Similarity
from quicksplat_ns.readers.clouds import read_ply
from quicksplat_ns.readers.colmap import larger_models, points_of
from quicksplat_ns.readers.limits import MOST_JSON_BYTES, require_at_most, require_few_photos
from quicksplat_ns.readers.listing import (
    FILE_KEYS,
    SPLITS,
    Cloud,
    Files,
    Frame,
    Listing,
    complete_splits,
    reading,
)

LENS_KEYS = ("camera_model", "fl_x", "fl_y", "cx", "cy", "w", "h", "distortion_params")
TERMS = ("k1", "k2", "k3", "k4", "k5", "k6", "p1", "p2")
SCAN_TO_LISTED = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]])  # of ScanNet++


def list_transforms(path: Path) -> Listing:
    folder, files = path.parent, Files()
    with reading(path):
        meta = _read(path)
        frames = _frames(meta, meta["frames"], files, dict.fromkeys(FILE_KEYS, folder))
        unposed = {frame["file_path"] for frame in frames if "transform_matrix" not in frame}
        frames = [frame for frame in frames if "transform_matrix" in frame]
        named = {}
        for split in SPLITS:
            if f"{split}_filenames" in meta:
                photos = (str(files.find(folder, name)) for name in meta[f"{split}_filenames"])
                named[split] = [photo for photo in photos if photo not in unposed]
        shared = complete_splits(named, [frame["file_path"] for frame in frames])
        shared |= {key: meta[key] for key in meta.keys() & {"orientation_override"}}
        points = meta.get("ply_file_path")
        cloud = read_ply(files.find(folder, points)) if points else Cloud.empty()
    larger = larger_models(folder / "colmap/sparse/0", len(frames))
    return Listing(path, frames, shared, cloud, left_out=larger)


def list_scannetpp(path: Path, photos: Path, masks: Path) -> Listing:
    """The input's frame is that of the laser scan, which the scene's COLMAP model shares."""
    files = Files()
    with reading(path):
        meta = _read(path)
        folders = {"file_path": photos} | (
            {"mask_path": masks} if meta.get("has_mask", True) else {}
        )
        train, test = (
            _frames(meta, meta[key], files, folders) for key in ("frames", "test_frames")
        )
    good = [frame["file_path"] for frame in train if not frame.get("is_bad")]
    shared = complete_splits({"train": good, "test": [frame["file_path"] for frame in test]}, [])
    cloud = points_of(path.parent.parent / "colmap")
    return Listing(path, train + test, shared, cloud, Similarity.of(SCAN_TO_LISTED))


def _read(path: Path) -> dict[str, Any]:
    size = path.stat().st_size
    require_at_most(
        MOST_JSON_BYTES, size, "bytes", path, "Keep fewer frames, or split the capture."
    )
    meta = _stated(json.loads(path.read_bytes()))  # as bytes, so that json works out the encoding
    require_few_photos(len(meta["frames"]), path)
    return meta


def _frames(meta: Frame, given: list[Frame], files: Files, folders: dict[str, Path]) -> list[Frame]:
    """Each with the shared lens under its own, and those of its files that have a folder."""
    lens = {key: meta[key] for key in (*LENS_KEYS, *TERMS) if key in meta}
    if meta.get("is_fisheye"):  # instant-ngp's way to say it
        lens.setdefault("camera_model", "OPENCV_FISHEYE")
    frames = [lens | _stated(frame) for frame in given]
    for number, frame in enumerate(frames, start=1):
        if "file_path" not in frame:
            raise ValueError(f"frame {number} has no file_path")
        for key in frame.keys() & FILE_KEYS:
            name = frame.pop(key)
            if key in folders:
                frame[key] = str(files.find(folders[key], name))
    return frames


def _stated(entries: Any) -> dict[str, Any]:
    """Exporters write null or "" for what they do not have."""
    if not isinstance(entries, dict):
        raise TypeError(f"it has a {type(entries).__name__} where an object {{...}} belongs")
    return {key: value for key, value in entries.items() if value not in (None, "")}
