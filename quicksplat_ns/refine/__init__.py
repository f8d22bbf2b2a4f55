"""Gradient descent on one scene's disks."""

from quicksplat_ns.refine.anchored import refine_anchored
from quicksplat_ns.refine.descent import REPORTS
from quicksplat_ns.refine.published import refine_published

__all__ = ["REPORTS", "refine_anchored", "refine_published"]
