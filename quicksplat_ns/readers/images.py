"""Decodes photos, masks and depth maps. Sizes are (width, height)."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.readers.limits import MOST_PIXELS
from quicksplat_ns.readers.listing import reading

Size = tuple[int, int]

# What makes a photo upright, for each EXIF orientation that swaps its sides.
TURNS = {
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
MOST_STRETCH = 1.15  # of a mask or depth map over its photo. Cropped borders stay below it.
Image.MAX_IMAGE_PIXELS = MOST_PIXELS  # Pillow's own limit is below that of some phones


def read_photo(path: Path, expected: Size, size: Size) -> tuple[np.ndarray, np.ndarray | None]:
    """Colours [H, W, 3] in uint8, and where the photo is opaque [H, W] if it has transparency."""
    with reading(path), Image.open(path) as file:
        # Posing tools differ on EXIF rotation. The camera's size tells which way this one went.
        turn = None
        if file.size != expected:
            turn = TURNS.get(file.getexif().get(ExifTags.Base.Orientation, 1))
            if turn is None or file.size != expected[::-1]:
                raise QuickSplatError(
                    f"{path} is {file.width}x{file.height}, but its camera is "
                    f"{expected[0]}x{expected[1]}. Use the photos that the poses were made from."
                )
            size = size[::-1]
        # A JPEG decodes several times faster at a fraction of its size, which may leave a margin.
        drafted = file.draft(None, (2 * size[0], 2 * size[1]))
        image: Image.Image = file
        if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.mode == "F":
            raise ValueError("its pixels are floats, where 8 or 16 bits belong")
        opaque = None
        if image.has_transparency_data:
            image = image.convert("RGBA")
            opaque = Image.fromarray(_shrink_mask(np.asarray(image)[..., 3] > 127, size))
        image = image.convert("RGB").resize(size, Image.Resampling.LANCZOS, drafted and drafted[1])

    def upright(picture: Image.Image) -> np.ndarray:
        return np.array(picture if turn is None else picture.transpose(turn))

    return upright(image), None if opaque is None else upright(opaque)


def read_mask(path: Path, size: Size) -> np.ndarray:
    """Which pixels count [H, W]: those neither black nor transparent, at any resolution."""
    with reading(path), Image.open(path) as image:
        _require_shape(path, image.size, size)
        black = 127 if image.format == "JPEG" else 0  # its edges ring
        if image.mode in ("1", "L") and not image.has_transparency_data:
            counts = np.asarray(image) > black
        else:
            values = np.asarray(image.convert("RGBA"))
            counts = (values[..., :3] > black).any(axis=-1) & (values[..., 3] > 127)
    return _shrink_mask(counts, size)


def read_depth(path: Path, size: Size) -> np.ndarray:
    """Depth [H, W] of a photo of that shape, in the file's size and unit; 0 where it is unknown."""
    with reading(path):
        if path.suffix.lower() == ".npy":
            depth = np.load(path).squeeze().astype(np.float32)
        else:
            with Image.open(path) as image:
                shown = image.convert("RGB") if image.mode == "P" else image  # a colour map
                depth = np.asarray(shown).astype(np.float32)
    if depth.ndim != 2 or not depth.size:
        raise QuickSplatError(f"{path} is not a depth map: it must have one channel, of z-depth.")
    _require_shape(path, (depth.shape[1], depth.shape[0]), size)
    return np.where(np.isfinite(depth) & (depth > 0), depth, np.float32(0))


def resize_depth(depth: np.ndarray, size: Size) -> np.ndarray:
    """By the nearest pixel, since a blend of two depths lies on neither surface."""
    return np.array(Image.fromarray(depth).resize(size, Image.Resampling.NEAREST))


def _require_shape(path: Path, found: Size, photo: Size) -> None:
    stretch = found[0] / found[1] * photo[1] / photo[0]
    if not 1 / MOST_STRETCH < stretch < MOST_STRETCH:
        raise QuickSplatError(
            f"{path} is {found[0]}x{found[1]}, which is not the shape of its photo's camera. "
            "Turn or crop it as the photo was when its pose was found."
        )


def _shrink_mask(mask: np.ndarray, size: Size) -> np.ndarray:
    """A new pixel counts only if all of the old ones in it do."""
    masked = Image.fromarray((~mask).astype(np.float32))
    return np.asarray(masked.resize(size, Image.Resampling.BOX)) == 0
