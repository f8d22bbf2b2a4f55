"""Bakes photos into a texture, on the CPU, one photo at a time.

Each photo is split into two bands (Baumberg, 2002). The smooth one is averaged over all the views
that see a texel, which hides seams. The detail comes from the best few, which keeps it sharp.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from scipy.spatial import KDTree
from torch import Tensor

from quicksplat_ns.capture import Cameras, Views
from quicksplat_ns.mesh import texture_cpu
from quicksplat_ns.mesh.atlas import Atlas, unwrap
from quicksplat_ns.mesh.raster import cast_depth
from quicksplat_ns.mesh.texture_cpu import CRISPNESS, DETAIL, DETAIL_WEIGHT, SMOOTH, SUMS, WEIGHT
from quicksplat_ns.mesh.triangles import Mesh

# Given the most pixels that a photo may have: the cameras at that size, and each one's view.
Photos = Callable[[int], tuple[Cameras, Iterator[Views]]]

_MOST_PIXELS = 4_000_000  # of a photo
_TEXELS_A_PIXEL = 1.3  # along a side, at the typical distance: nearer photos show more
_PIXELS_A_TEXEL = 1.5  # photos are shrunk to this, or they would alias
_SLACK = 0.015  # how far behind what a view sees a texel may lie, beyond what simplifying moved it
_FEATHER = 0.03  # of a photo's size: it fades over this towards its border and towards outlines
_LEAST_TRUST = 0.002  # at an outline itself, where a slight error shows the wrong side
_STEP = 0.04  # a second difference of nearness, as a share of it, that makes an outline
_PROBES = 20_000  # texels at which the photos are compared with each other
_PROBE_PIXELS = 200_000
_DARK = 0.02  # keeps the logarithm of black tame
_OUTLIER = 0.1  # a difference of logarithms, at which a probe counts half
_ROUNDS = 3
_KNEE, _WHITE = 180, 0.995  # the level from which highlights may be compressed; a quantile


@dataclass(frozen=True)
class Texture:
    image: Tensor  # [H, W, 3] uint8, sRGB
    corners: Tensor  # [F, 3, 2] float32 in 0..1, from the image's top left
    charts: Tensor  # [F]: faces of one chart agree on the place of a vertex

    def from_below(self) -> np.ndarray:
        """The corners from the image's bottom left, as OBJ and PLY have them."""
        return self.corners.numpy() * [1, -1] + [0, 1]


def bake(mesh: Mesh, whole: Mesh, photos_at: Photos, side: int) -> Texture:
    """A texture of at most `side` pixels each way, for a mesh in the working frame.

    `whole` is the mesh before it was cut or simplified, and decides what hides what. What no photo
    sees keeps the colours of the vertices.
    """
    cameras, _ = photos_at(_MOST_PIXELS)
    footprint = _typical_footprint(whole, cameras)
    atlas = unwrap(mesh, footprint / _TEXELS_A_PIXEL, side)
    pixels = round(
        cameras.width * cameras.height * (_PIXELS_A_TEXEL * footprint / atlas.texel) ** 2
    )

    texels = _texels(mesh, whole, atlas)
    probes = texels[:: 1 + len(texels) // _PROBES].copy()
    gains = _gains(probes, whole, photos_at(_PROBE_PIXELS)[1])

    sums, balls = np.zeros((len(texels), SUMS), np.float32), texture_cpu.bound_blocks(texels)
    _, views = photos_at(min(max(pixels, _PROBE_PIXELS), _MOST_PIXELS))
    for view, gain in zip(views, gains, strict=True):
        _add_view(texels, balls, view, whole, gain, sums)
    del texels
    colours = atlas.interpolate(mesh, mesh.colours).numpy()
    texture_cpu.join_bands(sums, colours)
    corners = atlas.corners / torch.tensor([atlas.width, atlas.height])
    return Texture(_image(atlas, _unclipped(colours)), corners, atlas.charts)


def _typical_footprint(mesh: Mesh, cameras: Cameras) -> float:
    """The length that a pixel covers on the mesh."""
    some = cameras.probes()
    depth = cast_depth(mesh, some)
    return float(depth[depth > 0].median() / cameras.intrinsics[:, :2].median())


def _texels(mesh: Mesh, whole: Mesh, atlas: Atlas) -> np.ndarray:
    """[T, 7]: position, normal, and how far behind the whole mesh each may lie."""
    texels = atlas.interpolate(
        mesh, F.pad(torch.cat([mesh.vertices, mesh.vertex_normals()], 1), (0, 1))
    )
    middles = mesh.vertices[mesh.faces].mean(1)
    moved, _ = KDTree(whole.vertices.numpy()).query(middles.numpy())
    texels[:, -1] = _SLACK + torch.from_numpy(moved).float()[atlas.faces]
    return texels.numpy()


def _gains(probes: np.ndarray, whole: Mesh, views: Iterator[Views]) -> np.ndarray:
    """[V, 4]: how much redder, greener, bluer and crisper each photo shows the same points."""
    balls, seen, logs, unchanged = texture_cpu.bound_blocks(probes), [], [], np.ones(4)
    for view in views:
        sums = np.zeros((len(probes), SUMS), np.float32)
        _add_view(probes, balls, view, whole, unchanged, sums)
        seen.append(sums[:, WEIGHT].nonzero()[0])
        sums = sums[seen[-1]]
        logs.append(np.log(sums[:, SMOOTH : CRISPNESS + 1] / sums[:, [WEIGHT]] + _DARK))
    view_of = np.repeat(np.arange(len(seen)), [len(rows) for rows in seen])
    probe_of, values = np.concatenate(seen), np.concatenate(logs)

    # Least squares for value = the view's term + the probe's, with the probes' terms eliminated.
    weights, shape = np.ones(len(values)), (len(seen), len(probes))
    for _ in range(_ROUNDS):
        samples = np.arange(len(values))
        by_view = sparse.csr_array((weights, (view_of, samples)), (shape[0], len(values)))
        totals = np.bincount(probe_of, weights, shape[1])
        shares = weights / totals[probe_of]
        mean = sparse.csr_array((shares, (probe_of, samples)), (shape[1], len(values)))
        links = sparse.csr_array((weights, (view_of, probe_of)), shape)
        shared = (links @ sparse.csr_array((shares, (probe_of, view_of)), shape[::-1])).toarray()
        # The 1 holds the mean term at 0, and that of a view which shares nothing.
        matrix = np.diag(shared.sum(axis=1) + 1) - shared
        terms = np.linalg.solve(matrix, by_view @ (values - (mean @ values)[probe_of]))
        errors = values - terms[view_of]
        errors -= (mean @ errors)[probe_of]
        weights = 1 / (1 + np.square(errors[:, :3] / _OUTLIER).mean(axis=1))
    return np.exp(terms)


def _add_view(
    texels: np.ndarray,
    balls: np.ndarray,
    view: Views,
    whole: Mesh,
    gain: np.ndarray,
    sums: np.ndarray,
) -> None:
    cameras = view.cameras
    depth = cast_depth(whole, cameras)[0].numpy()
    mask = np.ones(depth.shape, bool) if view.masks is None else view.masks[0].numpy()
    feather = _FEATHER * (cameras.width * cameras.height) ** 0.5
    photo = view.photos[0].numpy() * (1 / (255 * gain[:3])).astype(np.float32)

    bands = np.empty((*depth.shape, SUMS), np.float32)
    smooth = _blurred(photo, mask, feather / 3)
    bands[..., SMOOTH:CRISPNESS], bands[..., DETAIL:DETAIL_WEIGHT] = smooth, photo - smooth
    # Motion and poor focus take the finest detail, and leave the rest.
    green = photo[..., 1]
    fine, all_detail = abs(green - cv2.blur(green, (3, 3))), abs(green - smooth[..., 1])
    energy = _blurred(np.dstack([fine, all_detail]), mask, feather / 3)
    bands[..., CRISPNESS] = energy[..., 0] / (energy[..., 1] + _DARK)
    bands[..., WEIGHT] = _trust(depth, mask, feather) * gain[3]
    pose, lens = cameras.world_to_camera[0].numpy(), cameras.intrinsics[0].numpy()
    texture_cpu.add_view(texels, balls, pose.copy(), lens.copy(), depth, bands, sums)


def _blurred(image: np.ndarray, mask: np.ndarray, radius: float) -> np.ndarray:
    """[H, W, C], from the pixels that count alone."""
    size = (2 * round(radius) + 3,) * 2
    counts = mask.astype(np.float32)
    total, weight = (cv2.blur(cv2.blur(x, size), size) for x in (image * counts[..., None], counts))
    return total / weight.clip(min=1e-6)[..., None]


def _trust(depth: np.ndarray, mask: np.ndarray, feather: float) -> np.ndarray:
    """[H, W] in 0..1: low near outlines, the border and masked pixels, and 0 at the last."""
    nearness = np.divide(1, depth, out=np.zeros_like(depth), where=depth > 0)
    clear = mask & (abs(cv2.Laplacian(nearness, cv2.CV_32F)) < _STEP * nearness)
    distance = cv2.distanceTransform(np.pad(clear, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    inside = cv2.erode(mask.view(np.uint8), np.ones((3, 3), np.uint8))
    return np.square(distance / feather).clip(_LEAST_TRUST, 1) * inside


def _unclipped(colours: np.ndarray) -> np.ndarray:
    """At one exposure for all, the room's brightest parts pass 255. They are bent back under it."""
    white = float(np.quantile(colours[:: 1 + len(colours) // _PROBES].max(axis=1), _WHITE))
    bend = 1 / (255 - _KNEE) - 1 / (max(white, 255) - _KNEE)
    over = (colours - _KNEE).clip(min=0)
    return colours - over + over / (1 + bend * over)


def _image(atlas: Atlas, colours: np.ndarray) -> Tensor:
    """Every pixel outside the charts takes the nearest texel's colour, so that no seam shows."""
    places, bare = atlas.places.numpy(), np.ones((atlas.height, atlas.width), np.uint8)
    bare.reshape(-1)[places] = 0
    _, nearest = cv2.distanceTransformWithLabels(
        bare, cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    table = np.empty((len(places) + 1, 3), np.uint8)
    table[nearest.reshape(-1)[places]] = colours.round().clip(0, 255)
    return torch.from_numpy(table.take(np.asarray(nearest, np.intp), axis=0))
