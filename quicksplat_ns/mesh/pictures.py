"""Pictures of a mesh. They are drawn on the CPU, and are white where there is no surface."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from scipy.ndimage import gaussian_filter
from torch import Tensor

from quicksplat_ns.capture import Cameras
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.mesh.raster import Hits, cast
from quicksplat_ns.mesh.triangles import Mesh

_AMBIENT = 0.36
# Towards each light in the camera's frame, times its strength: upper left, and a weak one right.
_LIGHTS = ((-0.24, -0.27, -0.3), (0.14, 0.1, -0.24))
_PANEL = 900, 700  # the width and the greatest height of each half of an overview
_SUPERSAMPLING = 2
_ELEVATION = math.radians(50)
_TURN = math.radians(30)  # away from facing the long wall squarely
_DISTANCE = 3.5  # in radii of the room
_STRAYS = 0.002  # the share of vertices that may fall off each side of the frame
_BORDER = 0.06  # of the width
_FRAMING_FACES = 50_000
_HEIGHT_ABOVE = 0.9  # in widths of the room: low enough to see the inside of its walls


def picture(mesh: Mesh, cameras: Cameras, coloured: bool = False) -> Tensor:
    """The mesh in shaded grey, or in its own colours: [V, H, W, 3] uint8."""
    mesh, cameras = mesh.to("cpu"), cameras.to("cpu")
    normals = None if coloured else mesh.vertex_normals()
    images = torch.empty(len(cameras), cameras.height, cameras.width, 3, dtype=torch.uint8)
    for view in range(len(cameras)):
        camera = cameras[view : view + 1]
        hits = cast(mesh, camera)
        if normals is None:
            image = hits.interpolate(mesh.faces, mesh.colours) / 255
        else:
            image = _shade(hits.interpolate(mesh.faces, normals), camera)
        images[view] = _to_bytes(_on_white(image, hits))[0]
    return images


def overview(mesh: Mesh, framed: Mesh | None = None) -> Tensor:
    """A room with +z up as a doll's house, in colour and in grey side by side: [H, W, 3] uint8.

    Faces seen from behind are left out, which opens the ceiling and the near walls. The view is
    the one that suits `framed`, by default the mesh itself.
    """
    if mesh.is_empty:
        raise QuickSplatError("No surface was found, so there is nothing to draw.")
    meshes = mesh.to("cpu"), (framed or mesh).to("cpu")
    middle = meshes[1].vertices.median(dim=0).values
    mesh, framed = (replace(each, vertices=(each.vertices - middle).float()) for each in meshes)
    camera = _camera_above(framed)
    hits = cast(mesh, camera, cull_backs=True)
    open_air = _openness(hits, camera)
    grey = _shade(hits.interpolate(mesh.faces, mesh.vertex_normals()), camera) * open_air
    colour = hits.interpolate(mesh.faces, mesh.colours) / 255 * (0.7 + 0.4 * grey)
    both = torch.cat([_on_white(colour, hits), _on_white(grey, hits)], dim=2)
    return _to_bytes(F.avg_pool2d(both[0].permute(2, 0, 1), _SUPERSAMPLING).permute(1, 2, 0))


def shaded_from_above(mesh: Mesh, landmarks: Tensor, side: int) -> tuple[Tensor, Cameras]:
    """Straight down into a room with +z up: [H, W, 3] uint8, at most `side` across, and the camera.

    Faces seen from behind are left out. Landmarks [P, 3] stay in the frame.
    """
    points = mesh.vertices[:: 1 + len(mesh.vertices) // _FRAMING_FACES].float()
    bounds = points.quantile(torch.tensor([_STRAYS, 1 - _STRAYS]), dim=0)
    points = torch.cat([points.clamp(*bounds), landmarks])
    low, high = points.amin(0), points.amax(0)
    eye = (low + high) / 2
    eye[2] = high[2] + _HEIGHT_ABOVE * (high - low).max()
    down = torch.diag(torch.tensor([1.0, -1, -1]))
    local = (points - eye) @ down
    low, high = (local[:, :2] / local[:, 2:]).aminmax(dim=0)
    focal = (1 - _BORDER) * side / (high - low).max()
    size = (focal * (high - low) + _BORDER * side).round()
    lens = torch.cat([focal.repeat(2), size / 2 - focal * (low + high) / 2])
    camera = Cameras.from_poses(down[None], eye[None], lens[None], *size.long().tolist())

    hits = cast(mesh, camera, cull_backs=True)
    light = _shade(hits.interpolate(mesh.faces, mesh.vertex_normals()), camera)
    colour = hits.interpolate(mesh.faces, mesh.colours) / 255 * (0.55 + 0.5 * light)
    return _to_bytes(_on_white(colour * _openness(hits, camera), hits))[0], camera


def _shade(normals: Tensor, camera: Cameras) -> Tensor:
    """The brightness [1, H, W, 3] of world normals [1, H, W, 3], lit on the side that is seen."""
    local = F.normalize(normals, dim=-1) @ camera.rotations[0]
    local = torch.where((local * camera.rays()).sum(-1, keepdim=True) > 0, -local, local)
    light = (local @ torch.tensor(_LIGHTS).T).clamp(min=0).sum(-1, keepdim=True)
    return (_AMBIENT + light).expand_as(normals)


def _openness(hits: Hits, camera: Cameras) -> Tensor:
    """Less than 1 where a pixel lies deeper than those round it, as in a crease: [1, H, W, 1]."""
    depth, hit = hits.depth[0], hits.face[0] >= 0
    radius = camera.width / 120
    total, weight = (
        torch.from_numpy(gaussian_filter(x.numpy(), radius)) for x in (depth, 1.0 * hit)
    )
    sunk = (1 - total / (weight * depth).clamp(min=1e-20)) * camera.intrinsics[0, 0] / radius
    return (1 - 0.35 * torch.tanh(sunk.clamp(min=0)))[None, ..., None]


def _camera_above(mesh: Mesh) -> Cameras:
    """Looks down at the corner that shows the most wall, and frames what faces it."""
    some = replace(mesh, faces=mesh.faces[:: 1 + len(mesh.faces) // _FRAMING_FACES])
    points = some.vertices[some.faces.flatten()]
    normals = F.normalize(some.area_vectors(), dim=-1, eps=1e-30).repeat_interleave(3, dim=0)
    # Walls at right angles agree on four times their heading.
    square = float((torch.complex(normals[:, 0], normals[:, 1]) ** 4).sum().angle()) / 4
    headings = square + _TURN + torch.arange(4) * math.pi / 2
    level = torch.stack([headings.cos(), headings.sin(), torch.zeros(4)], dim=-1)
    sideways = level[:, [1, 0, 2]] * torch.tensor([-1, 1, 0])
    shown = (normals @ level.T).clamp(min=0).mean(0) + 1e-3
    best = (shown * (points @ sideways.T).std(0, correction=0)).argmax()
    forward = -level[best] * math.cos(_ELEVATION) - torch.tensor([0, 0, math.sin(_ELEVATION)])
    right = sideways[best]
    rotation = torch.stack([right, torch.linalg.cross(forward, right), forward], dim=-1)

    shares = torch.tensor([_STRAYS, 1 - _STRAYS])
    low, high = points.quantile(shares, dim=0)
    eye = (low + high) / 2 - forward * _DISTANCE * (high - low).norm() / 2
    local = (points - eye) @ rotation
    facing = ((points - eye) * normals).sum(-1) < 0
    local = local[facing] if facing.any() else local
    low, high = (local[:, :2] / local[:, 2:]).quantile(shares, dim=0)
    size = torch.tensor(_PANEL) * _SUPERSAMPLING
    margin = 2 * _BORDER * size[0]
    focal = ((size - margin) / (high - low)).min()
    size[1] = (focal * (high - low)[1] + margin).round() // _SUPERSAMPLING * _SUPERSAMPLING
    lens = torch.cat([focal.repeat(2), size / 2 - focal * (low + high) / 2])
    return Cameras.from_poses(rotation[None], eye[None], lens[None], *size.tolist())


def _on_white(image: Tensor, hits: Hits) -> Tensor:
    return torch.where(hits.face[..., None] >= 0, image, 1)


def _to_bytes(image: Tensor) -> Tensor:
    return (255 * image).round().clamp(0, 255).byte().contiguous()
