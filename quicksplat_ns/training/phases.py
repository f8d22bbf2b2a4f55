"""The phases: the stereo network, the initializer, then densifier, optimizer and decoder."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.priors import Priors
from quicksplat_ns.priors.gradient import photo_gradient
from quicksplat_ns.priors.networks import STEPS
from quicksplat_ns.priors.scaffold import Scaffold
from quicksplat_ns.render import render
from quicksplat_ns.stereo.network import COLOUR, StereoNetwork
from quicksplat_ns.training import losses
from quicksplat_ns.training.config import TrainingConfig
from quicksplat_ns.training.data import Example
from quicksplat_ns.training.lessons import Lesson, lessons
from quicksplat_ns.training.sources import Pool, Source
from quicksplat_ns.training.stereo import stereo_losses

_STEREO_VIEWS = 4  # of each room, from four times as many rooms as a stack of the first phase has
_MORE_ROOMS, _MORE_RENEWED = 4, 8  # for stereo, which soon learns a few rooms by heart
_RENDER_FROM = 0.85  # of the first phase. Before that, the losses in 3D teach more a second.
_GRADIENT_VIEWS = 48  # a step, over all its rooms
_TARGET_VIEWS = 12
_MOST_IDLE = 10  # examples in a row that give no step


@dataclass(frozen=True)
class Outcome:
    """Of one stack: its losses, and one view to look at, if any was drawn."""

    losses: dict[str, Tensor]
    photo: Tensor | None = None  # [H, W, 3] in 0..1
    depth: Tensor | None = None  # [2, H, W]: ours, and the truth


class Course:
    """One stream of stacks, with rooms of its own. A phase yields once for each of its steps."""

    def __init__(
        self, priors: Priors, steps: dict[str, int], config: TrainingConfig, source: Source, n: int
    ) -> None:
        """The n-th stream. `steps` is read as training counts them up."""
        self.priors, self.steps, self.config = priors, steps, config
        # A resumed run draws new rooms.
        self.random = random = np.random.default_rng([config.seed, n, *steps.values()])
        self.source = source
        self.lessons: Pool[Lesson] | None = None
        self.examples = Pool(
            lambda: Example.of(source(random), priors.stereo), config.rooms, random
        )

    def renew(self) -> None:
        if self.lessons:
            self.lessons.renew(_MORE_RENEWED)
        self.examples.renew()

    def stereo(self, network: StereoNetwork) -> Iterator[Outcome]:
        made = lessons(self.source, network, self.config.workers, self.random.spawn(1)[0])
        self.lessons = Pool(made.__next__, _MORE_ROOMS * self.config.rooms, self.random)
        while True:
            rooms = self.lessons.draw(4 * self.config.batch)
            lesson = Lesson.mixed(rooms, _STEREO_VIEWS, self.random)
            answer = network(lesson.reading)
            photo = lesson.reading.cues[0, COLOUR].permute(1, 2, 0)
            depth = torch.stack([(-answer.log_nearness[0].detach()).exp(), lesson.depth[0]])
            yield Outcome(stereo_losses(answer, lesson.depth), photo, depth)

    def initializer(self) -> Iterator[Outcome]:
        for example in self._stacks(self.config.batch):
            scaffold, occupancies = self.priors.start(example.evidence)
            found = losses.voxel_losses(scaffold, occupancies, example.surface())
            late = self.steps["initializer"] >= _RENDER_FROM * self.config.initializer_steps
            yield self._rendered(scaffold, example, found) if late else Outcome(found)

    def loop(self) -> Iterator[Outcome]:
        for example in self._stacks(max(1, self.config.batch // 2)):
            with torch.no_grad():
                scaffold, _ = self.priors.start(example.evidence)
            if len(scaffold) == 0:
                continue
            surface, since = example.surface(), []
            for step in range(STEPS):
                views = example.evidence.views[self._some_views(example, _GRADIENT_VIEWS)]
                gradient = photo_gradient(self.priors.decoder, scaffold, views)
                scaffold, occupancies = self.priors.step(scaffold, gradient, example.evidence, step)
                found = losses.voxel_losses(scaffold, occupancies, surface)
                outcome = self._rendered(scaffold, example, found)
                since.append(outcome.losses)
                if len(since) == self.config.credit or step == STEPS - 1:
                    yield Outcome(losses.means(since), outcome.photo, outcome.depth)
                    scaffold, since = scaffold.detach(), []

    def _stacks(self, batch: int) -> Iterator[Example]:
        """For as long as they lead to steps. Skips any in which nothing was measured."""
        self.lessons = None  # which ends its workers
        idle = 0
        while idle < _MOST_IDLE:
            rooms = [
                room.varied(self.random, n) for n, room in enumerate(self.examples.draw(batch))
            ]
            example, steps = Example.together(rooms), dict(self.steps)
            if len(example.evidence.seeds[0]):
                yield example
            idle = idle + 1 if self.steps == steps else 0
            if idle:
                self.examples.renew()
        raise QuickSplatError(
            "The initializer finds no surface in the training rooms. Give it more steps, or the "
            "rooms more and larger photos."
        )

    def _some_views(self, example: Example, count: int) -> Tensor:
        chosen = self.random.permutation(len(example.truth))[:count]
        return torch.as_tensor(chosen).to(example.normals.device)

    def _rendered(self, scaffold: Scaffold, example: Example, found: dict[str, Tensor]) -> Outcome:
        views, truth = example.targets(self._some_views(example, _TARGET_VIEWS))
        rendering = render(self.priors.decoder(scaffold), views.cameras)
        depth = torch.stack([rendering.median_depth[0].detach(), truth.depth[0]])
        found = found | losses.rendering_losses(rendering, views, truth)
        return Outcome(found, views.photos[0] / 255, depth)
