"""Which device to work on, and which of a kernel's two forms serves it."""

import importlib
import logging
from functools import cache
from types import ModuleType

import torch
from torch.torch_version import TorchVersion

OLDEST_CARD = (8, 0)  # the first with bf16 matrix products
OLDEST_TRITON, ITS_TORCH = "3.5", "2.9"  # the first that compiles all of our kernels
_UPGRADE = 'pip install -U "torch<2.16" torchvision'  # the last that Nerfstudio works with


def default_device() -> torch.device:
    return usable("cuda")


def usable(wanted: torch.device | str) -> torch.device:
    """That device if our kernels run on it, or else the CPU."""
    wanted = torch.device(wanted)
    works = wanted.type == "cuda" and torch.cuda.is_available() and _gpu_works()
    return wanted if works else torch.device("cpu")


@cache
def _gpu_works() -> bool:
    """Says so, once, if it does not: the CPU is far slower, and the cause can be mended."""
    obstacle = _gpu_obstacle()
    if obstacle:
        logging.getLogger(__name__).warning("QuickSplat is using the CPU: %s", obstacle)
    return not obstacle


def _gpu_obstacle() -> str | None:
    card = torch.cuda.get_device_capability()
    if card < OLDEST_CARD:
        return (
            f"the {torch.cuda.get_device_name()} is sm_{card[0]}{card[1]}, and our GPU kernels "
            "need sm_80 or later (RTX 30 series, A100). If there is such a card, choose it with "
            "CUDA_VISIBLE_DEVICES."
        )
    upgrade = f"On Linux it comes with torch {ITS_TORCH} or later: {_UPGRADE}"
    try:
        import triton
    except ImportError as error:
        return f"our GPU kernels need Triton, which cannot be imported ({error}). {upgrade}"
    if TorchVersion(triton.__version__) < OLDEST_TRITON:
        return f"our GPU kernels need Triton {OLDEST_TRITON}, not {triton.__version__}. {upgrade}"
    try:
        triton.runtime.driver.active.get_current_target()  # builds its launcher, as a kernel would
    except Exception as error:  # its own, the compiler's, or an assertion
        return (
            "Triton cannot build its launcher, for which it needs a C compiler, Python's headers "
            "and the driver's libcuda.so. On Debian or Ubuntu: apt install gcc python3-dev\n"
            f"Triton says: {error}"
        )
    return None


def uses_triton(device: torch.device) -> bool:
    return device.type == "cuda"


def kernels(operation: str, device: torch.device) -> ModuleType:
    """The module `<operation>_gpu` (Triton) or `<operation>_cpu`. Both have the same functions.

    They load on first use, so a machine needs only the compiler that it runs.
    """
    return importlib.import_module(f"{operation}_{'gpu' if uses_triton(device) else 'cpu'}")


def synchronize(device: torch.device) -> None:
    """Wait for queued work, so that a clock read next has measured it."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def half_precision(device: torch.device) -> torch.autocast:
    """For networks: bf16 on a GPU, and no change on a CPU."""
    return torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda")


def lowered(features: torch.Tensor) -> torch.Tensor:
    """In the precision that `half_precision` computes in."""
    return features.bfloat16() if features.is_cuda else features
