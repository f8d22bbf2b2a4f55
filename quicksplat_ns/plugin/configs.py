"""The classes that a run's `config.yml` names. Saved runs need this module and these names to stay.

Each overrides `setup` in place of naming a `_target`, which would be saved by its module path too.
"""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

import tyro
import yaml
from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, ViewerConfig
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanagerConfig
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.models.base_model import ModelConfig
from nerfstudio.pipelines.base_pipeline import VanillaPipelineConfig

from quicksplat_ns import backend
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.files import write_whole
from quicksplat_ns.plugin.console import plain_failures
from quicksplat_ns.plugin.patches import LOOPBACK, config_being_opened, spare_the_collector
from quicksplat_ns.settings import Settings

if TYPE_CHECKING:
    from quicksplat_ns.plugin.model import QuickSplatModel
    from quicksplat_ns.plugin.pipeline import QuickSplatPipeline
    from quicksplat_ns.plugin.trainer import QuickSplatTrainer
    from quicksplat_ns.readers import CaptureDataManager


class _Dumper(yaml.Dumper):
    """Writes a path as one string, which can be edited and which any Python can load."""

    def represent_path(self, path: Path) -> yaml.Node:
        tag = "tag:yaml.org,2002:python/object/apply:pathlib.Path"
        return self.represent_sequence(tag, [str(path)])


_Dumper.add_multi_representer(Path, _Dumper.represent_path)


@dataclass
class QuickSplatModelConfig(Settings, ModelConfig):
    """How to reconstruct."""

    # These are for models that take rays.
    enable_collider: tyro.conf.Suppress[bool] = False
    collider_params: tyro.conf.Suppress[None] = None
    loss_coefficients: tyro.conf.Suppress[dict[str, float]] = field(default_factory=dict)
    sh_degree: ClassVar[int] = 0  # read by the splat exporter: colours do not vary with direction

    def setup(self, **kwargs: Any) -> QuickSplatModel:
        from quicksplat_ns.plugin.model import QuickSplatModel

        return QuickSplatModel(self, **kwargs)


@dataclass
class QuickSplatDataManagerConfig(FullImageDatamanagerConfig):
    """How to read the capture."""

    saved_photos = cast("list[str] | None", None)  # from a checkpoint. No field, so never saved.

    def setup(self, **kwargs: Any) -> CaptureDataManager:
        from quicksplat_ns.readers import CaptureDataManager

        return CaptureDataManager(self, self.saved_photos, **kwargs)


@dataclass
class QuickSplatPipelineConfig(VanillaPipelineConfig):
    datamanager: QuickSplatDataManagerConfig = field(default_factory=QuickSplatDataManagerConfig)
    model: QuickSplatModelConfig = field(default_factory=QuickSplatModelConfig)

    def setup(self, device: str, **kwargs: Any) -> QuickSplatPipeline:
        """The commands that open a run ask for a GPU whenever torch sees one."""
        from quicksplat_ns.plugin.pipeline import QuickSplatPipeline

        with plain_failures():
            return QuickSplatPipeline(self, backend.usable(device), **kwargs)


@dataclass
class QuickSplatTrainerConfig(TrainerConfig):
    """Posed photos of a room to a mesh."""

    pipeline: QuickSplatPipelineConfig = field(default_factory=QuickSplatPipelineConfig)
    viewer: ViewerConfig = field(
        default_factory=lambda: ViewerConfig(websocket_host=LOOPBACK, quit_on_train_completion=True)
    )
    logging: LoggingConfig = field(
        default_factory=lambda: LoggingConfig(local_writer=LocalWriterConfig(), profiler="none")
    )
    optimizers: dict[str, Any] = field(default_factory=dict)
    max_num_iterations: int = 1
    """Has no effect: the length of a run follows from the model's settings."""
    # A run is a few long steps, with one checkpoint at the end and no evaluation on the way.
    steps_per_save: tyro.conf.Suppress[int] = 0
    steps_per_eval_batch: tyro.conf.Suppress[int] = 0
    steps_per_eval_image: tyro.conf.Suppress[int] = 0
    steps_per_eval_all_images: tyro.conf.Suppress[int] = 0
    run_dir: tyro.conf.Suppress[Path | None] = None  # in a batch, in place of Nerfstudio's layout
    opened_from = cast("Path | None", None)  # where a saved run now is. No field, so never saved.
    new_folders = cast("tuple[Path, ...]", ())  # made for this run, its own first. Never saved.

    def print_to_terminal(self) -> None:
        """Prints nothing: it would be pages, and it is all in `config.yml`."""

    def save_config(self) -> None:
        """Saves whole paths, so that the run opens from any directory."""
        with plain_failures():
            self._check()
            manager = self.pipeline.datamanager
            self._set_data(Path(os.path.abspath(manager.data or manager.dataparser.data)))
            self.output_dir: Path = Path(os.path.abspath(self.output_dir))
            text = yaml.dump(self, Dumper=_Dumper, width=math.inf)
            path = self.get_base_dir() / "config.yml"
            self.new_folders = tuple(folder for folder in path.parents if not folder.exists())
            write_whole(path, text.encode())

    def get_base_dir(self) -> Path:
        return self.opened_from or self.run_dir or super().get_base_dir()

    def get_checkpoint_dir(self) -> Path:
        """Every command that opens a run asks this first."""
        if path := config_being_opened():
            with plain_failures():
                self._open(path)
        return super().get_checkpoint_dir()

    def _open(self, path: Path) -> None:
        """Finds the run where it is now, and checks what Nerfstudio would load unchecked."""
        from quicksplat_ns.plugin.checkpoints import find_checkpoint, read_checkpoint

        made_in = self.run_dir or super().get_base_dir()
        self.opened_from = Path(os.path.abspath(path)).parent
        saved = read_checkpoint(find_checkpoint(self.opened_from / self.relative_model_dir))
        self.load_step: int | None = saved.step
        self.pipeline.datamanager.saved_photos = saved.photos

        data = self.pipeline.datamanager.data
        moved_along = self.opened_from / os.path.relpath(data, made_in)
        places = [place for place in (data, Path(os.path.normpath(moved_along))) if place.exists()]
        if not places:
            raise QuickSplatError(
                f"This run's capture is no longer at {data}. Change that path in {path}."
            )
        self._set_data(places[0])

    def _set_data(self, data: Path) -> None:
        """Nerfstudio keeps it in three places. As one object, the file spells it once."""
        manager = self.pipeline.datamanager
        self.data = manager.data = manager.dataparser.data = data

    def _check(self) -> None:
        from quicksplat_ns.adapters import require_libraries

        if self.machine.num_devices * self.machine.num_machines != 1:
            raise QuickSplatError("A run uses one device. Leave --machine.num-devices at 1.")
        unit = self.pipeline.model.metres_per_unit
        if unit is not None and not 0 < unit < math.inf:
            raise QuickSplatError("--pipeline.model.metres-per-unit must be a positive number.")
        require_libraries(self.pipeline.model, backend.usable(self.machine.device_type))

    def setup(self, **kwargs: Any) -> QuickSplatTrainer:
        spare_the_collector()
        from quicksplat_ns.plugin.trainer import QuickSplatTrainer

        return QuickSplatTrainer(self, **kwargs)
