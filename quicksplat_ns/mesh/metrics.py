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
ACCURACIES = {f"acc_{cm}cm": cm / 100 for cm in (2, 5, 10)}
PAPER_SAMPLES = 200_000
PAPER_BOX = 1.2  # times the truth's bounding box: samples beyond that are dropped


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
        true_points = points_of(truth)
    mesh, truth = mesh.to("cpu"), truth.to("cpu")
    return _depth_scores(mesh, truth) | _surface_scores(mesh, true_points.cpu(), truth)


def score_surface(mesh: Mesh, truth: Mesh) -> dict[str, float]:
    """chamfer and f_5cm where there are no cameras, so that all of both surfaces counts.

    A truth with no faces is a cloud of points.
    """
    truth = truth.to("cpu")
    true_points = truth.vertices if truth.is_empty else _sample(truth)
    return _surface_scores(mesh.to("cpu"), true_points, None)


def paper_depth_scores(depth: Tensor, truth: DepthMaps) -> dict[str, float]:
    """The QuickSplat paper's abs_err and acc_* of rendered depth [V, H, W], as means over images.

    An empty pixel has depth 0, and counts with all of that error.
    """
    known = truth.depth > 0
    pixels = known.sum((1, 2))
    errors = (depth - truth.depth).abs()
    images = {"abs_err": errors} | {name: errors < most for name, most in ACCURACIES.items()}
    return {
        f"paper_{name}": float(((values * known).sum((1, 2)) / pixels)[pixels > 0].mean())
        for name, values in images.items()
    }


def paper_chamfer(mesh: Mesh, truth: Mesh) -> float:
    """The paper's Chamfer distance: in the L1 norm, both ways added, unseen regions included."""
    # Independent draws, as the paper's are. Evenly spread samples would lie nearer, and flatter us.
    draws = torch.rand(2, 3, PAPER_SAMPLES, generator=torch.Generator().manual_seed(0))
    samples, true_points = _on(mesh.to("cpu"), *draws[0]), _on(truth.to("cpu"), *draws[1])
    low, high = true_points.aminmax(dim=0)
    samples = samples[((2 * samples - low - high).abs() <= PAPER_BOX * (high - low)).all(dim=1)]
    both_ways = (samples, true_points), (true_points, samples)
    return sum(float(_distances(*pair, norm=1).mean()) for pair in both_ways)


def points_of(truth: DepthMaps) -> Tensor:
    """The surface that the maps see, evenly spaced: [P, 3]."""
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
        **{name: int((errors < most).sum()) / pixels for name, most in ACCURACIES.items()},
    }


def _surface_scores(mesh: Mesh, true_points: Tensor, maps: DepthMaps | None) -> dict[str, float]:
    if mesh.is_empty or len(true_points) == 0:
        return {"chamfer": math.nan, "f_5cm": 0.0}
    samples = judged = _sample(mesh)
    if maps is not None:
        votes = ask(samples, DepthMaps.certain(maps.cameras, maps.depth), JUDGED_BEHIND)
        judged = samples[votes.free + votes.near > 0]
    to_truth, to_mesh = _distances(judged, true_points), _distances(true_points, samples)
    precision, recall = (int((d < MATCH).sum()) / max(len(d), 1) for d in (to_truth, to_mesh))
    return {
        "chamfer": float(to_truth.mean() + to_mesh.mean()) / 2,
        "f_5cm": 2 * precision * recall / (precision + recall) if precision else 0.0,
    }


def _sample(mesh: Mesh) -> Tensor:
    """Points [SAMPLES, 3] spread by area, the same every time."""
    within = torch.rand(2, SAMPLES, generator=torch.Generator().manual_seed(0))
    return _on(mesh, (torch.arange(SAMPLES).double() + 0.5) / SAMPLES, *within)


def _on(mesh: Mesh, share: Tensor, out: Tensor, across: Tensor) -> Tensor:
    """Points [P, 3] from numbers [P] in 0..1: a share of the area picks a face, the rest a spot."""
    running = mesh.area_vectors().norm(dim=-1).double().cumsum(0)
    faces = mesh.faces[torch.searchsorted(running, share.double() * running[-1])]
    a, b, c = (mesh.vertices.index_select(0, corner) for corner in faces.T)
    return a + out[:, None].sqrt() * (b - a + across[:, None] * (c - b))


def _distances(points: Tensor, targets: Tensor, norm: int = 2) -> Tensor:
    """From each of points [P, 3] to the nearest target: [P]."""
    tree = cKDTree(targets.numpy(), leafsize=32, balanced_tree=False, compact_nodes=False)
    return torch.from_numpy(tree.query(points.numpy(), p=norm, workers=torch.get_num_threads())[0])
