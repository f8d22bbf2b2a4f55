"""Joins the data manager to the model."""

from typing import Any

from nerfstudio.pipelines.base_pipeline import VanillaPipeline

from quicksplat_ns.plugin.console import plain_failures
from quicksplat_ns.plugin.patches import keep_viewer_on_loopback
from quicksplat_ns.plugin.viewer import FirstView


class QuickSplatPipeline(VanillaPipeline):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.model.input_to_parser = self.datamanager.input_to_parser
        self.first_view = FirstView(self.datamanager.train_dataset.cameras)  # the viewer finds it

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        keep_viewer_on_loopback()
        with plain_failures():
            super().load_pipeline(loaded_state, step)

    def get_average_eval_image_metrics(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        with plain_failures():
            self.datamanager.require_held_out()
            return super().get_average_eval_image_metrics(*args, **kwargs)
