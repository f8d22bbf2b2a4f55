"""The methods that `ns-train` lists. They are presets of one implementation."""

from nerfstudio.plugins.types import MethodSpecification

from quicksplat_ns.plugin.configs import (
    QuickSplatModelConfig,
    QuickSplatPipelineConfig,
    QuickSplatTrainerConfig,
)
from quicksplat_ns.plugin.export import ExportMesh
from quicksplat_ns.plugin.patches import add_mesh_exporter


def _method(name: str, description: str, model: QuickSplatModelConfig) -> MethodSpecification:
    pipeline = QuickSplatPipelineConfig(model=model)
    config = QuickSplatTrainerConfig(method_name=name, vis="viewer", pipeline=pipeline)
    return MethodSpecification(config=config, description=description)


QUICKSPLAT = _method(
    "quicksplat",
    "Posed photos of a room to a mesh, from stereo and learned priors.",
    QuickSplatModelConfig(),
)
QUICKSPLAT_FAST = _method(
    "quicksplat-fast",
    "QuickSplat without its refinement.",
    QuickSplatModelConfig(refinement="none"),
)
QUICKSPLAT_PAPER = _method(
    "quicksplat-paper",
    "QuickSplat as published: SfM points only, poses as given, 2,000 steps on colour alone.",
    QuickSplatModelConfig(correct_poses=False, stereo=False, refinement="published"),
)

add_mesh_exporter(ExportMesh)
