"""What an export may do to a mesh on the CPU: simplify it, and find its floor."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from quicksplat_ns.mesh.triangles import Mesh
from quicksplat_ns.sparse import mean_by_row

_ROUGH_FACES, _ROUGH_EXCESS = 30_000, 1.5  # the first pass leaves this many, or so many times more
_HASTE = 3  # of 10. At the default of 7, more faces fold over.
_LEVEL = 0.9  # the least upward part of a floor's normal
_FLOOR_BAND = 0.04  # how far a floor may stray up or down, in the working unit
_FLOOR_SHARE = 0.2  # of the largest level surface: a table may be larger than what is seen of it
_LEAST_FLOOR = 0.1  # an area


def simplified(mesh: Mesh, most_faces: int) -> Mesh:
    """By quadric edge collapse, which spends the faces where the surface bends.

    The first library is ten times faster, but stalls on holes and loops. The second does not.
    """
    if len(mesh.faces) <= most_faces:
        return mesh
    import fast_simplification
    import pymeshlab  # no other part of an export needs these

    points, triangles = mesh.vertices.double().numpy(), mesh.faces.int().numpy()
    rough = min(len(triangles), max(_ROUGH_FACES, round(_ROUGH_EXCESS * most_faces)))
    meshes = pymeshlab.MeshSet()
    meshes.add_mesh(
        pymeshlab.Mesh(
            *fast_simplification.simplify(points, triangles, target_count=rough, agg=_HASTE)
        )
    )
    meshes.meshing_decimation_quadric_edge_collapse(
        targetfacenum=most_faces, preservenormal=True, planarquadric=True
    )
    result = meshes.current_mesh()
    vertices, faces = result.vertex_matrix(), torch.from_numpy(result.face_matrix()).long()
    if len(faces) == 0:
        return replace(mesh, faces=faces)

    # A new vertex stands for the old one nearest to it, and for those that it is nearest to.
    sources = np.concatenate([KDTree(points).query(vertices)[1], np.arange(len(points))])
    rows = torch.tensor(
        np.concatenate([np.arange(len(vertices)), KDTree(vertices).query(points)[1]])
    )

    def averaged(values: Tensor) -> Tensor:
        return mean_by_row(values[sources].float(), rows, len(vertices))

    colours = averaged(mesh.colours).round().byte()
    support = None if mesh.support is None else averaged(mesh.support[:, None])[:, 0]
    return Mesh(
        torch.from_numpy(vertices).contiguous(), faces.contiguous(), colours, support
    ).without_floaters(0)


def floor_height(mesh: Mesh) -> float | None:
    """The z of the lowest large surface that faces up, in the working frame, if there is one."""
    vectors = mesh.area_vectors()
    level = vectors[:, 2] > _LEVEL * vectors.norm(dim=1)
    heights, order = mesh.vertices[mesh.faces[level], 2].mean(dim=1).sort()
    below = torch.cat([torch.zeros(1), vectors[level, 2][order]]).double().cumsum(0)
    first, last = (torch.searchsorted(heights, heights + side * _FLOOR_BAND) for side in (-1, 1))
    near = below[last] - below[first]  # the level area at about each height
    if not (near > _LEAST_FLOOR).any():
        return None
    lowest = heights[near >= _FLOOR_SHARE * near.max()][0]
    peak = near.masked_fill(heights > lowest + 3 * _FLOOR_BAND, 0).argmax()
    middle = torch.searchsorted(below[1:], (below[first[peak]] + below[last[peak]]) / 2)
    return float(heights[middle])
