"""Sparse convolution on a CPU: gather a cache-sized run of rows, then one matrix product."""

from collections.abc import Iterator

import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor

_ROWS = 1024
_NATIVE_BF16 = get_host_cpu_features().get("avx512bf16", False)


def gather_product(features: Tensor, weight: Tensor, bias: Tensor | None, table: Tensor) -> Tensor:
    """out[n] = bias + sum over k of features[table[k, n]] @ weight[k]."""
    out = features.new_empty(table.shape[1], weight.shape[2])
    for rows, gathered in _gathered(features, table):
        torch.mm(gathered, weight.flatten(0, 1), out=out[rows])
    return out if bias is None else out.add_(bias)


def infer(features: Tensor, weight: Tensor, bias: Tensor, table: Tensor) -> Tensor:
    """The same where no gradient is wanted: in bf16, as on a GPU, if the CPU is faster at that."""
    if not _NATIVE_BF16:
        return gather_product(features, weight, bias, table)
    return gather_product(features.bfloat16(), weight.bfloat16(), None, table) + bias


def weight_gradient(features: Tensor, gradient: Tensor, table: Tensor) -> Tensor:
    """out[k] = sum over n of the outer product of features[table[k, n]] and gradient[n]."""
    out = features.new_zeros(len(table) * features.shape[1], gradient.shape[1])
    for rows, gathered in _gathered(features, table):
        out.addmm_(gathered.T, gradient[rows])
    return out.view(len(table), features.shape[1], -1)


def _gathered(features: Tensor, table: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Runs of outputs, each with its inputs side by side [rows, K * I]."""
    padded = torch.cat([features.new_zeros(1, features.shape[1]), features])
    for start in range(0, table.shape[1], _ROWS):
        rows = slice(start, start + _ROWS)
        sources = table[:, rows].T.flatten() + 1
        yield rows, padded.index_select(0, sources).view(-1, len(table) * features.shape[1])
