"""Semi-global aggregation, in Triton. `matching.py` states what is computed."""

import triton
import triton.language as tl
from torch import Tensor

LABELS_A_PROGRAM = 128


def aggregate(costs: Tensor, jumps: Tensor, step: float) -> Tensor:
    count, height, width, labels = costs.shape
    paths = costs.new_empty(count, 4, height, width, labels)
    padded = triton.next_power_of_2(labels)
    lines = max(LABELS_A_PROGRAM // padded, 1)
    grid = triton.cdiv(max(height, width), lines), 4, count
    inputs = costs.contiguous(), jumps.contiguous()
    _walk[grid](*inputs, paths, step, height, width, labels, lines, padded, num_warps=1)
    return paths.sum(1)


@triton.jit(do_not_specialize=["jumps", "height", "width", "labels"])
def _walk(
    costs: tl.tensor,
    jumps: tl.tensor,
    paths: tl.tensor,
    step: float,
    height: int,
    width: int,
    labels: int,
    LINES: tl.constexpr,
    LABELS: tl.constexpr,
) -> None:
    view = tl.program_id(2).to(tl.int64)
    vertical, backwards = tl.program_id(1) // 2, tl.program_id(1) % 2
    length = tl.where(vertical == 1, height, width)
    stride = tl.where(vertical == 1, width, 1)
    line = tl.program_id(0) * LINES + tl.arange(0, LINES)[:, None]
    label = tl.arange(0, LABELS)[None, :]
    on_image = line < height + width - length
    live = on_image & (label < labels)
    costs += view * height * width * labels
    jumps += (view * 2 + vertical) * height * width
    paths += (view * 4 + tl.program_id(1)) * height * width * labels
    cell = line * tl.where(vertical == 1, 1, width) + backwards * (length - 1) * stride
    advance = (1 - 2 * backwards) * stride
    before = tl.zeros([LINES, LABELS], tl.float32)
    beside = tl.zeros([LINES, LABELS], tl.float32)
    for i in range(length):
        here = cell * labels + label
        jump = tl.load(jumps + cell + backwards * stride, mask=on_image & (i > 0), other=0.0)
        path = tl.load(costs + here, mask=live, other=1e9)
        path += tl.minimum(tl.minimum(before, jump), beside + step)
        before = path - tl.min(path, axis=1)[:, None]
        tl.store(paths + here, before, mask=live)
        # The labels on either side are in other threads' registers, so they come through memory.
        tl.debug_barrier()
        lower = tl.load(paths + here - 1, mask=live & (label > 0), other=1e9)
        upper = tl.load(paths + here + 1, mask=live & (label < labels - 1), other=1e9)
        beside = tl.minimum(lower, upper)
        cell += advance
