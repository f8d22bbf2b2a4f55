"""The Model: it steps the reconstruction, renders its latest scene and saves it."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from nerfstudio.cameras.cameras import Cameras as ParserCameras
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.models.splatfacto import SplatfactoModel
from torch import Tensor

from quicksplat_ns.capture import Capture, Similarity
from quicksplat_ns.mesh import Mesh
from quicksplat_ns.plugin.checkpoints import from_state, to_state
from quicksplat_ns.plugin.image_scores import image_scores
from quicksplat_ns.plugin.outputs import Look, draw
from quicksplat_ns.plugin.splats import as_gaussians, no_disks
from quicksplat_ns.priors import Priors, load_priors
from quicksplat_ns.readers.cameras import from_nerfstudio
from quicksplat_ns.reconstruct import Progress, Scene, reconstruct_steps
from quicksplat_ns.render import Disks

BACKGROUND = (0.149, 0.1647, 0.2157)  # splatfacto's, so that image scores compare


class QuickSplatModel(SplatfactoModel):
    """The scene stays in its working frame; cameras and outputs are in the parser's.

    The base class is there for the viewer and the splat exporter, which check for it. They read its
    properties (`means`, `scales` and so on), which all come from `gauss_params`.
    """

    def populate_modules(self) -> None:
        self.scene: Scene | None = None
        self.mesh: Mesh | None = None  # once a reconstruction has ended
        self.look: Callable[[], Look] = Look  # asked for each image
        self.priors: Priors | None = None  # loaded only to reconstruct
        self.input_to_parser = Similarity()
        self.background_color = torch.tensor(BACKGROUND)

    def reconstruct(self, capture: Capture) -> Iterator[Progress]:
        """Loads what it needs now; then each step of the result moves the scene on.

        If there is a scene already, as from a checkpoint, it goes on from that.
        """
        self.priors = load_priors(self.config.priors, self.device)
        steps = reconstruct_steps(capture.to(self.device), self.config, self.priors, self.scene)
        return map(self._keep, steps)

    def _keep(self, progress: Progress) -> Progress:
        self.scene, self.mesh = progress.scene or self.scene, progress.mesh
        return progress

    @property
    def disks(self) -> Disks:
        return no_disks(self.device) if self.scene is None else self.scene.disks

    @property
    def to_parser(self) -> Similarity:
        """From the working frame. Until there is a scene, that is the parser's own."""
        if self.scene is None:
            return Similarity()
        return self.input_to_parser @ self.scene.input_to_world.inverse()

    @property
    def gauss_params(self) -> dict[str, Tensor]:
        return as_gaussians(self.disks, self.to_parser)

    def get_outputs_for_camera(
        self, camera: ParserCameras, obb_box: OrientedBox | None = None
    ) -> dict[str, Tensor]:
        """Images [H, W, C]: colour, median z-depth, normals in 0..1, accumulation and support."""
        with _uninterrupted(), torch.no_grad():
            disks, look = self.disks, replace(self.look(), box=obb_box)
            support = disks.opacities if self.scene is None else self.scene.support
            pinhole = from_nerfstudio(camera.reshape((1,))).to(self.device)
            return draw(disks, support, self.to_parser, pinhole, look, self.background_color)

    def get_outputs(self, camera: ParserCameras) -> dict[str, Tensor]:
        return self.get_outputs_for_camera(camera)

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Tensor:
        alpha = outputs["accumulation"]
        colour = outputs[output_name] - (1 - alpha) * self.background_color.to(alpha)
        return torch.cat([(colour / alpha.clamp(min=1e-6)).clamp(0, 1), alpha], dim=-1)

    def get_image_metrics_and_images(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        photo, rendered = batch["image"].to(self.device), outputs["rgb"]
        return image_scores(rendered, photo), {"img": torch.cat([photo, rendered], dim=1)}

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
