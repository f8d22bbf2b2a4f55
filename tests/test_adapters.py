"""The other libraries against our kernels. Each test of one skips where it cannot run."""

import sys
from contextvars import Context

import pytest
import torch

from quicksplat_ns import backend
from quicksplat_ns.adapters import gsplat, require_libraries, torchsparse, with_libraries
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.priors import load_priors
from quicksplat_ns.reconstruct import reconstruct_steps
from quicksplat_ns.render import Disks, render, rotations_facing
from quicksplat_ns.settings import Settings
from quicksplat_ns.sparse import Voxels
from quicksplat_ns.sparse.convolution import Wiring, convolve
from tests.scannetpp_scene import room
from tests.test_plugin import call_script
from tests.twins.shapes import looking

DEVICE = backend.default_device()


def through_both(settings, function, inputs):
    """Outputs and gradients by our kernels, paired with those by the chosen library."""
    try:
        require_libraries(settings, DEVICE)
    except QuickSplatError as reason:
        pytest.skip(str(reason))

    def steps():
        leaves = [tensor.to(DEVICE).detach().requires_grad_() for tensor in inputs]
        outputs = [output.float() for output in function(*leaves)]
        total = sum(output.square().sum() for output in outputs)
        yield [*outputs, *torch.autograd.grad(total, leaves)]

    return zip(next(steps()), next(with_libraries(settings, steps())), strict=True)


def difference(ours, theirs):
    return float((ours - theirs).detach().abs().mean() / ours.detach().abs().mean())


@pytest.mark.parametrize("kind", ["within", "down", "up"])
def test_torchsparse_gives_our_outputs_and_gradients(kind):
    fine = Voxels.gather(torch.randint(-6, 6, (500, 3), device=DEVICE))[0]
    coarse = Voxels.gather(fine.coordinates // 2)[0]
    source, wiring = {
        "within": (fine, Wiring.within(fine)),
        "down": (fine, Wiring.down(fine, coarse)),
        "up": (coarse, Wiring.up(coarse, fine)),
    }[kind]
    inputs = torch.randn(len(source), 16), torch.randn(len(wiring.inputs), 16, 32), torch.randn(32)
    settings = Settings(convolution="torchsparse")
    for pair in through_both(settings, lambda *given: [convolve(*given, wiring)], inputs):
        assert difference(*pair) < (0.02 if DEVICE.type == "cuda" else 1e-5)


def gsplat_differences():
    cameras = looking([[0.0, 0, 0], [0.2, 0.6, 0.1]], [[2.0, 0, 0], [2.0, 0, 0]], 160, 120).to(
        DEVICE
    )
    count, ahead = 3000, torch.tensor([1.0, 0, 0])
    inputs = (
        2 * ahead + (torch.rand(count, 3) - 0.5) * torch.tensor([0.6, 2, 2]),
        rotations_facing(ahead + 0.2 * torch.randn(count, 3)),
        0.02 + 0.02 * torch.rand(count, 2),
        0.2 + 0.7 * torch.rand(count),
        torch.rand(count, 3),
    )

    def images(*tensors):
        drawn = render(Disks(*tensors), cameras)
        solid = drawn.alpha.detach() > 0.6
        depths = (solid * depth.detach() / 2 for depth in (drawn.depth, drawn.median_depth))
        return [drawn.colour, drawn.alpha, drawn.normals, *depths, drawn.distortion]

    return [difference(*p) for p in through_both(Settings(rasterizer="gsplat"), images, inputs)]


def test_gsplat_gives_our_images_and_gradients():
    found = gsplat_differences()
    assert max(found[:5]) < 0.03, found
    assert max(found[5:]) < 0.2, found  # its depths are of the centres, and it cuts tails shorter


def test_the_libraries_serve_the_steps_and_nothing_between_them(monkeypatch):
    calls = []

    def noted(name, ours):
        def adapter(*arguments):
            calls.append(name)
            return Context().run(ours, *arguments)  # in which no library is chosen

        return adapter

    monkeypatch.setattr(torchsparse, "convolve", noted("torchsparse", convolve))
    monkeypatch.setattr(gsplat, "render", noted("gsplat", render))
    for adapter in gsplat, torchsparse:
        monkeypatch.setattr(adapter, "require", lambda device: None)
    settings = Settings(correct_poses=False, stereo=False, steps=1, refinement="none")
    settings.rasterizer, settings.convolution = "gsplat", "torchsparse"
    capture, priors, used = room(6).capture.to(DEVICE), load_priors("shipped", DEVICE), {}
    for progress in reconstruct_steps(capture, settings, priors):
        if progress.scene is not None:
            render(progress.scene.disks, capture.views.cameras[:1])
        used[progress.stage] = set(calls)
        calls.clear()
    assert used["initializer"] == {"torchsparse"}
    assert used["steps"] == {"torchsparse", "gsplat"}
    assert not used["mesh"]  # so that any machine meshes a saved run alike


@pytest.mark.parametrize(
    ("option", "library", "message"),
    [("rasterizer", "gsplat", "cannot run on a CPU"), ("convolution", "torchsparse", "build")],
)
def test_a_library_that_cannot_run_is_refused_before_anything_is_written(
    option, library, message, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "torchsparse.nn.functional.conv.func", None)
    torchsparse._library.cache_clear()
    words = f"--pipeline.model.{option}", library, "--machine.device-type", "cpu"
    with pytest.raises(SystemExit, match=f"Error: .*{message}.*leave out {words[0]}"):
        call_script("train", "quicksplat", *words, "--data", tmp_path, "--output-dir", tmp_path)
    assert not any(tmp_path.iterdir())
