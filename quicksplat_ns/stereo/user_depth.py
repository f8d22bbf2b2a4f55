"""Depth from the user's own sensor or network, checked against stereo and merged with it."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import Cameras, DepthMaps
from quicksplat_ns.stereo.agreement import gather_votes
from quicksplat_ns.stereo.depth import WITNESSES, Stereo
from quicksplat_ns.stereo.neighbours import choose_neighbours
from quicksplat_ns.stereo.search import BEYOND

SURE = 0.7  # stereo that is fit to measure against
LEAST_OVERLAP = 50  # pixels
SAME_SCALE = 0.04  # within this, the user's scale is taken to be better than ours
OWN_FIT_GAIN = 0.6  # fits for each view must cut the error to this share to be worth their noise
MEASURED, FITTED = 1.0, 0.6  # confidence in depth with one scale for all views, and in other depth
TOLERANCE, JUMP, SAME_SURFACE = 0.01, 0.04, 0.1  # relative differences in depth
OVERRULE = 8.0


def with_user_depth(stereo: Stereo, depth: DepthMaps) -> Stereo:
    """Merge in maps of the same views, of any size and scale. A view's map may be empty.

    Depth that one scale brings into agreement is a measurement: it replaces stereo, and overrules
    the stereo of other views wherever it sees the same place. Depth that needs a scale and shift
    for each view is a network's guess: it replaces only stereo that is less sure.
    """
    depth = replace(depth, depth=depth.depth.nan_to_num(0, 0, 0).clamp(min=0))
    theirs = _resampled(depth, stereo.coarse.cameras)
    scale, shift, trust = _fit(theirs, stereo.coarse)
    fitted = (scale * depth.depth + shift).clamp(min=0) * (depth.depth > 0)
    depth = replace(depth, depth=fitted, confidence=depth.confidence * trust)
    return Stereo(_merge(stereo.fine, depth), _merge(stereo.coarse, depth))


def _resampled(maps: DepthMaps, cameras: Cameras) -> DepthMaps:
    """On the grid of `cameras`: bilinear, but nearest next to a hole or a jump."""
    size = cameras.height, cameras.width
    both = torch.stack([maps.depth, maps.confidence * (maps.depth > 0)], 1)
    nearest, confidence = F.interpolate(both, size, mode="nearest-exact").unbind(1)
    with_holes = torch.where(maps.depth > 0, maps.depth, torch.nan)
    smooth = F.interpolate(with_holes[:, None], size, mode="bilinear")[:, 0]
    depth = torch.where((smooth - nearest).abs() < JUMP * nearest, smooth, nearest)
    return DepthMaps(cameras, depth, confidence)


def _fit(theirs: DepthMaps, ours: DepthMaps) -> tuple[Tensor, Tensor, Tensor]:
    """Scale, shift and trust [V, 1, 1] for each of their maps."""
    shared = (theirs.confidence > 0) & (ours.confidence > SURE)
    ones = torch.ones_like(ours.depth[:, :1, :1])
    if shared.sum() < LEAST_OVERLAP:  # nothing to check against, so the user's word stands
        return ones, 0 * ones, MEASURED * ones
    ratios = torch.where(shared, ours.depth / theirs.depth, torch.nan)
    common = ratios.nanmedian()
    scale = ratios.flatten(1).nanmedian(1).values.nan_to_num(1).view_as(ones)
    x, y, shift = theirs.depth * scale, ours.depth.clamp(min=1e-6), 0 * ones
    slope = ones
    for _ in range(5):  # a line through each view's pairs, reweighted against outliers
        weight = shared / (y * y + ((slope * x + shift - y) / (2 * TOLERANCE)) ** 2)
        weight = weight / weight.sum((1, 2), keepdim=True).clamp(min=1e-12)
        mean_x, mean_y = ((weight * each).sum((1, 2), keepdim=True) for each in (x, y))
        xx, xy = ((weight * (x - mean_x) * each).sum((1, 2), keepdim=True) for each in (x, y))
        slope = (xy + 1e-4) / (xx + 1e-4)  # a view of one flat wall keeps its scale
        shift = mean_y - slope * mean_x

    def error(depth: Tensor) -> Tensor:
        return (depth / y - 1)[shared].abs().median()

    alike = error(theirs.depth * common)
    if alike > 2 * TOLERANCE and error(slope * x + shift) < OWN_FIT_GAIN * alike:
        checked = shared.sum((1, 2), keepdim=True) >= LEAST_OVERLAP
        return slope * scale, shift, FITTED * checked
    trust = MEASURED if alike < SAME_SCALE else FITTED
    return ones * (1 if (common - 1).abs() < SAME_SCALE else common), 0 * ones, trust * ones


def _merge(ours: DepthMaps, theirs: DepthMaps) -> DepthMaps:
    cameras = ours.cameras
    theirs = _resampled(theirs, cameras)
    taken = (theirs.confidence > ours.confidence) & (ours.depth > 0)  # no depth of ours: masked
    depth = torch.where(taken, theirs.depth, ours.depth)
    nearness = torch.where(depth > 0, 1 / depth, 1 / BEYOND)
    measured = taken * (theirs.confidence > FITTED).float()
    neighbours = choose_neighbours(cameras, nearness, 2 * WITNESSES)
    votes = gather_votes(cameras, nearness, measured, neighbours, SAME_SURFACE)
    confidence = ours.confidence / (1 + OVERRULE * (votes.support + votes.conflict))
    return DepthMaps(cameras, depth, torch.where(taken, theirs.confidence, confidence))
