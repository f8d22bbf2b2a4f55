"""The commands, end to end. Nerfstudio starts slowly, so only a few get a process of their own."""

import gc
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
from pytorch_msssim import SSIM
from scipy.spatial.transform import Rotation
from torchmetrics.image import PeakSignalNoiseRatio
from torchvision.models import alexnet

from quicksplat_ns.capture import Similarity
from quicksplat_ns.mesh import read_mesh, read_truth, score_mesh
from quicksplat_ns.readers.keyframes import subset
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
    assert "GradScaler" not in result.stderr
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
    port = re.search(r"Viewer: http://127\.0\.0\.1:(\d+)", run.printed)[1]
    assert f"ssh -L {port}:127.0.0.1:{port}" in run.printed
    assert f"-p 127.0.0.1:{port}:{port}" in run.printed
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
    assert outputs.keys() == {"rgb", "depth", "normals", "accumulation", "support"}
    solid = outputs["accumulation"][..., 0] > 0.9
    assert solid.float().mean() > 0.5

    true_to_parser = pipeline.datamanager.input_to_parser @ TRUE_TO_INPUT
    truth = room.truth[0][1:2].moved(true_to_parser)
    assert (outputs["depth"][..., 0] / truth.depth[0] - 1)[solid].abs().median() < 0.03
    down, across = torch.gradient(truth.cameras.unproject(truth.depth)[0], dim=(0, 1))
    facing = torch.cosine_similarity(2 * outputs["normals"] - 1, down.cross(across, dim=-1), dim=-1)
    assert facing[solid].median() > 0.85

    red, _, blue = outputs["support"][solid].T
    assert (red > blue + 0.3).any()  # what no photo measured
    assert (blue > 0.5).any()

    elsewhere = OrientedBox.from_params((50.0, 0.0, 0.0), (0.0, 0.0, 0.0), (1.0, 1.0, 1.0))
    assert not pipeline.model.get_outputs_for_camera(camera, elsewhere)["accumulation"].any()


def test_ns_eval_and_ns_render(run, call, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    call("eval", "--load-config", run.config)
    results = json.loads((tmp_path / "output.json").read_text())["results"]
    assert results["psnr"] > 15
    assert 0.4 < results["ssim"] < 1
    assert "lpips" not in results
    assert "LPIPS is left out" in capsys.readouterr().out

    names = "--rendered-output-names", "rgba", "normals", "raw-depth", "--image-format", "png"
    call("render", "dataset", "--load-config", run.config, *names)
    assert Image.open(tmp_path / "renders/test/rgba/held_out_00001.png").mode == "RGBA"
    with gzip.open(tmp_path / "renders/test/raw-depth/held_out_00001.npy.gz") as file:
        assert 50 < np.median(np.load(file)) < 500  # in the input's centimetres


def test_scores_are_splatfactos_with_lpips_where_its_weights_are(pipeline, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    weights = alexnet().state_dict()  # random, and the unused classifier's take no room
    weights |= {k: torch.zeros(()).expand_as(v) for k, v in weights.items() if "classifier" in k}
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(weights, tmp_path / "hub/checkpoints/alexnet-owt-7be5be79.pth")
    dataset = pipeline.datamanager.eval_dataset
    one = type(dataset)(subset(dataset._dataparser_outputs, [0]))
    monkeypatch.setattr(pipeline.datamanager, "eval_dataset", one)
    ours = pipeline.get_average_eval_image_metrics(get_std=True)

    rendered = pipeline.model.get_outputs_for_camera(one.cameras[:1])["rgb"].cpu()
    planes = [image.permute(2, 0, 1)[None] for image in (one[0]["image"], rendered)]
    assert ours["psnr"] == pytest.approx(float(PeakSignalNoiseRatio(1.0)(*planes)), abs=1e-3)
    assert ours["ssim"] == pytest.approx(float(SSIM(data_range=1.0)(*planes)), abs=1e-4)
    assert 0 < ours["lpips"] < 1
    assert ours["psnr_std"] == ours["lpips_std"] == 0  # of one photo


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ns-render needs ffmpeg")
def test_ns_render_follows_paths(run, pipeline, call, tmp_path):
    call("render", "interpolate", "--load-config", run.config, "--interpolation-steps", 2)
    assert (tmp_path / "renders/output.mp4").stat().st_size > 1000

    pose = torch.eye(4)
    pose[:3] = pipeline.datamanager.eval_dataset.cameras.camera_to_worlds[0]
    path = {"render_width": 64, "render_height": 48, "seconds": 1}
    path["camera_path"] = [{"camera_to_world": pose.flatten().tolist(), "fov": 60}]
    (tmp_path / "camera_path.json").write_text(json.dumps(path))
    call("render", "camera-path", "--load-config", run.config, "--output-format", "images")
    assert Image.open(tmp_path / "renders/output/00000.jpg").entropy() > 5

    (tmp_path / "camera_path.json").write_text(json.dumps(path | {"camera_type": "fisheye"}))
    with pytest.raises(SystemExit, match=r"^Error: .*pinhole cameras only"):
        call("render", "camera-path", "--load-config", run.config)


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        *(
            (f"exporter {name} --output-dir exports", "ns-export quicksplat-mesh")
            for name in ("tsdf", "poisson", "pointcloud", "marching-cubes")
        ),
        ("render spiral", "ns-render interpolate"),
        ("render interpolate --render-nearest-camera True", "ns-render dataset"),
        ("render camera-path", "Render tab"),
    ],
)
def test_a_stock_command_that_cannot_serve_us_says_what_to_use(run, call, words, advice):
    with pytest.raises(SystemExit, match=f"^Error: .*{advice}"):
        call(*words.split(), "--load-config", run.config)


def test_exported_cameras_are_the_corrected_ones(run, pipeline, call, tmp_path):
    call("exporter", "cameras", "--load-config", run.config, "--output-dir", tmp_path)
    frames = json.loads((tmp_path / "transforms_train.json").read_text())
    poses = torch.tensor([frame["transform"] for frame in frames])
    corrected = pipeline.model.scene.cameras.to("cpu").moved(pipeline.model.to_parser)
    torch.testing.assert_close(poses[:, :, 3], corrected.centres, atol=1e-5, rtol=0)
    given = pipeline.datamanager.train_dataset.cameras.camera_to_worlds
    assert 1e-4 < (poses - given).abs().max() < 0.1
    assert len(json.loads((tmp_path / "transforms_eval.json").read_text())) == 3


def test_the_stock_exporter_writes_our_disks_as_flat_splats(run, pipeline, call, tmp_path):
    call("exporter", "gaussian-splat", "--load-config", run.config, "--output-dir", tmp_path)
    ply = PlyData.read(tmp_path / "splat.ply")
    table = ply["vertex"]
    # The layout of 3D Gaussian Splatting, with harmonics of degree 0.
    names = "x y z nx ny nz f_dc_0 f_dc_1 f_dc_2 opacity scale_0 scale_1 scale_2"
    names += " rot_0 rot_1 rot_2 rot_3"
    assert table.data.dtype == np.dtype([(name, "<f4") for name in names.split()])
    assert not ply.text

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
    assert gc.get_freeze_count() > 0  # the imports' objects
    assert report["counts"]["points"] > 0
    assert Similarity(np.array(report["frames"]["input_to_working"])).scale == pytest.approx(0.01)


def test_a_missing_folder_gives_one_message(tmp_path):
    result = command("ns-train", "quicksplat", "--data", "[bold]nowhere", cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"Error: {tmp_path}/[bold]nowhere does not")
    assert "Traceback" not in result.stdout + result.stderr
    assert not list(tmp_path.iterdir())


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
def test_a_failed_run_gives_one_message_and_no_folder(
    room, call, tmp_path, damage, method, message
):
    damage(shutil.copytree(room.folder, tmp_path / "room"))
    with pytest.raises(SystemExit, match=f"^Error: .*{message}"):
        call("train", method, "--data", "room", *NO_VIEWER)
    assert not (tmp_path / "outputs").exists()


def test_a_failed_run_leaves_a_folder_that_was_there_before(call, tmp_path):
    notes = tmp_path / "outputs/absent/quicksplat/mine/notes.txt"
    notes.parent.mkdir(parents=True)
    notes.touch()
    for timestamp in ("mine", "new"):
        with pytest.raises(SystemExit, match=r"^Error: "):
            call("train", "quicksplat", "--data", "absent", "--timestamp", timestamp, *NO_VIEWER)
    assert list(notes.parents[1].iterdir()) == [notes.parent]
    assert notes.exists()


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


DISCOVERY = """
import gc, importlib, json, sys, warnings
import tyro, yaml
from nerfstudio.plugins import registry

found, registry.entry_points = registry.entry_points, lambda group: found(group="none")
from nerfstudio.configs import method_configs as stock

def state():
    names = {
        (name, key): id(value) for name, module in list(sys.modules.items())
        if name.split(".")[0] in ("nerfstudio", "viser") and module not in (stock, registry)
        for key, value in vars(module).items() if key != "__warningregistry__"
    }
    parsed = {
        name: yaml.dump(tyro.cli(stock.AnnotatedBaseConfigUnion, args=[name, "--data", "room"]))
        for name in stock.method_configs
    }
    return names, parsed, list(warnings.filters), gc.get_freeze_count()

listed, before = set(stock.all_methods), state()
registry.entry_points = found
sys.modules["nerfstudio.configs.external_methods"].external_methods.clear()  # slow to list again
importlib.reload(stock)
assert before == state()
added = sorted(set(stock.all_methods) - listed)
models = [stock.all_methods[name].pipeline.model for name in added]
presets = {n: (m.correct_poses, m.stereo, m.refinement) for n, m in zip(added, models)}
print(json.dumps([presets, sorted(before[1]), list(sys.modules)]))
"""


def test_discovery_adds_our_presets_changes_no_stock_method_and_loads_nothing_heavy(tmp_path):
    result = command(sys.executable, "-c", DISCOVERY, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    presets, stock, modules = json.loads(result.stdout)
    assert presets == {
        "quicksplat": [True, True, "anchored"],
        "quicksplat-fast": [True, True, "none"],
        "quicksplat-paper": [False, False, "published"],
    }
    assert {"nerfacto", "splatfacto"} < set(stock)
    heavy = {"numba", "quicksplat_ns.capture", "quicksplat_ns.plugin.model", "safetensors"}
    assert not heavy & set(modules)
