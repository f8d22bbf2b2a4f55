"""The one way in which results reach the disk."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from quicksplat_ns.errors import QuickSplatError


def write_whole(path: Path, *parts: bytes) -> None:
    """Write a file whole or not at all. After any failure, what was there before still is."""
    write_together({path: parts})


def write_together(files: Mapping[Path, Iterable[bytes]]) -> None:
    """The same for files that need each other: none is replaced until all are on the disk."""
    partials = {path: path.with_name(f".{path.name}.{os.getpid()}.partial") for path in files}
    try:
        with ExitStack() as cleanup:
            for path, partial in partials.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                cleanup.callback(partial.unlink, missing_ok=True)
                with partial.open("wb") as file:
                    file.writelines(files[path])
                    file.flush()
                    os.fsync(file.fileno())  # some file systems only now find that they are full
            for path, partial in partials.items():
                os.replace(partial, path)
    except OSError as fault:
        raise QuickSplatError(
            f"Cannot write {path}: {fault.strerror}. Make room, or choose another output folder."
        ) from fault
