"""What separates a real capture from a perfect one."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation
from torch import Tensor

from quicksplat_ns.capture import Cameras
from quicksplat_ns.rooms.dice import Dice

REFERENCE_WIDTH = 320  # flaws that are given in pixels are for photos this wide, and scale
GAMMA = 2.2
KNEE = 0.7  # above this, highlights roll off towards white


@dataclass(frozen=True)
class Flaws:
    """Strengths, each 0 for none. The defaults are those of a decent hand-held capture."""

    position_error: float = 0.003
    """Root mean square distance of the given cameras from the true ones, in metres."""
    rotation_error: float = 0.08
    """Root mean square angle between them, in degrees."""
    exposure: float = 0.2
    """Typical swing of exposure between photos, in stops. White balance swings a little with it."""
    blur: float = 0.4
    """Typical deviation of the blur from lens and motion, in pixels. A few photos get far more."""
    noise: float = 0.004
    """Deviation of the sensor's noise, as a share of white."""
    rolling_shutter: float = 0.2
    """Typical shift of the top and bottom rows, in pixels."""
    distortion: float = 0.0
    """How far calibration leaves the corners out of place, in pixels, outwards or (below 0) in."""
    harshness: float = 0.0
    """Contrast and sharpening that the camera adds, up to 1."""
    vignetting: float = 0.15
    """Share of the light that is lost in the corners."""
    figure: float = 0.0
    """Share of the photos that someone walks through."""
    point_error: float = 0.3
    """Deviation of the matches that points are triangulated from, in pixels."""
    outliers: float = 0.02
    """Share of the points that come from false matches."""

    @staticmethod
    def none() -> Flaws:
        return Flaws(*(0.0 for _ in fields(Flaws)))

    @staticmethod
    def random(seed: int) -> Flaws:
        """The mix that the networks train on. Its poses are as they are after correction."""
        dice = Dice(f"flaws {seed}")
        pose = dice.uniform(0.33, 1) if dice.chance(0.2) else dice.uniform(0, 0.33)
        return Flaws(
            position_error=0.015 * pose * dice.uniform(0.6, 1),
            rotation_error=0.4 * pose * dice.uniform(0.6, 1),
            exposure=dice.uniform(0, 0.6) * dice.chance(0.8),
            blur=dice.scale(0.17, 0.9),
            noise=dice.scale(0.0008, 0.01),
            rolling_shutter=dice.scale(0.1, 1.0) * dice.chance(0.6),
            distortion=dice.side() * dice.scale(0.1, 1.5) * dice.chance(0.5),
            harshness=dice.random() * dice.chance(0.65),
            vignetting=dice.uniform(0, 0.45),
            figure=dice.uniform(0.05, 0.25) * dice.chance(0.12),
            point_error=dice.scale(0.1, 0.7),
            outliers=dice.scale(0.003, 0.08),
        )


def _drift(rng: np.random.Generator, views: int) -> np.ndarray:
    """Vectors [V, 3] of mean square length 1, partly shared by neighbouring views."""
    white = rng.normal(size=(2, views, 3))
    drift = 0.3 * white[0] + gaussian_filter1d(white[1], 2, axis=0)
    return drift / np.sqrt(np.square(drift).sum(1).mean())


def misplace(cameras: Cameras, flaws: Flaws, rng: np.random.Generator) -> Cameras:
    """Cameras on the host, as a tracker would report them."""
    shifts = torch.tensor(flaws.position_error * _drift(rng, len(cameras)))
    turns = Rotation.from_rotvec(math.radians(flaws.rotation_error) * _drift(rng, len(cameras)))
    rotations = cameras.rotations.double() @ torch.tensor(turns.as_matrix())
    size = cameras.width, cameras.height
    return Cameras.from_poses(rotations, cameras.centres + shifts, cameras.intrinsics, *size)


def draw_gains(brightness: np.ndarray, flaws: Flaws, rng: np.random.Generator) -> np.ndarray:
    """Factors [V, 3] round 1. Exposure both wanders and makes up for the views' brightness [V]."""
    stops = np.log2(brightness) - np.log2(brightness).mean()
    wander = _drift(rng, len(stops))[:, :1] - stops[:, None] / max(stops.std(), 0.5) * 0.8
    return np.exp2(flaws.exposure * (wander + 0.25 * _drift(rng, len(stops))))


def draw_motion(views: int, rng: np.random.Generator) -> np.ndarray:
    """How each picture slides during its exposure [V, 2]: about 1 long, and at times much more."""
    return rng.normal(size=(views, 2)) * (0.8, 0.5) * rng.lognormal(0, 0.5, (views, 1))


def develop(radiance: Tensor, motion: Tensor, flaws: Flaws, generator: torch.Generator) -> Tensor:
    """Photos [V, H, W, 3] uint8 of exposed radiance [V, 3, H, W]."""
    height, width = radiance.shape[2:]
    scale = max(width, height) / REFERENCE_WIDTH
    x, y = ((torch.arange(n, device=motion.device) + 0.5) * (2 / n) - 1 for n in (width, height))
    y = y[:, None]
    outwards = (x * x + y * y) / 2  # 1 in the corners
    image = radiance * (1 - flaws.vignetting * outwards)
    if flaws.rolling_shutter or flaws.distortion:
        dx, dy = (motion * (2 * scale * flaws.rolling_shutter)).T[:, :, None, None]
        zoom = 1 - outwards * (2 * scale * flaws.distortion / math.hypot(width, height))
        grid = torch.stack([zoom * x + y * dx / width, zoom * y + y * dy / height], dim=-1)
        image = F.grid_sample(image, grid, padding_mode="border", align_corners=False)
    if flaws.blur:
        image = _blurred(image, motion, scale * flaws.blur)
    rolled = KNEE + (1 - KNEE) * torch.tanh((image - KNEE) / (1 - KNEE))
    image = torch.where(image > KNEE, rolled, image).clamp(min=1e-6) ** (1 / GAMMA)
    if flaws.harshness:
        image = torch.lerp(image, image * image * (3 - 2 * image), flaws.harshness)
        around = F.avg_pool2d(image, 3, 1, 1, count_include_pad=False)
        image = image + 0.6 * flaws.harshness * (image - around)
    # Demosaicing and compression leave noise that is mostly grey, and alike in nearby pixels.
    grain = torch.randn(image.shape, generator=generator, device=image.device)
    grey = grain.sum(1, keepdim=True)
    image = image + flaws.noise * (0.4 * grain + 0.2 * grey + 0.9 * F.avg_pool2d(grey, 3, 1, 1))
    return (255 * image).round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous()


def _blurred(images: Tensor, motion: Tensor, deviation: float) -> Tensor:
    """Each image under its own Gaussian, drawn out along its motion."""
    reach = math.ceil(5 * deviation)
    x = torch.arange(-reach, reach + 1, device=images.device) / deviation
    y, (dx, dy) = x[:, None], 1.2 * motion.T[:, :, None, None]
    squared = x * x + y * y - (x * dx + y * dy) ** 2 / (1 + dx * dx + dy * dy)
    kernels = torch.exp(-squared / 2)
    kernels = kernels / kernels.sum((1, 2), keepdim=True)
    padded = F.pad(images, [reach] * 4, mode="replicate").flatten(0, 1)[None]
    weights = kernels.repeat_interleave(3, dim=0)[:, None]
    return F.conv2d(padded, weights, groups=len(weights)).view(images.shape)
