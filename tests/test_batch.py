"""`quicksplat mesh`. One small room is really reconstructed; its result stands in for others."""

import csv
import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch

from quicksplat_ns.cli.main import main
from quicksplat_ns.mesh import read_mesh
from quicksplat_ns.plugin import model
from quicksplat_ns.rooms import generate_room, save_room

QUICK = "--priors", "none", "--refinement", "none", "--no-correct-poses"
PHOTOS = 12


def quicksplat(*words):
    """The exit status."""
    try:
        with patch("sys.argv", ["quicksplat", *map(str, words)]):
            main()
    except SystemExit as end:
        return 1 if isinstance(end.code, str) else end.code
    return 0


def rows_in(folder):
    with (folder / "summary.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batch")
    room = generate_room(0, views=PHOTOS, width=80, height=60, path="tour")
    save_room(room, folder / "room")
    steps, reconstruct = [], model.reconstruct_steps

    def recorded(*args):
        steps.extend(reconstruct(*args))
        return steps

    with patch.object(model, "reconstruct_steps", recorded), patch("socket.socket.bind") as bind:
        assert quicksplat("mesh", folder / "room", "--output-dir", folder / "out", *QUICK) == 0
    bind.assert_not_called()
    return SimpleNamespace(room=folder / "room", out=folder / "out", last=steps[-1])


@pytest.fixture
def batch(real, tmp_path, monkeypatch):
    """Runs the command on copies of the room. `faults` are raised by reconstructions in turn."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("quicksplat_ns.plugin.report.write_coverage", lambda *args: None)
    monkeypatch.setattr("quicksplat_ns.readers.datamanager.require_agreement", lambda *args: None)

    def batch(*scenes, options=(), faults=()):
        faults = list(faults)

        def reconstruct(*args):
            if faults and (fault := faults.pop(0)):
                raise fault
            yield real.last

        for scene in scenes:
            if not Path(scene).exists() and "missing" not in scene:
                shutil.copytree(real.room, scene)
        with patch.object(model, "reconstruct_steps", reconstruct):
            status = quicksplat("mesh", *scenes, "--output-dir", "out", *QUICK, *options)
        return status, [row["status"] for row in rows_in(Path("out"))]

    return batch


def test_a_scene_becomes_a_run_of_all_its_photos_that_exports_its_own_mesh(real, tmp_path):
    (row,) = rows_in(real.out)
    assert (row["name"], row["status"], int(row["photos"])) == ("room", "done", PHOTOS)
    assert len(read_mesh(row["mesh"]).faces) == int(row["triangles"]) > 1000

    config = real.out / "room" / "config.yml"
    assert quicksplat("export", "--load-config", config, "--output-dir", tmp_path) == 0
    assert (tmp_path / "mesh.ply").read_bytes() == Path(row["mesh"]).read_bytes()


def test_scenes_of_one_name_keep_their_own_folders_and_others_are_left_alone(batch):
    Path("out/hall").mkdir(parents=True)
    assert batch("a/room", "b/room", "a/../a/room", "hall") == (0, ["done"] * 3)
    folders = {row["scene"]: row["name"] for row in rows_in(Path("out"))}
    assert len(set(folders.values())) == 3
    assert not any(Path("out/hall").iterdir())

    assert batch("b/room") == (0, ["skipped", "earlier", "earlier"])
    assert {row["scene"]: row["name"] for row in rows_in(Path("out"))} == folders


def test_a_scene_is_done_again_when_its_capture_options_or_result_change(batch):
    assert batch("room") == (0, ["done"])
    assert batch("room") == (0, ["skipped"])
    os.utime("room/images/frame_00003.png", (0, 0))
    assert batch("room") == (0, ["done"])

    meta = json.loads(Path("room/transforms.json").read_text())
    meta["test_filenames"] = [meta["frames"][0]["file_path"]]
    Path("room/transforms.json").write_text(json.dumps(meta))
    assert batch("room") == (0, ["done"])
    assert int(rows_in(Path("out"))[0]["photos"]) == PHOTOS - 1
    meta["fl_x"] += 0.1
    Path("room/transforms.json").write_text(json.dumps(meta))
    assert batch("room") == (0, ["done"])

    Path("out/room/mesh.ply").unlink()
    assert batch("room") == (0, ["done"])
    assert batch("room", options=["--seed", 1], faults=[MemoryError()]) == (1, ["failed"])
    assert batch("room") == (0, ["skipped"])  # the failure left the earlier result whole


def test_failures_are_passed_by_and_explained_as_text(batch):
    faults = torch.cuda.OutOfMemoryError("CUDA out of memory"), IndexError("a bug")
    statuses = batch("=missing()", "large", "odd", "@good", faults=faults)
    assert statuses == (1, ["failed", "failed", "failed", "done"])
    missing, large, odd, good = rows_in(Path("out"))
    assert "does not exist" in missing["error"]
    assert "--camera-res-scale-factor" in large["error"]
    assert odd["error"] == "IndexError: a bug"
    assert (missing["name"], good["name"]) == ("'=missing()", "'@good")


def test_ctrl_c_stops_the_batch_and_the_same_command_goes_on(batch):
    stopped = batch("a", "b", "c", faults=[None, KeyboardInterrupt()])
    assert stopped == (130, ["done", "interrupted", "waiting"])
    assert batch("a", "b", "c") == (0, ["skipped", "done", "done"])


def test_a_scene_that_had_the_process_killed_goes_last(batch):
    class Killed(BaseException):
        pass

    with pytest.raises(Killed):
        batch("huge", "small", faults=[Killed()])
    with pytest.raises(Killed):
        batch("huge", "small", faults=[None, Killed()])
    assert [row["status"] for row in rows_in(Path("out"))] == ["waiting", "done"]
