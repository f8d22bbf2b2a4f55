"""Every change that we make to Nerfstudio. Each leans on version 1.1.5, and each has a test."""

import sys
import traceback
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import tyro

LOOPBACK = "127.0.0.1"


def add_mesh_exporter(command: type) -> None:
    """Adds `ns-export quicksplat-mesh`. Call it while Nerfstudio discovers methods.

    The exporter's list of commands is closed, and is not yet defined by then. But the script has
    imported tyro, and will look that name up again to parse.
    """

    class TyroWithCommand:
        def __getattr__(self, name: str) -> Any:
            return getattr(tyro, name)

        def cli(self, commands: Any, **kwargs: Any) -> Any:
            ours: Any = Annotated[command, tyro.conf.subcommand(name="quicksplat-mesh")]
            return tyro.cli(commands | ours, **kwargs)

    exporter: Any = sys.modules.get("nerfstudio.scripts.exporter")
    if getattr(exporter, "tyro", None) is tyro:
        exporter.tyro = TyroWithCommand()


def keep_viewer_on_loopback() -> None:
    """Stops `ns-viewer` from serving the run that is being opened to the whole network.

    It has no login, and drops the saved host for its own default. A host given to it still holds.
    """
    if any(word.replace("_", "-").startswith("--viewer.websocket-host") for word in sys.argv):
        return
    script: Any = sys.modules.get("nerfstudio.scripts.viewer.run_viewer", sys.modules["__main__"])
    start = getattr(script, "_start_viewer", None)
    if start is None:
        return

    def start_on_loopback(config: Any, *args: Any) -> None:
        config.viewer.websocket_host = LOOPBACK
        start(config, *args)

    script._start_viewer = start_on_loopback


def config_being_opened() -> Path | None:
    """The `config.yml` that `eval_setup` is opening, if this is called from within it.

    It tells a config nothing of where it was found, and would look for a run where that was made.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        place = frame.f_globals.get("__name__"), frame.f_code.co_name
        if place == ("nerfstudio.utils.eval_utils", "eval_setup"):
            return Path(frame.f_locals["config_path"])
    return None


def allow_numpy_in_checkpoints() -> None:
    """Lets torch 2.6 and later open other methods' checkpoints, which hold numpy floats."""
    if hasattr(torch.serialization, "add_safe_globals"):
        rate = np.float64()
        make_scalar: Any = rate.__reduce__()[0]  # its module differs between numpy 1 and 2
        torch.serialization.add_safe_globals([make_scalar, np.dtype, type(rate.dtype)])
