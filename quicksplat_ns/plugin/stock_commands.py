"""What Nerfstudio's commands cannot do with our runs, and what to use instead."""

import json
from pathlib import Path
from typing import Any

from quicksplat_ns.errors import QuickSplatError

# By the names of their classes: they cannot be imported without Open3D and every method.
MESHERS = {"ExportTSDFMesh", "ExportPoissonMesh", "ExportMarchingCubesMesh"}
WIDE_CAMERAS = {"fisheye", "equirectangular", "omnidirectional", "vr180"}
NO_RAYS = "needs a model that renders single rays, and QuickSplat renders whole images."


def require_served(command: Any, held_out: int) -> None:
    """Refuses one of Nerfstudio's parsed commands if it would end in a traceback."""
    name = type(command).__name__
    if name in MESHERS:
        fault = f"This exporter {NO_RAYS} Use `ns-export quicksplat-mesh`."
    elif name == "ExportPointCloud":
        fault = (
            f"This exporter {NO_RAYS} Use `ns-export quicksplat-mesh`: "
            "the vertices of its PLY are a coloured point cloud."
        )
    elif name == "SpiralRender":
        fault = (
            "`ns-render spiral` takes no method that works on whole images. Use "
            "`ns-render interpolate`, or make a path in the viewer for `ns-render camera-path`."
        )
    elif name != "DatasetRender" and getattr(command, "render_nearest_camera", False):
        fault = f"--render-nearest-camera {NO_RAYS} Use `ns-render dataset` to see photos too."
    elif name == "RenderCameraPath" and _camera_type(command.camera_path_filename) in WIDE_CAMERAS:
        fault = (
            "QuickSplat renders pinhole cameras only. "
            f'Set "camera_type" to "perspective" in {command.camera_path_filename}.'
        )
    elif name == "RenderInterpolated" and command.pose_source == "eval" and held_out < 2:
        fault = f"A path needs two held-out photos, not {held_out}. Add --pose-source train."
    elif name == "DatasetRender" and command.split != "train" and held_out == 0:
        fault = "This run holds out no photo. Add --split train."
    else:
        return
    raise QuickSplatError(fault)


def _camera_type(path: Path) -> str:
    try:
        return str(json.loads(path.read_bytes()).get("camera_type", "perspective"))
    except (OSError, ValueError, AttributeError) as fault:
        raise QuickSplatError(
            f"Cannot read {path} as a camera path. Make one in the viewer's Render tab."
        ) from fault
