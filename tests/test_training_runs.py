"""`quicksplat train` from end to end: resuming, ScanNet++, the published size and torchrun."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.priors import Priors
from quicksplat_ns.priors.files import read_priors
from quicksplat_ns.priors.networks import SIZES
from quicksplat_ns.training import TrainingConfig, train, trainer
from quicksplat_ns.training.sources import scanned
from tests import scannetpp_scene
from tests.test_priors import TINY

COMMAND = Path(sys.executable).with_name("quicksplat")
SMALL = {"rooms": 1, "batch": 1, "views": 12, "width": 96, "workers": 0}


def start_file(path, bias=1.0):
    """Tiny priors that place their input's voxels, as a file of format 1."""
    priors = Priors(TINY)
    priors.initializer.decoder.heads[0].bias.data.fill_(bias)
    priors.initializer.decoder.heads[0].weight.data.zero_()
    architecture = {"initializer": [16] * 5, "densifier": [16] * 5, "optimizer": [16] * 5}
    about = {
        "format_version": 1,
        "architecture": architecture | {"depth": 1},
        "steps": {"initializer": 0, "loop": 0},
    }
    weights = {name: weight.half() for name, weight in priors.state_dict().items()}
    save_file(weights, path, {"quicksplat": json.dumps(about)})
    return path


def config_of(folder, resume, stereo, initializer, loop, **others):
    steps = {"stereo_steps": stereo, "initializer_steps": initializer, "loop_steps": loop}
    return TrainingConfig(folder, resume, **steps, **(SMALL | others))


def changed(before, path):
    after = read_priors(path)[0].state_dict().items()
    return {name.split(".")[0] for name, new in after if not new.equal(before.get(name, -new))}


@pytest.fixture(scope="module")
def data_set(tmp_path_factory):
    return scannetpp_scene.write_data_set(tmp_path_factory.mktemp("scannetpp"))


def test_training_resumes_and_each_phase_changes_only_its_own_networks(tmp_path):
    path = start_file(tmp_path / "priors.safetensors")

    def changed_by(*lengths, **others):
        before = read_priors(path)[0].state_dict()
        train(config_of(tmp_path, path, *lengths, **others))
        assert tuple(read_priors(path)[1].values()) == lengths
        return changed(before, path)

    assert changed_by(2, 0, 0, renew_every=1) == {"stereo"}
    assert changed_by(2, 2, 0) == {"initializer"}
    assert changed_by(2, 2, 2, credit=2, batch=4) == {"densifier", "optimizer", "decoder"}
    tags = EventAccumulator(str(tmp_path)).Reload().Tags()
    assert {"stereo/nearness", "initializer/occupancy", "loop/depth"} <= set(tags["scalars"])
    assert {tag.split("/")[0] for tag in tags["images"]} == {"stereo", "loop"}


def test_training_stops_with_a_reason_and_overwrites_no_weights(tmp_path):
    path = start_file(tmp_path / "priors.safetensors", bias=-100)
    with pytest.raises(QuickSplatError, match="finds no surface"):
        train(config_of(tmp_path, path, 0, 0, 1))
    before = path.read_bytes()
    with pytest.raises(QuickSplatError, match="Go on from it with --resume"):
        train(config_of(tmp_path, None, 0, 1, 0))
    with pytest.raises(QuickSplatError, match="--rooms must be at least 1"):
        train(config_of(tmp_path, path, 0, 1, 0, rooms=0))
    with pytest.raises(QuickSplatError, match="not the root of ScanNet"):
        train(config_of(tmp_path, path, 0, 1, 0, scannetpp=tmp_path))
    assert path.read_bytes() == before


def test_a_scannetpp_scene_comes_with_the_truth_of_its_laser_mesh(data_set):
    room, size = scannetpp_scene.room(), (scannetpp_scene.WIDTH, scannetpp_scene.HEIGHT)
    scene = data_set / "data" / scannetpp_scene.scene_id(5)
    known = scanned(scene, 99, size, torch.device("cpu"), np.random.default_rng(0))
    hit = known.truth.depth > 0
    assert len(known.truth) == scannetpp_scene.VIEWS
    assert hit.float().mean() > 0.9
    assert (known.truth.depth - room.truth.depth)[hit].abs().median() < 0.02
    assert (known.normals * room.normals).sum(-1)[hit].median() > 0.95


def test_the_published_size_has_68m_parameters_and_trains_on_scannetpp(data_set, tmp_path):
    with torch.device("meta"):
        count = sum(weight.numel() for weight in Priors(SIZES["published"]).parameters())
    assert round(count / 1e6) == 68

    start = start_file(tmp_path / "start")
    train(config_of(tmp_path, start, 0, 1, 1, scannetpp=data_set, batch=2))
    before = read_priors(start)[0].state_dict()
    assert {"initializer", "optimizer"} <= changed(before, tmp_path / "priors.safetensors")


def test_two_processes_under_torchrun_take_the_steps_of_one(tmp_path, monkeypatch):
    monkeypatch.setattr("quicksplat_ns.backend.default_device", lambda: torch.device("cpu"))
    start = start_file(tmp_path / "start")
    weights = {}
    for stacks in (1, 2):
        alone = trainer.Trainer(config_of(tmp_path / str(stacks), start, 0, 2, 1, stacks=stacks))
        alone.run()
        weights[stacks] = read_priors(alone.path)[0].state_dict()

    options = [f"--{name}={value}" for name, value in SMALL.items()]
    options += ["--stereo-steps=0", "--initializer-steps=2", "--loop-steps=1", "--minutes=60"]
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "--no-python", COMMAND]
    subprocess.run(
        [sys.executable, "-m", *launcher, "train", "--resume", start, *options],
        cwd=tmp_path,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"},
        check=True,
    )
    together = read_priors(tmp_path / "outputs/priors/priors.safetensors")[0].state_dict()

    def distance(other):
        return sum((together[name] - other[name]).abs().sum() for name in together)

    assert distance(weights[2]) < 0.05 * distance(weights[1])
