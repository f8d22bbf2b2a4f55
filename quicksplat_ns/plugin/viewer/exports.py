"""The page's ways to take results away."""

import shlex
from pathlib import Path
from tempfile import TemporaryDirectory

from nerfstudio.viewer.export_panel import get_crop_string
from nerfstudio.viewer.viewer import Viewer
from viser import ClientHandle

from quicksplat_ns.mesh import Mesh, write_mesh


class Exports:
    """Adds the commands that serve our runs to the open container."""

    def __init__(self, viewer: Viewer) -> None:
        self.panel, self.config = viewer.control_panel, viewer.log_filename.with_name("config.yml")
        self.text = viewer.viser_server.gui.add_markdown("")

    def show_commands(self) -> None:
        self.text.content = (
            "Once the run has ended, these export what is in the crop box, if that is on.\n\n"
            "The **mesh**, in the frame and units of the input. `--help` lists its formats, "
            f"textures and frames.\n\n{self._command('quicksplat-mesh')}\n\n"
            f"The disks, for **splat viewers**.\n\n{self._command('gaussian-splat')}"
        )

    def level_command(self, metres_per_unit: float) -> str:
        options = "--frame level", f"--metres-per-unit {metres_per_unit:.6g}"
        return f"For a level mesh in metres:\n\n{self._command('quicksplat-mesh', *options)}"

    def _command(self, exporter: str, *options: str) -> str:
        crop = get_crop_string(self.panel.crop_obb, self.panel.crop_viewport)
        lines = [f"ns-export {exporter}", *options, crop, "--output-dir exports"]
        lines.append(shlex.join(["--load-config", str(self.config)]))
        return _as_block(" \\\n  ".join(filter(None, lines)))


def _as_block(text: str) -> str:
    """Markdown that shows it as it is. The page runs its Markdown, and paths are the user's."""
    fence = "`" * (3 + text.count("`"))
    return f"{fence}\n{text}\n{fence}"


def download(mesh: Mesh, client: ClientHandle) -> None:
    """To the browser's machine, which over SSH is not the run's."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "mesh.ply")
        write_mesh(mesh, path)
        client.send_file_download(path.name, path.read_bytes())
