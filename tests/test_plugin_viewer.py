"""The viewer, in Chromium beside a run, and that run of few photos in the stock commands."""

import json
import re
import shlex
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import viser
from nerfstudio.utils.eval_utils import eval_setup
from nerfstudio.viewer_legacy.server.viewer_utils import IOChangeException, SetTrace
from websockets.sync.client import connect

from quicksplat_ns import refine
from quicksplat_ns.cli.main import main as quicksplat
from quicksplat_ns.evidence.facts import VOXEL
from quicksplat_ns.mesh import cast_depth, read_mesh
from quicksplat_ns.plugin import model, patches
from quicksplat_ns.plugin.splats import no_disks
from quicksplat_ns.plugin.trainer import QuickSplatTrainer
from quicksplat_ns.plugin.viewer.framing import ceiling_cut
from quicksplat_ns.plugin.viewer.shapes import cubes
from quicksplat_ns.readers.cameras import from_nerfstudio
from quicksplat_ns.sparse import Voxels
from tests import readers_room
from tests.browser import chromium
from tests.test_plugin import CONTROL, NO_VIEWER, call_script

CENTIMETRES = 100
AWKWARD = "Zoë's {1+1} <b>`![x](y)"  # a folder's name, which the page must show as it is
STEPS = 4


def train(room, output, *options):
    with pytest.MonkeyPatch.context() as patch:
        short = replace(refine.anchored.SCHEDULE, steps=STEPS, views=1)
        patch.setattr(refine.anchored, "SCHEDULE", short)
        options += "--data", room, "--output-dir", output, "--machine.device-type", "cpu"
        call_script("train", "quicksplat", *CONTROL, *options)


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    folder = readers_room.saved(tmp_path_factory.mktemp("viewer") / "room")
    positions, colours = readers_room.points()
    readers_room.write_ply(folder / "sparse_pc.ply", CENTIMETRES * positions, colours)
    with readers_room.edited(folder) as meta:
        for frame in meta["frames"]:
            for row in frame["transform_matrix"][:3]:
                row[3] *= CENTIMETRES
    return folder


@pytest.fixture(scope="module")
def unwatched(room):
    """The config of a run with no viewer."""
    train(room, room.parent / "unwatched", *NO_VIEWER)
    return next(room.parent.glob("unwatched/*/*/*/config.yml"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def eventually(get, holds=bool):
    for _ in range(200):
        if holds(value := get()):
            return value
        time.sleep(0.5)
    pytest.fail("It did not come to pass.")


def filled(picture):
    """The share of it that is not the background, but for the axes in its corner."""
    return (np.abs(picture[:-70] - (38, 42, 55)).max(axis=-1) > 12).mean()


@pytest.fixture(scope="module")
def watched(room):
    """A run that was dragged about in a page from start to end, and is still open in it."""
    port, trainers, drawn, close = free_port(), [], [], threading.Event()
    options = "--viewer.websocket-port", port, "--viewer.quit-on-train-completion", False
    options += "--start-paused", True, "--viewer.max-num-display-images", 0

    def stay_open(trainer):
        trainers.append(trainer)
        close.wait()

    def draw(disks, *others, draw=model.draw):
        drawn.append(disks)
        return draw(disks, *others)

    def listening():
        assert not running.done(), running.result()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with chromium() as visit, pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setattr(QuickSplatTrainer, "_train_complete_viewer", stay_open)
        patch.setattr(model, "draw", draw)
        running = pool.submit(train, room, room.parent / AWKWARD, *options)
        try:
            eventually(listening)
            view = visit(port)
            view.wait_for("Resolution: 512")
            eventually(view.picture, lambda picture: filled(picture) < 0.02)
            view.press("Resume Training")
            while not trainers:
                assert not running.done(), running.result()
                view.shake()
            (trainer,) = trainers
            yield SimpleNamespace(
                view=view, trainer=trainer, drawn=list(drawn), run=trainer.base_dir
            )
        finally:
            close.set()
            patch.setattr(QuickSplatTrainer, "training_state", property(_stop), raising=False)
        running.result()
        trainer.viewer_state.viser_server.stop()


def _stop(_):
    """Ends a run that a failure has left paused."""
    raise SystemExit


def test_the_room_appears_step_by_step_and_moving_the_camera_changes_nothing(watched, unwatched):
    eventually(watched.view.picture, lambda picture: filled(picture) > 0.1)
    assert len({id(disks) for disks in watched.drawn if len(disks)}) > 1
    assert (watched.run / "mesh.ply").read_bytes() == unwatched.with_name("mesh.ply").read_bytes()


def test_each_output_and_shape_gives_a_picture_of_its_own(watched):
    view, seen = watched.view, [watched.view.picture()]

    def is_new(picture):
        return all((np.abs(picture - other).max(axis=-1) > 24).mean() > 0.02 for other in seen)

    for output in ("depth", "normals", "accumulation", "support"):
        view.choose("Output type", output)
        seen.append(eventually(view.picture, is_new))
    view.choose("Output type", "rgb")
    view.choose("Show", "input points")
    eventually(view.picture, lambda picture: 0 < filled(picture) < 0.1)
    for shape in ("voxels", "mesh"):
        view.choose("Show", shape)
        seen.append(eventually(view.picture, lambda found: is_new(found) and filled(found) > 0.1))
    view.choose("Show", "disks")


def test_the_ruler_reads_in_the_units_of_the_input_and_its_command_gives_metres(
    watched, tmp_path, monkeypatch
):
    view, pipeline, side = watched.view, watched.trainer.pipeline, 100
    camera = from_nerfstudio(pipeline.page.get_camera(side, None))
    camera = camera.moved(pipeline.datamanager.input_to_parser.inverse())
    mesh = read_mesh(watched.run / "mesh.ply")
    depth = cast_depth(mesh, camera)
    solid = torch.nn.functional.max_pool2d(1.0 * (depth == 0), 7, 1, 3)[0] == 0
    pixels = (solid[20:80].nonzero() + torch.tensor([20, 0]))[[0, -1]].tolist()
    for end, (row, column) in zip(("start", "end"), pixels, strict=True):
        view.place(end, (column + 0.5) / camera.width, (row + 0.5) / side)
    length = float(re.search(r"Length: (\S+) in", view.wait_for("Length:"))[1])
    ends = [camera.unproject(depth)[0, row, column] for row, column in pixels]
    assert length == pytest.approx(float(torch.dist(*ends)), rel=0.05)

    view.page.get_by_label("In metres").fill(f"{length / CENTIMETRES:.3f}")
    words = shlex.split(view.wait_for("--frame level"))
    assert words[:4] == [
        *("ns-export", "quicksplat-mesh", "--load-config", str(watched.run / "config.yml"))
    ]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["quicksplat", "export", *words[2:]])
    quicksplat()
    level = read_mesh(tmp_path / "exports/mesh.ply")
    areas = [each.area_vectors().norm(dim=1).sum() for each in (mesh, level)]
    assert areas[0] / areas[1] == pytest.approx(CENTIMETRES**2, rel=0.02)
    view.press("Clear")


def test_the_ceiling_and_the_crop_box_cut_and_the_mesh_is_saved(watched, monkeypatch):
    view, pipeline = watched.view, watched.trainer.pipeline
    whole, scene = read_mesh(watched.run / "mesh.ply"), pipeline.model.scene
    height = float(scene.disks.positions[:, 2].median())  # these photos show no ceiling
    monkeypatch.setattr("quicksplat_ns.plugin.viewer.page.ceiling_cut", lambda _: height)
    view.press("Look from above")
    view.choose("Show", "mesh")
    shapes = pipeline.page.shapes
    shown = eventually(lambda: shapes.surface, lambda it: it and len(it.faces) < len(whole.faces))
    assert height - 0.05 < shown.vertices[:, 2].max() < height
    view.choose("Show", "disks")
    eventually(lambda: shapes.surface is None)
    assert torch.allclose(view.saved_mesh().vertices, whole.vertices, atol=1e-3)

    uncropped = filled(eventually(view.picture, lambda picture: filled(picture) > 0.02))
    view.page.get_by_label("Enable").last.dispatch_event("click")
    view.fill_vector("Crop scale", (0.5, 64, 64))
    view.wait_for("--obb_scale 0.5000000000 64.0000000000 64.0000000000")
    eventually(view.picture, lambda picture: filled(picture) < 0.7 * uncropped)
    cropped = pipeline.datamanager.input_to_parser.apply(view.saved_mesh().vertices)
    assert 0.2 < cropped[:, 0].abs().max() < 0.2501


def test_the_page_offers_the_mesh_and_calls_nothing_unsupported(watched):
    watched.view.press("Export")
    watched.view.wait_for("ns-export gaussian-splat")
    text = watched.view.page.text_content("body")
    assert "ns-export quicksplat-mesh" in text
    assert not re.search("not (currently )?supported|only supported", text)


def test_a_camera_move_never_interrupts_a_kernel(unwatched):
    pipeline = eval_setup(unwatched)[1]

    def interrupt_in_the_rasterizer(frame, *_):
        if frame.f_globals["__name__"].startswith("quicksplat_ns.render"):
            raise IOChangeException

    with SetTrace(interrupt_in_the_rasterizer):
        pipeline.model.get_outputs_for_camera(pipeline.datamanager.train_dataset.cameras[:1])
        assert sys.gettrace() is interrupt_in_the_rasterizer


def test_the_cut_takes_a_sagging_ceiling_and_leaves_the_furniture():
    heights = torch.cat(
        [torch.linspace(0, 1.8, 800), torch.linspace(2.3, 2.6, 199), torch.ones(1) * 9]
    )
    disks = replace(no_disks("cpu"), positions=heights[:, None].repeat(1, 3))
    scene = SimpleNamespace(
        disks=disks, cameras=SimpleNamespace(centres=torch.tensor([[0, 0, 1.5]]))
    )
    assert 1.8 < ceiling_cut(scene) < 2.3


def test_cubes_enclose_their_voxels_with_no_inner_face():
    mesh = cubes(Voxels.gather(torch.tensor([[0, 0, 0], [1, 0, 0], [1, 1, 0], [-5, 2, 7]]))[0])
    assert len(mesh.faces) == 2 * (4 * 6 - 2 * 2)
    volume = (mesh.area_vectors() * mesh.vertices[mesh.faces[:, 0]]).sum() / 3
    assert volume == pytest.approx(4 * VOXEL**3, rel=1e-4)


def test_a_page_stays_connected_while_much_is_sent_to_it():
    patches.let_senders_take_turns()
    server, large = viser.ViserServer("127.0.0.1", free_port(), verbose=False), bytes(2**24)
    server.scene.add_glb("/to_all", large)
    server._websock_server.on_client_connect(
        lambda page: page.queue_message(viser._messages.GlbMessage("/to_one", large, 1.0))
    )
    with connect(f"ws://127.0.0.1:{server.get_port()}", compression=None, max_size=None) as page:
        received = 0
        while received < 2 * len(large):
            received += len(page.recv(timeout=60))
        assert page.ping().wait(60)
    server.stop()


def test_icons_are_the_same_from_one_reading_of_their_file(monkeypatch):
    stock = viser._icons.svg_from_icon(viser.Icon.EYE)
    with patches.icons_read_once():
        monkeypatch.setattr("tarfile.open", None)
        assert viser._icons.svg_from_icon(viser.Icon.EYE) == stock
    monkeypatch.undo()
    assert viser._icons.svg_from_icon(viser.Icon.EYE) == stock


def test_with_few_photos_ns_eval_scores_the_training_ones_and_says_so(unwatched, tmp_path, capsys):
    call_script("eval", "--load-config", unwatched, "--output-path", tmp_path / "scores.json")
    results = json.loads((tmp_path / "scores.json").read_text())["results"]
    assert results["held_out_photos"] == 0
    assert results["psnr"] > 10
    assert "scores of the training photos" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "advice"), [("dataset", "--split train"), ("interpolate", "--pose-source train")]
)
def test_with_few_photos_ns_render_says_what_to_add(unwatched, command, advice):
    with pytest.raises(SystemExit, match=f"^Error: .*{advice}"):
        call_script("render", command, "--load-config", unwatched)
