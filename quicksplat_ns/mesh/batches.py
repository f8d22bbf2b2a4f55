"""Depth maps and their photos, a few dozen at a time, so that any number fit in memory."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from quicksplat_ns.capture import Cameras, DepthMaps
from quicksplat_ns.errors import QuickSplatError

BATCH_PIXELS = 1 << 25


@dataclass(frozen=True)
class Batch:
    maps: DepthMaps
    photos: Tensor | None  # [V, h, w, 3] uint8, on any device


def batch_rows(cameras: Cameras) -> list[slice]:
    """The views of each batch. Sums round alike only if they are always split alike."""
    step = max(1, BATCH_PIXELS // (cameras.width * cameras.height))
    return [slice(first, first + step) for first in range(0, len(cameras), step)]


@contextmanager
def spooled(batches: Iterable[Batch]) -> Iterator[Iterable[Batch]]:
    """Batches of certain depth with photos, made once and then read from disk on every pass."""
    with tempfile.TemporaryDirectory(prefix="quicksplat-") as folder:
        spool = _Spool(Path(folder))
        for batch in batches:
            spool.add(batch)
            del batch  # before the next is made
        yield spool


class _Spool:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.cameras: list[Cameras] = []

    def add(self, batch: Batch) -> None:
        assert batch.photos is not None
        parts = batch.maps.depth, batch.photos
        try:
            for path, part in zip(self._paths(len(self.cameras)), parts, strict=True):
                np.save(path, part.cpu().numpy())
        except OSError as fault:
            raise QuickSplatError(
                f"Cannot keep the depth maps in {self.folder.parent}: {fault}. "
                "Make room there, or set TMPDIR to another folder."
            ) from fault
        self.cameras.append(batch.maps.cameras)

    def __iter__(self) -> Iterator[Batch]:
        for index, cameras in enumerate(self.cameras):
            # Mapped, so a pass that needs no photos reads none.
            depth, photos = (torch.from_numpy(np.load(p, "c")) for p in self._paths(index))
            yield Batch(DepthMaps.certain(cameras, depth.to(cameras.device)), photos)

    def _paths(self, index: int) -> list[Path]:
        return [self.folder / f"{part}-{index}.npy" for part in ("depth", "photos")]
