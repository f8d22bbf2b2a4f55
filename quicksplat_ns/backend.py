"""Which device to work on, and which of a kernel's two forms serves it."""

import importlib
from types import ModuleType

import torch


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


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
