"""`quicksplat compare`: runs of any methods on one capture, judged alike."""

import os
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from quicksplat_ns.capture import Similarity, Views
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.files import write_whole
from quicksplat_ns.mesh import overview, picture
from quicksplat_ns.plugin.console import CONSOLE
from quicksplat_ns.plugin.image_scores import image_scores
from quicksplat_ns.scoring import page, tables
from quicksplat_ns.scoring.alignment import raw_and_aligned
from quicksplat_ns.scoring.entry import Entry
from quicksplat_ns.scoring.tables import Scores
from quicksplat_ns.scoring.truth import find_truth, held_out_cameras, load_truth

SHOWN_VIEWS = 6
SAME_PLACE = 1e-3  # in the working unit


def compare(configs: list[Path], source: Path | None, metres_per_unit: float, folder: Path) -> None:
    entries = _by_name([Entry.open(config) for config in configs])
    # One run gives the photos, at the smallest size that any has them; and one the view from above.
    judge = min(entries.values(), key=lambda e: e.run.cameras.width * e.run.cameras.height)
    guide = max(entries.values(), key=lambda entry: entry.run.scene is not None)
    for entry in entries.values():
        _require_same_split(entry, judge)
    manager, level = judge.run.manager, guide.run.input_to_working
    source = source or find_truth(manager.get_datapath())
    to_metres = Similarity.of(scale=metres_per_unit) @ manager.input_to_world
    truth = None if source is None else load_truth(source, to_metres, manager)
    views = replace(manager.held_out_views(), cameras=held_out_cameras(manager, level))
    shown = _shown(len(views))
    maps = truth.maps[_shown(len(truth.maps))] if truth and truth.maps else None

    results, columns = {}, {}
    for name, entry in entries.items():
        CONSOLE.print(f"Meshing and scoring {name}")
        own = views.cameras.moved(entry.run.input_to_working @ level.inverse())
        scores, renderings = _score_images(entry, replace(views, cameras=own), shown)
        results[name] = {"seconds": entry.seconds} | scores | (entry.scores(truth) if truth else {})
        mesh = entry.mesh.moved(level)
        columns[name] = page.Column(
            overview(mesh, guide.mesh.moved(level)),
            picture(mesh, views.cameras[shown]),
            renderings,
            page.depth_errors(truth.place(entry.mesh), maps) if truth and maps else None,
        )

    rows = tables.cells(results, tables.TIME | tables.IMAGES | tables.MESH)
    tables.print_cells(rows)
    tables.write_scores(folder / "scores.json", results)
    split = f"{len(manager.offered)} training and {len(manager.held_out)} held-out photos"
    html = page.write_out(manager.get_datapath(), split, rows, columns, views[shown], maps)
    write_whole(folder / "index.html", html.encode(errors="replace"))
    CONSOLE.print(f"From {split}. Pictures: {folder / 'index.html'}")


def _shown(count: int) -> list[int]:
    """Views that are evenly spaced through the capture, and so typical of it."""
    return sorted({int((place + 0.5) * count / SHOWN_VIEWS) for place in range(SHOWN_VIEWS)})


def _by_name(entries: list[Entry]) -> dict[str, Entry]:
    """By method or, if two share one, by the part of the folder that tells them apart."""
    if len({entry.method for entry in entries}) == len(entries):
        return {entry.method: entry for entry in entries}
    common = os.path.commonpath([entry.folder for entry in entries])
    return {os.path.relpath(entry.folder, common): entry for entry in entries}


def _require_same_split(entry: Entry, other: Entry) -> None:
    """The same photos by name, and the held-out ones in the same places: a copy will do."""
    managers = entry.run.manager, other.run.manager
    runs = f"The runs in {entry.folder} and {other.folder}"
    for kind, photos in ("held-out", "held_out"), ("training", "offered"):
        one, another = ({path.name for path in getattr(each, photos)} for each in managers)
        if one != another:
            raise QuickSplatError(
                f"{runs} do not share a split: {min(one ^ another)} is a {kind} photo of one "
                "alone. Train them on one capture, with the same options of the parser."
            )
    other.run.manager.require_held_out()
    here, there = (held_out_cameras(each, other.run.input_to_working).centres for each in managers)
    if here.shape != there.shape or (here - there).abs().max() > SAME_PLACE:
        raise QuickSplatError(f"{runs} are of different captures: their cameras stand elsewhere.")


def _score_images(entry: Entry, views: Views, shown: list[int]) -> tuple[Scores, Tensor]:
    """Means over the views, and the aligned renderings [S, H, W, 3] of those that are shown."""
    rows, kept = [], []
    for index in range(len(views)):
        view = views[[index]]
        raw, aligned = raw_and_aligned(view, entry.draw)
        counted = 1 if view.masks is None else view.masks[0, :, :, None]
        photo = counted * view.photos[0] / 255
        if photo.any():  # or else it is masked entirely
            fitted = image_scores(counted * aligned[0], photo)
            row = image_scores(counted * raw[0], photo)
            rows.append(row | {f"{key}_aligned": value for key, value in fitted.items()})
        if index in shown:
            kept.append(aligned)
    keys = rows[0] if rows else ()
    return {key: fmean(row[key] for row in rows) for key in keys}, torch.cat(kept)
