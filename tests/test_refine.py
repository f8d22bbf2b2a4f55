from dataclasses import replace

import pytest
import torch

from quicksplat_ns.capture import DepthMaps, Views
from quicksplat_ns.evidence import extent
from quicksplat_ns.priors.control import disks_on_surface
from quicksplat_ns.refine import REPORTS, descent, published, refine_published
from quicksplat_ns.refine.descent import Schedule, descend
from quicksplat_ns.refine.flatness import Flatness
from quicksplat_ns.refine.patches import Patches
from quicksplat_ns.render import Rendering, render
from tests.test_evidence_facts import wall_evidence
from tests.twins.shapes import looking, plane_depth


def tilted_plane():
    """Its depth in four cameras, and their photos of its pattern, each at its own exposure."""
    cameras = looking(
        [[0.0, y, 0.1 * y] for y in (-0.4, -0.1, 0.2, 0.5)], [[2.0, 0, 0]], 96, 72, 90.0
    )
    maps = DepthMaps.certain(cameras, plane_depth(cameras, (0.9, 0.3, 0.2), 2.0))
    _, y, z = cameras.unproject(maps.depth).unbind(-1)
    pattern = 0.5 + 0.2 * (23 * y).sin() + 0.2 * (17 * z + 11 * y).sin()
    return maps, pattern * torch.tensor([1.0, 0.6, 0.8, 0.5]).view(4, 1, 1)


def grey_wall():
    points = torch.cartesian_prod(torch.tensor([2.0]), *[torch.arange(-0.5, 0.5, 0.02)] * 2)
    return disks_on_surface(points, torch.eye(3)[0].expand_as(points), torch.full_like(points, 0.5))


def test_patches_agree_best_at_the_true_depth_and_pull_towards_it():
    maps, grey = tilted_plane()
    patches = Patches(grey, grey > -1, maps.cameras, maps.depth)
    factors = torch.tensor([0.97, 0.99, 1.0, 1.01, 1.03], requires_grad=True)
    costs = torch.stack([patches.disagreement(maps.depth * f, torch.arange(4)) for f in factors])
    costs.sum().backward()
    assert costs.argmin() == 2
    assert factors.grad[[0, 1, 3, 4]].sign().tolist() == [-1, -1, 1, 1]


def test_masked_pixels_do_not_reach_the_patches():
    maps, grey = tilted_plane()
    counted = torch.ones_like(grey, dtype=torch.bool)
    counted[1, 20:50, 30:60] = False
    costs = [
        Patches(photos, counted, maps.cameras, maps.depth).disagreement(maps.depth, torch.arange(4))
        for photos in (grey, torch.where(counted, grey, torch.rand_like(grey)))
    ]
    assert (costs[0] - costs[1]).abs() < 1e-3


def test_bending_spares_a_tilted_plane_and_a_step_that_the_photo_shows():
    maps, _ = tilted_plane()
    step = (torch.arange(96) >= 48).expand_as(maps.depth).float()

    def bending(depth, grey):
        rendering = Rendering(*[depth] * 6)
        return Flatness(grey, depth > 0).bending(rendering, torch.arange(4))

    assert bending(maps.depth, 0 * step) < 1e-3
    assert bending(maps.depth * (1 + step), 0 * step) > 0.5
    assert bending(maps.depth * (1 + step), step / 2) < 1e-3


@pytest.mark.parametrize(("rooms", "turns"), [(1, 30), (2, 60)])
def test_descent_gives_every_view_its_turn_and_reaches_the_minimum(monkeypatch, rooms, turns):
    disks, batches = grey_wall(), []
    monkeypatch.setattr(extent, "DISKS_A_ROOM", len(disks) // rooms)
    monkeypatch.setattr(descent, "_VIEWS_A_CALL", 4)

    def objective(rendering, batch):
        batches.append(batch)
        return (rendering.depth[:, 4:8, 6:10] - 2.1).square().mean()

    cameras = looking([[0.0, 0, 0]] * 7, [[2.0, 0, 0]], 16, 12, 30.0)
    schedule = Schedule(70, 3, 0.02, 0, 0, 0, 0, last_rate=0.05)
    results = list(descend(disks, cameras, objective, schedule, seed=0))
    assert len(results) <= REPORTS
    assert torch.cat(batches).bincount().tolist() == [turns] * 7
    assert (render(results[-1], cameras).depth[:, 4:8, 6:10] - 2.1).abs().max() < 0.005


def test_the_published_refinement_fits_the_photos(monkeypatch):
    monkeypatch.setattr(published, "SCHEDULE", replace(published.SCHEDULE, steps=120))
    evidence, disks = wall_evidence(), grey_wall()
    views = Views(evidence.views.cameras, torch.full_like(evidence.views.photos, 135))
    *_, refined = refine_published(disks, replace(evidence, views=views), seed=0)
    centre = render(refined, views.cameras).colour[:, 20:28, 28:36]
    assert centre.mean() == pytest.approx(135 / 255, abs=0.012)
