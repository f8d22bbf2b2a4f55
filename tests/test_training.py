from dataclasses import replace

import numpy as np
import pytest
import torch

from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.evidence import ask
from quicksplat_ns.evidence.facts import VOXEL
from quicksplat_ns.priors import Priors
from quicksplat_ns.priors.files import read_priors, write_priors
from quicksplat_ns.sparse import Voxels
from quicksplat_ns.training import TrainingConfig, losses, train
from quicksplat_ns.training.data import Example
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


def test_evidence_and_truth_still_agree_after_an_example_is_varied():
    example = Example.generate(5, 16, 160, torch.device("cpu"))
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


def test_training_resumes_and_each_phase_changes_only_its_own_networks(tmp_path):
    path = tmp_path / "priors.safetensors"
    priors = Priors(TINY)
    priors.initializer.decoder.heads[0].bias.data.fill_(1)  # so that it places its input's voxels
    write_priors(priors, {"initializer": 0, "loop": 0}, path)

    def changed_by(initializer_steps, loop_steps):
        before = read_priors(path)[0].state_dict()
        train(
            TrainingConfig(
                tmp_path, path, initializer_steps, loop_steps, rooms=1, batch=2, views=10, width=96
            )
        )
        priors, steps = read_priors(path)
        assert steps == {"initializer": initializer_steps, "loop": loop_steps}
        after = priors.state_dict().items()
        return {name.split(".")[0] for name, weight in after if not weight.equal(before[name])}

    assert changed_by(2, 0) == {"initializer"}
    assert changed_by(2, 2) == {"densifier", "optimizer", "decoder"}


def test_the_second_phase_stops_if_the_initializer_places_nothing(tmp_path):
    priors, path = Priors(TINY), tmp_path / "priors.safetensors"
    priors.initializer.decoder.heads[0].bias.data.fill_(-100)
    write_priors(priors, {"initializer": 0, "loop": 0}, path)
    with pytest.raises(QuickSplatError, match="finds no surface"):
        train(TrainingConfig(tmp_path, path, 0, 1, rooms=1, batch=1, views=6, width=48))
