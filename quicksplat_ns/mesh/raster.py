"""A z-buffer for meshes, on the host. It finds what each pixel centre's ray hits, exactly."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numba import njit
from torch import Tensor

from quicksplat_ns.capture import Cameras
from quicksplat_ns.mesh.triangles import Mesh
from quicksplat_ns.threads import threaded

_SLACK = 1e-6  # pixels round a face's bounds, for centres that lie exactly on them


@dataclass(frozen=True)
class Hits:
    """Where the rays of V cameras first meet a mesh. On the CPU."""

    depth: Tensor  # [V, H, W] float32 z-depth; 0 for a miss
    face: Tensor  # [V, H, W] int32; -1 for a miss
    weights: Tensor  # [V, H, W, 3] float32, of that face's corners; 0 for a miss

    def interpolate(self, faces: Tensor, values: Tensor) -> Tensor:
        """Values [N, C] at the vertices, at each pixel: [V, H, W, C] float32; 0 for a miss."""
        image = torch.zeros(*self.face.shape, values.shape[1])
        hit = self.face >= 0
        corners = values.float()[faces[self.face[hit].long()]]
        image[hit] = (corners * self.weights[hit][..., None]).sum(1)
        return image


def cast(mesh: Mesh, cameras: Cameras, cull_backs: bool = False) -> Hits:
    size = len(cameras), cameras.height, cameras.width
    depth, weights = torch.zeros(size), torch.zeros(*size, 3)
    face = torch.full(size, -1, dtype=torch.int32)
    reals = mesh.vertices, cameras.world_to_camera, cameras.intrinsics
    faces = mesh.faces.cpu().long().contiguous()
    doubles = (x.cpu().double().contiguous() for x in reals)
    _draw_views(faces, *doubles, cull_backs, depth, face, weights)
    return Hits(depth, face, weights)


def cast_depth(mesh: Mesh, cameras: Cameras) -> Tensor:
    """The z-depth [V, H, W] of either side of the mesh, 0 for a miss, on the cameras' device."""
    return cast(mesh, cameras).depth.to(cameras.device)


@threaded()
def _draw_views(
    thread: int,
    threads: int,
    faces: np.ndarray,
    vertices: np.ndarray,
    poses: np.ndarray,
    intrinsics: np.ndarray,
    cull_backs: bool,
    depth: np.ndarray,
    face: np.ndarray,
    weights: np.ndarray,
) -> None:
    _, height, width = depth.shape
    for view in range(thread, len(poses), threads):
        points, outside = _project(vertices, poses[view], intrinsics[view], width, height)
        _draw(faces, points, outside, cull_backs, depth[view], face[view], weights[view])


@njit(cache=True)
def _project(
    vertices: np.ndarray, pose: np.ndarray, lens: np.ndarray, width: int, height: int
) -> tuple[np.ndarray, np.ndarray]:
    """Homogeneous pixels [N, 3], and for each a bit for every side of the frustum it is beyond."""
    points, outside = np.empty_like(vertices), np.empty(len(vertices), np.uint8)
    for i in range(len(vertices)):
        a, b, c = vertices[i, 0], vertices[i, 1], vertices[i, 2]
        x = pose[0, 0] * a + pose[0, 1] * b + pose[0, 2] * c + pose[0, 3]
        y = pose[1, 0] * a + pose[1, 1] * b + pose[1, 2] * c + pose[1, 3]
        z = pose[2, 0] * a + pose[2, 1] * b + pose[2, 2] * c + pose[2, 3]
        x, y = lens[0] * x + lens[2] * z, lens[1] * y + lens[3] * z
        points[i, 0], points[i, 1], points[i, 2] = x, y, z
        outside[i] = (x < 0) + 2 * (x > width * z) + 4 * (y < 0) + 8 * (y > height * z)
        outside[i] += 16 * (z <= 0)
    return points, outside


@njit(cache=True, inline="always")
def _cross(points: np.ndarray, i: int, j: int) -> tuple[float, float, float]:
    return (
        points[i, 1] * points[j, 2] - points[i, 2] * points[j, 1],
        points[i, 2] * points[j, 0] - points[i, 0] * points[j, 2],
        points[i, 0] * points[j, 1] - points[i, 1] * points[j, 0],
    )


@njit(cache=True, inline="always", error_model="numpy")
def _span(points: np.ndarray, a: int, b: int, c: int, axis: int, size: int) -> tuple[int, int]:
    """The range of pixels along an image axis that a face may cover."""
    if min(points[a, 2], points[b, 2], points[c, 2]) <= 0:
        return 0, size
    p = points[a, axis] / points[a, 2]
    q = points[b, axis] / points[b, 2]
    r = points[c, axis] / points[c, 2]
    low, high = np.ceil(min(p, q, r) - 0.5 - _SLACK), np.floor(max(p, q, r) + 0.5 + _SLACK)
    return int(max(0.0, low)), int(min(float(size), high))


@njit(cache=True, error_model="numpy")
def _draw(
    faces: np.ndarray,
    points: np.ndarray,
    outside: np.ndarray,
    cull_backs: bool,
    depth: np.ndarray,
    face: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Edge functions in homogeneous coordinates need no clipping (Olano and Greer, 1997).

    Two faces get exactly opposite values on the edge that they share, so no ray slips between.
    """
    height, width = depth.shape
    for index in range(len(faces)):
        a, b, c = faces[index, 0], faces[index, 1], faces[index, 2]
        if outside[a] & outside[b] & outside[c]:
            continue
        p, q, r = _cross(points, b, c), _cross(points, c, a), _cross(points, a, b)
        volume = p[0] * points[a, 0] + p[1] * points[a, 1] + p[2] * points[a, 2]
        if not (volume < 0 or (volume > 0 and not cull_backs)):
            continue
        left, right = _span(points, a, b, c, 0, width)
        top, bottom = _span(points, a, b, c, 1, height)
        per_volume = 1 / volume
        for row in range(top, bottom):
            for column in range(left, right):
                x, y = column + 0.5, row + 0.5
                u = (p[0] * x + p[1] * y + p[2]) * per_volume
                v = (q[0] * x + q[1] * y + q[2]) * per_volume
                w = (r[0] * x + r[1] * y + r[2]) * per_volume
                if min(u, v, w) < 0 or u + v + w == 0:
                    continue
                z = 1 / (u + v + w)
                if face[row, column] < 0 or z < depth[row, column]:
                    depth[row, column], face[row, column] = z, index
                    weights[row, column, 0] = u * z
                    weights[row, column, 1] = v * z
                    weights[row, column, 2] = w * z
