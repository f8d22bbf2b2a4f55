"""The comparison as one HTML file, with its pictures inside it and no scripts."""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from pathlib import Path

import torch
from nerfstudio.utils.colormaps import apply_float_colormap
from PIL import Image
from torch import Tensor

from quicksplat_ns.capture import DepthMaps, Views
from quicksplat_ns.mesh import Mesh, cast_depth

MOST_DEPTH_ERROR = 0.2  # metres, at the end of the scale
MOST_COLOUR_ERROR = 0.25
NO_TRUTH, NO_SURFACE = 0.6, 1.0  # shades of grey
QUALITY = 85  # of the JPEGs

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; margin: 2rem auto;
       max-width: 90rem; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin: 2rem 0 0 }
p { margin: .25rem 0 .75rem; color: #555 }
p img { width: 10rem; height: .8rem; margin: 0 .3rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: .2rem 1rem; border-bottom: 1px solid #ddd; text-align: right }
tr > :first-child { text-align: left; padding-left: 0 }
.grid { display: grid; gap: 4px; text-align: center; align-items: end }
.grid img { width: 100% }
"""


@dataclass(frozen=True)
class Column:
    """The pictures of one run, in S views. Colours are uint8, or floats in 0..1."""

    overview: Tensor  # [H, 2 W, 3]: in colour, and in grey
    shaded: Tensor  # [S, H, W, 3]
    renderings: Tensor  # [S, H, W, 3]
    depth_errors: Tensor | None  # [S, h, w, 3], in the views of the truth


def depth_errors(mesh: Mesh, truth: DepthMaps) -> Tensor:
    """The error of the mesh's depth as pictures [V, H, W, 3]."""
    depth = cast_depth(mesh, truth.cameras)
    heat = _heat((depth - truth.depth).abs() / MOST_DEPTH_ERROR)
    heat[depth == 0] = NO_SURFACE
    heat[truth.depth == 0] = NO_TRUTH
    return heat


def write_out(
    capture: Path,
    split: str,
    table: list[list[str]],
    columns: dict[str, Column],
    views: Views,
    truth: DepthMaps | None,
) -> str:
    photos, runs = ("Photo", views.photos), columns.items()
    counted = 1 if views.masks is None else views.masks
    colour_errors = [
        (
            name,
            _heat(
                counted * (run.renderings - views.photos / 255).abs().mean(-1) / MOST_COLOUR_ERROR
            ),
        )
        for name, run in runs
    ]
    sections = [
        _section(
            "Meshes from above",
            "Surfaces that face away are left out, which opens the ceiling and the near walls.",
            [(name, run.overview.chunk(2, dim=1)) for name, run in runs],
        ),
        _section(
            "Meshes in held-out views",
            "One mesher made them all, from the depth that each model renders.",
            [photos, *((name, run.shaded) for name, run in runs)],
        ),
    ]
    if truth is not None:
        errors = [(name, run.depth_errors) for name, run in runs if run.depth_errors is not None]
        depth = apply_float_colormap(truth.depth[..., None] / truth.depth.max(), "viridis")
        depth[truth.depth == 0] = NO_TRUTH
        note = f"{_scale(f'{100 * MOST_DEPTH_ERROR:g} cm')} White: no surface. Grey: no truth."
        sections.append(
            _section("Depth error of the meshes", note, [("True depth", depth), *errors])
        )
    sections += [
        _section(
            "Renderings",
            "By each model, with pose and exposure aligned to the photo.",
            [photos, *((name, run.renderings) for name, run in runs)],
        ),
        _section(
            "Colour error of the renderings",
            _scale(f"{MOST_COLOUR_ERROR:.0%}"),
            [photos, *colour_errors],
        ),
    ]
    title = escape((capture if capture.is_dir() else capture.parent).name)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}: runs compared</title>
<style>{_STYLE}</style>
<h1>{title}</h1>
<p>{split}. Aligned scores first fit each photo's pose and exposure, for all runs alike.</p>
<table>{_row(table[0], "th")}{"".join(_row(row, "td") for row in table[1:])}</table>
{"".join(sections)}</html>
"""


def _row(cells: list[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>\n"


def _section(title: str, note: str, columns: list[tuple[str, Iterable[Tensor]]]) -> str:
    """A grid of named columns of pictures, under a note in HTML."""
    names, pictures = zip(*columns, strict=True)
    cells = [f"<b>{escape(name)}</b>" for name in names]
    for row in zip(*pictures, strict=True):
        cells += map(_picture, row, names)
    grid = f'<div class="grid" style="grid-template-columns: repeat({len(names)}, 1fr)">'
    return f"<section><h2>{title}</h2><p>{note}</p>\n{grid}{''.join(cells)}</div></section>\n"


def _picture(image: Tensor, name: str) -> str:
    pixels = (255 * image).round().byte() if image.is_floating_point() else image
    buffer = io.BytesIO()
    Image.fromarray(pixels.numpy()).save(buffer, "jpeg", quality=QUALITY)
    data = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(name)}" src="data:image/jpeg;base64,{data}">'


def _heat(values: Tensor) -> Tensor:
    """Colours [..., 3] from black at 0 to yellow at 1, short of the map's near-white end."""
    return apply_float_colormap(0.9 * values.clamp(0, 1)[..., None], "inferno")


def _scale(most: str) -> str:
    return f"0{_picture(_heat(torch.linspace(0, 1, 128).expand(8, -1)), 'to')}{most} or more."
