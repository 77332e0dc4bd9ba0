"""The storage primitives on which `_rules.py` is written. They decide nothing."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

from attrs import define

from .._errors import Reason
from ._interface import Bounds, Entry, Key, Tallies


@define(eq=False)
class Row:
    """A session without its state, logs and tallies. Changes to it count once it is saved."""

    key: Key
    uid: str
    created_at: int
    last_active: int
    claims: tuple[str, ...] = ()
    next_turn: int = 0
    turn_count: int = 0
    chars: int = 0
    clears: int = 0


R = TypeVar("R", bound=Row)


class Table(ABC, Generic[R]):
    """One namespace. Everything else is used inside `reading` or `writing`, which make a step atomic."""

    reading: AbstractContextManager[object]
    writing: AbstractContextManager[object]
    origin: str
    sessions: int  # Expired ones included.
    earliest: float  # No session has an older `last_active`.

    @abstractmethod
    def is_alive(self, holder: str) -> bool: ...

    @abstractmethod
    def get(self, key: Key) -> R | None: ...

    @abstractmethod
    def insert(self, key: Key, now: int) -> R: ...

    @abstractmethod
    def save(self, row: R, active_at: int | None) -> None:
        """Keep the row. With `active_at`, make it the most recent and set its `last_active`."""

    @abstractmethod
    def remove(self, row: R, reason: Reason, endings: int) -> None:
        """Remove a session with all that it has, and remember why, among the last `endings`."""

    @abstractmethod
    def ending(self, key: Key) -> Reason: ...

    @abstractmethod
    def by_recency(self, owner: str | None, *, newest_first: bool) -> Iterator[R]: ...

    @abstractmethod
    def idle_since(self, cutoff: int) -> Iterator[R]:
        """The sessions last active before `cutoff`."""

    @abstractmethod
    def owned(self, owner: str) -> int: ...

    @abstractmethod
    def totals(self) -> tuple[int, int, int]:
        """How many sessions were removed as expired, evicted and deleted."""

    @abstractmethod
    def stored(self, uids: Sequence[str]) -> dict[str, int]: ...

    @abstractmethod
    def recorded_bounds(self) -> Bounds | None: ...

    @abstractmethod
    def state(self, row: R) -> bytes | None: ...

    @abstractmethod
    def set_state(self, row: R, state: bytes) -> None: ...

    @abstractmethod
    def tallies(self, row: R) -> Tallies:
        """A copy."""

    @abstractmethod
    def set_tallies(self, row: R, tallies: Tallies) -> None: ...

    @abstractmethod
    def turns(self, row: R, last: int) -> list[Entry]: ...

    @abstractmethod
    def push_turn(self, row: R, turn: Entry, chars: int) -> None:
        """Store a turn under the number `row.next_turn`."""

    @abstractmethod
    def pop_turn(self, row: R) -> int:
        """Remove the oldest turn and return its length in characters."""

    @abstractmethod
    def changes(self, row: R) -> list[Entry]: ...

    @abstractmethod
    def push_changes(self, row: R, changes: Sequence[Entry], keep: int) -> None: ...

    @abstractmethod
    def clear_logs(self, row: R) -> None: ...
