"""From a camera as the capture gives it to a pinhole at the working size."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras as ParserCameras
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.data.datamanagers.full_images_datamanager import _undistort_image

from quicksplat_ns.readers.images import Size

WORKING_PIXELS = 400_000


@dataclass(frozen=True)
class Pinhole:
    intrinsics: tuple[float, ...]  # fx, fy, cx, cy
    size: Size
    sources: np.ndarray | None = None  # [H, W, 2] where each pixel lies in the distorted image
    covered: np.ndarray | None = None  # [H, W] which pixels lie in it, unless all do

    def straighten(self, image: np.ndarray, interpolation: int) -> np.ndarray:
        """Undistort an image of the lens's working size, with one of OpenCV's methods."""
        if self.sources is None:
            return image
        return cv2.remap(image, self.sources, None, interpolation, borderMode=cv2.BORDER_REPLICATE)


@dataclass(frozen=True)
class Lens:
    kind: CameraType
    photo_size: Size
    size: Size  # the working size
    intrinsics: tuple[float, ...]  # fx, fy, cx, cy at the working size
    distortion: tuple[float, ...]  # k1, k2, k3, k4, p1, p2

    @staticmethod
    def of(camera: ParserCameras, scale: float) -> Lens:
        """One camera, shrunk by `scale`, or by more if it would still pass the working size."""
        width, height = int(camera.width), int(camera.height)
        scale = min(scale, (WORKING_PIXELS / (width * height)) ** 0.5)
        size = round(width * scale), round(height * scale)
        x, y = size[0] / width, size[1] / height
        given = float(camera.fx), float(camera.fy), float(camera.cx), float(camera.cy)
        distortion = camera.distortion_params
        return Lens(
            CameraType(int(camera.camera_type)),
            (width, height),
            size,
            tuple(value * factor for value, factor in zip(given, (x, y, x, y), strict=True)),
            (0.0,) * 6 if distortion is None else tuple(distortion.tolist()),
        )

    @property
    def supported(self) -> bool:
        has_k4 = self.distortion[3] != 0
        return self.kind == CameraType.FISHEYE or (
            self.kind == CameraType.PERSPECTIVE and not has_k4
        )


@lru_cache(maxsize=8)
def pinhole_of(lens: Lens) -> Pinhole:
    if lens.kind == CameraType.PERSPECTIVE and not any(lens.distortion):
        return Pinhole(lens.intrinsics, lens.size)
    # Nerfstudio undistorts an image of pixel coordinates, which serves depth and masks too.
    x, y = np.meshgrid(*(np.arange(length, dtype=np.float32) for length in lens.size))
    camera = ParserCameras(torch.eye(4)[:3], *lens.intrinsics, camera_type=lens.kind)
    matrix, warped, _ = _undistort_image(
        camera,
        np.array(lens.distortion),
        {},
        np.stack([x, y, np.ones_like(x)], axis=-1),
        camera.get_intrinsics_matrices().double().numpy(),
    )
    share = warped[..., 2:]  # of each pixel that came from inside the image
    covered = share[..., 0] > 0.5
    return Pinhole(
        tuple(matrix[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()),
        (warped.shape[1], warped.shape[0]),
        warped[..., :2] / np.maximum(share, np.float32(1e-6)),
        None if covered.all() else covered,
    )
