"""torchsparse's gather-scatter convolution, through our tables of neighbours.

Its layers would hash the voxels again, which they can do on a GPU alone.
"""

from contextlib import nullcontext
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.sparse.convolution import Wiring

_INSTEAD = "or leave out --pipeline.model.convolution torchsparse"
_UNGROUPED = {"epsilon": 0.0, "mm_thresh": 0}  # one matrix product a tap


def require(device: torch.device) -> None:
    try:
        library = _library()
    except ImportError as fault:
        raise QuickSplatError(
            f"Cannot import torchsparse ({fault}). It is not on PyPI: build version 2.1 from "
            f"github.com/mit-han-lab/torchsparse, {_INSTEAD}."
        ) from fault
    if not hasattr(library.torchsparse.backend, f"conv_forward_gather_scatter_{device.type}"):
        raise QuickSplatError(f"torchsparse was built without CUDA. Build it with it, {_INSTEAD}.")


def convolve(features: Tensor, weight: Tensor, bias: Tensor, wiring: Wiring) -> Tensor:
    """In float32, since it has no bf16. Its weights are laid out as ours."""
    wired = wiring.inputs >= 0
    rows = torch.stack([wiring.inputs[wired], wired.nonzero()[:, 1].int()], dim=1)
    unused = rows.new_empty(0)  # by this kind of convolution, but it asks for them
    links = {"nbmaps": rows, "nbsizes": wired.sum(1), "sizes": (len(features), wired.shape[1])}
    links |= {"input_mask": unused, "output_mask": unused}
    function = _library().GatherScatterConvolutionFuntion
    with torch.autocast(features.device.type, enabled=False):
        outputs = function.apply(features.float(), weight.float(), links, _UNGROUPED, False)
    return (outputs + bias).to(features.dtype)


@cache
def _library() -> Any:
    # On import it asks what the GPU can do, which fails if there is none.
    no_gpu = patch("torch.cuda.get_device_capability", return_value=(0, 0))
    with nullcontext() if torch.cuda.is_available() else no_gpu:
        from torchsparse.nn.functional.conv.func import gather_scatter
    return gather_scatter
