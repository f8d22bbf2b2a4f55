"""How far away things are, before any unit is known."""

from dataclasses import replace

import torch

from quicksplat_ns.capture import Cameras, Points, Similarity, Views
from quicksplat_ns.capture.frames import TYPICAL_DEPTH
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.stereo.depth import survey
from quicksplat_ns.stereo.groups import AT_ONCE
from quicksplat_ns.stereo.sparse_depth import nearest_points

ENOUGH_POINTS = 300
TRIAL_PIXELS = 80 * 60
# Typical depths to try, in distances from a camera to the middle of them all.
TRIAL_DEPTHS = (0.5, 2.0, 8.0, 32.0)
# Cameras this far from their middle, in typical depths, are in several rooms. The points of one
# then show through the plain walls of another, and the photos must have the last word.
SEVERAL_ROOMS = 1.5
SAMPLED_PLACES = 10
NO_BASELINE = (
    "The photos were all taken from one place, so depth cannot be measured. "
    "Capture again, and walk about instead of turning on the spot."
)


def typical_depth(views: Views, points: Points) -> float:
    """The median depth of what the cameras see, in the unit of the input, whatever that is."""
    spread = _spread(views.cameras)
    views = _sample(views)
    if len(points) >= ENOUGH_POINTS:
        nearness = nearest_points(views.cameras, points)
        if (nearness > 0).sum() >= ENOUGH_POINTS:
            depth = 1 / float(nearness[nearness > 0].median())
            if spread < 1e-3 * depth:
                raise QuickSplatError(NO_BASELINE)
            return depth if spread < SEVERAL_ROOMS * depth else _try_depth(views, depth)[1]
    trials = [_try_depth(views, spread * depth) for depth in TRIAL_DEPTHS]
    return max(trials)[1]


def _sample(views: Views) -> Views:
    """At most AT_ONCE views: those that stand nearest to a few, so that each has neighbours."""
    if len(views) <= AT_ONCE:
        return views
    centres = views.cameras.centres
    places = centres[:: len(views) // SAMPLED_PLACES + 1]
    distance = (places[:, None] - centres).norm(dim=-1)
    return views[distance.topk(AT_ONCE // len(places), largest=False).indices.unique()]


def _spread(cameras: Cameras) -> float:
    centres = cameras.centres
    spread = float((centres - centres.mean(0)).norm(dim=1).mean())
    # Positions that differ only by their rounding are the same.
    if spread <= 1e-6 * float(centres.abs().max()):
        raise QuickSplatError(NO_BASELINE)
    return spread


def _try_depth(views: Views, guess: float) -> tuple[float, float]:
    """Sweep around a guess: how much agreement that finds, and at what median depth."""
    cameras = views.cameras.moved(Similarity.of(scale=TYPICAL_DEPTH / guess))
    expected = torch.full((len(views), 1, 1), 1 / TYPICAL_DEPTH, device=cameras.device)
    found = survey(replace(views, cameras=cameras), expected, TRIAL_PIXELS)
    sure = 1 / found.nearness[found.trust > 0.5]
    return len(sure), float(sure.median()) * guess / TYPICAL_DEPTH if len(sure) else guess
