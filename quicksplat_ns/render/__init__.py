"""The 2D Gaussian rasterizer, and losses on what it draws."""

from quicksplat_ns.render.disks import Disks, rotations_facing
from quicksplat_ns.render.rasterizer import Rendering, render, render_depth

__all__ = ["Disks", "Rendering", "render", "render_depth", "rotations_facing"]
