"""Depth from posed photos, and the correction of their poses."""

from quicksplat_ns.stereo.depth import Stereo, estimate_depth
from quicksplat_ns.stereo.mirrors import without_mirrors
from quicksplat_ns.stereo.network import StereoNetwork
from quicksplat_ns.stereo.poses import correct_poses
from quicksplat_ns.stereo.scale import typical_depth
from quicksplat_ns.stereo.sky import without_sky
from quicksplat_ns.stereo.user_depth import with_user_depth

__all__ = [
    "Stereo",
    "StereoNetwork",
    "correct_poses",
    "estimate_depth",
    "typical_depth",
    "with_user_depth",
    "without_mirrors",
    "without_sky",
]
