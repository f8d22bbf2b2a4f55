"""A quick test that the poses belong to the photos, by stereo on a few small views.

Wrong poses still agree here and there by chance, and a plain or sparse capture agrees little. So
between plain success and plain failure, the poses are compared with their usual corrections.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from quicksplat_ns import stereo
from quicksplat_ns.capture import Cameras, Capture, Points, Similarity, Views
from quicksplat_ns.capture.frames import TYPICAL_DEPTH
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.readers.cameras import FLIP_Y_AND_Z
from quicksplat_ns.stereo.sparse_depth import nearest_points

GROUP = 6  # views that are compared with each other
PLACES = (0.5, 0.1, 0.9, 0.3, 0.7)  # along the capture, at which groups are taken
RETRIED = 3  # groups that each correction is tried on
PIXELS = 96 * 72
SAME_PLACE = 0.02  # of the cameras' spread
# Shares of a group's pixels whose depth is confirmed. What is above chance adds up over groups.
PLENTY, CHANCE, NEXT_TO_NONE = 0.2, 0.05, 0.015
BETTER = 2  # times the agreement of the given poses, which a correction must reach
ASTRAY = 20  # times the depth of the photos, beyond which points are in another frame


class _Probe(NamedTuple):
    cameras: Cameras  # of a group
    share: float  # of its pixels whose depth is confirmed
    depth: float  # the typical one, in the unit of the cameras


def _flipped(cameras: Cameras) -> Cameras:
    rotations = cameras.rotations * cameras.intrinsics.new_tensor(FLIP_Y_AND_Z)
    return _posed(cameras, rotations, cameras.centres)


def _rolled(cameras: Cameras) -> Cameras:
    rotations = cameras.rotations * cameras.intrinsics.new_tensor([-1, -1, 1])
    return _posed(cameras, rotations, cameras.centres)


def _inverted(cameras: Cameras) -> Cameras:
    return _posed(cameras, cameras.world_to_camera[:, :, :3], cameras.world_to_camera[:, :, 3])


# Corrections of cameras in the input's frame, each with what to tell the user if it helps.
CORRECTIONS: dict[str, Callable[[Cameras], Cameras]] = {
    "They would with y and z reversed: negate columns 2 and 3 of each pose.": _flipped,
    "They would with x and y reversed: negate columns 1 and 2 of each pose.": _rolled,
    "They would with each pose inverted.": lambda given: _flipped(_inverted(_flipped(given))),
    "They would with each pose inverted, then its columns 2 and 3 negated.": (
        lambda given: _inverted(_flipped(given))
    ),
}


def require_agreement(capture: Capture, source: Path, device: torch.device | str) -> None:
    views = capture.views
    probes = []
    for place in PLACES:
        probes.append(_probe(views, place, device))
        shares = [probe.share for probe in probes]
        if sum(shares) - CHANCE * len(shares) > PLENTY:
            _require_points_in_place(capture.points, probes[shares.index(max(shares))], source)
            return

    # Means are compared: where a camera moves straight or circles, wrong axes can explain a group.
    given = views.cameras.moved(capture.input_to_world.inverse())
    found = {}
    for advice, correct in CORRECTIONS.items():
        corrected = replace(views, cameras=correct(given))
        found[advice] = fmean(_probe(corrected, place, device).share for place in PLACES[:RETRIED])
        if found[advice] > PLENTY + CHANCE:
            break
    advice = max(found, key=found.__getitem__)
    if found[advice] > max(BETTER * fmean(shares), 2 * NEXT_TO_NONE):
        raise _refusal(source, advice)
    if max(shares) < NEXT_TO_NONE and capture.depth is None:  # a sensor needs no texture
        advice = "Check that the photos overlap, show some texture, and come from different places."
        raise _refusal(source, advice)


def _refusal(source: Path, advice: str) -> QuickSplatError:
    return QuickSplatError(
        f"No views agree under the poses in {source}. {advice} In transforms.json, a pose is "
        "camera to world, with x right, y up and z backward."
    )


def _require_points_in_place(points: Points, probe: _Probe, source: Path) -> None:
    """They set the unit of the whole reconstruction."""
    nearness = nearest_points(probe.cameras, points)
    seen = nearness[nearness > 0]
    if len(seen) >= GROUP and (times := 1 / float(seen.median()) / probe.depth) > ASTRAY:
        raise QuickSplatError(
            f"The points of {source} lie about {float(f'{times:.1g}'):,.0f} times as far away as "
            "what the photos show. Give them in the frame and unit of the poses, or leave them out."
        )


def _probe(views: Views, place: float, device: torch.device | str) -> _Probe:
    given = views[_group(views.cameras, int(place * len(views)))]
    group = given.to(device).shrunk_to(PIXELS)
    nothing = Points(*torch.empty(2, 0, 3, device=device))
    try:
        depth = stereo.typical_depth(group, nothing)
    except QuickSplatError:  # these few stand in one place
        return _Probe(given.cameras, 0.0, 0.0)
    group = replace(group, cameras=group.cameras.moved(Similarity.of(scale=TYPICAL_DEPTH / depth)))
    confidence = stereo.estimate_depth(group, nothing).fine.confidence
    counted = 1.0 if group.masks is None else max(float(group.masks.float().mean()), 0.05)
    return _Probe(given.cameras, float((confidence > 0.5).float().mean()) / counted, depth)


def _group(cameras: Cameras, first: int) -> Tensor:
    """Cameras that stand near one and look its way, but not so near as to have no parallax."""
    centres, forward = cameras.centres, cameras.rotations[:, :, 2]
    spread = (centres - centres.mean(0)).norm(dim=1).mean()
    apart = (centres - centres[first]).norm(dim=1) / spread.clamp(min=1e-30)
    distance = torch.hypot(apart / 2, (forward - forward[first]).norm(dim=1)) + (apart < SAME_PLACE)
    distance[first] = 0
    near = distance.argsort()[: max(GROUP, min(len(cameras) // 10, 3 * GROUP))]
    return near[torch.linspace(0, len(near) - 1, min(GROUP, len(near))).long()]


def _posed(cameras: Cameras, rotations: Tensor, centres: Tensor) -> Cameras:
    return Cameras.from_poses(rotations, centres, cameras.intrinsics, cameras.width, cameras.height)
