from itertools import product

import pytest
import torch

from quicksplat_ns import backend
from quicksplat_ns.sparse import Voxels, mean_by_row
from quicksplat_ns.sparse.convolution import Wiring, convolve
from quicksplat_ns.sparse.unet import DenseBottleneck, Encoder, GenerativeDecoder, Level, likeliest
from tests.twins import sparse as twin


def scattered(count, half_side=6):
    return Voxels.gather(torch.randint(-half_side, half_side, (count, 3)))[0]


def as_set(voxels):
    return set(map(tuple, voxels.coordinates.tolist()))


def test_voxel_sets_agree_with_python_sets():
    voxels, other = scattered(60), scattered(60)
    mine, cube = as_set(voxels), list(product((0, 1), repeat=3))
    assert as_set(voxels.union(other)) == mine | as_set(other)
    assert as_set(voxels.parents) == {(x // 2, y // 2, z // 2) for x, y, z in mine}
    assert as_set(voxels.children()) == {
        (2 * x + i, 2 * y + j, 2 * z + k) for x, y, z in mine for i, j, k in cube
    }
    assert as_set(voxels.dilated(0, 1)) == {
        (x + i, y + j, z + k) for x, y, z in mine for i, j, k in cube
    }
    assert as_set(other[voxels.rows_of(other) >= 0]) == mine & as_set(other)


def test_points_fall_in_the_voxel_that_spans_them():
    points = torch.tensor([[-0.01, 0.0, 0.39], [-0.03, 0.02, 0.37], [900.0, -900.0, 0.0]])
    voxels, rows = Voxels.around(points, 0.04)
    assert voxels.coordinates[rows[0]].tolist() == [-1, 0, 9]
    assert (voxels.centres(0.04)[rows] - points).abs().max() < 0.0201
    assert torch.allclose(mean_by_row(points, rows, 2)[0], points[:2].mean(0))


@pytest.mark.parametrize(("inputs", "outputs"), [(32, 64), (96, 32)])
@pytest.mark.parametrize("kind", ["submanifold", "strided", "transposed", "generative"])
def test_convolution_equals_the_dense_one(device, kind, inputs, outputs):
    fine, few = scattered(170), scattered(25, half_side=3)
    source, target, slow, wire = {
        "submanifold": (fine, fine, twin.within, lambda source, _: Wiring.within(source)),
        "strided": (fine, fine.parents, twin.down, Wiring.down),
        "transposed": (fine.parents, fine, twin.up, Wiring.up),
        "generative": (few, few.children().union(fine), twin.up, Wiring.up),
    }[kind]
    shapes = (len(source), inputs), (27 if kind == "submanifold" else 8, inputs, outputs), outputs
    leaves = [torch.randn(shape).requires_grad_() for shape in shapes]
    upstream = torch.randn(len(target), outputs)

    wiring = wire(Voxels(source.keys.to(device)), Voxels(target.keys.to(device)))
    ours = convolve(*(leaf.to(device) for leaf in leaves), wiring).float().cpu()
    theirs = slow(source, target, *leaves)

    results = [(out, *torch.autograd.grad(out, leaves, upstream)) for out in (ours, theirs)]
    for got, expected in zip(*results, strict=True):
        assert (got - expected).norm() < (1e-2 if device.type == "cuda" else 1e-5) * expected.norm()
    if not backend.uses_triton(device):  # whose inference may have a precision of its own
        inferred = convolve(*(leaf.detach() for leaf in leaves), wiring)
        assert (inferred - theirs).norm() < 1e-2 * theirs.norm()


def test_weight_gradient_sums_over_every_row_of_a_large_set(device):
    line = torch.arange(4500, device=device)[:, None] * torch.tensor([2, 0, 0], device=device)
    voxels = Voxels.gather(line)[0]
    weight = torch.zeros(8, 16, 16, device=device, requires_grad=True)
    ones = torch.ones(len(voxels), 16, device=device)
    convolve(ones, weight, ones[0], Wiring.down(voxels, voxels.parents)).sum().backward()
    assert weight.grad[0].unique().tolist() == [4500]
    assert not weight.grad[1:].any()


def test_likeliest_obeys_both_the_budget_and_the_floor():
    logits = torch.tensor([3.0, -5.0, 1.0, 4.0, 0.5])
    assert likeliest(logits, 2, 0.0).tolist() == [0, 3]
    assert likeliest(logits, 9, 0.0).tolist() == [0, 2, 3, 4]


def describe(voxels, stride):
    return voxels.centres(stride * 0.1).sin()


def test_generative_decoder_grows_voxels_and_trains_every_weight():
    voxels, widths = scattered(40), [16, 16, 32]
    encoder, decoder = Encoder(4, widths, 1, times=2), GenerativeDecoder(3, widths, 1, times=2)
    decoder.heads[1].bias.data.fill_(0)
    level, occupancies = decoder(encoder(voxels, torch.randn(len(voxels), 4), 1), describe, 1)
    assert as_set(level.voxels) > as_set(voxels)
    assert [occupancy.stride for occupancy in occupancies] == [2, 1]
    sum(occupancy.logits.square().sum() for occupancy in occupancies).backward()
    assert all(weight.grad.any() for weight in [*encoder.parameters(), *decoder.parameters()])


def test_bottleneck_fills_a_room_but_not_the_way_to_a_stray_point():
    corners = torch.tensor([*product((0, 5), repeat=3), (5000, 5000, 5000)])
    level = Level(Voxels.gather(corners)[0], torch.randn(9, 16))
    filled = as_set(DenseBottleneck(3, [16, 16], 1)(level, 16, describe).voxels)
    assert filled > set(product(range(6), repeat=3))
    assert len(filled) < 1500
