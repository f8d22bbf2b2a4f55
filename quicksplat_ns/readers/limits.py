"""The largest input that is read. Each limit is checked before memory is spent on it."""

from pathlib import Path

from quicksplat_ns.errors import QuickSplatError

MOST_PHOTOS = 100_000
MOST_POINTS = 50_000_000
MOST_PIXELS = 250_000_000  # in one photo
MOST_JSON_BYTES = 500_000_000


def require_at_most(limit: int, count: int, things: str, path: Path | str, remedy: str) -> None:
    if count > limit:
        raise QuickSplatError(f"{path} has {count:,} {things}; the limit is {limit:,}. {remedy}")


def require_few_photos(count: int, path: Path) -> None:
    require_at_most(MOST_PHOTOS, count, "photos", path, "Keep fewer frames, or split the capture.")


def require_few_points(count: int, path: Path) -> None:
    require_at_most(MOST_POINTS, count, "points", path, "Thin them; a million is plenty.")
