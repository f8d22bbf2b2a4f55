"""Posed photos of a room to a mesh. To reconstruct a capture: ns-train quicksplat --data FOLDER"""

import warnings
from dataclasses import dataclass
from pathlib import Path

import tyro

from quicksplat_ns.plugin.console import plain_failures
from quicksplat_ns.plugin.export import ExportMesh
from quicksplat_ns.scoring.commands import Compare, Evaluate
from quicksplat_ns.training.config import TrainingConfig


@dataclass
class Demo:
    """Generate a room, reconstruct it from its photos, and score the mesh against the truth."""

    output_dir: Path = Path("outputs/demo")
    """The folder for the room, its mesh and a picture."""
    seed: int = 0
    """Which room."""
    priors: str = "shipped"
    """A priors file; `shipped` for the package's own; `none` for no learned weights."""


def main() -> None:
    command = tyro.extras.subcommand_cli_from_dict(
        {
            "demo": Demo,
            "eval": Evaluate,
            "compare": Compare,
            "export": ExportMesh,
            "train": TrainingConfig,
        },
        description=__doc__,
    )
    # Importing Nerfstudio raises this, and the user can do nothing about it.
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
    with plain_failures():
        if isinstance(command, Demo):
            from quicksplat_ns.cli.demo import run_demo

            run_demo(command.output_dir, command.seed, command.priors)
        elif isinstance(command, Evaluate | Compare | ExportMesh):
            command.main()
        else:
            from quicksplat_ns.training import train

            train(command)
