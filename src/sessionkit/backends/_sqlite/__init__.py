"""Sessions in a SQLite file."""

import os
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

from ..._system._files import expand_home, plain_name, state_directory
from ..._system._lock_files import LockFiles
from .._addresses import Url
from .._batching import BatchingBackend
from .._interface import Busy, Call, Outcome, Write
from ._connection import Connection
from ._file import prepare, translated
from ._holders import Holders
from ._path import read_address
from ._tables import Tables


class SQLiteBackend(BatchingBackend):
    """Sessions that outlive the process, shared by the processes of one machine.

    A finished call survives `kill -9` and a power cut. With `fsync=False`, or `?fsync=false` in a
    URL, commits do not wait for the disk, and a power cut can lose the latest of them.
    """

    concurrency = 1
    lease = None
    system = "sqlite"

    def __init__(self, path: Url | os.PathLike[str], *, fsync: bool = True) -> None:
        if not isinstance(fsync, bool):
            raise TypeError(f"fsync must be True or False, not {fsync!r}.")
        self._path, fsync = read_address(path, fsync)
        self.location = str(self._path)
        self.directory = Path(f"{self._path}-sessionkit")
        self._lock_files = LockFiles(self.directory / "holders")
        self._holders = Holders(self._lock_files)
        self._connection = Connection(self._path, fsync, self._holders.restore_files)

    @classmethod
    def for_app(cls, name: str, *, fsync: bool = True) -> Self:
        """A database of this application's own, in the user's state directory."""
        directory = expand_home(state_directory(plain_name("name", name)), "XDG_STATE_HOME")
        return cls(Path(directory, "sessions.db"), fsync=fsync)

    def open(self) -> None:
        with translated(self._path):
            prepare(self._path, self._lock_files)
        self._connection.open()

    def close(self) -> None:
        self._connection.close()
        self._holders.leave_all()

    def put(self, namespace: str, write: Write) -> Outcome:
        return self._connection.run(namespace, Tables.put, write, write.flush)

    def scrub(self, namespace: str) -> None:
        self._connection.scrub()

    def _run(self, namespace: str, calls: Sequence[Call]) -> list[Any]:
        """Make the first call if it is about a holder, and else all up to such a one."""
        name, arguments = calls[0]
        if hasattr(Holders, name):
            with translated(self._path):
                return [getattr(self._holders, name)(*arguments)]
        calls = list(takewhile(lambda call: hasattr(Tables, call[0]), calls))
        flushes = [arguments[1].flush for name, arguments in calls if name == "put"]
        flush = any(flushes) if flushes else None
        try:
            return self._connection.run(namespace, Tables.run, calls, flush)
        except Exception as error:
            if isinstance(error, Busy) and flushes:  # Reads need no write lock.
                reads = iter(self.run_together([call for call in calls if call[0] != "put"]))
                return [error if name == "put" else next(reads) for name, _ in calls]
            return [error] if len(calls) == 1 else []

    def _read_format_1(self, namespace: str, name: str, *arguments: Any) -> Any:
        def read(tables: Tables, name: str) -> Any:
            if name == "summary" and not tables.has_format_1():
                return None
            from ._format1 import SQLiteReader

            return getattr(SQLiteReader(tables), name)(*arguments)

        return self._connection.run(namespace, read, name, False if name == "remove_some" else None)
