"""Decodes photos, masks and depth maps. Sizes are (width, height)."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.readers.listing import reading

Size = tuple[int, int]


def read_photo(path: Path, expected: Size, size: Size) -> tuple[np.ndarray, np.ndarray | None]:
    """Colours [H, W, 3] in uint8, and where the photo is opaque [H, W] if it has transparency."""
    with reading(path), Image.open(path) as file:
        image: Image.Image = file
        # Posing tools differ on EXIF rotation. The camera's size tells which way this one went.
        if image.size != expected:
            image = ImageOps.exif_transpose(image) or image
        if image.size != expected:
            raise QuickSplatError(
                f"{path} is {image.width}x{image.height}, but its camera is "
                f"{expected[0]}x{expected[1]}. Use the photos that the poses were made from."
            )
        if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        opaque = None
        if "A" in image.mode or "transparency" in image.info:
            image = image.convert("RGBA")
            opaque = _shrink_mask(np.asarray(image)[..., 3] > 127, size)
        return np.array(image.convert("RGB").resize(size, Image.Resampling.LANCZOS)), opaque


def read_mask(path: Path, size: Size) -> np.ndarray:
    """Which pixels count [H, W]: those that are not zero in the file, at any resolution."""
    with reading(path), Image.open(path) as image:
        values = np.asarray(image if len(image.getbands()) == 1 else image.convert("L"))
    return _shrink_mask(values != 0, size)


def read_depth(path: Path) -> np.ndarray:
    """Depth [H, W] in float32, in the file's own size and unit; 0 where it is unknown."""
    with reading(path):
        if path.suffix.lower() == ".npy":
            depth = np.load(path).squeeze().astype(np.float32)
        else:
            with Image.open(path) as image:
                depth = np.asarray(image).astype(np.float32)
    if depth.ndim != 2:
        raise QuickSplatError(f"{path} is not a depth map: it must have one channel.")
    return np.where(np.isfinite(depth) & (depth > 0), depth, np.float32(0))


def resize_depth(depth: np.ndarray, size: Size) -> np.ndarray:
    """By the nearest pixel, since a blend of two depths lies on neither surface."""
    return np.array(Image.fromarray(depth).resize(size, Image.Resampling.NEAREST))


def _shrink_mask(mask: np.ndarray, size: Size) -> np.ndarray:
    """A new pixel counts only if all of the old ones in it do."""
    masked = Image.fromarray((~mask).astype(np.float32))
    return np.asarray(masked.resize(size, Image.Resampling.BOX)) == 0
