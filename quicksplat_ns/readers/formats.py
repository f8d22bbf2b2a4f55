"""Works out which format a capture is in."""

import shlex
from dataclasses import replace
from pathlib import Path

from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig

from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.readers.colmap import is_model, list_colmap
from quicksplat_ns.readers.listing import PHOTO_SUFFIXES, Listing, options_as
from quicksplat_ns.readers.transforms import list_scannetpp, list_transforms

COLMAP_FOLDERS = ("colmap/sparse/0", "sparse/0", "sparse")
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm")
# The poses, photos and masks in a ScanNet++ scene's `dslr` folder: undistorted, and fisheye.
SCANNETPP = (
    ("transforms_undistorted.json", "resized_undistorted_images", "resized_undistorted_masks"),
    ("transforms.json", "resized_images", "resized_anon_masks"),
)


def list_capture(config: DataParserConfig) -> Listing:
    data = config.data.absolute()
    if not data.exists():
        raise QuickSplatError(f"{data} does not exist. Give the folder of a capture.")
    if data.suffix.lower() in PHOTO_SUFFIXES + VIDEO_SUFFIXES and data.is_file():
        raise QuickSplatError(f"{data} has no poses. {_how_to_pose(data)}")
    listing = _list(config, data)
    if not listing.frames:
        raise QuickSplatError(f"{listing.source} has no poses. {_how_to_pose(data)}")
    return listing


def _list(config: DataParserConfig, data: Path) -> Listing:
    wants_colmap = isinstance(config, ColmapDataParserConfig)
    listing = None if wants_colmap else _list_json(data)
    if listing is not None:
        return listing

    config = replace(options_as(ColmapDataParserConfig, config), data=data)
    chosen = config.colmap_path != ColmapDataParserConfig.colmap_path
    for folder in [config.colmap_path] if chosen else COLMAP_FOLDERS:
        if is_model(data / folder):
            return list_colmap(config, data / folder, config.load_3D_points or not wants_colmap)
    if wants_colmap:
        raise QuickSplatError(
            f"{data / config.colmap_path} is not a COLMAP model. "
            "Give --colmap-path the folder that holds cameras.bin or cameras.txt."
        )
    if is_model(data):
        raise QuickSplatError(f"{data} is a model alone. Give the folder with images/ and sparse/.")
    raise QuickSplatError(
        f"{data} has no poses: neither transforms.json nor a COLMAP model. {_how_to_pose(data)}"
    )


def _how_to_pose(data: Path) -> str:
    """The advice for a video, a photo, or a folder of photos."""
    kind = "video" if data.suffix.lower() in VIDEO_SUFFIXES else "images"
    if kind == "images":
        data = data if data.is_dir() else data.parent
        data = data / "images" if (data / "images").is_dir() else data
    command = f"ns-process-data {kind} --data {shlex.quote(str(data))} --output-dir NEW_FOLDER"
    return f"To find them, run\n{command}"


def _list_json(data: Path) -> Listing | None:
    for dslr in data / "dslr", data, data.parent, data.parent.parent:
        for name, photos, masks in SCANNETPP:
            path = dslr / "nerfstudio" / name
            if data in (path, *path.parents) and path.exists() and (dslr / photos).is_dir():
                return list_scannetpp(path, dslr / photos, dslr / masks)
    path = data if data.is_file() else data / "transforms.json"
    return list_transforms(path) if path.exists() else None
