"""Tells the user what a run takes from their capture, and what it leaves out."""

from pathlib import Path

from nerfstudio.data.dataparsers.base_dataparser import DataParser

from quicksplat_ns.readers.dataset import PinholeDataset
from quicksplat_ns.readers.listing import FILE_KEYS, PHOTO_SUFFIXES
from quicksplat_ns.readers.parser import CaptureParser

NAMED = 3  # files, in a list of them


def summarise(
    parser: DataParser, used: PinholeDataset, offered: list[Path], held_out: list[Path], why: str
) -> str:
    """`offered` is the training split, and `why` says what keeps some of it out of `used`."""
    photos, metadata = used.image_filenames, used.metadata
    sizes = sorted({(lens.photo_size, lens.size) for lens in used.lenses})
    given, working = (
        ", ".join(f"{width}x{height}" for width, height in sorted(set(some))[:NAMED])
        + ", ..." * (len(set(some)) > NAMED)
        for some in zip(*sizes, strict=True)
    )
    points = len(metadata.get("points3D_xyz", ()))
    unit = f", at {metadata.get('depth_unit_scale_factor')} of the poses' unit a step"
    rows = {
        "Capture": str(parser.config.data),
        "Photos": f"{len(photos):,} of {given}" + f", worked on at {working}" * (given != working),
        "Points": f"{points:,}" if points else "none",
        "Masks": _share(used.mask_filenames),
        "Depth": _share(metadata.get("depth_filenames"), unit),
    }
    left_out = [
        _some(set(held_out) - set(offered), "held out for evaluation"),
        _some(set(offered) - set(photos), why),
    ]
    if isinstance(parser, CaptureParser):
        rows["Capture"] = str(parser.listing.source)
        rows["Points"] += f" from {parser.cloud.source}" * (parser.cloud.source is not None)
        left_out += _unused(parser, {*offered, *held_out})
    notes = "\n".join(filter(None, left_out)) or "nothing"
    rows["Left out"] = notes.replace("\n", "\n" + " " * 10)
    return "\n".join(f"{name + ':':<10}{text}" for name, text in rows.items())


def _unused(parser: CaptureParser, in_a_split: set[Path]) -> list[str]:
    posed = {Path(frame["file_path"]) for frame in parser.frames}
    named = {Path(frame[key]) for frame in parser.frames for key in frame.keys() & FILE_KEYS}
    beside = {path for folder in {photo.parent for photo in posed} for path in folder.glob("[!.]*")}
    unposed = {path for path in beside - named if path.suffix.lower() in PHOTO_SUFFIXES}
    sampled = len(parser.listing.cloud.positions)
    surplus, strays = parser.cloud.total - sampled, sampled - len(parser.cloud.positions)
    return [
        _some(posed - in_a_split, "in neither split, or marked as bad"),
        _some(unposed, "with no pose"),
        f"{_count(surplus, 'point')} beyond an even sample" * (surplus > 0),
        f"{_count(strays, 'point')} far from the rest, or not finite" * (strays > 0),
        *parser.listing.left_out,
    ]


def _some(photos: set[Path], reason: str) -> str:
    names = ", ".join(photo.name for photo in sorted(photos)[:NAMED]) + ", ..." * (
        len(photos) > NAMED
    )
    return f"{_count(len(photos), 'photo')} {reason} ({names})" if photos else ""


def _share(paths: list[Path | None] | None, remark: str = "") -> str:
    count = sum(path is not None for path in paths or ())
    return f"for {_count(count, 'photo')}{remark}" if count else "none"


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"
