"""The one shape that rooms are made of, and rays cast at a set of them.

A solid is a box whose edges are rounded by a radius along each of its axes. With p in its own
frame, it is where |max(|p| - (half - radii), 0) / radii| <= 1. Tiny radii give a box, two full ones
a cylinder, three an ellipsoid. The left side is convex along a ray, so Newton's method, started
where the ray enters the box, reaches the first hit from outside and never steps over it.

Vectors are stored [3, N] throughout rendering, which torch handles faster than [N, 3].
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from quicksplat_ns import backend

SHARP = 1e-3  # the radius of an edge that is not rounded, in metres
TOLERANCE = 2e-5  # how near to a surface counts as on it, in metres
NEWTON_STEPS = 12
FAR = 1e3  # the distance given to a ray that hits nothing


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(0)


def unit(vectors: Tensor) -> Tensor:
    return vectors * dot(vectors, vectors).clamp(min=1e-20).rsqrt()


@dataclass(frozen=True)
class Solids:
    """S solids, under a complete binary tree of bounds with L leaves; node n has 2n and 2n + 1."""

    shapes: Tensor  # [S, 18] float32: centre, the three axes, half sizes, radii
    bounds: Tensor  # [2L, 6] float32: each node's lowest and highest corner
    skips: Tensor  # [2L] int32: the node to visit after this one's subtree; 0 at the end
    leaves: Tensor  # [L] int32: the solid at node L + i

    @staticmethod
    def of(shapes: np.ndarray, device: torch.device) -> Solids:
        reach = np.einsum("sij,si->sj", np.abs(shapes[:, 3:12]).reshape(-1, 3, 3), shapes[:, 12:15])
        boxes = np.hstack([shapes[:, :3] - reach - SHARP, shapes[:, :3] + reach + SHARP])
        leaves = _sorted_leaves(boxes)
        levels = [boxes[leaves]]
        while len(levels[0]) > 1:
            left, right = levels[0][::2], levels[0][1::2]
            lowest, highest = np.minimum(left, right)[:, :3], np.maximum(left, right)[:, 3:]
            levels.insert(0, np.hstack([lowest, highest]))
        following = np.arange(2 * len(leaves)) + 1
        skips = following // (following & -following)
        return Solids(
            torch.tensor(shapes, dtype=torch.float32, device=device),
            torch.tensor(np.vstack([levels[0], *levels]), dtype=torch.float32, device=device),
            torch.tensor(np.where(skips == 1, 0, skips), dtype=torch.int32, device=device),
            torch.tensor(leaves, dtype=torch.int32, device=device),
        )

    def cast(self, origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """Distance [N] and solid [N] of the first hits of unit rays [3, N]; FAR and -1 for a miss.

        A ray that starts inside a solid hits it at 0. Neighbouring rays should be alike, for speed.
        """
        rays = torch.cat([origins, directions])
        distance = rays.new_empty(rays.shape[1])
        solid = torch.empty_like(distance, dtype=torch.int32)
        if len(distance):
            kernels = backend.kernels("quicksplat_ns.rooms.cast", rays.device)
            kernels.cast(self.shapes, self.bounds, self.skips, self.leaves, rays, distance, solid)
        return distance, solid

    def surface(self, solid: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """Outward normals [3, N] and texture coordinates [2, N], in metres, of points on solids."""
        centre, axes, half, radii = columns(self.shapes, solid).split([3, 9, 3, 3])
        axes = axes.view(3, 3, -1)
        local = (axes * (points - centre)).sum(1)
        slope = (local.abs() - half + radii).clamp(min=0) / radii.square()
        normals = unit((axes * slope.copysign(local)[:, None]).sum(0))
        # Measured from the world's origin, so that a pattern runs on across the pieces of a wall.
        x, y, z = (axes * points).sum(1)
        faces_z = slope[2] >= torch.maximum(slope[0], slope[1])
        faces_x = (slope[0] > slope[1]) & ~faces_z
        return normals, torch.stack([torch.where(faces_x, y, x), torch.where(faces_z, y, z)])


def columns(table: Tensor, rows: Tensor) -> Tensor:
    """Rows [N] of a table [S, C], as [C, N]."""
    return table.T.contiguous().gather(1, rows.long().expand(table.shape[1], -1))


def _sorted_leaves(boxes: np.ndarray) -> np.ndarray:
    """Halves every node of a level at once, by whichever of the six bounds varies most in it."""
    count = 1 << (len(boxes) - 1).bit_length()
    smallest = np.argsort((boxes[:, 3:] - boxes[:, :3]).sum(1), kind="stable")
    nodes = np.concatenate([smallest, smallest[: count - len(boxes)]])[None]
    while nodes.shape[1] > 1:
        members = boxes.T[:, nodes]
        keys = members[members.var(2).argmax(0), np.arange(len(nodes))]
        nodes = np.take_along_axis(nodes, keys.argsort(1, kind="stable"), 1)
        nodes = nodes.reshape(2 * len(nodes), -1)
    return nodes[:, 0]
