"""The Model: it steps the reconstruction, renders its latest scene and saves it."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from nerfstudio.cameras.cameras import Cameras as ParserCameras
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.models.splatfacto import SplatfactoModel
from pytorch_msssim import ssim
from torch import Tensor

from quicksplat_ns.capture import Capture, Similarity
from quicksplat_ns.plugin.checkpoints import from_state, to_state
from quicksplat_ns.plugin.splats import as_gaussians, no_disks
from quicksplat_ns.priors import Priors, load_priors
from quicksplat_ns.readers.cameras import from_nerfstudio
from quicksplat_ns.reconstruct import Progress, Scene, reconstruct_steps
from quicksplat_ns.render import Disks, render

BACKGROUND = (0.149, 0.1647, 0.2157)  # splatfacto's, so that image scores compare


class QuickSplatModel(SplatfactoModel):
    """The scene stays in its working frame; cameras and outputs are in the parser's.

    The base class is there for the viewer and the splat exporter, which check for it. They read its
    properties (`means`, `scales` and so on), which all come from `gauss_params`.
    """

    def populate_modules(self) -> None:
        self.scene: Scene | None = None
        self.priors: Priors | None = None  # loaded only to reconstruct
        self.input_to_parser = Similarity()
        self.background_color = torch.tensor(BACKGROUND)

    def reconstruct(self, capture: Capture) -> Iterator[Progress]:
        """Loads what it needs now; then each step of the result moves the scene on.

        If there is a scene already, as from a checkpoint, it goes on from that.
        """
        if self.scene is None:
            self.priors = load_priors(self.config.priors, self.device)
        steps = reconstruct_steps(capture.to(self.device), self.config, self.priors, self.scene)
        return map(self._keep, steps)

    def _keep(self, progress: Progress) -> Progress:
        self.scene = progress.scene or self.scene
        return progress

    def _disks_and_frame(self) -> tuple[Disks, Similarity]:
        """The disks, and the way from their frame to the parser's."""
        if self.scene is None:
            return no_disks(self.device), Similarity()
        return self.scene.disks, self.input_to_parser @ self.scene.input_to_world.inverse()

    @property
    def gauss_params(self) -> dict[str, Tensor]:
        return as_gaussians(*self._disks_and_frame())

    @torch.no_grad()
    def get_outputs_for_camera(
        self, camera: ParserCameras, obb_box: OrientedBox | None = None
    ) -> dict[str, Tensor]:
        """Images [H, W, C]: colour, median z-depth, normals mapped to 0..1, and accumulation."""
        disks, to_parser = self._disks_and_frame()
        if obb_box is not None:
            inside = obb_box.within(to_parser.apply(disks.positions))
            disks = replace(disks, opacities=disks.opacities * inside)
        cameras = from_nerfstudio(camera.reshape((1,))).to(self.device)
        with _uninterrupted():
            rendering = render(disks, cameras.moved(to_parser.inverse()))

        alpha = rendering.alpha[0, :, :, None]
        depth = rendering.median_depth[0, :, :, None] * to_parser.scale
        normals = F.normalize(rendering.normals[0], dim=-1) @ cameras.rotations[0].T
        colour = rendering.colour[0] + (1 - alpha) * self.background_color.to(alpha)
        return {
            "rgb": colour.clamp(0, 1),
            # The viewer hides whatever is behind this, so a pixel with no surface must be far.
            "depth": torch.where(depth > 0, depth, depth.max().clamp(min=1)),
            "normals": (normals + 1) / 2 * alpha,
            "accumulation": alpha,
        }

    def get_outputs(self, camera: ParserCameras) -> dict[str, Tensor]:
        return self.get_outputs_for_camera(camera)

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Tensor:
        alpha = outputs["accumulation"]
        colour = outputs[output_name] - (1 - alpha) * self.background_color.to(alpha)
        return torch.cat([(colour / alpha.clamp(min=1e-6)).clamp(0, 1), alpha], dim=-1)

    def get_image_metrics_and_images(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        """PSNR and SSIM over the whole photo, as splatfacto has them."""
        photo, rendered = batch["image"], outputs["rgb"]
        planes = [image.permute(2, 0, 1)[None] for image in (photo, rendered)]
        metrics = {
            "psnr": float(-10 * F.mse_loss(rendered, photo).log10()),
            "ssim": float(ssim(*planes, data_range=1.0)),
        }
        return metrics, {"img": torch.cat([photo, rendered], dim=1)}

    def get_param_groups(self) -> dict[str, list[torch.nn.Parameter]]:
        return {}  # refinement has an optimizer of its own

    def get_training_callbacks(self, training_callback_attributes: Any) -> list[Any]:
        return []

    def state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> dict[str, Tensor]:
        """The scene, on the CPU. Without the networks, a run outlives their retraining."""
        destination = {} if destination is None else destination
        destination.update({} if self.scene is None else to_state(self.scene, prefix))
        return destination

    def load_state_dict(self, state_dict: Mapping[str, Tensor], strict: bool = True) -> None:
        self.scene = from_state(state_dict).to(self.device)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Suspends the viewer's tracer, which raises at any line: inside a kernel's compiler too."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(tracer)
