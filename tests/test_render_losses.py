import pytest
import torch
from torch.nn.functional import normalize

from quicksplat_ns import backend
from quicksplat_ns.render import render
from quicksplat_ns.render.losses import normal_consistency, photo_loss, psnr, ssim
from tests.test_render import facing, head_on
from tests.twins import render as twin


def two_images(height=37, width=70):
    colour = torch.rand(2, height, width, 3, device=backend.default_device())
    return colour.requires_grad_(), (colour.detach() + 0.2 * torch.randn_like(colour)).clamp(0, 1)


def test_ssim_matches_the_twin():
    colour, target = two_images()
    target.requires_grad_()
    ours, truth = ssim(colour, target)[:, 5:-5, 5:-5].cpu(), twin.ssim(colour.cpu(), target.cpu())
    torch.testing.assert_close(ours, truth.float())
    upstream = torch.randn_like(ours)
    gradients = [torch.autograd.grad((x * upstream).sum(), (colour, target)) for x in (ours, truth)]
    torch.testing.assert_close(*gradients)


def test_flat_images_have_their_closed_forms_up_to_the_border():
    dark, light = torch.full((1, 7, 9, 3), 0.1), torch.full((1, 7, 9, 3), 0.2)
    similarity = (2 * 0.1 * 0.2 + 1e-4) / (0.1**2 + 0.2**2 + 1e-4)
    assert photo_loss(dark, light).item() == pytest.approx(0.08 + 0.2 * (1 - similarity), rel=1e-3)
    assert photo_loss(dark, dark).item() == pytest.approx(0, abs=1e-6)
    assert psnr(dark, light).item() == pytest.approx(20)


def test_masked_pixels_count_for_nothing():
    colour, target = two_images()
    keep = torch.zeros_like(colour[..., 0], dtype=torch.bool)
    keep[0, 3:20, 30:] = True
    loss = photo_loss(colour, target, keep)
    torch.testing.assert_close(loss, photo_loss(colour[:1, 3:20, 30:], target[:1, 3:20, 30:]))
    (gradient,) = torch.autograd.grad(loss, colour)
    assert gradient[keep].all()
    assert not gradient[~keep].any()
    assert photo_loss(colour, target, torch.zeros_like(keep)) == 0


def test_normal_consistency_is_one_less_the_cosine():
    cameras = head_on()
    normal = normalize(torch.tensor([[0.3, 0.2, -1.0]]), dim=1)
    rendering = render(facing([[0, 0, 2]] * 3, normal, 50.0, 1.0), cameras)
    assert normal_consistency(rendering, cameras).item() == pytest.approx(0, abs=1e-5)
    rendering.normals[:] = torch.tensor([0.0, 0.0, -1.0])
    inner_share = 15 * 7 / (17 * 9)
    expected = (1 + normal[0, 2].item()) * inner_share
    assert normal_consistency(rendering, cameras).item() == pytest.approx(expected, rel=1e-2)


def test_normal_consistency_of_an_empty_image_has_finite_gradients():
    disks = facing([[0, 0, 2]], [[0.3, 0, 1]], 0.01, 0.5)
    disks.positions.requires_grad_()
    normal_consistency(render(disks, head_on()), head_on()).backward()
    assert disks.positions.grad.isfinite().all()
