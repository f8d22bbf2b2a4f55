"""Checks a listing's frames, and puts them in the one form that Nerfstudio's parser takes."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from nerfstudio.cameras.cameras import CAMERA_MODEL_TO_TYPE, CameraType

from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.readers.limits import MOST_PIXELS, require_at_most
from quicksplat_ns.readers.listing import FILE_KEYS, Frame, Listing, reading

INTRINSICS = ("fl_x", "fl_y", "cx", "cy", "w", "h")
DISTORTION = ("k1", "k2", "k3", "k4", "p1", "p2")  # in the order of `distortion_params`
CAMERA_TYPES = CAMERA_MODEL_TO_TYPE | {"FULL_OPENCV": CameraType.PERSPECTIVE}
SKEW = 0.02  # how unequal a rotation's axes may be, from rounding
# Times as far out as most cameras. Without points, their spread is what a unit is sought from.
STRAY, STRAY_WITH_POINTS = 100, 10_000
LENS_TOLERANCE = 0.001  # in focal lengths: about half a pixel at the working size


def checked_frames(listing: Listing) -> list[Frame]:
    """One frame a photo, each with a rigid [4, 4] pose, a `camera_type` and six lens terms."""
    source = listing.source
    by_photo: dict[str, Frame] = {}
    for given in listing.frames:
        photo = given["file_path"]
        with reading(f"the frame of {photo} in {source}"):
            frame = {key: given[key] for key in FILE_KEYS if key in given}
            frame |= _lens(given) | {"transform_matrix": _pose(given)}
        if by_photo.setdefault(photo, frame) != frame:
            raise QuickSplatError(f"{source} has two different frames for {photo}. Remove one.")
    if len(by_photo) == 1:
        raise QuickSplatError(
            f"{source} has a pose for one photo only, {Path(photo).name}. "
            "Take dozens, each overlapping the last."
        )
    centres = np.array([frame["transform_matrix"] for frame in by_photo.values()])[:, :3, 3]
    if np.ptp(centres, axis=0).max() <= 1e-10 * np.abs(centres).max():
        raise QuickSplatError(
            f"All cameras in {source} have the same position. Walk about while you capture."
        )
    return list(by_photo.values())


def require_no_stray_camera(centres: np.ndarray, photos: list[Path], has_points: bool) -> None:
    """Trackers leave a lost frame at the origin, or far out. Centres are [V, 3], in any frame."""
    distances = np.linalg.norm(centres - np.median(centres, axis=0), axis=1)
    usual = np.quantile(distances, 0.9, method="lower")
    if distances.max() > (STRAY_WITH_POINTS if has_points else STRAY) * usual > 0:
        raise QuickSplatError(
            f"The camera of {photos[distances.argmax()]} stands {distances.max() / usual:,.0f} "
            "times as far out as the others. Remove that frame, and any like it."
        )


def _pose(frame: Frame) -> list[list[float]]:
    given, photo = np.array(frame["transform_matrix"], np.float64), frame["file_path"]
    if given.shape not in ((3, 4), (4, 4)):
        raise ValueError("transform_matrix is not four rows of four numbers")
    if not np.isfinite(given).all():
        raise QuickSplatError(f"The pose of {photo} is not finite. Remove that frame.")
    if np.abs(given[3:, :3]).sum() > 1e-3:
        raise QuickSplatError(
            f"The pose of {photo} does not end in the row 0 0 0 1. Is it transposed? "
            "Write it by rows, with the position in the last column."
        )
    # A scaled export leaves its scale in the rotation too, where it means nothing.
    left, lengths, right = np.linalg.svd(given[:3, :3])
    if lengths[2] <= (1 - SKEW) * lengths[0] or np.linalg.det(given[:3, :3]) < 0:
        raise QuickSplatError(
            f"The pose of {photo} is mirrored or skewed. Its first three columns must be "
            "the camera's right, up and backward directions."
        )
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = left @ right, given[:3, 3]
    return pose.tolist()


def _lens(frame: Frame) -> Frame:
    photo, model = frame["file_path"], str(frame.get("camera_model", "OPENCV")).strip().upper()
    kind = CAMERA_TYPES.get(model)
    if kind not in (CameraType.PERSPECTIVE, CameraType.FISHEYE):
        remedy = "Undistort the photos to a pinhole or OPENCV_FISHEYE camera."
        if kind == CameraType.EQUIRECTANGULAR:
            remedy = (
                "Cut them into views with `ns-process-data images --camera-type equirectangular`."
            )
        raise QuickSplatError(f"The {model.lower()} camera of {photo} is not supported. {remedy}")

    fx, fy, cx, cy, width, height = intrinsics = [float(frame[key]) for key in INTRINSICS]
    terms = [
        float(x) for x in frame.get("distortion_params", [frame.get(k, 0) for k in DISTORTION])
    ]
    if len(terms) != len(DISTORTION):
        raise ValueError(f"distortion_params must be {', '.join(DISTORTION)}, in that order")
    k1, k2, k3, k4, p1, p2 = terms
    k5, k6 = float(frame.get("k5", 0)), float(frame.get("k6", 0))
    if not np.isfinite([*intrinsics, *terms, k5, k6]).all() or min(fx, fy, width, height) < 2:
        raise ValueError("fl_x, fl_y, w and h must be lengths in pixels, and all values finite")
    require_at_most(MOST_PIXELS, int(width * height), "pixels", photo, "Shrink it and its camera.")

    if kind == CameraType.PERSPECTIVE and any((k4, k5, k6)):
        # OpenCV's k4 is the first term of a divisor. Nerfstudio's and Metashape's follows k3.
        divides = model == "FULL_OPENCV" or k5 or k6
        factor = ((k1, k2, k3), (k4, k5, k6)) if divides else ((k1, k2, k3, k4), ())
        corner = np.hypot(max(cx, width - cx) / fx, max(cy, height - cy) / fy)
        *radial, error = _three_terms(*factor, corner)
        if not error < LENS_TOLERANCE:
            raise QuickSplatError(
                f"The distortion of {photo} is too strong for a pinhole. Undistort the photos, "
                "or find their poses with a fisheye camera."
            )
        terms = [*radial, 0, p1, p2]
    lens = dict(zip(INTRINSICS, intrinsics, strict=True))
    return lens | {"distortion_params": terms, "camera_type": kind.value}


@lru_cache(maxsize=64)
def _three_terms(above: tuple[float, ...], below: tuple[float, ...], corner: float) -> list[float]:
    """The k1, k2 and k3 nearest to a ratio of polynomials in r², and their worst error."""
    radii = np.linspace(0, 2 * corner, 200)
    top, bottom = (np.polyval([*terms[::-1], 1], radii**2) for terms in (above, below))
    bent = radii * top / bottom
    inside = np.maximum.accumulate(bent) <= corner
    powers, shift = radii[inside, None] ** [3, 5, 7], (bent - radii)[inside]
    terms = np.linalg.lstsq(powers, shift, rcond=None)[0]
    return [*terms.tolist(), np.abs(powers @ terms - shift).max()]
