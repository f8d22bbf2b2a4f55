"""A change of frame: rotation, uniform scale and shift."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Similarity:
    """Kept in float64 on the host, which holds georeferenced coordinates."""

    matrix: np.ndarray = field(default_factory=lambda: np.eye(4))  # [4, 4]

    @staticmethod
    def of(
        rotation: np.ndarray | None = None, scale: float = 1.0, shift: np.ndarray | None = None
    ) -> Similarity:
        """x -> scale * rotation @ x + shift."""
        matrix = np.eye(4)
        matrix[:3, :3] = scale * (np.eye(3) if rotation is None else rotation)
        matrix[:3, 3] = 0 if shift is None else shift
        return Similarity(matrix)

    @property
    def scale(self) -> float:
        return float(np.cbrt(np.linalg.det(self.matrix[:3, :3])))

    @property
    def rotation(self) -> np.ndarray:
        return self.matrix[:3, :3] / self.scale

    def inverse(self) -> Similarity:
        return Similarity(np.linalg.inv(self.matrix))

    def __matmul__(self, first: Similarity) -> Similarity:
        return Similarity(self.matrix @ first.matrix)

    def apply(self, points: Tensor) -> Tensor:
        """Move points [..., 3], keeping their dtype."""
        matrix = torch.as_tensor(self.matrix, device=points.device)
        return (points.double() @ matrix[:3, :3].T + matrix[:3, 3]).to(points.dtype)

    def turn(self, directions: Tensor) -> Tensor:
        """Rotate directions [..., 3]."""
        return directions @ torch.as_tensor(self.rotation).to(directions).T
