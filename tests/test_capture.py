import math

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from quicksplat_ns.capture import Cameras, DepthMaps, Similarity, Views, frames
from quicksplat_ns.rooms import generate_room
from tests.twins.shapes import box_depth, looking, plane_depth

MOVE = Similarity.of(Rotation.from_euler("xyz", [70, -25, 140], True).as_matrix(), 3.0, np.ones(3))


def box_room():
    """Seen by cameras that all look down and to one side, so that their up is far off."""
    angles = torch.linspace(0.2, 2.4, 12)
    eyes = torch.stack([0.3 * angles, 0.2 * angles.sin(), 1.5 + 0 * angles], dim=1)
    ahead = torch.stack([angles.cos(), angles.sin(), 0 * angles - 0.35], dim=1)
    cameras = looking(eyes, eyes + ahead, 120, 90, 90.0)
    return DepthMaps.certain(cameras, box_depth(cameras, (-2.0, -2, 0), (3.0, 2.5, 2.6)))


def points_of(maps):
    return maps.cameras.unproject(maps.depth)


def test_projection_undoes_unprojection():
    maps = box_room()
    pixels, depth = maps.cameras.project(points_of(maps).flatten(1, 2))
    assert torch.allclose(depth.view_as(maps.depth), maps.depth, atol=1e-4)
    assert torch.allclose(pixels[:, 121], torch.tensor([1.5, 1.5]), atol=1e-3)


def test_moved_maps_see_the_moved_surface():
    maps = box_room()
    assert torch.allclose(points_of(maps.moved(MOVE)), MOVE.apply(points_of(maps)), atol=1e-4)


@pytest.mark.parametrize("side", [120, 60, 40, 17])
def test_thinned_and_resampled_depths_stay_on_their_rays(side):
    cameras = looking([[0.0, 0, 0]], [[1.0, 0.1, 0]], 120, 90, 200.0)
    normal = torch.tensor([0.9, 0.3, 0.2])
    maps = DepthMaps.certain(cameras, plane_depth(cameras, normal, 2.0))
    for smaller in (maps.thinned(side), maps.resampled(side, side // 2)):
        assert (points_of(smaller) @ normal - 2).abs().max() < 1e-4


def test_resampling_invents_no_depth_across_an_edge():
    cameras = looking([[0.0, 0, 0]], [[1.0, 0, 0]], 9, 4)
    depth = torch.tensor([1.0, 1, 1, 3, 3, 3, 0, 0, 0]).expand(1, 4, 9)
    values = DepthMaps.certain(cameras, depth).resampled(20, 4).depth.round(decimals=4)
    assert values.unique().tolist() == [0, 1, 3]


def test_shrinking_keeps_masked_pixels_out():
    photos = torch.full((1, 48, 64, 3), 100, dtype=torch.uint8)
    photos[:, :, 40:] = 255
    views = Views(looking([[0.0, 0, 0]], [[1.0, 0, 0]]), photos, photos[..., 0] == 100)
    small = views.shrunk_to(24 * 32)
    assert small.photos[small.masks].unique().tolist() == [100]
    assert small.masks.float().mean() > 0.55


def test_spread_cameras_are_distinct_and_cover_a_turn_on_the_spot():
    angles = torch.cat([torch.zeros(20), torch.tensor([2.0, 4.0])])
    ahead = torch.stack([angles.cos(), angles.sin(), 0 * angles], dim=1)
    cameras = looking(torch.zeros(22, 3), ahead)
    assert cameras.spread(3) == [0, 20, 21]
    assert len(set(cameras.spread(10))) == 10


def test_levelling_finds_up_and_the_walls_from_noisy_depth():
    maps = box_room()
    noisy = DepthMaps.certain(maps.cameras, maps.depth * (1 + 0.005 * torch.randn_like(maps.depth)))
    rotation = (frames.levelled(noisy.moved(MOVE)) @ MOVE).rotation
    assert rotation[2, 2] > math.cos(math.radians(0.3))
    assert np.abs(rotation[0]).max() > math.cos(math.radians(0.3))


def test_levelling_is_not_misled_by_cameras_that_all_look_steeply_down_at_a_desk():
    eyes = torch.tensor([[0.0, y, 1.0] for y in (-0.2, 0.0, 0.2)])
    cameras = looking(eyes, eyes + torch.tensor([1.0, 0, -1.1]), 120, 90, 90.0)
    maps = DepthMaps.certain(cameras, box_depth(cameras, (-2.0, -5, 0), (1.2, 5.0, 2.6)))
    assert (frames.levelled(maps.moved(MOVE)) @ MOVE).rotation[2, 2] > math.cos(math.radians(0.3))


@pytest.mark.parametrize(("quarters", "path"), [(1, "tour"), (3, "tour"), (2, "walk"), (2, "scan")])
def test_levelling_finds_up_in_photos_that_are_stored_turned(quarters, path):
    maps = generate_room(1, views=12, width=48, height=48, path=path).truth
    turn = torch.tensor([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]]).matrix_power(quarters)
    lens = maps.cameras.intrinsics.clone()
    lens[:, 2:] = 24
    cameras = Cameras(turn @ maps.cameras.world_to_camera, lens, 48, 48)
    turned = DepthMaps.certain(cameras, maps.depth.rot90(quarters, (1, 2)))
    assert (frames.levelled(turned.moved(MOVE)) @ MOVE).rotation[2, 2] > math.cos(math.radians(2))


def test_level_photos_of_more_ceiling_than_floor_stay_the_right_way_up():
    angles = torch.linspace(0, 6, 12)
    eyes = torch.stack([0.1 * angles, 0 * angles, 1.5 + 0 * angles], dim=1)
    ahead = torch.stack([angles.cos(), angles.sin(), 0 * angles + 0.05], dim=1)
    cameras = looking(eyes, eyes + ahead, 120, 90, 60.0)
    maps = DepthMaps.certain(cameras, box_depth(cameras, (-2.0, -2, 0), (3.0, 2.5, 2.6)))
    heights = points_of(maps)[..., 2]
    assert (heights > 2.59).sum() > 2 * (heights < 0.01).sum() > 0
    assert (frames.levelled(maps.moved(MOVE)) @ MOVE).rotation[2, 2] > math.cos(math.radians(2))


def test_levelling_without_depth_follows_the_cameras():
    cameras = looking([[0.0, 0, 1], [1, 0, 1]], [[0.0, 1, 1], [2, 0, 1]]).moved(MOVE)
    rotation = (frames.levelled(DepthMaps.unknown(cameras)) @ MOVE).rotation
    assert rotation[2, 2] == pytest.approx(1, abs=1e-5)
