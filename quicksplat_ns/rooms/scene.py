"""What cameras see of lit solids, before any flaw of lens or sensor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from quicksplat_ns.capture import Cameras
from quicksplat_ns.rooms import textures
from quicksplat_ns.rooms.lighting import Light
from quicksplat_ns.rooms.materials import MIRROR_LIKE
from quicksplat_ns.rooms.solids import Solids, columns, dot, unit

LIFT = 2e-3  # rays leave a surface from this far above it, in metres
STAIN_PERIOD = 3.7  # in metres
SUBPIXELS = (-0.125, 0.375, 0.125, -0.375), (-0.375, -0.125, 0.375, 0.125)  # x and y


class Rays(NamedTuple):
    origins: Tensor  # [3, N]
    directions: Tensor  # [3, N], unit
    spread: float  # the angle between neighbours


class Sight(NamedTuple):
    """For N rays, or with N as [V, H, W] for cameras, whose distances are then z-depths."""

    radiance: Tensor  # [3, N], linear
    normals: Tensor  # [3, N]; 0 where nothing is hit
    distance: Tensor  # [N]; 0 where nothing is hit
    apparent: Tensor  # [N]: the same, but on to what a mirror shows
    solid: Tensor  # [N]; -1 where nothing is hit
    mirrors: Tensor  # [N] bool


@dataclass(frozen=True)
class Scene:
    solids: Solids
    materials: Tensor  # [S, 12], the fields of `Material`
    light: Light

    def view(self, cameras: Cameras, smooth: bool = True) -> Sight:
        """Geometry at pixel centres. If smooth, pixels on outlines get four more colour samples."""
        shape = len(cameras), cameras.height, cameras.width
        axes, centres = cameras.rotations.permute(2, 1, 0), cameras.centres.T  # [3, 3, V], [3, V]
        x, y, _ = cameras.rays().unbind(-1)
        right, down, forward = axes[..., None, None]
        through = (right * x + down * y + forward).flatten(1)
        origins = centres[:, :, None].expand(-1, -1, shape[1] * shape[2]).flatten(1)
        spread = 1 / float(cameras.intrinsics[0, 0])
        seen = self.trace(Rays(origins, unit(through), spread))

        if smooth:
            pixels = _outlines(seen.solid.view(shape)).flatten().nonzero()[:, 0]
            right, down, _ = axes[:, :, pixels // (shape[1] * shape[2]), None]
            dx, dy = through.new_tensor(SUBPIXELS) * spread
            directions = unit((through[:, pixels, None] + right * dx + down * dy).flatten(1))
            extra = self.trace(Rays(origins[:, pixels].repeat_interleave(4, 1), directions, spread))
            total = seen.radiance[:, pixels] + extra.radiance.view(3, len(pixels), 4).sum(2)
            seen.radiance[:, pixels] = total / 5

        to_depth = dot(through, through).rsqrt()
        seen = seen._replace(distance=seen.distance * to_depth, apparent=seen.apparent * to_depth)
        return Sight(*(values.unflatten(-1, shape) for values in seen))

    def trace(self, rays: Rays, travelled: Tensor | None = None) -> Sight:
        """Rays that have `travelled` already come from a mirror, and are not reflected again."""
        origins, directions, spread = rays
        distance, solid = self.solids.cast(origins, directions)
        hit, index = solid >= 0, solid.clamp(min=0)
        distance = distance * hit
        points = origins + distance * directions
        normals, uv = self.solids.surface(index, points)
        looks, (gloss, shininess, mirror, glow) = columns(self.materials, index).split([8, 4])

        facing = -dot(normals, directions)
        way = distance if travelled is None else distance + travelled
        # A slanted pixel covers a long, narrow patch. Filter for a size between the two.
        albedo = _albedo(looks, uv, way * spread * facing.clamp(min=0.02) ** -0.75)
        lifted, reflected = points + LIFT * normals, directions + 2 * facing * normals
        soft, flow = self.light.soft(points, normals)
        sharp = self.light.sharp(self.solids, lifted)
        light = soft + self.light.tint * dot(sharp, normals).clamp(min=0) + glow
        shine = _highlight(flow, reflected, shininess / 3) + _highlight(sharp, reflected, shininess)
        radiance = torch.where(hit, albedo * light + gloss * shine, self.light.lamps.sky)

        apparent, mirrors = distance.clone(), hit & (mirror > MIRROR_LIKE)
        if travelled is None and len(shiny := (hit & (mirror > 0)).nonzero()[:, 0]):
            beyond = self.trace(
                Rays(lifted[:, shiny], reflected[:, shiny], spread), distance[shiny]
            )
            share = mirror[shiny]
            share = (share * (1 + 3 * (1 - facing[shiny]) ** 4)).clamp(max=0.9)  # more when grazing
            radiance[:, shiny] = torch.lerp(radiance[:, shiny], beyond.radiance, share)
            apparent[shiny] += beyond.distance * mirrors[shiny]
        return Sight(radiance, normals * hit, distance, apparent, solid, mirrors)


def _albedo(looks: Tensor, uv: Tensor, footprint: Tensor) -> Tensor:
    colour, (tile, period, contrast, hues, stains) = looks.split([3, 5])
    value, warm, green = textures.look_up(tile, uv / period, footprint / period)
    askew = torch.stack([0.8 * uv[0] + 0.6 * uv[1], 0.8 * uv[1] - 0.6 * uv[0]])
    clouds = torch.full_like(tile, textures.Pattern.CLOUDS * textures.VARIANTS + 1)
    stain = textures.look_up(clouds, askew / STAIN_PERIOD, footprint / STAIN_PERIOD)[0]
    hue = hues * torch.stack([warm - 0.5 * green, 0.5 * green, -warm - 0.5 * green])
    return (colour * torch.exp(contrast * value + stains * stain + hue)).clamp(max=0.95)


def _highlight(flow: Tensor, reflected: Tensor, shininess: Tensor) -> Tensor:
    strength = dot(flow, flow).sqrt() + 1e-6
    falloff = (shininess * (dot(flow, reflected) / strength - 1)).clamp(min=-30)
    return 0.3 * strength * shininess.sqrt() * falloff.exp()


def _outlines(solid: Tensor) -> Tensor:
    """Which pixels [V, H, W] have a neighbour on another solid."""
    outlines = torch.zeros_like(solid, dtype=torch.bool)
    across, down = solid[:, :, 1:] != solid[:, :, :-1], solid[:, 1:] != solid[:, :-1]
    outlines[:, :, 1:] |= across
    outlines[:, :, :-1] |= across
    outlines[:, 1:] |= down
    outlines[:, :-1] |= down
    return outlines
