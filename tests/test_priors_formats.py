"""Older priors files, whose stereo networks had fewer inputs and choices."""

import json
import math
from dataclasses import asdict, replace

import pytest
import torch
from safetensors.torch import save_file

from quicksplat_ns.priors import Priors
from quicksplat_ns.priors.files import read_priors
from quicksplat_ns.stereo.network import CUES, Reading
from tests.test_priors import TINY

# The shapes of format 3, at widths of 8, where they differ from today's.
SHAPES = {
    "unet.stem": (8, 34, 3, 3),
    "first": (9, 8),
    "again.0": (8, 12, 3, 3),
    "second": (3, 8),
    "last.0": (8, 13, 3, 3),
    "verdict": (8, 8),
}
# What the code of each format made of `waves`: the log nearness and the odds of three cells.
ANSWERS = {
    2: [-0.9543, -0.7946, -0.8312, -0.1927, 0.9737, -1.2192],
    3: [-0.9722, -0.9206, -0.7787, -1.2319, 0.2547, -0.1035],
}


def waves(*shape):
    """Numbers in -1..1 that look random, and are the same with every torch."""
    return (torch.arange(math.prod(shape)).double() ** 2 * 0.37).sin().float().view(shape)


def old_file(path, version):
    architecture = replace(TINY, stereo=[8, 8])
    shapes = {name: weight.shape for name, weight in Priors(architecture).state_dict().items()}
    for layer, shape in (SHAPES | ({"unet.stem": (8, 31, 3, 3)} if version == 2 else {})).items():
        shapes |= {f"stereo.{layer}.weight": shape, f"stereo.{layer}.bias": shape[:1]}
    weights = {name: (waves(*shape) / 8).half() for name, shape in shapes.items()}
    about = {
        "format_version": version,
        "architecture": asdict(architecture),
        "steps": {"stereo": 9},
    }
    save_file(weights, path, {"quicksplat": json.dumps(about)})
    return path


@pytest.mark.parametrize("version", [2, 3])
def test_an_older_stereo_network_answers_as_it_did(tmp_path, version):
    priors, steps = read_priors(old_file(tmp_path / "old", version))
    reading = Reading(0.4 + waves(1, 5, 6, 6) / 10, waves(1, CUES, 6, 6).half(), waves(1, 3, 6, 6))
    answer = priors.stereo(reading)
    cells = torch.cat([answer.log_nearness[0, 2, ::2], answer.odds[0, 2, ::2]])
    assert cells.tolist() == pytest.approx(ANSWERS[version], abs=2e-4)
    assert steps == {"stereo": 9}
