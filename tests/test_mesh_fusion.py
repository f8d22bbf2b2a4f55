import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.mesh import Mesh, cast_depth, extraction, fuse, fusion, score_mesh
from tests.twins.mesh import fuse_with_open3d
from tests.twins.shapes import box_depth, looking, nearest, plane_depth, sphere_depth

CENTRE = torch.tensor([0.03, -0.02, 0.01])


def sphere_maps():
    eyes = 1.2 * torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 3)
    cameras = looking(eyes, torch.zeros(8, 3), 160, 120, focal=250.0)
    return DepthMaps.certain(cameras, sphere_depth(cameras, CENTRE, 0.4))


def room_maps(turn=0.0):
    """A box and a ball in a room, from ten cameras that look across it."""
    angles = torch.arange(10) * torch.pi / 5 + turn
    ring = torch.stack([angles.cos(), angles.sin(), 0 * angles], dim=-1)
    eyes, targets = 0.8 * ring + torch.tensor([0, 0, 1.0]), torch.tensor([0, 0, 0.4]) - ring
    cameras = looking(eyes, targets, 160, 120, focal=110.0)
    depth = box_depth(cameras, [-1.21, -1.02, 0.003], [1.13, 1.07, 1.6])
    depth = nearest(depth, box_depth(cameras, [-0.5, -0.3, 0.0], [-0.11, 0.22, 0.45]))
    return DepthMaps.certain(cameras, nearest(depth, sphere_depth(cameras, [0.3, 0.1, 0.3], 0.2)))


def wall_maps(*distances):
    """One camera at the origin for each distance, looking along +x at a wall that far away."""
    cameras = looking(torch.zeros(len(distances), 3), [1.0, 0, 0], focal=100.0)
    return DepthMaps.certain(cameras, torch.tensor(distances)[:, None, None].repeat(1, 48, 64))


def area(mesh):
    return float(mesh.area_vectors().norm(dim=-1).sum())


def test_a_sphere_is_closed_round_and_faces_outwards():
    mesh = fuse(sphere_maps(), None)
    errors = ((mesh.vertices - CENTRE).norm(dim=-1) - 0.4).abs()
    assert errors.mean() < 0.003
    assert errors.max() < 0.015
    edges = set(map(tuple, mesh.faces[:, [0, 1, 1, 2, 2, 0]].view(-1, 2).tolist()))
    assert edges == {(b, a) for a, b in edges}
    volume = (mesh.area_vectors() * mesh.vertices[mesh.faces[:, 0]]).sum() / 3
    assert float(volume) == pytest.approx(4 / 3 * torch.pi * 0.4**3, rel=0.02)


def test_two_cameras_back_to_back_each_get_their_wall_and_its_colour(device):
    cameras = looking(torch.zeros(2, 3), [[1.0, 0, 0], [-1, 0, 0]], 16, 12, focal=20.0)
    depth = torch.tensor([1.03, 0.82])[:, None, None].repeat(1, 12, 16)
    paints = torch.tensor([[250, 20, 0], [0, 90, 200]], dtype=torch.uint8)
    photos = paints[:, None, None].expand(2, 6, 8, 3)
    mesh = fuse(DepthMaps.certain(cameras, depth).to(device), photos.to(device), 0.07)
    assert mesh.vertices.device.type == device.type
    mesh = mesh.to("cpu")
    behind = (mesh.vertices[:, 0] < 0).long()
    assert 0.2 < behind.float().mean() < 0.8
    walls = torch.tensor([1.03, -0.82])[behind]
    torch.testing.assert_close(mesh.vertices[:, 0], walls, atol=1e-3, rtol=0)
    torch.testing.assert_close(mesh.vertex_normals()[:, 0], -walls.sign())
    assert torch.equal(mesh.colours, paints[behind])


def test_colours_come_only_from_views_that_see_the_surface():
    cameras = looking([[1.0, 0, 0], [-1, 0, 0]], torch.zeros(2, 3), focal=100.0)
    maps = DepthMaps.certain(cameras, torch.full((2, 48, 64), 0.85))
    photos = torch.zeros(2, 48, 64, 3, dtype=torch.uint8)
    photos[0, :, 33:] = 255
    mesh = fuse(maps, photos)
    x, y, _ = mesh.vertices.T
    clear = y.abs() > 0.01
    assert torch.equal(mesh.colours[clear, 0], ((x > 0) & (y > 0))[clear].byte() * 255)


def test_agrees_with_open3d():
    maps = room_maps()
    theirs, ours = fuse_with_open3d(maps, 0.02), fuse(maps, None)
    depths = torch.stack([cast_depth(mesh, maps.cameras) for mesh in (ours, theirs)])
    assert (depths[0] - depths[1])[(depths > 0).all(0)].abs().median() < 0.001
    for first, second in ((ours, theirs), (theirs, ours)):
        assert np.quantile(cKDTree(first.vertices).query(second.vertices)[0], 0.98) < 0.02
    held_out = room_maps(turn=0.3)
    our_scores, their_scores = score_mesh(ours, held_out), score_mesh(theirs, held_out)
    assert our_scores["acc_2cm"] > their_scores["acc_2cm"] - 0.002 > 0.9
    assert our_scores["f_5cm"] > their_scores["f_5cm"] - 0.002


def test_a_floor_seen_at_a_grazing_angle_is_whole():
    cameras = looking([[0, 0, 0.7]], [[4, 1, 0.0]], 320, 240, focal=700.0)
    depth = plane_depth(cameras, F.normalize(torch.tensor([0.01, 0.03, 1]), dim=0), 0, far=6)
    cast = cast_depth(fuse(DepthMaps.certain(cameras, depth), None), cameras)
    far = ((depth > 4) & (depth < 5.5))[..., 10:-10]
    assert far.sum() > 5000
    assert ((cast - depth).abs() < 0.06)[..., 10:-10][far].all()


def test_nothing_joins_an_object_to_the_wall_behind_it():
    maps = wall_maps(1.2)
    maps.depth[:, 14:34, 22:42] = 1.0
    x = fuse(maps, None).vertices[:, 0]
    assert (x < 1.01).any()
    assert not ((x > 1.065) & (x < 1.135)).any()
    assert x.max() < 1.21


def test_a_board_seen_from_both_sides_stays_thin():
    eyes = [[x, y, 0.2] for x in (-1.5, 1.5) for y in (-0.4, 0.4)]
    cameras = looking(eyes, torch.zeros(4, 3), 120, 120, focal=200.0)
    depth = box_depth(cameras, [-0.013, -0.3, -0.3], [0.017, 0.3, 0.3])
    mesh = fuse(DepthMaps.certain(cameras, depth), None)
    middle = (mesh.vertices[:, 1:].abs() < 0.21).all(-1)
    x, front = mesh.vertices[middle, 0], mesh.vertex_normals()[middle, 0] > 0
    assert front.sum() == (~front).sum() == 21 * 21
    assert (x - torch.where(front, 0.017, -0.013)).abs().max() < 0.01


def test_confidence_weighs_the_views():
    maps = wall_maps(1.0, 1.04)
    maps.confidence[1] = 1 / 3
    assert (fuse(maps, None).vertices[:, 0] - 1.01).abs().max() < 1e-3


def test_views_that_see_through_a_surface_remove_it():
    assert fuse(wall_maps(1.0, 1.5, 1.5), None).vertices[:, 0].min() > 1.49


def test_small_floaters_go_and_larger_things_stay():
    maps = wall_maps(2.0)
    maps.depth[:, 4:10, 4:10] = 1.0
    maps.depth[:, 20:40, 30:50] = 1.4
    assert fuse(maps, None).vertices[:, 0].min() == pytest.approx(1.4, abs=1e-3)


def test_parts_are_those_that_scipy_finds(device):
    mesh = Mesh.grey(torch.randn(3000, 3), torch.randperm(9000)[:1500].view(-1, 3) % 2000)
    links = mesh.faces[:, :2].flatten().numpy(), mesh.faces[:, 1:].flatten().numpy()
    parts = connected_components(coo_matrix((np.ones(1000), links), (3000, 3000)))[1]
    parts, areas = parts[mesh.faces[:, 0]], mesh.area_vectors().norm(dim=-1).numpy()
    keep = torch.from_numpy((np.bincount(parts, areas)[parts] >= 9) & (areas > 0))
    assert 50 < keep.sum() < 480
    cleaned = mesh.to(device).without_floaters(9).to("cpu")
    assert torch.equal(cleaned.vertices[cleaned.faces], mesh.vertices[mesh.faces[keep]])
    assert len(cleaned.vertices) == len(mesh.faces[keep].unique())


def test_chunks_change_nothing(monkeypatch):
    whole = fuse(sphere_maps(), None)
    monkeypatch.setattr(fusion, "_AT_ONCE", 20_000)
    monkeypatch.setattr(extraction, "_BLOCKS_AT_ONCE", 100)
    chunked = fuse(sphere_maps(), None)
    assert torch.equal(chunked.vertices, whole.vertices)
    assert torch.equal(chunked.faces, whole.faces)


@pytest.mark.parametrize("depth", [0.0, -1.0, torch.nan, torch.inf, 1e9])
def test_depths_that_mean_nothing_make_no_surface(device, depth):
    photos = torch.zeros(1, 4, 4, 3, dtype=torch.uint8, device=device)
    assert fuse(wall_maps(depth).to(device), photos).is_empty


@pytest.mark.parametrize("depth", [torch.nan, torch.inf])
def test_a_map_that_is_not_finite_does_not_spoil_the_others(depth):
    maps = wall_maps(1.0, depth)
    maps.confidence[1] = 0.01
    assert area(fuse(maps, None)) == pytest.approx(area(fuse(maps[:1], None)), rel=0.01)


def test_voxels_that_cannot_work_are_refused(monkeypatch):
    with pytest.raises(QuickSplatError, match="positive length"):
        fuse(wall_maps(1.0), None, 0)
    monkeypatch.setattr(fusion, "_MOST_BLOCKS", 1000)
    with pytest.raises(QuickSplatError, match="Use larger ones"):
        fuse(wall_maps(1.0), None, 0.002)
