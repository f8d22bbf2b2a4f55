"""A 1080p walk-through video of a generated room, and the score of a run made from that video.

docs/commands.md gives the steps between the two.
"""

import json
import subprocess
from pathlib import Path

import numpy as np
import torch
import tyro
from scipy.spatial.transform import Rotation

from quicksplat_ns.capture import Similarity
from quicksplat_ns.mesh import read_mesh, score_mesh
from quicksplat_ns.rooms import generate_room

SEED, PATH = 0, "tour"
FRAMES, RATE = 60, 3  # each is ray traced, so there are no more than will be extracted
WIDTH, HEIGHT = 1920, 1080


def film(video: Path, /) -> None:
    """Write the video."""
    room = generate_room(SEED, views=FRAMES, width=WIDTH, height=HEIGHT, path=PATH)
    raw = f"-f rawvideo -pix_fmt rgb24 -s {WIDTH}x{HEIGHT} -r {RATE} -i -"
    words = f"ffmpeg -v error -y {raw} -c:v libx264 -pix_fmt yuv420p".split()
    subprocess.run([*words, video], input=room.capture.views.photos.numpy().tobytes(), check=True)


def score(capture: Path, mesh: Path, /) -> None:
    """Score a mesh, moved by the similarity that best takes COLMAP's cameras to the true ones."""
    room = generate_room(SEED, views=FRAMES, width=480, height=270, held_out=12, path=PATH)
    frames = json.loads((capture / "transforms.json").read_text())["frames"]
    found = np.array([frame["transform_matrix"] for frame in frames])[:, :3, 3]
    numbers = [int(Path(frame["file_path"]).stem.removeprefix("frame_")) - 1 for frame in frames]
    true = room.truth.cameras.centres[numbers].double().numpy()

    source, target = found - found.mean(0), true - true.mean(0)
    rotation = Rotation.align_vectors(target, source)[0].as_matrix()
    scale = (source @ rotation.T * target).sum() / np.square(source).sum()
    to_true = Similarity.of(rotation, scale, true.mean(0) - scale * rotation @ found.mean(0))
    errors = to_true.apply(torch.tensor(found)).numpy() - true
    scores = {"posed": len(frames), "camera_rms": np.sqrt(np.square(errors).sum(1).mean())}
    scores |= score_mesh(read_mesh(mesh).moved(to_true), room.held_out_truth)
    print(json.dumps({name: round(float(value), 4) for name, value in scores.items()}))


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"film": film, "score": score}, description=__doc__)
