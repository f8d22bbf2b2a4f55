"""The update rule: Muon for the convolutions and Adam for the rest.

Muon (Jordan et al., 2024) steps along the orthogonal factor of each weight's momentum. It suits a
short training, and its bounded steps keep networks without normalisation stable.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

_MUON_RATE = 6e-3
_ADAM_RATE = 1.5e-3
_MOMENTUM = 0.93
_DECAY = 0.03


class Update:
    def __init__(self, weights: Iterable[nn.Parameter]) -> None:
        self._weights = list(weights)
        # Convolutions of one shape step together, in far fewer launches.
        by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for weight in self._weights:
            if weight.dim() > 2:
                by_shape[weight.shape].append(weight)
        self._groups = [
            (group, torch.zeros_like(torch.stack(group))) for group in by_shape.values()
        ]
        others = [weight for weight in self._weights if weight.dim() <= 2]
        self._adam = torch.optim.Adam(others, betas=(0.9, 0.98), fused=others[0].is_cuda)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Applies the gradients at that share of the full rates, and clears them."""
        if nn.utils.clip_grad_norm_(self._weights, 1.0).isfinite():
            self._adam.param_groups[0]["lr"] = rate * _ADAM_RATE
            self._adam.step()
            for group, momentum in self._groups:
                gradients = torch.stack([weight.grad for weight in group])  # type: ignore[misc]
                ahead = gradients.lerp_(momentum.lerp_(gradients, 1 - _MOMENTUM), _MOMENTUM)
                if ahead.dim() == 4:  # sparse: taps, inputs, outputs
                    steps = orthogonal(ahead.flatten(1, 2)).view_as(ahead)
                else:  # dense: outputs, inputs, rows, columns
                    steps = orthogonal(ahead.flatten(2).mT).mT.reshape_as(ahead)
                torch._foreach_mul_(group, 1 - rate * _MUON_RATE * _DECAY)
                torch._foreach_add_(group, steps.unbind(), alpha=-rate * _MUON_RATE)
        for weight in self._weights:
            weight.grad = None


def orthogonal(matrices: Tensor) -> Tensor:
    """Tall matrices [B, M, N] with their singular values brought near 1, by Newton-Schulz."""
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        gram = x.mT @ x
        x = x.baddbmm(x, gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), beta=3.4445)
    return x.float().contiguous()
