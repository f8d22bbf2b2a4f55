"""Joins the data manager to the model, and both to Nerfstudio's commands."""

import warnings
from pathlib import Path
from typing import Any

from nerfstudio.data.utils.dataloaders import FixedIndicesEvalDataloader
from nerfstudio.pipelines.base_pipeline import VanillaPipeline

from quicksplat_ns.plugin.console import CONSOLE, plain_failures
from quicksplat_ns.plugin.outputs import Look
from quicksplat_ns.plugin.patches import command_being_run, keep_viewer_on_loopback
from quicksplat_ns.plugin.runs import Run
from quicksplat_ns.plugin.stock_commands import require_served
from quicksplat_ns.plugin.viewer import Page
from quicksplat_ns.readers.cameras import to_nerfstudio


class QuickSplatPipeline(VanillaPipeline):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.model.input_to_parser = self.datamanager.input_to_parser
        self.page = Page()

    def __dir__(self) -> list[str]:
        """The viewer reads every property below these to find `page`, which would decode photos."""
        return [name for name in super().__dir__() if name not in ("datamanager", "model")]

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        keep_viewer_on_loopback()
        command = command_being_run()
        with plain_failures():
            require_served(command, len(self.datamanager.eval_dataset))
            super().load_pipeline(loaded_state, step)
            if type(command).__name__ == "ExportCameraPoses":
                self._take_corrected_poses()

    def _take_corrected_poses(self) -> None:
        """They fit the splats and the mesh, as those of a method's camera optimizer do."""
        run = Run.of(self)
        corrected = to_nerfstudio(run.cameras.moved(run.working_to_parser).to("cpu"))
        self.datamanager.train_dataset.cameras.camera_to_worlds = corrected.camera_to_worlds

    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False
    ) -> dict[str, float]:
        """Of the held-out photos. Under ten photos there are none, so it scores the others."""
        dataset = self.datamanager.eval_dataset
        if not (held_out := len(dataset)):
            dataset = self.datamanager.train_dataset
            CONSOLE.print(
                "No photo is held out, so these are scores of the training photos, which flatter. "
                "To hold some out, end the ns-train command with: "
                "nerfstudio-data --eval-mode interval"
            )
        self.model.look = lambda: Look(extras=())
        photos = FixedIndicesEvalDataloader(dataset, device=self.device)
        with plain_failures(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*degrees of freedom")
            scores = self.get_average_image_metrics(photos, "eval", step, output_path, get_std)
        self.model.look = Look
        if get_std and len(dataset) == 1:  # NaN, which JSON does not have
            scores |= {name: 0.0 for name in scores if name.endswith("_std")}
        return scores | {"held_out_photos": held_out}
