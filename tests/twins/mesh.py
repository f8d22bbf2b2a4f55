import numpy as np
import pytest
import torch

from quicksplat_ns.mesh import Mesh
from tests.twins.shapes import world_rays


def require_open3d():
    open3d = pytest.importorskip("open3d")
    if not isinstance(getattr(open3d, "__version__", None), str):
        pytest.skip("open3d is only a stand-in here")
    return open3d


def fuse_with_open3d(maps, voxel_size):
    """Open3D's TSDF and marching cubes, at our truncation."""
    o3d = require_open3d()
    float32 = o3d.core.float32
    grid = o3d.t.geometry.VoxelBlockGrid(
        ("tsdf", "weight"), (float32, float32), (1, 1), voxel_size, 8, 10_000
    )
    options = {"depth_scale": 1.0, "depth_max": 100.0, "trunc_voxel_multiplier": 4.0}
    cameras = maps.cameras
    for depth, pose, lens in zip(
        maps.depth, cameras.world_to_camera, cameras.intrinsics, strict=True
    ):
        fx, fy, cx, cy = lens.tolist()
        view = (
            o3d.t.geometry.Image(o3d.core.Tensor(depth.numpy())),
            o3d.core.Tensor(np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])),
            o3d.core.Tensor(np.vstack([pose.double().numpy(), [0, 0, 0, 1]])),
        )
        grid.integrate(grid.compute_unique_block_coordinates(*view, **options), *view, **options)
    mesh = grid.extract_triangle_mesh(weight_threshold=0.5)
    vertices, faces = mesh.vertex.positions.numpy(), mesh.triangle.indices.numpy()
    return Mesh.grey(torch.tensor(vertices), torch.tensor(faces).long())


def cast_depth(mesh, cameras):
    """Solves origin + t * direction = a + u * (b - a) + v * (c - a) for every ray and face."""
    origins, directions = (x.double()[..., None, :] for x in world_rays(cameras))
    a, b, c = mesh.vertices.double()[mesh.faces].unbind(1)
    columns = torch.stack(torch.broadcast_tensors(-directions, b - a, c - a), dim=-1)
    t, u, v = (columns.inverse() @ (origins - a)[..., None])[..., 0].unbind(-1)
    hit = (t > 0) & (u >= 0) & (v >= 0) & (u + v <= 1)
    return torch.where(hit, t, torch.inf).amin(-1).nan_to_num(posinf=0).float()
