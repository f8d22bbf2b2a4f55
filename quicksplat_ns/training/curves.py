"""What training shows: a line of text, and curves and pictures in TensorBoard."""

import time
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from quicksplat_ns.training import losses
from quicksplat_ns.training.phases import Outcome

_FULL_ERROR = 0.1  # the depth error that is drawn pure red or blue


class Curves:
    def __init__(self, folder: Path) -> None:
        self._writer = SummaryWriter(folder)
        self._recent: list[dict[str, Tensor]] = []
        self._picture: tuple[Tensor, Tensor] | None = None
        self._since = time.monotonic()

    def add(self, outcome: Outcome) -> None:
        """Keeps it on its device, so that a step does not wait."""
        self._recent.append({name: loss.detach() for name, loss in outcome.losses.items()})
        if outcome.photo is not None and outcome.depth is not None:
            self._picture = outcome.photo, outcome.depth

    def report(self, phase: str, step: int) -> None:
        """On the steps since the last report, whose time includes that of making rooms."""
        if self._recent:
            means = {name: mean.item() for name, mean in losses.means(self._recent).items()}
            means["steps/s"] = len(self._recent) / (time.monotonic() - self._since)
            for name, mean in means.items():
                self._writer.add_scalar(f"{phase}/{name}", mean, step)
            print(phase, step, *(f"{k} {mean:.3g}" for k, mean in means.items()), sep="  ")
        if self._picture is not None:
            strip = _strip(*(part.float().cpu().numpy() for part in self._picture))
            self._writer.add_image(f"{phase}/photo, depth, truth, error", strip, step, None, "HWC")
        self._recent, self._picture, self._since = [], None, time.monotonic()

    def close(self) -> None:
        self._writer.close()


def _strip(photo: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """[H, 4 W, 3] of a photo [H, W, 3], and our depth and the true one [2, H, W]."""
    shades = colormaps["turbo"](depth / max(depth[1].max(), 1e-6))
    error = colormaps["bwr"](0.5 + (depth[1] - depth[0]) / (2 * _FULL_ERROR))
    return np.hstack([photo, *(panel[..., :3] for panel in (*shades, error))])
