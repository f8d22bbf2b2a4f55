"""`quicksplat mesh`: many captures in one process, each to a run that every command opens."""

import gc
import hashlib
import json
import sys
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import torch
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

from quicksplat_ns import backend
from quicksplat_ns.adapters import require_libraries
from quicksplat_ns.cli.ledger import Entry, Ledger
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.plugin import configs
from quicksplat_ns.plugin.checkpoints import write_checkpoint
from quicksplat_ns.plugin.console import CONSOLE, is_interrupt, plain_failures
from quicksplat_ns.plugin.patches import spare_the_collector
from quicksplat_ns.plugin.report import make_report, write_results
from quicksplat_ns.priors import load_priors
from quicksplat_ns.readers import CaptureDataManager
from quicksplat_ns.settings import Settings

LESS_MEMORY = "Run this scene again with a lower --camera-res-scale-factor."


def mesh_scenes(scenes: list[Path], output_dir: Path, settings: Settings, shrink: float) -> None:
    """Exits non-zero if any scene failed."""
    require_libraries(settings, backend.default_device())
    spare_the_collector()
    priors = load_priors(settings.priors, "cpu")
    recipe = asdict(settings) | {
        "priors": priors and priors.digest,
        "shrink": shrink,
        "version": version("quicksplat-ns"),
    }
    ledger = Ledger(output_dir, scenes)
    for count, entry in enumerate(ledger.queue, start=1):
        CONSOLE.print(f"[{count}/{len(ledger.queue)}] {entry.scene}", style="bold")
        try:
            with plain_failures(lambda: LESS_MEMORY):
                _mesh_scene(entry, _config(settings, shrink), recipe)
        except (Exception, SystemExit) as error:  # even a fault of ours spares the other scenes
            if is_interrupt(error):
                entry.fail("interrupted", "")
                CONSOLE.print("The same command goes on from this scene.")
                raise
            entry.fail("failed", _reason(error))
            print(f"Failed: {entry.row['error']}", file=sys.stderr)
        finally:
            ledger.write()
        gc.collect()  # a failure's frames hold its tensors
        torch.cuda.empty_cache()

    statuses = [entry.row["status"] for entry in ledger.queue]
    tally = ", ".join(f"{statuses.count(kind)} {kind}" for kind in ("done", "skipped", "failed"))
    CONSOLE.print(f"{tally}: {ledger.path}")
    if "failed" in statuses:
        raise QuickSplatError(f"Some scenes failed. The reasons are in {ledger.path}.")


def _config(settings: Settings, shrink: float) -> configs.QuickSplatTrainerConfig:
    # A split that the capture names takes the place of this one.
    parser = NerfstudioDataParserConfig(train_split_fraction=1.0)
    manager = configs.QuickSplatDataManagerConfig(dataparser=parser, camera_res_scale_factor=shrink)
    model = configs.QuickSplatModelConfig(**asdict(settings))
    pipeline = configs.QuickSplatPipelineConfig(datamanager=manager, model=model)
    return configs.QuickSplatTrainerConfig(method_name="quicksplat", pipeline=pipeline)


def _mesh_scene(entry: Entry, config: configs.QuickSplatTrainerConfig, recipe: dict) -> None:
    """An earlier result stays as it is until there is a new one."""
    config.data = config.pipeline.datamanager.data = entry.scene
    config.run_dir, config.experiment_name = entry.folder, entry.folder.name
    device = backend.default_device()
    pipeline = config.pipeline.setup(device=device.type)
    fingerprint = _fingerprint(pipeline.datamanager, recipe)
    if entry.skip_if_finished(fingerprint):
        CONSOLE.print(f"Finished before: {entry.row['mesh']}")
        return

    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    capture = pipeline.datamanager.capture()
    entry.start()
    with CONSOLE.status("Reconstructing") as status:
        for progress in pipeline.model.reconstruct(capture):
            status.update(f"{progress.done:.0%}, last step: {progress.stage}")
    scene, mesh = progress.scene, progress.mesh
    report = make_report(config, pipeline, capture, mesh, progress.seconds)

    entry.forget_result()
    config.save_config()
    write_checkpoint(scene, pipeline.datamanager.photo_names, 0, config.get_checkpoint_dir())
    write_results(entry.folder, mesh, scene, report)
    entry.finish(fingerprint, report)
    CONSOLE.print(f"{len(mesh.faces):,} triangles in {entry.row['seconds']} s: {entry.row['mesh']}")


def _fingerprint(manager: CaptureDataManager, recipe: dict) -> str:
    """Changes with all that the result depends on. Images count by their size and date."""
    outputs = manager.train_dataparser_outputs
    listed = outputs.image_filenames, outputs.mask_filenames, outputs.metadata["depth_filenames"]
    paths = [path for paths in listed for path in paths or () if path]
    files = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    split = [[str(path) for path in part] for part in (manager.offered, manager.held_out)]
    facts = recipe, manager.dataparser.frames, files, split
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode())
    for numbers in manager.dataparser.cloud.positions, manager.dataparser.cloud.colours:
        digest.update(numbers.tobytes())
    return digest.hexdigest()


def _reason(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return str(error).removeprefix("Error: ")
    if isinstance(error, MemoryError) or "can't allocate memory" in str(error):  # the second: torch
        return f"The machine ran out of memory. {LESS_MEMORY}"
    return f"{type(error).__name__}: {error}"
