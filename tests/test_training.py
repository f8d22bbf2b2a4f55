from dataclasses import replace

import numpy as np
import pytest
import torch

from quicksplat_ns import backend
from quicksplat_ns.evidence import ask
from quicksplat_ns.evidence.facts import VOXEL
from quicksplat_ns.priors import Priors
from quicksplat_ns.sparse import Voxels
from quicksplat_ns.stereo import StereoNetwork
from quicksplat_ns.stereo.network import FINE
from quicksplat_ns.training import TrainingConfig, losses
from quicksplat_ns.training.data import Example
from quicksplat_ns.training.lessons import Lesson, lessons
from quicksplat_ns.training.sources import Source, generated
from quicksplat_ns.training.stereo import RIGHT, stereo_losses
from quicksplat_ns.training.surface import Surface
from quicksplat_ns.training.update import Update, orthogonal
from tests.test_evidence_facts import wall_evidence
from tests.test_priors import TINY


def wall_surface(x, half_side=1.4):
    line = torch.arange(-half_side, half_side, 0.015)
    points = torch.cartesian_prod(torch.tensor([x]), line, line)
    return Surface(points, torch.tensor([-1.0, 0, 0]).expand_as(points))


def test_the_true_surface_labels_a_thin_band_and_is_found_from_beside_it():
    surface, line = wall_surface(2.005), torch.arange(60)
    column = Voxels.gather(torch.stack([line, 0 * line, 0 * line], dim=1))[0]
    assert line[surface.holds(column, 1)].tolist() == [49, 50]
    assert line[surface.holds(column, 4)].tolist() == [12]

    points, normals = surface.nearest(torch.tensor([[2.02, 0, 0], [1.85, 0.3, 0], [1.0, 0, 0]]))
    assert torch.allclose(points[:2, 0], torch.tensor(2.005))
    assert normals[:, 0].tolist() == [-1, -1, 0]


@pytest.fixture(scope="module")
def known():
    return generated(5, 16, (160, 114), torch.device("cpu"))


def test_the_stereo_network_learns_to_mend_depth_and_to_doubt_what_it_cannot(known):
    network = StereoNetwork([8, 8, 16])
    lesson = Lesson.of(known, network, np.random.default_rng(0))
    batch, update = (
        Lesson.mixed([lesson], 2, np.random.default_rng(0)),
        Update(network.parameters()),
    )
    for step in range(40):
        answer = network(batch.reading)
        losses.total(stereo_losses(answer, batch.depth)).backward()
        update.step(5 * (1 - step / 40))
    matched = (batch.reading.nearness[:, FINE] * batch.depth - 1).abs() < RIGHT
    right = (answer.log_nearness.exp() * batch.depth - 1).abs() < RIGHT
    assert right.float().mean() > matched.float().mean() + 0.03
    assert answer.odds[right].mean() > answer.odds[~right].mean() + 1


def test_a_worker_makes_the_lesson_that_the_training_process_would():
    source = Source(TrainingConfig(views=8, width=96), backend.default_device())
    network = StereoNetwork([8, 8])
    own, workers = (next(lessons(source, network, n, np.random.default_rng(3))) for n in (0, 1))
    assert own.depth.equal(workers.depth)
    assert (own.reading.nearness / workers.reading.nearness - 1).abs().mean() < 1e-3


def test_evidence_and_truth_still_agree_after_an_example_is_varied(known):
    example = Example.of(known, None)
    random = np.random.default_rng(1)
    varied = Example.together([example.varied(random, storey) for storey in range(2)])
    sure = varied.evidence.sure
    points = sure.cameras.unproject(sure.depth)[sure.depth > 0][::50]
    assert (ask(points, varied.truth, 3 * VOXEL).near > 0).float().mean() > 0.8
    _, normals = varied.surface().nearest(points)
    assert ((normals * ask(points, sure, VOXEL).direction).sum(1) > 0).float().mean() > 0.8


def test_orthogonal_levels_the_singular_values():
    matrices = torch.randn(2, 200, 16) * torch.logspace(-1.5, 0, 16)
    values = torch.linalg.svdvals(orthogonal(matrices))
    assert 0.6 < values.min() < values.max() < 1.3


def test_the_initializer_learns_one_wall():
    evidence = wall_evidence()
    patch = evidence.fine.cameras.unproject(evidence.fine.depth)[..., 1:].abs().amax(-1) < 0.3
    evidence = replace(evidence, fine=evidence.fine.where(patch), coarse=evidence.fine.where(patch))
    priors, surface = Priors(TINY), wall_surface(2.01, 0.3)
    update = Update(priors.initializer.parameters())
    for step in range(120):
        scaffold, occupancies = priors.start(evidence)
        losses.total(losses.voxel_losses(scaffold, occupancies, surface)).backward()
        update.step(2 * (1 - step / 120))
    assert len(scaffold) > 200
    assert (scaffold.points[:, 0] - 2.01).abs().mean() < 0.005
    assert scaffold.normals[:, 0].mean() < -0.95
