import torch

from quicksplat_ns.capture import DepthMaps, Points, Views
from quicksplat_ns.evidence.facts import COLOUR, FACTS, SEED_FACTS, VOXEL, Evidence
from tests.twins.shapes import looking, plane_depth


def wall_evidence(repeats=1, points=()):
    """A red wall at x = 2.01, seen by two cameras."""
    cameras = looking([[0.0, 0, 0], [0, 0.3, 0]] * repeats, [[2.0, 0, 0]])
    maps = DepthMaps.certain(cameras, plane_depth(cameras, (1, 0, 0), 2.01))
    photos = torch.tensor([255, 0, 0], dtype=torch.uint8).expand(len(cameras), 48, 64, 3)
    points = torch.tensor(points).view(-1, 3)
    return Evidence(Views(cameras, photos), maps, maps, Points(points, torch.zeros_like(points)))


PROBES = torch.tensor([[2.0, 0, 0], [1.0, 0, 0], [3.0, 0, 0], [-1.0, 0, 0]])


def test_facts_tell_surface_free_hidden_and_unseen_space_apart():
    facts = wall_evidence().facts(PROBES, VOXEL)
    assert facts.shape == (4, FACTS)
    assert facts.abs().max() < 3
    assert torch.equal(facts[:, :3] > 0, torch.eye(4, 3, dtype=torch.bool))
    assert torch.allclose(facts[0, COLOUR] + 0.5, torch.tensor([1.0, 0, 0]))


def test_facts_stop_changing_once_there_are_many_views():
    many, more = (wall_evidence(repeats).facts(PROBES, VOXEL) for repeats in (20, 200))
    assert torch.allclose(many, more, atol=0.01)


def test_seeds_hold_the_depths_and_the_points_but_not_a_stray_far_one():
    voxels, facts = wall_evidence(points=[[1.01, 0, 0], [1e9, 0, 0]]).seeds
    assert facts.shape == (len(voxels), SEED_FACTS)
    assert voxels.coordinates[:, 0].unique().tolist() == [25, 50]
    assert facts[:, -1].sum() == 1
