import json
from dataclasses import replace
from itertools import islice

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from quicksplat_ns.capture import Cameras, DepthMaps, Views
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.evidence.facts import VOXEL
from quicksplat_ns.priors import Architecture, Priors, load_priors, networks
from quicksplat_ns.priors import scaffold as slots
from quicksplat_ns.priors.files import SHIPPED, read_priors, write_priors
from quicksplat_ns.priors.gradient import VIEWS_A_STEP, photo_gradient, views_in_turn
from quicksplat_ns.priors.scaffold import DiskDecoder, Scaffold
from quicksplat_ns.render import render
from quicksplat_ns.sparse import Voxels
from tests.test_evidence_facts import wall_evidence

TINY = Architecture([16] * 5, [16] * 5, [16] * 5, stereo=[])


def wall_scaffold(half_side=10):
    line = torch.arange(-half_side, half_side)
    voxels = Voxels.gather(torch.cartesian_prod(torch.tensor([50]), line, line))[0]
    latents = torch.zeros(len(voxels), slots.LATENT)
    latents[:, slots.NORMAL] = torch.tensor([-1.0, 0, 0])
    latents[:, slots.OPACITY] = 2
    return Scaffold(voxels, latents)


def test_a_new_voxel_decodes_to_two_distinct_disks_on_its_surface():
    scaffold = wall_scaffold()
    disks = DiskDecoder()(scaffold)
    assert len(disks) == 2 * len(scaffold)
    assert torch.allclose(disks.positions[:, 0], torch.tensor(50.5 * VOXEL))
    assert torch.allclose(disks.normals[:, 0].abs(), torch.tensor(1.0))
    assert torch.allclose(disks.opacities, torch.tensor(2.0).sigmoid())
    assert (disks.positions[::2] - disks.positions[1::2]).norm(dim=1).min() > 0.2 * VOXEL


def test_joining_scaffolds_keeps_each_latent_with_its_voxel():
    voxels = wall_scaffold().voxels
    latents, odd = torch.randn(len(voxels), slots.LATENT), torch.arange(len(voxels)) % 3 == 1
    joined = Scaffold(voxels[odd], latents[odd]).joined(Scaffold(voxels[~odd], latents[~odd]))
    assert torch.equal(joined.voxels.keys, voxels.keys)
    assert torch.equal(joined.latents, latents)


def test_the_gradient_finds_the_wrong_colour_and_ignores_exposure():
    decoder, right, cameras = DiskDecoder(), wall_scaffold(40), wall_evidence().views.cameras
    right.latents[:, slots.COLOUR] = torch.randn(len(right), 3) * 0.3
    photos = render(decoder(right), cameras).colour.detach() * torch.tensor([130, 250]).view(
        2, 1, 1, 1
    )
    patch = (right.voxels.coordinates[:, 1:].abs() < 4).all(1)
    wrong = replace(right, latents=right.latents.clone())
    wrong.latents[patch, slots.COLOUR] += 1.5

    gradient = photo_gradient(decoder, wrong, Views(cameras, photos.byte()))[:, slots.COLOUR]
    assert gradient[patch].mean() > 0.3
    assert gradient[~patch].mean() < 0


@pytest.mark.parametrize("count", [1, 25, 26, 86, 125, 400])
def test_the_steps_take_turns_with_views_from_all_along_the_walk(count):
    places = F.pad(torch.arange(count)[:, None].float(), (0, 2))
    lens = torch.tensor([8.0, 8, 4, 4]).expand(count, 4)
    cameras = Cameras.from_poses(torch.eye(3).expand(count, 3, 3), places, lens, 8, 8)
    views = Views(cameras, torch.zeros(count, 8, 8, 3, dtype=torch.uint8))
    turns = islice(views_in_turn(views, DiskDecoder()(wall_scaffold())), networks.STEPS + 2)
    steps = [some.cameras.centres[:, 0] for some in turns]
    assert len(steps) == networks.STEPS + 2
    for step in steps:
        assert min(count, VIEWS_A_STEP / 2) <= len(step) <= VIEWS_A_STEP
        assert (places[:, :1] - step).abs().amin(1).max() <= count / 10
    seen = torch.cat(steps[: networks.STEPS]).unique()
    assert len(seen) == min(count, networks.STEPS * VIEWS_A_STEP)


def test_doubtful_voxels_are_placed_only_where_there_is_no_depth_at_all():
    priors, measured = Priors(TINY), wall_evidence(points=[[2.0, 0, 0]])
    for head in priors.initializer.decoder.heads:
        head.weight.data.zero_()
        head.bias.data.fill_(-0.75)
    none = DepthMaps.unknown(measured.views.cameras)
    with torch.no_grad():
        assert len(priors.start(replace(measured, fine=none, coarse=none))[0]) > 0
        assert len(priors.start(measured)[0]) == 0


def test_a_step_keeps_every_voxel_and_adds_half_as_many_each_time(monkeypatch):
    monkeypatch.setattr(networks, "_FIRST_BUDGET", 400)
    priors, scaffold, evidence = Priors(TINY), wall_scaffold(5), wall_evidence()
    for head in priors.densifier.decoder.heads:
        head.bias.data.fill_(5)
    for time, added in enumerate([400, 200, 100]):
        with torch.no_grad():
            grown, _ = priors.step(scaffold, torch.randn_like(scaffold.latents), evidence, time)
        rows = grown.voxels.rows_of(scaffold.voxels).long()
        assert len(grown) == len(scaffold) + added
        assert (rows >= 0).all()
        assert 0 < (grown.latents[rows] - scaffold.latents).abs().max() < 0.1
        scaffold = grown


def test_a_priors_file_holds_its_architecture_steps_and_weights(tmp_path):
    priors = Priors(TINY)
    write_priors(priors, {"initializer": 7, "loop": 2}, tmp_path / "p.safetensors")
    loaded, steps = read_priors(tmp_path / "p.safetensors")
    assert (loaded.architecture, steps) == (TINY, {"initializer": 7, "loop": 2})
    for mine, theirs in zip(priors.parameters(), loaded.parameters(), strict=True):
        assert torch.equal(mine.half().float(), theirs)


def test_bad_priors_files_are_refused_by_name(tmp_path):
    (tmp_path / "cut").write_bytes(SHIPPED.read_bytes()[:-100])
    save_file({"x": torch.zeros(1)}, tmp_path / "other")
    save_file({}, tmp_path / "newer", {"quicksplat": json.dumps({"format_version": 99})})
    reasons = {"absent": "does not exist", "cut": "damaged", "other": "not a", "newer": "format 99"}
    for name, reason in reasons.items():
        with pytest.raises(QuickSplatError, match=f"{name}.*{reason}"):
            load_priors(str(tmp_path / name), "cpu")


def test_the_shipped_initializer_closes_a_hole_in_a_wall():
    assert SHIPPED.stat().st_size <= 16 * 2**20
    evidence = wall_evidence(4)
    maps = evidence.fine.resampled(192, 144)
    maps = maps.where(maps.cameras.unproject(maps.depth)[..., 1:].abs().amax(-1) > 0.3)
    scaffold, _ = load_priors("shipped", "cpu").start(replace(evidence, fine=maps, coarse=maps))
    inside = scaffold.points[:, 1:].abs().amax(1) < 0.2
    assert inside.sum() >= 100
    assert (scaffold.points[inside, 0] - 2.01).abs().mean() < 0.02
    assert F.cosine_similarity(scaffold.normals[inside], torch.tensor([[-1.0, 0, 0]])).mean() > 0.95
