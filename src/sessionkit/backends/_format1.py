"""What version 1.0.0 stored, as SQLite and Redis hand it to `_engine/_migration.py`.

Text stays as the bytes that were found, so that damage is carried over and stops nothing.
"""

from collections.abc import Sequence
from typing import Protocol

from attrs import frozen

# The method with which a store calls a `Reader`: (namespace, the reader's method, its arguments).
# It is private, since no other backend has a format 1.
READ_FORMAT_1 = "_read_format_1"

TOTALS = ("expired", "evicted", "deleted")

OldEntry = tuple[bytes, bytes | None, int]  # question, answer, time; or tool, summary, time
NOT_TEXT = b"\xff"  # No UTF-8 holds this byte, so an entry with it reads as damaged.


@frozen
class Summary:
    origin: str
    bounds: bytes  # JSON
    totals: dict[str, int]
    stamp: object  # Changes whenever a session does.


@frozen
class OldSession:
    owner: bytes
    name: bytes
    sequence: int
    uid: bytes | None  # None if only its place in the order is left.
    created_at: int
    last_active: int
    next_turn: int
    turn_count: int
    chars: int
    clears: int
    state_size: int


@frozen
class Contents:
    session: OldSession
    state: bytes | None
    tallies: bytes | None  # JSON
    turns: list[OldEntry]
    changes: list[OldEntry]


@frozen
class OldEnding:
    owner: bytes
    name: bytes
    sequence: int
    reason: bytes


class Reader(Protocol):
    """One namespace's data in format 1."""

    def summary(self) -> Summary | None:
        """`None` if there is no such data."""

    def sessions(self, after: int, limit: int) -> list[OldSession]:
        """The first sessions whose sequence is above `after`, least recently active first."""

    def contents(self, sessions: Sequence[OldSession]) -> list[Contents]:
        """Those of these sessions that still exist, each as of one moment."""

    def endings(self, after: int, limit: int) -> list[OldEnding]:
        """The first endings whose sequence is above `after`, oldest first."""

    def remove_some(self, limit: int) -> bool:
        """Remove a bounded part of the data, and say whether all of it is now gone."""
