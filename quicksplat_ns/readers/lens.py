"""From a camera as the capture gives it to a pinhole at the working size."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from nerfstudio.cameras.cameras import Cameras as ParserCameras
from nerfstudio.cameras.cameras import CameraType

from quicksplat_ns.readers.images import Size

WORKING_PIXELS = 400_000
FISHEYE_REACH = 0.8  # radians from the axis, beyond which a pinhole would stretch too much


@dataclass(frozen=True)
class Lens:
    kind: CameraType
    photo_size: Size
    size: Size  # the working size
    intrinsics: tuple[float, ...]  # fx, fy, cx, cy at the working size
    distortion: tuple[float, ...]  # k1, k2, k3, k4, p1, p2

    @property
    def supported(self) -> bool:
        has_k4 = self.distortion[3] != 0
        return self.kind == CameraType.FISHEYE or (
            self.kind == CameraType.PERSPECTIVE and not has_k4
        )

    @property
    def is_pinhole(self) -> bool:
        return self.kind == CameraType.PERSPECTIVE and not any(self.distortion)

    @property
    def pinhole(self) -> tuple[float, ...]:
        """The fx, fy, cx and cy of the undistorted photo, which has the working size."""
        fx, fy, cx, cy = self.intrinsics
        if self.is_pinhole:
            return self.intrinsics
        if self.kind == CameraType.FISHEYE:
            # Wide enough to reach the nearer edges. OpenCV's own choice fails near 180 degrees.
            angle = min(self.size[0] / fx / 2, self.size[1] / fy / 2, FISHEYE_REACH)
            zoom = angle / math.tan(angle)
            return fx * zoom, fy * zoom, cx, cy
        matrix = cv2.getOptimalNewCameraMatrix(_matrix(self.intrinsics), self.terms, self.size, 0)[
            0
        ]
        return tuple((matrix[[0, 1, 0, 1], [0, 1, 2, 2]] + [0, 0, 0.5, 0.5]).tolist())

    @property
    def terms(self) -> np.ndarray:
        """The distortion, in OpenCV's order."""
        order = [0, 1, 2, 3] if self.kind == CameraType.FISHEYE else [0, 1, 4, 5, 2]
        return np.array(self.distortion)[order]

    def straighten(self, image: np.ndarray, interpolation: int) -> np.ndarray:
        """Undistort an image of the working size, with one of OpenCV's methods."""
        if self.is_pinhole:
            return image
        return cv2.remap(image, *_sources(self), interpolation, borderMode=cv2.BORDER_REPLICATE)

    def straighten_mask(self, mask: np.ndarray) -> np.ndarray:
        """A pixel counts if all that it is blended from do, and it lies in the photo."""
        if self.is_pinhole:
            return mask
        (x, y), (width, height) = _sources(self), self.size
        inside = (abs(x + 0.5 - width / 2) < width / 2) & (abs(y + 0.5 - height / 2) < height / 2)
        return inside & (self.straighten(~mask * np.uint8(255), cv2.INTER_LINEAR) == 0)


def lenses_of(cameras: ParserCameras, scale: float, limit: int | None = None) -> list[Lens]:
    """All with the same number of pixels: the median photo's, shrunk by `scale` or to the limit.

    Photos share one canvas, on which a small one would be matched at less than its share of detail.
    """
    sizes = np.hstack([cameras.width.numpy(), cameras.height.numpy()])
    areas = sorted(sizes.prod(axis=1).tolist())
    pixels = min(areas[len(areas) // 2] * scale**2, limit or WORKING_PIXELS) if areas else 0
    working = (sizes * np.sqrt(pixels / sizes.prod(axis=1, keepdims=True))).round().clip(min=1)
    given = np.hstack([part.numpy() for part in (cameras.fx, cameras.fy, cameras.cx, cameras.cy)])
    terms = (
        np.zeros((len(sizes), 6))
        if cameras.distortion_params is None
        else cameras.distortion_params
    )
    columns = sizes, working.astype(int), given * np.tile(working / sizes, 2), terms
    return [
        Lens(CameraType(kind), *map(tuple, rest))
        for (kind,), *rest in zip(
            *(c.tolist() for c in (cameras.camera_type, *columns)), strict=True
        )
    ]


@lru_cache(maxsize=8)
def _sources(lens: Lens) -> tuple[np.ndarray, np.ndarray]:
    """The column and the row [H, W] at which each pixel of the pinhole lies in the photo."""
    model = cv2.fisheye if lens.kind == CameraType.FISHEYE else cv2
    bent, straight = _matrix(lens.intrinsics), _matrix(lens.pinhole)
    return model.initUndistortRectifyMap(
        bent, lens.terms, np.eye(3), straight, lens.size, cv2.CV_32FC1
    )


def _matrix(intrinsics: tuple[float, ...]) -> np.ndarray:
    """OpenCV counts from the centre of the first pixel."""
    fx, fy, cx, cy = intrinsics
    return np.array([[fx, 0, cx - 0.5], [0, fy, cy - 0.5], [0, 0, 1]])
