"""Posed photos of a room to a mesh. To reconstruct a capture: ns-train quicksplat --data FOLDER"""

import math
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import tyro

from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.plugin.console import plain_failures
from quicksplat_ns.plugin.export import ExportMesh
from quicksplat_ns.scoring.commands import Compare, Evaluate
from quicksplat_ns.settings import Settings
from quicksplat_ns.training.config import TrainingConfig


@dataclass
class Demo:
    """Generate a room, reconstruct it from its photos, and score the mesh against the truth."""

    output_dir: Path = Path("outputs/demo")
    """The folder for the room, its mesh and a picture."""
    seed: int = 4
    """Which room. A larger one takes longer."""
    priors: str = "shipped"
    """A priors file; `shipped` for the package's own; `none` for no learned weights."""


@dataclass
class MeshScenes:
    """Reconstruct many captures in one process, skipping finished ones and passing failures."""

    scenes: tyro.conf.Positional[list[Path]]
    """The captures. All their photos are used, unless a capture names its split."""
    output_dir: Path
    """The folder for summary.csv and a run for each capture."""
    camera_res_scale_factor: float = 1.0
    """Shrinks the photos, counting from the size of their files."""
    settings: tyro.conf.OmitArgPrefixes[Settings] = field(default_factory=Settings)

    def main(self) -> None:
        if not self.scenes:
            raise QuickSplatError("Name at least one capture.")
        for name in "camera_res_scale_factor", "metres_per_unit":
            value = (vars(self) | vars(self.settings))[name]
            if value is not None and not 0 < value < math.inf:
                raise QuickSplatError(f"--{name.replace('_', '-')} must be a positive number.")
        from quicksplat_ns.cli.batch import mesh_scenes

        mesh_scenes(self.scenes, self.output_dir, self.settings, self.camera_res_scale_factor)


def main() -> None:
    command = tyro.extras.subcommand_cli_from_dict(
        {
            "demo": Demo,
            "mesh": MeshScenes,
            "eval": Evaluate,
            "compare": Compare,
            "export": ExportMesh,
            "train": TrainingConfig,
        },
        description=__doc__,
    )
    # Importing Nerfstudio raises these, and the user can do nothing about them.
    warnings.filterwarnings("ignore", "`torch.jit.script` is (deprecated|not supported)")
    warnings.filterwarnings("ignore", category=FutureWarning, module="nerfstudio")
    with plain_failures():
        if isinstance(command, Demo):
            from quicksplat_ns.cli.demo import run_demo

            run_demo(command.output_dir, command.seed, command.priors)
        elif isinstance(command, MeshScenes | Evaluate | Compare | ExportMesh):
            command.main()
        else:
            from quicksplat_ns.training import train

            train(command)
