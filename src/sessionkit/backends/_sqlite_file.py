"""Creating a database file, refusing one that is not ours, and naming what SQLite reports."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from .._errors import BackendError
from .._system._files import remove_file, write_atomically
from .._system._presence import Roster
from ._interface import FORMAT, Contended, newer_format

APPLICATION_ID = int.from_bytes(b"SKit")


def translate(path: Path, error: BaseException) -> BackendError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL):
        return Contended(
            f"Another process keeps {path} busy. Nothing was changed. Try again when it has finished."
        )
    if code == sqlite3.SQLITE_NOTADB:
        return _refusal(path, "is not a SQLite database")
    if code == sqlite3.SQLITE_CORRUPT:
        return _refusal(path, "is damaged")
    return BackendError(
        f"Cannot use {path}: {error}. Check the path, its permissions and the free disk space."
    )


def _refusal(path: Path, problem: str) -> BackendError:
    return BackendError(
        f"{path} {problem}. It was left as it is. Restore it from a backup, or choose another path."
    )


def connect(path: Path, *, fsync: bool) -> sqlite3.Connection:
    # No busy timeout: the caller waits between tries, where it can be cancelled and blocks no other step.
    connection = sqlite3.connect(
        f"{path.as_uri()}?mode=rw",
        uri=True,
        timeout=0,
        isolation_level=None,
        check_same_thread=False,
    )
    try:
        _use_wal(path, connection)
        connection.execute(f"PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'}")
        connection.execute(f"PRAGMA fullfsync = {fsync}")
        connection.execute(
            "PRAGMA secure_delete = FAST"
        )  # Some builds would rewrite every page that is freed.
        connection.execute(
            "PRAGMA wal_autocheckpoint = 8000"
        )  # Pages: 16 MB. Each checkpoint flushes the disk.
        connection.execute("PRAGMA journal_size_limit = 33554432")
    except BaseException:
        connection.close()
        raise
    return connection


def _use_wal(path: Path, connection: sqlite3.Connection) -> None:
    if connection.execute("PRAGMA journal_mode = WAL").fetchone()[0] != "wal":
        raise BackendError(
            f"The file system of {path} refuses SQLite's WAL mode. Use a local disk, or Redis."
        )


def prepare(path: Path, roster: Roster) -> None:
    """Create the database if it is missing or empty, and make sure that it is a sound one of ours."""
    if _is_missing(path):
        with roster.guard():
            if _is_missing(path):
                _create(path, roster.directory / "new.db")
    # Read-only, because closing any other connection would merge a stranger's WAL into their file.
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=10)) as connection:
        if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise _refusal(path, "is another program's database")
        if (found := connection.execute("PRAGMA user_version").fetchone()[0]) != FORMAT:
            raise newer_format(str(path), found)
        if connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise _refusal(path, "is damaged")


def _is_missing(path: Path) -> bool:
    return not path.exists() or (path.is_file() and path.stat().st_size == 0)


def _create(path: Path, draft: Path) -> None:
    """Build the file aside and move it in, so that nobody meets half a schema or the switch to WAL."""
    for leftover in (f"{draft}-wal", f"{draft}-journal", f"{path}-wal", f"{path}-shm"):
        remove_file(leftover)
    write_atomically(draft, b"")  # SQLite gives its side files the mode of this one.
    schema = Path(__file__).with_name("_schema.sql").read_text("utf-8")
    with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
        connection.execute(
            "PRAGMA page_size = 2048"
        )  # A step changes a few bytes on each of several pages.
        connection.executescript(
            f"BEGIN; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}; {schema} COMMIT;"
        )
        _use_wal(path, connection)
    os.replace(draft, path)
