"""The exporter's options, on a stand-in for splatfacto that renders a bare room in closed form."""

import json
import shutil
import weakref
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
import trimesh
from nerfstudio.cameras.camera_optimizers import CameraOptimizerConfig
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanagerConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.models.splatfacto import SplatfactoModel, SplatfactoModelConfig
from nerfstudio.pipelines.base_pipeline import VanillaPipelineConfig
from PIL import Image
from scipy.spatial.transform import Rotation

from quicksplat_ns.capture import Similarity
from quicksplat_ns.cli.main import main
from quicksplat_ns.mesh import read_mesh
from quicksplat_ns.plugin.meshing import mesh_run
from quicksplat_ns.plugin.runs import Run, open_run
from quicksplat_ns.readers.cameras import from_nerfstudio, to_nerfstudio
from tests.twins.shapes import box_depth, looking

ROOM = torch.tensor([[-2.0, -1.5, 0], [2, 1.5, 2.4]])
# The capture is in centimetres, on its side and far from the origin.
TRUE_TO_INPUT = Similarity.of(
    Rotation.from_euler("xz", [80, 25], degrees=True).as_matrix(), 100, np.array([4e5, 5e5, 0])
)
VIEWS, NUDGE = 12, 0.01


def true_cameras():
    angles = torch.arange(VIEWS) * 2 * torch.pi / VIEWS
    eyes = torch.stack([angles.cos(), 0.7 * angles.sin(), 1.5 + 0 * angles], dim=1)
    return looking(eyes, eyes * torch.tensor([-1, -1, 0.3]), focal=30)


def paint(points):
    return 128 + 100 * (2 * points).sin()


class BareRoom(SplatfactoModel):
    true_to_parser = Similarity()

    def populate_modules(self):
        self.camera_optimizer = self.config.camera_optimizer.setup(num_cameras=VIEWS, device="cpu")

    def load_state_dict(self, *args, **kwargs):
        pass

    def get_outputs(self, camera):
        depth = box_depth(
            from_nerfstudio(camera.to("cpu")).moved(self.true_to_parser.inverse()), *ROOM
        )
        depth = depth[0, :, :, None].to(self.device) * self.true_to_parser.scale
        return {"depth": depth, "accumulation": torch.ones_like(depth)}


@pytest.fixture(scope="module")
def config_path(tmp_path_factory):
    """Of a run that was made with relative paths, and then moved with its capture."""
    made_in = tmp_path_factory.mktemp("export") / "made"
    (made_in / "room").mkdir(parents=True)
    cameras, frames = true_cameras(), []
    photos = paint(cameras.unproject(box_depth(cameras, *ROOM))).round().byte()
    for index, pose in enumerate(to_nerfstudio(cameras).camera_to_worlds):
        Image.fromarray(photos[index].numpy()).save(made_in / "room" / f"{index:02}.png")
        matrix = TRUE_TO_INPUT.matrix @ np.vstack([pose, [0, 0, 0, 1]])
        matrix[:3, :3] /= TRUE_TO_INPUT.scale
        frames.append({"file_path": f"{index:02}.png", "transform_matrix": matrix.tolist()})
    lens = zip(("fl_x", "fl_y", "cx", "cy"), cameras.intrinsics[0].tolist(), strict=True)
    meta = {"w": cameras.width, "h": cameras.height, "frames": frames, **dict(lens)}
    (made_in / "room" / "transforms.json").write_text(json.dumps(meta))

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(made_in)
        parser = NerfstudioDataParserConfig(data=Path("room"), train_split_fraction=1.0)
        stock = parser.setup().get_dataparser_outputs()
        to_parser = stock.dataparser_transform.double() * stock.dataparser_scale
        BareRoom.true_to_parser = Similarity(np.vstack([to_parser, [0, 0, 0, 1]])) @ TRUE_TO_INPUT
        manager = FullImageDatamanagerConfig(dataparser=parser)
        pipeline = VanillaPipelineConfig(
            datamanager=manager, model=SplatfactoModelConfig(_target=BareRoom)
        )
        config = TrainerConfig(method_name="splatfacto", experiment_name="room", pipeline=pipeline)
        config.save_config()
        config.get_checkpoint_dir().mkdir()
        torch.save({"step": 0, "pipeline": {}}, config.get_checkpoint_dir() / "step-000000000.ckpt")
    return made_in.rename(made_in.with_name("moved")) / config.get_base_dir() / "config.yml"


@pytest.fixture
def export(config_path, tmp_path):
    """Runs the command with coarse voxels, and reads its mesh with another library."""

    def export(*words, config=config_path):
        words = "--load-config", config, "--output-dir", tmp_path, "--voxel-size", 8, *words
        with patch("sys.argv", ["quicksplat", "export", *map(str, words)]):
            main()
        suffix = words[words.index("--format") + 1] if "--format" in words else "ply"
        return trimesh.load(tmp_path / f"mesh.{suffix}", force="mesh", process=False)

    return export


def in_true_frame(mesh, true_to_frame=TRUE_TO_INPUT):
    return true_to_frame.inverse().apply(torch.tensor(mesh.vertices))


def assert_on_the_walls(points):
    assert (points[:, None] - ROOM).abs().amin((1, 2)).quantile(0.95) < 0.03


def test_the_default_frame_is_the_inputs_and_the_voxel_is_in_its_units(export):
    mesh = export()
    assert_on_the_walls(in_true_frame(mesh))
    assert np.median(mesh.edges_unique_length) == pytest.approx(8, rel=0.1)
    colours = torch.tensor(mesh.visual.vertex_colors[:, :3])
    assert (paint(in_true_frame(mesh)) - colours).abs().mean() < 5


@pytest.mark.parametrize(
    ("words", "up", "size"),
    [
        (("--metres-per-unit", 0.01), 2, 1),
        (("--format", "glb", "--ruler-length", 240, "--true-length", 2.4), 1, 1),
        (("--format", "obj"), 1, 100),
    ],
)
def test_a_level_mesh_stands_on_its_floor(export, words, up, size):
    mesh = export("--frame", "level", *words)
    floor = mesh.face_normals[:, up] > 0.99
    assert mesh.area_faces[floor].sum() > 8 * size**2
    assert np.quantile(np.abs(mesh.triangles_center[floor, up]), 0.9) < 0.015 * size
    assert sorted(np.delete(mesh.extents, up) / size) == pytest.approx([3, 4], abs=0.15)


def test_the_crop_box_and_the_nerfstudio_frame_are_the_stock_parsers(export):
    to_parser = BareRoom.true_to_parser
    centre = to_parser.apply(torch.tensor([1.0, 0, 0])).tolist()
    turn = Rotation.from_matrix(to_parser.rotation).as_euler("xyz").round(6)
    sides = np.array([1, 2, 0.5]) * to_parser.scale
    box = "--obb-center", *np.round(centre, 4), "--obb-rotation", *turn, "--obb-scale", *sides
    points = in_true_frame(export("--frame", "nerfstudio", *box), to_parser)
    np.testing.assert_allclose(
        points.aminmax(dim=0), [[0.55, -0.95, 0], [1.45, 0.95, 0]], atol=0.06
    )


def test_unsupported_surface_can_be_dropped(export, tmp_path):
    export()
    whole = read_mesh(tmp_path / "mesh.ply")
    export("--min-support", 4)
    kept = read_mesh(tmp_path / "mesh.ply")
    assert kept.support.min() == 4
    assert (
        0.8
        < len(kept.vertices) / (whole.support >= 4).sum()
        <= 1
        < len(whole.faces) / len(kept.faces)
    )


def test_a_simplified_mesh_keeps_its_shape_and_its_texture_keeps_the_colours(export, monkeypatch):
    pytest.importorskip("fast_simplification")
    monkeypatch.setattr("quicksplat_ns.mesh.editing._ROUGH_FACES", 2000)
    monkeypatch.setattr("quicksplat_ns.readers.lens.WORKING_PIXELS", 48 * 36)  # as large photos are
    mesh = export("--target-num-faces", 600, "--texture", "--format", "glb")
    assert 550 < len(mesh.faces) <= 600
    assert_on_the_walls(in_true_frame(mesh))
    middles = TRUE_TO_INPUT.inverse().apply(torch.tensor(mesh.triangles_center))
    image = mesh.visual.material.baseColorTexture
    shown = trimesh.visual.uv_to_color(mesh.visual.uv[mesh.faces].mean(1), image)[:, :3]
    assert np.average(np.abs(paint(middles).numpy() - shown).mean(1), weights=mesh.area_faces) < 5


def test_photos_are_held_a_batch_at_a_time(config_path, monkeypatch):
    run = Run.of(open_run(config_path)[1])
    at_once = mesh_run(run, 8)
    read, alive, most_alive = Run.views, weakref.WeakSet(), []

    def views(self, rows):
        some = read(self, rows)
        alive.add(some.photos)
        most_alive.append(sum(map(len, alive)))
        return some

    monkeypatch.setattr(Run, "views", views)
    monkeypatch.setattr("quicksplat_ns.mesh.batches.BATCH_PIXELS", 5 * 64 * 48)
    streamed = mesh_run(run, 8)
    assert most_alive == [5, 5, 2]
    assert len(streamed.faces) == pytest.approx(len(at_once.faces), rel=1e-3)
    assert torch.cdist(streamed.vertices[::20], at_once.vertices).amin(1).quantile(0.99) < 0.1


def test_cameras_are_where_the_camera_optimizer_left_them(config_path):
    pipeline = open_run(config_path)[1]
    given = Run.of(pipeline)
    optimizer = CameraOptimizerConfig(mode="SO3xR3").setup(num_cameras=VIEWS, device="cpu")
    optimizer.pose_adjustment.data[:, 0] = NUDGE * torch.arange(VIEWS)
    pipeline.model.camera_optimizer = optimizer.to(pipeline.device)
    moved = Run.of(pipeline)
    before, after = (run.working_to_parser.apply(run.cameras.centres) for run in (given, moved))
    np.testing.assert_allclose((after - before).cpu()[:, 0], NUDGE * np.arange(VIEWS), atol=1e-5)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--voxel-size 0.02", "in the input's units. For this run it must be between 0.1"),
        ("--voxel-size nan", "--voxel-size must be finite"),
        ("--min-support 99", "No surface is left. Lower --min-support"),
        ("--obb-center 9 9 9 --obb-scale 1 1 1", "No surface is left. The crop box"),
        ("--obb-center 0 0 0", "needs both"),
        ("--obb-center 0 0 0 --obb-scale 1 0 1", "--obb-scale must be positive"),
        ("--metres-per-unit 2", "Only --frame level"),
        ("--frame level --ruler-length 2", "together"),
        ("--frame level --ruler-length 2 --true-length 1 --metres-per-unit 1", "not both"),
        ("--target-num-faces 0", "at least 10"),
        ("--texture --num-pixels-per-side 100000", "between 64 and 8192"),
    ],
)
def test_bad_options_give_one_message_and_no_file(export, tmp_path, words, message):
    with pytest.raises(SystemExit, match=f"^Error: .*{message}"):
        export(*words.split())
    assert not any(tmp_path.iterdir())


def test_what_is_not_a_whole_run_is_refused(export, config_path, tmp_path):
    with pytest.raises(SystemExit, match=r"not the config\.yml of a Nerfstudio run"):
        export(config=config_path.parents[4] / "room" / "transforms.json")
    with pytest.raises(SystemExit, match="There is no checkpoint"):
        export(config=shutil.copy(config_path, tmp_path))
