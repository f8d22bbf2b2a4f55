"""Slow, obvious forms of the stereo kernels."""

import torch
import torch.nn.functional as F

from quicksplat_ns.stereo import constants


def look_up(cameras, view, other, nearness, image):
    """`image` of view `other` at the points of `view`: values, depths there, and which are seen."""
    points = cameras[[view]].unproject(1 / nearness[None]).reshape(-1, 3)
    pixels, depth = cameras[[other]].project(points)
    x, y = (pixels[0] - 0.5).T
    seen = (depth[0] > 0) & (x >= 0) & (x < cameras.width - 1) & (y >= 0) & (y < cameras.height - 1)
    x, y = x * seen, y * seen
    i, j, down, across = y.long(), x.long(), y.frac(), x.frac()
    corners = torch.stack([image[i, j], image[i, j + 1], image[i + 1, j], image[i + 1, j + 1]])
    shares = [(1 - down) * (1 - across), (1 - down) * across, down * (1 - across), down * across]
    values = (corners * torch.stack(shares)).sum(0)
    shape = nearness.shape
    return values.view(shape), corners.view(4, *shape), depth.view(shape), seen.view(shape)


def windows(image):
    """The 36 pixels around each cell: [36, h, w]."""
    cells = F.pad(F.pixel_unshuffle(image[None, None].double(), 2), (1,) * 4, mode="replicate")
    return F.unfold(cells, 3).view(36, image.shape[0] // 2, image.shape[1] // 2)


def match(level, neighbours, view, nearness):
    own = windows(level.grey[view])
    costs = []
    for other, usable in zip(neighbours.index[view], neighbours.usable[view], strict=True):
        values, corners, _, seen = look_up(
            level.cameras, view, int(other), nearness, level.grey[other]
        )
        seen = seen & usable & (corners < constants.HIDDEN).all(0)
        theirs = windows(values)
        spread = own.var(0, correction=0) + theirs.var(0, correction=0) + constants.NOISE_VARIANCE
        cost = ((own - theirs).var(0, correction=0) / spread).clamp(max=1)
        whole = windows(seen).all(0) & (own < constants.HIDDEN).all(0)
        costs.append(torch.where(whole, cost, constants.UNSEEN_COST))
    return torch.stack(costs).sort(0).values[:3].mean(0).float()


def aggregate(costs, jumps, step):
    """For one view: costs [h, w, D], jumps [2, h, w]."""
    height, width, labels = costs.shape
    apart = (torch.arange(labels) - torch.arange(labels)[:, None]).abs()
    total = torch.zeros_like(costs)
    rows = [(0, [(y, x) for x in range(width)]) for y in range(height)]
    columns = [(1, [(y, x) for y in range(height)]) for x in range(width)]
    for axis, line in rows + columns:
        for cells in (line, line[::-1]):
            path = None
            for last, cell in zip([None, *cells], cells, strict=False):
                if path is None:
                    path = costs[cell]
                else:
                    jump = float(jumps[axis][max(last, cell)])
                    price = torch.where(apart > 1, jump, apart * min(step, jump))
                    path = costs[cell] + (path + price).amin(1)
                total[cell] += path - path.min()
    return total


def votes(cameras, nearness, weights, neighbours, tolerance, view):
    total = torch.zeros(4, *nearness.shape[1:])
    for other in neighbours.index[view][neighbours.usable[view]].tolist():
        theirs, _, depth, seen = look_up(cameras, view, other, nearness[view], nearness[other])
        trust = look_up(cameras, view, other, nearness[view], weights[other])[1].amin(0)
        parallax = (cameras.centres[view] - cameras.centres[other]).norm() * nearness[view]
        weight = seen * trust * (parallax / constants.FULL_PARALLAX).clamp(max=1)
        gap = theirs * depth - 1
        support = weight * (1 - (gap / (2 * tolerance)) ** 2).clamp(min=0) ** 2
        conflict = weight * (gap < -constants.CONFLICT_GAP * tolerance)
        total += torch.stack([support, support * gap, conflict, weight])
    return total


def spread(values, links):
    """For one view: values [C, h, w], links [2, h, w]."""
    total = torch.zeros_like(values)
    cells = torch.cartesian_prod(*map(torch.arange, values.shape[1:])).tolist()
    for y, x in cells:
        for from_y, from_x in cells:
            along = links[0, from_y, min(x, from_x) + 1 : max(x, from_x) + 1].prod()
            down = links[1, min(y, from_y) + 1 : max(y, from_y) + 1, x].prod()
            total[:, y, x] += along * down * values[:, from_y, from_x]
    return total
