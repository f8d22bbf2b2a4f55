"""Mend poses that are off by a few centimetres and a fraction of a degree."""

from dataclasses import replace

from quicksplat_ns.capture import Cameras, Points, Views
from quicksplat_ns.stereo.bundle import adjust
from quicksplat_ns.stereo.depth import FINE_PIXELS, expected_nearness, survey
from quicksplat_ns.stereo.groups import in_groups
from quicksplat_ns.stereo.matching import Level
from quicksplat_ns.stereo.neighbours import choose_neighbours
from quicksplat_ns.stereo.tracking import track

TRACKED = 10  # neighbours that a view's corners are followed into
# Pixels of the photos that each round tracks through: the first reaches far, the last is exact.
ROUNDS = ((80 * 60, 160 * 120, 320 * 240), (320 * 240, FINE_PIXELS))


def correct_poses(views: Views, points: Points) -> Cameras:
    """Cameras that agree with the photos, in the same frame. Its unit is as for `estimate_depth`.

    A camera with nothing to match stays where it is.
    """
    (poses,) = in_groups(
        views.cameras, lambda rows: (_correct(views[rows], points).world_to_camera,)
    )
    return replace(views.cameras, world_to_camera=poses)


def _correct(views: Views, points: Points) -> Cameras:
    greys = {pixels: Level.of(views, pixels).grey for pixels in set().union(*ROUNDS)}
    cameras, nearness = views.cameras, expected_nearness(views, points)
    for sizes in ROUNDS:
        nearness = survey(replace(views, cameras=cameras), nearness).nearness
        neighbours = choose_neighbours(cameras, nearness, TRACKED)
        pyramid = [greys[pixels] for pixels in sizes]
        start = cameras.resized(pyramid[-1].shape[2], pyramid[-1].shape[1])
        tracks = track(start, pyramid, nearness, neighbours)
        cameras = adjust(views.cameras, start, tracks, neighbours.index)
    return cameras
