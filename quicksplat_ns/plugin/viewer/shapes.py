"""What the page can show in place of the disks. The browser draws these itself."""

from __future__ import annotations

from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO
from torch import Tensor
from viser import SceneApi, SceneNodeHandle

from quicksplat_ns.capture import Cameras, Similarity
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.evidence.facts import VOXEL
from quicksplat_ns.mesh import Mesh, read_mesh
from quicksplat_ns.mesh.raster import cast
from quicksplat_ns.plugin.meshing import mesh_run
from quicksplat_ns.plugin.outputs import Look
from quicksplat_ns.plugin.runs import Run
from quicksplat_ns.render import render_depth
from quicksplat_ns.scene import Scene
from quicksplat_ns.sparse import Voxels

if TYPE_CHECKING:
    from quicksplat_ns.plugin.pipeline import QuickSplatPipeline

DISKS, MESH, VOXELS, POINTS = KINDS = "disks", "mesh", "voxels", "input points"
PARSER_TO_PAGE = Similarity.of(scale=VISER_NERFSTUDIO_SCALE_RATIO)
MOST_TRIANGLES, MOST_POINTS = 5_000_000, 1_000_000  # that a browser is sent
POINT_SIZE = 0.03  # in the working unit
PROBE = 9  # pixels along each side of the image that finds what was clicked on
COLOURS = {MESH: (150, 150, 150), VOXELS: (80, 130, 180)}


class Shapes:
    """Of the model's latest scene. Hold the viewer's lock while calling any method."""

    def __init__(self, pipeline: QuickSplatPipeline, page: SceneApi, saved: Path | None) -> None:
        """`saved` is where the run may have left the mesh of that scene."""
        self.pipeline, self.page, self.saved = pipeline, page, saved
        self.node: SceneNodeHandle | None = None
        self.surface: Mesh | None = None  # the triangles on the page, in the working frame
        self._meshed: tuple[Scene, Mesh] | None = None

    @property
    def to_page(self) -> Similarity:
        """From the working frame."""
        return PARSER_TO_PAGE @ self.pipeline.model.to_parser

    def scene(self) -> Scene:
        if self.pipeline.model.scene is None:
            raise QuickSplatError("There is no surface yet.")
        return self.pipeline.model.scene

    def mesh(self, look: Look) -> Mesh:
        """As it is cut, in the working frame and on the CPU."""
        scene = self.scene()
        if self._meshed is None or self._meshed[0] is not scene:
            mesh = self.pipeline.model.mesh
            if mesh is None and self.saved is not None and self.saved.is_file():
                mesh = read_mesh(self.saved)
            mesh = mesh or mesh_run(Run.of(self.pipeline))
            self._meshed = scene, mesh.to("cpu").moved(scene.input_to_world)
        mesh = self._meshed[1]
        mesh = mesh.where(look.keeps(mesh.vertices, self.pipeline.model.to_parser))
        if mesh.is_empty:
            raise QuickSplatError("No surface is in the crop box.")
        return mesh

    def show(self, kind: str, look: Look) -> None:
        """In place of what was shown. The disks are rendered by the model, and need nothing."""
        before, self.node, self.surface = self.node, None, None
        try:
            if kind == POINTS:
                self.node = self._add_points(look)
            elif kind != DISKS:
                surface = self.mesh(look) if kind == MESH else self._voxels(look)
                self.node, self.surface = self._add_surface(surface, kind), surface
        finally:
            if before is not None and self.node is None:  # a new one replaces it by its name
                before.remove()

    def hit(self, origin: Tensor, direction: Tensor, look: Look) -> Tensor | None:
        """Where a unit ray [3] of the working frame meets the triangles shown, or the disks."""
        model = self.pipeline.model
        camera = _camera_along(origin, direction)
        if self.surface is not None:
            depth = cast(self.surface, camera, cull_backs=True).depth
        else:
            disks = look.cut(self.scene().disks, model.to_parser)
            depth = render_depth(disks, camera.to(model.device)).cpu()
        distance = depth[0, PROBE // 2, PROBE // 2]
        return origin + distance * direction if distance > 0 else None

    def _voxels(self, look: Look) -> Mesh:
        voxels = Voxels.gather(self.scene().voxels.cpu())[0]
        return cubes(voxels[look.keeps(voxels.centres(VOXEL), self.pipeline.model.to_parser)])

    def _add_surface(self, surface: Mesh, kind: str) -> SceneNodeHandle:
        if len(surface.faces) > MOST_TRIANGLES:
            raise QuickSplatError(
                f"That is {len(surface.faces):,} triangles, and the page takes "
                f"{MOST_TRIANGLES:,}. Choose a part with the crop box."
            )
        vertices, faces = self.to_page.apply(surface.vertices).numpy(), surface.faces.numpy()
        return self.page.add_mesh_simple(
            "/shape", vertices, faces, COLOURS[kind], flat_shading=kind == VOXELS
        )

    def _add_points(self, look: Look) -> SceneNodeHandle:
        given = self.pipeline.datamanager.train_dataparser_outputs.metadata
        if not (count := len(given.get("points3D_xyz", ()))):
            raise QuickSplatError("This capture has no points.")
        some = slice(None, None, 1 + (count - 1) // MOST_POINTS)
        to_parser = self.pipeline.model.to_parser
        points = to_parser.inverse().apply(given["points3D_xyz"][some])
        kept = look.keeps(points, to_parser)
        return self.page.add_point_cloud(
            "/shape",
            self.to_page.apply(points[kept]).numpy(),
            given["points3D_rgb"][some][kept].byte().numpy(),
            POINT_SIZE * self.to_page.scale,
            "circle",
        )


def cubes(voxels: Voxels) -> Mesh:
    """The faces that no neighbour covers, seen from outside."""
    squares = []
    for axis, side in product(range(3), (0, 1)):
        out, u, v = torch.eye(3, dtype=torch.long).roll(-axis, dims=0)
        bare = voxels.find(voxels.coordinates + (2 * side - 1) * out) < 0
        corners = torch.stack([0 * u, u, u + v, v] if side else [0 * u, v, u + v, u])
        squares.append(voxels.coordinates[bare, None] + side * out + corners)
    grid, rows = Voxels.gather(torch.cat(squares).view(-1, 3))
    return Mesh.grey(VOXEL * grid.coordinates, rows.view(-1, 4)[:, [0, 1, 2, 0, 2, 3]].view(-1, 3))


def _camera_along(origin: Tensor, direction: Tensor) -> Cameras:
    """Its middle pixel lies on the ray, and is a milliradian wide."""
    sideways = torch.linalg.svd(direction[None]).Vh[1]
    axes = torch.stack([sideways, torch.linalg.cross(direction, sideways), direction], dim=1)
    lens = torch.tensor([[1e3, 1e3, PROBE / 2, PROBE / 2]])
    return Cameras.from_poses(axes[None], origin[None], lens, PROBE, PROBE)
