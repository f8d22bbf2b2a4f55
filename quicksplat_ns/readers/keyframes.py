"""Chooses among photos that show nearly the same, so that dense video takes bounded time."""

from dataclasses import replace

import numpy as np
import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from scipy.spatial import KDTree

from quicksplat_ns.capture import Cameras, Points
from quicksplat_ns.readers.cameras import from_nerfstudio
from quicksplat_ns.readers.listing import reading
from quicksplat_ns.stereo.sparse_depth import nearest_points

ENOUGH = 400  # photos: up to here, only repeats are left out
MOST = 2000
# How far two cameras are apart: their distance over the typical depth, and TURN for each radian.
TURN = 0.35
REPEAT = 0.001
NOVEL = 0.03  # 8 cm in a room, or 5 degrees
STEP = 1.2
PROBED = 64  # cameras that the typical depth is judged from


def keyframes(outputs: DataparserOutputs) -> list[int]:
    """Photos that lie apart, the sharpest first. Their number follows the ground covered.

    No photo is opened: of two that show the same, the blurred one makes the smaller file.
    """
    cameras = from_nerfstudio(outputs.cameras)
    depth = _typical_depth(cameras, outputs.metadata.get("points3D_xyz", torch.empty(0, 3)))
    axes = cameras.rotations.flatten(1) * TURN / 2**0.5
    tree = KDTree(torch.cat([cameras.centres / depth, axes], dim=1).numpy())
    with reading("the capture"):
        sizes = np.array([path.stat().st_size for path in outputs.image_filenames])
    order = np.argsort(-sizes, kind="stable")

    apart = NOVEL if len(order) > ENOUGH else REPEAT
    chosen = _spaced(tree, order, apart)
    while len(chosen) < ENOUGH and apart > REPEAT:
        chosen = _spaced(tree, order, apart := apart / STEP)
    while len(chosen) > MOST:
        chosen = _spaced(tree, order, apart := apart * STEP)
    return sorted(chosen)


def subset(outputs: DataparserOutputs, chosen: list[int]) -> DataparserOutputs:
    def of(paths: list | None) -> list | None:
        return paths and [paths[index] for index in chosen]

    if chosen == list(range(len(outputs.image_filenames))):
        return outputs
    metadata = outputs.metadata
    return replace(
        outputs,
        image_filenames=of(outputs.image_filenames),
        cameras=outputs.cameras[torch.tensor(chosen)],
        mask_filenames=of(outputs.mask_filenames),
        metadata=metadata | {"depth_filenames": of(metadata.get("depth_filenames"))},
    )


def _spaced(tree: KDTree, order: np.ndarray, apart: float) -> list[int]:
    free, chosen = np.ones(tree.n, bool), []
    for index in order.tolist():
        if free[index]:
            chosen.append(index)
            free[tree.query_ball_point(tree.data[index], apart)] = False
    return chosen


def _typical_depth(cameras: Cameras, positions: torch.Tensor) -> float:
    """From the points or, with none in view, guessed to be as large as the cameras' spread."""
    probed = cameras[:: len(cameras) // PROBED + 1]
    nearness = nearest_points(probed, Points(positions, positions))
    if (nearness > 0).sum() > PROBED:
        return 1 / float(nearness[nearness > 0].median())
    return float((cameras.centres - cameras.centres.mean(0)).norm(dim=1).mean()) or 1.0
