"""The commands, end to end. Nerfstudio starts slowly, so only a few get a process of their own."""

import gzip
import importlib
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from nerfstudio.data.scene_box import OrientedBox
from PIL import Image
from plyfile import PlyData, PlyElement
from scipy.spatial.transform import Rotation

from quicksplat_ns.capture import Similarity
from quicksplat_ns.mesh import read_mesh, read_truth, score_mesh
from quicksplat_ns.rooms import generate_room, save_room

CONTROL = "--pipeline.model.priors", "none"
NO_VIEWER = "--vis", "tensorboard"
# The capture is in centimetres, on its side and far from the origin.
TRUE_TO_INPUT = Similarity.of(
    Rotation.from_euler("xz", [80, 25], degrees=True).as_matrix(), 100, np.array([4e7, 5e8, 0])
)
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def command(*words, cwd):
    words = list(map(str, words))
    options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
    return subprocess.run(words, cwd=cwd, env=ENVIRONMENT, timeout=900, **options)


def call_script(script, *words):
    """Runs one of Nerfstudio's scripts in this process."""
    with patch.object(sys, "argv", [script, *map(str, words)]):
        importlib.import_module(f"nerfstudio.scripts.{script}").entrypoint()


@pytest.fixture
def call(monkeypatch, tmp_path):
    """The same, from a folder of its own."""
    monkeypatch.chdir(tmp_path)
    return call_script


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin") / "Zoë's [red]room"
    save_room(generate_room(0, views=20, width=128, height=96, held_out=3), folder)
    truth = read_truth(folder)

    meta = json.loads((folder / "transforms.json").read_text())
    for frame in meta["frames"]:
        pose = TRUE_TO_INPUT.matrix @ frame["transform_matrix"]
        pose[:3, :3] /= TRUE_TO_INPUT.scale
        frame["transform_matrix"] = pose.tolist()
    meta["applied_transform"] = [[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0]]
    meta["ply_file_path"] = "moved.ply"
    (folder / "transforms.json").write_text(json.dumps(meta))
    table = PlyData.read(folder / "sparse_pc.ply")["vertex"]
    points = TRUE_TO_INPUT.apply(torch.tensor(np.stack([table[a] for a in "xyz"], 1)).double())
    columns = [*points.numpy().T, table["red"], table["green"], table["blue"]]
    table = np.rec.fromarrays(columns, names="x,y,z,red,green,blue")
    PlyData([PlyElement.describe(table, "vertex")]).write(folder / "moved.ply")
    return SimpleNamespace(folder=folder, truth=truth)


@pytest.fixture(scope="module")
def run(room):
    """A run with the defaults, made with relative paths."""
    before = sorted(room.folder.rglob("*"))
    result = command(
        *("ns-train", "quicksplat", "--data", room.folder.name),
        cwd=room.folder.parent,
    )
    assert result.returncode == 0, result.stderr
    assert sorted(room.folder.rglob("*")) == before
    (config,) = room.folder.parent.glob("outputs/*/quicksplat/*/config.yml")
    report = json.loads(config.with_name("report.json").read_text())
    return SimpleNamespace(config=config, report=report, printed=result.stdout)


@pytest.fixture(scope="module")
def pipeline(run):
    from nerfstudio.utils.eval_utils import eval_setup

    return eval_setup(run.config)[1]


def test_the_mesh_is_the_room_in_the_frame_and_units_of_the_input(room, run):
    mesh = read_mesh(run.config.with_name("mesh.ply")).moved(TRUE_TO_INPUT.inverse())
    assert score_mesh(mesh, *room.truth)["f_5cm"] > 0.4  # a wrong frame gives about 0


def test_the_report_describes_the_run(run):
    seconds, counts = dict(run.report["seconds"]), run.report["counts"]
    assert seconds.pop("total") == pytest.approx(sum(seconds.values()))
    assert {"stereo", "refinement", "mesh"} <= seconds.keys()
    assert (counts["photos"], counts["held_out_photos"]) == (20, 3)
    assert counts["triangles"] == len(read_mesh(run.config.with_name("mesh.ply")).faces)
    assert (run.report["priors_digest"] is None) == (run.report["settings"]["priors"] == "none")


def test_the_checkpoint_holds_the_scene_and_no_weights(run, pipeline):
    (path,) = run.config.parent.glob("nerfstudio_models/*.ckpt")
    state = torch.load(path, weights_only=True)["pipeline"]
    scene = {f"_model.scene.{name}" for name in pipeline.model.scene.state()}
    assert state.keys() == scene | {"_model.format"}
    assert all(tensor.device.type == "cpu" for tensor in state.values())


def test_the_suggested_export_works_on_a_cpu_from_any_folder(run, tmp_path, monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "CUDA_VISIBLE_DEVICES", "")  # the run used a GPU, if any
    (line,) = [line for line in run.printed.splitlines() if "ns-export" in line]
    result = command(*shlex.split(line), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    triangles = len(read_mesh(tmp_path / "exports/mesh.ply").faces)
    assert triangles == pytest.approx(run.report["counts"]["triangles"], rel=0.01)


def listening_hosts(*words, log):
    """Starts a viewer, and says which addresses its process listens on."""
    psutil = pytest.importorskip("psutil")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [*map(str, words), "--viewer.websocket-port", str(port)]
    with log.open("w") as file:
        process = psutil.Popen(words, env=ENVIRONMENT, cwd=log.parent, stdout=file, stderr=file)
    try:
        for _ in range(3000):
            assert process.poll() is None, log.read_text()
            sockets = process.net_connections()
            if hosts := {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}:
                return hosts
            time.sleep(0.1)
        pytest.fail("The viewer did not start.")
    finally:
        process.kill()
        process.wait()


def test_viewers_listen_on_loopback(run, tmp_path):
    assert re.search(r"Viewer running locally at: http://127\.0\.0\.1:\d+", run.printed)
    hosts = listening_hosts("ns-viewer", "--load-config", run.config, log=tmp_path / "log")
    assert hosts == {"127.0.0.1"}


def test_a_host_given_to_the_viewer_holds(run, call, monkeypatch):
    started = []
    monkeypatch.setattr(
        "nerfstudio.scripts.viewer.run_viewer._start_viewer",
        lambda config, *_: started.append(config.viewer.websocket_host),
    )
    call("viewer.run_viewer", "--load-config", run.config, "--viewer.websocket-host", "127.0.0.2")
    assert started == ["127.0.0.2"]


def test_outputs_match_the_truth_in_held_out_views(room, pipeline):
    camera = pipeline.datamanager.eval_dataset.cameras[1:2]
    outputs = {k: v.cpu() for k, v in pipeline.model.get_outputs_for_camera(camera).items()}
    assert outputs.keys() == {"rgb", "depth", "normals", "accumulation"}
    solid = outputs["accumulation"][..., 0] > 0.9
    assert solid.float().mean() > 0.5

    true_to_parser = pipeline.datamanager.input_to_parser @ TRUE_TO_INPUT
    truth = room.truth[0][1:2].moved(true_to_parser)
    assert (outputs["depth"][..., 0] / truth.depth[0] - 1)[solid].abs().median() < 0.03
    down, across = torch.gradient(truth.cameras.unproject(truth.depth)[0], dim=(0, 1))
    facing = torch.cosine_similarity(2 * outputs["normals"] - 1, down.cross(across, dim=-1), dim=-1)
    assert facing[solid].median() > 0.85

    elsewhere = OrientedBox.from_params((50.0, 0.0, 0.0), (0.0, 0.0, 0.0), (1.0, 1.0, 1.0))
    assert not pipeline.model.get_outputs_for_camera(camera, elsewhere)["accumulation"].any()


def test_ns_eval_and_ns_render(run, call, tmp_path):
    call("eval", "--load-config", run.config)
    results = json.loads((tmp_path / "output.json").read_text())["results"]
    assert results["psnr"] > 15
    assert 0.4 < results["ssim"] < 1

    names = "--rendered-output-names", "rgba", "normals", "raw-depth", "--image-format", "png"
    call("render", "dataset", "--load-config", run.config, *names)
    assert Image.open(tmp_path / "renders/test/rgba/held_out_00001.png").mode == "RGBA"
    with gzip.open(tmp_path / "renders/test/raw-depth/held_out_00001.npy.gz") as file:
        assert 50 < np.median(np.load(file)) < 500  # in the input's centimetres


def test_the_stock_exporter_writes_our_disks_as_flat_splats(run, pipeline, call, tmp_path):
    call("exporter", "gaussian-splat", "--load-config", run.config, "--output-dir", tmp_path)
    table = PlyData.read(tmp_path / "splat.ply")["vertex"]

    def columns(*names):
        return torch.tensor(np.stack([table[name] for name in names], axis=1))

    scene = pipeline.model.scene.to("cpu")
    disks = scene.disks[scene.disks.opacities.logit() >= -5.5373]  # the exporter's own limit
    to_parser = pipeline.datamanager.input_to_parser @ scene.input_to_world.inverse()
    torch.testing.assert_close(columns("x", "y", "z"), to_parser.apply(disks.positions))
    axes = Rotation.from_quat(columns("rot_1", "rot_2", "rot_3", "rot_0")).as_matrix()
    np.testing.assert_allclose(axes[:, :, 2], to_parser.turn(disks.normals), atol=1e-5)
    scales = columns("scale_0", "scale_1", "scale_2").exp() / to_parser.scale
    torch.testing.assert_close(scales[:, :2], disks.scales)
    assert (scales[:, 2] < 0.1 * disks.scales.amin(1)).all()
    colours = 0.5 + columns("f_dc_0", "f_dc_1", "f_dc_2") / (2 * np.sqrt(np.pi))
    torch.testing.assert_close(colours, disks.colours.clamp(0, 1))


def test_options_of_the_model_and_of_a_named_parser_hold(room, call, tmp_path):
    call(
        *("train", "quicksplat-fast", *NO_VIEWER, *CONTROL),
        *("--pipeline.model.metres-per-unit", 0.01),
        *("nerfstudio-data", "--data", room.folder, "--scale-factor", 2),
    )
    (path,) = tmp_path.glob("outputs/*/quicksplat-fast/*/report.json")
    report = json.loads(path.read_text())
    assert "refinement" not in report["seconds"]
    assert report["counts"]["points"] > 0
    assert Similarity(np.array(report["frames"]["input_to_working"])).scale == pytest.approx(0.01)


def test_a_missing_folder_gives_one_message(tmp_path):
    result = command("ns-train", "quicksplat", "--data", "[bold]nowhere", cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"Error: {tmp_path}/[bold]nowhere does not")
    assert "Traceback" not in result.stdout + result.stderr
    assert not list(tmp_path.rglob("mesh.ply"))


def cut_a_photo_short(folder):
    path = folder / "images/frame_00007.png"
    path.write_bytes(path.read_bytes()[:1000])


def drop_the_points(folder):
    meta = json.loads((folder / "transforms.json").read_text())
    del meta["ply_file_path"]
    (folder / "transforms.json").write_text(json.dumps(meta))


def blank_out(folder):
    drop_the_points(folder)
    for path in (folder / "images").iterdir():
        Image.new("RGB", (128, 96), "grey").save(path)


@pytest.mark.parametrize(
    ("damage", "method", "message"),
    [
        (cut_a_photo_short, "quicksplat", "Cannot read .*frame_00007.png"),
        (blank_out, "quicksplat", "No views agree"),
        (drop_the_points, "quicksplat-paper", "no surface"),
    ],
)
def test_a_failed_run_gives_one_message_and_no_mesh(room, call, tmp_path, damage, method, message):
    damage(shutil.copytree(room.folder, tmp_path / "room"))
    with pytest.raises(SystemExit, match=f"^Error: .*{message}"):
        call("train", method, "--data", "room", *NO_VIEWER)
    assert not list(tmp_path.rglob("mesh.ply"))


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--machine.num-devices", 2, "num-devices"),
        ("--pipeline.model.metres-per-unit", 0, "metres-per-unit"),
        ("--pipeline.model.priors", "absent.safetensors", "absent.safetensors"),
        ("--load-dir", "earlier", "no checkpoint in earlier"),
    ],
)
def test_an_option_that_cannot_work_is_refused(room, call, option, value, message):
    with pytest.raises(SystemExit, match=f"^Error: .*{message}"):
        call("train", "quicksplat", "--data", room.folder, *NO_VIEWER, option, value)


def test_discovery_loads_nothing_heavy_and_the_presets_differ_as_documented(tmp_path):
    script = """
import json, sys
import method_configs.quicksplat as methods
models = [getattr(methods, "QUICKSPLAT" + name).config.pipeline.model for name in ("", "_FAST", "_PAPER")]
print(json.dumps([[(m.correct_poses, m.stereo, m.refinement) for m in models], list(sys.modules)]))
"""  # noqa: E501
    presets, modules = json.loads(command(sys.executable, "-c", script, cwd=tmp_path).stdout)
    assert presets == [[True, True, "anchored"], [True, True, "none"], [False, False, "published"]]
    heavy = {"numba", "quicksplat_ns.capture", "quicksplat_ns.plugin.model", "safetensors"}
    assert not heavy & set(modules)
