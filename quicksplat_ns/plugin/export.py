"""The command behind `ns-export quicksplat-mesh` and `quicksplat export`."""

from dataclasses import dataclass
from pathlib import Path

from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.plugin.console import CONSOLE, plain_failures


@dataclass
class ExportMesh:
    """Write a mesh, in the input's frame and units, from any run whose model renders depth."""

    load_config: Path
    """The run's config.yml."""
    output_dir: Path
    """The folder for mesh.ply."""

    def main(self) -> None:
        with plain_failures():
            if not self.load_config.is_file():
                raise QuickSplatError(f"{self.load_config} is not a file. Give a run's config.yml.")
            from quicksplat_ns.mesh import write_mesh
            from quicksplat_ns.plugin.meshing import mesh_run
            from quicksplat_ns.plugin.runs import Run, open_run

            mesh = mesh_run(Run.of(open_run(self.load_config)[1]))
            path = self.output_dir / "mesh.ply"
            write_mesh(mesh, path)
        CONSOLE.print(f"Mesh of {len(mesh.faces):,} triangles: {path}")
