"""Scores as text: in the terminal, on the page and in JSON."""

import json
import math
from pathlib import Path

from rich import box
from rich.table import Table

from quicksplat_ns.files import write_whole
from quicksplat_ns.plugin.console import CONSOLE

Scores = dict[str, float]

# In the order of printing: each score's title and decimals.
TIME = {"seconds": ("Training time, s", 1)}
IMAGES = {
    "psnr": ("PSNR, dB", 2),
    "ssim": ("SSIM", 3),
    "lpips": ("LPIPS", 3),
    "psnr_aligned": ("PSNR aligned, dB", 2),
    "ssim_aligned": ("SSIM aligned", 3),
    "lpips_aligned": ("LPIPS aligned", 3),
}
MESH = {
    "f_5cm": ("F-score at 5 cm", 3),
    "chamfer": ("Chamfer, m", 3),
    "abs_err": ("Depth error, m", 3),
    "coverage": ("Coverage", 3),
    **{f"acc_{cm}cm": (f"Within {cm} cm", 3) for cm in (2, 5, 10)},
}
PAPER = {
    "paper_abs_err": ("Abs err, m", 4),
    **{f"paper_acc_{cm}cm": (f"Acc {cm} cm", 4) for cm in (2, 5, 10)},
    "paper_chamfer": ("Chamfer L1, m", 4),
}


def cells(results: dict[str, Scores], shown: dict[str, tuple[str, int]]) -> list[list[str]]:
    """A row of names, then a row for each of the shown scores that any result has."""
    rows = [["", *results]]
    for key, (title, decimals) in shown.items():
        values = [scores.get(key, math.nan) for scores in results.values()]
        if any(key in scores for scores in results.values()):
            rows.append([title, *("-" if math.isnan(x) else f"{x:.{decimals}f}" for x in values)])
    return rows


def print_cells(rows: list[list[str]], title: str | None = None) -> None:
    """Long headers are folded, never cut."""
    table = Table(box=box.ROUNDED, title=title, title_justify="left")
    table.add_column(rows[0][0], overflow="fold")
    for column, header in enumerate(rows[0][1:], start=1):
        widest = max(len(row[column]) for row in rows[1:])
        table.add_column(header, justify="right", overflow="fold", min_width=widest)
    for row in rows[1:]:
        table.add_row(*row)
    CONSOLE.print(table, soft_wrap=False)


def write_scores(path: Path, results: dict[str, Scores]) -> None:
    """JSON has no NaN, so a score of nothing is null."""
    plain = {
        name: {key: value if math.isfinite(value) else None for key, value in scores.items()}
        for name, scores in results.items()
    }
    write_whole(path, json.dumps(plain, indent=2).encode(), b"\n")
