"""Sparse convolution. Every kind is one gather and product, through a table of who reads whom."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from quicksplat_ns import backend
from quicksplat_ns.sparse.voxels import Voxels

_KERNELS = "quicksplat_ns.sparse.convolution"
# Another library's `convolve`, while `adapters` has put it in the place of ours.
OTHER_CONVOLUTION: ContextVar[Callable[..., Tensor]] = ContextVar("convolution")


@dataclass(frozen=True)
class Wiring:
    """How M input voxels feed N output voxels through K taps. -1 marks a missing voxel."""

    inputs: Tensor  # [K, N] int32: the input row that each tap of each output reads
    outputs: Tensor | None  # [K, M] int32, its inverse; None if that is `inputs` with taps reversed

    @staticmethod
    def within(voxels: Voxels) -> Wiring:
        """Submanifold: 3x3x3 taps, onto the same voxels."""
        return Wiring(voxels.neighbours, None)

    @staticmethod
    def down(fine: Voxels, coarse: Voxels) -> Wiring:
        """Strided: 2x2x2 taps, onto a grid of twice the spacing."""
        return Wiring(fine.rows_of_children(coarse), coarse.rows_of_parents(fine))

    @staticmethod
    def up(coarse: Voxels, fine: Voxels) -> Wiring:
        """Transposed: 2x2x2 taps, onto half the spacing. Generative onto `coarse.children()`."""
        return Wiring(coarse.rows_of_parents(fine), fine.rows_of_children(coarse))


def convolve(features: Tensor, weight: Tensor, bias: Tensor, wiring: Wiring) -> Tensor:
    """Features [M, I] to [N, O], by weight [K, I, O] and bias [O]; in bf16 on a GPU.

    I and O must be multiples of 16.
    """
    features = backend.lowered(features).contiguous()
    return OTHER_CONVOLUTION.get(_Convolve.apply)(features, weight, bias, wiring)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, wiring: Wiring) -> Tensor:
        weight = weight.to(features.dtype).contiguous()
        ctx.save_for_backward(features, weight)
        ctx.wiring, ctx.kernels = wiring, backend.kernels(_KERNELS, features.device)
        product = ctx.kernels.gather_product if any(ctx.needs_input_grad) else ctx.kernels.infer
        return product(features, weight, bias, wiring.inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        features, weight = ctx.saved_tensors
        gradient, table = gradients[0].contiguous(), ctx.wiring.outputs
        if table is None:
            table, weight = ctx.wiring.inputs, weight.flip(0)
        return (
            ctx.kernels.gather_product(gradient, weight.transpose(1, 2).contiguous(), None, table),
            ctx.kernels.weight_gradient(features, gradient, ctx.wiring.inputs),
            gradient.sum(0, dtype=torch.float32),
            None,
        )


class Convolution(nn.Module):
    def __init__(self, taps: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(
            torch.randn(taps, inputs, outputs) * gain / (taps * inputs) ** 0.5
        )
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, features: Tensor, wiring: Wiring, shift: Tensor | None = None) -> Tensor:
        """`shift` [O] is added to every output, at no cost."""
        bias = self.bias if shift is None else self.bias + shift
        return convolve(features, self.weight, bias, wiring)
