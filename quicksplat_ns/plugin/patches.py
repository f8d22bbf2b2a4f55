"""Our changes to Nerfstudio, but for those to a page in `viewer.stock_panel`.

Each leans on version 1.1.5, and each has a test.
"""

import asyncio
import atexit
import gc
import sys
import tarfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any
from unittest.mock import patch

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


def command_being_run() -> Any:
    """The parsed command, of `ns-export` or `ns-render` say, that is opening a run, if any."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        caller = frame.f_locals.get("self") if frame.f_code.co_name == "main" else None
        if caller is not None and frame.f_globals.get("eval_setup"):
            return caller
    return None


@contextmanager
def icons_read_once() -> Iterator[None]:
    """Starts a viewer sooner. For each button, viser would list 5,000 icons in a tar file anew."""
    from viser import _icons

    with tarfile.open(_icons.ICONS_DIR / "tabler-icons.tar") as icons:
        kept_open = SimpleNamespace(open=lambda _: nullcontext(icons))
        with patch.object(_icons, "tarfile", kept_open):
            yield


@cache
def let_senders_take_turns() -> None:
    """Keeps a page connected while a mesh is sent to it.

    Viser writes to a socket from two tasks. Recent websockets lets only one wait for room.
    """
    from websockets.legacy.protocol import WebSocketCommonProtocol

    connection: Any = WebSocketCommonProtocol
    drain = connection.drain

    async def drain_in_turn(self: Any) -> None:
        async with vars(self).setdefault("turn_to_drain", asyncio.Lock()):
            await drain(self)

    connection.drain = drain_in_turn


@cache
def spare_the_collector() -> None:
    """The imports leave a great many objects, which each full collection would walk again."""
    gc.freeze()
    atexit.register(gc.unfreeze)  # or Triton's bindings would list their objects as leaks


def allow_numpy_in_checkpoints() -> None:
    """Lets torch 2.6 and later open other methods' checkpoints, which hold numpy floats."""
    if hasattr(torch.serialization, "add_safe_globals"):
        rate = np.float64()
        make_scalar: Any = rate.__reduce__()[0]  # its module differs between numpy 1 and 2
        torch.serialization.add_safe_globals([make_scalar, np.dtype, type(rate.dtype)])
