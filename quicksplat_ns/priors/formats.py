"""The weights of an older priors file, grown to today's stereo network. They answer as they did."""

from typing import NamedTuple

import torch
from torch import Tensor

_NEVER = -100.0  # the logit of a choice that an older network did not have


class _Added(NamedTuple):
    """Channels that a format put into a layer of the stereo network."""

    layer: str
    at: int | None  # the old channel that they went before, or None for the end
    channels: int
    bias: float | None = None  # of new outputs. Without one, they are inputs.


_ADDED = {
    3: [_Added("unet.stem", 24, 3)],  # the first look's opinions
    4: [  # the layout: its cues, two more maps to choose from, and four more fits
        _Added("unet.stem", None, 6),
        _Added("unet.stem", 33, 2),
        _Added("unet.stem", 27, 13),
        _Added("first", 3, 2, _NEVER),
        _Added("again.0", None, 2),
        _Added("second", None, 3, 0.0),
        _Added("last.0", -2, 6),
        _Added("last.0", None, 4),
        _Added("verdict", 3, 6, _NEVER),
    ],
}


def upgraded(weights: dict[str, Tensor], version: int) -> dict[str, Tensor]:
    weights = dict(weights)
    for added in (each for since in _ADDED if since > version for each in _ADDED[since]):
        weight, bias = (f"stereo.{added.layer}.{name}" for name in ("weight", "bias"))
        weights[weight] = _grown(weights[weight], added, int(added.bias is None), 0.0)
        if added.bias is not None:
            weights[bias] = _grown(weights[bias], added, 0, added.bias)
    return weights


def _grown(weight: Tensor, added: _Added, dim: int, value: float) -> Tensor:
    old = weight.movedim(dim, 0)
    at = len(old) if added.at is None else added.at
    new = old.new_full((added.channels, *old.shape[1:]), value)
    return torch.cat([old[:at], new, old[at:]]).movedim(0, dim)
