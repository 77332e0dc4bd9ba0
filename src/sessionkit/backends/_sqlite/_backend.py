"""Sessions in a SQLite file."""

import os
import sqlite3
from collections.abc import Mapping, Sequence
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

from ..._system._files import plain_name, state_directory
from ..._system._lock_files import LockFiles
from .._addresses import Url
from .._format1 import Reader
from .._interface import Backend, Busy, Call, Order, Outcome, Record, Write
from ._connection import Connection
from ._file import prepare, translate
from ._format1 import SQLiteReader
from ._holders import Holders
from ._path import sqlite_path
from ._tables import NAMES_IN_A_QUERY, Tables


class SQLiteBackend(Backend):
    """Sessions that outlive the process, shared by the processes of one machine.

    A finished call survives `kill -9`. With `fsync=True` it survives a power loss too, at the cost
    of a disk flush.
    """

    concurrency = 1
    lease = None
    system = "sqlite"

    def __init__(self, path: Url | os.PathLike[str], *, fsync: bool = False) -> None:
        if not isinstance(fsync, bool):
            raise TypeError(f"fsync must be True or False, not {fsync!r}.")
        self._path = sqlite_path(path)
        self.location = str(self._path)
        self.directory = Path(f"{self._path}-sessionkit")
        self._lock_files = LockFiles(self.directory / "holders")
        self._holders = Holders(self._lock_files)
        self._connection = Connection(self._path, fsync=fsync)
        self._tables = Tables(self.location)

    @classmethod
    def for_app(cls, name: str, *, fsync: bool = False) -> Self:
        """A database of this application's own, in the user's state directory."""
        return cls(Path(state_directory(plain_name("name", name)), "sessions.db"), fsync=fsync)

    def open(self) -> None:
        try:
            prepare(self._path, self._lock_files)
        except (sqlite3.Error, OSError) as error:
            raise translate(self._path, error) from error
        self._connection.open()

    def close(self) -> None:
        self._connection.close()
        self._holders.leave_all()

    def get(
        self, namespace: str, key: str, parts: Sequence[str]
    ) -> tuple[Record | None, Mapping[str, bytes]]:
        return self._connection.read(self._tables.get, namespace, key, parts)

    def put(self, namespace: str, write: Write) -> Outcome:
        return self._connection.write(self._put_all, [(namespace, write)], write.flush)[0]

    def scan(
        self, namespace: str, groups: Sequence[str], order: Order, after: int | None, limit: int
    ) -> list[Record]:
        return self._connection.read(self._tables.scan, namespace, groups, order, after, limit)

    def count(self, namespace: str, group: str, times: range | None, limit: int) -> int:
        return self._connection.read(self._tables.count, namespace, group, times, limit)

    def walk(self, namespace: str, after: str, limit: int) -> list[Record]:
        return self._connection.read(self._tables.walk, namespace, after, limit)

    def counters(self, namespace: str, names: Sequence[str]) -> Mapping[str, int]:
        return self._connection.read(self._tables.counters, namespace, names)

    def set_alive(self, namespace: str, holder: str, alive: bool) -> None:
        try:
            if alive:
                self._holders.join(namespace, holder)
            else:
                self._holders.leave(namespace, holder)
        except OSError as error:
            raise translate(self._path, error) from error

    def is_alive(self, namespace: str, holder: str) -> bool:
        try:
            return self._holders.is_alive(namespace, holder)
        except OSError as error:
            raise translate(self._path, error) from error

    def scrub(self, namespace: str) -> None:
        self._connection.scrub()

    def run_together(self, calls: Sequence[Call]) -> list[Any]:
        """Commit the writes as one transaction. Reads run apart: they need no write lock."""
        puts = [arguments for name, arguments in calls if name == "put"]
        others = iter(super().run_together([call for call in calls if call[0] != "put"]))
        outcomes = iter(self._put_together(puts) if puts else [])
        return [next(outcomes if name == "put" else others) for name, _ in calls]

    def _read_format_1(self, namespace: str, name: str, *arguments: Any) -> Any:
        reader: Reader = SQLiteReader(self._connection, namespace)
        return getattr(reader, name)(*arguments)

    def _put_together(self, puts: Sequence[tuple[Any, ...]]) -> Sequence[object]:
        flush = any(write.flush for _, write in puts)
        try:
            return self._connection.write(self._put_all, puts, flush)
        except Busy as error:
            return [Busy(*error.args) for _ in puts]
        except Exception:  # One write that cannot be made must not fail the others.
            return super().run_together([("put", arguments) for arguments in puts])

    def _put_all(self, cursor: sqlite3.Cursor, puts: Sequence[tuple[Any, ...]]) -> list[Outcome]:
        self._holders.restore_files()
        outcomes: list[Outcome] = []
        for namespace, own in groupby(puts, itemgetter(0)):
            while writes := [write for _, write in islice(own, NAMES_IN_A_QUERY)]:
                outcomes += self._tables.put_all(cursor, namespace, writes)
        return outcomes
