"""A line on the terminal that shows how far a long command has got."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from .._store._operations._long_work import Progress, unwatched

_INTERVAL = 0.2  # Seconds.


@contextmanager
def progress_line(command: str) -> Iterator[Progress]:
    """The line is on stderr, only if that is a terminal, and is wiped in the end."""
    shown = ""
    due = 0.0

    def show(done: int, total: int) -> None:
        nonlocal shown, due
        if monotonic() >= due:
            due = monotonic() + _INTERVAL
            shown = f"{command}: {done:,} of {total:,} sessions"
            print(f"\r{shown}", end="", file=sys.stderr, flush=True)

    try:
        yield show if sys.stderr.isatty() else unwatched
    finally:
        if shown:
            print(f"\r{' ' * len(shown)}\r", end="", file=sys.stderr, flush=True)
