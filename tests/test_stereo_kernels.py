from dataclasses import replace

import pytest
import torch

from quicksplat_ns.stereo import matching
from quicksplat_ns.stereo.agreement import gather_votes
from quicksplat_ns.stereo.matching import Level, aggregate, costs_of, lowest
from quicksplat_ns.stereo.neighbours import Neighbours
from quicksplat_ns.stereo.planes import fit_planes, spread
from tests.stereo_scenes import box_cameras, box_depth, box_views
from tests.twins import stereo as twin


def all_others(count, device="cpu"):
    index = (torch.arange(count)[:, None] + torch.arange(1, count)) % count
    usable = torch.ones_like(index, dtype=torch.bool)
    usable[1, 2] = False
    return Neighbours(index.to(device), usable.to(device))


def all_costs(*arguments):
    return torch.cat([costs for _, costs in costs_of(*arguments)]).cpu()


def test_costs_equal_their_twin(device, monkeypatch):
    monkeypatch.setitem(matching.COSTS_AT_ONCE, device.type, 2000)
    views = box_views(5, 46, 26)
    masks = torch.ones(5, 26, 46, dtype=torch.bool)
    masks[::2, 8:12, 20:25] = False
    views = replace(views, masks=masks)
    base = 1 / box_depth(views.cameras)
    planes = torch.randn(5, 2, 3) * torch.tensor([0.001, 0.001, 0.02])
    level = Level.of(views.to(device), 10**6)
    costs = all_costs(level, all_others(5, device), planes.to(device), base.to(device))
    for view in range(5):
        for label, (a, b, c) in enumerate(planes[view]):
            nearness = base[view] + a * torch.arange(46) + b * torch.arange(26)[:, None] + c
            expected = twin.match(Level.of(views, 10**6), all_others(5), view, nearness)
            torch.testing.assert_close(costs[view, :, :, label], expected, atol=2e-3, rtol=0)


def test_the_true_surface_costs_least(device):
    views = box_views(5, 40, 30).to(device)
    base = 1 / box_depth(views.cameras.to("cpu")).to(device)
    planes = torch.tensor([[0, 0, -0.1], [0, 0, 0], [0, 0, 0.1]], device=device).expand(5, 3, 3)
    costs = all_costs(Level.of(views, 10**6), all_others(5, device), planes, base)
    assert (costs[:, 5:-5, 7:-7].argmin(-1) == 1).float().mean() > 0.9


@pytest.mark.parametrize("shape", [(2, 3, 5, 7), (1, 4, 3, 64)])
def test_aggregation_equals_its_twin(device, shape):
    costs, jumps = torch.rand(shape), torch.rand(shape[0], 2, *shape[1:3])
    total = aggregate(costs.to(device), jumps.to(device), 0.1).cpu()
    expected = torch.stack([twin.aggregate(*each, 0.1) for each in zip(costs, jumps, strict=True)])
    torch.testing.assert_close(total, expected)


def test_lowest_finds_the_foot_of_a_parabola():
    feet = torch.tensor([0.2, 2.3, 4.5, 6.9])
    torch.testing.assert_close(lowest((torch.arange(8) - feet[:, None]) ** 2), feet)


def test_votes_equal_their_twin(device):
    cameras = box_cameras(4, 23, 17)
    nearness = (1 + 0.05 * torch.randn(4, 17, 23)) / box_depth(cameras)
    weights = torch.rand(4, 17, 23)
    inputs = cameras.to(device), nearness.to(device), weights.to(device), all_others(4, device)
    votes = torch.stack(list(vars(gather_votes(*inputs, 0.02)).values()), 1).cpu()
    for view in range(4):
        expected = twin.votes(cameras, nearness, weights, all_others(4), 0.02, view)
        torch.testing.assert_close(votes[view], expected, atol=1e-3, rtol=0)


def test_a_surface_in_mid_air_is_seen_through(device):
    cameras = box_cameras(4, 32, 24)
    nearness = 1 / box_depth(cameras)
    nearness[0, 10:14, 14:18] *= 1.3
    inputs = cameras.to(device), nearness.to(device), torch.ones_like(nearness, device=device)
    votes = gather_votes(*inputs, all_others(4, device), 0.01)
    assert votes.support[0, 10:14, 14:18].max() == 0
    assert votes.conflict[0, 10:14, 14:18].min() > 2
    assert votes.support[0, 10:14, 10:13].min() > 2


def test_spreading_equals_its_twin(device):
    values, links = torch.randn(2, 3, 4, 6), torch.rand(2, 2, 4, 6)
    expected = torch.stack([twin.spread(*each) for each in zip(values, links, strict=True)])
    torch.testing.assert_close(spread(values.to(device), links.to(device)).cpu(), expected)


def test_a_plane_crosses_a_plain_hole(device):
    plane = (0.4 + 0.003 * torch.arange(36) - 0.004 * torch.arange(12)[:, None])[None]
    nearness, weights = plane.clone(), torch.ones_like(plane)
    nearness[0, 3:9, 10:22], weights[0, 3:9, 10:22] = 0.1 + torch.rand(6, 12), 0
    fitted = fit_planes(
        nearness.to(device), weights.to(device), torch.ones(1, 2, 12, 36).to(device)
    )
    torch.testing.assert_close(fitted.cpu(), plane, rtol=0.005, atol=0)


def test_the_gradient_of_spreading_is_that_of_its_weighted_sums(device):
    values = torch.randn(1, 2, 7, 5, device=device, requires_grad=True)
    links = (0.3 + 0.696 * torch.rand(1, 2, 7, 5, device=device).sqrt()).requires_grad_()
    across, down = links[0].log()[0].cumsum(1), links[0].log()[1].cumsum(0)
    along_rows = (-(across[:, :, None] - across[:, None]).abs()).exp()  # [y, to, from]
    along_columns = (-(down[:, None] - down[None]).abs()).exp()  # [to, from, x]
    sums = torch.einsum("tyx,yxf,vcyf->vctx", along_columns, along_rows, values)
    upstream = torch.randn_like(sums)
    ours = torch.autograd.grad(spread(values, links), (values, links), upstream)
    for mine, right in zip(ours, torch.autograd.grad(sums, (values, links), upstream), strict=True):
        assert torch.allclose(mine, right, atol=5e-3)
