"""Captures that are not rooms: a walled yard under a sky, and an object on an endless floor."""

from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
import torch

from quicksplat_ns import Settings, reconstruct
from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.capture.frames import FARTHEST
from quicksplat_ns.evidence.facts import VOXEL, Evidence
from quicksplat_ns.mesh import cast_depth, score_mesh
from quicksplat_ns.rooms import generate_room
from quicksplat_ns.rooms.layout import lay_out
from quicksplat_ns.rooms.textures import VARIANTS, Pattern
from quicksplat_ns.stereo import Stereo, without_sky

WALL = 1.5  # the height of the yard's walls, in metres
SIZE = {"views": 16, "width": 160, "height": 120}


def bounds(shapes):
    """The lowest and highest corners [S, 3] of each solid's box."""
    reach = (np.abs(shapes[:, 3:12].reshape(-1, 3, 3)) * shapes[:, 12:15, None]).sum(1)
    return shapes[:, :3] - reach, shapes[:, :3] + reach


def generate(layout):
    with patch("quicksplat_ns.rooms.room.lay_out", return_value=layout):
        return generate_room(0, **SIZE)


@cache
def yard():
    """A room cut off at the height of a garden wall, seen by level cameras."""
    layout = lay_out(0, "tour")
    shapes = layout.shapes.copy()
    low, high = bounds(shapes)
    cut = (high[:, 2] > WALL) & (shapes[:, 11] > 0.999) & (low[:, 2] < WALL - 0.2)
    shapes[cut, 2], shapes[cut, 14] = (WALL + low[cut, 2]) / 2, (WALL - low[cut, 2]) / 2
    kept = cut | (high[:, 2] <= WALL)
    path = replace(layout.path, angles=layout.path.angles * (1, 0.3, 1))
    return generate(
        replace(layout, shapes=shapes[kept], materials=layout.materials[kept], path=path)
    )


@cache
def object_on_a_plain():
    """A chest on a floor that runs to the horizon, which the cameras see."""
    layout = lay_out(1, "orbit")
    shapes = layout.shapes.copy()
    low, high = bounds(shapes)
    middle = layout.path.positions.mean(0)[:2]
    kept = (np.maximum(high[:, :2] - middle, middle - low[:, :2]) < 0.9).all(1) & (high[:, 2] < 1.5)
    floor = np.flatnonzero(np.isclose(high[:, 2], 0))[0]
    kept[floor], shapes[floor, 12:14] = True, 500
    materials = layout.materials.copy()
    materials[floor, 3:6] = Pattern.CLOUDS * VARIANTS, 3, 0.6  # blotches that stereo can match
    angles = layout.path.angles * (1, 0.55, 1)
    path = replace(layout.path, angles=angles, field_of_view=np.radians(85))
    return generate(replace(layout, shapes=shapes[kept], materials=materials[kept], path=path))


def under_clouds(room, thickness=6):
    """The room's capture with a blue sky and clouds, infinitely far, wherever nothing is hit."""
    cameras, views = room.truth.cameras, room.capture.views
    rays = cameras.unproject(torch.ones_like(room.truth.depth)) - cameras.centres[:, None, None]
    generator = torch.Generator().manual_seed(0)
    waves = torch.randn(3, 40, generator=generator) * torch.linspace(2, 20, 40)
    heaps = torch.sin(torch.nn.functional.normalize(rays, dim=-1) @ waves + torch.arange(40))
    cloud = (heaps.mean(-1, keepdim=True) * thickness).clamp(0, 1)
    sky = torch.lerp(torch.tensor([110.0, 160, 225]), torch.tensor([245.0, 245, 245]), cloud)
    photos = torch.where(room.truth.depth[..., None] > 0, views.photos, sky.byte())
    return replace(room.capture, views=replace(views, photos=photos))


@pytest.mark.parametrize(("priors", "clouds"), [("none", 6), ("shipped", 6), ("shipped", 0)])
def test_the_sky_does_not_become_a_ceiling(priors, clouds):
    room, settings = yard(), Settings(priors=priors, refinement="none")
    mesh = reconstruct(under_clouds(room, clouds), settings).mesh.to("cpu")
    sky = room.truth.depth == 0
    assert sky.float().mean() > 0.4
    assert (cast_depth(mesh, room.truth.cameras)[sky] > 0).float().mean() < 0.1  # walls grow a bit
    areas, heights = mesh.area_vectors().norm(dim=1), mesh.vertices[mesh.faces[:, 0], 2]
    assert areas[heights > WALL + 0.3].sum() < 0.02 * areas.sum()
    assert score_mesh(mesh, room.truth)["f_5cm"] > 0.45


@pytest.mark.parametrize("colour", [(110, 160, 225), (250, 252, 255)])
def test_paint_a_window_and_what_a_sensor_meets_are_not_taken_for_sky(device, colour):
    room = yard()
    sky, views = (room.truth.depth == 0).to(device), room.capture.views.to(device)
    photos = torch.where(sky[..., None], views.photos.new_tensor(colour), views.photos)
    views = replace(views, photos=photos)
    cameras, depth = views.cameras, room.truth.depth.to(device) + 3 * sky

    def opened(views, confidence):
        maps = DepthMaps(cameras, depth, torch.full_like(depth, confidence))
        return without_sky(Stereo(maps, maps), views).fine.depth > FARTHEST

    found = opened(views, 0.8)
    assert found[sky].float().mean() > 0.9
    assert found[~sky].float().mean() < 0.01
    assert not opened(views, 1.0).any()
    painted = views.photos[sky][0].expand_as(views.photos)
    assert not opened(replace(views, photos=painted), 0.8).any()
    indoors = views.photos.clone()
    indoors[:, :, 35:] = 200
    assert not opened(replace(views, photos=indoors), 0.8).any()


def test_clouds_that_matching_found_far_away_stay_there_whatever_the_network_says(device):
    room = yard()
    truth, views = room.truth.to(device), room.capture.views.to(device)
    sky = truth.depth == 0
    grey = replace(views, photos=views.photos.masked_fill(sky[..., None], 170))
    near, far = (
        DepthMaps(views.cameras, truth.depth + depth * sky, torch.full_like(truth.depth, 0.4))
        for depth in (3, 1.5 * FARTHEST)
    )
    found = without_sky(Stereo(near, far), grey).fine.depth > FARTHEST
    assert found[sky].float().mean() > 0.9
    assert found[~sky].float().mean() < 0.02
    assert torch.equal(without_sky(Stereo(near, near), grey).fine.depth, near.depth)


def test_an_orbited_object_is_meshed_and_the_endless_floor_is_cut_off():
    """With the control: the priors fill three rooms' worth of floor, which takes over a minute."""
    room = object_on_a_plain()
    result = reconstruct(under_clouds(room), Settings(priors="none", refinement="none"))
    mesh, scene = result.mesh.to("cpu"), result.scene
    assert room.truth.depth.max() > 100
    assert scene.disks.positions.norm(dim=1).max() < 2 * FARTHEST
    assert len(scene.disks) < 500_000
    assert len(mesh.faces) < 4_000_000

    on_the_object = room.truth.cameras.unproject(room.truth.depth)[..., 2] > 0.03
    assert score_mesh(mesh, room.truth.where(on_the_object))["f_5cm"] > 0.7


def test_the_networks_get_all_of_the_near_floor_and_a_bounded_part_of_the_rest():
    """Exact depth to the horizon is the worst case. Their memory follows the floor's area."""
    room = object_on_a_plain()
    truth = room.truth
    seeds = Evidence(room.capture.views, truth, truth, room.capture.points).seeds[0]
    assert seeds.centres(VOXEL).sub(truth.cameras.centres.mean(0)).norm(dim=1).max() < 11
    maps = truth.thinned(160)
    points = maps.cameras.unproject(maps.depth)[(maps.depth > 0) & (maps.depth < 5)]
    assert (seeds.find(torch.floor(points / VOXEL)) >= 0).all()
