"""The one way in which results reach the disk."""

import os
from pathlib import Path

from quicksplat_ns.errors import QuickSplatError


def write_whole(path: Path, *parts: bytes) -> None:
    """Write a file whole or not at all. After any failure, what was there before still is."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())  # some file systems only now find that they are full
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as fault:
        raise QuickSplatError(
            f"Cannot write {path}: {fault.strerror}. Make room, or choose another output folder."
        ) from fault
