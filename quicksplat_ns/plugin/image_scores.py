"""Splatfacto's image metrics, under its names."""

from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from pytorch_msssim import ssim
from torch import Tensor, nn
from torchvision.models import AlexNet_Weights

from quicksplat_ns.plugin.console import CONSOLE, print_command

FETCH = 'import torchvision; torchvision.models.alexnet(weights="DEFAULT")'


def image_scores(rendered: Tensor, photo: Tensor) -> dict[str, float]:
    """Of two images [H, W, 3] in 0..1, over all their pixels."""
    planes = [image.permute(2, 0, 1)[None] for image in (photo, rendered)]
    scores = {
        "psnr": float(-10 * F.mse_loss(rendered, photo).log10()),
        "ssim": float(ssim(*planes, data_range=1.0)),
    }
    weights = Path(torch.hub.get_dir(), "checkpoints", Path(AlexNet_Weights.DEFAULT.url).name)
    if (lpips := _lpips(weights, rendered.device)) is not None:
        scores["lpips"] = float(lpips(*planes))
    return scores


@cache
def _lpips(weights: Path, device: torch.device) -> nn.Module | None:
    """Only if the weights are there. Torch would fetch them, and wait without end if offline."""
    if not weights.is_file():
        CONSOLE.print("LPIPS is left out. Its weights come with any splatfacto run, or with:")
        print_command("python", "-c", FETCH)
        return None
    from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity

    return LearnedPerceptualImagePatchSimilarity(normalize=True).to(device)
