"""A whole reconstruction with no data and no GPU."""

from pathlib import Path

from PIL import Image

from quicksplat_ns.mesh import overview, read_truth, score_mesh, write_mesh
from quicksplat_ns.plugin.console import CONSOLE, print_command, print_table
from quicksplat_ns.readers import load_capture
from quicksplat_ns.reconstruct import reconstruct
from quicksplat_ns.rooms import generate_room, save_room
from quicksplat_ns.settings import Settings

# Small enough for two CPU cores. For them too, the demo leaves refinement out.
PHOTOS, HELD_OUT = 30, 6
WIDTH, HEIGHT = 256, 192


def run_demo(folder: Path, seed: int, priors: str) -> None:
    scene, mesh_path, picture_path = folder / "room", folder / "mesh.ply", folder / "mesh.png"
    CONSOLE.print(f"Generating a room and photographing it, in {scene}")
    room = generate_room(
        seed, views=PHOTOS, width=WIDTH, height=HEIGHT, held_out=HELD_OUT, path="tour"
    )
    save_room(room, scene)

    capture = load_capture(scene)
    CONSOLE.print(f"Reconstructing it from {len(capture.views)} photos")
    with CONSOLE.status("The first run also compiles the kernels"):
        result = reconstruct(capture, Settings(priors=priors, refinement="none"))
        write_mesh(result.mesh, mesh_path)
        mesh = result.mesh.to("cpu")
        Image.fromarray(overview(mesh).numpy()).save(picture_path)
        score = score_mesh(mesh, *read_truth(scene))

    print_table(
        [
            ("F-score at 5 cm", f"{score['f_5cm']:.3f}", "of 1"),
            ("chamfer distance", f"{100 * score['chamfer']:.1f}", "cm"),
            ("mean depth error", f"{100 * score['abs_err']:.1f}", "cm"),
            ("triangles", f"{len(mesh.faces):,}", ""),
            ("photos to mesh", f"{result.seconds['total']:.1f}", "s"),
        ]
    )
    CONSOLE.print(f"Mesh: {mesh_path}\nPicture: {picture_path}\nThe same through Nerfstudio:")
    print_command("ns-train", "quicksplat-fast", "--data", scene)
