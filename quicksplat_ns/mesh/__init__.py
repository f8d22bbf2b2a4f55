"""Depth maps to a mesh; and meshes to files, pictures and scores."""

from quicksplat_ns.mesh.coverage import coverage_picture
from quicksplat_ns.mesh.files import read_mesh, write_mesh
from quicksplat_ns.mesh.fusion import fuse
from quicksplat_ns.mesh.metrics import score_mesh
from quicksplat_ns.mesh.pictures import overview, picture
from quicksplat_ns.mesh.raster import cast_depth
from quicksplat_ns.mesh.triangles import Mesh
from quicksplat_ns.mesh.truth import read_truth

__all__ = [
    "Mesh",
    "cast_depth",
    "coverage_picture",
    "fuse",
    "overview",
    "picture",
    "read_mesh",
    "read_truth",
    "score_mesh",
    "write_mesh",
]
