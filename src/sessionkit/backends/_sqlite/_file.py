"""Creating a database file, refusing one that is not ours, and naming what SQLite reports."""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..._errors import BackendError
from ..._system._files import remove_file, write_atomically
from ..._system._lock_files import LockFiles
from .._failures import Causes, explain
from .._interface import FORMAT, Busy, Full, newer_format

_APPLICATION_ID = int.from_bytes(b"SKit")
# Small, because a write changes a few bytes on each of several pages. But the head of a session
# with a long history must fit in one, or each write would free and take an overflow page.
_PAGE_SIZE = 2048
# A larger file is not checked when it is opened. The call that meets its damage reports it.
_LARGEST_CHECKED = 2**20

_LEFT = "It was left as it is. Restore it from a backup, or choose another path"
_CHECK = "cannot be used. Check the path, its permissions and the free disk space"
_CAUSES: Causes = {
    Busy: {"^SQLITE_(BUSY|LOCKED|PROTOCOL)": "is busy with another process. Try again later"},
    # SQLite reports a quota, or a limit on the size of files, as a failed write.
    Full: {"^SQLITE_(FULL|IOERR_WRITE)": _CHECK},
    BackendError: {
        "^SQLITE_NOTADB": f"is not a SQLite database. {_LEFT}",
        "^SQLITE_CORRUPT": f"is damaged. {_LEFT}",
        "": _CHECK,
    },
}


def translate(path: Path, error: BaseException) -> BackendError:
    return explain(str(path), getattr(error, "sqlite_errorname", ""), error, _CAUSES)


@contextmanager
def translated(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise translate(path, error) from error


def uri(path: Path, mode: str) -> str:
    # `Path.as_uri` turns the start of some Windows paths into a host, which SQLite refuses.
    return f"file:{quote(os.fsencode(path), safe='')}?mode={mode}"


def pragma(connection: sqlite3.Connection, text: str) -> Any:
    return connection.execute(f"PRAGMA {text}").fetchone()[0]


def use_wal(path: Path, connection: sqlite3.Connection) -> None:
    if pragma(connection, "journal_mode = WAL") != "wal":
        raise BackendError(
            f"The file system of {path} refuses SQLite's WAL mode. "
            "Use a local disk, or Redis or PostgreSQL."
        )


def create_tables(execute: Callable[[str], object]) -> None:
    # `executescript` would commit the transaction that this is part of.
    for statement in Path(__file__).with_name("_schema.sql").read_text("utf-8").split(";"):
        execute(statement)


def prepare(path: Path, lock_files: LockFiles) -> None:
    """Create the database if it is missing or empty, and make sure that it is one of ours."""
    if _is_missing(path):
        with lock_files.guard():
            if _is_missing(path):
                _create(path, lock_files.directory / "new.db")
    # Read-only, because closing any other connection would merge a stranger's WAL into their file.
    with closing(sqlite3.connect(uri(path, "ro"), uri=True, timeout=10)) as connection:
        if pragma(connection, "application_id") != _APPLICATION_ID:
            raise BackendError(f"{path} is another program's database. {_LEFT}.")
        if (found := pragma(connection, "user_version")) not in range(1, FORMAT + 1):
            raise newer_format(str(path), found)
        size = pragma(connection, "page_count") * pragma(connection, "page_size")
        if size <= _LARGEST_CHECKED and pragma(connection, "quick_check(1)") != "ok":
            raise BackendError(f"{path} is damaged. {_LEFT}.")


def _is_missing(path: Path) -> bool:
    return not path.exists() or (path.is_file() and path.stat().st_size == 0)


def _create(path: Path, draft: Path) -> None:
    """Build the file aside and move it in, so that nobody meets half a schema or no WAL mode."""
    for leftover in (f"{draft}-wal", f"{draft}-journal", f"{path}-wal", f"{path}-shm"):
        remove_file(leftover)
    write_atomically(draft, b"")  # SQLite gives its side files the mode of this one.
    with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
        connection.execute(f"PRAGMA page_size = {_PAGE_SIZE}")
        connection.execute("BEGIN")
        connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {FORMAT}")
        create_tables(connection.execute)
        connection.execute("COMMIT")
        use_wal(path, connection)
    shutil.move(draft, path)  # This copies if the empty file is a container's mount.
