"""The page's ways to take results away."""

import json
import shlex
from pathlib import Path
from tempfile import TemporaryDirectory

from nerfstudio.viewer.export_panel import get_crop_string
from nerfstudio.viewer.viewer import Viewer
from viser import ClientHandle

from quicksplat_ns.mesh import Mesh, write_mesh

# A command wraps, where Markdown's code would widen the panel. One click selects all of it.
BLOCK = {
    "font": "12px monospace",
    "whiteSpace": "pre-wrap",
    "overflowWrap": "anywhere",
    "userSelect": "all",
    "margin": "0.5em 0",
}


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

    def level_command(self, length: float, metres: float) -> str:
        options = "--frame level", f"--ruler-length {length:.6g} --true-length {metres:g}"
        return f"For a level mesh in metres:\n\n{self._command('quicksplat-mesh', *options)}"

    def _command(self, exporter: str, *options: str) -> str:
        crop = get_crop_string(self.panel.crop_obb, self.panel.crop_viewport)
        load = shlex.join(["--load-config", str(self.config)])
        words = "ns-export", exporter, load, "--output-dir exports", *options, crop
        return _as_block(" ".join(filter(None, words)))


def _as_block(text: str) -> str:
    """The page's Markdown is MDX, which it runs. In a string there, a user's path stays text."""
    string = json.dumps(text).replace("!", r"\u0021")  # viser looks for ![images]() even in it
    return f"<div style={{{json.dumps(BLOCK)}}}>{{{string}}}</div>"


def download(mesh: Mesh, client: ClientHandle) -> None:
    """To the browser's machine, which over SSH is not the run's."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "mesh.ply")
        write_mesh(mesh, path)
        client.send_file_download(path.name, path.read_bytes())
