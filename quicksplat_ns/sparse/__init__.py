"""Sparse voxel sets, and the convolutions and U-Nets that run on them."""

from quicksplat_ns.sparse.voxels import Voxels, mean_by_row

__all__ = ["Voxels", "mean_by_row"]
