"""A small atlas of tiling patterns, made once, and filtered look-ups in it.

A pattern has three channels of zero mean: brightness, of unit deviation, and two of hue.
"""

import enum
import functools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

SIZE = 256
LEVELS = 9  # from SIZE texels a side down to one
VARIANTS = 4


class Pattern(enum.IntEnum):
    CLOUDS = 0
    GRAIN = 1
    PLANKS = 2
    TILES = 3
    STRIPES = 4
    MOTIF = 5
    PICTURE = 6
    PRINT = 7
    WOOD = 8
    SPECKS = 9


def look_up(tile: Tensor, uv: Tensor, footprint: Tensor) -> Tensor:
    """Values [3, N] of tiles [N] at uv [2, N], averaged over a footprint [N]. Both in periods."""
    atlas = _atlas(uv.device)
    height, width = atlas.shape[2:]
    level = (footprint * SIZE).clamp(1, SIZE).log2().clamp(max=LEVELS - 1.001)
    levels = torch.stack([level.floor(), level.floor() + 1])
    size = SIZE * torch.exp2(-levels)
    u, v = uv - uv.floor()
    x = (2 * (SIZE - size + levels) + 1 + u * size) * (2 / width) - 1
    y = (tile * (SIZE + 2) + 1 + v * size) * (2 / height) - 1
    grid = torch.stack([x, y], dim=-1)[:, None]
    fine, coarse = F.grid_sample(atlas.expand(2, -1, -1, -1), grid, align_corners=False)[:, :, 0]
    return torch.lerp(fine, coarse, level - levels[0])


@functools.cache
def _atlas(device: torch.device) -> Tensor:
    """A row for each tile, holding its levels from left to right, each with a wrapped border."""
    rng = np.random.default_rng(0)
    drawn = [_draw(pattern, variant, rng) for pattern in Pattern for variant in range(VARIANTS)]
    tiles = torch.tensor(np.stack(drawn), dtype=torch.float32)
    tiles -= tiles.mean((2, 3), keepdim=True)
    tiles /= tiles[:, :1].std((2, 3), keepdim=True)
    levels = []
    for level in range(LEVELS):
        bordered = F.pad(F.avg_pool2d(tiles, 2**level), (1, 1, 1, 1), mode="circular")
        levels.append(F.pad(bordered, (0, 0, 0, SIZE + 2 - bordered.shape[2])))
    return torch.cat(levels, dim=3).transpose(0, 1).flatten(1, 2)[None].to(device)


def _noise(rng: np.random.Generator, falloff: float, stretch: float = 1.0) -> np.ndarray:
    frequency = np.hypot(np.fft.fftfreq(SIZE)[:, None], np.fft.rfftfreq(SIZE) * stretch)
    spectrum = np.fft.rfft2(rng.normal(size=(SIZE, SIZE))) / (frequency + 2 / SIZE) ** falloff
    noise = np.fft.irfft2(spectrum)
    return (noise - noise.mean()) / noise.std()


def _patches(rng: np.random.Generator, count: int, smallest: float, largest: float) -> np.ndarray:
    """Discs and rectangles of many sizes laid over each other, as things are in photos."""
    canvas = np.zeros((3, SIZE, SIZE))
    for size in np.sort(rng.uniform(1 / largest, 1 / smallest, count)) ** -1:
        rows, columns = (
            np.arange(-r, r + 1) for r in (size * rng.uniform(0.5, 1.5, 2)).astype(int)
        )
        round_ = (rows[:, None] / (rows[-1] + 0.5)) ** 2 + (columns / (columns[-1] + 0.5)) ** 2 < 1
        y, x = np.nonzero(round_ | (rng.random() < 0.4))
        top, left = rng.integers(SIZE, size=2)
        canvas[:, (y + top) % SIZE, (x + left) % SIZE] = rng.uniform(-1.7, 1.7, (3, 1))
    return canvas


def _draw(pattern: Pattern, variant: int, rng: np.random.Generator) -> np.ndarray:
    y, x = np.mgrid[:SIZE, :SIZE]
    if pattern == Pattern.PICTURE:
        clouds = np.stack([_noise(rng, falloff) for falloff in (1.3, 2, 2)])
        return _patches(rng, 60 << variant, 8 - 1.5 * variant, 70) + 0.5 * clouds
    if pattern == Pattern.MOTIF:
        return np.tile(_patches(rng, 15 << variant, 10, 70)[:, ::4, ::4], (1, 4, 4))
    if pattern == Pattern.SPECKS:
        return _patches(rng, 6 << (2 * variant), 1.5, 5)
    if pattern == Pattern.CLOUDS:
        value = _noise(rng, 1.0 + 0.25 * variant)
    elif pattern == Pattern.GRAIN:
        value = _noise(rng, 0.25 * variant)
    elif pattern == Pattern.WOOD:
        value = _noise(rng, 1.0 + 0.1 * variant, stretch=12)
    elif pattern == Pattern.PLANKS:
        pitch = 16 << (variant % 2)
        along = (x + rng.integers(SIZE, size=SIZE)[y // pitch]) % SIZE
        value = rng.normal(size=(SIZE, 2))[y // pitch, along // 128] + _noise(rng, 1.1, stretch=10)
        value -= variant * ((y % pitch == 0) | (along % 128 == 0))
    elif pattern == Pattern.TILES:
        pitch = 32 if variant < 2 else 64
        along = (x + (variant == 0) * 32 * (y // pitch)) % SIZE
        value = 0.15 * (rng.normal(size=(8, 4))[y // pitch, along // 64] + _noise(rng, 1.2))
        value -= 1.5 * ((y % pitch < 2) | (along % 64 < 2))
    elif pattern == Pattern.STRIPES:
        bands = np.sin(np.stack([x, y]) * np.pi / 8)
        value = (bands[0], np.sign(bands[1]), np.sign(bands).sum(0), 1.0 * (x % 16 < 3))[variant]
    else:
        pitch = 8 << (variant % 2)
        words = rng.random((SIZE, SIZE))[y // pitch, x // pitch] < 0.8
        blocks = rng.random((4, 2))[y // 64, x // 128] < 0.75
        value = -1.0 * (words & blocks & (y % pitch < pitch * 0.6) & (_noise(rng, 0.6) > -0.3))
    return np.stack([value, 0.4 * value, -0.3 * value])
