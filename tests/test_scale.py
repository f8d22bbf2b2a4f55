"""What large captures do differently, on small ones with the limits lowered."""

from dataclasses import replace

import pytest
import torch

from quicksplat_ns.capture import Cameras, DepthMaps, Points, Similarity, Views
from quicksplat_ns.evidence import facts
from quicksplat_ns.evidence.extent import short_sighted
from quicksplat_ns.evidence.facts import FACTS, Evidence
from quicksplat_ns.priors import gradient, load_priors
from quicksplat_ns.priors.scaffold import LATENT, Scaffold
from quicksplat_ns.scene import Scene
from quicksplat_ns.sparse import Voxels
from quicksplat_ns.sparse.unet import DenseBottleneck, Level
from quicksplat_ns.stereo import correct_poses, estimate_depth, groups, typical_depth
from quicksplat_ns.stereo.neighbours import choose_neighbours
from tests.stereo_scenes import NO_POINTS, box_cameras, box_depth, box_views
from tests.test_evidence_facts import wall_evidence
from tests.test_render import scattered

ASIDE = 6.0, 0, 0


def in_a_row(views, rooms, step):
    """Copies of a room, each a step [3] from the last, with their photos interleaved."""
    rows = torch.arange(len(views)).repeat_interleave(rooms)
    cameras = views.cameras[rows]
    shifts = torch.arange(rooms).repeat(len(views))[:, None] * torch.tensor(step)
    lenses = cameras.intrinsics, cameras.width, cameras.height
    moved = Cameras.from_poses(cameras.rotations, cameras.centres + shifts, *lenses)
    return Views(moved, views.photos[rows]), box_depth(cameras)


def test_groups_are_bounded_and_give_each_view_its_own_result(monkeypatch):
    monkeypatch.setattr(groups, "AT_ONCE", 32)
    cameras, sizes = in_a_row(box_views(20, 16, 16), 5, ASIDE)[0].cameras, []

    def work(rows):
        sizes.append(len(rows))
        return (rows,)

    assert groups.in_groups(cameras, work)[0].tolist() == list(range(100))
    assert max(sizes) <= 32
    assert sum(sizes) <= 134
    neighbours = choose_neighbours(cameras, torch.full((100, 1, 1), 0.4), 3)
    assert neighbours.usable.all()
    assert (neighbours.index % 5 == torch.arange(100)[:, None] % 5).all()


def test_rooms_matched_in_groups_get_their_depth_and_keep_their_poses(monkeypatch):
    monkeypatch.setattr(groups, "AT_ONCE", 12)
    views, truth = in_a_row(box_views(8, 96, 72), 2, ASIDE)
    fine = estimate_depth(views, NO_POINTS).fine
    errors = (fine.depth / torch.nn.functional.avg_pool2d(truth, 2) - 1).abs()
    assert errors.flatten(1).median(1).values.max() < 0.01
    assert (correct_poses(views, NO_POINTS).centres - views.cameras.centres).abs().max() < 0.01


def test_points_behind_a_plain_wall_do_not_set_the_unit():
    views, truth = in_a_row(box_views(6, 96, 72), 2, (0, 0, 30.0))
    first = views.cameras[::2].resized(16, 12)
    behind = first.unproject(2 * box_depth(first)).reshape(-1, 3)
    depth = typical_depth(views, Points(behind, behind))
    assert depth == pytest.approx(float(truth.median()), rel=0.15)


def test_only_in_a_building_do_views_stop_at_the_wall_that_they_face():
    def evidence_of(rooms):
        views, truth = in_a_row(box_views(4, 32, 24), rooms, (0, 0, 6.0))
        maps = DepthMaps.certain(views.cameras, truth)
        return Evidence(views, maps, maps, NO_POINTS)

    room, building = evidence_of(1), evidence_of(4)
    assert short_sighted(room) is room
    wall = torch.tensor([[0.1, 0.1, 2.79]])
    last_wall, alone = wall + torch.tensor([0, 0, 18]), room.facts(wall, 0.04)
    assert (building.facts(last_wall, 0.04) - alone).abs().max() > 0.5
    torch.testing.assert_close(
        short_sighted(building).facts(last_wall, 0.04), alone, atol=2e-3, rtol=0
    )


def test_working_a_part_at_a_time_changes_nothing(monkeypatch):
    priors = load_priors("shipped", "cpu")

    def results():
        evidence = wall_evidence(3, points=[[1.01, 0, 0]])
        voxels, known = evidence.seeds
        latents = torch.randn(len(voxels), LATENT, generator=torch.Generator().manual_seed(0))
        pull = gradient.photo_gradient(priors.decoder, Scaffold(voxels, latents), evidence.views)
        return voxels.keys, known, voxels.neighbours, pull

    whole = results()
    monkeypatch.setattr(facts, "_MAPS_AT_ONCE", 4)
    monkeypatch.setattr(facts, "_POINTS_AT_ONCE", 300)
    monkeypatch.setattr(gradient, "_VOXELS_A_CALL", 300)
    monkeypatch.setattr("quicksplat_ns.sparse.voxels._KEYS_AT_ONCE", 300)
    assert len(whole[0]) > 600
    torch.testing.assert_close(results(), whole, atol=1e-3, rtol=0)


def test_a_saved_scene_keeps_its_depth_limits():
    cameras = replace(box_cameras(2, 16, 12), far=torch.tensor([3.0, 5.0]))
    scene = Scene(
        scattered(1), torch.ones(1), torch.ones(1, 3), cameras, torch.ones(2, 3), Similarity()
    )
    assert Scene.from_state(scene.state()).corrected(cameras).far.tolist() == [3, 5]


def test_the_bottleneck_grows_with_a_corridor_and_not_with_its_bounding_box():
    def cells(length):
        along = torch.arange(length)[:, None] * torch.tensor([1, 1, 0])  # diagonal to the grid
        voxels = Voxels.gather(torch.cat([along, torch.tensor([[0, 9000, 9000]])]))[0]
        level = Level(voxels, torch.zeros(len(voxels), 16))
        bottleneck = DenseBottleneck(FACTS, [16, 16], 1)
        return len(bottleneck(level, 16, lambda some, _: torch.zeros(len(some), FACTS)).voxels)

    assert cells(500) < 10 * cells(50)
