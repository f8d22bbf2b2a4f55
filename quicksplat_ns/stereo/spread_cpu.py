"""An edge-aware blur, in numba. `planes.py` states what is computed."""

import numpy as np
import torch
from torch import Tensor

from quicksplat_ns.threads import threaded


def spread(values: Tensor, links: Tensor) -> Tensor:
    """Down and up the columns of values [V, C, h, w], through links [V, h, w]."""
    out = torch.empty(values.shape)
    _spread(values.contiguous(), links.contiguous(), out)
    return out


@threaded()
def _spread(
    thread: int, threads: int, values: np.ndarray, links: np.ndarray, out: np.ndarray
) -> None:
    count, channels, height, width = values.shape
    for job in range(thread, count * channels, threads):
        v, c = job // channels, job % channels
        own, link, total = values[v, c], links[v], out[v, c]
        carried = np.zeros(width, np.float32)
        for y in range(height):
            for x in range(width):
                carried[x] = carried[x] * link[y, x] + own[y, x]
                total[y, x] = carried[x]
        carried = np.zeros(width, np.float32)
        for y in range(height - 1, -1, -1):
            for x in range(width):
                total[y, x] += carried[x]
                carried[x] = (carried[x] + own[y, x]) * link[y, x]
