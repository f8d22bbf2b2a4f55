"""Where to look at a room from. A view is [2, 3]: the eye, and the point that it turns about."""

import torch
from nerfstudio.cameras.cameras import Cameras as ParserCameras
from torch import Tensor

from quicksplat_ns.scene import Scene

STEP_AHEAD = 0.05  # in the parser's unit: past the thumbnail of that photo
STRAYS = 0.02  # the share of disks that may lie beyond each side of the room
SAMPLES = 100_000
ABOVE = 0.0, -0.25, 0.6  # from the room's middle, in lengths of the room


def from_photo(cameras: ParserCameras) -> Tensor:
    """The middle photo's, in the parser's frame."""
    pose = cameras.camera_to_worlds[len(cameras) // 2].cpu()
    backward, centre = pose[:, 2], pose[:, 3]
    return torch.stack([centre - STEP_AHEAD * backward, centre - backward])


def from_above(scene: Scene) -> Tensor:
    """Of the whole room, in the working frame."""
    low, high = _bounds(scene)
    middle = (low + high) / 2
    return torch.stack([middle + torch.tensor(ABOVE) * (high - low).norm(), middle])


def ceiling_cut(scene: Scene) -> float:
    """Halfway from the highest camera to the top of the room, so a ceiling may sag or slope."""
    return float(scene.cameras.centres[:, 2].max().cpu() + _bounds(scene)[1, 2]) / 2


def _bounds(scene: Scene) -> Tensor:
    """The lowest and the highest corner: [2, 3]."""
    some = scene.disks.positions[:: 1 + len(scene.disks) // SAMPLES].cpu()
    return some.quantile(torch.tensor([STRAYS, 1 - STRAYS]), dim=0)
