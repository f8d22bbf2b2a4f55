"""From disks and cameras to each tile's list of records, nearest first."""

import operator
from dataclasses import dataclass

import torch
from torch import Tensor

from quicksplat_ns import backend
from quicksplat_ns.render.formulas import RECORD

Size = tuple[int, int]  # width, height


@dataclass(frozen=True)
class Bins:
    """P pairs of a view and a disk that it may see, listed in E entries over the tiles."""

    pairs: Tensor  # [P] int64, rising: view * N + disk
    records: Tensor  # [P, RECORD], as laid out in `project_formulas`
    entries: Tensor  # [E] int32 rows of `records`, by view, tile row, tile column and depth
    starts: Tensor  # [tiles + 1] int64: where each tile's entries begin


def bin_disks(
    disks: tuple[Tensor, ...], cameras: tuple[Tensor, Tensor], size: Size, far: Tensor
) -> Bins:
    """Takes contiguous float32 attributes of disks, and (world_to_camera, intrinsics).

    The host waits for the device twice, to learn P and E.
    """
    like, views = disks[0], len(cameras[0])
    kernels = backend.kernels("quicksplat_ns.render.project", like.device)
    side = operator.index(backend.kernels("quicksplat_ns.render.formulas", like.device).TILE)
    grid = -(-size[0] // side), -(-size[1] // side)
    tiles = views * grid[0] * grid[1]

    seen = like.new_empty((views, len(like)), dtype=torch.bool)
    kernels.cull(disks, cameras, size, far, seen)
    pairs = seen.view(-1).nonzero().view(-1)

    records = like.new_empty((len(pairs), RECORD))
    boxes = like.new_empty((len(pairs), 3), dtype=torch.int32)  # first column, first row, columns
    counts = like.new_empty(len(pairs), dtype=torch.int32)
    kernels.project(disks, cameras, size, pairs, records, boxes, counts)

    # Pairs are far fewer than entries. Sorting them by depth leaves the entries a short key.
    # Positive floats order as their bits do, and integers sort faster.
    order = records[:, 8].view(torch.int32).sort(stable=True).indices
    ends = counts.index_select(0, order).cumsum(0)
    total = int(ends[-1]) if len(pairs) else 0
    keys, owners = (like.new_empty(total, dtype=torch.int32) for _ in range(2))
    # A tile of the box that the disk misses gets the key `tiles`, and sorts past every list.
    kernels.list_tiles(pairs, records, boxes, order, ends, len(like), grid, tiles, keys, owners)

    key_type = torch.int16 if tiles < 2**15 else torch.int32  # half the passes of a radix sort
    keys, order = keys.to(key_type).sort(stable=True)
    starts = torch.searchsorted(keys, torch.arange(tiles + 1, dtype=key_type, device=like.device))
    return Bins(pairs, records, owners.index_select(0, order), starts)
