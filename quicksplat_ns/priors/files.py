"""Priors files: safetensors in fp16, with the architecture and a format version as metadata."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.files import write_whole
from quicksplat_ns.priors.formats import upgraded
from quicksplat_ns.priors.networks import Architecture, Priors

FORMAT_VERSION = 4  # 1 had no stereo network, which the architecture's defaults also say
SHIPPED = Path(__file__).with_name("rooms.safetensors")


def load_priors(name: str, device: torch.device | str) -> Priors | None:
    """The priors that `Settings.priors` names, ready for inference; None for the control."""
    if name == "none":
        return None
    priors, _ = read_priors(SHIPPED if name == "shipped" else Path(name))
    return priors.to(device).eval().requires_grad_(False)


def read_priors(path: Path) -> tuple[Priors, dict[str, int]]:
    """The weights, on the CPU, and how many steps each phase of training has taken."""
    try:
        with safe_open(path, "pt") as file:
            about = json.loads((file.metadata() or {})["quicksplat"])
            if about["format_version"] > FORMAT_VERSION:
                raise QuickSplatError(
                    f"{path} is a priors file of format {about['format_version']}, and this "
                    f"release reads up to {FORMAT_VERSION}. Upgrade quicksplat-ns."
                )
            priors = Priors(Architecture(**about["architecture"]))
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if priors.stereo is not None:
                weights = upgraded(weights, about["format_version"])
            priors.load_state_dict(weights)
    except FileNotFoundError as error:
        raise QuickSplatError(f"The priors file {path} does not exist.") from error
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise QuickSplatError(f"{path} is damaged, or is not a QuickSplat priors file.") from error
    priors.digest = hashlib.sha256(path.read_bytes()).hexdigest()
    return priors, about["steps"]


def write_priors(priors: Priors, steps: dict[str, int], path: Path) -> None:
    """Written whole or not at all."""
    architecture = asdict(priors.architecture)
    about = {"format_version": FORMAT_VERSION, "architecture": architecture, "steps": steps}
    weights = {name: weight.half().cpu() for name, weight in priors.state_dict().items()}
    write_whole(path, save(weights, {"quicksplat": json.dumps(about)}))
