"""A saved run of any method, as meshing sees it: cameras, photos and rendered depth."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import yaml
from nerfstudio.cameras.cameras import Cameras as ParserCameras
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanagerConfig
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.models.base_model import Model
from nerfstudio.models.splatfacto import SplatfactoModel
from nerfstudio.pipelines.base_pipeline import Pipeline
from scipy.spatial import KDTree
from torch import Tensor

from quicksplat_ns import backend
from quicksplat_ns.capture import Cameras, DepthMaps, Points, Similarity, Views, frames
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.plugin.configs import QuickSplatTrainerConfig
from quicksplat_ns.plugin.model import QuickSplatModel
from quicksplat_ns.plugin.patches import allow_numpy_in_checkpoints
from quicksplat_ns.readers import CaptureDataManager
from quicksplat_ns.readers.cameras import from_nerfstudio, to_nerfstudio
from quicksplat_ns.readers.dataset import PinholeDataset
from quicksplat_ns.render import render_depth
from quicksplat_ns.scene import Scene
from quicksplat_ns.stereo.groups import AT_ONCE
from quicksplat_ns.stereo.scale import ENOUGH_POINTS
from quicksplat_ns.stereo.sparse_depth import nearest_points

SOLID = 0.5  # the accumulation from which a pixel's depth is a surface


def open_run(config_path: Path) -> tuple[TrainerConfig, Pipeline]:
    """Nerfstudio's `eval_setup`, from any folder, and with plain refusals."""
    from nerfstudio.configs.method_configs import all_methods  # these discover methods: ours too
    from nerfstudio.utils.eval_utils import eval_setup

    try:
        saved = yaml.load(config_path.read_text(), Loader=yaml.Loader)
    except (OSError, ValueError, yaml.YAMLError) as fault:
        raise QuickSplatError(f"Cannot read {config_path} as a run's config: {fault}") from fault
    if not isinstance(saved, TrainerConfig):
        raise QuickSplatError(f"{config_path} is not the config.yml of a Nerfstudio run.")
    if saved.method_name not in all_methods:
        raise QuickSplatError(f"{config_path} is a run of {saved.method_name}. Install that first.")
    if saved.pipeline.model._target is SplatfactoModel and not torch.cuda.is_available():
        raise QuickSplatError(f"{config_path} is a splatfacto run, which opens only on a GPU.")
    if not isinstance(saved, QuickSplatTrainerConfig):  # ours find themselves
        _locate(saved, Path(os.path.abspath(config_path)).parent)
    allow_numpy_in_checkpoints()
    config, pipeline, _, _ = eval_setup(config_path, None, "inference", lambda _: saved)
    return config, pipeline


def _locate(config: TrainerConfig, folder: Path) -> None:
    """Stock configs keep paths as typed, which hold only where the run was started."""
    config.relative_model_dir = folder / config.relative_model_dir  # a whole path wins a join
    if not any(config.relative_model_dir.glob("step-*.ckpt")):
        raise QuickSplatError(f"There is no checkpoint in {config.relative_model_dir}.")
    manager = config.pipeline.datamanager
    data = Path(manager.data or manager.dataparser.data)
    started_in = folder / os.path.relpath(os.curdir, config.get_base_dir())
    places = [
        place for place in (Path(os.path.normpath(started_in / data)), data) if place.exists()
    ]
    if not places:
        raise QuickSplatError(f"The capture of the run in {folder} is no longer at {data}.")
    manager.data = manager.dataparser.data = places[0]


@dataclass(frozen=True)
class Run:
    """All in a working frame: level, and with a unit near a metre. It holds no photo."""

    model: Model
    manager: CaptureDataManager  # of the run's capture and split, whatever its own manager is
    cameras: Cameras  # of the training photos, with the run's corrections, on our device
    input_to_working: Similarity
    scene: Scene | None  # if the run is ours

    @staticmethod
    def of(pipeline: Pipeline) -> Run:
        model = pipeline.model
        if not isinstance(model, QuickSplatModel):
            return _of_another_method(pipeline)
        scene, manager = model.scene, pipeline.datamanager
        assert scene is not None  # the checkpoint has been loaded
        to_working = scene.input_to_world @ manager.input_to_parser.inverse()
        given = from_nerfstudio(manager.train_dataset.cameras).moved(to_working).to(model.device)
        return Run(model, manager, scene.corrected(given), scene.input_to_world, scene)

    @property
    def working_to_parser(self) -> Similarity:
        return self.manager.input_to_parser @ self.input_to_working.inverse()

    def views(self, rows: slice) -> Views:
        """Reads those training photos."""
        views = self.manager.train_dataset.views(self.cameras[rows], rows)
        return views.to(self.cameras.device)

    def photos_at(self, most_pixels: int) -> tuple[Cameras, Iterator[Views]]:
        """The training views on the CPU, at any size up to their files', and read one by one."""
        dataset = PinholeDataset(self.manager.train_dataparser_outputs, most_pixels=most_pixels)
        canvas = from_nerfstudio(dataset.cameras)
        cameras = replace(canvas, world_to_camera=self.cameras.world_to_camera.cpu())
        singles = (slice(index, index + 1) for index in range(len(cameras)))
        return cameras, (dataset.views(cameras[row], row) for row in singles)

    def depth(self, cameras: Cameras) -> Tensor:
        """The z-depth [V, H, W] that the model renders; 0 where there is no surface."""
        if self.scene is not None:
            return render_depth(self.scene.disks, cameras)
        to_parser = self.working_to_parser
        return _render_depth(self.model, cameras.moved(to_parser)) / to_parser.scale


def _of_another_method(pipeline: Pipeline) -> Run:
    # Our parser arrives at the same frame as the run's own, and knows the way back to the input's.
    model, theirs = pipeline.model, pipeline.datamanager.config
    ours = FullImageDatamanagerConfig(data=theirs.data, dataparser=theirs.dataparser)
    manager = CaptureDataManager(ours, test_mode=pipeline.datamanager.test_mode)
    device = backend.usable(model.device)  # their model may run where our kernels cannot
    cameras = from_nerfstudio(_as_trained(manager.train_dataset.cameras, pipeline)).to(device)

    probes = cameras.probes()
    depth = _render_depth(model, probes)
    if not depth.any():
        raise QuickSplatError("The run renders no surface in its training views.")
    typical = min(float(depth[depth > 0].median()), _depth_of_points(manager, cameras))
    sized = frames.sized(cameras, frames.TYPICAL_DEPTH / typical)
    to_working = frames.levelled(DepthMaps.certain(probes, depth).moved(sized)) @ sized
    return Run(
        model, manager, cameras.moved(to_working), to_working @ manager.input_to_parser, None
    )


def _depth_of_points(manager: CaptureDataManager, cameras: Cameras) -> float:
    """Our own runs take their unit from this, and the same unit gives the same voxels."""
    positions = manager.train_dataparser_outputs.metadata.get("points3D_xyz", ())
    if len(positions) < ENOUGH_POINTS:
        return math.inf
    some = cameras[cameras.spread(AT_ONCE)].to("cpu")
    nearness = nearest_points(some, Points(positions, positions))
    return 1 / float(nearness[nearness > 0].median()) if nearness.any() else math.inf


@torch.no_grad()
def _as_trained(cameras: ParserCameras, pipeline: Pipeline) -> ParserCameras:
    """With the camera optimizer's corrections, which a model applies only while it trains."""
    optimizer = getattr(pipeline.model, "camera_optimizer", None)
    if optimizer is None or optimizer.config.mode == "off":
        return cameras
    # Ours are keyframes, so each is found among the run's by its pose.
    theirs = pipeline.datamanager.train_dataset.cameras.camera_to_worlds.cpu()
    _, rows = KDTree(theirs.flatten(1).numpy()).query(cameras.camera_to_worlds.flatten(1).numpy())
    poses = []
    for index, row in enumerate(rows.tolist()):
        camera = cameras[index : index + 1]
        camera.metadata = {"cam_idx": row}
        poses.append(optimizer.apply_to_camera(camera))
    return replace(cameras, camera_to_worlds=torch.cat(poses))


@torch.no_grad()
def _render_depth(model: Model, cameras: Cameras) -> Tensor:
    """The z-depth [V, H, W] of cameras in the parser's frame; 0 where there is no surface."""
    depths = cameras.intrinsics.new_empty(len(cameras), cameras.height, cameras.width)
    for index in range(len(cameras)):
        camera = cameras[index : index + 1]
        outputs = model.get_outputs_for_camera(to_nerfstudio(camera.to("cpu")).to(model.device))
        # Models with a coarse and a fine pass name their outputs after them.
        ending = "" if "depth" in outputs else "_fine"
        if outputs.get(f"depth{ending}") is None:
            raise QuickSplatError(f"The run's model renders no depth, only {', '.join(outputs)}.")
        depth = outputs[f"depth{ending}"][..., 0].nan_to_num(0, 0, 0).to(depths)
        if not isinstance(model, SplatfactoModel):  # the others measure along the ray
            depth = depth / camera.rays()[0].norm(dim=-1)
        if (accumulation := outputs.get(f"accumulation{ending}")) is not None:
            depth = depth * (accumulation[..., 0] > SOLID).to(depth)
        depths[index] = depth.clamp(min=0)
    return depths
