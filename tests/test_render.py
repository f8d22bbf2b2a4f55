import math
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import normalize, pad

from quicksplat_ns.capture import Cameras
from quicksplat_ns.render import Disks, rasterizer, render, render_depth, rotations_facing
from tests.twins import render as twin


def some_cameras(views=3, width=21, height=13):
    """Near the origin and looking roughly along +z, each with its own off-centre lens."""
    twist = 0.12 * torch.randn(views, 3, 3)
    lens = torch.tensor([width, width, width / 2, height / 2]) * (0.7 + 0.6 * torch.rand(views, 4))
    rotations = torch.linalg.matrix_exp(twist - twist.transpose(1, 2))
    return Cameras.from_poses(rotations, 0.1 * torch.randn(views, 3), lens, width, height)


def head_on(width=17, height=9):
    """At the origin, with its axis through the centre of the middle pixel."""
    lens = torch.tensor([[16, 16, width / 2, height / 2]])
    return Cameras(torch.eye(4)[None, :3], lens, width, height)


def scattered(count):
    """From much less than a pixel to most of an image; some behind or beside the cameras."""
    positions = (torch.rand(count, 3) - torch.tensor([0.5, 0.5, 0.1])) * torch.tensor([2, 1.5, 3])
    scales = 0.01 * 50 ** torch.rand(count, 2)
    opacities = (1.3 * torch.rand(count)).clamp(max=1)
    return Disks(positions, torch.randn(count, 4), scales, opacities, torch.rand(count, 3))


def facing(positions, normals, scale, opacity):
    positions = torch.as_tensor(positions, dtype=torch.float32)
    count = len(positions)
    rotations = rotations_facing(torch.as_tensor(normals, dtype=torch.float32)).expand(count, 4)
    scales, opacities = torch.full((count, 2), scale), torch.full((count,), opacity)
    return Disks(positions, rotations, scales, opacities, torch.rand(count, 3))


def differentiate(renderer, disks, cameras, device):
    """Images, and the gradients of a fixed random mixture of them."""
    # Poses vary only rigidly: the twin would read a sheared one differently.
    twists = torch.zeros(len(cameras), 3, 4)
    leaves = [t.to(device).clone().requires_grad_() for t in (*disks.tensors(), twists)]
    turns, shifts = leaves[-1].split(3, dim=2)
    poses = cameras.world_to_camera.to(device)
    poses = poses + (turns - turns.transpose(1, 2)) @ poses + pad(shifts, (3, 0))
    moved = replace(cameras.to(device), world_to_camera=poses)
    images = {
        name: image.cpu() for name, image in vars(renderer(Disks(*leaves[:-1]), moved)).items()
    }
    random = torch.Generator().manual_seed(1)
    # Distortion is tiny, and its gradients would be lost among the others.
    loss = sum(
        (image * torch.randn(image.shape, generator=random)).sum()
        * (100 if name == "distortion" else 1)
        for name, image in images.items()
    )
    return images, [gradient.cpu() for gradient in torch.autograd.grad(loss, leaves)]


def assert_matches_twin(disks, cameras, device):
    images, gradients = differentiate(render, disks, cameras, device)
    true_images, true_gradients = differentiate(twin.render, disks, cameras, "cpu")
    for name, image in images.items():
        tolerance = 1e-6 if name == "distortion" else 1e-4
        torch.testing.assert_close(image, true_images[name].float(), atol=tolerance, rtol=1e-4)
    for gradient, truth in zip(gradients, true_gradients, strict=True):
        assert truth.abs().max() > 0
        torch.testing.assert_close(gradient, truth, atol=1e-4 * float(truth.abs().max()), rtol=1e-3)


def test_values_and_gradients_match_the_twin(device):
    assert_matches_twin(scattered(40), some_cameras(), device)


def test_an_opaque_stack_matches_the_twin(device):
    """Blending stops early, and the backward pass must stop at the same disk."""
    positions = 0.1 * torch.randn(16, 3) + torch.tensor([0, 0, 2])
    disks = facing(positions, torch.tensor([0, 0, 1]) + 0.1 * torch.randn(16, 3), 2.0, 1.0)
    assert_matches_twin(disks, some_cameras(1, 11, 7), device)


def test_disks_that_reach_behind_the_camera_match_the_twin(device):
    positions = [[0.05, 0.1, 0.15], [-0.3, 0, 0.12], [0, 0, 0.09], [0.9, 0.02, 0.3]]
    normals = [[0.1, 1, 0.2], [1, 0.1, 0.3], [0, 0, 1], [1, 0.2, -1]]
    assert_matches_twin(facing(positions, normals, 0.4, 0.8), head_on(), device)


def test_a_tilted_plane_has_its_closed_form_in_every_camera(device):
    normal, point = normalize(torch.tensor([0.5, -0.3, -1]), dim=0), torch.tensor([0, 0, 2.0])
    offsets = 0.5 * torch.randn(6, 3)
    disks = facing(point + offsets - (offsets @ normal)[:, None] * normal, normal[None], 4.0, 0.7)
    cameras = some_cameras(4, 19, 10)
    rendering = render(disks.to(device), cameras.to(device))

    local_normals = cameras.world_to_camera[:, :, :3] @ normal
    heights = (point - cameras.centres) @ normal
    depth = heights[:, None, None] / (cameras.rays() * local_normals[:, None, None]).sum(-1)
    torch.testing.assert_close(rendering.depth.cpu(), depth, atol=0, rtol=1e-4)
    torch.testing.assert_close(rendering.median_depth.cpu(), depth, atol=0, rtol=1e-4)
    normals = (rendering.normals / rendering.alpha[..., None]).cpu()
    torch.testing.assert_close(normals, local_normals[:, None, None].expand_as(normals))
    assert rendering.distortion.max() < 1e-7


def test_two_layers_blend_as_by_hand(device):
    disks = facing([[0, 0, 3], [0, 0, 2]], [[0, 0, 1]], 0.5, 0.4)
    rendering = render(disks.to(device), head_on().to(device))
    near, far, middle = 0.4, 0.6 * 0.4, (0, 4, 8)
    colour = near * disks.colours[1] + far * disks.colours[0]
    torch.testing.assert_close(rendering.colour[middle].cpu(), colour)
    assert rendering.depth[middle].item() == pytest.approx((2 * near + 3 * far) / 0.64, rel=1e-5)
    assert rendering.median_depth[middle].item() == pytest.approx(3)
    gap = 100 / 99.8 * (0.2 / 2 - 0.2 / 3)
    assert rendering.distortion[middle].item() == pytest.approx(near * far * gap**2, rel=1e-3)
    # Four pixels along is one standard deviation of the near disk, and 1.5 of the far one.
    clear = (1 - 0.4 * math.exp(-0.5)) * (1 - 0.4 * math.exp(-0.5 * 1.5**2))
    assert rendering.alpha[0, 4, 12].item() == pytest.approx(1 - clear, rel=1e-5)
    assert rendering.median_depth[0, 4, 12] == 0


@pytest.mark.parametrize(("normal", "scale"), [([1, 0, 0], 0.3), ([0, 0, 1], 0.0)])
def test_an_edge_on_or_vanishing_disk_is_a_blob_at_its_own_depth(device, normal, scale):
    disks = facing([[0, 0, 2]], [normal], scale, 0.9)
    images, gradients = differentiate(render, disks, head_on(), device)
    assert images["alpha"][0, 4, 8:10].tolist() == pytest.approx([0.9, 0.9 / math.e], rel=1e-5)
    drawn = images["depth"][images["alpha"] > 0]
    torch.testing.assert_close(drawn, torch.full_like(drawn, 2), atol=1e-3, rtol=0)
    assert all(tensor.isfinite().all() for tensor in (*images.values(), *gradients))


@pytest.mark.parametrize(
    ("positions", "opacity"),
    [
        (torch.zeros(0, 3), 0.5),
        ([[0, 0, -1], [9, 0, 1], [0, 0, 0], [math.nan, 0, 1]], 0.5),
        ([[0, 0, 1]], 0.0),
    ],
    ids=["no disks", "none in view", "transparent"],
)
def test_nothing_to_draw_gives_zeros(device, positions, opacity):
    disks = facing(positions, [[0, 0, 1]], 0.1, opacity)
    images, gradients = differentiate(render, disks, head_on(), device)
    assert images["colour"].shape == (1, 9, 17, 3)
    assert not any(tensor.any() for tensor in (*images.values(), *gradients))


def test_render_depth_is_the_median_in_any_chunks(device, monkeypatch):
    disks, cameras = scattered(30).to(device), some_cameras().to(device)
    monkeypatch.setattr(rasterizer, "PIXELS_PER_CHUNK", 2 * cameras.width * cameras.height)
    depth = render_depth(disks, cameras)
    assert depth.any()
    torch.testing.assert_close(depth, render(disks, cameras).median_depth)


def test_each_view_draws_only_within_its_depth_limit(device):
    disks = facing([[0, 0, 2], [0, 0, 3]], [[0, 0, 1]], 0.5, 0.4).to(device)
    cameras = replace(head_on()[[0, 0, 0]], far=torch.tensor([1.9, 2.9, 3.1])).to(device)
    assert render(disks, cameras).alpha[:, 4, 8].tolist() == pytest.approx([0, 0.4, 0.64], rel=1e-5)


def test_views_do_not_depend_on_their_batch():
    """Together these have too many tiles for 16-bit keys."""
    disks, cameras = scattered(10), some_cameras(9, 520, 470)
    assert torch.equal(render(disks, cameras).colour[-1:], render(disks, cameras[-1:]).colour)


def test_rotations_facing_is_exact_and_smooth_in_every_direction():
    normals = torch.cat([torch.eye(3), -torch.eye(3), 5 * torch.randn(50, 3)]).requires_grad_()
    disks = replace(scattered(56), rotations=rotations_facing(normals))
    cosines = (disks.normals * normalize(normals, dim=-1)).sum(-1)
    torch.testing.assert_close(cosines.abs(), torch.ones(56))
    (gradient,) = torch.autograd.grad(disks.rotations.sum(), normals)
    assert (gradient.norm(dim=-1) * normals.norm(dim=-1)).max() < 3
