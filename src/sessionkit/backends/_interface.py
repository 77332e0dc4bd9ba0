"""The private interface between store and backend: a few atomic, blocking steps on keys, text and numbers.

A *claim* is the text `name/holder/serial`, kept in a list beside its session. The first claim with a name holds
that name, and later ones are its queue. Claims named READER never wait. A session with any claim of a living holder
is *held*: it is neither evicted nor expired. That one idea gives the writing lock, read-only pins and named locks.

Times are whole microseconds since the epoch, from the store's clock, so that every comparison is exact.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from attrs import define

from .._errors import BackendError, Reason, StateError
from .._system._forking import ForkAware
from .._system._workers import Workers

T = TypeVar("T")

FORMAT = 1
WRITER, READER = "w", "r"
NO_OWNER = ""
# Enough to outpace creation, and few enough that a write after a mass expiry stays quick.
EXPIRY_BATCH = 16

Key = tuple[str, str]  # owner, id
Entry = tuple[str, str | None, int]  # question, answer, time; or tool, summary, time
Tallies = dict[str, float]


class Bounds(NamedTuple):
    """As in SessionConfig, with `ttl` in microseconds. 0 is off."""

    max_sessions: int
    max_turns_per_session: int
    ttl: int
    max_sessions_per_owner: int
    max_changes: int
    max_history_chars: int

    @property
    def endings(self) -> int:
        return max(1000, self.max_sessions)


@define(eq=False)
class Claim:
    key: Key
    create: bool = False
    load: bool = False  # Whether the state and the tallies are wanted.
    uid: str | None = None  # If set, only that very session will do.
    text: str = ""


@define
class Removed:
    key: Key
    uid: str
    origin: str
    reason: Reason
    state: bytes | None


@define
class Opened:
    uid: str  # Tells this session from an earlier or later one with the same key.
    origin: str  # Tells this namespace's data from any other's.
    created_at: int
    is_new: bool
    clears: int
    state: bytes | None
    tallies: Tallies


@define
class Commit:
    """All that a block changes. `tallies` are amounts to add."""

    tallies: Tallies
    state: bytes | None = None
    turns: Sequence[Entry] = ()
    changes: Sequence[Entry] = ()
    clear: bool = False
    delete: bool = False


@define
class Summary:
    key: Key
    created_at: int
    last_active: int
    turn_count: int


@define
class Contents:
    summary: Summary
    uid: str
    next_turn: int
    turns: list[Entry]
    changes: list[Entry]
    tallies: Tallies
    state: bytes | None


@define
class Census:
    stored: int
    unpruned: int  # Those of the stored sessions that have expired.
    # Removals, for the whole namespace.
    expired: int
    evicted: int
    deleted: int


class Flight(NamedTuple):
    """A step that is on its way to a server, so that an event loop can wait for it without a thread."""

    descriptor: int  # Readable once the reply begins.
    has_landed: Callable[[], bool]  # Then says whether `finish` would return at once.
    finish: Callable[[], Any]  # Returns what the step would have.
    abandon: Callable[[], None]  # Exactly one of these two must be called.


class Contended(BackendError):
    """Another process has the database. Nothing was done, so the step can be tried again."""


class Namespace(ABC):
    """One store's view of one namespace. Each method is one transaction or one script.

    Every writing step also applies the bounds, and returns the sessions that it removed.
    For the reading steps an expired session does not exist, and `owner=None` means every owner.
    """

    @abstractmethod
    def append(self, key: Key, turn: Entry, now: int) -> tuple[int, list[Removed]]:
        """Add a turn, creating the session. Return how many turns it keeps."""

    @abstractmethod
    def acquire(
        self, claim: Claim, queue: bool, probe: bool, now: int
    ) -> tuple[Opened | Reason | None, list[Removed]]:
        """Try to hold a claim. Return the session, why it is not there, or None if another claim is ahead.

        A claim that must wait keeps its place only with `queue`. Without `probe`, a backend for which it is
        costly may assume that the holder ahead is alive.
        """

    @abstractmethod
    def release(
        self, claim: Claim, commit: Commit, now: int
    ) -> tuple[Tallies | Reason | None, list[Removed]]:
        """Commit and drop a claim. Return why the session is gone, None if the claim is lost, or else the tallies,
        which may be left out if the commit adds to none.
        """

    @abstractmethod
    def prune(self, owner: str | None, limit: int, now: int) -> tuple[int, list[Removed]]:
        """Remove up to `limit` expired sessions. Return how many."""

    @abstractmethod
    def read(self, key: Key, turns: int, changes: bool, state: bool, now: int) -> Contents | None:
        """Return the last `turns` turns and, on request, the changes, and the state with the tallies."""

    @abstractmethod
    def listing(self, owner: str | None, limit: int, offset: int, now: int) -> list[Summary]:
        """Most recently active first."""

    @abstractmethod
    def census(self, owner: str | None, now: int) -> Census: ...

    @abstractmethod
    def stored(self, uids: Sequence[str]) -> dict[str, int]:
        """Those of these sessions that have not been removed, each with how often it was cleared."""

    @abstractmethod
    def describe(self) -> tuple[str, Bounds] | None:
        """The origin and the recorded bounds, or None if nothing was ever written."""


class Backend(ForkAware, ABC):
    """A database. Several stores may share one; it keeps its connections until the last has closed."""

    _location = "memory"  # For messages, so never with a password.
    _directory: Path | None = None  # For files that belong with the data.
    _worker_count = 0  # Threads that run steps for async callers. With none, steps never wait.

    def __init__(self) -> None:
        self._users: set[Namespace] = set()
        self._start_afresh()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._location}>"

    def _after_fork_in_child(self) -> None:
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._holder = os.urandom(8).hex()
        self._workers = Workers(self._worker_count) if self._worker_count else None

    def _attach(self, name: str, bounds: Bounds) -> Namespace:
        namespace = self._namespace(name, bounds)
        self._users.add(namespace)
        return namespace

    def _detach(self, namespace: Namespace) -> None:
        self._users.discard(namespace)
        if not self._users:
            self._disconnect()
            if self._workers:
                self._workers.stop()
            self._start_afresh()

    def _launch(self, step: Callable[..., Any], arguments: tuple[Any, ...]) -> Flight | None:
        """Begin a step, if that is possible without blocking."""
        return None

    def _perform(self, asked_at: float, step: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        """Run a step that was asked for at `time.monotonic()` `asked_at`."""
        return step(*arguments)

    @abstractmethod
    def _namespace(self, name: str, bounds: Bounds) -> Namespace: ...

    @abstractmethod
    def _disconnect(self) -> None: ...


def new_uid() -> str:
    return os.urandom(12).hex()


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def to_text(stored: bytes) -> str:
    return stored.decode("utf-8", "surrogatepass")


def newer_format(location: str, found: object) -> BackendError:
    return BackendError(
        f"{location} holds sessions in format {found}, and this sessionkit reads format {FORMAT}. "
        "It was left as it is. Upgrade mcp-sessionkit to open it."
    )


def damaged(part: str) -> StateError:
    return StateError(
        f"This session's stored {part} cannot be read. It was left as it is; delete the session."
    )
