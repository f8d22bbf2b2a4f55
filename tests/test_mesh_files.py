import json
import resource
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from plyfile import PlyData

from quicksplat_ns.capture import Similarity
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.mesh import Mesh, read_mesh, read_truth, write_mesh
from tests.twins.mesh import require_open3d

NEARBY = Similarity.of(scale=1.7, shift=np.array([0.1, 2.0, -3.0]))
GEOREFERENCED = Similarity.of(shift=np.array([500_000.0, 5_400_000.0, 300.0]))
TEXT = """ply
format ascii 1.0
element vertex 4
property float x
property float y
property float z
element face 1
property list uchar int vertex_index
end_header
0 0 0
1 0 0
1 1 0
0 1 0
"""


@pytest.fixture
def mesh():
    colours = torch.randint(256, (30, 3), dtype=torch.uint8)
    return Mesh(torch.randn(30, 3), torch.randperm(30).view(10, 3), colours, torch.rand(30))


@pytest.mark.parametrize(("frame", "real"), [(NEARBY, "f4"), (GEOREFERENCED, "f8")])
def test_a_mesh_comes_back_as_it_was_written(mesh, tmp_path, frame, real):
    path = tmp_path / "new" / "mesh.ply"
    write_mesh(mesh.moved(frame), path)
    assert PlyData.read(path)["vertex"].ply_property("x").val_dtype == real
    back = read_mesh(path).moved(frame.inverse())
    torch.testing.assert_close(back.vertices.float(), mesh.vertices, atol=1e-6, rtol=0)
    assert torch.equal(back.faces, mesh.faces)
    assert torch.equal(back.colours, mesh.colours)
    assert torch.equal(back.support, mesh.support)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("frame", [NEARBY, GEOREFERENCED])
def test_open3d_reads_our_files_and_we_read_its(mesh, tmp_path, frame):
    open3d, mesh = require_open3d(), mesh.moved(frame)
    write_mesh(mesh, tmp_path / "ours.ply")
    theirs = open3d.io.read_triangle_mesh(str(tmp_path / "ours.ply"))
    open3d.io.write_triangle_mesh(str(tmp_path / "theirs.ply"), theirs)
    back = read_mesh(tmp_path / "theirs.ply")
    torch.testing.assert_close(back.vertices, mesh.vertices, atol=1e-6, rtol=0)
    assert torch.equal(back.faces, mesh.faces)
    assert torch.equal(back.colours, mesh.colours)


def test_an_empty_mesh_is_not_written(mesh, tmp_path):
    with pytest.raises(QuickSplatError, match="No surface"):
        write_mesh(replace(mesh, faces=mesh.faces[:0]), tmp_path / "mesh.ply")
    assert not list(tmp_path.iterdir())


def test_a_write_that_stops_half_way_leaves_the_old_file_alone(mesh, tmp_path):
    path = tmp_path / "mesh.ply"
    path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))  # in bytes
    try:
        with pytest.raises(QuickSplatError, match=r"Cannot write .*mesh\.ply"):
            write_mesh(mesh, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_text_file_without_colours_is_read(tmp_path):
    (tmp_path / "mesh.ply").write_text(TEXT + "3 0 1 3\n")
    assert read_mesh(tmp_path / "mesh.ply").area_vectors().tolist() == [[0, 0, 0.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a photo", "Cannot read"),
        (TEXT, "Cannot read"),
        (TEXT + "4 0 1 2 3\n", "not triangles"),
        (TEXT + "3 0 1 4\n", "vertices are missing"),
        (TEXT.replace("face 1", "face 0"), "no faces"),
        (TEXT.replace("float z", "float w") + "3 0 1 2\n", "no vertex positions"),
    ],
)
def test_a_bad_file_gives_one_message(tmp_path, text, message):
    (tmp_path / "mesh.ply").write_text(text)
    with pytest.raises(QuickSplatError, match=message):
        read_mesh(tmp_path / "mesh.ply")


def test_truth_is_read_for_the_frames_that_have_it(mesh, tmp_path):
    with pytest.raises(QuickSplatError, match="Cannot read the ground truth"):
        read_truth(tmp_path)
    # OpenGL axes: at (1, 2, 3), looking along +y with +z up.
    pose = [[1, 0, 0, 1], [0, 0, -1, 2], [0, 1, 0, 3], [0, 0, 0, 1]]
    frames = [{"file_path": f"images/{name}.jpg", "transform_matrix": pose} for name in "abc"]
    frames[2]["fl_x"] = 20
    lens = {"fl_x": 10, "fl_y": 10, "cx": 2.5, "cy": 1.5}
    (tmp_path / "transforms.json").write_text(json.dumps(lens | {"frames": frames}))
    write_mesh(mesh, tmp_path / "gt" / "points.ply")
    with pytest.raises(QuickSplatError, match="no depth map"):
        read_truth(tmp_path)

    (tmp_path / "gt" / "depth").mkdir()
    for name, size in (("a", (3, 5)), ("c", (2, 4))):
        Image.fromarray(np.full(size, 2000, np.uint16)).save(tmp_path / f"gt/depth/{name}.png")
    truth, points = read_truth(tmp_path)
    corners = truth.cameras.unproject(truth.depth)[:, 0, 0]
    torch.testing.assert_close(corners, torch.tensor([[0.6, 4, 3.2], [0.8, 4, 3.2]]))
    assert truth.confidence.sum((1, 2)).tolist() == [15, 8]
    assert torch.equal(points, mesh.vertices)
