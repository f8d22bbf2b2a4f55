import pytest
import torch

from quicksplat_ns.priors import load_priors
from quicksplat_ns.stereo.depth import run_stages, second_look
from quicksplat_ns.stereo.learned import readings
from quicksplat_ns.stereo.network import OPINIONS
from quicksplat_ns.training.sources import generated
from quicksplat_ns.training.stereo import RIGHT


@pytest.fixture(scope="module")
def room():
    return generated(5, 16, (160, 114), torch.device("cpu"))


@pytest.fixture(scope="module")
def looks(room):
    views = room.capture.views
    first = run_stages(views, room.capture.points)
    return first, second_look(views, first, load_priors("shipped", "cpu").stereo)


def is_right(found, truth):
    depth = truth.resampled(found.cameras.width, found.cameras.height).depth
    return (found.nearness * depth - 1).abs() < RIGHT


def test_matching_again_along_the_networks_surface_finds_more_right_depths(room, looks):
    first, second = (is_right(look.fine, room.truth).float().mean() for look in looks)
    assert second > first + 0.03


def test_only_the_second_look_has_opinions_and_they_favour_right_depths(room, looks):
    first, second = (
        torch.cat([part.cues[:, OPINIONS] for _, part in readings(look, room.capture.views.photos)])
        for look in looks
    )
    assert not first.any()
    right = is_right(looks[1].coarse, room.truth)
    for opinion in second.float().unbind(1)[:2]:  # its own odds, and its neighbours' support
        assert opinion[right].mean() > opinion[~right].mean() + 0.2
