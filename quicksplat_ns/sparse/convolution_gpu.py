"""Sparse convolution in Triton: matrix products that gather their rows as they load them."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

_ROWS = 128
_GRADIENT_ROWS = 64
_GRADIENT_SPAN = 4096  # rows that one program sums before it adds to the result


def gather_product(features: Tensor, weight: Tensor, bias: Tensor | None, table: Tensor) -> Tensor:
    """out[n] = bias + sum over k of features[table[k, n]] @ weight[k]."""
    (taps, inputs, outputs), count = weight.shape, table.shape[1]
    out = features.new_empty(count, outputs)
    grid = triton.cdiv(count, _ROWS), outputs // _block(outputs)
    _gather_product[grid](
        features, weight, bias, table, out, count, taps, inputs, outputs,
        ROWS=_ROWS, INPUTS=_block(inputs), OUTPUTS=_block(outputs), num_warps=4, num_stages=3,
    )  # fmt: skip
    return out


infer = gather_product


def weight_gradient(features: Tensor, gradient: Tensor, table: Tensor) -> Tensor:
    """out[k] = sum over n of the outer product of features[table[k, n]] and gradient[n]."""
    (taps, count), inputs, outputs = table.shape, features.shape[1], gradient.shape[1]
    out = features.new_zeros(taps, inputs, outputs, dtype=torch.float32)
    blocks = (inputs // _block(inputs)) * (outputs // _block(outputs))
    _weight_gradient[taps, blocks, triton.cdiv(count, _GRADIENT_SPAN)](
        features, gradient, table, out, count, inputs, outputs, SPAN=_GRADIENT_SPAN,
        ROWS=_GRADIENT_ROWS, INPUTS=_block(inputs), OUTPUTS=_block(outputs),
        num_warps=4, num_stages=3,
    )  # fmt: skip
    return out


def _block(channels: int) -> int:
    return math.gcd(channels, 64)


@triton.jit(do_not_specialize=["count", "taps"])
def _gather_product(
    features: tl.tensor, weight: tl.tensor, bias: tl.tensor, table: tl.tensor, out: tl.tensor,
    count: int, taps: int, inputs: int, outputs: int,
    ROWS: tl.constexpr, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr,
) -> None:  # fmt: skip
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)
    lanes = tl.arange(0, INPUTS)
    pieces = inputs // INPUTS
    total = tl.zeros((ROWS, OUTPUTS), tl.float32)
    for step in range(taps * pieces):
        sources = tl.load(table + (step // pieces) * count + rows, rows < count, other=-1)
        at = sources.to(tl.int64)[:, None] * inputs + (step % pieces) * INPUTS + lanes[None, :]
        left = tl.load(features + at, sources[:, None] >= 0, other=0.0)
        right = tl.load(weight + (step * INPUTS + lanes)[:, None] * outputs + columns[None, :])
        total = tl.dot(left, right, total)
    if bias is not None:
        total += tl.load(bias + columns)[None, :]
    to = out + rows.to(tl.int64)[:, None] * outputs + columns[None, :]
    tl.store(to, total.to(out.dtype.element_ty), rows[:, None] < count)


@triton.jit(do_not_specialize=["count"])
def _weight_gradient(
    features: tl.tensor, gradient: tl.tensor, table: tl.tensor, out: tl.tensor,
    count: int, inputs: int, outputs: int,
    SPAN: tl.constexpr, ROWS: tl.constexpr, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr,
) -> None:  # fmt: skip
    tap = tl.program_id(0)
    across = outputs // OUTPUTS
    lanes = (tl.program_id(1) // across) * INPUTS + tl.arange(0, INPUTS)
    columns = (tl.program_id(1) % across) * OUTPUTS + tl.arange(0, OUTPUTS)
    first = tl.program_id(2) * SPAN
    total = tl.zeros((INPUTS, OUTPUTS), tl.float32)
    for start in range(first, tl.minimum(first + SPAN, count), ROWS):
        rows = start + tl.arange(0, ROWS)
        sources = tl.load(table + tap * count + rows, rows < count, other=-1)
        at = sources.to(tl.int64)[:, None] * inputs + lanes[None, :]
        left = tl.load(features + at, sources[:, None] >= 0, other=0.0)
        to = rows.to(tl.int64)[:, None] * outputs + columns[None, :]
        right = tl.load(gradient + to, rows[:, None] < count, other=0.0)
        total = tl.dot(tl.trans(left), right, total)
    cells = (tap * inputs + lanes)[:, None] * outputs + columns[None, :]
    tl.atomic_add(out + cells, total, sem="relaxed")
