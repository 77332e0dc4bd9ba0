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
from ..._system._ticker import Ticker
from .._interface import Busy, Full
from ._file import pragma, translate, translated, uri, use_wal
from ._tables import Tables

A = TypeVar("A")
T = TypeVar("T")

_LONGEST_WAL = 16 * 2**20
_RESERVED_ROOM = 2**18
_AMPLE_ROOM = 2**40  # For a file system that tells no sizes.
_MOST_PAGES = 2**31 - 1
_SCRUB_PATIENCE = 10  # Seconds.
_IDLE = 1  # Seconds.
_LOCK_TRIES = 20
_LOCK_PAUSE = 0.0001  # Seconds.

# A transaction may use filelock, so transactions must end before filelock prepares for a fork.
# That takes a watch made after filelock's import.
_forks = ForkWatch()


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


class Connection:
    """Runs one transaction at a time. It connects on first use, and again after a fork."""

    def __init__(self, path: Path, fsync: bool, before_writing: Callable[[], object]) -> None:
        self._path = path
        self._file = str(path)
        self._wal = f"{path}-wal"
        self._fsync = fsync
        self._before_writing = before_writing
        self._is_open = False
        self._cursor: sqlite3.Cursor | None = None
        self._tables: dict[str, Tables] = {}
        self._data_version: object = None
        self._has_written = False  # Since the ticker last came by.
        self._ticker = Ticker("checkpoint", self._checkpoint_if_idle, _IDLE)
        self._lock = threading.Lock()
        # SQLite corrupts a database whose connection crosses a fork.
        _forks.add(self._disconnect, before=self._disconnect, lock=self._lock)

    def open(self) -> None:
        self._is_open = True

    def close(self) -> None:
        with self._lock:
            self._is_open = False
            self._disconnect()

    def run(self, namespace: str, work: Callable[[Tables, A], T], what: A, flush: bool | None) -> T:
        """Do all of the work as of one moment, or none. `flush` is None if it only reads."""
        with self._lock:
            try:
                return self._transact(namespace, work, what, flush)
            except Full:
                # The WAL may be what took the room, or there may be more than when we last looked.
                self._checkpoint()
                return self._transact(namespace, work, what, flush)

    def scrub(self) -> None:
        """Rebuild the file from what it holds now, and empty the WAL.

        Nothing less will do: even with `secure_delete`, SQLite leaves copies of the rows that it
        has moved from one page to another.
        """
        with self._lock, translated(self._path), closing(self._open(_SCRUB_PATIENCE)) as connection:
            connection.execute("VACUUM")
            deadline = time.monotonic() + _SCRUB_PATIENCE
            # This does not wait by itself for a checkpoint of another process.
            while pragma(connection, "wal_checkpoint(TRUNCATE)"):
                if time.monotonic() > deadline:
                    raise Busy(f"{self._path} is busy with another process. Try again later.")
                time.sleep(0.01)

    def _transact(
        self, namespace: str, work: Callable[[Tables, A], T], what: A, flush: bool | None
    ) -> T:
        try:
            cursor = self._cursor or self._connect()
            if flush is None:
                cursor.execute("BEGIN")
            else:
                self._prepare_to_write(cursor, flush)
                _begin_writing(cursor)
            version = cursor.execute("PRAGMA data_version").fetchone()
            if version != self._data_version:  # Another connection has written.
                self._data_version, self._tables = version, {}
            if namespace not in self._tables:
                self._tables[namespace] = Tables(cursor, namespace, self._file)
            result = work(self._tables[namespace], what)
            cursor.execute("COMMIT")
            return result
        except BaseException as error:
            self._tables = {}
            if self._cursor:
                self._cursor.connection.rollback()
            if isinstance(error, sqlite3.Error | OSError):
                raise translate(self._path, error) from error
            raise

    def _prepare_to_write(self, cursor: sqlite3.Cursor, flush: bool) -> None:
        if flush:
            self._size_in_place(self._file)
        if self._size_in_place(self._wal) > self._wal_limit:
            self._checkpoint()
        if self._fsync:
            cursor.execute(f"PRAGMA synchronous = {'FULL' if flush else 'NORMAL'}")
        self._before_writing()
        self._has_written = True
        self._ticker.start()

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

    def _checkpoint_if_idle(self) -> bool:
        """Then the file alone has everything, as it must where only it is copied or mounted."""
        with self._lock, suppress(BackendError):  # The files are gone, which the next write tells.
            is_in_use, self._has_written = self._has_written, False
            return self._is_open and (is_in_use or not self._checkpoint())
        return False

    def _checkpoint(self) -> bool:
        """Copy the WAL into the file, and say whether all of it is there now."""
        with suppress(sqlite3.Error, OSError):
            cursor = self._cursor or self._connect()
            for file in self._inodes:
                self._size_in_place(file)
            try:
                _begin_writing(cursor)
                with closing(self._open()) as second:
                    found = second.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                was_busy, pages, copied = found
                return bool(copied == pages and not was_busy)
            finally:
                cursor.connection.rollback()
                self._share_out_room(cursor.connection)
        return False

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

    def _open(self, timeout: float = 0) -> sqlite3.Connection:
        """By default it does not wait for a lock: the store does, where it can be cancelled."""
        if not self._is_open:
            raise BackendError(f"{self._path} has been closed. Create a new SessionStore.")
        address = uri(self._path, "rw")
        connection = sqlite3.connect(
            address, timeout=timeout, uri=True, isolation_level=None, check_same_thread=False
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
        cursor = self._open().cursor()
        try:
            # A backup may not have been in WAL mode, and then only a read creates the WAL.
            pragma(cursor.connection, "user_version")
            self._share_out_room(cursor.connection)
            self._inodes = {file: os.stat(file).st_ino for file in (self._file, self._wal)}
        except BaseException:
            cursor.connection.close()
            raise
        self._cursor, self._tables = cursor, {}
        return cursor

    def _disconnect(self) -> None:
        cursor, self._cursor = self._cursor, None
        if cursor is not None:
            cursor.connection.close()
