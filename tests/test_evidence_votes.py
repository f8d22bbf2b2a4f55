from dataclasses import fields, replace

import pytest
import torch
import torch.nn.functional as F

from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.evidence import Votes, ask
from tests.twins import evidence as twin
from tests.twins.shapes import looking, plane_depth


def noise(views=5):
    cameras = looking(torch.randn(views, 3), 0.3 * torch.randn(views, 3), 20, 14, focal=12.0)
    cameras.intrinsics.mul_(1 + 0.2 * torch.rand(views, 4))
    known = torch.rand(views, 14, 20) > 0.2
    maps = DepthMaps(cameras, 3 * torch.rand(known.shape) * known, torch.rand(known.shape) * known)
    return maps, torch.randint(256, (views, 23, 31, 3), dtype=torch.uint8)


def assert_same(actual, expected):
    for field in fields(Votes):
        ours, theirs = (getattr(votes, field.name).cpu() for votes in (actual, expected))
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4, msg=field.name)


def test_agrees_with_the_twin(device):
    maps, photos = noise()
    # Tight clusters, so that whole blocks fall outside some views and straddle the edges of others.
    points = (torch.randn(8, 1, 3) + 0.2 * torch.randn(8, 125, 3)).flatten(0, 1)
    expected = twin.ask(points, maps, 0.4, photos)
    assert min(expected.free.sum(), expected.hidden.sum(), expected.near.sum()) > 20
    strided = points.T.contiguous().T.to(device).requires_grad_()
    assert_same(ask(strided, maps.to(device), 0.4, photos.to(device)), expected)


def test_views_vote_only_within_their_depth_limits(device):
    """More views than a block of threads, of which most see none of a cluster."""
    maps, photos = noise(140)
    points = torch.tensor([2.0, 0, 0]) + 0.1 * torch.randn(100, 3)
    unlimited = twin.ask(points, maps, 0.4, photos)
    maps = replace(maps, cameras=replace(maps.cameras, far=3 * torch.rand(140)))
    expected = twin.ask(points, maps, 0.4, photos)
    assert 100 < expected.seen.sum() < unlimited.seen.sum() / 2
    assert_same(ask(points.to(device), maps.to(device), 0.4, photos.to(device)), expected)


def test_votes_of_two_sets_of_views_add_up(device):
    maps, photos = (x.to(device) for x in noise())
    points = torch.randn(100, 3).to(device)
    parts = ask(points, maps[:1], 0.4, photos[:1]) + ask(points, maps[1:], 0.4, photos[1:])
    assert_same(parts, ask(points, maps, 0.4, photos))


def test_points_on_a_ray_through_a_tilted_plane(device):
    cameras = looking([[0.2, -2, 0.5], [0, -2, 0]], [[0.0, 0, 0], [0, -3, 0]])
    depth = plane_depth(cameras, [0.3, 1, -0.4], 0.1)
    maps = DepthMaps(cameras, depth, 0.5 * (depth > 0)).to(device)
    photos = torch.zeros(2, 96, 128, 3, dtype=torch.uint8)
    photos[0, 20:22, 80:82] = torch.tensor([255, 51, 0], dtype=torch.uint8)
    ray = cameras.rotations[0] @ cameras.rays()[0, 10, 40]
    gaps = torch.tensor([0.3, 0.05, -0.08, -0.3])
    points = cameras.centres[0] + (depth[0, 10, 40] - gaps)[:, None] * ray

    w = torch.tensor([0.01, 0.51, 0.51, 0.01])
    expected = Votes(
        seen=torch.ones(4),
        free=torch.tensor([0.5, 0, 0, 0]),
        hidden=torch.tensor([0, 0, 0, 0.5]),
        near=torch.tensor([0, 0.5, 0.5, 0]),
        gap=torch.tensor([0, 0.25, -0.4, 0]),
        gap_squared=torch.tensor([0, 0.125, 0.32, 0]),
        direction=-w[:, None] * F.normalize(ray, dim=0),
        colour_weight=w,
        colour=w[:, None] * torch.tensor([1, 0.2, 0]),
        colour_squared=w * 1.04,
    )
    assert_same(ask(points.to(device), maps, 0.1, photos.to(device)), expected)


def test_without_photos_only_the_colours_are_missing(device):
    maps, photos = noise()
    points = torch.randn(100, 3)
    expected = twin.ask(points, maps, 0.4, photos)
    votes = ask(points.to(device), maps.to(device), 0.4)
    torch.testing.assert_close(votes.weight.cpu(), expected.colour_weight)
    for sums in (expected.colour_weight, expected.colour, expected.colour_squared):
        sums.zero_()
    assert_same(votes, expected)


def test_no_points_and_no_views(device):
    maps, _ = noise()
    assert ask(torch.zeros(0, 3, device=device), maps.to(device), 0.1).colour.shape == (0, 3)
    assert not ask(torch.ones(3, 3, device=device), maps[:0].to(device), 0.1).seen.any()


def test_each_map_needs_its_photo():
    maps, photos = noise()
    with pytest.raises(ValueError, match="4 photos for 5"):
        ask(torch.zeros(1, 3), maps, 0.1, photos[:4])
