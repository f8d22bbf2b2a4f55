"""What the commands print. Paths and messages are never read as rich's markup."""

import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from quicksplat_ns.errors import QuickSplatError

INTERRUPTED = 130  # as shells report Ctrl-C

# Lines are not wrapped, so that a command or a path can be copied whole.
CONSOLE = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


@contextmanager
def plain_failures() -> Iterator[None]:
    """Ends the command with one message and a non-zero status on a user's error or Ctrl-C."""
    try:
        yield
    except QuickSplatError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(INTERRUPTED)


def print_table(rows: Iterable[tuple[str, str, str]]) -> None:
    """Rows of name, value and unit."""
    table = Table(box=box.ROUNDED, show_header=False)
    for justify in ("left", "right", "left"):
        table.add_column(justify=justify)
    for row in rows:
        table.add_row(*row)
    CONSOLE.print(table)


def print_command(*words: str | Path) -> None:
    CONSOLE.print("  " + shlex.join(map(str, words)), style="cyan")
