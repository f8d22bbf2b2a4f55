"""What no view can tell alone: which way is up, and on which of the room's planes a ray may end."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from quicksplat_ns.capture import Cameras, DepthMaps, Similarity, Views
from quicksplat_ns.capture.frames import FARTHEST, levelled
from quicksplat_ns.evidence import ask
from quicksplat_ns.evidence.facts import SURE
from quicksplat_ns.stereo.confidence import resized
from quicksplat_ns.stereo.walls import GRID, Planes, lowest_surface

LAYOUT_CUES = 13
THROUGH = 0  # the cue that is 1 where matching went well past the plane
REFLECTED_REACH = 0.3  # of a surface: reflections are far away, and double a plane's error
_BEHIND = 0.2
_OWN_REACH = 0.1
_CLEAR = 0.1  # of a camera, before a plane that it can see
_SAME_COLOUR, _DARK = 0.2, 0.05  # the log of a ratio in each channel; what is added to both first


@dataclass(frozen=True)
class Layout:
    turn: Similarity  # to the level frame, which the rest is in
    sure: DepthMaps
    photos: Tensor  # [V, h, w, 3] uint8, on the pixels of those maps
    planes: Planes
    floor: Tensor  # its height

    @staticmethod
    def of(maps: DepthMaps, photos: Tensor) -> Layout:
        turn = levelled(maps)
        sure = maps.thinned(GRID).above(SURE).moved(turn)
        small = Views(sure.cameras, photos).resized(sure.cameras.width, sure.cameras.height)
        return Layout(turn, sure, small.photos, Planes.of(sure), lowest_surface(sure))

    def read(self, views: slice, coarse: DepthMaps, matched: Tensor) -> tuple[Tensor, ...]:
        """For B of the views, given their latest maps and the matched nearness [B, h, w].

        Returns each cell's ray in the level frame [B, 3, h, w], its nearness on its likeliest plane
        [B, h, w], and cues [B, LAYOUT_CUES, h, w]. Those say how well the plane is borne out, and
        whether what was matched behind it is the room's reflection or a place of its own.
        """
        size, cameras = matched.shape[1:], self.sure.cameras[views]
        rays = _rays(coarse.cameras.moved(self.turn))
        grid_rays = _rays(cameras).movedim(1, -1)
        found = resized(matched, torch.Size([cameras.height, cameras.width]))
        slopes, normals, known = self._likeliest(cameras, grid_rays, found)

        def on_cells(maps: Tensor) -> Tensor:
            return F.interpolate(maps.movedim(-1, 1), size, mode="nearest-exact")

        on_plane = (on_cells(slopes) * rays).sum(1)
        on_plane = on_plane.where(on_plane > 1 / FARTHEST, matched)
        near = (slopes * grid_rays).sum(-1).clamp(min=1 / FARTHEST)
        glass, ends = cameras.unproject(1 / near), cameras.unproject(1 / found)
        votes = self._votes(glass, ends, normals, self.photos[views])

        eyes = cameras.centres[:, 2, None, None, None]
        depths = torch.stack([coarse.depth, 1 / matched, 1 / on_plane], dim=1)
        heights = (4 * (eyes + depths * rays[:, 2:] - self.floor)).asinh() / 2
        cues = on_cells(torch.cat([votes, known, normals[..., 2:]], dim=-1))
        return rays, on_plane, torch.cat([cues, heights], dim=1)

    def _likeliest(self, cameras: Cameras, rays: Tensor, found: Tensor) -> tuple[Tensor, ...]:
        """Of each pixel's plane, [B, h, w, 3] each: the vector whose product with a ray is its
        nearness, its normal, and how much of it was measured close by, round about, and in all."""
        planes = self.planes
        if len(planes.offsets) == 0:
            return (torch.zeros_like(rays),) * 3
        heights = cameras.centres @ planes.normals.T - planes.offsets
        slopes = -planes.normals / heights.where(heights > _CLEAR, torch.inf)[..., None]
        nearness = torch.einsum("bpi,bhwi->pbhw", slopes, rays)
        known = planes.measured_round(cameras.centres, rays, 1 / nearness.clamp(min=1 / FARTHEST))
        known = known * (nearness > 1 / FARTHEST)[:, None]
        # A second room behind a mirror has planes too, so the sooner one is met the more it counts.
        ahead = nearness / found
        chosen = (known[:, 1] * (0.25 + 0.25 * (ahead > 0.9) + 0.5 * (ahead > 1.1))).argmax(0)
        known = known.movedim(1, -1).take_along_dim(chosen[None, ..., None], dim=0)[0]
        own = torch.arange(len(cameras), device=cameras.device)[:, None, None]
        parts = slopes[own, chosen], planes.normals[chosen], planes.areas[chosen, None].log1p() / 2
        slopes, normals, areas = (part * (known[..., 1:] > 0) for part in parts)
        return slopes, normals, torch.cat([2 * known.sqrt(), areas], dim=-1)

    def _votes(self, glass: Tensor, ends: Tensor, normals: Tensor, photos: Tensor) -> Tensor:
        """On points of a plane [B, h, w, 3], and on the reflections of `ends`: [B, h, w, 6]."""
        behind = ((glass - ends) * normals).sum(-1, keepdim=True)
        reflected = (ends + 2 * behind * normals).view(-1, 3)
        own = ask(glass.view(-1, 3), self.sure, _OWN_REACH)
        there = ask(reflected, self.sure, REFLECTED_REACH, self.photos)
        unlike = unlikeness(photos.view(-1, 3) / 255, there.mean_colour)
        alike = (1 - unlike).clamp(min=-1) * there.near.clamp(max=1)
        through = (behind.flatten() > _BEHIND).float()
        mirrored = [torch.ones_like(alike), there.near.log1p(), there.free.log1p(), 2 * alike]
        cues = [through * cue for cue in mirrored] + [own.near.log1p() / 2, own.free.log1p() / 2]
        return torch.stack(cues, dim=-1).view(*glass.shape[:3], -1)


def unlikeness(colours: Tensor, others: Tensor) -> Tensor:
    """Of colours [N, 3] in 0..1. Under 1, two photos may well show the same surface."""
    return ((colours + _DARK) / (others + _DARK)).log().abs().amax(1) / _SAME_COLOUR


def _rays(cameras: Cameras) -> Tensor:
    """In the world, a unit deep: [V, 3, H, W]."""
    return torch.einsum("vij,vhwj->vihw", cameras.rotations, cameras.rays())
