"""The two phases: the initializer alone, then the densifier, the optimizer and the decoder."""

import itertools
import math
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from quicksplat_ns import backend
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.priors import Architecture, Priors
from quicksplat_ns.priors.files import read_priors, write_priors
from quicksplat_ns.priors.gradient import photo_gradient
from quicksplat_ns.priors.networks import STEPS
from quicksplat_ns.priors.scaffold import Scaffold
from quicksplat_ns.training import losses
from quicksplat_ns.training.config import TrainingConfig
from quicksplat_ns.training.data import FIRST_SEED, Example
from quicksplat_ns.training.update import Update

_WARM_UP = 60  # steps, also after resuming: the update rule's state is not saved
_RENDER_FROM = 0.85  # of the first phase. Before that, the losses in 3D teach more a second.
_GRADIENT_VIEWS = 48  # a step, over all its rooms
_TARGET_VIEWS = 12
_REPORT_EVERY = 250
_MOST_IDLE = 10  # examples in a row that give no step

Losses = dict[str, Tensor]


class Trainer:
    def __init__(self, config: TrainingConfig) -> None:
        self.config, self.device = config, backend.default_device()
        self.started = time.monotonic()
        torch.manual_seed(config.seed)
        if config.resume is None:
            self.priors, self.steps = Priors(Architecture()), {"initializer": 0, "loop": 0}
        else:
            self.priors, self.steps = read_priors(config.resume)
        self.priors.to(self.device)
        # A resumed run draws new rooms.
        self.random = np.random.default_rng([config.seed, *self.steps.values()])
        config.output_dir.mkdir(parents=True, exist_ok=True)
        self.curves = SummaryWriter(config.output_dir)
        self.pool: list[Example] = []

    def run(self) -> None:
        config, priors = self.config, self.priors
        for seed in self.random.integers(FIRST_SEED, 2**31, config.rooms).tolist():
            self.pool.append(Example.generate(seed, config.views, config.width, self.device))
        print(f"Generated {config.rooms} rooms in {time.monotonic() - self.started:.0f} s.")

        self._train(
            "initializer", config.initializer_steps, priors.initializer, self._first_phase()
        )
        others = nn.ModuleList([priors.densifier, priors.optimizer, priors.decoder])
        self._train("loop", config.loop_steps, others, self._second_phase())
        self.curves.close()
        print(f"Saved {config.output_dir / 'priors.safetensors'} at steps {self.steps}.")

    def _first_phase(self) -> Iterator[Losses]:
        for example in self._examples(self.config.batch):
            scaffold, occupancies = self.priors.start(example.evidence)
            found = losses.voxel_losses(scaffold, occupancies, example.surface())
            if self.steps["initializer"] >= _RENDER_FROM * self.config.initializer_steps:
                found |= self._rendering_losses(scaffold, example)
            yield found

    def _second_phase(self) -> Iterator[Losses]:
        for example in self._examples(max(1, self.config.batch // 2)):
            with torch.no_grad():
                scaffold, _ = self.priors.start(example.evidence)
            if len(scaffold) == 0:
                continue
            surface = example.surface()
            for step in range(STEPS):
                views = example.evidence.views[self._some_views(example, _GRADIENT_VIEWS)]
                gradient = photo_gradient(self.priors.decoder, scaffold, views)
                scaffold, occupancies = self.priors.step(scaffold, gradient, example.evidence, step)
                found = losses.voxel_losses(scaffold, occupancies, surface)
                yield found | self._rendering_losses(scaffold, example)
                scaffold = scaffold.detach()

    def _train(self, phase: str, length: int, trained: nn.Module, steps: Iterator[Losses]) -> None:
        """Takes what is left of the phase's steps, or as many as there is time for."""
        self.priors.requires_grad_(False)
        update = Update(trained.requires_grad_().parameters())
        deadline = self.started + 60 * (self.config.minutes or math.inf)
        recent, since = [], time.monotonic()
        for taken in itertools.count(1):
            if self.steps[phase] >= length or time.monotonic() > deadline:
                break
            found = next(steps)
            losses.total(found).backward()
            update.step(min(taken / _WARM_UP, 1, 1.5 * (1 - self.steps[phase] / length)))
            self.steps[phase] += 1
            recent.append({name: loss.detach() for name, loss in found.items()})
            if len(recent) == _REPORT_EVERY or self.steps[phase] == length:
                self._report(phase, recent, time.monotonic() - since)
                self._save()
                recent, since = [], time.monotonic()
        self._save()

    def _examples(self, batch: int) -> Iterator[Example]:
        """For as long as they lead to steps. Skips any in which nothing was measured."""
        idle = 0
        while idle < _MOST_IDLE:
            chosen = self.random.integers(len(self.pool), size=batch)
            rooms = [self.pool[index].varied(self.random, n) for n, index in enumerate(chosen)]
            example, steps = Example.together(rooms), dict(self.steps)
            if len(example.evidence.seeds[0]):
                yield example
            idle = idle + 1 if self.steps == steps else 0
        raise QuickSplatError(
            "The initializer finds no surface in the training rooms. Give it more steps, or the "
            "rooms more and larger photos."
        )

    def _some_views(self, example: Example, count: int) -> Tensor:
        return torch.as_tensor(self.random.permutation(len(example.truth))[:count]).to(self.device)

    def _rendering_losses(self, scaffold: Scaffold, example: Example) -> Losses:
        targets = example.targets(self._some_views(example, _TARGET_VIEWS))
        return losses.rendering_losses(self.priors.decoder(scaffold), *targets)

    def _report(self, phase: str, recent: list[Losses], seconds: float) -> None:
        means = {
            name: torch.stack([found[name] for found in recent if name in found]).mean().item()
            for name in recent[-1]
        } | {"steps/s": len(recent) / seconds}
        for name, mean in means.items():
            self.curves.add_scalar(f"{phase}/{name}", mean, self.steps[phase])
        print(
            phase,
            self.steps[phase],
            *(f"{name} {mean:.3g}" for name, mean in means.items()),
            sep="  ",
        )

    def _save(self) -> None:
        write_priors(self.priors, self.steps, self.config.output_dir / "priors.safetensors")
