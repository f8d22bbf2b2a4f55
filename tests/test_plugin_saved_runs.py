"""Nothing is lost: runs that stop, go on, move, meet a full disk or are damaged."""

import errno
import importlib
import json
import os
import re
import shlex
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from nerfstudio.scripts.train import main as ns_train
from nerfstudio.utils.eval_utils import eval_setup
from PIL import Image

from method_configs.quicksplat import QUICKSPLAT
from quicksplat_ns import Settings, load_capture, reconstruct, refine
from quicksplat_ns.evidence.facts import VOXEL
from quicksplat_ns.mesh import read_mesh, read_truth, score_mesh
from quicksplat_ns.plugin.checkpoints import find_checkpoint, read_checkpoint
from quicksplat_ns.plugin.export import ExportMesh
from quicksplat_ns.rooms import generate_room, save_room
from tests.test_plugin import CONTROL, NO_VIEWER, call_script

RESULTS = {"mesh.ply", "coverage.png", "report.json"}
PHOTOS = [f"frame_{index:05}.png" for index in range(14)]


@pytest.fixture(scope="module", autouse=True)
def short_refinement():
    with pytest.MonkeyPatch.context() as patch:
        schedule = replace(refine.anchored.SCHEDULE, steps=refine.REPORTS, views=1)
        patch.setattr(refine.anchored, "SCHEDULE", schedule)
        yield


def train(data, output, scale=1.0, refinement="anchored", priors="none", **options):
    """`ns-train quicksplat` on the CPU, past the parsing of its options. Gives the run's folder."""
    preset = QUICKSPLAT.config
    pipeline = replace(
        preset.pipeline,
        model=replace(preset.pipeline.model, priors=priors, refinement=refinement),
        datamanager=replace(preset.pipeline.datamanager, camera_res_scale_factor=scale),
    )
    options |= {"data": data, "output_dir": output, "timestamp": "run", "vis": "tensorboard"}
    machine = replace(preset.machine, device_type="cpu")
    ns_train(replace(preset, pipeline=pipeline, machine=machine, **options))
    return run_in(output)


def run_in(output):
    (config,) = output.rglob("config.yml")
    return config.parent


def names(folder):
    return {path.name for path in folder.rglob("*") if path.is_file()}


def export(run, folder):
    ExportMesh(run / "config.yml", folder).main()
    return folder / "mesh.ply"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with a capture and a finished run."""
    folder = tmp_path_factory.mktemp("saved") / "Zoë's project"
    room = generate_room(0, views=14, width=96, height=72, held_out=3, path="scan")
    save_room(room, folder / "room")
    train(folder / "room", folder / "outputs")
    return folder


@pytest.fixture
def run(project, tmp_path):
    """A copy of the run, alone and under another name."""
    return shutil.copytree(run_in(project / "outputs"), tmp_path / "elsewhere")


def stop_refinement(monkeypatch, stop):
    """Calls `stop` in the middle of the refinement."""
    steps, step = iter(range(refine.REPORTS)), torch.optim.Adam.step

    def counted(*args):
        return stop() if next(steps) == 5 else step(*args)

    monkeypatch.setattr(torch.optim.Adam, "step", counted)


def test_one_seed_gives_one_result_and_progress_is_even(project, run, tmp_path, capsys):
    torch.manual_seed(1)
    again = train(project / "room", tmp_path / "again")
    for name in ("mesh.ply", "coverage.png"):
        assert (again / name).read_bytes() == (run / name).read_bytes()
    assert find_checkpoint(again).read_bytes() == find_checkpoint(run).read_bytes()

    done = torch.tensor([int(x) for x in re.findall(r"(\d+)% +[\d.]+ s ", capsys.readouterr().out)])
    assert done[-1] == 100
    assert done.diff().max() - done.diff().min() <= 1


def press_ctrl_c():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    signal.raise_signal(signal.SIGINT)


def test_ctrl_c_saves_the_scene_and_load_dir_goes_on(project, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        stop_refinement(patch, press_ctrl_c)
        with pytest.raises(SystemExit, match="130"):
            train(project / "room", tmp_path / "stopped")
    stopped = run_in(tmp_path / "stopped")
    assert not names(stopped) & RESULTS
    before, step, _ = read_checkpoint(find_checkpoint(stopped))

    (line,) = [line for line in capsys.readouterr().out.splitlines() if "--load-dir" in line]
    monkeypatch.setattr("quicksplat_ns.stereo.correct_poses", None)  # it must not start afresh
    options = "--data", project / "room", "--output-dir", tmp_path / "on", *NO_VIEWER, *CONTROL
    call_script("train", "quicksplat", *shlex.split(line), *options)
    run = run_in(tmp_path / "on")
    after, later, _ = read_checkpoint(find_checkpoint(run))
    assert later > step
    assert 0 < (after.disks.positions - before.disks.positions).norm(dim=1).median() < VOXEL
    torch.testing.assert_close(after.cameras.centres, before.cameras.centres, rtol=0, atol=1e-4)
    assert 0.85 < after.support.mean() / before.support.mean() < 1.15
    truth = read_truth(project / "room")
    whole = run_in(project / "outputs")
    resumed, direct = (score_mesh(read_mesh(r / "mesh.ply"), *truth) for r in (run, whole))
    assert resumed["f_5cm"] > direct["f_5cm"] - 0.03 > 0.3


def test_going_on_with_the_priors_keeps_the_disks_and_refines_gently(
    project, run, tmp_path, monkeypatch
):
    monkeypatch.setattr(refine.anchored, "GENTLE", replace(refine.anchored.SCHEDULE, position=0.0))
    again = train(project / "room", tmp_path / "on", priors="shipped", load_dir=run)
    before, after = (read_checkpoint(find_checkpoint(each)).scene for each in (run, again))
    assert after.disks.positions.equal(before.disks.positions)
    assert not after.disks.colours.equal(before.disks.colours)
    assert json.loads((again / "report.json").read_bytes())["priors_digest"]


def test_ctrl_c_in_a_kernel_before_any_surface_exits_plainly(project, tmp_path, monkeypatch):
    def interrupt(*_):
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt as error:
            raise SystemError("returned a result with an exception set") from error  # as numba's

    monkeypatch.setattr("quicksplat_ns.stereo.typical_depth", interrupt)
    with pytest.raises(SystemExit, match="130"):
        train(project / "room", tmp_path)
    assert not list(tmp_path.rglob("*.ckpt"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda meta: meta["train_filenames"].pop(), "it used frame_00013.png"),
        (lambda meta: [turn_round(frame) for frame in meta["frames"]], "stood elsewhere"),
    ],
)
def test_a_run_does_not_go_on_with_another_capture(project, run, tmp_path, change, message):
    path = shutil.copytree(project / "room", tmp_path / "other") / "transforms.json"
    meta = json.loads(path.read_text())
    change(meta)
    path.write_text(json.dumps(meta))
    with pytest.raises(SystemExit, match=f"^Error: .*not made from this capture.*{message}"):
        train(path, tmp_path / "outputs", load_dir=run)


def turn_round(frame):
    pose = torch.tensor(frame["transform_matrix"])
    frame["transform_matrix"] = (torch.tensor([-1, -1, 1, 1])[:, None] * pose).tolist()


def test_a_moved_run_exports_its_own_mesh_without_measuring(project, run, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("quicksplat_ns.stereo.estimate_depth", None)
    (run / "nerfstudio_models/.DS_Store").touch()
    monkeypatch.chdir(run / "nerfstudio_models")
    assert export(Path(".."), tmp_path).read_bytes() == (run / "mesh.ply").read_bytes()
    assert eval_setup(run / "config.yml")[2].parent.parent == run


def test_every_command_says_why_it_leaves_a_gpu_alone(project, run, tmp_path, old_card, caplog):
    options = "--data", project / "room", "--output-dir", tmp_path / "new", *NO_VIEWER, *CONTROL
    call_script("train", "quicksplat-fast", "--load-dir", run, *options)
    assert json.loads((run_in(tmp_path / "new") / "report.json").read_text())["device"] == "cpu"
    assert eval_setup(run / "config.yml")[1].device.type == "cpu"  # as the viewer opens it
    assert export(run, tmp_path).read_bytes() == (run / "mesh.ply").read_bytes()
    assert reconstruct(load_capture(project / "room"), Settings("none", refinement="none")).mesh
    assert sum("Tesla T4 is sm_75" in message for message in caplog.messages) == 1


def test_a_run_follows_its_capture(project, tmp_path):
    moved = project.rename(tmp_path / "moved")
    try:
        run = run_in(moved / "outputs")
        assert eval_setup(run / "config.yml")[0].data == moved / "room"

        config = shutil.copytree(run, tmp_path / "alone") / "config.yml"
        with pytest.raises(SystemExit, match=r"no longer at .*project/room.*alone/config\.yml"):
            eval_setup(config)
        config.write_text(re.sub(r".*project/room.*", f"- {moved}/room", config.read_text()))
        assert eval_setup(config)[0].data == moved / "room"
    finally:
        moved.rename(project)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-1000])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def edited(edit):
    def damage(path):
        saved = torch.load(path, weights_only=True)
        edit(saved["pipeline"])
        torch.save(saved, path)

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (cut_short, "is damaged"),
        (flip_a_bit, "is damaged"),
        (edited(lambda state: state.pop("_model.scene.scales")), "is damaged"),
        (edited(lambda state: state["_model.format"].fill_(99)), "is a checkpoint of format 99"),
    ],
)
def test_a_bad_checkpoint_is_refused_by_name(project, run, tmp_path, damage, message):
    path = find_checkpoint(run)
    damage(path)
    refusal = f"^Error: {re.escape(str(path))} {message}"
    with pytest.raises(SystemExit, match=refusal):
        eval_setup(run / "config.yml")
    with pytest.raises(SystemExit, match=refusal):
        train(project / "room", tmp_path / "outputs", load_dir=path.parent)


def test_a_run_keeps_its_photos_when_others_would_be_chosen(project, run, tmp_path, monkeypatch):
    monkeypatch.setattr("quicksplat_ns.readers.datamanager.keyframes", lambda _: [0, 5, 9])
    assert eval_setup(run / "config.yml")[1].datamanager.photo_names == PHOTOS

    again = train(project / "room", tmp_path / "again", refinement="none", load_dir=run)
    assert read_checkpoint(find_checkpoint(again)).photos == PHOTOS


def test_a_checkpoint_of_format_1_opens_and_goes_on_as_format_2(project, run, tmp_path):
    saved = torch.load(find_checkpoint(run), weights_only=True)
    del saved["photos"]
    saved["pipeline"]["_model.format"].fill_(1)
    torch.save(saved, find_checkpoint(run))
    assert eval_setup(run / "config.yml")[1].datamanager.photo_names == PHOTOS

    again = train(project / "room", tmp_path / "again", refinement="none", load_dir=run)
    assert read_checkpoint(find_checkpoint(again)).photos == PHOTOS


def test_the_format_is_as_released(run):
    """Saved runs hold these. To change them, raise the format and keep reading this one."""
    saved = torch.load(find_checkpoint(run), weights_only=True)
    assert saved["photos"] == PHOTOS
    state = saved["pipeline"]
    assert state.pop("_model.format") == 2
    assert {key.removeprefix("_model.scene.") for key in state} == {
        *("positions", "rotations", "scales", "opacities", "colours", "support", "voxels"),
        *("world_to_camera", "intrinsics", "image_size", "exposures", "input_to_world"),
    }
    assert all(x.untyped_storage().nbytes() == x.nbytes for x in state.values())
    ours = set(re.findall(r"quicksplat_ns\.[\w.]+", (run / "config.yml").read_text()))
    kinds = "Trainer", "Pipeline", "DataManager", "Model"
    assert ours == {f"quicksplat_ns.plugin.configs.QuickSplat{kind}Config" for kind in kinds}


@pytest.mark.parametrize("name", ["config.yml", ".ckpt", "mesh.ply", "report.json"])
def test_a_full_disk_leaves_no_part_of_a_file(project, run, tmp_path, monkeypatch, name):
    output = tmp_path / "outputs"

    def fsync(_):
        if list(output.rglob(f"*{name}*")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    scene, mesh = read_checkpoint(find_checkpoint(run))[0], read_mesh(run / "mesh.ply")
    monkeypatch.setattr(os, "fsync", fsync)
    module = importlib.import_module("quicksplat_ns.reconstruct")
    monkeypatch.setattr(module, "_stages", lambda *_: [("mesh", scene, mesh)])
    with pytest.raises(SystemExit, match=f"^Error: Cannot write .*{name}: No space"):
        train(project / "room", output)
    assert not list(output.rglob(f"*{name}*"))


def test_out_of_memory_names_a_value_that_shrinks_the_photos(project, tmp_path, monkeypatch):
    pixels = []

    def run_out(views, _):
        pixels.append(views.photos.numel())
        raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    monkeypatch.setattr("quicksplat_ns.stereo.typical_depth", run_out)
    monkeypatch.setattr("quicksplat_ns.readers.lens.WORKING_PIXELS", 48 * 36)  # as large photos are
    with pytest.raises(SystemExit, match=r"^Error: The GPU ran out of memory") as refusal:
        train(project / "room", tmp_path)
    factor = re.search(r"camera-res-scale-factor ([\d.]+),", str(refusal.value))[1]
    with pytest.raises(SystemExit, match="out of memory"):
        train(project / "room", tmp_path, scale=float(factor))
    assert pixels[1] < pixels[0] / 2


def test_a_run_leaves_a_picture_of_its_coverage(run):
    assert names(run) >= RESULTS
    with Image.open(run / "coverage.png") as picture:
        assert picture.entropy() > 2
    share = read_mesh(run / "mesh.ply").measured_share
    assert json.loads((run / "report.json").read_text())["measured_share"] == share > 0.25
