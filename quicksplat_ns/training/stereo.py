"""The stereo network's losses."""

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.stereo.network import Choice, Judgement

RIGHT = 0.02  # the relative error that confidence speaks of
_TOLERANCE = 0.01  # errors count as log(1 + error / this), so that hopeless ones do not rule
_FAIR_CHOICE, _SOFTER = 0.02, 5.0  # a relative error; a temperature
_SLOPE_REACHES = 1, 4  # cells


def stereo_losses(answer: Judgement, depth: Tensor) -> dict[str, Tensor]:
    known = depth > 0
    truth = -depth.clamp(min=1e-3).log()
    error = answer.log_nearness - truth
    slopes = [
        _mean_error(
            error.narrow(axis, reach, length) - error.narrow(axis, 0, length),
            known.narrow(axis, reach, length) & known.narrow(axis, 0, length),
        )
        for reach in _SLOPE_REACHES
        for axis in (1, 2)
        for length in [error.shape[axis] - reach]
    ]
    right = known & (error.abs() < RIGHT)
    return {
        "nearness": _mean_error(error, known),
        "slope": torch.stack(slopes).mean(),
        # Beside small errors, the logarithm leaves a closed doorway next to no gradient.
        "blunders": (error.abs().clamp(max=1) * known).mean(),
        "fits": _mean_error(answer.fits - truth[:, None], known[:, None]),
        "aligned": _mean_error((answer.aligned - truth[:, None]).abs().amin(1), known),
        "choices": (torch.stack([_regret(each, truth) for each in answer.choices]) * known).mean(),
        "confidence": F.binary_cross_entropy_with_logits(answer.odds, right.float()),
    }


def _regret(choice: Choice, truth: Tensor) -> Tensor:
    """How far [B, h, w] a softened choice is from the options' merits.

    A trace of a wrong option spoils a depth, so the other losses would soon silence for good an
    option that is seldom right.
    """
    errors = (choice.among.detach() - truth[:, None]) / _FAIR_CHOICE
    merits = (-2 * errors.square().log1p()).log_softmax(1)
    softened = (choice.logits / _SOFTER).log_softmax(1)
    return (merits.exp() * (merits - softened)).sum(1)


def _mean_error(differences: Tensor, counted: Tensor) -> Tensor:
    return (torch.log1p(differences.abs() / _TOLERANCE) * counted).mean()
