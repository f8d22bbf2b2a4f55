"""The GPU's libraries each take up to a second to start, which can pass while the photos load."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
import torch.nn.functional as F

from quicksplat_ns import backend


@contextmanager
def preloading(device: torch.device) -> Iterator[None]:
    """Starts them beside the block, which must not use them, and waits for them at its end.

    A library that fails to start fails again, and is reported, where it is needed.
    """
    with ThreadPoolExecutor() as pool:
        if device.type == "cuda":
            for start in STARTERS:
                pool.submit(start, device)
        yield


def _triton(_: torch.device) -> None:
    from triton.runtime.cache import triton_key

    triton_key()  # a hash of all of Triton, by which it finds its cached kernels


def _solvers(device: torch.device) -> None:
    identity = torch.eye(8, dtype=torch.float64, device=device)
    torch.cholesky_solve(identity @ identity, torch.linalg.cholesky_ex(identity).L)
    batch = identity.float().expand(4, 8, 8)
    torch.linalg.solve(batch @ batch, batch)


def _layers(device: torch.device) -> None:
    images = torch.ones(32, 32, 3, 3, device=device).contiguous(memory_format=torch.channels_last)
    rows = images.flatten(1)
    with backend.half_precision(device):
        F.conv2d(images, images, padding=1)
        F.linear(rows, rows, rows[:, 0].contiguous())


STARTERS = _triton, _solvers, _layers
