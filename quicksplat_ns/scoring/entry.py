"""A saved run of any method, as scoring sees it: its time, its mesh and what it renders."""

from __future__ import annotations

import json
import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from quicksplat_ns.capture import Cameras, Similarity
from quicksplat_ns.mesh import Mesh, metrics, read_mesh
from quicksplat_ns.plugin.meshing import mesh_run
from quicksplat_ns.plugin.runs import Run, open_run
from quicksplat_ns.readers.cameras import to_nerfstudio
from quicksplat_ns.render import render
from quicksplat_ns.scoring.truth import Truth

LEAST_SECONDS = 1.0  # files that are closer in time than this have been copied


@dataclass(frozen=True)
class Entry:
    """Its results are on the CPU, wherever the model is."""

    folder: Path
    method: str
    run: Run

    @staticmethod
    def open(config_path: Path) -> Entry:
        config, pipeline = open_run(config_path)
        return Entry(config_path.parent, config.method_name, Run.of(pipeline))

    @cached_property
    def mesh(self) -> Mesh:
        """In the input's frame. One of our runs has already left what the mesher would give."""
        saved = self.folder / "mesh.ply"
        if self.run.scene is not None and saved.is_file():
            return read_mesh(saved)
        return mesh_run(self.run).to("cpu")

    @property
    def seconds(self) -> float:
        """How long it trained; NaN if nothing tells."""
        with suppress(OSError, KeyError, TypeError, ValueError):
            if self.run.scene is not None:
                report = json.loads((self.folder / "report.json").read_bytes())
                return float(report["seconds"]["total"] + report.get("loading_seconds", 0))
            # Nerfstudio saves no time, but writes this file just before the first step.
            started = (self.folder / "dataparser_transforms.json").stat().st_mtime
            ended = max(path.stat().st_mtime for path in self.folder.glob("*/step-*.ckpt"))
            if ended - started >= LEAST_SECONDS:
                return ended - started
        return math.nan

    def scores(self, truth: Truth) -> dict[str, float]:
        """Those of the mesh, and the paper's of the depth that the model itself renders."""
        scores = truth.score(self.mesh)
        if truth.maps is not None:
            depth = self._expected_depth(truth.maps.cameras, truth.input_to_metres)
            scores |= metrics.paper_depth_scores(depth, truth.maps)
        return scores

    @torch.no_grad()
    def draw(self, camera: Cameras) -> tuple[Tensor, Tensor]:
        """Colour [1, H, W, 3] in 0..1 and z-depth [1, H, W] of one camera in the working frame."""
        model = self.run.model
        theirs = to_nerfstudio(camera.moved(self.run.working_to_parser)).to(model.device)
        outputs = model.get_outputs_for_camera(theirs)
        colour = outputs["rgb" if "rgb" in outputs else "rgb_fine"].float().nan_to_num()
        return colour[None].clamp(0, 1).cpu(), self.run.depth(camera.to(model.device)).cpu()

    @torch.no_grad()
    def _expected_depth(self, cameras: Cameras, input_to_frame: Similarity) -> Tensor:
        """[V, H, W], in the cameras' unit. Our mesh is of median depth; the paper scores means."""
        run, to_working = self.run, self.run.input_to_working @ input_to_frame.inverse()
        cameras = cameras.moved(to_working).to(run.model.device)
        if run.scene is None:
            depth = run.depth(cameras)
        else:
            disks, views = run.scene.disks, range(len(cameras))
            depth = torch.cat([render(disks, cameras[[view]]).depth for view in views])
        return depth.cpu() / to_working.scale
