"""`quicksplat eval` and `compare`, on one run of ours and on a stand-in that draws the truth."""

import json
import os
import shutil
import sys
from dataclasses import replace
from html.parser import HTMLParser
from unittest.mock import patch

import numpy as np
import pytest
import torch
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanagerConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.models.base_model import ModelConfig
from nerfstudio.models.splatfacto import SplatfactoModel
from nerfstudio.pipelines.base_pipeline import VanillaPipelineConfig
from PIL import Image
from scipy.spatial.transform import Rotation

from quicksplat_ns.capture import Similarity, Views
from quicksplat_ns.cli.main import main
from quicksplat_ns.mesh import cast_depth, metrics, picture, write_mesh
from quicksplat_ns.readers.cameras import from_nerfstudio
from quicksplat_ns.readers.parser import input_to_parser
from quicksplat_ns.render.losses import psnr
from quicksplat_ns.rooms import save_room
from quicksplat_ns.scoring.alignment import raw_and_aligned
from tests.readers_room import edited, write_ply
from tests.scannetpp_scene import room, scan, write_scene
from tests.test_plugin import call_script

NAME = "<b>Zoë's [red]room"


@pytest.fixture(autouse=True)
def smaller(monkeypatch):
    monkeypatch.setattr(metrics, "SAMPLES", 40_000)
    monkeypatch.setattr(metrics, "PAPER_SAMPLES", 20_000)
    monkeypatch.setattr("quicksplat_ns.mesh.pictures._PANEL", (120, 90))


def quicksplat(*words):
    with patch.object(sys, "argv", ["quicksplat", *map(str, words)]):
        main()


@pytest.fixture
def evaluate(tmp_path):
    def evaluate(*words):
        quicksplat("eval", *words, "--output-path", tmp_path / "scores.json")
        return list(json.loads((tmp_path / "scores.json").read_text()).values())

    return evaluate


def draw(mesh, camera):
    return picture(mesh, camera, coloured=True) / 255, cast_depth(mesh, camera)


class TheTruth(SplatfactoModel):
    """Draws the scan, in the frame of the stock parser."""

    def populate_modules(self):
        pass

    def load_state_dict(self, *args, **kwargs):
        pass

    def get_outputs(self, camera):
        mesh = scan().moved(Similarity(np.array(self.config.to_parser)))
        colour, depth = (image[0].to(self.device) for image in draw(mesh, from_nerfstudio(camera)))
        return {"rgb": colour, "depth": depth[..., None]}


def stock_run(data, outputs, seconds=75):
    parser = NerfstudioDataParserConfig(data=data)
    model = ModelConfig(_target=TheTruth, enable_collider=False)
    model.to_parser = input_to_parser(parser.setup().get_dataparser_outputs()).matrix.tolist()
    pipeline = VanillaPipelineConfig(
        datamanager=FullImageDatamanagerConfig(data=data, dataparser=parser), model=model
    )
    config = TrainerConfig(method_name="splatfacto", output_dir=outputs, pipeline=pipeline)
    config.save_config()
    config.get_checkpoint_dir().mkdir()
    files = config.get_base_dir() / "dataparser_transforms.json", config.get_checkpoint_dir()
    files[0].touch()
    torch.save({"step": 0, "pipeline": {}}, files[1] / "step-000000000.ckpt")
    os.utime(files[0], (0, (files[1] / "step-000000000.ckpt").stat().st_mtime - seconds))
    return config.get_base_dir()


def our_run(data, outputs):
    control = "--pipeline.model.priors", "none", "--pipeline.model.correct-poses", "False"
    options = "--data", data, "--output-dir", outputs, "--vis", "tensorboard"
    call_script("train", "quicksplat-fast", *control, *options)
    return next(outputs.rglob("config.yml")).parent


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scoring") / NAME
    save_room(room(), folder)
    return folder


@pytest.fixture(scope="module")
def ours(capture):
    return our_run(capture, capture.parent / "ours")


@pytest.fixture(scope="module")
def scan_file(capture):
    write_mesh(scan(), capture.parent / "scan.ply")
    return capture.parent / "scan.ply"


def test_a_run_scores_as_its_mesh_does_and_several_give_their_mean(
    evaluate, capture, ours, scan_file, capsys
):
    run, mesh, best, mean = evaluate(ours, ours / "mesh.ply", scan_file, "--truth", capture)
    assert mesh == {name: run[name] for name in mesh}
    assert 0.2 < run["f_5cm"] < 0.9 < best["f_5cm"]
    assert run["paper_acc_10cm"] == pytest.approx(run["acc_10cm"], abs=0.1)
    assert mean["f_5cm"] == pytest.approx((2 * run["f_5cm"] + best["f_5cm"]) / 3)
    assert mean["paper_abs_err"] is None  # a mesh has none
    assert f"{mean['f_5cm']:.3f}" in capsys.readouterr().out


def test_a_scannetpp_scene_brings_its_own_truth(evaluate, tmp_path, capture, scan_file):
    scene = write_scene(tmp_path / "data" / "0a1b2c")
    run = our_run(scene / "dslr", tmp_path / "outputs")
    (found,) = evaluate(run / "config.yml")
    (by_depth,) = evaluate(run, "--truth", capture)  # the same room, whose maps are exact
    assert found["f_5cm"] > 0.2
    for name in "f_5cm", "acc_5cm", "paper_acc_5cm", "paper_abs_err", "seconds":
        assert found[name] == pytest.approx(by_depth[name], abs=0.03)
    (itself,) = evaluate(scan_file, "--truth", scene)
    assert (itself["acc_2cm"], itself["coverage"]) == (1, 1)
    assert found["paper_chamfer"] > 2 * itself["paper_chamfer"] > 0


def test_a_mesh_against_points_or_a_mesh(evaluate, tmp_path, scan_file):
    write_ply(tmp_path / "points.ply", scan().vertices.numpy())
    write_mesh(scan().moved(Similarity.of(shift=np.full(3, 0.08))), tmp_path / "off.ply")
    for truth in tmp_path / "points.ply", scan_file:
        same, shifted, _ = evaluate(scan_file, tmp_path / "off.ply", "--truth", truth)
        assert same["f_5cm"] > 0.97
        assert shifted["f_5cm"] < 0.4
        assert ("paper_chamfer" in same) == (truth == scan_file)


def test_georeferenced_decimetres_and_coarser_maps_give_the_same_scores(
    evaluate, tmp_path, capture, scan_file
):
    far = Similarity.of(scale=10, shift=np.array([4e6, 5e7, 0]))
    moved = shutil.copytree(capture, tmp_path / "far")
    with edited(moved) as meta:
        meta |= {name: 2 * meta[name] for name in ("w", "h", "fl_x", "fl_y", "cx", "cy")}
        for frame in meta["frames"]:
            pose = far.matrix @ frame["transform_matrix"]
            pose[:3, :3] /= 10
            frame["transform_matrix"] = pose.tolist()
    for path in (moved / "gt/depth").iterdir():
        Image.fromarray(np.asarray(Image.open(path)).astype(np.uint16) * 10).save(path)
    (moved / "gt/points.ply").unlink()
    write_mesh(scan().moved(far), tmp_path / "far.ply")
    (there,) = evaluate(tmp_path / "far.ply", "--truth", moved, "--metres-per-unit", 0.1)
    assert there == pytest.approx(evaluate(scan_file, "--truth", capture)[0], abs=0.005)


def test_what_cannot_be_scored_gets_one_message(tmp_path, capture, scan_file):
    write_ply(tmp_path / "nan.ply", np.full((3, 3), np.nan))
    for words, message in [
        ([scan_file], "names no capture"),
        ([tmp_path], r"config\.yml does not exist"),
        ([capture / "transforms.json"], "is not a run's config"),
        ([scan_file, "--truth", tmp_path], "has no ground truth"),
        ([scan_file, "--truth", tmp_path / "nan.ply"], "not finite"),
        ([capture / "sparse_pc.ply", "--truth", capture], "has no faces"),
        ([scan_file, "--truth", capture, "--metres-per-unit", 0], "positive"),
    ]:
        with pytest.raises(SystemExit, match=f"Error: .*{message}"):
            quicksplat("eval", *words)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def test_compare_judges_runs_of_two_methods_alike(tmp_path, capture, ours, capsys):
    quicksplat("compare", stock_run(capture, tmp_path), ours, "--output-dir", tmp_path / "out")
    printed = capsys.readouterr().out
    scores = json.loads((tmp_path / "out/scores.json").read_text())
    theirs, mine = scores["splatfacto"], scores["quicksplat-fast"]
    assert theirs["seconds"] == pytest.approx(75)
    assert mine["seconds"] > json.loads((ours / "report.json").read_text())["seconds"]["total"]
    assert theirs["f_5cm"] > 0.9 > mine["f_5cm"] > 0.2
    assert theirs["paper_acc_5cm"] > 0.9
    assert theirs["psnr_aligned"] > theirs["psnr"] > 18

    call_script("eval", "--load-config", ours / "config.yml", "--output-path", tmp_path / "ns.json")
    stock = json.loads((tmp_path / "ns.json").read_text())["results"]
    assert (mine["psnr"], mine["ssim"]) == pytest.approx((stock["psnr"], stock["ssim"]), abs=2e-3)

    page = Page(tmp_path / "out/index.html")
    assert page.texts.count(NAME) == 1
    assert f"{mine['f_5cm']:.3f}" in set(page.texts) & set(printed.split())
    sources = [value for _, given in page.tags for key, value in given.items() if key == "src"]
    assert len(set(sources)) == 1 + 2 * 2 + 2 * (2 + 2 * 4)  # the scale, overviews, and two views
    assert all(source.startswith("data:image/") for source in sources)


def test_compare_needs_no_truth_and_tells_runs_of_one_method_apart(tmp_path, capture, ours):
    shutil.copytree(capture, tmp_path / NAME, ignore=shutil.ignore_patterns("gt"))
    runs = [shutil.copytree(ours, tmp_path / name) for name in ("one", "two")]
    for config in (run / "config.yml" for run in runs):
        config.write_text(config.read_text().replace(str(capture.parent), str(tmp_path)))
    quicksplat("compare", *runs, "--output-dir", tmp_path)
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["one"] == scores["two"]
    assert scores["one"].keys() & {"psnr_aligned", "f_5cm"} == {"psnr_aligned"}


@pytest.mark.parametrize("message", ["held-out photo", "training photo", "different captures"])
def test_compare_refuses_another_split_or_capture(tmp_path, capture, ours, message):
    other = shutil.copytree(capture, tmp_path / "other")
    with edited(other) as meta:
        if message == "different captures":
            meta["frames"][-1]["transform_matrix"][0][3] += 0.1
        else:
            meta["test_filenames" if "held-out" in message else "train_filenames"].pop()
    with pytest.raises(SystemExit, match=message):
        quicksplat("compare", ours, stock_run(other, tmp_path), "--output-dir", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_alignment_undoes_an_error_of_pose_and_exposure_and_ignores_what_is_masked():
    true = room().held_out.cameras[[0]].resized(192, 128)
    photo = (255 * draw(scan(), true)[0] * torch.tensor([0.9, 0.8, 0.7])).round().byte()
    masks = torch.ones(1, 128, 192, dtype=torch.bool)
    photo[:, :40], masks[:, :40] = 255, False
    turn = Rotation.from_rotvec([0.01, -0.015, 0.02]).as_matrix()
    given = true.moved(Similarity.of(turn, shift=np.array([0.02, 0.01, -0.02])))
    view = Views(given, photo, masks)
    raw, aligned = raw_and_aligned(view, lambda camera: draw(scan(), camera))
    assert psnr(raw * torch.tensor([0.9, 0.8, 0.7]), photo / 255, masks) < 20
    assert psnr(aligned, photo / 255, masks) > 38

    def nothing(camera):
        return torch.zeros(1, 128, 192, 3), torch.zeros(1, 128, 192)

    assert not raw_and_aligned(replace(view, masks=None), nothing)[1].any()
