"""Losses and scores on images. Colours are floats in 0..1, laid out [V, H, W, 3]."""

from functools import lru_cache

import torch
from torch import Tensor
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


class _Blur(torch.autograd.Function):
    """The SSIM window over planes [..., H, W], with zeros beyond them. It is its own transpose.

    Small matrix products over overlapping bands are far faster than a depthwise convolution.
    """

    @staticmethod
    def forward(_context: object, planes: Tensor) -> Tensor:
        height, width = planes.shape[-2:]
        window, r = _window(planes.device), SSIM_RADIUS
        padded = pad(planes, (r, r + -width % BAND, r, r + -height % BAND))
        # Variances are small differences of these means, which half precision would lose.
        with torch.autocast(planes.device.type, enabled=False):
            across = (padded.unfold(-1, len(window), BAND).contiguous() @ window).flatten(-2)
            down = window.T @ across.unfold(-2, len(window), BAND).transpose(-1, -2)
        return down.flatten(-3, -2)[..., :height, :width]

    @staticmethod
    def backward(_context: object, *gradients: Tensor) -> Tensor:
        return _Blur.apply(gradients[0])


def ssim(colour: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    """Structural similarity [V, H, W, 3] in an 11x11 Gaussian window.

    The window's statistics are weighted by `weight` [V, H, W], and cover no pixels beyond the
    image: what has no weight has no effect.
    """
    a, b = colour.permute(0, 3, 1, 2).contiguous(), target.permute(0, 3, 1, 2).contiguous()
    weight = torch.ones_like(a[:1, :1]) if weight is None else weight[:, None].to(a.dtype)
    per_weight = 1 / _Blur.apply(weight).clamp(min=TINY)
    weighted_a, weighted_b = weight * a, weight * b
    mean_a, mean_b, squares, product = (
        _Blur.apply(planes) * per_weight
        for planes in (weighted_a, weighted_b, weighted_a * a + weighted_b * b, weighted_a * b)
    )
    mean_product, mean_squares = mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
    brightness = (2 * mean_product + SSIM_C1) / (mean_squares + SSIM_C1)
    structure = (2 * (product - mean_product) + SSIM_C2) / (squares - mean_squares + SSIM_C2)
    return (brightness * structure).permute(0, 2, 3, 1)


def photo_loss(colour: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    """0.8 L1 + 0.2 (1 - SSIM), as a mean over pixels by `weight` [V, H, W] (float or bool)."""
    difference, dissimilarity = (colour - target).abs(), 1 - ssim(colour, target, weight)
    return _mean(torch.lerp(difference, dissimilarity, SSIM_SHARE), weight)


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
    weight = weight.to(values.dtype)
    return (values * weight[..., None]).sum() / (3 * weight.sum()).clamp(min=TINY)
