"""An export, step by step: mesh, trim, simplify, texture, move and write."""

import numpy as np
from nerfstudio.data.scene_box import OrientedBox

from quicksplat_ns.capture import DepthMaps, Similarity, frames
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.mesh import Mesh
from quicksplat_ns.mesh.editing import floor_height, simplified
from quicksplat_ns.mesh.files import needs_doubles
from quicksplat_ns.mesh.formats import write_export
from quicksplat_ns.mesh.fusion import LEAST_AREA
from quicksplat_ns.mesh.texture import bake
from quicksplat_ns.plugin.console import CONSOLE
from quicksplat_ns.plugin.export import ExportMesh
from quicksplat_ns.plugin.meshing import mesh_run
from quicksplat_ns.plugin.outputs import in_box
from quicksplat_ns.plugin.runs import Run, open_run
from quicksplat_ns.scene import MESH_VOXEL

# glTF has +y up, and Blender takes OBJ files to have it too.
Y_UP = Similarity.of(np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]))


def export(options: ExportMesh) -> None:
    run = Run.of(open_run(options.load_config)[1])
    with CONSOLE.status("Meshing"):
        whole = mesh_run(run, options.voxel_size).to("cpu")
    mesh = _trimmed(whole, run, options)

    to_working, texture = run.input_to_working, None
    if options.target_num_faces is not None:
        with CONSOLE.status("Simplifying"):
            mesh = simplified(mesh.moved(to_working), options.target_num_faces)
        mesh = _not_empty(mesh.moved(to_working.inverse()), "Raise --target-num-faces.")
    if options.texture:
        with CONSOLE.status("Baking the texture"):
            meshes = mesh.moved(to_working), whole.moved(to_working)
            texture = bake(*meshes, run.photos_at, options.num_pixels_per_side)

    if options.frame == "level":
        mesh, where = _level(mesh, whole, run, options)
    elif options.frame == "nerfstudio":
        mesh, where = mesh.moved(run.manager.input_to_parser), "in Nerfstudio's frame"
    else:
        where = "in the frame and units of the input"
    *others, path = write_export(mesh, texture, options.output_dir / f"mesh.{options.format}")

    CONSOLE.print(f"Mesh of {len(mesh.faces):,} triangles, {where}: {path}")
    if texture is not None:
        height, width, _ = texture.image.shape
        needs = "".join(f" Keep {other.name} beside it." for other in others)
        CONSOLE.print(f"Its texture has {width}x{height} pixels.{needs}")
    if needs_doubles(mesh):
        CONSOLE.print(
            "Its coordinates are too large for single precision. The file holds them, but Blender "
            "and most viewers will round them: for those, use --frame level."
        )


def _trimmed(mesh: Mesh, run: Run, options: ExportMesh) -> Mesh:
    """Without what the photos do not support, small floaters, and what is outside the crop box."""
    if options.min_support:
        assert mesh.support is not None
        advice = f"Lower --min-support: the most in this run is {mesh.support.max():.2g}."
        mesh = _not_empty(mesh.where(mesh.support >= options.min_support), advice)
    if options.min_support or options.voxel_size:  # fusion has dropped those of the default mesh
        mesh = mesh.without_floaters(LEAST_AREA * (MESH_VOXEL / run.input_to_working.scale) ** 2)
        _not_empty(mesh, "Only floaters were. Lower --min-support, or change --voxel-size.")
    if options.obb_center and options.obb_scale:
        turn = options.obb_rotation or (0.0, 0.0, 0.0)
        box = OrientedBox.from_params(options.obb_center, turn, options.obb_scale)
        mesh = mesh.where(in_box(run.manager.input_to_parser.apply(mesh.vertices), box))
        _not_empty(mesh, "The crop box is in Nerfstudio's frame, as the viewer gives it.")
    return mesh


def _not_empty(mesh: Mesh, advice: str) -> Mesh:
    if mesh.is_empty:
        raise QuickSplatError(f"No surface is left. {advice}")
    return mesh


def _level(mesh: Mesh, whole: Mesh, run: Run, options: ExportMesh) -> tuple[Mesh, str]:
    """The mesh upright on the whole one's floor, centred on the cameras; and that in words."""
    # The finished surface knows up better than the evidence did, and a run may have had none.
    probes = run.cameras.probes()
    to_level = frames.levelled(DepthMaps.certain(probes, run.depth(probes))) @ run.input_to_working
    whole = whole.moved(to_level)
    floor, base = floor_height(whole), "its floor"
    if floor is None:
        floor, base = float(whole.vertices[:, 2].min()), "no floor to be found, so its lowest point"
    to_level = Similarity.of(shift=np.array([0, 0, -floor])) @ to_level

    metres = options.metres_per_unit or getattr(run.model.config, "metres_per_unit", None)
    if options.true_length and options.ruler_length:
        metres = options.true_length / options.ruler_length
    to_level = Similarity.of(scale=(metres or 1) / to_level.scale) @ to_level
    up, to_level = ("z", to_level) if options.format == "ply" else ("y", Y_UP @ to_level)
    unit = "metres" if metres else "the input's units"
    return mesh.moved(to_level), f"level, in {unit}, with {base} at {up} = 0"
