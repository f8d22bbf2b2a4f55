"""Small generated rooms, written down in the layout of ScanNet++."""

import json
from functools import cache

import numpy as np
import torch
from nerfstudio.data.utils import colmap_parsing_utils as colmap
from PIL import Image

from quicksplat_ns.capture import Cameras, DepthMaps
from quicksplat_ns.mesh import fuse, write_mesh
from quicksplat_ns.rooms import Flaws, generate_room

VIEWS, HELD_OUT, WIDTH, HEIGHT = 10, 2, 96, 64
SCAN_VOXEL = 0.05
SCAN_TO_LISTED = np.array([[0.0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0], [0, 0, 0, 1]])
OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])


@cache
def room(seed=5):
    size = {"views": VIEWS, "held_out": HELD_OUT, "width": WIDTH, "height": HEIGHT}
    return generate_room(seed, **size, path="scan", flaws=Flaws.none())


@cache
def scan(seed=5):
    """What stands for the laser's mesh: the true depths fused, in metres with +z up."""
    cameras, photos = _every_view(room(seed))
    depth = torch.cat([room(seed).truth.depth, room(seed).held_out_truth.depth])
    return fuse(DepthMaps.certain(cameras, depth), photos, SCAN_VOXEL)


def scene_id(seed):
    return f"{seed:010x}"


def write_data_set(root, train=(5,), val=()):
    """`root/splits` and `root/data/ID`, with a scene for each seed. Returns `root`."""
    (root / "splits").mkdir(parents=True, exist_ok=True)
    for split, seeds in ("train", train), ("val", val):
        names = "".join(f"{scene_id(seed)}\n" for seed in seeds)
        (root / "splits" / f"nvs_sem_{split}.txt").write_text(names)
    for seed in {*train, *val}:
        write_scene(root / "data" / scene_id(seed), seed)
    return root


def write_scene(folder, seed=5):
    """One scene: `scans/` and `dslr/`. The last HELD_OUT photos are its test frames."""
    write_mesh(scan(seed), folder / "scans" / "mesh_aligned_0.05.ply")
    dslr = folder / "dslr"
    for name in "resized_undistorted_images", "resized_undistorted_masks", "nerfstudio", "colmap":
        (dslr / name).mkdir(parents=True)
    cameras, photos = _every_view(room(seed))
    names = [f"DSC{number:05}.JPG" for number in range(len(photos))]
    frames = []
    for name, photo, matrix in zip(names, photos, cameras.world_to_camera.numpy(), strict=True):
        mask = name.replace(".JPG", ".png")
        Image.fromarray(photo.numpy()).save(dslr / "resized_undistorted_images" / name, quality=95)
        Image.new("L", (WIDTH, HEIGHT), 255).save(dslr / "resized_undistorted_masks" / mask)
        pose = SCAN_TO_LISTED @ np.linalg.inv(np.vstack([matrix, [0, 0, 0, 1]])) @ OPENGL
        frame = {"file_path": name, "mask_path": mask, "transform_matrix": pose.tolist()}
        frames.append(frame | {"is_bad": False})
    lens = dict(zip(("fl_x", "fl_y", "cx", "cy"), cameras.intrinsics[0].tolist(), strict=True))
    listing = lens | {"w": WIDTH, "h": HEIGHT, "camera_model": "PINHOLE", "has_mask": True}
    listing |= {"frames": frames[:VIEWS], "test_frames": frames[VIEWS:]}
    (dslr / "nerfstudio" / "transforms_undistorted.json").write_text(json.dumps(listing))
    lists = {"train": names[:VIEWS], "test": names[VIEWS:], "has_masks": True}
    (dslr / "train_test_lists.json").write_text(json.dumps(lists))
    _write_model(dslr / "colmap", cameras, names, room(seed).capture.points)
    return folder


def _every_view(generated):
    parts = generated.truth.cameras, generated.held_out.cameras
    poses, lenses = (
        torch.cat([getattr(part, name) for part in parts])
        for name in ("world_to_camera", "intrinsics")
    )
    photos = torch.cat([generated.capture.views.photos, generated.held_out.photos])
    return Cameras(poses, lenses, WIDTH, HEIGHT), photos


def _write_model(folder, cameras, names, points):
    """In the scan's frame. As in the data set, its fisheye lens is not that of the photos."""
    lens = np.pad(0.8 * cameras.intrinsics[0].double().numpy(), (0, 4), constant_values=0.01)
    seen = np.ones((2, 2)), np.array([1, -1])
    images = {
        n: colmap.Image(n, colmap.rotmat2qvec(matrix[:, :3]), matrix[:, 3], 1, name, *seen)
        for n, (name, matrix) in enumerate(
            zip(names, cameras.world_to_camera.double().numpy(), strict=True), start=1
        )
    }
    colours = (255 * points.colours).round().byte().numpy()
    tracks = {
        n: colmap.Point3D(n, xyz, rgb, 0.1, *np.ones((2, 2), int))
        for n, (xyz, rgb) in enumerate(zip(points.positions.numpy(), colours, strict=True), start=1)
    }
    fisheye = {1: colmap.Camera(1, "OPENCV_FISHEYE", WIDTH, HEIGHT, lens)}
    colmap.write_model(fisheye, images, tracks, folder, ".txt")
