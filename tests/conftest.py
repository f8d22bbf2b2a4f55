import os
from functools import cache

import pytest
import torch

from quicksplat_ns import backend

if not torch.cuda.is_available():
    # Read when Triton is first imported: its kernels then run on the CPU, slowly.
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def old_card(monkeypatch):
    """Torch sees a GPU that is too old for our kernels."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 5))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla T4")
    monkeypatch.setattr(backend, "_gpu_works", cache(backend._gpu_works.__wrapped__))


@pytest.fixture(params=["cpu", "triton"])
def device(request, monkeypatch):
    """Runs a test on the CPU kernels, then on the Triton ones (interpreted if there is no GPU)."""
    if request.param == "triton":
        pytest.importorskip("triton")
        if torch.cuda.is_available():
            return torch.device("cuda")
        monkeypatch.setattr(backend, "uses_triton", lambda device: True)
    return torch.device("cpu")
