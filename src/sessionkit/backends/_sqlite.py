"""Sessions in a SQLite file: the one connection of a process, and its proof of life."""

import os
import sqlite3
import threading
from pathlib import Path
from typing import Self

from .. import _arguments
from .._errors import BackendError
from .._system._files import plain_name, state_directory
from .._system._forking import ForkWatch
from .._system._presence import Presence, Roster
from ._interface import Backend, Bounds, Namespace
from ._rules import Rules
from ._sqlite_file import connect, prepare, translate
from ._sqlite_table import SQLiteTable

# A step may use filelock, so steps must come to rest before filelock prepares for a fork.
# That takes a watch made after filelock's import.
_forks = ForkWatch()


class SQLiteBackend(Backend):
    """Sessions that outlive the process, shared by the processes of one machine.

    A finished call survives `kill -9`. With `fsync=True` it survives a power loss too, at the cost of a disk flush.
    """

    _worker_count = 1

    def __init__(self, path: str | os.PathLike[str], *, fsync: bool = False) -> None:
        if _arguments.path("path", path) in ("", ":memory:"):
            raise ValueError("path must name a file. For sessions in memory, leave backend= out.")
        if not isinstance(fsync, bool):
            raise TypeError(f"fsync must be True or False, not {fsync!r}.")
        super().__init__()
        self._path = Path(os.path.realpath(os.path.expanduser(path)))
        self._fsync = fsync
        self._location = str(self._path)
        self._directory = Path(f"{self._path}-sessionkit")
        self._roster = Roster(self._directory / "holders")
        self._presence: Presence | None = None
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        _forks.add(self)

    @classmethod
    def for_app(cls, name: str, *, fsync: bool = False) -> Self:
        """A database of this application's own, in the user's state directory."""
        return cls(Path(state_directory(plain_name("name", name)), "sessions.db"), fsync=fsync)

    def _before_fork(self) -> None:
        self._lock.acquire()
        self._close_connection()  # SQLite corrupts a database whose connection crosses a fork.

    def _after_fork_in_parent(self) -> None:
        self._lock.release()

    def _after_fork_in_child(self) -> None:
        super()._after_fork_in_child()
        self._presence = None
        self._lock.release()

    def _namespace(self, name: str, bounds: Bounds) -> Namespace:
        if not self._users:
            try:
                prepare(self._path, self._roster)
            except (sqlite3.Error, OSError) as error:
                raise translate(self._path, error) from error
        return Rules(SQLiteTable(self, name, bounds), bounds)

    def _connect(self) -> sqlite3.Connection:
        if not self._users:
            raise BackendError(
                f"The connection to {self._path} is closed. Create a new SessionStore."
            )
        self._connection = connect(self._path, fsync=self._fsync)
        return self._connection

    def _appear(self) -> None:
        """Called before the first write, so that no claim is stored without proof that its holder lives."""
        with self._roster.guard():
            self._roster.tidy()
            self._presence = self._roster.join(self._holder)

    def _close_connection(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _disconnect(self) -> None:
        with self._lock:
            self._close_connection()
            if self._presence is not None:
                self._presence.leave()
                self._presence = None
