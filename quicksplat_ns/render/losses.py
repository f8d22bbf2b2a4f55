"""Losses and scores on images. Colours are floats in 0..1, laid out [V, H, W, 3]."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import normalize, pad

from quicksplat_ns.capture import Cameras
from quicksplat_ns.render.rasterizer import Rendering

SSIM_SHARE = 0.2
SSIM_RADIUS, SSIM_SIGMA = 5, 1.5
SSIM_C1, SSIM_C2 = 0.01**2, 0.03**2
BAND = 32  # pixels blurred by one small matrix
TINY = 1e-8


@lru_cache(maxsize=16)
def _window(device: torch.device) -> Tensor:
    """The Gaussian as a matrix [BAND + 2 SSIM_RADIUS, BAND], from padded pixels to blurred ones."""
    with torch.inference_mode(False):
        offset = torch.arange(-SSIM_RADIUS, BAND + SSIM_RADIUS)[:, None] - torch.arange(BAND)
        weights = torch.exp(-0.5 * (offset / SSIM_SIGMA) ** 2) * (offset.abs() <= SSIM_RADIUS)
        return (weights / weights.sum(0)).to(device)


def _blur(planes: Tensor) -> Tensor:
    """The SSIM window over planes [..., H, W], with zeros beyond them. It is its own transpose.

    Small matrix products over overlapping bands are far faster than a depthwise convolution.
    """
    height, width = planes.shape[-2:]
    window, r = _window(planes.device), SSIM_RADIUS
    planes = pad(planes, (r, r + -width % BAND, r, r + -height % BAND))
    # Variances are small differences of these means, which half precision would lose.
    with torch.autocast(planes.device.type, enabled=False):
        planes = (planes.unfold(-1, len(window), BAND).contiguous() @ window).flatten(-2)
        planes = window.T @ planes.unfold(-2, len(window), BAND).transpose(-1, -2)
    return planes.flatten(-3, -2)[..., :height, :width]


class _Similarity(torch.autograd.Function):
    """SSIM of planes [V, 3, H, W]. By autograd it takes twice the passes over the images."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, weight: Tensor) -> Tensor:
        per_weight = _blur(weight).clamp(min=TINY).reciprocal_()
        moments = torch.stack([a, b, (a * a).addcmul_(b, b), a * b]).mul_(weight)
        mean_a, mean_b, squares, product = _blur(moments).mul_(per_weight)
        # SSIM = (top_1 top_2) / (bottom_1 bottom_2): brightness, then structure. Tops are halved.
        top_1 = (mean_a * mean_b).add_(SSIM_C1 / 2)
        top_2 = product.sub_(top_1).add_((SSIM_C1 + SSIM_C2) / 2)
        bottom_1 = (mean_a * mean_a).addcmul_(mean_b, mean_b).add_(SSIM_C1)
        bottom_2 = squares.sub_(bottom_1).add_(SSIM_C1 + SSIM_C2)
        per_bottom = (bottom_1 * bottom_2).reciprocal_().mul_(4)
        similarity = (top_1 * top_2).mul_(per_bottom)
        terms = mean_a, mean_b, top_1, top_2, bottom_1, bottom_2, per_bottom.mul_(per_weight)
        ctx.save_for_backward(a, b, weight, similarity, *terms)
        return similarity

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        a, b, weight, similarity, *terms = ctx.saved_tensors
        mean_a, mean_b, top_1, top_2, bottom_1, bottom_2, factor = terms
        factor = factor * upstream
        by_other, by_own = top_2 - top_1, (bottom_1 - bottom_2).mul_(similarity).mul_(0.5)

        def gradient(own: Tensor, other: Tensor, own_mean: Tensor, other_mean: Tensor) -> Tensor:
            of_mean = (other_mean * by_other).addcmul_(own_mean, by_own)
            of_moments = torch.stack([of_mean, similarity * bottom_1, top_1]).mul_(factor)
            of_mean, of_squares, of_product = _blur(of_moments)
            total = torch.addcmul(of_mean, other, of_product)
            return total.addcmul_(own, of_squares, value=-0.5).mul_(weight)

        return (
            gradient(a, b, mean_a, mean_b) if ctx.needs_input_grad[0] else None,
            gradient(b, a, mean_b, mean_a) if ctx.needs_input_grad[1] else None,
            None,
        )


def ssim(colour: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    """Structural similarity [V, H, W, 3] in an 11x11 Gaussian window.

    The window's statistics are weighted by `weight` [V, H, W], and cover no pixels beyond the
    image: what has no weight has no effect. Here and below, weights get no gradient.
    """
    a, b = (image.float().permute(0, 3, 1, 2).contiguous() for image in (colour, target))
    weight = torch.ones_like(a[:1, :1]) if weight is None else weight.detach()[:, None].float()
    return _Similarity.apply(a, b, weight).permute(0, 2, 3, 1)


def photo_loss(colour: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    """0.8 L1 + 0.2 (1 - SSIM), as a mean over pixels by `weight` [V, H, W] (float or bool)."""
    difference = _mean((colour - target).abs(), weight)
    dissimilarity = _mean(1 - ssim(colour, target, weight), weight)
    return torch.lerp(difference, dissimilarity, SSIM_SHARE)


def psnr(colour: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    """Peak signal-to-noise ratio in decibels, of all the views' pixels together."""
    return -10 * torch.log10(_mean((colour - target) ** 2, weight))


def normal_consistency(rendering: Rendering, cameras: Cameras) -> Tensor:
    """How far the disks' normals are from those of the rendered depth: 0 when they agree.

    The mean of alpha (alpha - N . N_depth). Its gradient is that of 2DGS's term, which starts from
    1 and so never reaches 0 where alpha is below 1.
    """
    points = cameras.rays() * rendering.depth[..., None]
    down = points[:, 2:, 1:-1] - points[:, :-2, 1:-1]
    right = points[:, 1:-1, 2:] - points[:, 1:-1, :-2]
    of_depth = normalize(torch.linalg.cross(down, right), dim=-1, eps=TINY)
    alpha = rendering.alpha.detach()[:, 1:-1, 1:-1]
    agreement = (rendering.normals[:, 1:-1, 1:-1] * of_depth).sum(-1)
    return (alpha * (alpha - agreement)).sum() / rendering.alpha.numel()


def _mean(values: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return values.mean()
    weight = weight.detach().to(values.dtype)
    return (values * weight[..., None]).sum() / (3 * weight.sum()).clamp(min=TINY)
