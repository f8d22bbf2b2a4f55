"""CPU seconds of each step of an export: python benchmarks/export.py RUN/config.yml"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from quicksplat_ns.mesh.editing import simplified
from quicksplat_ns.mesh.formats import write_export
from quicksplat_ns.mesh.texture import bake
from quicksplat_ns.plugin.meshing import mesh_run
from quicksplat_ns.plugin.runs import Run, open_run

FACES, SIDE = 50_000, 4096


def timed(name: str, step: Callable[..., Any], *args: Any) -> Any:
    started = time.process_time()
    result = step(*args)
    print(f"{name:45} {time.process_time() - started:6.2f} s", flush=True)
    return result


def main() -> None:
    run = Run.of(open_run(Path(sys.argv[1]))[1])
    whole = timed(f"mesh {len(run.cameras)} photos", mesh_run, run)
    whole = whole.to("cpu").moved(run.input_to_working)
    small = timed(f"simplify to {FACES:,} faces", simplified, whole, FACES)
    for mesh in small, whole:
        name = f"texture {len(mesh.faces):,} faces"
        texture = timed(name, bake, mesh, whole, run.photos_at, SIDE)
    with tempfile.TemporaryDirectory() as folder:
        for name in "mesh.ply", "mesh.obj", "mesh.glb":
            timed(f"write {name}, textured", write_export, whole, texture, Path(folder, name))


if __name__ == "__main__":
    main()
