"""Runs a reconstruction as Nerfstudio's training loop, a step of the method to an iteration."""

import shutil
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from statistics import median
from typing import Any

import torch
from nerfstudio.engine.trainer import Trainer
from nerfstudio.utils import writer
from rich import progress as bars
from torch import Tensor

from quicksplat_ns import backend
from quicksplat_ns.plugin.checkpoints import find_checkpoint, read_checkpoint, write_checkpoint
from quicksplat_ns.plugin.configs import QuickSplatTrainerConfig
from quicksplat_ns.plugin.console import (
    CONSOLE,
    is_interrupt,
    is_out_of_memory,
    plain_failures,
    print_command,
)
from quicksplat_ns.plugin.patches import icons_read_once
from quicksplat_ns.plugin.report import (
    describe,
    make_report,
    print_summary,
    write_results,
)
from quicksplat_ns.preload import preloading
from quicksplat_ns.reconstruct import most_steps

SMALLER = 0.6  # what to scale photos by when memory runs out


class QuickSplatTrainer(Trainer):
    def __init__(self, config: QuickSplatTrainerConfig, **kwargs: Any) -> None:
        config.machine.device_type = backend.usable(config.machine.device_type).type
        config.max_num_iterations = most_steps(config.pipeline.model)
        # ns-train turns this on. Our shapes differ with each scene, so the search never pays.
        torch.backends.cudnn.benchmark = False
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*GradScaler", FutureWarning)  # which we never use
            super().__init__(config, **kwargs)

    def setup(self, test_mode: str = "val") -> None:
        with self._leaving_no_empty_run(), plain_failures(self._less_memory), self.train_lock:
            self._read_checkpoint()
            with preloading(torch.device(self.device)):
                with icons_read_once():
                    super().setup(test_mode)
                started = time.perf_counter()
                self.capture = self.pipeline.datamanager.capture()
            self.loading_seconds = time.perf_counter() - started
            self.steps = self.pipeline.model.reconstruct(self.capture)
        CONSOLE.print(f"Reconstructing on {self.device} from {describe(self.capture)}.")
        if self.training_state == "paused":
            CONSOLE.print("Paused. Press Resume Training in the viewer.")
        elif self.config.is_viewer_enabled() and self.config.viewer.quit_on_train_completion:
            CONSOLE.print("The viewer closes with the run; `ns-viewer` opens it again.")

    def train(self) -> None:
        columns = bars.SpinnerColumn(), bars.BarColumn(), bars.TaskProgressColumn()
        self.bar = bars.Progress(
            *columns,
            bars.TimeElapsedColumn(),
            "{task.description}",
            console=CONSOLE,
            transient=True,
            disable=not CONSOLE.is_terminal,
        )
        self.task = self.bar.add_task("", total=1.0)
        try:
            with (
                self._leaving_no_empty_run(),
                plain_failures(self._less_memory),
                self._saving_if_stopped(),
            ):
                with self.bar:
                    super().train()
                with self.train_lock:
                    self._finish()
            if not self.config.viewer.quit_on_train_completion:
                with suppress(KeyboardInterrupt):  # the way to close it
                    self._train_complete_viewer()
        finally:
            if self.config.is_viewer_enabled():
                self.pipeline.page.stop()

    def train_iteration(self, step: int) -> tuple[Tensor, dict[str, Tensor], dict[str, Tensor]]:
        self.progress = progress = next(self.steps)
        self.stop_training = progress.mesh is not None
        description = f"last step: {progress.stage}"
        self.bar.update(self.task, completed=progress.done, description=description)
        if not CONSOLE.is_terminal:  # a log has no bar
            CONSOLE.print(
                f"{progress.done:4.0%} {progress.seconds['total']:6.1f} s  {progress.stage}"
            )
        return torch.zeros(()), {}, {}

    def _init_viewer_state(self) -> None:
        """Its thumbnails decode every photo again, and most runs end with no page ever opened."""
        self.has_thumbnails = False
        if self.config.start_paused or not self.config.viewer.quit_on_train_completion:
            self._draw_thumbnails()

    def _draw_thumbnails(self) -> None:
        if not self.has_thumbnails:
            self.has_thumbnails = True
            super()._init_viewer_state()

    def _update_viewer_state(self, step: int) -> None:
        """Shows each step, where Nerfstudio would wait for dozens."""
        if self.config.is_viewer_enabled():
            self.pipeline.page.show_step(step)
            if self.viewer_state.render_statemachines:
                self._draw_thumbnails()

    def _check_viewer_warnings(self) -> None:
        """Nerfstudio's note on how to evaluate during training does not apply."""

    def _read_checkpoint(self) -> None:
        """Before the capture is read, since a saved run says which of its photos to take."""
        config, self.saved = self.config, None
        if config.load_dir or config.load_checkpoint:
            path = config.load_checkpoint or find_checkpoint(config.load_dir, config.load_step)
            self.saved = read_checkpoint(path)
            config.pipeline.datamanager.saved_photos = self.saved.photos
            CONSOLE.print(f"Going on from {path}")

    def _load_checkpoint(self) -> None:
        if self.saved is not None:
            self.pipeline.model.scene = self.saved.scene.to(self.device)
            self._start_step = self.saved.step + 1

    def save_checkpoint(self, step: int) -> None:
        if self.pipeline.model.scene is not None:
            photos = self.pipeline.datamanager.photo_names
            write_checkpoint(self.pipeline.model.scene, photos, step, self.checkpoint_dir)

    @contextmanager
    def _leaving_no_empty_run(self) -> Iterator[None]:
        """A run that ends with no checkpoint takes away the folders that were made for it."""
        try:
            yield
        except SystemExit:
            if self.config.new_folders and not any(self.checkpoint_dir.glob("*.ckpt")):
                while writer.EVENT_WRITERS:  # TensorBoard's thread would write on
                    if isinstance(log := writer.EVENT_WRITERS.pop(), writer.TensorboardWriter):
                        log.tb_writer.close()
                shutil.rmtree(self.base_dir, ignore_errors=True)
                with suppress(OSError):  # another run is in it by now
                    for folder in self.config.new_folders[1:]:
                        folder.rmdir()
            raise

    @contextmanager
    def _saving_if_stopped(self) -> Iterator[None]:
        """Keeps the latest scene. It writes no mesh, which could pass for a finished one."""
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            stopped = is_interrupt(error) or is_out_of_memory(error)
            if stopped and self.pipeline.model.scene is not None:
                self.save_checkpoint(self.step)
                CONSOLE.print("Saved the scene so far. To go on, add this after the method's name:")
                print_command("--load-dir", self.checkpoint_dir)
                CONSOLE.print("To mesh it as it is:")
                load = "--load-config", self.base_dir / "config.yml"
                print_command("ns-export", "quicksplat-mesh", *load, "--output-dir", "exports")
            raise

    def _less_memory(self) -> str:
        advice = "--machine.device-type cpu"
        if hasattr(self, "pipeline"):
            # The option counts from the files' size, and large photos are shrunk without it.
            dataset = self.pipeline.datamanager.train_dataset
            shrunk = median(lens.size[0] / lens.photo_size[0] for lens in dataset.lenses)
            factor = SMALLER * shrunk * dataset.metadata.get("downscale_factor", 1)
            advice = f"--pipeline.datamanager.camera-res-scale-factor {factor:.2g}, or {advice}"
        return f"Run again with {advice}."

    def _after_train(self) -> None:
        self.training_state = "completed"

    def _finish(self) -> None:
        mesh = self.progress.mesh
        assert mesh is not None
        report = make_report(self.config, self.pipeline, self.capture, mesh, self.progress.seconds)
        report["loading_seconds"] = self.loading_seconds
        self.save_checkpoint(self.step)
        write_results(self.base_dir, mesh, self.pipeline.model.scene, report)
        print_summary(report, self.base_dir)
