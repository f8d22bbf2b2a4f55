"""A vertex's support comes from measured depth, and the picture of coverage shows where it is."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from quicksplat_ns.capture import Similarity
from quicksplat_ns.evidence import ask
from quicksplat_ns.evidence.facts import VOXEL
from quicksplat_ns.mesh import coverage_picture, fuse
from quicksplat_ns.priors.control import disks_on_surface
from quicksplat_ns.rooms import generate_room
from quicksplat_ns.scene import Scene, mesh_scene


@pytest.fixture(scope="module")
def half_measured():
    """Disks on all of a room's true surface. Only the half with the lower y is measured."""
    room = generate_room(0, views=12, width=96, height=72, path="tour")
    truth, views = room.truth, replace(room.capture.views, cameras=room.truth.cameras)
    whole = fuse(truth, None, VOXEL / 2)
    disks = disks_on_surface(whole.vertices, whole.vertex_normals(), whole.colours / 255)
    middle = truth.cameras.centres[:, 1].mean()
    measured = truth.where(truth.cameras.unproject(truth.depth)[..., 1] < middle)
    support = ask(disks.positions, measured, VOXEL).near
    voxels, gains = torch.zeros(0, 3, dtype=torch.int32), torch.ones(len(views), 3)
    scene = Scene(disks, support, voxels, truth.cameras, gains, Similarity())
    return mesh_scene(scene, views), measured, middle


def test_support_counts_the_photos_that_measured_a_vertex(half_measured):
    mesh, measured, middle = half_measured
    unmeasured = mesh.vertices[:, 1] > middle + 0.2
    assert unmeasured.float().mean() > 0.2
    assert mesh.support[unmeasured].max() == 0

    direct = ask(mesh.vertices, measured, VOXEL).near[~unmeasured]
    assert direct.mean() > 1.5
    carried = mesh.support[~unmeasured]  # by the disks, so it is a little smoother
    assert 0.8 < carried.mean() / direct.mean() < 1.25
    assert torch.corrcoef(torch.stack([carried, direct]))[0, 1] > 0.8


def test_the_picture_looks_down_with_y_up_the_page(half_measured):
    mesh, measured, _ = half_measured
    red, green, blue = np.asarray(coverage_picture(mesh, measured.cameras), int)[:-50].T
    unmeasured, supported = red > 3 * green, (green > 0.6 * red) & (abs(red - blue) > 20)
    height = red.shape[1]
    assert unmeasured[:, : height // 3].mean() > 0.1
    assert supported[:, -height // 3 :].mean() > 0.1
    assert supported[:, : height // 3].mean() < 0.001
