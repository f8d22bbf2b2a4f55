"""Views, points and frames: what every other package is given."""

from quicksplat_ns.capture.cameras import Cameras
from quicksplat_ns.capture.similarity import Similarity
from quicksplat_ns.capture.views import Capture, DepthMaps, Points, Views

__all__ = ["Cameras", "Capture", "DepthMaps", "Points", "Similarity", "Views"]
