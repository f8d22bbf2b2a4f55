"""What a user may choose about a reconstruction. One set of defaults serves every scene."""

from dataclasses import dataclass
from typing import Literal


@dataclass
class Settings:
    priors: str = "shipped"
    """A priors file; `shipped` for the package's own; `none` for the control, which uses no learned
    weights and puts disks straight on the evidence."""
    correct_poses: bool = True
    """Adjust the cameras to fit the photos, each held near its given pose."""
    stereo: bool = True
    """Measure depth from the photos. Without it, the evidence is the capture's points."""
    steps: int = 5
    """Rounds of the densifier and the optimizer."""
    refinement: Literal["anchored", "published", "none"] = "anchored"
    """Gradient descent on the disks: held to the surface and to stereo; on colour alone for 2,000
    steps, as in the paper; or not at all."""
    metres_per_unit: float | None = None
    """The length of the input's unit, if known. Without it, sizes follow the typical depth."""
    seed: int = 0
    """Seeds every random choice."""
    rasterizer: Literal["builtin", "gsplat"] = "builtin"
    """What draws the disks while they are fitted. gsplat is slower, and needs a GPU and nvcc."""
    convolution: Literal["builtin", "torchsparse"] = "builtin"
    """What runs the networks' sparse convolutions. torchsparse must be built from its source."""
