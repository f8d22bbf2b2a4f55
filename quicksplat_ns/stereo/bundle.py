"""Bundle adjustment that holds each camera near its given pose.

A point lies on the ray of the corner that it came from, so its one unknown is its nearness, and
the Schur complement that eliminates it is a division.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import Cameras
from quicksplat_ns.stereo.tracking import Tracks

TURN_PRIOR, SHIFT_PRIOR = math.radians(0.5), 0.015  # deviations along each axis, at most
TIGHTEST = 0.02  # of those
# Far above a match's own error, since thousands of them share the same faults of lens and shutter.
MATCH_ERROR = 0.003  # radians
OUTLIER_SCALE = 1.5  # in median errors
LEAST_MATCHES = 2
LEAST_NEARNESS = 1e-3
STEPS, LOOSE_STEPS = 6, 2


def adjust(given: Cameras, start: Cameras, tracks: Tracks, others: Tensor) -> Cameras:
    """Gauss-Newton from `start`. Tracks are in its pixels; `others` [V, N] is where they lead."""
    rotations, centres = start.rotations.double(), start.centres.double()
    lens = start.intrinsics.double()
    focal, middle = lens[:, :2], lens[:, 2:] - 0.5
    rays = F.pad((tracks.corners - middle[:, None]) / focal[:, None], (0, 1), value=1.0)
    targets = (tracks.matches - middle[others][:, None]) / focal[others][:, None]
    found = tracks.found & (tracks.found.sum(-1, keepdim=True) >= LEAST_MATCHES)
    nearness, sharpness = tracks.nearness.double(), tracks.sharpness.double()
    unknowns = torch.arange(6 * len(given), device=given.device).view(-1, 6)
    slots = torch.cat([unknowns, unknowns[others].flatten(1)], 1)
    for step in range(STEPS):
        errors, by_own, by_other, by_point = _linearise(
            rotations, centres, others, rays, nearness, targets, sharpness
        )
        root = _robust_weights(errors, found).sqrt()[..., None] / MATCH_ERROR
        errors, by_point = errors * root, by_point * root
        firmness = by_point.square().sum((2, 3)) + 1.0
        pull = (by_point * errors).sum((2, 3))
        if step:  # the rough depths are far worse than the poses, so the first step mends only them
            by_own, by_other = by_own * root[..., None], by_other * root[..., None]
            coupling = _per_camera(by_own, by_other, by_point)
            eased = coupling / firmness[..., None]
            blocks = _camera_blocks(by_own, by_other) - coupling.mT @ eased
            slopes = (_per_camera(by_own, by_other, errors) - eased * pull[..., None]).sum(1)
            turned = _log(rotations @ given.rotations.double().mT)
            drift = torch.stack([turned, centres - given.centres], 1)
            move = _solve(blocks, slopes, slots, drift, _prior(drift, step >= LOOSE_STEPS))
            pull = pull + (coupling * move.flatten()[slots][:, None]).sum(-1)
            rotations, centres = _exp(move[:, 0]) @ rotations, centres + move[:, 1]
        nearness = (nearness - pull / firmness).clamp(min=LEAST_NEARNESS)
    return Cameras.from_poses(rotations, centres, given.intrinsics, given.width, given.height)


def _prior(drift: Tensor, adapt: bool) -> Tensor:
    """How far [V, 2, 3] turns and shifts are expected to drift from the given poses.

    Adapted, that is as far as they have on average. So good poses come to be held tightly, and
    the faults of the photos cannot bend them.
    """
    widest = torch.full_like(drift, SHIFT_PRIOR)
    widest[:, 0] = TURN_PRIOR
    usual = drift.square().mean((0, 2), keepdim=True).sqrt()
    return usual.clamp(TIGHTEST * widest, widest) if adapt else widest


def _solve(blocks: Tensor, slopes: Tensor, slots: Tensor, drift: Tensor, prior: Tensor) -> Tensor:
    """Add up each view's equations at its `slots`, with the prior, and find the move [V, 2, 3]."""
    stiffness = prior.flatten() ** -2
    system, gradient = torch.diag(stiffness), stiffness * drift.flatten()
    places = slots[:, :, None] * len(system) + slots[:, None]
    system.view(-1).index_add_(0, places.flatten(), blocks.flatten())
    gradient.index_add_(0, slots.flatten(), slopes.flatten())
    factor = torch.linalg.cholesky_ex(system).L  # unlike `cholesky`, does not wait for the GPU
    return -torch.cholesky_solve(gradient[:, None], factor).view_as(drift)


def _linearise(
    rotations: Tensor,
    centres: Tensor,
    others: Tensor,
    rays: Tensor,
    nearness: Tensor,
    targets: Tensor,
    sharpness: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Errors [V, K, N, 2] and their derivatives.

    Those are by the turn and shift [..., 6] of the corner's camera, by those of the match's
    camera, and by the nearness. Turns and shifts are in the world's axes.
    """
    direction = (rays @ rotations.mT)[:, :, None]
    baseline = (centres[:, None] - centres[others])[:, None]
    sight = direction + nearness[..., None, None] * baseline
    axes = rotations[others].mT[:, None]  # rows: right, down, forward
    local = (axes * sight[..., None, :]).sum(-1)
    z = local[..., 2:].clamp(min=0.05)
    flat = local[..., :2] / z
    errors = (sharpness * (flat - targets)[..., None, :]).sum(-1)
    by_sight = (axes[..., :2, :] - flat[..., None] * axes[..., 2:, :]) / z[..., None]
    by_sight = sharpness[..., :1] * by_sight[..., :1, :] + sharpness[..., 1:] * by_sight[..., 1:, :]
    by_shift = by_sight * nearness[..., None, None, None]
    by_own = torch.cat([torch.linalg.cross(direction[..., None, :], by_sight), by_shift], -1)
    by_other = -torch.cat([torch.linalg.cross(sight[..., None, :], by_sight), by_shift], -1)
    return errors, by_own, by_other, (by_sight * baseline[..., None, :]).sum(-1)


def _robust_weights(errors: Tensor, found: Tensor) -> Tensor:
    """Cauchy's [V, K, N], at each view's own scale: a badly placed view is not an outlier."""
    size = errors.norm(dim=-1)
    usual = torch.where(found, size, torch.nan).flatten(1).nanmedian(1).values.nan_to_num(1.0)
    return found / (1 + (size / (OUTLIER_SCALE * usual[:, None, None] + 1e-6)) ** 2)


def _per_camera(by_own: Tensor, by_other: Tensor, values: Tensor) -> Tensor:
    """For each point, its Jacobian transposed times values [V, K, N, 2]: [V, K, 6 + 6 N]."""
    own = (by_own * values[..., None]).sum((2, 3))
    return torch.cat([own, (by_other * values[..., None]).sum(3).flatten(2)], -1)


def _camera_blocks(by_own: Tensor, by_other: Tensor) -> Tensor:
    """Normal equations [V, 6 + 6 N, 6 + 6 N] of each view and its neighbours, points held still."""
    count, _, neighbours = by_own.shape[:3]
    rows = torch.cat([by_own, by_other], -1).transpose(1, 2).flatten(2, 3)
    pairs = rows.mT @ rows
    blocks = rows.new_zeros(count, neighbours + 1, neighbours + 1, 6, 6)
    blocks[:, 0, 0] = pairs[..., :6, :6].sum(1)
    blocks[:, 0, 1:], blocks[:, 1:, 0] = pairs[..., :6, 6:], pairs[..., 6:, :6]
    blocks[:, 1:, 1:].diagonal(dim1=1, dim2=2).copy_(pairs[..., 6:, 6:].permute(0, 2, 3, 1))
    return blocks.transpose(2, 3).reshape(count, 6 * neighbours + 6, -1)


def _exp(turns: Tensor) -> Tensor:
    """Rotations [V, 3, 3] by vectors [V, 3], after Rodrigues."""
    identity = torch.eye(3, dtype=turns.dtype, device=turns.device)
    cross = torch.linalg.cross(identity[None], turns[:, None])
    angle = turns.norm(dim=1)[:, None, None] / math.pi
    return identity + torch.sinc(angle) * cross + torch.sinc(angle / 2) ** 2 / 2 * cross @ cross


def _log(rotations: Tensor) -> Tensor:
    """The vectors [V, 3] of small rotations."""
    skew = (rotations - rotations.mT) / 2
    return torch.stack([skew[:, 2, 1], skew[:, 0, 2], skew[:, 1, 0]], 1)
