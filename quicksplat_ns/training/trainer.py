"""Takes the phases' steps, alone or as one of the processes of torchrun, and saves the weights."""

import contextlib
import math
import os
import time
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from quicksplat_ns import backend
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.priors import Priors
from quicksplat_ns.priors.files import read_priors, write_priors
from quicksplat_ns.priors.networks import SIZES
from quicksplat_ns.training import losses
from quicksplat_ns.training.config import TrainingConfig
from quicksplat_ns.training.curves import Curves
from quicksplat_ns.training.phases import Course, Outcome
from quicksplat_ns.training.sources import Source
from quicksplat_ns.training.update import Update

_WARM_UP = 60  # steps, also after resuming: the update rule's state is not saved
_RATES = {"stereo": 2.5, "initializer": 1.0, "loop": 1.0}  # a smaller network bears larger steps
_REPORT_EVERY = 250


@contextlib.contextmanager
def joined() -> Iterator[None]:
    """Under torchrun: in the process group, on this process's own GPU."""
    if not distributed.is_torchelastic_launched():
        yield
        return
    on_gpu = backend.default_device().type == "cuda"
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if on_gpu else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


class Trainer:
    def __init__(self, config: TrainingConfig) -> None:
        self.config, self.device = config, backend.default_device()
        self.deadline = time.monotonic() + 60 * (config.minutes or math.inf)
        self.together = distributed.is_initialized()
        rank = distributed.get_rank() if self.together else 0
        processes = distributed.get_world_size() if self.together else 1
        stacks = config.stacks or processes
        _check(config, stacks, processes)

        source = Source(config, self.device)
        torch.manual_seed(config.seed)
        self.priors, self.steps = _starting_point(config)
        self.priors.to(self.device)
        self.courses = [
            Course(self.priors, self.steps, config, source, n)
            for n in range(rank, stacks, processes)
        ]
        self.path = config.output_dir / "priors.safetensors"
        self.curves = Curves(config.output_dir) if rank == 0 else None

    def run(self) -> None:
        config, priors, courses = self.config, self.priors, self.courses
        if priors.stereo is not None:
            streams = [course.stereo(priors.stereo) for course in courses]
            self._train("stereo", config.stereo_steps, priors.stereo, streams)
        streams = [course.initializer() for course in courses]
        self._train("initializer", config.initializer_steps, priors.initializer, streams)
        others = nn.ModuleList([priors.densifier, priors.optimizer, priors.decoder])
        self._train("loop", config.loop_steps, others, [course.loop() for course in courses])
        if self.curves:
            self.curves.close()
            print(f"Saved {self.path} at steps {self.steps}.")

    def _train(
        self, phase: str, length: int, trained: nn.Module, streams: list[Iterator[Outcome]]
    ) -> None:
        """Takes what is left of the phase's steps, or as many as there is time for."""
        self.priors.requires_grad_(False)
        update, step = Update(trained.requires_grad_().parameters()), _Step(trained)
        # Which weights a stack uses depends on its rooms.
        shared = (
            DistributedDataParallel(step, find_unused_parameters=True) if self.together else None
        )
        first = self.steps[phase]
        while self.steps[phase] < length and not self._out_of_time():
            for stream in streams:
                quiet = shared is not None and stream is not streams[-1]
                with shared.no_sync() if shared and quiet else contextlib.nullcontext():
                    ((shared or step)(stream) / len(streams)).backward()
            fading = 1.5 * (1 - self.steps[phase] / length)
            self.steps[phase] += 1
            taken = self.steps[phase] - first
            update.step(_RATES[phase] * min(taken / _WARM_UP, 1, fading))
            if taken % self.config.renew_every == 0:
                for course in self.courses:
                    course.renew()
            if self.curves:
                self.curves.add(step.outcome)
            if taken % _REPORT_EVERY == 0:
                self._save(phase)
        self._save(phase)

    def _out_of_time(self) -> bool:
        late = time.monotonic() > self.deadline
        if self.together and self.config.minutes:  # all must stop at the same step
            votes = torch.tensor(float(late), device=self.device)
            distributed.all_reduce(votes)
            return bool(votes)
        return late

    def _save(self, phase: str) -> None:
        if self.curves:
            self.curves.report(phase, self.steps[phase])
            write_priors(self.priors, self.steps, self.path)


class _Step(nn.Module):
    """A phase as a module whose output is its loss, which is what DDP takes."""

    def __init__(self, trained: nn.Module) -> None:
        super().__init__()
        self.trained, self.outcome = trained, Outcome({})

    def forward(self, stream: Iterator[Outcome]) -> Tensor:
        self.outcome = next(stream)
        return losses.total(self.outcome.losses)


def _check(config: TrainingConfig, stacks: int, processes: int) -> None:
    for name in ("credit", "rooms", "renew_every", "batch", "views"):
        if getattr(config, name) < 1:
            raise QuickSplatError(f"--{name.replace('_', '-')} must be at least 1.")
    if config.workers < 0:
        raise QuickSplatError("--workers cannot be negative.")
    if stacks < 1 or stacks % processes:
        raise QuickSplatError(f"--stacks must be a multiple of the {processes} processes.")
    saved = config.output_dir / "priors.safetensors"
    if saved.exists() and (config.resume is None or config.resume.resolve() != saved.resolve()):
        raise QuickSplatError(
            f"{saved} exists. Go on from it with --resume, or choose another --output-dir."
        )


def _starting_point(config: TrainingConfig) -> tuple[Priors, dict[str, int]]:
    """The weights, with a new stereo network if one is to be trained and they have none."""
    size = SIZES[config.size]
    steps: dict[str, int]
    if config.resume is None:
        priors, steps = Priors(replace(size, stereo=())), {}
    else:
        priors, steps = read_priors(config.resume)
    if config.stereo_steps and priors.stereo is None:
        grown = Priors(replace(priors.architecture, stereo=size.stereo))
        grown.load_state_dict(priors.state_dict(), strict=False)
        priors = grown
    return priors, dict.fromkeys(_RATES, 0) | steps
