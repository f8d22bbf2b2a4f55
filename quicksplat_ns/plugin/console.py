"""What the commands print. Paths and messages are never read as rich's markup."""

import errno
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from quicksplat_ns.errors import QuickSplatError

INTERRUPTED = 130  # as shells report Ctrl-C
HIDE_THE_GPU = 'Set CUDA_VISIBLE_DEVICES="" to work on the CPU.'

# Lines are not wrapped, so that a command or a path can be copied whole.
CONSOLE = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


@contextmanager
def plain_failures(less_memory: Callable[[], str] = lambda: HIDE_THE_GPU) -> Iterator[None]:
    """Ends the command with one message and a non-zero status on what is no fault of the code.

    `less_memory` says what to do if the GPU's runs out.
    """
    try:
        yield
    except QuickSplatError as error:
        sys.exit(f"Error: {error}")
    except (Exception, KeyboardInterrupt) as error:
        if is_interrupt(error):
            print("Interrupted.", file=sys.stderr)
            sys.exit(INTERRUPTED)
        if is_out_of_memory(error):
            sys.exit(f"Error: The GPU ran out of memory. {less_memory()}")
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            sys.exit(f"Error: {error}. Make room, or set --output-dir.")  # as for Nerfstudio's logs
        raise


def is_interrupt(error: BaseException | None) -> bool:
    """Whether Ctrl-C is behind it. Numba's kernels wrap that in errors of their own."""
    if error is None:
        return False
    return isinstance(error, KeyboardInterrupt) or is_interrupt(error.__context__)


def is_out_of_memory(error: BaseException) -> bool:
    """Torch's allocator, the driver, Triton and cuBLAS have no class in common for this."""
    signs = "out of memory", "STATUS_ALLOC_FAILED"
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)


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
