"""Rays, normals, textures and mirrors, on scenes small enough to work out by hand."""

import math

import numpy as np
import pytest
import torch

from quicksplat_ns.capture import Cameras
from quicksplat_ns.rooms import materials, textures
from quicksplat_ns.rooms.dice import Dice
from quicksplat_ns.rooms.lighting import Lamps, Light
from quicksplat_ns.rooms.parts import Parts
from quicksplat_ns.rooms.paths import LEVEL_CAMERA
from quicksplat_ns.rooms.scene import Scene
from quicksplat_ns.rooms.solids import FAR, Solids, unit
from tests.twins import rooms as twin

GREY = materials.Material(0.5, 0.5, 0.5)


def test_rays_meet_each_shape_where_geometry_says(device):
    parts = Parts()
    parts.blob((5, 0, -1), (2, 2, 2), GREY)
    parts.cylinder((5, 10, -1), 2, 2, GREY)
    parts.box((5, 20, -1), (2, 2, 2), GREY, turn=(math.pi / 4, 0, 0))
    parts.box((5, 30, -1), (2, 2, 2), GREY, rounding=0.5)
    parts.rod((5, 39, -1), (5, 41, 1), 0.2, GREY)
    root = math.sqrt(0.5)
    cases = [  # origin of a ray along +x, distance, solid, normal
        ((0, 0, 0.6), 4.2, 0, (-0.8, 0, 0.6)),
        ((0, 10.6, 0.9), 4.2, 1, (-0.8, 0.6, 0)),
        ((0, 20.5, 0.3), 5.5 - math.sqrt(2), 2, (-root, root, 0)),
        ((0, 30.8, 0), 4.1, 3, (-0.8, 0.6, 0)),
        ((0, 40.5, 0.5), 4.9, 4, (-1, 0, 0)),
        ((5, 0, 0.5), 0, 0, None),  # from inside
        ((0, 0.8, 0.8), FAR, -1, None),  # through the corner of the ball's box
        ((7, 0, 0), FAR, -1, None),  # away from it
    ]
    origins = torch.tensor([case[0] for case in cases], device=device).T
    directions = origins.new_tensor([[1], [0], [0]]).expand_as(origins)
    solids = Solids.of(parts.tables()[0], device)

    distance, solid = solids.cast(origins, directions)
    normals, _ = solids.surface(solid[:5], (origins + distance * directions)[:, :5])

    assert solid.tolist() == [case[2] for case in cases]
    assert distance.tolist() == pytest.approx([case[1] for case in cases], abs=1e-4)
    np.testing.assert_allclose(normals.T.cpu(), [case[3] for case in cases[:5]], atol=2e-3)


def test_casting_agrees_with_its_twin(device):
    dice, parts = Dice(0), Parts()
    for _ in range(27):
        base, turn = ([dice.spread(2) for _ in "xyz"] for _ in range(2))
        size = [dice.scale(0.05, 3) for _ in "xyz"]
        parts.solid(base, size, GREY, [dice.choice([0, 0.05, 3]) for _ in "xyz"], turn)
    shapes = parts.tables()[0]
    origins = 4 * unit(torch.randn(3, 150))
    directions = unit(0.8 * torch.randn(3, 150) - origins)

    distance, solid = Solids.of(shapes, device).cast(origins.to(device), directions.to(device))

    expected, which = twin.cast(shapes, origins.T.double().numpy(), directions.T.double().numpy())
    hit = np.isfinite(expected)
    assert 0.3 < hit.mean() < 0.9
    np.testing.assert_array_equal(solid.cpu(), np.where(hit, which, -1))
    np.testing.assert_allclose(distance.cpu()[hit], expected[hit], atol=5e-4)


@pytest.mark.parametrize("pattern", list(textures.Pattern))
def test_patterns_tile_and_fade_with_distance(pattern):
    uv = torch.rand(2, 4000)

    def at(uv, footprint):
        tile = torch.full((uv.shape[1],), float(pattern * textures.VARIANTS))
        return textures.look_up(tile, uv, torch.full_like(tile, footprint))[0]

    assert at(uv, 1e-3).std() > 0.5
    assert at(uv, 1.0).abs().max() < 0.01
    below, above = (uv * torch.tensor([[0], [1]]) + side * 1e-6 for side in (-1, 1))
    torch.testing.assert_close(at(below, 0.01), at(above, 0.01), atol=0.05, rtol=0)


def test_a_mirror_shows_what_is_behind_the_camera_at_the_depth_of_its_glass():
    parts = Parts()
    parts.box((2.5, 0, 0), (1, 1, 2), materials.MIRROR)
    parts.box((-1.5, 0, -4), (1, 10, 10), materials.Material(0.8, 0.01, 0.01, glow=1))
    shapes, looks = parts.tables()
    solids = Solids.of(shapes, torch.device("cpu"))
    corners = np.array([[-1, -2, 0], [2, 2, 2]])
    lamps = Lamps(np.array([[0, 0, 1.8]]), np.ones(1), 1, 1, (1, 1, 1), 5, corners)
    scene = Scene(solids, torch.tensor(looks).float(), Light.of(lamps, solids))
    pose = torch.tensor(LEVEL_CAMERA[None]).float(), torch.tensor([[0.0, 0, 1]])

    seen = scene.view(Cameras.from_poses(*pose, torch.tensor([[16.0, 16, 8, 6]]), 16, 12))

    glass = seen.mirrors
    assert glass[0, :, 4:12].all()
    assert (seen.distance[~glass] == 0).all()
    np.testing.assert_allclose(seen.distance[glass], 2, atol=1e-4)
    np.testing.assert_allclose(seen.apparent[glass], 5, atol=1e-2)
    red, green, _ = seen.radiance[:, 0, 6, 8]
    assert red > 10 * green
