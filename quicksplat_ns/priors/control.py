"""The control: disks straight on the evidence, with no learned weights."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from scipy.spatial import KDTree
from torch import Tensor

from quicksplat_ns.capture.frames import FARTHEST
from quicksplat_ns.evidence.facts import VOXEL, Evidence
from quicksplat_ns.evidence.votes import ask
from quicksplat_ns.mesh import fuse
from quicksplat_ns.render import Disks, rotations_facing
from quicksplat_ns.sparse import Voxels, mean_by_row

_SPACING = 0.75 * VOXEL  # as many disks on a flat wall as two to a voxel
_SCALE = 0.65 * _SPACING
_WIDEST = 5 * VOXEL
_OPACITY = 0.9


def disks_on_evidence(evidence: Evidence) -> Disks:
    """On the fusion of the sure depths or, if there is none, on the points."""
    mesh = fuse(evidence.sure.within(FARTHEST), evidence.views.photos, VOXEL / 2)
    if not mesh.is_empty:
        a, b, c = mesh.vertices[mesh.faces.long()].unbind(1)
        colours = mesh.colours[mesh.faces[:, 0].long()] / 255
        return disks_on_surface((a + b + c) / 3, mesh.area_vectors(), colours)
    points = evidence.points
    votes = ask(points.positions, evidence.fine, VOXEL)
    seen = votes.seen > 0
    disks = disks_on_surface(points.positions[seen], votes.direction[seen], points.colours[seen])
    # Points are far apart, so each disk reaches towards its nearest neighbours.
    positions = disks.positions.cpu().numpy()
    gaps = torch.from_numpy(KDTree(positions).query(positions, k=[2, 3, 4])[0].mean(1))
    return replace(
        disks, scales=(gaps.to(disks.scales) / 2).clamp(_SCALE, _WIDEST)[:, None].repeat(1, 2)
    )


def disks_on_surface(points: Tensor, normals: Tensor, colours: Tensor) -> Disks:
    """Evenly spaced disks on samples [P, 3] of a surface. A normal's length is its weight."""
    cells, rows = Voxels.around(points, _SPACING)
    means = mean_by_row(torch.cat([points, normals, colours], dim=1), rows, len(cells))
    positions, normals, colours = means.split(3, dim=1)
    return Disks(
        positions=positions.contiguous(),
        rotations=rotations_facing(F.normalize(normals, dim=1)),
        scales=positions.new_full((len(cells), 2), _SCALE),
        opacities=positions.new_full((len(cells),), _OPACITY),
        colours=colours.contiguous(),
    )
