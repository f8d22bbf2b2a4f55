"""The options of `quicksplat train`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass
class TrainingConfig:
    """Train the priors: the stereo network, the initializer, then the other networks.

    The defaults are near the shipped weights'. Under torchrun, the processes train together.
    """

    output_dir: Path = Path("outputs/priors")
    """Where priors.safetensors and the TensorBoard curves and pictures go."""
    resume: Path | None = None
    """A priors file to go on from, at the steps that it has taken and at its own size."""
    scannetpp: Path | None = None
    """The root of ScanNet++, whose training split then takes the place of generated rooms."""
    size: Literal["shipped", "published"] = "shipped"
    """8M parameters, or the paper's 68M."""
    stereo_steps: int = 7400
    """Length of the stereo network's training, in all. With 0, the priors have no such network."""
    initializer_steps: int = 5200
    """Length of the first phase, in all."""
    loop_steps: int = 3000
    """Length of the second phase, in all. A room gives five steps."""
    credit: int = 1
    """How many of those five steps one gradient passes through."""
    minutes: float | None = None
    """Save and stop after this long, even if steps are left."""
    rooms: int = 120
    """Rooms to keep on the device for each stack. Stereo keeps a few views of 4 times as many."""
    renew_every: int = 40
    """Steps after which the oldest of those rooms makes way for a new one. In stereo, 8 do."""
    workers: int = 6
    """Processes that make stereo's rooms on the device. With 0, the training process does."""
    batch: int = 4
    """Rooms in a stack in the first phase. The second takes half as many."""
    stacks: int | None = None
    """Stacks that a step averages, shared among the processes. By default, one each."""
    views: int = 60
    """Photos of a room, on average."""
    width: int = 560
    """Width of a photo, in pixels."""
    seed: int = 0
    """Seeds the weights, the rooms and their order."""
