"""Sessions in a SQLite file."""

import os
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Self

from ..._system._files import expand_home, plain_name, state_directory
from ..._system._lock_files import LockFiles
from .._addresses import Url
from .._interface import Backend, Busy, Call, Order, Outcome, Record, Write
from ._connection import Connection
from ._file import prepare, translated
from ._holders import Holders
from ._path import read_address
from ._tables import Tables

_IN_SQL = {"get", "put", "scan", "count", "walk", "counters"}


class SQLiteBackend(Backend):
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

    def get(
        self, namespace: str, key: str, parts: Sequence[str]
    ) -> tuple[Record | None, Mapping[str, bytes]]:
        return self._connection.call(Tables.get, namespace, key, parts)

    def put(self, namespace: str, write: Write) -> Outcome:
        return self._connection.call(Tables.put, namespace, write, flush=write.flush)

    def scan(
        self, namespace: str, groups: Sequence[str], order: Order, after: int | None, limit: int
    ) -> list[Record]:
        return self._connection.call(Tables.scan, namespace, groups, order, after, limit)

    def count(self, namespace: str, group: str, times: range | None, limit: int) -> int:
        return self._connection.call(Tables.count, namespace, group, times, limit)

    def walk(self, namespace: str, after: str, limit: int) -> list[Record]:
        return self._connection.call(Tables.walk, namespace, after, limit)

    def counters(self, namespace: str, names: Sequence[str]) -> Mapping[str, int]:
        return self._connection.call(Tables.counters, namespace, names)

    def set_alive(self, namespace: str, holder: str, alive: bool) -> None:
        with translated(self._path):
            (self._holders.join if alive else self._holders.leave)(namespace, holder)

    def is_alive(self, namespace: str, holder: str) -> bool:
        with translated(self._path):
            return self._holders.is_alive(namespace, holder)

    def scrub(self, namespace: str) -> None:
        self._connection.scrub()

    def run_together(self, calls: Sequence[Call]) -> list[Any]:
        """Make the calls in their order, with one transaction for neighbours that are SQL."""
        results = []
        for in_sql, neighbours in groupby(calls, lambda call: call[0] in _IN_SQL):
            run = self._in_one_transaction if in_sql else super().run_together
            results += run(list(neighbours))
        return results

    def _in_one_transaction(self, calls: Sequence[Call]) -> list[Any]:
        flushes = [arguments[1].flush for name, arguments in calls if name == "put"]
        steps = [(getattr(Tables, name), arguments) for name, arguments in calls]
        try:
            return self._connection.run(steps, any(flushes) if flushes else None)
        except Busy as error:  # Reads need no write lock.
            reads = iter(super().run_together([call for call in calls if call[0] != "put"]))
            return [Busy(*error.args) if name == "put" else next(reads) for name, _ in calls]
        except Exception:  # One call that cannot be made must not fail the others.
            return super().run_together(calls)

    def _read_format_1(self, namespace: str, name: str, *arguments: Any) -> Any:
        def read(tables: Tables) -> Any:
            if name == "summary" and not tables.has_format_1():
                return None
            from ._format1 import SQLiteReader

            return getattr(SQLiteReader(tables), name)(*arguments)

        return self._connection.call(
            read, namespace, flush=False if name == "remove_some" else None
        )
