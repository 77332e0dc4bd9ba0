"""What version 1.0.0 stored, as SQLite and Redis hand it to the migration.

Their private method `_read_format_1(namespace, name, *arguments)` calls a `Reader`. Text stays as
the bytes that were found, so that damage is carried over and stops nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

TOTALS = ("expired", "evicted", "deleted")
PAGE_BYTES = 2**21  # A page of sessions ends with the one that takes it past this.

OldEntry = tuple[bytes, bytes | None, int]  # question, answer, time; or tool, summary, time
NOT_TEXT = b"\xff"  # No UTF-8 holds this byte, so an entry with it reads as damaged.


class Summary(NamedTuple):
    origin: str
    bounds: bytes  # JSON
    totals: dict[str, int]


class OldSession(NamedTuple):
    owner: bytes
    name: bytes
    sequence: int
    uid: bytes
    created_at: int
    last_active: int
    next_turn: int
    turn_count: int
    clears: int
    state: bytes | None
    tallies: bytes | None  # JSON
    turns: list[OldEntry]
    changes: list[OldEntry]


class OldEnding(NamedTuple):
    owner: bytes
    name: bytes
    sequence: int
    reason: bytes


class Reader(Protocol):
    """One namespace's data in format 1. Each call sees it as of one moment."""

    def summary(self) -> Summary | None:
        """`None` if there is no such data."""

    def sessions(self, after: int, limit: int) -> Sequence[OldSession | OldEnding]:
        """The first whose sequence is above `after`. One that is lost is an ending."""

    def endings(self, after: int, limit: int) -> list[OldEnding]:
        """The first whose sequence is above `after`."""

    def remove_some(self, limit: int) -> bool:
        """Remove a bounded part of the data, and say whether all of it is now gone."""
