"""Checkpoints: a scene, its photos' names and a format version, as Nerfstudio loads them."""

import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.files import write_whole
from quicksplat_ns.scene import Scene

FORMAT = 2  # raise it when what is saved changes, and keep reading the old ones
FOLDER = "nerfstudio_models"
_MODEL = "_model."  # the pipeline's prefix for its model's state


class Checkpoint(NamedTuple):
    scene: Scene  # on the CPU
    step: int
    photos: list[str] | None  # a name for each camera. Format 1 has none: they are chosen again.


def to_state(scene: Scene, prefix: str = "") -> dict[str, Tensor]:
    """Copies, on the CPU: a tensor that is a view would be saved with all that it is part of."""
    state = {f"scene.{name}": value for name, value in scene.state().items()}
    state["format"] = torch.tensor(FORMAT)
    return {prefix + name: value.detach().to("cpu", copy=True) for name, value in state.items()}


def from_state(state: Mapping[str, Tensor], prefix: str = "") -> Scene:
    return Scene.from_state({key.removeprefix(f"{prefix}scene."): state[key] for key in state})


def write_checkpoint(scene: Scene, photos: list[str], step: int, folder: Path) -> None:
    """It takes the place of any others in the folder."""
    path, buffer = _path(folder, step), io.BytesIO()
    torch.save({"step": step, "photos": photos, "pipeline": to_state(scene, _MODEL)}, buffer)
    write_whole(path, buffer.getvalue())
    for other in set(_steps(folder)) - {step}:
        _path(folder, other).unlink()


def find_checkpoint(folder: Path, step: int | None = None) -> Path:
    """That of the step, or else the last, in a run's folder or in its folder of checkpoints."""
    if (folder / FOLDER).is_dir():
        folder = folder / FOLDER
    if step is None and not _steps(folder):
        raise QuickSplatError(
            f"There is no checkpoint in {folder}. Give a run that got as far as a surface."
        )
    return _path(folder, max(_steps(folder)) if step is None else step)


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        content = path.read_bytes()
    except OSError as fault:
        raise QuickSplatError(f"Cannot read the checkpoint {path}: {fault.strerror}.") from fault
    try:
        if zipfile.ZipFile(io.BytesIO(content)).testzip():  # torch does not check its own sums
            raise zipfile.BadZipFile
        saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        found = int(saved["pipeline"][f"{_MODEL}format"])
        if found <= FORMAT:
            photos = None if found == 1 else saved["photos"]
            return Checkpoint(from_state(saved["pipeline"], _MODEL), int(saved["step"]), photos)
    except Exception as fault:  # unpickling damaged bytes can raise anything
        raise QuickSplatError(
            f"{path} is damaged, or is not a QuickSplat checkpoint. Make the run again."
        ) from fault
    raise QuickSplatError(
        f"{path} is a checkpoint of format {found}, and this release reads up to {FORMAT}. "
        "Upgrade quicksplat-ns."
    )


def _path(folder: Path, step: int) -> Path:
    return folder / f"step-{step:09d}.ckpt"


def _steps(folder: Path) -> list[int]:
    names = (re.fullmatch(r"step-(\d{9})\.ckpt", path.name) for path in folder.glob("*.ckpt"))
    return [int(name[1]) for name in names if name]
