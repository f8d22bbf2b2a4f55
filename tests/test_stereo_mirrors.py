"""A box of 4 x 4 x 2.6 with a hole in its wall x = 2, and depths in closed form."""

import pytest
import torch
from scipy.spatial.transform import Rotation

from quicksplat_ns import backend
from quicksplat_ns.capture import Cameras, DepthMaps, Similarity
from quicksplat_ns.rooms.paths import LEVEL_CAMERA
from quicksplat_ns.stereo import Stereo, without_mirrors
from quicksplat_ns.stereo.walls import Planes

LOW, HIGH = torch.tensor([-2.0, -2, 0]), torch.tensor([2.0, 2, 2.6])


def cameras_round_the_room(count=16):
    yaws = torch.arange(count) * (2 * torch.pi / count)
    turns = Rotation.from_euler("z", yaws[:, None].numpy()).as_matrix() @ LEVEL_CAMERA
    centres = torch.stack([-0.8 * yaws.cos(), -0.8 * yaws.sin(), 1.3 + 0 * yaws], dim=1)
    lenses = torch.tensor([50.0, 50, 32, 32]).repeat(count, 1)
    return Cameras.from_poses(torch.from_numpy(turns).float(), centres, lenses, 64, 64)


def seen(sill, beyond, middle=0, views=16):
    """The room's own depths, and those with a hole that shows a wall at x = beyond."""
    cameras = cameras_round_the_room(views)
    origins = cameras.centres[:, None, None]
    rays = cameras.rays() @ cameras.world_to_camera[:, None, :, :3]

    def to_walls(high):
        return ((torch.where(rays > 0, high, LOW) - origins) / rays).abs().amin(-1)

    closed = to_walls(HIGH)
    x, y, z = cameras.unproject(closed).unbind(-1)
    hole = (x > 1.999) & ((y - middle).abs() < 0.5) & (z > sill) & (z < 2)
    through = to_walls(torch.tensor([beyond, 2, 2.6])).where(hole, closed)
    return DepthMaps.certain(cameras, closed), DepthMaps.certain(cameras, through)


def photos_of(maps, mirrored):
    """Stripes, which behind the wall are those of the room's reflection, or others."""
    x, y, z = maps.cameras.unproject(maps.depth).unbind(-1)
    if not mirrored:
        y, z = torch.where(x > 2.01, z, y), torch.where(x > 2.01, y, z)
    return (128 + 100 * torch.stack([2 - (x - 2).abs(), 4 * y, 4 * z], dim=-1).sin()).byte()


def glazed(maps, mirrored=True, fine=None):
    device = backend.default_device()
    stereo = Stereo(maps if fine is None else fine, maps).to(device)
    return without_mirrors(stereo, photos_of(maps, mirrored).to(device)).to("cpu")


def test_the_planes_of_a_box_are_its_six_sides():
    found = Planes.of(seen(0.5, 6)[0])
    planes = torch.cat([found.normals, found.offsets[:, None]], dim=1)
    inward = torch.cat([torch.eye(3), -torch.eye(3)])
    sides = torch.cat([inward, torch.cat([LOW, -HIGH])[:, None]], dim=1)
    assert torch.cdist(sides, planes[:6]).amin(1).max() < 0.03


def test_a_mirror_gets_the_depth_of_its_glass():
    closed, reflected = seen(sill=0.5, beyond=6)  # as far behind the glass as the room is deep
    assert (reflected.depth - closed.depth).max() > 3
    after = glazed(reflected)
    assert (after.fine.depth - closed.depth).abs().max() < 0.04
    assert torch.equal(after.coarse.depth, after.fine.depth)


@pytest.mark.parametrize("mirrored", [True, False])
def test_where_the_sill_is_hidden_the_colours_tell_a_mirror_from_a_twin_room(mirrored):
    closed, through = seen(sill=0.5, beyond=6)
    x, _, z = closed.cameras.unproject(closed.depth).unbind(-1)
    shown = (x < 1.999) | ((z > 0.9) & (z < 1.8))
    expected = (closed if mirrored else through).where(shown)
    assert (glazed(through.where(shown), mirrored).fine.depth - expected.depth).abs().max() < 0.04


def test_a_mirror_in_a_corner_is_found_though_the_side_wall_runs_on_into_it():
    closed, reflected = seen(sill=0.5, beyond=6, middle=1.5)
    assert (reflected.depth - closed.depth).max() > 1
    assert (glazed(reflected).fine.depth - closed.depth).abs().max() < 0.3


@pytest.mark.parametrize("middle", [0, 1.5])
@pytest.mark.parametrize(("sill", "beyond"), [(0, 6), (0, 3.5), (0.9, 3.5), (0.9, 2.35)])
def test_doorways_hatches_and_niches_stay_open(sill, beyond, middle):
    """The first leads to a room of the very same shape."""
    _, through = seen(sill, beyond, middle)
    mirrored = middle == 0  # in a corner, little but the side wall shows, so its paint must differ
    assert torch.equal(glazed(through, mirrored).fine.depth, through.depth)


def test_a_mirror_is_closed_and_the_doorway_a_hand_from_it_is_not():
    closed, reflected = seen(sill=0.5, beyond=6, middle=-0.62, views=48)
    _, doorway = seen(sill=0, beyond=3.5, middle=0.62, views=48)
    both = DepthMaps.certain(closed.cameras, reflected.depth.maximum(doorway.depth))
    assert (glazed(both).fine.depth - doorway.depth).abs().max() < 0.04


def test_a_doorway_upstairs_stays_open_though_it_is_far_above_the_lowest_floor():
    closed, doorway = seen(sill=0, beyond=6)
    below = closed.moved(Similarity.of(shift=[0, 0, -3]))
    poses = torch.cat([below.cameras.world_to_camera, doorway.cameras.world_to_camera])
    cameras = Cameras(poses, closed.cameras.intrinsics.repeat(2, 1), 64, 64)
    house = DepthMaps.certain(cameras, torch.cat([below.depth, doorway.depth]))
    assert torch.equal(glazed(house).fine.depth, house.depth)


def test_a_mirror_that_the_network_closed_is_closed_in_the_coarse_maps_too():
    closed, reflected = seen(sill=0.5, beyond=6)
    after = glazed(reflected, fine=closed)
    assert (after.coarse.depth - closed.depth).abs().max() < 0.04


def test_a_glossy_door_that_the_network_placed_keeps_its_recess():
    (_, door), (_, reflected) = seen(sill=0.5, beyond=2.06), seen(sill=0.5, beyond=6)
    after = glazed(reflected, fine=door)
    assert (after.coarse.depth - door.depth).abs().max() < 0.15
    assert torch.equal(after.fine.depth, door.depth)


@pytest.mark.parametrize("framed", [True, False])
def test_a_hole_whose_reflection_no_photo_shows_is_closed_only_if_wall_is_seen_round_it(framed):
    closed, through = seen(sill=0.5, beyond=6)
    x, y, z = closed.cameras.unproject(closed.depth).unbind(-1)
    on_wall, in_hole = x > 1.999, (y.abs() < 0.5) & (z > 0.5) & (z < 2)
    beside = on_wall & (y.abs() > 0.5)
    shown = ((on_wall if framed else beside) & ~in_hole) | (z < 0.01) & (x > 1)
    shown |= through.cameras.unproject(through.depth)[..., 0] > 5.99
    expected = (closed if framed else through).where(shown)
    assert (glazed(through.where(shown)).fine.depth - expected.depth).abs().max() < 0.04
