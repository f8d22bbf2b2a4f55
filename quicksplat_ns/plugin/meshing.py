"""The one mesher for runs of any method.

mesh = mesh_run(Run.of(open_run(config_path)[1]))
"""

from dataclasses import replace

from quicksplat_ns.capture.frames import FARTHEST
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.mesh import Mesh
from quicksplat_ns.mesh.batches import Batch, batch_rows, spooled
from quicksplat_ns.mesh.fusion import FURTHEST, fuse_batches
from quicksplat_ns.plugin.runs import Run
from quicksplat_ns.scene import MESH_VOXEL, as_batch, support_at

FINEST, COARSEST = FARTHEST / FURTHEST, 0.5  # voxels, in the working unit


def mesh_run(run: Run, voxel_size: float | None = None) -> Mesh:
    """Fuses the depth that the run renders for its training cameras, a batch of them at a time.

    The mesh and the voxel size are in the input's frame and units. The mesh is on the run's device.
    """
    scale = run.input_to_working.scale
    voxel = MESH_VOXEL if voxel_size is None else voxel_size * scale
    if not FINEST <= voxel <= COARSEST:
        raise QuickSplatError(
            f"The voxel size is in the input's units. For this run it must be between "
            f"{FINEST / scale:.3g} and {COARSEST / scale:.3g}; the default is "
            f"{MESH_VOXEL / scale:.3g}."
        )

    def batch(rows: slice) -> Batch:
        views = run.views(rows)
        return as_batch(views, run.depth(views.cameras))

    with spooled(map(batch, batch_rows(run.cameras))) as batches:
        mesh = fuse_batches(batches, voxel)
    if mesh.is_empty:
        raise QuickSplatError("The depths that the run renders make no surface.")
    if run.scene is not None:
        mesh = replace(mesh, support=support_at(mesh.vertices, run.scene))
    return mesh.moved(run.input_to_working.inverse())
