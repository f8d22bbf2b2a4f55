"""A coloured triangle mesh."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import Similarity

GREY = 180
MEASURED = 0.99  # the support of one photo that is sure


@dataclass(frozen=True)
class Mesh:
    """N vertices and F faces. There may be none."""

    vertices: Tensor  # [N, 3] float32 or float64
    faces: Tensor  # [F, 3] int64, anticlockwise from the front
    colours: Tensor  # [N, 3] uint8
    support: Tensor | None = None  # [N] float32: photos that measured depth there, by confidence

    @staticmethod
    def grey(vertices: Tensor, faces: Tensor) -> Mesh:
        return Mesh(vertices, faces, torch.full_like(vertices, GREY, dtype=torch.uint8))

    @property
    def is_empty(self) -> bool:
        return len(self.faces) == 0

    @property
    def measured_share(self) -> float:
        """Of the vertices."""
        return 0.0 if self.support is None else float((self.support > MEASURED).float().mean())

    def to(self, device: torch.device | str) -> Mesh:
        support = None if self.support is None else self.support.to(device)
        parts = self.vertices.to(device), self.faces.to(device), self.colours.to(device)
        return Mesh(*parts, support)

    def moved(self, old_to_new: Similarity) -> Mesh:
        """The same mesh in another frame, in float64, which holds georeferenced coordinates."""
        return replace(self, vertices=old_to_new.apply(self.vertices.double()))

    def area_vectors(self) -> Tensor:
        """Each face's normal times its area: [F, 3]."""
        a, b, c = (self.vertices.index_select(0, corner) for corner in self.faces.T)
        return torch.linalg.cross(b - a, c - a) / 2

    def vertex_normals(self) -> Tensor:
        """[N, 3], from the faces round each vertex, weighted by area."""
        sums, vectors = torch.zeros_like(self.vertices), self.area_vectors()
        for corner in self.faces.T:
            sums.index_add_(0, corner, vectors)
        return F.normalize(sums, dim=-1, eps=1e-30)

    def without_floaters(self, least_area: float) -> Mesh:
        """Without connected parts smaller than that, faces of no area and unused vertices."""
        areas = self.area_vectors().norm(dim=-1)
        parts = label_parts(self.faces, len(self.vertices))[self.faces[:, 0]]
        totals = areas.new_zeros(len(self.vertices), dtype=torch.float64)
        totals.index_add_(0, parts, areas.double())
        return self._with_faces(self.faces[(totals[parts] >= least_area) & (areas > 0)])

    def where(self, keep: Tensor) -> Mesh:
        """The faces whose vertices [N] are all kept."""
        return self._with_faces(self.faces[keep[self.faces].all(dim=1)])

    def _with_faces(self, faces: Tensor) -> Mesh:
        used = faces.new_zeros(len(self.vertices), dtype=torch.bool)
        used.index_fill_(0, faces.flatten(), True)
        support = None if self.support is None else self.support[used]
        return Mesh(self.vertices[used], (used.cumsum(0) - 1)[faces], self.colours[used], support)


def label_parts(faces: Tensor, count: int) -> Tensor:
    """For each of `count` vertices, the lowest that is connected to it: [N].

    Each round hooks every tree of labels on to its lowest neighbour, then flattens the trees.
    """
    labels = torch.arange(count, device=faces.device)
    first, second = faces[:, :2].flatten(), faces[:, 1:].flatten()
    while len(first):
        labels.scatter_reduce_(0, first.maximum(second), first.minimum(second), "amin")
        while not torch.equal(above := labels[labels], labels):
            labels = above[above]
        first, second = labels[first], labels[second]
        apart = (first != second).nonzero()[:, 0]
        first, second = first[apart], second[apart]
    return labels
