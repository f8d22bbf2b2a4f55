"""A saved run of any method to a mesh in the input's frame."""

from pathlib import Path

import torch
from nerfstudio.cameras.cameras import Cameras as ParserCameras
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanagerConfig
from nerfstudio.models.base_model import Model
from nerfstudio.models.splatfacto import SplatfactoModel
from nerfstudio.utils.eval_utils import eval_setup
from torch import Tensor

from quicksplat_ns.capture import Capture, DepthMaps, Points, Similarity
from quicksplat_ns.capture.frames import FARTHEST, TYPICAL_DEPTH
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.mesh import Mesh, fuse
from quicksplat_ns.plugin.model import QuickSplatModel
from quicksplat_ns.plugin.patches import allow_numpy_in_checkpoints
from quicksplat_ns.readers import CaptureDataManager
from quicksplat_ns.readers.cameras import from_nerfstudio, to_nerfstudio
from quicksplat_ns.scene import mesh_scene

SOLID = 0.5  # the accumulation from which a pixel's depth is a surface


def mesh_run(config_path: Path) -> Mesh:
    allow_numpy_in_checkpoints()
    config, pipeline, _, _ = eval_setup(config_path, test_mode="inference")
    if isinstance(pipeline.model, QuickSplatModel):
        scene = pipeline.model.scene
        assert scene is not None  # the checkpoint has been loaded
        manager, no_points = pipeline.datamanager, Points(*torch.empty(2, 0, 3))
        capture = Capture(manager.training_views(), no_points, None, manager.input_to_world)
        return mesh_scene(scene, scene.place(capture.to(pipeline.device)).views)
    # Our parser arrives at the same frame as the run's own, and knows the way back to the input's.
    theirs = config.pipeline.datamanager
    ours = FullImageDatamanagerConfig(data=theirs.data, dataparser=theirs.dataparser)
    return mesh_model(pipeline.model, CaptureDataManager(ours))


def mesh_model(model: Model, manager: CaptureDataManager) -> Mesh:
    """Fuses the depth that another method's model renders for the training cameras."""
    views = manager.training_views().to(model.device)
    cameras = views.cameras.moved(manager.parser_to_world.inverse())
    depth = torch.stack(
        [_render_depth(model, to_nerfstudio(cameras[[i]])) for i in range(len(views))]
    )
    if views.masks is not None:
        depth *= views.masks
    if not depth.any():
        raise QuickSplatError("The run renders no surface in any of its training views.")

    to_working = Similarity.of(scale=TYPICAL_DEPTH / float(depth[depth > 0].median()))
    maps = DepthMaps.certain(cameras, depth).moved(to_working).within(FARTHEST)
    return fuse(maps, views.photos).moved((to_working @ manager.input_to_parser).inverse())


@torch.no_grad()
def _render_depth(model: Model, camera: ParserCameras) -> Tensor:
    """The z-depth [H, W] of one camera in the parser's frame; 0 where there is no surface."""
    outputs = model.get_outputs_for_camera(camera)
    if "depth" not in outputs:
        raise QuickSplatError(f"The run's model renders no depth, only {', '.join(outputs)}.")
    depth = outputs["depth"][..., 0].nan_to_num(0, 0, 0)
    if not isinstance(model, SplatfactoModel):  # the others measure along the ray
        depth = depth / from_nerfstudio(camera).rays()[0].norm(dim=-1)
    if "accumulation" in outputs:
        depth = depth * (outputs["accumulation"][..., 0] > SOLID)
    return depth
