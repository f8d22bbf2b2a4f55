"""Times each stage and each interface, on small and large input, beside the peers.

python benchmarks/speed.py --scenes FOLDER... --parts scenes rasterizer
"""

import tempfile
from pathlib import Path
from typing import Literal, get_args

import cases
import compilation
import interfaces
import rasterizer
import stages
import torch
import tyro
import unet

Part = Literal[
    "compilation", "scenes", "flat", "photos", "floor", "viewer", "rasterizer", "unet", "commands"
]
Method = Literal["quicksplat-fast", "quicksplat"]


def main(
    parts: tuple[Part, ...] = get_args(Part),
    scenes: tuple[Path, ...] = (),
    methods: tuple[Method, ...] = get_args(Method),
    peers: tuple[str, ...] = ("splatfacto",),
    output_dir: Path = Path("outputs"),
    photos: int = 80,
    size: tuple[int, int] = stages.SIZE,
    rooms: int = 20,
    alone: int = 20,
) -> None:
    """Prints a Markdown table for each part. All of them together need a GPU, or hours.

    Args:
        parts: They run in the order of this list of choices.
        scenes: Captures for the parts `scenes` and `commands`.
        methods: Ours, for every part that reconstructs.
        peers: Other methods of Nerfstudio, for the part `commands`.
        output_dir: Where that part leaves its runs, for `quicksplat compare`.
        photos: The part `photos` takes this many of one room, then ten times as many.
        size: Of those photos.
        rooms: Of the floor, each with 150 photos.
        alone: How many of the floor's rooms are also reconstructed alone, and scored.
    """
    print(f"{cases.hardware()}, {torch.get_num_threads()} threads; torch {torch.__version__}")
    runs = {
        "scenes": lambda: stages.scenes(scenes, methods),
        "flat": lambda: stages.flat(methods),
        "photos": lambda: stages.photos(photos, size, methods),
        "floor": lambda: stages.floor(rooms, alone, methods),
        "viewer": interfaces.viewer,
        "rasterizer": rasterizer.main,
        "unet": unet.main,
        "commands": lambda: interfaces.commands(scenes, methods + peers, output_dir),
    }
    with tempfile.TemporaryDirectory() as cache:
        if "compilation" in parts:
            compilation.empty_caches(Path(cache))
            compilation.main(Path(cache), methods[-1])
        elif {"scenes", "flat", "photos", "floor"} & set(parts):
            stages.warm_up()
        for name, run in runs.items():
            if name in parts:
                run()


if __name__ == "__main__":
    tyro.cli(main)
