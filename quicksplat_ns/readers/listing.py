"""What a capture holds, in the terms of `transforms.json`, whichever format it came in."""

import struct
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL.Image import DecompressionBombError
from plyfile import PlyParseError

from quicksplat_ns.capture import Similarity
from quicksplat_ns.errors import QuickSplatError

SPLITS = ("train", "val", "test")
FILE_KEYS = ("file_path", "mask_path", "depth_file_path")
PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")

Config = TypeVar("Config")
Frame = dict[str, Any]


@dataclass(frozen=True)
class Cloud:
    positions: np.ndarray  # [P, 3] float64, in the input's frame
    colours: np.ndarray  # [P, 3] uint8
    source: Path | None = None
    total: int = 0  # in the file, of which these may be a sample

    @staticmethod
    def empty() -> "Cloud":
        return Cloud(np.empty((0, 3)), np.empty((0, 3), np.uint8))


@dataclass(frozen=True)
class Listing:
    source: Path  # the file or folder that holds the poses, for messages
    frames: list[Frame]  # each with its own lens, and absolute paths as strings
    shared: dict[str, Any]  # `orientation_override` and `<split>_filenames`
    cloud: Cloud
    input_to_listed: Similarity = field(default_factory=Similarity)  # to the frames' poses
    left_out: tuple[str, ...] = ()  # phrases for the user


class Files:
    """Finds the files that a capture names, as Windows or macOS would where it was written."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[str, Path]] = {}

    def find(self, folder: Path, name: str) -> Path:
        """With either slash, any case or form of accents, or no extension. It may not exist."""
        path = folder / name.replace("\\", "/")
        return path if path.exists() else self._respelled(path)

    def _respelled(self, path: Path) -> Path:
        folder = path.parent if path.parent.exists() else self._respelled(path.parent)
        if folder not in self._folders:
            entries = sorted(folder.iterdir()) if folder.is_dir() else []
            photos = [entry for entry in entries if entry.suffix.lower() in PHOTO_SUFFIXES]
            self._folders[folder] = {_folded(photo.stem): photo for photo in photos}
            self._folders[folder] |= {_folded(entry.name): entry for entry in entries}
        return self._folders[folder].get(_folded(path.name), folder / path.name)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def complete_splits(named: dict[str, list[str]], photos: list[str]) -> dict[str, list[str]]:
    """Nerfstudio wants every split named or none. One that is not named gets the other photos."""
    if not named:
        return {}
    rest = sorted(set(photos).difference(*named.values()))
    train = named.get("train", rest)
    held_out = named.get("test", named.get("val", rest))
    return {f"{split}_filenames": named.get(split, held_out) for split in SPLITS} | {
        "train_filenames": train
    }


def options_as(kind: type[Config], config: Any) -> Config:
    """A config for another parser, with the options that the two have in common."""
    names = {option.name for option in fields(config)} & vars(kind()).keys()
    return kind(**{name: getattr(config, name) for name in names - {"_target"}})


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turns the many ways in which parsers fail on a bad file into one message that names it."""
    remedy = "Mend it, or copy or export it again."
    try:
        yield
    except FileNotFoundError as error:
        raise QuickSplatError(
            f"{error.filename or path} is missing. Put it back, or take it out of the capture."
        ) from error
    except UnicodeDecodeError as error:
        raise QuickSplatError(f"Cannot read {path}: it is not UTF-8. Save it as UTF-8.") from error
    except KeyError as error:
        raise QuickSplatError(
            f"Cannot read {path}: {error} is missing or unknown. {remedy}"
        ) from error
    except (
        AssertionError,
        AttributeError,
        DecompressionBombError,
        EOFError,
        IndexError,
        OSError,
        PlyParseError,
        RuntimeError,
        SyntaxError,  # Pillow's, for a broken PNG
        TypeError,
        ValueError,
        struct.error,
    ) as error:
        raise QuickSplatError(f"Cannot read {path}: {str(error).rstrip('.')}. {remedy}") from error
