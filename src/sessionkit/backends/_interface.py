"""What a database must do to hold sessions: store records, and decide nothing."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

from attrs import define

from .._errors import BackendError

FORMAT = 3

Order = Literal["oldest", "newest", "earliest"]
Call = tuple[str, tuple[Any, ...]]  # The name of a backend's method, and its arguments.

_NONE: Mapping[str, Any] = MappingProxyType({})


@define
class Record:
    """One stored thing, without its parts. Nobody changes a record once it has been made.

    `version` is new with every write, and `head` is opaque. The rest is the record's index entry:
    it is in at most two `groups`, each ordered by `sequence` and, unless it is `None`, by `time`.
    A time is a whole number within 2**53 of zero.
    """

    key: str
    version: str
    head: bytes
    groups: tuple[str, ...] = ()
    time: int | None = None
    sequence: int = 0


@define
class Write:
    """All that one `put` does to the record under `key`, if that is still `expected`.

    Attributes:
        expected: The record as the backend last returned it, or `None` if there must be none.
            Only its version is compared. Its index entry is the one to remove.
        new: The record to store, or `None` to remove the record with its parts. With a `sequence`
            of 0 it gets the next one, which is above that of every record in the namespace.
        parts: Parts to store, by name. They are stored after the drops.
        drop: Names of parts to remove. They need not exist.
        drop_all: Whether to remove all parts.
        read: Names of parts to return, as they were before this write.
        counters: Amounts to add to the namespace's counters, by name. 0 only reads a counter.
            A counter that comes to 0 is removed.
        flush: False if a crash of the database may lose this write, which holds no data.
    """

    key: str
    expected: Record | None
    new: Record | None
    parts: Mapping[str, bytes] = _NONE
    drop: Sequence[str] = ()
    drop_all: bool = False
    read: Sequence[str] = ()
    counters: Mapping[str, int] = _NONE
    flush: bool = True


@define
class Outcome:
    """What `put` returns.

    Attributes:
        applied: Whether the version was the expected one. If not, nothing was changed.
        record: What is stored now, with its sequence number, whether or not it was applied.
        parts: If applied, those of `Write.read` that existed.
        counters: If applied, the value of each of `Write.counters`, with this write and all
            earlier ones counted. Later ones may be counted too.
    """

    applied: bool
    record: Record | None
    parts: Mapping[str, bytes] = _NONE
    counters: Mapping[str, int] = _NONE


class Unavailable(BackendError):
    """The database gave no answer, so the call may or may not have run.

    The store sends the same call again for a short while. That is safe for a write too, since its
    version is no longer the expected one once it has been applied.
    """


class Busy(BackendError):
    """The database is in use by somebody else, and the call did nothing. The store tries again."""


class Full(BackendError):
    """The database has no room, and the call did nothing. The store removes expired sessions."""


class Backend(ABC):
    """A database for sessions. Subclass it, and check the result with `testing.BackendContract`.

    Every method blocks, may be called from several threads at once, and sees all writes that
    returned before it began. Namespaces share nothing. Keys, versions, and the names of groups,
    parts, counters and holders are printable ASCII of at most 200 characters. A namespace is
    printable ASCII without spaces or braces.

    Raise `Unavailable`, `Busy` or `Full` where they fit, and `BackendError` for any other refusal.
    Other exceptions reach the caller as a `BackendError` too.

    Attributes:
        durable: Whether records outlive this process. If not, neither do their workspaces.
        blocks: Whether a call may wait. If so, async callers make it from a thread.
        concurrency: How many such threads there may be.
        lease: For how many seconds `set_alive` counts, or `None` for as long as the process runs.
        location: Where the data is, for messages. It must not hold a password.
        system: The kind of database, as OpenTelemetry's `db.system.name` spells it.
        directory: A local directory for files that belong with the data, such as workspaces.
        shards: Over how many namespaces of the backend a store spreads its sessions.
    """

    durable: bool = True
    blocks: bool = True
    concurrency: int = 4
    lease: float | None = 15.0
    location: str = "the database"
    system: str = "other"
    directory: Path | None = None
    shards: int = 1

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.location}>"

    @abstractmethod
    def get(
        self, namespace: str, key: str, parts: Sequence[str]
    ) -> tuple[Record | None, Mapping[str, bytes]]:
        """Return a record and those of the named parts that exist, all as of one moment."""

    @abstractmethod
    def put(self, namespace: str, write: Write) -> Outcome:
        """Do all of `write` atomically if the stored version is the expected one, else nothing."""

    @abstractmethod
    def scan(
        self, namespace: str, groups: Sequence[str], order: Order, after: int | None, limit: int
    ) -> list[Record]:
        """Return the first `limit` records of these groups taken together, as of one moment.

        There are at most three groups, and no record is in two of them.
        "oldest" and "newest" order them by sequence, and start past the sequence `after` if it is
        given. "earliest" orders those that have a time by it, ties in any order, with no `after`.
        """

    @abstractmethod
    def count(self, namespace: str, group: str, times: range | None, limit: int) -> int:
        """Count a group's records, or those whose time is in `times`. Stop at `limit`."""

    @abstractmethod
    def walk(self, namespace: str, after: str, limit: int) -> list[Record]:
        """Return the first `limit` records whose key is above `after`, in ASCII order of keys."""

    @abstractmethod
    def counters(self, namespace: str, names: Sequence[str]) -> Mapping[str, int]:
        """Return the value of each of these counters as of one moment, 0 for a missing one."""

    @abstractmethod
    def set_alive(self, namespace: str, holder: str, alive: bool) -> None:
        """Say that this holder of locks is alive for `lease` from now, or that it has left.

        A holder's name is letters and digits. What dead holders left must not pile up.
        """

    @abstractmethod
    def is_alive(self, namespace: str, holder: str) -> bool:
        """Whether that holder, of any process, has said that it is alive, and that still counts."""

    def open(self) -> None:  # noqa: B027
        """Prepare for calls. Runs when the first store takes this backend, and after `close`."""

    def close(self) -> None:  # noqa: B027
        """Close the connections. Runs when the last store that uses this backend has closed."""

    def scrub(self, namespace: str) -> None:  # noqa: B027
        """Overwrite what the database still keeps of removed records. `erase` ends with this."""

    def run_together(self, calls: Sequence[Call]) -> list[Any]:
        """Make several calls, and return each one's result or the exception that it raised.

        They run in their order. Override this to send them as one pipeline, or to commit them as
        one transaction. An exception that this method raises counts for all of them.
        """
        results: list[Any] = []
        for name, arguments in calls:
            try:
                results.append(getattr(self, name)(*arguments))
            except Exception as error:
                results.append(error)
        return results


def newer_format(location: str, found: object) -> BackendError:
    return BackendError(
        f"{location} holds sessions in format {found}, and this sessionkit reads format {FORMAT}. "
        "It was left as it is. Upgrade mcp-sessionkit to open it."
    )
