"""Where training rooms come from: the generator, or ScanNet++."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import Capture, DepthMaps
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.mesh import read_mesh
from quicksplat_ns.mesh.raster import cast
from quicksplat_ns.rooms import Flaws, Twists, generate_room
from quicksplat_ns.training.config import TrainingConfig

FIRST_SEED = 1_000_000  # rooms below this are never trained on, so they can judge the weights
_ASPECT = 5 / 7  # of every photo, so that rooms can be stacked
_MORE_CLUTTER = 7  # one more room in this many is a desk or shelf, seen from near by
_SPLIT = "splits/nvs_sem_train.txt"
_LASER_MESH = "scans/mesh_aligned_0.05.ply"

T = TypeVar("T")


@dataclass(frozen=True)
class Known:
    """A capture, and the truth of each of its pixels in the input's frame."""

    capture: Capture
    truth: DepthMaps
    normals: Tensor  # [V, H, W, 3], facing the camera


class Source:
    """Draws rooms, on that device."""

    def __init__(self, config: TrainingConfig, device: torch.device) -> None:
        self.views, self.size = config.views, (config.width, round(config.width * _ASPECT))
        self.scenes = [] if config.scannetpp is None else training_scenes(config.scannetpp)
        self.device = device

    def __call__(self, random: np.random.Generator) -> Known:
        views = max(2, round(self.views * random.uniform(0.25, 1.6)))
        if self.scenes:
            scene = self.scenes[random.integers(len(self.scenes))]
            return scanned(scene, views, self.size, self.device, random)
        return generated(int(random.integers(FIRST_SEED, 2**31)), views, self.size, self.device)


def generated(seed: int, views: int, size: tuple[int, int], device: torch.device) -> Known:
    room = generate_room(
        seed,
        views=views,
        width=size[0],
        height=size[1],
        device=device,
        flaws=Flaws.random(seed),
        path="scan" if seed % _MORE_CLUTTER == 0 else None,
        twists=Twists.random(seed),
    )
    return Known(room.capture, room.truth, room.normals)


def training_scenes(root: Path) -> list[Path]:
    """The folders of those scenes of the training split that have been downloaded."""
    if not (root / _SPLIT).is_file():
        raise QuickSplatError(f"{root} is not the root of ScanNet++: it has no {_SPLIT}.")
    names = (root / _SPLIT).read_text(encoding="utf-8-sig").split()
    scenes = [root / "data" / name for name in names if (root / "data" / name / "dslr").is_dir()]
    if not scenes:
        raise QuickSplatError(f"None of the scenes in {root / _SPLIT} is in {root / 'data'}.")
    for scene in scenes:
        if not (scene / _LASER_MESH).is_file():
            raise QuickSplatError(f"{scene} has no {_LASER_MESH}, which is its truth.")
    print(f"Found {len(scenes)} of the {len(names)} scenes in {root / _SPLIT}.")
    return scenes


def scanned(
    scene: Path,
    views: int,
    size: tuple[int, int],
    device: torch.device,
    random: np.random.Generator,
) -> Known:
    """A run of a scene's training photos, with the laser mesh as their truth."""
    from quicksplat_ns.readers import load_capture  # generated rooms need no Nerfstudio

    capture = load_capture(scene)
    stride = int(random.integers(1, max(1, min(3, len(capture.views) // views)) + 1))
    first = int(random.integers(max(0, len(capture.views) - stride * views) + 1))
    some = capture.views[first : first + stride * views : stride].to(device).resized(*size)
    if some.masks is None:  # a stack has masks for all of its rooms, or for none
        some = replace(some, masks=torch.ones_like(some.photos[..., 0], dtype=torch.bool))

    mesh = read_mesh(scene / _LASER_MESH)
    cameras = some.cameras.moved(capture.input_to_world.inverse())
    hits = cast(mesh, cameras)
    normals = F.normalize(mesh.area_vectors().float(), dim=1)[hits.face.long()].to(device)
    truth = DepthMaps.certain(cameras, hits.depth.to(device))
    towards = cameras.centres[:, None, None] - cameras.unproject(truth.depth)
    normals = normals * (normals * towards).sum(-1, keepdim=True).sign()
    capture = Capture(some, capture.points.to(device), None, capture.input_to_world)
    return Known(capture, truth, normals)


class Pool(Generic[T]):
    """Rooms in the form that a phase reads, made on first use. Making one costs many steps."""

    def __init__(self, make: Callable[[], T], size: int, random: np.random.Generator) -> None:
        self._make, self._size, self._random = make, size, random
        self._rooms: deque[T] = deque(maxlen=size)

    def draw(self, count: int) -> list[T]:
        while len(self._rooms) < self._size:
            self._rooms.append(self._make())
        return [self._rooms[index] for index in self._random.integers(self._size, size=count)]

    def renew(self, count: int = 1) -> None:
        """The oldest rooms go, and the next draw makes new ones."""
        for _ in range(min(count, len(self._rooms))):
            self._rooms.popleft()
