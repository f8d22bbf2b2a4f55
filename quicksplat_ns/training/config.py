"""The options of `quicksplat train`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass
class TrainingConfig:
    """Train the priors on generated rooms: first the initializer, then the other networks."""

    output_dir: Path = Path("outputs/priors")
    """Where priors.safetensors and the TensorBoard curves go."""
    resume: Path | None = None
    """A priors file to go on from, at the steps that it has taken."""
    initializer_steps: int = 4700
    """Length of the first phase, in all."""
    loop_steps: int = 2600
    """Length of the second phase, in all. A room gives five steps."""
    minutes: float | None = None
    """Save and stop after this long, even if steps are left."""
    rooms: int = 400
    """Rooms to generate and keep on the device."""
    batch: int = 4
    """Rooms a step in the first phase. The second takes half as many."""
    views: int = 60
    """Photos of a room, on average."""
    width: int = 560
    """Width of a photo, in pixels."""
    seed: int = 0
    """Seeds the weights, the rooms and their order."""
