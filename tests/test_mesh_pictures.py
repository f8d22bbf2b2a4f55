import numpy as np
import pytest
import torch

from quicksplat_ns.capture import Similarity
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.mesh import Mesh, cast_depth, overview, picture
from tests.twins import mesh as twin
from tests.twins.shapes import box_depth, looking

LOW, HIGH = [-2.0, -1.5, 0.0], [2.0, 1.5, 2.5]


def room():
    """Twelve triangles that face inwards. The floor is red and the ceiling is blue."""
    vertices = torch.cartesian_prod(*torch.tensor([LOW, HIGH]).T)
    quads = [[0, 2, 3, 1], [4, 5, 7, 6], [0, 1, 5, 4], [2, 6, 7, 3], [0, 4, 6, 2], [1, 3, 7, 5]]
    faces = torch.tensor(quads)[:, [0, 1, 2, 0, 2, 3]].view(-1, 3)
    colours = torch.tensor([[200, 0, 0], [0, 0, 200]], dtype=torch.uint8).repeat(4, 1)
    return Mesh(vertices, faces, colours)


def cameras_inside():
    return looking(torch.rand(4, 3) + 0.2, 3 * torch.randn(4, 3), focal=25.0)


def test_depth_of_a_room_whose_faces_pass_behind_the_cameras():
    cameras = cameras_inside()
    torch.testing.assert_close(cast_depth(room(), cameras), box_depth(cameras, LOW, HIGH))


def test_depth_agrees_with_the_twin():
    vertices = (torch.randn(60, 1, 3) + 0.5 * torch.randn(60, 3, 3)).view(-1, 3)
    mesh, cameras = Mesh.grey(vertices, torch.arange(180).view(-1, 3)), cameras_inside()
    expected = twin.cast_depth(mesh, cameras)
    assert 0.1 < (expected > 0).float().mean() < 0.9
    torch.testing.assert_close(cast_depth(mesh, cameras), expected, atol=1e-4, rtol=1e-4)


def test_no_ray_slips_through_edges_that_lie_on_pixel_centres():
    cameras = looking([[0, 0, 1.25]], [[1, 0, 1.25]], 33, 33)
    cameras.intrinsics[0] = torch.tensor([8, 8, 16.5, 16.5])
    assert (cast_depth(room(), cameras) > 0).all()


def test_colours_are_interpolated_in_perspective():
    cameras = cameras_inside()
    blue = 200 * cameras.unproject(box_depth(cameras, LOW, HIGH))[..., 2] / 2.5
    expected = torch.stack([200 - blue, 0 * blue, blue], dim=-1)
    assert (picture(room(), cameras, coloured=True) - expected).abs().max() < 0.51


def test_shading_is_grey_on_white_and_follows_the_normals():
    cameras = looking([[9.0, 5, 7]], [[0.0, 0, 1]])
    image, hit = picture(room(), cameras), box_depth(cameras, LOW, HIGH) > 0
    assert (image[~hit] == 255).all()
    assert (image == image[..., :1]).all()
    assert image[hit].float().std() > 10


def test_the_overview_looks_through_the_ceiling_wherever_the_room_is():
    image = overview(room().moved(Similarity.of(scale=100, shift=np.array([5e5, 5e6, 0]))))
    colour, grey = image.int().chunk(2, dim=1)
    drawn = colour[..., 1] < 255
    assert drawn.float().mean() > 0.3
    assert not drawn[[0, -1]].any()
    assert not drawn[:, [0, -1]].any()
    assert ((colour[..., 0] > 100) & (colour[..., 2] == 0)).sum() > 0.3 * drawn.sum()
    assert (grey == grey[..., :1]).all()


def test_an_empty_mesh_is_missed_by_every_ray_and_has_no_overview():
    empty = Mesh.grey(torch.zeros(0, 3), torch.zeros(0, 3, dtype=torch.int64))
    assert not cast_depth(empty, cameras_inside()).any()
    assert (picture(empty, cameras_inside()) == 255).all()
    with pytest.raises(QuickSplatError, match="nothing to draw"):
        overview(empty)
