"""Stereo sees a second room behind a mirror. This finds the glass, and puts the depth on it.

A mirror is a hole in a wall, with that wall all round it, whose contents fit into the room when
they are reflected back. What lies behind a real opening lands, reflected, in space that is seen to
be empty. A doorway also has no wall below it. Where a dresser hides the wall below, or a corner
ends the wall beside, the reflection must land on surfaces of its own colours.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.evidence import ask
from quicksplat_ns.stereo.depth import Stereo
from quicksplat_ns.stereo.groups import in_groups
from quicksplat_ns.stereo.walls import ON_PLANE, large_planes, oriented_points

_GRID = 64  # depths along a map's longer edge that are looked at
_LIKELY, _SURE, _GLASS = 0.3, 0.5, 0.9  # confidences
_CELL = 0.06  # of a plane's grid
_SOME = 0.3  # rays to a cell
_LEAK = 0.12  # rays through a cell for each that stops there, from which it is a hole
_BAND = 4  # cells round a hole, in which its plane must go on
_AJAR, _THROUGH = 1.5 * ON_PLANE, 0.3  # how far behind a plane a ray ends, if it passes it
_SILL = 2  # among the sides of a hole
_UPRIGHT, _FACING = 0.3, 0.8  # cosines: with up at most, and with a plane's normal at least
_LEAST_RAYS, _MOST_RAYS = 20, 1000  # that judge a hole
_LEAST_FRAMED, _LEAST_FLANKED = 0.65, 0.5  # of a side's length
_LEAST_DEPTH = 0.5  # a shallower hole is a niche, or a dent
_REACH = 0.3  # of a surface: reflections are far away, and double a plane's error
_MOST_REFUTED = 0.4
_MATCH_REACH, _LEAST_MATCHED = 0.12, 0.2
# The colours' correlation, less the share refuted. An alcove's floor and walls reflect onto the
# room's own, and reach 0.5.
_LEAST_LIKENESS = 0.55


@dataclass(frozen=True)
class Pane:
    """A rectangle in a plane."""

    axes: Tensor  # [3, 3] columns: across, upward, and the normal towards the cameras
    low: Tensor  # [3] its corners along those axes
    high: Tensor

    def glazed(self, maps: DepthMaps) -> DepthMaps:
        """The maps, with every ray that ends behind this stopped on it."""
        origins = (maps.cameras.centres @ self.axes)[:, None, None]
        rays = maps.cameras.rays() @ (maps.cameras.world_to_camera[:, :, :3] @ self.axes)[:, None]
        depth = (self.low[2] - origins[..., 2]) / rays[..., 2]
        at = (origins + depth[..., None] * rays)[..., :2]
        inside = ((at > self.low[:2]) & (at < self.high[:2])).all(-1)
        passes = (rays[..., 2] < 0) & ((depth - maps.depth) * rays[..., 2] > ON_PLANE / 2)
        glass = inside & passes & (depth > 0)
        return DepthMaps(
            maps.cameras, depth.where(glass, maps.depth), maps.confidence.masked_fill(glass, _GLASS)
        )


def without_mirrors(stereo: Stereo, photos: Tensor) -> Stereo:
    """For maps in a level frame, and their photos [V, H, W, 3] uint8."""

    def glaze(rows: Tensor | slice) -> tuple[Tensor, ...]:
        fine, coarse = stereo.fine[rows], stereo.coarse[rows]
        for pane in list(find_mirrors(fine, coarse, photos[rows])):
            fine, coarse = pane.glazed(fine), pane.glazed(coarse)
        return fine.depth, fine.confidence, coarse.depth, coarse.confidence

    parts = in_groups(stereo.fine.cameras, glaze)
    fine, coarse = stereo.fine.cameras, stereo.coarse.cameras
    return Stereo(DepthMaps(fine, *parts[:2]), DepthMaps(coarse, *parts[2:]))


def find_mirrors(fine: DepthMaps, coarse: DepthMaps, photos: Tensor) -> Iterator[Pane]:
    """The stereo network closes some of a mirror itself, so the coarse maps' rays count too."""
    sure = fine.thinned(_GRID).above(_SURE)
    rays = torch.cat([_rays(fine), _rays(coarse)])
    planes = large_planes(sure)
    for plane in planes[planes[:, 2].abs() < _UPRIGHT]:
        axes, offset = _axes_of(plane[:3]).to(rays), float(plane[3])
        for pane, ends, framed in _holes(rays @ axes, axes, offset):
            behind = offset - ends[:, 2:]
            if not behind.median() > _LEAST_DEPTH:
                continue
            seen = ends @ axes.T
            reflected = seen + 2 * behind * axes[:, 2]
            votes = ask(reflected, sure, _REACH)
            refuted = float((votes.free > votes.near + 0.5).float().mean())
            if refuted < _MOST_REFUTED and (
                framed or _correlation(seen, reflected, fine, photos) - refuted > _LEAST_LIKENESS
            ):
                yield pane


def _correlation(seen: Tensor, reflected: Tensor, maps: DepthMaps, photos: Tensor) -> float:
    """Of the colours of points [N, 3] and of the surfaces that they reflect onto; 0 if few do."""
    there, here = (ask(points, maps, _MATCH_REACH, photos) for points in (seen, reflected))
    matched = here.near > here.free + 0.5
    if matched.float().mean() < _LEAST_MATCHED:
        return 0.0
    colours = [
        (v.colour / v.colour_weight[:, None].clamp(min=1e-6))[matched] for v in (there, here)
    ]
    one, other = ((each - each.mean(0)).flatten() for each in colours)
    return float(F.cosine_similarity(one, other, dim=0))


def _rays(maps: DepthMaps) -> Tensor:
    """Of the likelier rays: start, end, and the normal at the end: [N, 3, 3]."""
    maps = maps.thinned(_GRID)
    likely = (maps.confidence > _LIKELY).nonzero().unbind(1)
    starts = maps.cameras.centres[likely[0]]
    return torch.cat([starts, oriented_points(maps)[likely]], dim=1).view(-1, 3, 3)


def _axes_of(normal: Tensor) -> Tensor:
    across = F.normalize(torch.linalg.cross(torch.eye(3)[2], normal), dim=0)
    return torch.stack([across, torch.linalg.cross(normal, across), normal], dim=1)


def _holes(rays: Tensor, axes: Tensor, offset: float) -> Iterator[tuple[Pane, Tensor, bool]]:
    """A plane's holes that it flanks on two sides at least, and does not leave open below.

    Each comes with some ends [N, 3] of rays through it, along `axes` as the rays are, and with
    whether it is framed: on its sill and two more sides, and open on none. A mirror seems open on
    the side where it reflects something near.
    """
    rays = rays[(rays[:, 0, 2] > offset + _AJAR) & (rays[:, 1, 2] < offset + _AJAR)]
    origins, ends, normals = rays.unbind(1)
    height, behind = origins[:, 2] - offset, offset - ends[:, 2]
    share = (height / (height + behind))[:, None]
    cells = (torch.lerp(origins, ends, share)[:, :2] / _CELL).floor().long()
    # Floor and walls cross any plane, so only a surface that faces as the plane does can frame.
    kinds = torch.where(behind > _AJAR, 1 + (behind > _THROUGH), 3 * (normals[:, 2] < _FACING))
    if len(stopped := cells[kinds == 0]) == 0:
        return
    first, last = stopped.amin(0) - 2 * _BAND, stopped.amax(0) + 2 * _BAND
    width, tall = (last - first + 1).tolist()
    cells = cells.clamp(first, last) - first
    places = cells[:, 0] * tall + cells[:, 1]
    counts = (kinds * width * tall + places).bincount(minlength=4 * width * tall)
    smoothed = F.avg_pool2d(counts.view(4, width, tall)[:3].float(), 3, 1, 1)
    stops, passes, through = smoothed.cpu().numpy()

    hole = through > np.maximum(_SOME, _LEAK * stops)
    solid = (stops > np.maximum(_SOME, passes)) & ~hole
    gaping = passes > np.maximum(_SOME, stops)
    labels = ndimage.label(ndimage.binary_dilation(hole, iterations=2))[0] * hole
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        if through[box].sum() < _LEAST_RAYS:
            continue
        sides = _sides(solid, box)
        shut = _sides(gaping, box) < sides + 0.1
        if shut[_SILL] and np.sort(sides)[2] > _LEAST_FLANKED:
            mine = torch.from_numpy(labels == label).to(places.device).flatten()
            seen = ends[mine[places] & (kinds == 2)]
            corners = first.new_tensor([[s.start - 2 for s in box], [s.stop + 2 for s in box]])
            low, high = F.pad((first + corners) * _CELL, (0, 1), value=offset)
            framed = shut.all() and min(sides[_SILL], np.sort(sides)[1]) > _LEAST_FRAMED
            yield Pane(axes, low, high), seen[:: len(seen) // _MOST_RAYS + 1], framed


def _sides(cells: np.ndarray, box: tuple[slice, slice]) -> np.ndarray:
    """How much of the box's left, right, lower and upper side has such cells in its band: [4]."""
    shares = []
    for grid, (own, other) in (cells, box), (cells.T, box[::-1]):
        for band in slice(max(own.start - _BAND, 0), own.start), slice(own.stop, own.stop + _BAND):
            shares.append(grid[band, other].any(0).mean())
    return np.array(shares)
