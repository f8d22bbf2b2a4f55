"""Atlases, baking and the export formats, on shapes whose colours are known in closed form."""

import json
import struct
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from scipy.ndimage import map_coordinates

from quicksplat_ns.capture import Similarity, Views
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.files import write_together
from quicksplat_ns.mesh import Mesh
from quicksplat_ns.mesh.atlas import unwrap
from quicksplat_ns.mesh.editing import floor_height, simplified
from quicksplat_ns.mesh.formats import write_export
from quicksplat_ns.mesh.texture import bake
from tests.twins.shapes import box_depth, looking, nearest, plane_depth

BOARD = (-0.3, -0.3, 0.499), (0.3, 0.3, 0.5)
FAR_AWAY = Similarity.of(shift=np.array([4.5e5, 5.4e6, 300.0]))


def grid(place, rows, columns):
    """The surface `place(u, v)` for both in 0..1."""
    u, v = torch.cartesian_prod(torch.linspace(0, 1, rows), torch.linspace(0, 1, columns)).T
    a = torch.arange(rows * columns).view(rows, columns)[:-1, :-1].flatten()
    faces = torch.stack([a, a + columns, a + columns + 1, a, a + columns + 1, a + 1], dim=1)
    return Mesh.grey(torch.stack(place(u, v), dim=1), faces.view(-1, 3))


def square(half, height, steps=41):
    return grid(lambda u, v: (half * (2 * u - 1), half * (2 * v - 1), height + 0 * u), steps, steps)


def joined(*meshes):
    starts = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes])
    faces = [mesh.faces + start for mesh, start in zip(meshes, starts, strict=False)]
    return Mesh.grey(torch.cat([mesh.vertices for mesh in meshes]), torch.cat(faces))


def paint(points):
    """Stripes of 12 cm on the floor, and a red board above it."""
    x, y, z = points.unbind(-1)
    floor = 100 + 50 * torch.stack([(2 * x + y).sin(), (50 * x).sin(), (50 * y).sin()], dim=-1)
    return torch.where(z[..., None] > 0.25, torch.tensor([190.0, 20, 20]), floor)


@pytest.fixture(scope="module")
def baked():
    """A floor of eight faces. The board that hides parts of it has been cropped away."""
    angles = torch.arange(8) * torch.pi / 4
    eyes = torch.stack([1.2 * angles.cos(), 1.2 * angles.sin(), 1.5 + 0 * angles], dim=1)
    cameras = looking(eyes, eyes * torch.tensor([0.15, 0.15, 0]), 200, 160, 140)
    depth = nearest(plane_depth(cameras, (0, 0, 1), 0), box_depth(cameras, *BOARD))
    gains = torch.tensor([0.75, 1 / 0.75]).repeat_interleave(4)[:, None, None, None]
    masks = torch.ones_like(depth, dtype=torch.bool)
    masks[::2, 60:110, 30:80] = False
    photos = (paint(cameras.unproject(depth)) * gains * masks[..., None]).round().byte()
    views = Views(cameras, photos, masks)

    floor, whole = square(0.9, 0, 3), joined(square(1.5, 0, 101), square(0.3, 0.5))
    return floor, bake(floor, whole, lambda _: (cameras, (views[[i]] for i in range(8))), 256)


def colour_errors(corners, places, image):
    """At random points of faces [F, 3, 3], many on edges, with places [F, 3, 2] as glTF's."""
    weights = np.random.default_rng(0).dirichlet([0.3] * 3, 500)
    x, y = (weights @ places).reshape(-1, 2).T * np.array(image.shape[1::-1])[:, None] - 0.5
    shown = [map_coordinates(plane, [y, x], float, order=1) for plane in image.transpose(2, 0, 1)]
    return np.abs(np.stack(shown, 1) - paint(torch.tensor(weights @ corners)).view(-1, 3).numpy())


def test_a_texture_is_sharp_and_shows_no_exposure_occluder_mask_or_seam(baked):
    mesh, texture = baked
    parts = mesh.vertices[mesh.faces], texture.corners, texture.image
    errors = colour_errors(*(part.numpy() for part in parts))
    assert max(texture.image.shape) <= 256
    assert errors.mean() < 4  # without the stripes it would be 21
    assert errors.max() < 30


@pytest.mark.parametrize("suffix", ["ply", "obj", "glb"])
def test_another_reader_finds_the_texture_and_georeferenced_positions(baked, tmp_path, suffix):
    mesh, texture = baked
    write_export(mesh.moved(FAR_AWAY), texture, tmp_path / f"mesh.{suffix}")
    read = trimesh.load(tmp_path / f"mesh.{suffix}", force="mesh", process=False)
    corners = read.triangles - FAR_AWAY.matrix[:3, 3]
    np.testing.assert_allclose(corners, mesh.vertices[mesh.faces], atol=1e-6)
    material = read.visual.material
    image = material.baseColorTexture if suffix == "glb" else material.image
    places = read.visual.uv[read.faces] * [1, -1] + [0, 1]  # trimesh counts from the bottom
    assert colour_errors(corners, places, np.asarray(image)).mean() < 4


def test_vertex_colours_are_srgb_in_obj_and_linear_in_gltf(tmp_path):
    mesh = square(1, 0, 2)
    mesh = replace(mesh, colours=torch.tensor([[255, 128, 3]]).byte().repeat(4, 1))
    for name in "mesh.obj", "mesh.glb":
        write_export(mesh, None, tmp_path / name)
    assert trimesh.load(tmp_path / "mesh.obj").visual.vertex_colors[0].tolist()[:3] == [255, 128, 3]

    content = (tmp_path / "mesh.glb").read_bytes()
    total, length = struct.unpack_from("<II", content, 8)
    tree = json.loads(content[20 : 20 + length])
    accessor = tree["accessors"][tree["meshes"][0]["primitives"][0]["attributes"]["COLOR_0"]]
    start = 28 + length + tree["bufferViews"][accessor["bufferView"]]["byteOffset"]
    assert struct.unpack_from("<3f", content, start) == pytest.approx([1, 0.2159, 0.0009], abs=1e-4)
    assert total == len(content)


def test_a_ramp_that_passes_under_itself_gets_texels_for_both_levels():
    def ramp(u, v):
        radius, angle = 0.15 + 0.15 * u, 3 * torch.pi * v
        return 0.32 + radius * angle.cos(), 0.32 + radius * angle.sin(), 0.3 * v

    mesh = grid(ramp, 6, 90)
    atlas = unwrap(mesh, 0.004, 512)
    assert len(atlas.faces.unique()) == len(mesh.faces)
    area = float(mesh.area_vectors()[:, 2].sum())
    assert len(atlas.faces) * 0.004**2 == pytest.approx(area, rel=0.03)


def test_a_texture_too_small_for_the_pieces_is_refused():
    with pytest.raises(QuickSplatError, match="too many pieces"):
        unwrap(square(10, 0), 0.01, 64)


def test_a_sieve_is_simplified_as_far_as_asked_and_keeps_its_colours():
    pytest.importorskip("fast_simplification")
    mesh = square(1, 0)
    colours = (127 * (mesh.vertices + 1)).byte()
    sieve = replace(mesh, colours=colours).where(torch.rand(len(colours)) > 0.1)
    small = simplified(sieve, 100)
    assert 90 < len(small.faces) <= 100
    assert (small.colours - 127 * (small.vertices + 1)).abs().mean() < 8


def test_the_floor_is_neither_a_larger_table_nor_a_pit():
    pit, floor, table = square(0.2, -1.7), square(0.7, -1.4), square(1, -0.6)
    assert floor_height(joined(pit, floor, table)) == pytest.approx(-1.4)
    assert floor_height(replace(table, faces=table.faces.flip(1))) is None  # a ceiling


def test_files_that_need_each_other_are_replaced_together_or_not_at_all(tmp_path):
    (tmp_path / "image").write_text("old")
    with pytest.raises(QuickSplatError, match=r"Cannot write .*mesh"):
        write_together({tmp_path / "image": [b"new"], tmp_path / "image" / "mesh": [b"new"]})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
