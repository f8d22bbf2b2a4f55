"""Mend poses that are off by a few centimetres and a fraction of a degree."""

from dataclasses import replace

import torch

from quicksplat_ns.capture import Cameras, Points, Views
from quicksplat_ns.stereo.bundle import adjust
from quicksplat_ns.stereo.depth import FINE_PIXELS, SURVEY_PIXELS, USUAL_DEPTH, survey
from quicksplat_ns.stereo.matching import Level
from quicksplat_ns.stereo.neighbours import choose_neighbours
from quicksplat_ns.stereo.sparse_depth import nearest_points
from quicksplat_ns.stereo.tracking import track

TRACKED = 10
ROUNDS = ((64, 16, 4), (4, 1))
STEPS = 6


def correct_poses(views: Views, points: Points) -> Cameras:
    expected = nearest_points(views.cameras, points)
    nearness = torch.where(expected > 0, expected, 1 / USUAL_DEPTH)
    levels = {s: Level.of(views, FINE_PIXELS // s) for s in (64, 16, 4, 1)}
    cameras = views.cameras
    for shrinks in ROUNDS:
        nearness = 1 / survey(replace(views, cameras=cameras), nearness, SURVEY_PIXELS).depth
        neighbours = choose_neighbours(cameras, nearness, TRACKED)
        pyramid = [levels[s].grey for s in shrinks]
        start = cameras.resized(pyramid[-1].shape[2], pyramid[-1].shape[1])
        tracks = track(start, pyramid, nearness, neighbours)
        cameras = adjust(views.cameras, start, tracks, neighbours.index, STEPS)
    return cameras
