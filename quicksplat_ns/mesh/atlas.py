"""Lays a mesh out flat, for a texture.

A room is mostly floors and walls, so a chart is a connected piece that faces along one axis, seen
down that axis. That takes seconds where a general unwrapper takes many minutes.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import Cameras
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.mesh.raster import Hits, cast
from quicksplat_ns.mesh.triangles import Mesh, label_parts
from quicksplat_ns.sparse import Voxels

# Texels round a chart, so that filtering reads none of its neighbours: more for larger charts.
_GUTTERS, _SIDE_A_GUTTER = (2, 8), 16
_CELL = 0.64  # charts are cut at this spacing, so that they fill their rectangles
_LEAST_FACING = 0.4  # the cosine down to which a face follows its neighbours' axis
_OVERLAP = 8  # texels between a face and what is drawn in its place, if it is hidden
_COARSER = 1.04  # the step by which texels grow until the charts fit
_AXES = torch.cat([torch.eye(3), -torch.eye(3)])


@dataclass(frozen=True)
class Atlas:
    """The T texels that the mesh covers come chart by chart, so that neighbours are adjacent."""

    corners: Tensor  # [F, 3, 2] of each face, in texels from the top left
    charts: Tensor  # [F]
    width: int
    height: int
    texel: float  # the length of one on the mesh
    places: Tensor  # [T] row * width + column
    faces: Tensor  # [T] the face at each texel
    weights: Tensor  # [T, 3] of that face's corners

    def interpolate(self, mesh: Mesh, values: Tensor) -> Tensor:
        """Values [N, C] at the vertices, at each texel: [T, C] float32."""
        result = torch.zeros(len(self.faces), values.shape[1])
        for corner, weight in zip(mesh.faces.T, self.weights.T, strict=True):
            result.addcmul_(values.float()[corner].index_select(0, self.faces), weight[:, None])
        return result


def unwrap(mesh: Mesh, texel: float, side: int) -> Atlas:
    """For a level mesh on the CPU. Texels have that length, or more if `side` holds too few."""
    directions = _directions(mesh)
    in_plane = (directions[:, None] + torch.tensor([1, 2])) % 3
    corners = mesh.vertices.float()[mesh.faces]
    flat = corners.gather(2, in_plane[:, None].expand(-1, 3, -1))
    cells = Voxels.around(corners.mean(1), _CELL)[1]
    charts = _charts(mesh, cells * len(_AXES) + directions)
    atlas = _laid_out(flat, charts, texel, side)

    # A chart can pass under itself, as a ramp does. What it hides gets charts of its own.
    drawn = torch.zeros(atlas.height * atlas.width, dtype=torch.int32)
    drawn[atlas.places] = torch.arange(len(atlas.places), dtype=torch.int32)
    rows = drawn[_places(atlas.corners.mean(1), atlas.width)].long()
    there = (corners[atlas.faces[rows]] * atlas.weights[rows, :, None]).sum(1)
    hidden = (there - corners.mean(1)).norm(dim=1) > _OVERLAP * atlas.texel
    if not hidden.any():
        return atlas
    del drawn, atlas
    return _laid_out(flat, _charts(mesh, charts * 2 + hidden), texel, side)


def _directions(mesh: Mesh) -> Tensor:
    """Which of `_AXES` each face is seen along: [F]."""
    own = F.normalize(mesh.area_vectors(), dim=1, eps=1e-30).float() @ _AXES.T
    around = mesh.vertex_normals()[mesh.faces].sum(1).float() @ _AXES.T
    return around.masked_fill(own < _LEAST_FACING, -torch.inf).argmax(dim=1)


def _charts(mesh: Mesh, kinds: Tensor) -> Tensor:
    """Numbers the connected pieces [F] of faces that are of one kind [F], in the kinds' order."""
    apart, faces = (kinds[:, None] * len(mesh.vertices) + mesh.faces).unique(return_inverse=True)
    return label_parts(faces, len(apart))[faces[:, 0]].unique(return_inverse=True)[1]


def _laid_out(flat: Tensor, charts: Tensor, texel: float, side: int) -> Atlas:
    """Packs and draws faces [F, 3, 2] that belong to those charts [F]."""
    index, bounds = charts[:, None].expand(-1, 2), flat.new_zeros(int(charts.max()) + 1, 2)
    low = bounds.scatter_reduce(0, index, flat.amin(1), "amin", include_self=False)
    sizes = bounds.scatter_reduce(0, index, flat.amax(1), "amax", include_self=False) - low
    flat = flat - low[charts, None]
    tall = sizes[:, 1] > sizes[:, 0]  # these are laid on their side
    flat = torch.where(tall[charts, None, None], flat.flip(2), flat)
    lying = sizes.sort(dim=1, descending=True).values.double().numpy()

    while True:
        insides = np.ceil(lying / texel).clip(min=1).astype(np.int64)
        gutters = (insides[:, 1:] // _SIDE_A_GUTTER).clip(*_GUTTERS)
        boxes = insides + 2 * gutters
        area, widest = boxes.prod(axis=1).sum(), boxes[:, 0].max()
        if area <= side**2 and widest <= side:
            width = int(min(side, max(widest, _COARSER * area**0.5)))
            origins, height = _shelves(boxes, width)
            if height <= side:
                break
        if insides.max() == 1:
            raise QuickSplatError(
                f"The mesh has too many pieces for a texture of {side} pixels a side. "
                "Ask for a larger texture, or for fewer faces."
            )
        texel *= _COARSER
    corners = flat / texel + torch.from_numpy(origins + gutters)[charts, None]

    hits = _draw(corners, width, height)
    faces, weights = hits.face.view(-1), hits.weights.view(-1, 3)
    # A face too thin to cover a texel's centre still needs one of its own colour.
    middles = _places(corners.mean(1), width)
    bare = (faces[middles] < 0).nonzero()[:, 0]
    faces.scatter_reduce_(0, middles[bare], bare.int(), "amax")
    weights[middles[bare]] = 1 / 3
    places = (faces >= 0).nonzero()[:, 0]
    places = places[charts.int()[faces[places].long()].argsort(stable=True)]
    return Atlas(
        corners, charts, width, height, texel, places, faces[places].long(), weights[places]
    )


def _shelves(boxes: np.ndarray, width: int) -> tuple[np.ndarray, int]:
    """The top left corners [C, 2] of boxes [C, 2] in rows, the tallest first; and their height."""
    order = np.argsort(-boxes[:, 1], kind="stable")
    starts = np.concatenate([[0], boxes[order, 0].cumsum()])
    origins, first, top = np.empty_like(boxes), 0, 0
    while first < len(order):
        end = int(np.searchsorted(starts, starts[first] + width, side="right")) - 1
        origins[order[first:end], 0] = starts[first:end] - starts[first]
        origins[order[first:end], 1] = top
        first, top = end, top + int(boxes[order[first], 1])
    return origins, top


def _draw(corners: Tensor, width: int, height: int) -> Hits:
    """The faces stand one unit before a camera whose pixels are a unit wide."""
    vertices = F.pad(corners.reshape(-1, 2), (0, 1), value=1)
    camera = Cameras(torch.eye(4)[None, :3], torch.tensor([[1.0, 1, 0, 0]]), width, height)
    return cast(Mesh.grey(vertices, torch.arange(len(vertices)).view(-1, 3)), camera)


def _places(points: Tensor, width: int) -> Tensor:
    column, row = points.long().unbind(-1)
    return row * width + column
