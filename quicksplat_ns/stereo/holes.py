"""Where rays pass through the walls of a level frame: doorways, windows and mirrors alike."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from quicksplat_ns.capture import DepthMaps
from quicksplat_ns.stereo.walls import ON_PLANE, Planes, oriented_points

SILL = 2  # among a hole's sides
_LIKELY, _GLASS = 0.3, 0.9  # confidences
_CELL = 0.06  # of a plane's grid
_SOME = 0.3  # rays to a cell
_LEAK = 0.12  # rays through a cell for each that stops there, from which it is a hole
_BAND, _MARGIN = 4, 2  # cells round a hole: that make its sides, and that its pane covers too
_AJAR, _THROUGH = 1.5 * ON_PLANE, 0.3  # how far behind a plane a ray ends, if it passes it
_UPRIGHT, _FACING = 0.3, 0.8  # cosines: with up at most, and with a plane's normal at least
_LEAST_RAYS, _MOST_RAYS = 20, 600  # that tell of a hole
_LEAST_FLANKED = 0.25  # of the lengths of two sides
_LEAST_DEPTH = 0.5  # a shallower hole is a niche, or a dent

Box = tuple[slice, slice]


@dataclass(frozen=True)
class Pane:
    """A rectangle in a plane."""

    axes: Tensor  # [3, 3] columns: across, upward, and the normal towards the cameras
    low: Tensor  # [3] its corners along those axes
    high: Tensor

    @property
    def foot(self) -> Tensor:
        """The height of its lower edge."""
        return self.axes[2] @ self.low

    def reflected(self, points: Tensor) -> Tensor:
        normal = self.axes[:, 2]
        return points + 2 * (self.low[2] - points @ normal)[:, None] * normal

    def glazed(self, maps: DepthMaps) -> DepthMaps:
        """The maps, with every ray that passes this stopped on it. A shallow recess is kept."""
        origins = (maps.cameras.centres @ self.axes)[:, None, None]
        rays = maps.cameras.rays() @ (maps.cameras.world_to_camera[:, :, :3] @ self.axes)[:, None]
        depth = (self.low[2] - origins[..., 2]) / rays[..., 2]
        at = (origins + depth[..., None] * rays)[..., :2]
        inside = ((at > self.low[:2]) & (at < self.high[:2])).all(-1)
        passes = (rays[..., 2] < 0) & ((depth - maps.depth) * rays[..., 2] > _AJAR)
        glass = inside & passes & (depth > 0)
        return DepthMaps(
            maps.cameras, depth.where(glass, maps.depth), maps.confidence.masked_fill(glass, _GLASS)
        )


@dataclass(frozen=True)
class Hole:
    pane: Pane  # that would close it
    rows: Tensor  # [N] of some of the rays that pass through it
    solid: np.ndarray  # [4] the shares of its left, right, lower and upper side that stop rays
    gaping: np.ndarray  # [4] and that rays pass too. The rest is unseen.
    wall: float  # the area on which rays stop in its plane


def likely_rays(maps: DepthMaps) -> Tensor:
    """[N, 3, 3]: each one's start, its end, and the normal at its end."""
    likely = (maps.confidence > _LIKELY).nonzero().unbind(1)
    starts = maps.cameras.centres[likely[0]]
    return torch.cat([starts, oriented_points(maps)[likely]], dim=1).view(-1, 3, 3)


def find_holes(rays: Tensor, planes: Planes) -> Iterator[Hole]:
    """In the upright planes. Holes may overlap."""
    upright = planes.normals[:, 2].abs() < _UPRIGHT
    for axes, offset in zip(planes.axes[upright], planes.offsets[upright].tolist(), strict=True):
        yield from _holes(rays @ axes, axes, offset)


def _holes(rays: Tensor, axes: Tensor, offset: float) -> Iterator[Hole]:
    rows = ((rays[:, 0, 2] > offset + _AJAR) & (rays[:, 1, 2] < offset + _AJAR)).nonzero()[:, 0]
    origins, ends, normals = rays[rows].unbind(1)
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

    leaking = through > np.maximum(_SOME, _LEAK * stops)
    solid = (stops > np.maximum(_SOME, passes)) & ~leaking
    gaping = passes > np.maximum(_SOME, stops)
    for box, labels, label in _patches(leaking):
        if through[box].sum() < _LEAST_RAYS:
            continue
        if np.sort(sides := _sides(solid, box))[2] < _LEAST_FLANKED:
            continue
        mine = torch.from_numpy(labels == label).to(places.device).flatten()[places] & (kinds == 2)
        if not behind[mine].median() > _LEAST_DEPTH:
            continue
        some = rows[mine]
        some = some[:: len(some) // _MOST_RAYS + 1]
        corners = [[s.start - _MARGIN for s in box], [s.stop + _MARGIN for s in box]]
        low, high = F.pad((first + first.new_tensor(corners)) * _CELL, (0, 1), value=offset)
        wall = float(solid.sum()) * _CELL**2
        yield Hole(Pane(axes, low, high), some, sides, _sides(gaping, box), wall)


def _patches(cells: np.ndarray) -> Iterator[tuple[Box, np.ndarray, int]]:
    """Each one's box, a grid of labels, and its own label.

    A mirror may be in pieces or next to a doorway, so cells that nearly touch come both joined
    and apart.
    """
    boxes = []
    for grown in ndimage.binary_dilation(cells, iterations=2), cells:
        labels = ndimage.label(grown)[0] * cells
        for label, box in enumerate(ndimage.find_objects(labels), 1):
            if box not in boxes:
                boxes.append(box)
                yield box, labels, label


def _sides(cells: np.ndarray, box: Box) -> np.ndarray:
    """How much of the box's left, right, lower and upper side has such cells in its band: [4]."""
    shares = []
    for grid, (own, other) in (cells, box), (cells.T, box[::-1]):
        for band in slice(max(own.start - _BAND, 0), own.start), slice(own.stop, own.stop + _BAND):
            shares.append(grid[band, other].any(0).mean())
    return np.array(shares)
