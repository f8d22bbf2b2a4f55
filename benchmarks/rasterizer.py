"""Forward and backward time of our rasterizer and, on a GPU, of gsplat's `rasterization_2dgs`.

Both draw the same furnished room from inside, return colour, alpha, expected and median depth,
normals and distortion, and take gradients to every attribute of the disks.

    python benchmarks/rasterizer.py
"""

import math
from collections.abc import Callable

import torch
from timing import heading, milliseconds, row
from torch import Tensor
from torch.nn.functional import normalize, pad

from quicksplat_ns import backend
from quicksplat_ns.capture import Cameras
from quicksplat_ns.render import Disks, render, rotations_facing

# Disks, width, height, and the numbers of views to try in a call.
GPU_CASES = [(250_000, 540, 360, (1, 8, 64, 256)), (1_000_000, 1080, 720, (1, 8, 32, 64))]
CPU_CASES = [(250_000, 270, 180, (8,)), (250_000, 540, 360, (8,))]
ROOM = (6.0, 5.0, 2.7)
FURNITURE = 12  # boxes on the floor
FIELD_OF_VIEW = math.radians(70)

Rasterizer = Callable[[Disks, Cameras], Callable[[], list[Tensor]]]


def room(count: int) -> Disks:
    """Disks strewn over the faces of the room and its furniture, sized to their spacing."""
    random = torch.Generator().manual_seed(0)

    def uniform(*shape: int) -> Tensor:
        return torch.rand(*shape, generator=random)

    extent = torch.tensor([ROOM])
    sizes = torch.cat([extent, 0.3 + 0.8 * uniform(FURNITURE, 3)])
    corners = (extent - sizes) * uniform(FURNITURE + 1, 3) * torch.tensor([1, 1, 0])
    areas = (sizes.prod(1, keepdim=True) / sizes).flatten()  # of a face across each axis
    face = torch.multinomial(areas, count, replacement=True, generator=random)
    box, normals = face // 3, torch.eye(3)[face % 3]
    within = uniform(count, 3)
    positions = corners[box] + sizes[box] * torch.where(normals > 0, within.round(), within)
    spacing = math.sqrt(2 * areas.sum() / count)
    return Disks(
        positions + 0.2 * spacing * (uniform(count, 3) - 0.5),
        rotations_facing(normals + 0.2 * (uniform(count, 3) - 0.5)),
        spacing * (0.5 + 0.5 * uniform(count, 2)),
        0.3 + 0.7 * uniform(count),
        uniform(count, 3),
    )


def walk(views: int, width: int, height: int) -> Cameras:
    """Cameras on a ring at eye level, looking across the room and a little down."""
    angles = 2 * math.pi * torch.arange(views) / views + 0.3
    outward = torch.stack([angles.cos(), angles.sin(), torch.zeros(views)], dim=1)
    up = torch.tensor([[0.0, 0.0, 1.0]])
    centres = torch.tensor([ROOM[0] / 2, ROOM[1] / 2, 1.5]) + outward
    forward = normalize(-outward - 0.25 * up, dim=1)
    right = normalize(torch.linalg.cross(forward, up), dim=1)
    rotations = torch.stack([right, torch.linalg.cross(forward, right), forward], dim=2)
    focal = width / 2 / math.tan(FIELD_OF_VIEW / 2)
    intrinsics = torch.tensor([focal, focal, width / 2, height / 2]).repeat(views, 1)
    return Cameras.from_poses(rotations, centres, intrinsics, width, height)


def ours(disks: Disks, cameras: Cameras) -> Callable[[], list[Tensor]]:
    return lambda: list(vars(render(disks, cameras)).values())


def gsplat(disks: Disks, cameras: Cameras) -> Callable[[], list[Tensor]]:
    from gsplat import rendering

    # gsplat also derives normals from its depth. Ours does not, so that is left out of its time.
    rendering.depth_to_normal = lambda depth, *_: depth
    poses = torch.eye(4, device=cameras.device).repeat(len(cameras), 1, 1)
    poses[:, :3] = cameras.world_to_camera
    lenses = torch.eye(3, device=cameras.device).repeat(len(cameras), 1, 1)
    lenses[:, [0, 1, 0, 1], [0, 1, 2, 2]] = cameras.intrinsics

    def draw() -> list[Tensor]:
        colour_and_depth, alpha, normals, _, distortion, median, _ = rendering.rasterization_2dgs(
            disks.positions,
            disks.rotations,
            pad(disks.scales, (0, 1), value=1.0),
            disks.opacities,
            disks.colours.expand(len(cameras), -1, -1),
            poses,
            lenses,
            cameras.width,
            cameras.height,
            near_plane=0.1,
            render_mode="RGB+ED",
            distloss=True,
        )
        return [colour_and_depth, alpha, normals, distortion, median]

    return draw


def milliseconds_a_view(rasterizer: Rasterizer, disks: Disks, cameras: Cameras) -> float:
    leaves = [tensor.detach().requires_grad_() for tensor in disks.tensors()]
    draw = rasterizer(Disks(*leaves), cameras)
    upstream = [torch.randn_like(image) for image in draw()]
    return milliseconds(lambda: torch.autograd.grad(draw(), leaves, upstream)) / len(cameras)


def main() -> None:
    device = backend.default_device()
    on_gpu = device.type == "cuda"
    for count, width, height, batches in GPU_CASES if on_gpu else CPU_CASES:
        disks = room(count).to(device)
        title = f"{count:,} disks at {width}x{height}, ms a view"
        heading(title, *(f"{views} a call" for views in batches))
        best = {}
        for rasterizer in (ours, gsplat) if on_gpu else (ours,):
            times = [
                milliseconds_a_view(rasterizer, disks, walk(views, width, height).to(device))
                for views in batches
            ]
            best[rasterizer] = min(times)
            row(rasterizer.__name__, *(f"{ms:.3f}" for ms in times))
        if on_gpu:
            print(f"\ngsplat's best / our best: {best[gsplat] / best[ours]:.2f}")


if __name__ == "__main__":
    main()
