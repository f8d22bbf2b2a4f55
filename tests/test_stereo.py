from dataclasses import replace

import pytest
import torch

from quicksplat_ns.capture import Cameras, DepthMaps, Points, Similarity, Views
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.stereo import correct_poses, estimate_depth, typical_depth, with_user_depth
from quicksplat_ns.stereo.neighbours import choose_neighbours
from tests.stereo_scenes import NO_POINTS, box_depth, box_views, turns


@pytest.fixture(scope="module")
def views():
    return box_views(10, 128, 96)


@pytest.fixture(scope="module")
def stereo(views):
    return estimate_depth(views, NO_POINTS)


def errors(maps):
    return (maps.depth / box_depth(maps.cameras) - 1).abs()


def box_points(views):
    cameras = views.cameras.resized(16, 12)
    positions = cameras.unproject(box_depth(cameras)).reshape(-1, 3)
    return Points(positions, torch.zeros_like(positions))


def test_sure_depth_is_right_and_covers_the_box(stereo):
    for maps in (stereo.fine, stereo.coarse):
        sure = maps.confidence > 0.5
        assert sure.float().mean() > 0.7
        assert errors(maps)[sure].median() < 0.004
        assert (errors(maps)[sure] < 0.02).float().mean() > 0.9
        assert errors(maps)[~sure].median() > 3 * errors(maps)[sure].median()


def test_a_cpu_gives_the_same_depth_twice(views, stereo):
    assert torch.equal(estimate_depth(views, NO_POINTS).fine.depth, stereo.fine.depth)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="too slow in Triton's interpreter")
def test_a_gpu_agrees_with_the_cpu(views, stereo):
    on_gpu = views.to("cuda"), NO_POINTS.to("cuda")
    fine = estimate_depth(*on_gpu).to("cpu").fine
    gap = (fine.depth / stereo.fine.depth - 1).abs()[stereo.fine.confidence > 0.5]
    assert (gap < 0.005).float().mean() > 0.95
    centres = correct_poses(*on_gpu).centres.cpu()
    torch.testing.assert_close(centres, correct_poses(views, NO_POINTS).centres, atol=1e-3, rtol=0)


def test_masked_pixels_count_for_nothing(views):
    masks = torch.ones(views.photos.shape[:3], dtype=torch.bool)
    masks[::2, 30:60, 40:80] = False
    masks[3] = False
    noise = torch.randint_like(views.photos, 255)
    clean = replace(views, masks=masks)
    spoilt = replace(clean, photos=torch.where(masks[..., None], views.photos, noise))
    fine = estimate_depth(spoilt, NO_POINTS).fine
    assert torch.equal(fine.depth, estimate_depth(clean, NO_POINTS).fine.depth)
    assert fine.depth[::2, 15:30, 20:40].max() == fine.confidence[3].max() == 0
    assert errors(fine)[fine.confidence > 0.5].median() < 0.005
    assert distance(correct_poses(spoilt, NO_POINTS), views.cameras) < 0.002


def test_what_moves_leaves_no_false_surface(views):
    photos = views.photos.clone()
    figure = torch.randint(255, (20, 12, 1)).repeat_interleave(2, 0).repeat_interleave(2, 1)
    for view, left in ((1, 20), (2, 50), (3, 80)):
        photos[view, 30:70, left : left + 24] = figure
    fine = estimate_depth(replace(views, photos=photos), NO_POINTS).fine
    assert ((errors(fine) > 0.05) & (fine.confidence > 0.5))[
        1:4, 15:35, 10:52
    ].float().mean() < 0.01


@pytest.mark.parametrize(("count", "width", "height"), [(2, 64, 48), (3, 47, 65)])
def test_few_small_photos_give_depth(count, width, height):
    views = box_views(count, width, height)
    fine = estimate_depth(replace(views, cameras=correct_poses(views, NO_POINTS)), NO_POINTS).fine
    assert errors(fine)[fine.confidence > 0.5].median() < 0.02


def test_blank_photos_give_no_sure_depth_and_move_no_camera(views):
    blank = replace(views, photos=torch.full_like(views.photos, 200))
    fine = estimate_depth(blank, NO_POINTS).fine
    assert fine.depth.isfinite().all()
    assert (fine.confidence > 0.5).float().mean() < 0.01
    assert distance(correct_poses(blank, NO_POINTS), views.cameras) < 1e-6


def test_neighbours_overlap_and_stand_apart():
    centres = torch.tensor([[0, 0, 0], [0, 0, 0], [0.03, 0, 0], [0.35, 0, 0], [-0.35, 0, 0]])
    rotations = turns(torch.tensor([[0, 0, 0.0]] * 4 + [[0, torch.pi, 0]]))
    lenses = torch.tensor([50.0, 50, 32, 24]).expand(5, 4)
    cameras = Cameras.from_poses(rotations, centres, lenses, 64, 48)
    neighbours = choose_neighbours(cameras, torch.full((5, 1, 1), 0.4), 4)
    assert neighbours.index[0][neighbours.usable[0]].tolist() == [3, 2]


def distance(cameras, others):
    """How far apart they put what they see, on average."""
    points = [
        each.resized(8, 6).unproject(box_depth(others.resized(8, 6))) for each in (cameras, others)
    ]
    return (points[0] - points[1]).norm(dim=-1).mean()


def test_noisy_poses_are_mended():
    views = box_views(12, 192, 144)
    true = views.cameras
    turn, shift = 0.008 * torch.randn(12, 3), 0.015 * torch.randn(12, 3)
    # An error that all cameras share is a change of frame, which no photo can reveal.
    rotations, centres = (
        turns(turn - turn.mean(0)) @ true.rotations,
        true.centres + shift - shift.mean(0),
    )
    noisy = Cameras.from_poses(rotations, centres, true.intrinsics, 192, 144)
    mended = correct_poses(replace(views, cameras=noisy), NO_POINTS)
    assert distance(mended, true) < 0.25 * distance(noisy, true)


def test_exact_poses_stay(views):
    assert distance(correct_poses(views, NO_POINTS), views.cameras) < 0.002


@pytest.mark.parametrize("scale", [0.001, 1000])
@pytest.mark.parametrize("with_points", [True, False])
def test_typical_depth_follows_any_scale(views, scale, with_points):
    points = box_points(views) if with_points else NO_POINTS
    scaled = replace(views, cameras=views.cameras.moved(Similarity.of(scale=scale)))
    depth = typical_depth(scaled, replace(points, positions=points.positions * scale)) / scale
    assert depth == pytest.approx(typical_depth(views, points), rel=0.01)
    assert depth == pytest.approx(float(box_depth(views.cameras).median()), rel=0.1)


@pytest.mark.parametrize("with_points", [True, False])
def test_photos_from_one_place_are_refused(views, with_points):
    centres = torch.tensor([0.3, 0.1, 0.2]).expand(len(views), 3)
    cameras = Cameras.from_poses(
        views.cameras.rotations, centres, views.cameras.intrinsics, 128, 96
    )
    with pytest.raises(QuickSplatError, match="one place"):
        typical_depth(Views(cameras, views.photos), box_points(views) if with_points else NO_POINTS)


def users(views, change):
    cameras = views.cameras.resized(100, 75)
    depth = change(box_depth(cameras))
    depth[5:] = 0
    return DepthMaps.certain(cameras, depth)


@pytest.mark.parametrize(("scale", "result"), [(1.02, 1.02), (1000, 1), (0.5, 1)])
def test_a_sensor_keeps_its_scale_only_if_that_is_about_right(views, stereo, scale, result):
    fine = with_user_depth(stereo, users(views, lambda depth: depth * scale)).fine
    assert (fine.depth / box_depth(fine.cameras) / result - 1)[:5].abs().quantile(0.98) < 0.005
    assert fine.confidence[:5].min() == 1
    assert (fine.confidence[5:] > 0.5).float().mean() < 0.1


def test_a_networks_depth_is_fitted_view_by_view(views, stereo):
    scales, shifts = 0.5 + torch.rand(10, 1, 1), torch.rand(10, 1, 1)
    fine = with_user_depth(stereo, users(views, lambda depth: depth * scales + shifts)).fine
    filled = stereo.fine.confidence[:5] < 0.5
    assert fine.confidence[:5].min() > 0.5
    assert errors(fine)[:5][filled].quantile(0.9) < 0.02


def test_empty_user_depth_changes_nothing(views, stereo):
    fine = with_user_depth(stereo, users(views, torch.zeros_like)).fine
    torch.testing.assert_close(fine.depth, stereo.fine.depth)
    torch.testing.assert_close(fine.confidence, stereo.fine.confidence)
