"""A backend's connection to its file: transactions, and keeping the write-ahead log (WAL) short.

SQLite's own checkpoints are switched off. They run beside other processes' writes, which can keep
the WAL from ever starting over, and in versions before 3.51.3 can lose a commit (the "WAL-reset
bug"). Here a second connection makes the checkpoint while the first holds the write lock.
"""

import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from ..._errors import BackendError
from ..._system._forking import ForkWatch
from .._interface import Full
from ._file import busy, pragma, translate, uri, use_wal

A = TypeVar("A")
T = TypeVar("T")

_LONGEST_WAL = 16 * 2**20
_RESERVED_ROOM = 2**18
_AMPLE_ROOM = 2**40  # For a file system that tells no sizes.
_MOST_PAGES = 2**31 - 1
_SCRUB_PATIENCE = 10  # Seconds.
_LOCK_TRIES = 20
_LOCK_PAUSE = 0.0001  # Seconds.

# A transaction may use filelock, so transactions must end before filelock prepares for a fork.
# That takes a watch made after filelock's import.
_forks = ForkWatch()


def _begin_reading(cursor: sqlite3.Cursor) -> None:
    cursor.execute("BEGIN")


def _begin_writing(cursor: sqlite3.Cursor) -> None:
    """Wait briefly for another worker's commit. SQLite's own waits are several commits long."""
    for tries_left in reversed(range(_LOCK_TRIES)):
        try:
            cursor.execute("BEGIN IMMEDIATE")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not tries_left:
                raise
        time.sleep(_LOCK_PAUSE)


def _transact(
    cursor: sqlite3.Cursor,
    begin: Callable[[sqlite3.Cursor], None],
    work: Callable[..., T],
    *arguments: object,
) -> T:
    try:
        begin(cursor)
        result = work(cursor, *arguments)
        cursor.execute("COMMIT")
    except BaseException:
        if cursor.connection.in_transaction:
            cursor.execute("ROLLBACK")
        raise
    return result


class Connection:
    """Runs one transaction at a time. It connects on first use, and again after a fork."""

    def __init__(self, path: Path, *, fsync: bool) -> None:
        self._path = path
        self._file = str(path)
        self._wal = f"{path}-wal"
        self._fsync = fsync
        self._flushes: bool | None = None  # Whether the connection is set to flush its commits.
        self._is_open = False
        self._cursor: sqlite3.Cursor | None = None
        self._inodes: dict[str, int] = {}
        self._wal_limit = 0
        self._lock = threading.Lock()
        # SQLite corrupts a database whose connection crosses a fork.
        _forks.add(self._disconnect, before=self._disconnect, lock=self._lock)

    def open(self) -> None:
        self._is_open = True

    def close(self) -> None:
        with self._lock:
            self._is_open = False
            self._disconnect()

    def read(self, work: Callable[..., T], *arguments: object) -> T:
        """Call `work(cursor, *arguments)` on the database as of one moment."""
        with self._lock:
            try:
                cursor = self._cursor or self._connect()
                return _transact(cursor, _begin_reading, work, *arguments)
            except (sqlite3.Error, OSError) as error:
                raise translate(self._path, error) from error

    def write(self, work: Callable[[sqlite3.Cursor, A], T], argument: A, flush: bool) -> T:
        """Call `work(cursor, argument)`, and commit all that it did or nothing."""
        with self._lock:
            try:
                return self._commit(work, argument, flush)
            except Full:
                # The WAL may be what took the room, or there may be more than when we last looked.
                self._checkpoint()
                return self._commit(work, argument, flush)

    def scrub(self) -> None:
        """Rebuild the file from what it holds now, and empty the WAL.

        Nothing less will do: even with `secure_delete`, SQLite leaves copies of the rows that it
        has moved from one page to another.
        """
        with self._lock:
            try:
                with closing(self._new_connection(timeout=_SCRUB_PATIENCE)) as connection:
                    connection.execute("VACUUM")
                    deadline = time.monotonic() + _SCRUB_PATIENCE
                    # This does not wait by itself for a checkpoint of another process.
                    while pragma(connection, "wal_checkpoint(TRUNCATE)"):
                        if time.monotonic() > deadline:
                            raise busy(self._path)
                        time.sleep(0.01)
            except (sqlite3.Error, OSError) as error:
                raise translate(self._path, error) from error

    def _commit(self, work: Callable[[sqlite3.Cursor, A], T], argument: A, flush: bool) -> T:
        try:
            cursor = self._cursor or self._connect()
            if flush:
                self._size_in_place(self._file)
            if self._size_in_place(self._wal) > self._wal_limit:
                self._checkpoint()
            if self._fsync and flush != self._flushes:
                self._flushes = None  # Unknown, should this be interrupted.
                cursor.execute(f"PRAGMA synchronous = {'FULL' if flush else 'NORMAL'}")
                self._flushes = flush
            return _transact(cursor, _begin_writing, work, argument)
        except (sqlite3.Error, OSError) as error:
            raise translate(self._path, error) from error

    def _size_in_place(self, file: str) -> int:
        """SQLite would go on committing to a file that has been removed."""
        try:
            found = os.stat(file)
        except FileNotFoundError:
            found = None
        if found is None or found.st_ino != self._inodes[file]:
            raise BackendError(
                f"{file} was removed or replaced while it was in use, so nothing more can be "
                "stored in it. Restart the server."
            )
        return found.st_size

    def _checkpoint(self) -> None:
        """Copy the WAL into the file. If that fails, the next write tries again."""

        def copy(_: sqlite3.Cursor) -> None:
            with closing(self._new_connection()) as second:
                pragma(second, "wal_checkpoint(PASSIVE)")

        with suppress(sqlite3.Error, OSError):
            cursor = self._cursor or self._connect()
            with suppress(sqlite3.Error):
                _transact(cursor, _begin_writing, copy)
            self._share_out_room(cursor.connection)

    def _share_out_room(self, connection: sqlite3.Connection) -> None:
        """Keep room on the disk for a checkpoint. Without it, not even a removal could commit."""
        disk = shutil.disk_usage(self._path.parent)
        room = disk.free + os.path.getsize(self._wal) if disk.total else _AMPLE_ROOM
        self._wal_limit = min(_LONGEST_WAL, room // 4)
        # A WAL that starts over is cut to this size, so only one that is full is any longer.
        pragma(connection, f"journal_size_limit = {self._wal_limit}")
        # A new page is written twice: to the WAL, and then to the file.
        largest = os.path.getsize(self._file) + max(room - _RESERVED_ROOM, 0) // 3
        pages = min(largest // pragma(connection, "page_size"), _MOST_PAGES)
        pragma(connection, f"max_page_count = {pages}")

    def _new_connection(self, timeout: float = 0) -> sqlite3.Connection:
        """By default it does not wait for a lock: the store does, where it can be cancelled."""
        if not self._is_open:
            raise BackendError(
                f"The connection to {self._path} is closed. Create a new SessionStore."
            )
        connection = sqlite3.connect(
            uri(self._path, "rw"),
            uri=True,
            timeout=timeout,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            use_wal(self._path, connection)
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute(f"PRAGMA fullfsync = {self._fsync}")
            connection.execute("PRAGMA wal_autocheckpoint = 0")
            connection.execute("PRAGMA cache_size = -8000")  # In KB.
            # Some builds would otherwise write every page that is freed to the WAL.
            connection.execute("PRAGMA secure_delete = FAST")
        except BaseException:
            connection.close()
            raise
        return connection

    def _connect(self) -> sqlite3.Cursor:
        cursor = self._new_connection().cursor()
        try:
            self._share_out_room(cursor.connection)
            self._inodes = {file: os.stat(file).st_ino for file in (self._file, self._wal)}
        except BaseException:
            cursor.connection.close()
            raise
        self._flushes = None
        self._cursor = cursor
        return cursor

    def _disconnect(self) -> None:
        cursor, self._cursor = self._cursor, None
        if cursor is not None:
            cursor.connection.close()
