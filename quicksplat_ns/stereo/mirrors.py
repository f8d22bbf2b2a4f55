"""Stereo sees a second room behind a mirror. This finds the glass, and puts the depth on it.

A mirror is a hole in a wall whose contents fit into the room when they are reflected back. What
lies behind a real opening lands, reflected, in space that is seen to be empty. No one sign of this
is always there, so a logistic function weighs several.

To close a real opening is the worse mistake, so some holes are never closed: those that reach the
floor, and those that `_is_plausible` turns down.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from quicksplat_ns.capture import DepthMaps, Views
from quicksplat_ns.evidence import Votes, ask
from quicksplat_ns.evidence.facts import SURE
from quicksplat_ns.stereo.depth import Stereo
from quicksplat_ns.stereo.groups import in_groups
from quicksplat_ns.stereo.holes import SILL, Hole, Pane, find_holes, likely_rays
from quicksplat_ns.stereo.layout import REFLECTED_REACH, unlikeness
from quicksplat_ns.stereo.walls import GRID, Planes, lowest_surface

# From benchmarks/mirror_odds.py (generated rooms).
WEIGHTS = {
    "constant": -5.8,
    "refuted": -7.3,
    "matched": 5.5,
    "same colour": 4.7,
    "other colour": 3.5,
    "no sill": -2.8,
    "no frame": -3.5,
    "wall": 2.2,
    "closed": 4.6,
}

_OWN_REACH = 0.12  # of the surface that a ray ends on
_FACING = 0.5  # a cosine. Floors and side walls reflect onto themselves through any hole.
_MOST_UNLIKE, _LEAST_ALIKE = 0.3, 0.1  # shares of the rays
_LEAST_FRAMED = 0.65  # of a side's length
_LARGE_WALL = 9.0  # in area
_STOREY = 1.0  # cameras within this height of each other stand on one floor
_LEAST_RISE = 0.07  # of the cameras' height


def without_mirrors(stereo: Stereo, photos: Tensor) -> Stereo:
    """For maps in a level frame, and their photos [V, H, W, 3] uint8."""

    def glaze(rows: Tensor | slice) -> tuple[Tensor, ...]:
        fine, coarse = stereo.fine[rows], stereo.coarse[rows]
        for pane, cues in suspects(Stereo(fine, coarse), photos[rows]):
            if sum(WEIGHTS[name] * cue for name, cue in cues.items()) > 0:
                fine, coarse = pane.glazed(fine), pane.glazed(coarse)
        return fine.depth, fine.confidence, coarse.depth, coarse.confidence

    parts = in_groups(stereo.fine.cameras, glaze)
    fine, coarse = stereo.fine.cameras, stereo.coarse.cameras
    return Stereo(DepthMaps(fine, *parts[:2]), DepthMaps(coarse, *parts[2:]))


def suspects(stereo: Stereo, photos: Tensor) -> Iterator[tuple[Pane, dict[str, float]]]:
    """A pane for each hole that may be closed, with the cues of WEIGHTS.

    The stereo network closes some of a mirror itself, so the coarse maps' rays count too.
    """
    fine, coarse = stereo.fine.thinned(GRID), stereo.coarse.thinned(GRID)
    sure, of_fine = fine.above(SURE), likely_rays(fine)
    rays = torch.cat([of_fine, likely_rays(coarse)])
    if not (raised := _above_floor(find_holes(rays, Planes.of(sure)), rays, sure)):
        return
    photos = Views(fine.cameras, photos).resized(fine.cameras.width, fine.cameras.height).photos
    for hole in raised:
        _, ends, normals = rays[hole.rows].unbind(1)
        seen = ask(ends, fine, _OWN_REACH, photos) + ask(ends, coarse, _OWN_REACH, photos)
        found = ask(hole.pane.reflected(ends), sure, REFLECTED_REACH, photos)
        fit = _fit(seen, found, facing=(normals @ hole.pane.axes[:, 2]).abs() > _FACING)
        if not _is_plausible(hole, fit):
            continue
        still_open = float((hole.rows < len(of_fine)).sum()) / fine.depth.numel()
        first_open = float((hole.rows >= len(of_fine)).sum()) / coarse.depth.numel()
        closed = 1 - still_open / max(first_open, still_open)
        yield hole.pane, fit | _framing(hole) | {"closed": closed}


def _above_floor(holes: Iterator[Hole], rays: Tensor, maps: DepthMaps) -> list[Hole]:
    """A hole's floor is the lowest surface seen from about the height that it is seen from."""

    def reaches_floor(hole: Hole) -> bool:
        eye = rays[hole.rows, 0, 2].mean()
        storey = (maps.cameras.centres[:, 2] - eye).abs() < _STOREY
        floor = lowest_surface(maps.where(storey[:, None, None]))
        return bool(hole.pane.foot - floor < _LEAST_RISE * (eye - floor))

    return [hole for hole in holes if not reaches_floor(hole)]


def _fit(seen: Votes, found: Votes, facing: Tensor) -> dict[str, float]:
    """Shares of the rays, from the votes where each ends and where that reflects to."""
    refuted, matched = found.free > found.near + 0.5, found.near > found.free + 0.5
    alike = unlikeness(seen.mean_colour, found.mean_colour) < 1
    kinds = {
        "refuted": facing & refuted,
        "matched": facing & matched,
        "same colour": matched & alike,
        "other colour": matched & ~alike,
    }
    return dict(zip(kinds, torch.stack([*kinds.values()]).float().mean(1).tolist(), strict=True))


def _is_plausible(hole: Hole, fit: dict[str, float]) -> bool:
    """A room of the same shape has other colours. And where no photo shows what is reflected,
    only wall on three sides, the sill among them, tells a mirror from a recess."""
    if fit["other colour"] - fit["same colour"] > _MOST_UNLIKE:
        return False
    framed = hole.solid > _LEAST_FRAMED
    return fit["same colour"] > _LEAST_ALIKE or bool(framed[SILL] and framed.sum() >= 3)


def _framing(hole: Hole) -> dict[str, float]:
    return {
        "constant": 1.0,
        "no sill": float(hole.gaping[SILL]),
        "no frame": float(hole.gaping.sum() - hole.gaping[SILL]) / 3,
        "wall": math.sqrt(min(hole.wall, _LARGE_WALL)),
    }
