"""The options of `ns-export quicksplat-mesh` and `quicksplat export`. It imports nothing heavy."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.plugin.console import plain_failures

Triple = tuple[float, float, float]
FEWEST_FACES = 10
TEXTURE_SIDES = 64, 8192
_LENGTHS = "voxel_size", "metres_per_unit", "ruler_length", "true_length", "obb_scale"


@dataclass
class ExportMesh:
    """Write a mesh from any run whose model renders depth."""

    load_config: Path
    """The run's config.yml."""
    output_dir: Path
    """The folder for mesh.ply, mesh.obj or mesh.glb."""
    format: Literal["ply", "obj", "glb"] = "ply"
    """The file's format."""
    frame: Literal["input", "level", "nerfstudio"] = "input"
    """That of the capture's poses; upright, with the floor at zero; or that of the exported splats
    and cameras."""
    metres_per_unit: float | None = None
    """With `--frame level`: the length of the input's unit. The default is the run's, if any."""
    ruler_length: float | None = None
    """With `--frame level`: a length in the input's units, as the viewer's ruler reads it."""
    true_length: float | None = None
    """What `--ruler-length` really is, in metres."""
    voxel_size: float | None = None
    """The spacing of the vertices, in the input's units. The default is about 2 cm in a room."""
    min_support: float = 0.0
    """Drop surface that fewer photos measured. 0.5 drops what is guessed; 3 keeps what is sure."""
    obb_center: Triple | None = None
    """The centre of a crop box in Nerfstudio's frame, as the viewer gives it."""
    obb_rotation: Triple | None = None
    """The crop box's roll, pitch and yaw, in radians."""
    obb_scale: Triple | None = None
    """The crop box's sides."""
    target_num_faces: int | None = None
    """Simplify the mesh to at most this many triangles."""
    texture: bool = False
    """Bake the photos into a texture, in place of colours at the vertices."""
    num_pixels_per_side: int = 4096
    """The most pixels along each side of the texture."""

    def main(self) -> None:
        with plain_failures():
            self._check()
            from quicksplat_ns.plugin.exporting import export

            export(self)

    def _check(self) -> None:
        """What can be refused before the run is opened."""
        for name, value in vars(self).items():
            numbers = value if isinstance(value, tuple) else [value]
            flag = f"--{name.replace('_', '-')}"
            if any(isinstance(number, float) and not math.isfinite(number) for number in numbers):
                raise QuickSplatError(f"{flag} must be finite.")
            if name in _LENGTHS and value is not None and min(numbers) <= 0:
                raise QuickSplatError(f"{flag} must be positive.")
        ruler = self.ruler_length, self.true_length
        box = self.obb_center, self.obb_scale
        least, most = TEXTURE_SIDES
        faults = {
            "Give --ruler-length and --true-length together.": any(ruler) and not all(ruler),
            "Give --metres-per-unit or --ruler-length, not both.": (
                any(ruler) and self.metres_per_unit
            ),
            "Only --frame level is scaled to metres. Add that, or leave the lengths out.": (
                (any(ruler) or self.metres_per_unit) and self.frame != "level"
            ),
            "A crop box needs both --obb-center and --obb-scale.": (
                (any(box) or self.obb_rotation) and not all(box)
            ),
            "--min-support must not be negative.": self.min_support < 0,
            f"--target-num-faces must be at least {FEWEST_FACES}.": (
                self.target_num_faces is not None and self.target_num_faces < FEWEST_FACES
            ),
            f"--num-pixels-per-side must be between {least} and {most}.": (
                not least <= self.num_pixels_per_side <= most
            ),
            f"{self.load_config} is not a file. Give a run's config.yml.": (
                not self.load_config.is_file()
            ),
        }
        for fault, found in faults.items():
            if found:
                raise QuickSplatError(fault)
