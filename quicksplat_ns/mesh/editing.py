"""What an export may do to a mesh on the CPU: simplify it, and find its floor."""

from __future__ import annotations

import numpy as np
import torch
from scipy.spatial import KDTree

from quicksplat_ns.mesh.triangles import Mesh

_LEVEL = 0.9  # the least upward part of a floor's normal
_FLOOR_BAND = 0.04  # how far a floor may stray up or down, in the working unit
_FLOOR_SHARE = 0.2  # of the largest level surface: a table may be larger than what is seen of it
_LEAST_FLOOR = 0.1  # an area


def simplified(mesh: Mesh, most_faces: int) -> Mesh:
    """By quadric edge collapse, which spends the faces where the surface bends."""
    if len(mesh.faces) <= most_faces:
        return mesh
    import open3d  # takes seconds, and no other part of an export needs it

    triples = open3d.utility.Vector3dVector
    theirs = open3d.geometry.TriangleMesh(
        triples(mesh.vertices.double().numpy()),
        open3d.utility.Vector3iVector(mesh.faces.int().numpy()),
    )
    theirs.vertex_colors = triples(mesh.colours.double().numpy())
    theirs = theirs.simplify_quadric_decimation(most_faces)
    parts = theirs.vertices, theirs.triangles, theirs.vertex_colors
    vertices, faces, colours = (torch.from_numpy(np.array(part)) for part in parts)
    _, nearest = KDTree(mesh.vertices.numpy()).query(vertices.numpy())
    support = None if mesh.support is None else mesh.support[nearest]
    result = Mesh(vertices.to(mesh.vertices), faces.long(), colours.round().byte(), support)
    return result.without_floaters(0)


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
