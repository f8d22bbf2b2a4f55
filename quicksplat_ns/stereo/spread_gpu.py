"""An edge-aware blur, in Triton. `planes.py` states what is computed."""

import triton
import triton.language as tl
from torch import Tensor

COLUMNS_A_PROGRAM = 32


def spread(values: Tensor, links: Tensor) -> Tensor:
    """Down and up the columns of values [V, C, h, w], through links [V, h, w]."""
    count, channels, height, width = values.shape
    out = values.new_empty(values.shape)
    grid = triton.cdiv(width, COLUMNS_A_PROGRAM), channels, count
    inputs = values.contiguous(), links.contiguous()
    _spread[grid](*inputs, out, channels, height, width, COLUMNS_A_PROGRAM, num_warps=1)
    return out


@triton.jit(do_not_specialize=["channels", "height", "width"])
def _spread(
    values: tl.tensor,
    links: tl.tensor,
    out: tl.tensor,
    channels: int,
    height: int,
    width: int,
    BLOCK: tl.constexpr,
) -> None:
    view = tl.program_id(2).to(tl.int64)
    x = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = x < width
    start = (view * channels + tl.program_id(1)) * height * width + x
    link = links + view * height * width + x
    carried = tl.zeros([BLOCK], tl.float32)
    for y in range(height):
        carried *= tl.load(link + y * width, mask=live, other=0.0)
        carried += tl.load(values + start + y * width, mask=live, other=0.0)
        tl.store(out + start + y * width, carried, mask=live)
    tl.debug_barrier()
    carried = tl.zeros([BLOCK], tl.float32)
    for i in range(height):
        row = (height - 1 - i) * width
        above = tl.load(out + start + row, mask=live, other=0.0)
        tl.store(out + start + row, above + carried, mask=live)
        carried += tl.load(values + start + row, mask=live, other=0.0)
        carried *= tl.load(link + row, mask=live, other=0.0)
