"""What a run says about itself: `report.json`, and the summary in the terminal."""

import io
import json
import platform
import resource
import sys
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from quicksplat_ns.capture import Capture
from quicksplat_ns.files import write_whole
from quicksplat_ns.mesh import Mesh, coverage_picture, write_mesh
from quicksplat_ns.plugin.configs import QuickSplatTrainerConfig
from quicksplat_ns.plugin.console import CONSOLE, print_command, print_table
from quicksplat_ns.plugin.pipeline import QuickSplatPipeline
from quicksplat_ns.scene import Scene
from quicksplat_ns.settings import Settings

PACKAGES = ("quicksplat-ns", "nerfstudio", "torch", "numpy")
MIB = 2**20


def describe(capture: Capture) -> str:
    cameras = capture.views.cameras
    parts = [
        f"{len(cameras)} photos at {cameras.width}x{cameras.height}",
        f"{len(capture.points):,} points",
    ]
    if depth_maps := _count_depth_maps(capture):
        parts.append(f"{depth_maps} depth maps")
    return ", ".join(parts)


def make_report(
    config: QuickSplatTrainerConfig,
    pipeline: QuickSplatPipeline,
    capture: Capture,
    mesh: Mesh,
    seconds: dict[str, float],
) -> dict[str, Any]:
    model, device = pipeline.model, pipeline.device
    on_gpu = device.type == "cuda"
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "method": config.method_name,
        "data": str(config.data),
        "device": torch.cuda.get_device_name(device) if on_gpu else "cpu",
        "settings": {item.name: getattr(model.config, item.name) for item in fields(Settings)},
        "seconds": seconds,
        "peak_memory_mib": {
            "host": round(resident / (MIB if sys.platform == "darwin" else 1024)),
            "gpu": round(torch.cuda.max_memory_allocated(device) / MIB) if on_gpu else None,
        },
        "counts": {
            "photos": len(capture.views),
            "held_out_photos": len(pipeline.datamanager.eval_dataset),
            "points": len(capture.points),
            "depth_maps": _count_depth_maps(capture),
            "voxels": len(model.scene.voxels),
            "disks": len(model.scene.disks.positions),
            "vertices": len(mesh.vertices),
            "triangles": len(mesh.faces),
        },
        "measured_share": mesh.measured_share,
        "frames": {
            "input_to_working": model.scene.input_to_world.matrix.tolist(),
            "input_to_nerfstudio": model.input_to_parser.matrix.tolist(),
        },
        "versions": {"python": platform.python_version()} | {p: version(p) for p in PACKAGES},
        "priors_digest": None if model.priors is None else model.priors.digest,
    }


def write_results(run: Path, mesh: Mesh, scene: Scene, report: dict[str, Any]) -> None:
    write_mesh(mesh, run / "mesh.ply")
    write_coverage(run / "coverage.png", mesh, scene)
    write_whole(run / "report.json", json.dumps(report, indent=2).encode(), b"\n")


def write_coverage(path: Path, mesh: Mesh, scene: Scene) -> None:
    """Drawn in the working frame, which is level whatever the input's is."""
    buffer = io.BytesIO()
    coverage_picture(mesh.moved(scene.input_to_world), scene.cameras).save(buffer, "png")
    write_whole(path, buffer.getvalue())


def print_summary(report: dict[str, Any], run: Path) -> None:
    counts, memory = report["counts"], report["peak_memory_mib"]
    seconds = sorted(report["seconds"].items(), key=lambda item: item[0] == "total")
    print_table(
        [(stage, f"{value:.2f}", "s") for stage, value in seconds]
        + [("peak memory", f"{memory['gpu'] or memory['host']:,}", f"MiB on {report['device']}")]
        + [(name, f"{counts[name]:,}", "") for name in ("disks", "triangles")]
        + [("measured", f"{100 * report['measured_share']:.0f}", "% of vertices")]
    )
    CONSOLE.print(f"Mesh, in the frame and units of the input: {run / 'mesh.ply'}")
    CONSOLE.print(f"How well the photos cover it: {run / 'coverage.png'}\nTry next:")
    load = "--load-config", run / "config.yml"
    print_command("ns-viewer", *load)
    print_command("ns-export", "quicksplat-mesh", *load, "--output-dir", "exports")
    if counts["held_out_photos"]:
        print_command("ns-eval", *load)


def _count_depth_maps(capture: Capture) -> int:
    return 0 if capture.depth is None else int(capture.depth.depth.flatten(1).any(dim=1).sum())
