"""The rows of each table of `accuracy.py`. Ablations are patches, so they need no option."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from unittest.mock import patch

import cases
import torch
import torch.nn.functional as F

from quicksplat_ns import backend, stereo
from quicksplat_ns.capture import Capture
from quicksplat_ns.evidence import ask
from quicksplat_ns.evidence.facts import VOXEL, Evidence
from quicksplat_ns.priors import Priors, gradient
from quicksplat_ns.priors.control import disks_on_evidence
from quicksplat_ns.priors.scaffold import LATENT, NAMED, Scaffold
from quicksplat_ns.refine import anchored
from quicksplat_ns.settings import Settings
from quicksplat_ns.sparse import Voxels, mean_by_row


@dataclass(frozen=True)
class Variant:
    settings: Settings
    spoil: Callable[[Capture], Capture] = lambda capture: capture
    patches: tuple = ()


def start_from_the_control(_: Priors, evidence: Evidence) -> tuple[Scaffold, list]:
    """In place of the initializer: the control's disks as latents."""
    disks = disks_on_evidence(evidence)
    facing = (disks.normals * ask(disks.positions, evidence.fine, VOXEL).direction).sum(1).sign()
    voxels, rows = Voxels.around(disks.positions, VOXEL)
    parts = [disks.positions, disks.normals * facing[:, None], disks.colours]
    points, normals, colours = mean_by_row(torch.cat(parts, 1), rows, len(voxels)).split(3, 1)
    named = [
        (points - voxels.centres(VOXEL)) / VOXEL,
        F.normalize(normals, dim=1),
        points.new_tensor([0, 0, 2]).expand_as(points),  # scales and opacity
        colours.logit(0.02),
    ]
    return Scaffold(voxels, F.pad(torch.cat(named, dim=1), (0, LATENT - NAMED))), []


def only_optimize(priors: Priors, scaffold: Scaffold, *given: object) -> tuple[Scaffold, list]:
    with backend.half_precision(scaffold.latents.device):
        return priors.optimizer(scaffold, *given), []


def without(*terms: str) -> Variant:
    weights = anchored.Weights(**dict.fromkeys(terms, 0.0))
    return Variant(CONTROL, patches=(patch.object(anchored, "WEIGHTS", weights),))


FULL, FAST = Settings(), Settings(refinement="none")
CONTROL, FAST_CONTROL = replace(FULL, priors="none"), replace(FAST, priors="none")
PAPER = Settings(correct_poses=False, stereo=False, refinement="published")
POINTS_ONLY = replace(PAPER, refinement="none")

NO_INITIALIZER = patch.object(Priors, "start", start_from_the_control)
NO_DENSIFIER = patch.object(Priors, "step", only_optimize)
NO_STEREO_NETWORK = patch.object(
    stereo, "estimate_depth", lambda views, points, _: stereo.depth.estimate_depth(views, points)
)

TABLES = {
    "methods": {
        "control, unrefined": Variant(FAST_CONTROL),
        "control": Variant(CONTROL),
        "quicksplat-fast": Variant(FAST),
        "quicksplat": Variant(FULL),
    },
    "networks": {
        "stereo network only": Variant(replace(FAST, steps=0), patches=(NO_INITIALIZER,)),
        "optimizer only": Variant(FAST, patches=(NO_INITIALIZER, NO_DENSIFIER)),
        "no densifier": Variant(FAST, patches=(NO_DENSIFIER,)),
        "no stereo network": Variant(FAST, patches=(NO_STEREO_NETWORK,)),
        **{f"{steps} steps": Variant(replace(FAST, steps=steps)) for steps in range(5)},
        "quicksplat-fast": Variant(FAST),
    },
    "views": {
        f"{views} views": Variant(FAST, patches=(patch.object(gradient, "VIEWS_A_STEP", views),))
        for views in (25, 50, 100)
    },
    "thin": {
        "every 4th photo: control, unrefined": Variant(FAST_CONTROL, cases.every_fourth),
        "every 4th photo: quicksplat-fast": Variant(FAST, cases.every_fourth),
        "every 4th photo: control": Variant(CONTROL, cases.every_fourth),
        "every 4th photo: quicksplat": Variant(FULL, cases.every_fourth),
    },
    "paper": {
        "quicksplat-paper, no priors": Variant(replace(PAPER, priors="none")),
        "quicksplat-paper": Variant(PAPER),
    },
    "gaps": {
        "points only: control": Variant(replace(POINTS_ONLY, priors="none")),
        "points only: initializer": Variant(replace(POINTS_ONLY, steps=0)),
        "points only: no densifier": Variant(POINTS_ONLY, patches=(NO_DENSIFIER,)),
        "points only: all": Variant(POINTS_ONLY),
    },
    "ablation": {
        "unrefined, poses as given": Variant(replace(FAST_CONTROL, correct_poses=False)),
        "without the anchors": without("start", "stereo", "outline"),
        "without patches": without("patches"),
        "without normals": without("normals"),
        "without flatness": without("turning", "bending"),
    },
    "frames": {
        "noisy poses": Variant(CONTROL, cases.shaken),
        "x 0.001, on its side": Variant(CONTROL, partial(cases.on_its_side, scale=1e-3)),
        "x 1000, on its side": Variant(CONTROL, partial(cases.on_its_side, scale=1e3)),
    },
}
