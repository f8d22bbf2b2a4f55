"""A GPU on which our kernels cannot run is passed over, with the reason and the remedy."""

import re
import sys
from types import SimpleNamespace

import pytest
import torch

from quicksplat_ns import backend

pytestmark = pytest.mark.usefixtures("old_card")


def triton(version, launcher=lambda: "cuda"):
    driver = SimpleNamespace(active=SimpleNamespace(get_current_target=launcher))
    return SimpleNamespace(__version__=version, runtime=SimpleNamespace(driver=driver))


def no_compiler():
    raise RuntimeError("Failed to find C compiler.")


@pytest.mark.parametrize(
    ("card", "module", "reason"),
    [
        ((7, 5), triton("3.6.0"), "Tesla T4 is sm_75.* CUDA_VISIBLE_DEVICES"),
        ((8, 6), None, "Triton, which cannot be imported.* pip install -U .torch<"),
        ((8, 0), triton("2.1.0"), r"not 2\.1\.0.* pip install -U .torch<"),
        ((9, 0), triton("3.6.0", no_compiler), "apt install gcc.*\n.*Failed to find C compiler"),
    ],
)
def test_the_reason_is_given_once(monkeypatch, caplog, card, module, reason):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: card)
    monkeypatch.setitem(sys.modules, "triton", module)
    assert backend.default_device() == backend.usable("cuda:0") == torch.device("cpu")
    (message,) = caplog.messages
    assert re.match(f"QuickSplat is using the CPU: .*{reason}", message)


def test_a_gpu_that_works_is_used_in_silence(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (12, 0))
    monkeypatch.setitem(sys.modules, "triton", triton("3.10.0+git1a2b3c"))
    assert backend.usable("cuda:1") == torch.device("cuda:1")
    assert not caplog.messages


def test_one_who_asks_for_the_cpu_is_not_told_of_the_gpu(caplog):
    assert backend.usable("cpu") == backend.usable("mps") == torch.device("cpu")
    assert not caplog.messages
