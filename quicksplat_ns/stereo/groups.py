"""Many views are matched a few hundred at a time, so time is linear in them and memory bounded."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from quicksplat_ns.capture import Cameras

AT_ONCE = 320  # views
BORROWED = 0.25  # the share of a group that is only there to be its members' neighbours


def in_groups(
    cameras: Cameras, work: Callable[[Tensor | slice], tuple[Tensor, ...]]
) -> tuple[Tensor, ...]:
    """Results [V, ...] for all views, from `work`, which gives them for the views of some rows."""
    if len(cameras) <= AT_ONCE:
        return work(slice(None))
    results: tuple[Tensor, ...] = ()
    for own, borrowed in _groups(cameras.places):
        parts = work(torch.cat([own, borrowed]))
        results = results or tuple(part.new_empty(len(cameras), *part.shape[1:]) for part in parts)
        for result, part in zip(results, parts, strict=True):
            result[own] = part[: len(own)]
    return results


def _groups(places: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The rows of each group's members, and of the views outside it that are nearest to one."""
    count = -(-len(places) // int(AT_ONCE * (1 - BORROWED)))
    for own in _split(places, torch.arange(len(places), device=places.device), count):
        # By rank and not by distance, so that a member cut off from its own room gets some too.
        ranks = torch.cdist(places[own], places).argsort(1).argsort(1)
        best = ranks.amin(0).index_fill(0, own, len(places))
        borrowed = int(len(own) * BORROWED / (1 - BORROWED))
        yield own, best.topk(borrowed, largest=False).indices


def _split(places: Tensor, rows: Tensor, count: int) -> list[Tensor]:
    """That many equal, compact sets of the rows, by cutting across their longest extent."""
    if count == 1:
        return [rows]
    order = rows[places[rows, places[rows].var(0).argmax()].argsort(stable=True)]
    first = count // 2
    cut = len(rows) * first // count
    return _split(places, order[:cut], first) + _split(places, order[cut:], count - first)
