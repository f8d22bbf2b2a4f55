"""How near a mesh is to the truth. Lengths are in metres."""

from __future__ import annotations

import math

import torch
from scipy.spatial import cKDTree
from torch import Tensor

from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.evidence import ask
from quicksplat_ns.mesh.raster import cast_depth
from quicksplat_ns.mesh.triangles import Mesh
from quicksplat_ns.sparse import Voxels, mean_by_row

SAMPLES = 500_000
JUDGED_BEHIND = 0.3  # how far behind the true surface a sample still counts
MATCH = 0.05  # the threshold of the F-score
TRUE_SPACING = 0.025  # of the points that are taken from the maps


def score_mesh(mesh: Mesh, truth: DepthMaps, true_points: Tensor | None = None) -> dict[str, float]:
    """Scores against true depth maps and surface points [P, 3], by default those of the maps.

    abs_err: the mean z-depth error of the true pixels whose rays hit the mesh.
    coverage: the share of true pixels whose rays do.
    acc_2cm, acc_5cm, acc_10cm: the share with less error than that. A miss is wrong.
    chamfer, f_5cm: between the true points and samples of the mesh. A sample counts against the
        mesh only if a true map sees it, or hides it by at most 30 cm.

    A mean over nothing, such as the error of an empty mesh, is NaN.
    """
    if true_points is None:
        true_points = _points_of(truth)
    mesh, truth = mesh.to("cpu"), truth.to("cpu")
    return _depth_scores(mesh, truth) | _surface_scores(mesh, truth, true_points.cpu())


def _points_of(truth: DepthMaps) -> Tensor:
    points = truth.cameras.unproject(truth.depth)[truth.depth > 0]
    voxels, rows = Voxels.around(points, TRUE_SPACING)
    return mean_by_row(points, rows, len(voxels))


def _depth_scores(mesh: Mesh, truth: DepthMaps) -> dict[str, float]:
    known = truth.depth > 0
    depth = cast_depth(mesh, truth.cameras)[known]
    errors = (depth - truth.depth[known]).abs()[depth > 0]
    pixels = max(len(depth), 1)
    return {
        "abs_err": float(errors.mean()),
        "coverage": len(errors) / pixels,
        **{f"acc_{cm}cm": int((errors < cm / 100).sum()) / pixels for cm in (2, 5, 10)},
    }


def _surface_scores(mesh: Mesh, truth: DepthMaps, true_points: Tensor) -> dict[str, float]:
    if mesh.is_empty or len(true_points) == 0:
        return {"chamfer": math.nan, "f_5cm": 0.0}
    samples = _sample(mesh)
    votes = ask(samples, DepthMaps.certain(truth.cameras, truth.depth), JUDGED_BEHIND)
    to_truth = _distances(samples[votes.free + votes.near > 0], true_points)
    to_mesh = _distances(true_points, samples)
    precision, recall = (int((d < MATCH).sum()) / max(len(d), 1) for d in (to_truth, to_mesh))
    return {
        "chamfer": float(to_truth.mean() + to_mesh.mean()) / 2,
        "f_5cm": 2 * precision * recall / (precision + recall) if precision else 0.0,
    }


def _sample(mesh: Mesh) -> Tensor:
    """Points [SAMPLES, 3] spread by area, the same every time."""
    running = mesh.area_vectors().norm(dim=-1).double().cumsum(0)
    marks = (torch.arange(SAMPLES).double() + 0.5) / SAMPLES * running[-1]
    faces = mesh.faces[torch.searchsorted(running, marks)]
    a, b, c = (mesh.vertices.index_select(0, corner) for corner in faces.T)
    out, across = torch.rand(2, SAMPLES, 1, generator=torch.Generator().manual_seed(0))
    return a + out.sqrt() * (b - a + across * (c - b))


def _distances(points: Tensor, targets: Tensor) -> Tensor:
    """From each of points [P, 3] to the nearest target: [P]."""
    tree = cKDTree(targets.numpy(), leafsize=32, balanced_tree=False, compact_nodes=False)
    return torch.from_numpy(tree.query(points.numpy(), workers=torch.get_num_threads())[0])
