"""Our disks as splatfacto's 3D Gaussians, which is what splat viewers open."""

import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from quicksplat_ns.capture import Similarity
from quicksplat_ns.render import Disks

THICKNESS = 0.01  # of a Gaussian, against its disk's smaller radius
NEARLY_ZERO = 1e-6  # keeps logits finite


def no_disks(device: torch.device) -> Disks:
    shapes = (0, 3), (0, 4), (0, 2), (0,), (0, 3)
    return Disks(*(torch.empty(shape, device=device) for shape in shapes))


@torch.no_grad()
def as_gaussians(disks: Disks, to_parser: Similarity) -> dict[str, Tensor]:
    """In the parser's frame, with log scales, and opacities and colours as logits."""
    x, y, z, w = Rotation.from_matrix(to_parser.rotation).as_quat().tolist()
    # Multiplies a quaternion by the frame's from the left.
    turn = disks.rotations.new_tensor(
        [[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]]
    )
    scales = torch.cat([disks.scales, THICKNESS * disks.scales.amin(dim=1, keepdim=True)], dim=1)
    return {
        "means": to_parser.apply(disks.positions),
        "quats": torch.nn.functional.normalize(disks.rotations @ turn.T, dim=1),
        "scales": (scales * to_parser.scale).log(),
        "opacities": disks.opacities.logit(NEARLY_ZERO)[:, None],
        "features_dc": disks.colours.logit(NEARLY_ZERO),
        "features_rest": disks.colours.new_empty(len(disks.colours), 0, 3),
    }
