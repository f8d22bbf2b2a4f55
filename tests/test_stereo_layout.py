"""The box of `test_stereo_mirrors`, as the stereo network is told of it."""

import pytest
import torch
from scipy.spatial.transform import Rotation

from quicksplat_ns import backend
from quicksplat_ns.capture import DepthMaps, Similarity
from quicksplat_ns.stereo.layout import THROUGH, Layout
from quicksplat_ns.stereo.planes import aligned_planes
from tests.test_stereo_mirrors import photos_of, seen

MATCHED, REFUTED, ALIKE, HEIGHT = 1, 2, 3, -1  # among the cues
ASKEW = Similarity.of(Rotation.from_euler("xz", [20, 35], degrees=True).as_matrix(), 1, [1, 2, 3])


def read(maps, mirrored=True):
    """From a frame that is not level."""
    device = backend.default_device()
    photos, maps = photos_of(maps, mirrored).to(device), maps.moved(ASKEW).to(device)
    found = Layout.of(maps, photos).read(slice(None), maps, 1 / maps.depth.clamp(min=0.1))
    return [each.cpu() for each in found]


def test_rays_and_heights_are_those_of_the_level_room():
    closed, _ = seen(sill=0.5, beyond=6)
    rays, _, cues = read(closed)
    heights = closed.cameras.unproject(closed.depth)[..., 2]
    assert (1.3 + rays[:, 2] * closed.depth - heights).abs().max() < 0.02
    assert ((2 * cues[:, HEIGHT]).sinh() / 4 - heights).abs().median() < 0.02


@pytest.mark.parametrize(("sill", "beyond", "mirror"), [(0.5, 6, True), (0, 3.5, False)])
def test_a_hole_is_offered_its_wall_with_what_a_reflection_in_it_meets(sill, beyond, mirror):
    closed, through = seen(sill, beyond)
    _, on_plane, cues = read(through, mirror)
    hole = through.depth > closed.depth + 0.5
    assert ((on_plane * closed.depth - 1).abs() < 0.02)[hole].float().mean() > 0.95
    assert cues[:, THROUGH][hole].mean() > 0.95
    assert cues[:, THROUGH][through.depth == closed.depth].mean() < 0.01
    matched, refuted, alike = (cues[:, cue][hole].median() for cue in (MATCHED, REFUTED, ALIKE))
    assert (matched > refuted, alike > 0) == (mirror, mirror)


def test_where_nothing_is_sure_there_are_no_planes():
    closed, _ = seen(sill=0.5, beyond=6)
    _, on_plane, cues = read(DepthMaps(closed.cameras, closed.depth, 0.1 * closed.confidence))
    assert torch.allclose(on_plane, 1 / closed.depth)
    assert cues.isfinite().all()
    assert not cues[:, THROUGH].any()


@pytest.mark.parametrize(
    ("slope", "right"),
    [((0.4, 0, 0), [0, 3]), ((0, 0, -0.7), [2]), ((0.3, 0.15, 0), [3]), ((0.3, 0, -0.3), [])],
)
def test_one_row_of_depths_settles_a_plane_that_is_known_to_be_level_or_plumb(slope, right):
    across, down = torch.meshgrid(*(torch.linspace(-0.3, 0.3, n) for n in (20, 15)), indexing="xy")
    rays = torch.stack([1 - 0.5 * down, across, -0.5 - down - 0.2 * across])[None]
    nearness = torch.einsum("i,vihw->vhw", torch.tensor(slope).float(), rays)
    weights = torch.zeros_like(nearness).index_fill(1, torch.tensor(7), 1)
    links = torch.full((1, 2, 15, 20), 0.99)
    fits, errors = aligned_planes(nearness.where(weights > 0, 9), weights, links, rays)
    wrong = (fits / nearness - 1).abs().amax((0, 2, 3))
    assert (wrong < 0.01).nonzero()[:, 0].tolist() == right
    assert (errors[0, right] < 0.01).all()
