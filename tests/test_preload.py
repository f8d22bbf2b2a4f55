import pytest
import torch

from quicksplat_ns import backend, preload


def test_every_library_can_be_started():
    """`preloading` hides their faults, so a Triton that moved its hash would go unnoticed."""
    cache = pytest.importorskip("triton.runtime.cache")
    cache.triton_key.cache_clear()
    for start in preload.STARTERS:
        start(backend.default_device())
    assert cache.triton_key.cache_info().currsize == 1


@pytest.mark.parametrize(("device", "expected"), [("cuda", 1), ("cpu", 0)])
def test_they_have_started_when_the_block_ends_and_only_for_a_gpu(monkeypatch, device, expected):
    started = []
    monkeypatch.setattr(preload, "STARTERS", [lambda _: 1 / 0, started.append])
    with preload.preloading(torch.device(device)):
        pass
    assert len(started) == expected
