import math

import pytest
import torch

from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.mesh import Mesh, metrics, score_mesh
from tests.twins.shapes import looking


@pytest.fixture(autouse=True)
def fewer_samples(monkeypatch):
    monkeypatch.setattr(metrics, "SAMPLES", 100_000)


@pytest.fixture
def truth():
    """A wall at x = 2, seen for y and z within 1 of the axis."""
    cameras = looking([[0.0, 0, 0]], [[1.0, 0, 0]], 200, 200)
    cameras.intrinsics[0] = torch.tensor([200, 200, 100, 100])
    return DepthMaps.certain(cameras, torch.full((1, 200, 200), 2.0))


def walls(*spans):
    """A rectangle for each (x, lowest y, highest y)."""
    vertices = [[x, y, z] for x, *ys in spans for y in ys for z in (-1.2, 1.2)]
    faces = torch.tensor([[0, 1, 3], [0, 3, 2]]) + 4 * torch.arange(len(spans))[:, None, None]
    return Mesh.grey(torch.tensor(vertices).view(-1, 3), faces.view(-1, 3))


@pytest.mark.parametrize("offset", [0.0, -0.03, 0.07, 0.2])
def test_a_wall_at_a_known_offset(truth, offset):
    scores, error = score_mesh(walls((2 + offset, -1.2, 1.2)), truth), abs(offset)
    assert scores.pop("chamfer") == pytest.approx(error, abs=0.008)
    accuracies = {f"acc_{cm}cm": float(error < cm / 100) for cm in (2, 5, 10)}
    expected = {"abs_err": error, "coverage": 1, **accuracies, "f_5cm": float(error < 0.05)}
    assert scores == pytest.approx(expected, abs=1e-5)


def test_a_missing_half_costs_accuracy_and_recall_but_no_error(truth):
    scores = score_mesh(walls((2.0, 0, 1.2)), truth)
    assert [scores[name] for name in ("abs_err", "coverage", "acc_2cm")] == [0, 0.5, 0.5]
    recall = 1.05 / 2
    assert scores["f_5cm"] == pytest.approx(2 * recall / (1 + recall), abs=0.005)


@pytest.mark.parametrize(("behind", "precision"), [(0.2, 1 / (1 + 1.1**2)), (0.4, 1.0)])
def test_a_second_wall_counts_only_where_the_truth_can_judge_it(truth, behind, precision):
    mesh = walls((2.0, -1.2, 1.2), (2 + behind, -1.2, 1.2))
    scores = score_mesh(mesh, truth)
    assert scores["f_5cm"] == pytest.approx(2 * precision / (1 + precision), abs=0.005)
    assert score_mesh(mesh, truth) == scores


def test_given_points_replace_those_of_the_maps(device, truth, monkeypatch):
    monkeypatch.setattr(metrics, "SAMPLES", 5000)
    points = truth.cameras.unproject(truth.depth + 0.1)[0, ::4, ::4].flatten(0, 1)
    mesh = walls((2.0, -1.2, 1.2))
    scores = score_mesh(mesh.to(device), truth.to(device), points.to(device))
    assert (scores["acc_2cm"], scores["f_5cm"]) == (1, 0)


def test_an_empty_mesh_scores_zero(truth):
    scores = score_mesh(walls(), truth)
    assert scores["f_5cm"] == scores["coverage"] == scores["acc_10cm"] == 0
    assert math.isnan(scores["abs_err"])


def test_without_cameras_all_of_both_surfaces_counts():
    mesh, truth = walls((2.0, -1.2, 1.2), (5.0, -1.2, 1.2)), walls((2.0, -1.2, 1.2))
    assert metrics.score_surface(mesh, truth)["f_5cm"] == pytest.approx(2 / 3, abs=0.005)
    corners = Mesh.grey(mesh.vertices, mesh.faces[:0])
    assert metrics.score_surface(mesh, corners)["f_5cm"] < 0.01


def test_the_papers_depth_scores_count_holes_in_full_and_every_image_alike(truth):
    maps = truth[[0, 0, 0]]
    maps.depth[1, 50:] = maps.depth[2] = 0  # one with a quarter of the pixels, and one with none
    depth = torch.full_like(maps.depth, 2.03)
    depth[0, :100] = 0
    scores = metrics.paper_depth_scores(depth, maps)
    expected = {"abs_err": (1.015 + 0.03) / 2, "acc_2cm": 0, "acc_5cm": 0.75, "acc_10cm": 0.75}
    assert scores == pytest.approx({f"paper_{k}": v for k, v in expected.items()}, abs=1e-5)


def test_the_papers_chamfer_adds_both_ways_in_l1_within_the_box(monkeypatch):
    monkeypatch.setattr(metrics, "PAPER_SAMPLES", 2000)
    speck = torch.eye(3) / 1000

    def specks(*places):
        vertices = torch.cat([speck + torch.tensor(place) for place in places])
        return Mesh.grey(vertices, torch.arange(len(vertices)).view(-1, 3))

    truth = specks((0, 0, 0), (1, 1, 1))
    mesh = specks((0.03, -0.04, 0.05), (1.04, 1.03, 0.95), (1.15, 0.5, 0.5))
    assert metrics.paper_chamfer(mesh, truth) == pytest.approx(2 * 0.12, abs=0.003)
