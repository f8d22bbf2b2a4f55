"""The books of `quicksplat mesh`: which folder is whose, what is finished, and the CSV."""

import csv
import hashlib
import io
import json
import os
from pathlib import Path
from typing import Any

from quicksplat_ns.files import write_whole

NOTE = "batch.json"  # in each run's folder
COUNTS = "photos", "held_out_photos", "vertices", "triangles"
COLUMNS = "name", "scene", "status", "seconds", *COUNTS, "measured_share", "mesh", "error"
RESULTS = "mesh.ply", "report.json", "config.yml"
_FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"

Row = dict[str, Any]


class Entry:
    """One scene's folder. Its note says whose it is, and what its result was made from."""

    def __init__(self, scene: Path, folder: Path, note: Row) -> None:
        self.scene, self.folder, self.note = scene, folder, note
        self.row: Row = {"name": folder.name, "scene": str(scene), "status": "waiting"}

    @property
    def has_result(self) -> bool:
        return "result" in self.note and all((self.folder / name).is_file() for name in RESULTS)

    def show_result(self, status: str) -> None:
        self.row |= self.note["result"] | {"status": status, "mesh": str(self.folder / RESULTS[0])}

    def skip_if_finished(self, fingerprint: str) -> bool:
        if finished := self.has_result and self.note.get("fingerprint") == fingerprint:
            self.show_result("skipped")
        return finished

    def start(self) -> None:
        self._save(running=True)

    def forget_result(self) -> None:
        """Before its files are replaced, so that a mixture of old and new is never finished."""
        self.note.pop("result", None)
        self._save()

    def finish(self, fingerprint: str, report: Row) -> None:
        result = {name: report["counts"][name] for name in COUNTS} | {
            "seconds": round(report["seconds"]["total"], 1),
            "measured_share": round(report["measured_share"], 3),
        }
        self._save(running=False, fingerprint=fingerprint, result=result)
        self.show_result("done")

    def fail(self, status: str, reason: str) -> None:
        self.row |= {"status": status, "error": " ".join(reason.split())}
        if status == "interrupted" and self.note.get("running"):  # through no fault of its own
            self._save(running=False)

    def _save(self, **changes: Any) -> None:
        self.note |= changes | {"scene": str(self.scene)}
        write_whole(self.folder / NOTE, json.dumps(self.note, indent=2).encode(), b"\n")


class Ledger:
    """The scenes to do, and those that earlier commands finished in the same folder."""

    def __init__(self, folder: Path, scenes: list[Path]) -> None:
        self.folder = Path(os.path.abspath(folder))
        self.path = self.folder / "summary.csv"
        known = {os.path.realpath(entry.scene): entry for entry in self._read_notes()}
        self.taken = {path.name.casefold() for path in (self.path, *self.folder.glob("*"))}
        given = {os.path.realpath(scene): Path(os.path.abspath(scene)) for scene in scenes}
        entries = [known.get(real) or self._new_entry(scene) for real, scene in given.items()]
        earlier = [entry for real, entry in known.items() if real not in given and entry.has_result]
        for entry in earlier:
            entry.show_result("earlier")
        self.entries = entries + earlier
        # One that never ended may have had the process killed, and must not hold up the rest again.
        self.queue = sorted(entries, key=lambda entry: bool(entry.note.get("running")))
        self.write()

    def _read_notes(self) -> list[Entry]:
        entries = []
        for path in sorted(self.folder.glob(f"*/{NOTE}")):
            try:
                note = json.loads(path.read_bytes())
                entries.append(Entry(Path(note["scene"]), path.parent, note))
            except (OSError, ValueError, KeyError, TypeError):
                continue  # then the folder is not ours, and is left alone
        return entries

    def _new_entry(self, scene: Path) -> Entry:
        """Named after the capture's folder, and after its whole path too if that name is taken."""
        name = (scene.parent if scene.is_file() else scene).name or "scene"
        while name.casefold() in self.taken:
            name += f"-{hashlib.sha256(os.fsencode(scene)).hexdigest()[:6]}"
        self.taken.add(name.casefold())
        return Entry(scene, self.folder / name, {})

    def write(self) -> None:
        text = io.StringIO()
        table = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(COLUMNS)
        table.writerows([_as_text(e.row.get(name, "")) for name in COLUMNS] for e in self.entries)
        write_whole(self.path, text.getvalue().encode(errors="backslashreplace"))


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run what starts like a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
