"""Other libraries in place of our rasterizer or our convolution, on the same weights."""

from collections.abc import Iterator
from contextvars import copy_context
from typing import TypeVar

import torch

from quicksplat_ns.adapters import gsplat, torchsparse
from quicksplat_ns.render.rasterizer import OTHER_RASTERIZER
from quicksplat_ns.settings import Settings
from quicksplat_ns.sparse.convolution import OTHER_CONVOLUTION

Step = TypeVar("Step")


def require_libraries(settings: Settings, device: torch.device) -> None:
    """Raises QuickSplatError if a chosen library cannot run on the device."""
    if settings.rasterizer == "gsplat":
        gsplat.require(device)
    if settings.convolution == "torchsparse":
        torchsparse.require(device)


def with_libraries(settings: Settings, steps: Iterator[Step]) -> Iterator[Step]:
    """The chosen libraries serve within each step, and nowhere else: not the viewer, say."""
    context = copy_context()
    if settings.rasterizer == "gsplat":
        context.run(OTHER_RASTERIZER.set, gsplat.render)
    if settings.convolution == "torchsparse":
        context.run(OTHER_CONVOLUTION.set, torchsparse.convolve)
    while (step := context.run(next, steps, None)) is not None:
        yield step
