"""The optimizer's U-Net, forward and backward, with our convolutions and with those on PyPI.

Each time includes finding the neighbours of a new set of voxels. The peers need a GPU:

    pip install ocnn spconv-triton
"""

from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from itertools import pairwise

import torch
import torch.nn.functional as F
from rasterizer import room
from timing import heading, milliseconds, row
from torch import Tensor, nn

from quicksplat_ns import backend
from quicksplat_ns.priors.networks import Architecture
from quicksplat_ns.sparse import Voxels, convolution
from quicksplat_ns.sparse.convolution import OTHER_CONVOLUTION, Wiring
from quicksplat_ns.sparse.unet import Decoder, Encoder

VOXELS = 200_000
WIDTHS = Architecture().optimizer
INPUTS = 160


class Ours(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = Encoder(INPUTS, WIDTHS, 1), Decoder(WIDTHS, 1)

    def forward(self, voxels: Voxels, features: Tensor) -> Tensor:
        return self.decoder(self.encoder(Voxels(voxels.keys), features)).features


class Ocnn(Ours):
    """Its Triton kernel for the 3x3x3 layers. It has none for the others, which stay ours."""

    def forward(self, voxels: Voxels, features: Tensor) -> Tensor:
        from ocnn.nn.octree_conv_t import octree_conv_triton

        by_row = cache(lambda table: table.T.contiguous())

        def convolve(features: Tensor, weight: Tensor, bias: Tensor, wiring: Wiring) -> Tensor:
            if wiring.outputs is not None:
                return convolution._Convolve.apply(features, weight, bias, wiring)
            theirs = weight.permute(2, 0, 1)
            return octree_conv_triton(features, theirs, bias, by_row(wiring.inputs))

        token = OTHER_CONVOLUTION.set(convolve)
        try:
            return super().forward(voxels, features)
        finally:
            OTHER_CONVOLUTION.reset(token)


class Spconv(nn.Module):
    """The same layers in spconv-triton, whose autocast is to fp16."""

    def __init__(self) -> None:
        import spconv_triton.pytorch as spconv

        super().__init__()

        def blocks(widths: tuple[int, ...]) -> nn.ModuleList:
            return nn.ModuleList(
                nn.ModuleList(spconv.SubMConv3d(w, w, 3, indice_key=f"at{i}") for _ in range(2))
                for i, w in enumerate(widths)
            )

        steps = [(a, b, f"from{i}") for i, (a, b) in enumerate(pairwise(WIDTHS))]
        self.sparse, self.stem = spconv.SparseConvTensor, Ours().encoder.stem
        self.falling, self.rising = blocks(WIDTHS), blocks(WIDTHS[:-1])
        self.downs = nn.ModuleList(
            spconv.SparseConv3d(a, b, 2, 2, indice_key=k) for a, b, k in steps
        )
        self.ups = nn.ModuleList(
            spconv.SparseInverseConv3d(b, a, 2, indice_key=k) for a, b, k in steps
        )

    def forward(self, voxels: Voxels, features: Tensor) -> Tensor:
        def block(x, layers: nn.ModuleList):
            y = layers[0](x.replace_feature(F.silu(x.features)))
            y = layers[1](y.replace_feature(F.silu(y.features)))
            return y.replace_feature(x.features + y.features)

        indices = F.pad(voxels.coordinates, (1, 0)).int()
        levels = [block(self.sparse(self.stem(features), indices, [512] * 3, 1), self.falling[0])]
        for down, layers in zip(self.downs, self.falling[1:], strict=True):
            levels.append(block(down(levels[-1]), layers))
        x = levels.pop()
        for up, layers in zip(self.ups[::-1], self.rising[::-1], strict=True):
            x = up(x)
            x = block(x.replace_feature(x.features + levels.pop().features), layers)
        return x.features


PEERS: dict[str, Callable[[], nn.Module]] = {"ocnn": Ocnn, "spconv_triton": Spconv}


def surface() -> Voxels:
    """Of the rasterizer's furnished room, less a few at its far end to make the number round."""
    voxels = Voxels.around(room(2_000_000).positions + 0.1, 0.028)[0]
    return Voxels(voxels.keys[:VOXELS].to(backend.default_device()))


def step(network: nn.Module, voxels: Voxels, features: Tensor) -> None:
    network.zero_grad()
    with backend.half_precision(features.device):
        result = network(voxels, features)
    result.backward(torch.ones_like(result))


def main() -> None:
    device, voxels = backend.default_device(), surface()
    features = torch.randn(len(voxels), INPUTS, device=device)
    peers = {name: peer for name, peer in PEERS.items() if features.is_cuda and find_spec(name)}
    heading(f"U-Net at {len(voxels):,} voxels", "Forward and backward, ms")
    for name, build in {"ours": Ours, **peers}.items():
        row(name, milliseconds(partial(step, build().to(device), voxels, features)))
