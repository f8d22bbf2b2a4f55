"""Learned stereo: dense depth and its confidence, from the matching costs and the photo.

The network draws no depth of its own. It says which measured depths to believe, where one surface
ends and whether it is level or plumb, and planes are fitted accordingly. So its depth is as precise
as the matching was, and little in it depends on how generated rooms look.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from quicksplat_ns import backend
from quicksplat_ns.stereo.layout import LAYOUT_CUES
from quicksplat_ns.stereo.planes import EDGE_LOSS, aligned_planes, weighted_planes

# Surfaces whose costs are read: the coarse one, shifted by these shares of a view's mean nearness.
BAND = (-0.45, -0.22, -0.1, -0.04, -0.015, 0.0, 0.015, 0.04, 0.1, 0.22, 0.45)
COLOUR, TRUST = slice(0, 3), 3  # channels of a reading's cues
OPINIONS = slice(24, 27)  # those that tell of the network's own first look
LAYOUT = slice(OPINIONS.stop, OPINIONS.stop + LAYOUT_CUES)
CUES = LAYOUT.stop
_DERIVED = 15  # channels that the network adds to the cues
_LEAST_FADE = 0.004  # from cell to cell, which also keeps the fits' gradient well conditioned
# A reading's maps: of three passes, of the coarse one before any look, and of the room's planes.
_MEASURED, _COARSE, FINE = 5, 1, 2  # their number, and the places of two
_ALIGNED, _FREE = 4, 3  # plane fits


@dataclass(frozen=True)
class Reading:
    """What matching found in B views, on the cells of the coarse level."""

    nearness: Tensor  # [B, 5, h, w] float32
    cues: Tensor  # [B, CUES, h, w] float16: colour in 0..1, trust, costs, votes, opinions, layout
    rays: Tensor  # [B, 3, h, w] float32, a unit deep, in a level frame


class Choice(NamedTuple):
    logits: Tensor  # [B, K, h, w]
    among: Tensor  # [B, K, h, w] log nearness

    def made(self) -> Tensor:
        return (self.logits.softmax(1) * self.among).sum(1, keepdim=True)


@dataclass(frozen=True)
class Judgement:
    """The first three are [B, h, w]. The rest is for training to score."""

    log_nearness: Tensor
    odds: Tensor  # the logit of being within 2% of the truth
    fine_share: Tensor  # how much of the result is the fine pass's
    fits: Tensor  # [B, 3, h, w]: the log nearness of each free plane
    aligned: Tensor  # [B, 4, h, w]: and of each level or plumb one
    choices: tuple[Choice, Choice]  # of the depths to fit to, and of the result


class StereoNetwork(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        width = widths[0]
        self.widths = widths
        self.unet = _UNet(CUES + _DERIVED, widths)
        self.first = _Head(width, _MEASURED + 2 * 3)
        self.again = nn.Sequential(_convolution(width + _MEASURED + 1, width), nn.SiLU())
        self.second = _Head(width, 2 * 3)
        candidates = _MEASURED + _ALIGNED + _FREE
        self.last = nn.Sequential(
            _convolution(width + candidates - 1 + _ALIGNED, width),
            nn.SiLU(),
            _convolution(width, width),
            nn.SiLU(),
        )
        self.verdict = _Head(width, candidates + 2)

    def forward(self, reading: Reading) -> Judgement:
        cues, measured = reading.cues.float(), reading.nearness.log()
        coarse = measured[:, _COARSE, None]
        colour = cues[:, COLOUR] - cues[:, COLOUR].mean((2, 3), keepdim=True)
        contrast = _steps(colour).abs().mean(1) * 40
        inputs = [
            colour * 3,
            cues[:, COLOUR.stop :],
            (_steps(colour.mean(1)) * 200).asinh() / 2,
            (_steps(coarse[:, 0]) * 100).asinh(),
            _gaps(torch.cat([measured[:, :_COARSE], measured[:, FINE:]], dim=1), coarse),
            coarse + 1,
            _bearings(reading.rays, reading.nearness[:, _COARSE, None]),
        ]
        features = self._run(self.unet, inputs)
        trust = (4 * cues[:, TRUST, None].clamp(min=0.1).log()).detach()

        logits, near, far = self.first(features).split([_MEASURED, 3, 3], dim=1)
        believed = Choice(logits, measured)
        source = believed.made()

        def advised(advice: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            """Advice [B, 3, h, w] scales the usual weight of a cell, and the loss at its links."""
            advice = 8 * torch.tanh(advice / 4)
            loss = (EDGE_LOSS * contrast + 0.04) * advice[:, 1:].exp() + _LEAST_FADE
            weights = (trust + advice[:, :1]).clamp(max=3).exp()
            return source[:, 0].exp(), weights[:, 0], (-loss).exp()

        def fit(advice: Tensor) -> Tensor:
            return weighted_planes(*advised(advice)).log()[:, None]

        fits = torch.cat([fit(near + 0.3), fit(far - 0.3)], dim=1)
        # A cell that lies off the planes round it is either a mistake or a detail.
        misfits = _gaps(torch.cat([fits, measured[:, _COARSE:]], dim=1), source)
        features = features + self._run(self.again, [features, misfits])
        free, held = self.second(features).split(3, dim=1)
        fits = torch.cat([fits, fit(free)], dim=1)
        aligned, errors = aligned_planes(*advised(held), reading.rays)
        aligned = aligned.log()

        candidates = torch.cat([measured, aligned, fits], dim=1)
        misfits = _gaps(candidates[:, :-1], candidates[:, -1:])
        features = features + self._run(self.last, [features, misfits, (errors * 200).asinh() / 2])
        logits, nudge, odds = self.verdict(features).split([candidates.shape[1], 1, 1], dim=1)
        final = Choice(2 * logits, candidates)
        result, fine_share = final.made() + 0.01 * nudge, final.logits.softmax(1)[:, FINE]
        return Judgement(result[:, 0], 2 * odds[:, 0], fine_share, fits, aligned, (believed, final))

    @staticmethod
    def _run(layers: nn.Module, inputs: list[Tensor]) -> Tensor:
        """The planes need full precision, and the convolutions do not."""
        joined = torch.cat(inputs, dim=1).contiguous(memory_format=torch.channels_last)
        with backend.half_precision(joined.device):
            return layers(joined).float()


class _UNet(nn.Module):
    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.stem = _convolution(inputs, widths[0])
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in pairwise(widths))
        self.ups = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.falling = nn.ModuleList(_Block(width) for width in widths)
        self.rising = nn.ModuleList(_Block(width) for width in widths[:-1])

    def forward(self, images: Tensor) -> Tensor:
        levels = [self.falling[0](self.stem(images))]
        for index, down in enumerate(self.downs, 1):
            levels.append(self.falling[index](down(F.avg_pool2d(levels[-1], 2, ceil_mode=True))))
        features = levels.pop()
        for index, skip in reversed(list(enumerate(levels))):
            risen = F.interpolate(self.ups[index](features), scale_factor=2.0)
            features = self.rising[index](skip + risen[..., : skip.shape[2], : skip.shape[3]])
        return features


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = _convolution(width, width, 2.0), _convolution(width, width, 0.2)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(F.silu(self.first(F.silu(features))))


def _convolution(inputs: int, outputs: int, gain: float = 1.0) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1)
    nn.init.normal_(layer.weight, std=gain / (9 * inputs) ** 0.5)
    return layer


class _Head(nn.Linear):
    """On each cell's features. It starts near zero, and so from the usual fits."""

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.02)
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1).contiguous()


def _steps(maps: Tensor) -> Tensor:
    """Each cell of maps [..., h, w] less the one on its left, and above it: [..., 2, h, w]."""
    return torch.stack(
        [F.pad(maps.diff(dim=-1), (1, 0)), F.pad(maps.diff(dim=-2), (0, 0, 1, 0))], -3
    )


def _bearings(rays: Tensor, nearness: Tensor) -> Tensor:
    """The direction of each ray and the normal at its end, [B, 6, h, w]. Only up has a sign."""
    normals = torch.linalg.cross(*_steps(rays / nearness).unbind(2), dim=1)
    normals = normals * -(normals * rays).sum(1, keepdim=True).sign()
    units = F.normalize(torch.stack([rays, normals], dim=1), dim=2)
    return torch.cat([units[:, :, :2].abs(), units[:, :, 2:]], dim=2).flatten(1, 2) * 2


def _gaps(log_nearness: Tensor, other: Tensor) -> Tensor:
    """Relative differences, compressed so that both 1% and 50% are of order 1."""
    return ((log_nearness - other).detach() * 100).asinh() / 2
