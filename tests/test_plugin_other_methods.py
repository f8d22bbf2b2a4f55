"""Our exporter on a run of another method: a toy that renders the plane through its seed points."""

import numpy as np
import pytest
import torch
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanagerConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.models.base_model import Model, ModelConfig
from nerfstudio.models.splatfacto import SplatfactoModel
from nerfstudio.pipelines.base_pipeline import VanillaPipelineConfig

from quicksplat_ns.cli.main import main
from quicksplat_ns.mesh import read_mesh
from tests.test_readers import HEIGHT, paint, write_capture

SHIFT = np.array([10.0, -4.0, 2.0])


def distance_to_plane(rays, points):
    normal = torch.linalg.cross(points[1] - points[0], points[2] - points[0]).to(rays.origins)
    return (((points[0].to(normal) - rays.origins) @ normal) / (rays.directions @ normal))[
        ..., None
    ]


class RayPlane(Model):
    def get_outputs(self, rays):
        return {"depth": distance_to_plane(rays, self.kwargs["seed_points"][0])}


class SplatPlane(SplatfactoModel):
    def populate_modules(self):
        pass

    def load_state_dict(self, *args, **kwargs):
        pass

    def get_outputs(self, camera):
        rays = camera.generate_rays(0)
        depth = distance_to_plane(rays, self.seed_points[0]) / rays.metadata["directions_norm"]
        accumulation = torch.ones_like(depth)
        depth[:12], accumulation[:12] = 0.8 * depth[:12], 0.1  # a haze, which is no surface
        return {"depth": depth, "accumulation": accumulation}


@pytest.mark.parametrize("model", [RayPlane, SplatPlane])
def test_any_run_that_renders_depth_gives_a_mesh_in_the_frame_of_the_input(
    tmp_path, monkeypatch, model
):
    turn = [[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0]]
    data = write_capture(tmp_path / "plane", shift=SHIFT, applied_transform=turn)
    parser = NerfstudioDataParserConfig(load_3D_points=True)
    pipeline = VanillaPipelineConfig(
        datamanager=FullImageDatamanagerConfig(data=data, dataparser=parser),
        model=ModelConfig(_target=model, enable_collider=False),
    )
    config = TrainerConfig(method_name="splatfacto", output_dir=tmp_path, pipeline=pipeline)
    config.save_config()
    config.get_checkpoint_dir().mkdir()
    state = {"step": 0, "pipeline": {}, "schedulers": {"rate": np.exp(-7.0)}}
    torch.save(state, config.get_checkpoint_dir() / "step-000000000.ckpt")

    options = "--load-config", config.get_base_dir() / "config.yml", "--output-dir", tmp_path
    monkeypatch.setattr("sys.argv", ["quicksplat", "export", *map(str, options)])
    main()
    mesh = read_mesh(tmp_path / "mesh.ply")
    vertices = mesh.vertices.numpy() - SHIFT
    assert mesh.area_vectors().norm(dim=1).sum() > 5
    assert np.abs(vertices[:, 2] - HEIGHT).max() < 0.02
    assert np.abs(paint(vertices) - mesh.colours.numpy()).mean() < 4
