"""A capture saved again in the other forms that users bring, and the score of each.

python benchmarks/forms.py SCENE...
"""

import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import cases
import numpy as np
import tyro
from PIL import Image
from plyfile import PlyData, PlyElement
from scipy.spatial.transform import Rotation
from timing import METHODS, heading

from quicksplat_ns import load_capture, reconstruct
from quicksplat_ns.capture import Similarity
from quicksplat_ns.mesh import read_truth, score_mesh
from quicksplat_ns.readers.frames import INTRINSICS

TURN = Rotation.from_euler("xz", [90, 25], degrees=True).as_matrix()
TO_MAP = Similarity.of(TURN, 3.7, np.array([690_000, 5_330_000, 520]))
ENLARGED = 1.5

Change = Callable[[Image.Image, dict], Image.Image]  # of a photo, and of its frame in place
Form = Callable[[Path, dict], Similarity | None]  # gives the move of the frame, if there is one


def georeferenced(folder: Path, meta: dict) -> Similarity:
    for frame in meta["frames"]:
        frame["transform_matrix"] = (TO_MAP.matrix @ frame["transform_matrix"]).tolist()
    meta |= {"applied_transform": np.eye(4)[[1, 2, 0]].tolist(), "applied_scale": 0.5}
    path = folder / meta["ply_file_path"]
    points = PlyData.read(path, mmap=False)["vertex"].data
    points = points.astype([(n, "f8" if n in "xyz" else "u1") for n in points.dtype.names])
    given = np.stack([points["x"], points["y"], points["z"], np.ones(len(points))])
    points["x"], points["y"], points["z"], _ = TO_MAP.matrix @ given
    PlyData([PlyElement.describe(points, "vertex")]).write(path)
    return TO_MAP


def without_points(_: Path, meta: dict) -> None:
    del meta["ply_file_path"]


def turned(photo: Image.Image, frame: dict) -> Image.Image:
    """A quarter turn anticlockwise."""
    fx, fy, cx, cy, width, height = (frame[key] for key in INTRINSICS)
    frame.update(zip(INTRINSICS, (fy, fx, cy, width - cx, height, width), strict=True))
    pose = np.array(frame["transform_matrix"])[:, [1, 0, 2, 3]] * [-1, 1, 1, 1]
    frame["transform_matrix"] = pose.tolist()
    return photo.transpose(Image.Transpose.ROTATE_90)


def upside_down(photo: Image.Image, frame: dict) -> Image.Image:
    return turned(turned(photo, frame), frame)


def enlarged(photo: Image.Image, frame: dict) -> Image.Image:
    frame.update({key: ENLARGED * frame[key] for key in INTRINSICS})
    return photo.resize((round(frame["w"]), round(frame["h"])), Image.Resampling.LANCZOS)


def photos(*changes: Change) -> Form:
    """The photos take the changes in turn."""

    def form(folder: Path, meta: dict) -> None:
        for index, frame in enumerate(meta["frames"]):
            frame.update({key: (meta | frame)[key] for key in INTRINSICS})
            path = folder / frame["file_path"]
            changes[index % len(changes)](Image.open(path), frame).save(path, quality=95)

    return form


FORMS: dict[str, Form] = {
    "as given": lambda *_: None,
    "georeferenced": georeferenced,
    "no points": without_points,
    "mixed": photos(turned, enlarged, lambda photo, _: photo.copy()),
    "turned": photos(turned),
    "upside down": photos(upside_down),
    "grey": photos(lambda photo, _: photo.convert("L")),
}


def f_score(scene: Path, form: Form, method: str) -> float:
    with tempfile.TemporaryDirectory() as temporary:
        folder = shutil.copytree(scene, Path(temporary, "scene"), copy_function=shutil.copyfile)
        meta = json.loads((folder / "transforms.json").read_bytes())
        move = form(folder, meta) or Similarity()
        (folder / "transforms.json").write_text(json.dumps(meta))
        mesh = reconstruct(load_capture(folder), METHODS[method]).mesh
    return score_mesh(mesh.moved(move.inverse()), *read_truth(scene))["f_5cm"]


def main(
    scenes: list[Path], /, forms: tuple[str, ...] = tuple(FORMS), method: str = "quicksplat-fast"
) -> None:
    """Prints a Markdown table. The scenes are captures with points and ground truth."""
    print(cases.hardware())
    heading("Form", *(scene.name for scene in scenes))
    for name in forms:
        scores = (f"{f_score(scene, FORMS[name], method):.3f}" for scene in scenes)
        print(f"| {name} |", " | ".join(scores), "|", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
