"""Compiles every Triton kernel for other cards, and checks its shared memory. Needs no GPU.

Small rooms are reconstructed on the CPU, and each call of a CPU kernel is also given to its Triton
twin, which is compiled as for a launch and not run. The first room must meet every variant.

    python benchmarks/portability.py
"""

import sys
from collections import defaultdict
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
import tyro
from timing import heading, row
from triton.backends.compiler import GPUTarget

from quicksplat_ns import backend
from quicksplat_ns.priors.networks import SIZES, Priors
from quicksplat_ns.reconstruct import reconstruct
from quicksplat_ns.refine import anchored
from quicksplat_ns.render import render
from quicksplat_ns.rooms import generate_room
from quicksplat_ns.settings import Settings
from quicksplat_ns.sparse import convolution_gpu
from quicksplat_ns.sparse.convolution import Convolution
from quicksplat_ns.stereo import matching

# The most that one block may have, in KiB, by compute capability (CUDA C++ Programming Guide).
SHARED = {80: 163, 86: 99, 89: 99, 90: 227, 120: 99}
ROOMS = [(12, 96, 64), (9, 74, 54), (13, 58, 122)]  # photos and their size


class Cards:
    """Stands in for Triton's driver. A device's number is its compute capability."""

    def __init__(self, capabilities: tuple[int, ...]) -> None:
        self.capabilities, self.current = capabilities, capabilities[0]
        self.variants: dict[str, dict] = defaultdict(dict)  # by kernel, then hash

    def get_current_device(self) -> int:
        return self.current

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.current, 32)

    def launcher(self, kernel: triton.JITFunction, grid: tuple):
        def compile_for_each(*arguments: object, **options: object) -> None:
            for capability in self.capabilities:
                self.current = capability
                built = kernel.warmup(*arguments, grid=grid, **options)
                self.variants[built.name][built.hash] = built.metadata

        return compile_for_each

    def count(self) -> dict[str, int]:
        return {name: len(each) // len(self.capabilities) for name, each in self.variants.items()}


def both(operation: str, device: torch.device) -> SimpleNamespace:
    """As `backend.kernels`. The results are the CPU's."""
    cpu, gpu = (import_module(f"{operation}_{kind}") for kind in ("cpu", "gpu"))

    def paired(name: str):
        def call(*arguments: object) -> object:
            getattr(gpu, name)(*arguments)
            return getattr(cpu, name)(*arguments)

        return call if callable(getattr(cpu, name)) else getattr(cpu, name)

    return SimpleNamespace(**{name: paired(name) for name in vars(cpu).keys() & vars(gpu).keys()})


def meet_convolutions() -> None:
    """Every layer of every size of network, forward and backward, in a GPU's precision."""
    layers = (layer for size in SIZES.values() for layer in Priors(size).modules())
    for taps, *widths in {layer.weight.shape for layer in layers if isinstance(layer, Convolution)}:
        weight, table = torch.zeros(taps, *widths).bfloat16(), torch.zeros(taps, 3).int()
        features, gradient = (weight.new_zeros(3, width) for width in widths)
        convolution_gpu.gather_product(features, weight, torch.zeros(widths[1]), table)
        convolution_gpu.gather_product(gradient, weight.mT, None, table)
        convolution_gpu.weight_gradient(features, gradient, table)


def meet_the_rest(seed: int, views: int, width: int, height: int) -> None:
    room = generate_room(seed, views=views, width=width, height=height)
    with patch.object(anchored, "SCHEDULE", replace(anchored.SCHEDULE, steps=1)):
        scene = reconstruct(room.capture, Settings(priors="none")).scene
    scene.cameras.world_to_camera.requires_grad_()
    render(scene.disks, scene.cameras).colour.sum().backward()


def main(cards: tuple[int, ...] = (80, 86, 89, 120)) -> None:
    """Exits with an error if a kernel takes too much, or if another image size compiles anew."""
    driver = Cards(cards)
    triton.runtime.driver.set_active(driver)
    triton.JITFunction.__getitem__ = lambda kernel, grid: driver.launcher(kernel, grid)
    backend.kernels, backend.default_device = both, lambda: torch.device("cpu")
    matching.COSTS_AT_ONCE["cpu"] = 1  # slices of odd sizes then start at odd addresses
    meet_convolutions()
    meet_the_rest(0, *ROOMS[0])
    first = driver.count()
    for seed, room in enumerate(ROOMS[1:], 1):
        meet_the_rest(seed, *room)

    print(f"Triton {triton.__version__}. Shared memory in KiB, the most of any variant.")
    heading(
        "Kernel", "Variants", "Met later", *(f"sm_{card} (of {SHARED[card]})" for card in cards)
    )
    fits = True
    for name, count in sorted(driver.count().items()):
        variants = driver.variants[name].values()
        most = {c: max(v.shared for v in variants if v.target.arch == c) / 1024 for c in cards}
        fits &= all(most[card] <= SHARED[card] for card in cards)
        row(name, count, count - first.get(name, 0), *most.values())
    sys.exit(not fits or driver.count() != first)


if __name__ == "__main__":
    tyro.cli(main)
