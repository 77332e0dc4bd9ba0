"""`by_project`: which of a directory's sessions this server has.

Each such session has a name. Its record, `<name>.json`, says for which project it is and which host
(the agent that started the server) last used it. The server that has the session keeps
`<name>.lock` locked, so no other takes it.

The names follow from the project, so a server also finds its session where the data has come
without the records.
"""

import json
import logging
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ..._store._for_adapters import StoreAccess
from ..._store._projects import ID_PREFIX
from ..._system import _processes
from ..._system._files import digest, remove_file, write_atomically
from ..._system._forking import forks
from ..._system._lock_files import LockFile, LockFiles

log = logging.getLogger("sessionkit")


class _Record(NamedTuple):
    project: str
    owner: str
    host_pid: int
    host_started: float
    # The way from a database's folder to the project. It stays the same when both are moved.
    way: str = ""

    def has_project_of(self, other: "_Record") -> bool:
        is_same_way = self.way != "" and self.way == other.way
        return self.owner == other.owner and (self.project == other.project or is_same_way)

    def has_host_of(self, other: "_Record") -> bool:
        return (self.host_pid, self.host_started) == (other.host_pid, other.host_started)


class _Candidate(NamedTuple):
    """A free session. The greatest is the best."""

    had_this_path: bool
    had_this_host: bool
    last_active: int
    path: Path


def _records(directory: Path, pattern: str) -> Iterator[tuple[Path, _Record]]:
    kinds = _Record.__annotations__
    for path in directory.glob(pattern):
        with suppress(OSError, ValueError, TypeError, KeyError):
            fields = {"way": ""} | json.loads(path.read_bytes())
            yield path, _Record(*(kind(fields[name]) for name, kind in kinds.items()))


def _is_free(path: Path, record: _Record, mine: _Record) -> bool:
    """Whether no server has this session, and no other living host may come back for it."""
    is_mine = record.has_project_of(mine) and record.has_host_of(mine)
    if not is_mine and _processes.is_running(record.host_pid, record.host_started):
        return False
    return not LockFiles(path.parent).is_locked(path.stem)


class ProjectSessions:
    """This process's session for each owner. A store's adapters share it: they are one server."""

    def __init__(self, store: StoreAccess) -> None:
        self._store = store
        self._start_afresh()
        forks.add(self._start_afresh)
        store.on_close.append(self._leave)
        store.on_reset.append(self._leave)

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self.taken: dict[str, str] = {}
        self._lock_files: list[LockFile] = []

    def _leave(self) -> None:
        for lock_file in self._lock_files:
            lock_file.release()
        self._start_afresh()

    def take(self, owner: str) -> str:
        """Return the session's id. The first call for an owner blocks."""
        with self._lock:
            if owner not in self.taken:
                self.taken[owner] = ID_PREFIX + (self._resumed_name(owner) or os.urandom(16).hex())
            return self.taken[owner]

    def _resumed_name(self, owner: str) -> str | None:
        try:
            return self._lock_a_name(self._own_record(owner)) if self._store.is_durable else None
        except OSError as error:
            log.warning(
                "This project's session will not resume after a restart, because its record cannot "
                "be written (%s). Set XDG_STATE_HOME to a writable directory, or keep a SQLite "
                "file in one.",
                error,
            )
            return None

    def _own_record(self, owner: str) -> _Record:
        host = _processes.host() or _processes.Process(0, 0, 0)
        here, way = os.path.realpath(os.curdir), ""
        if self._store.directory is not None:
            with suppress(ValueError):  # They are on different drives.
                way = digest(os.path.relpath(here, self._store.directory.resolve().parent))
        project = digest(json.dumps([os.path.expanduser("~"), here]))
        return _Record(project, owner, host.pid, host.started, way)

    def _lock_a_name(self, mine: _Record) -> str:
        lock_files = LockFiles(directory := self._store.records_directory())
        with lock_files.guard():
            found = max(self._candidates(directory, mine), default=None)
            name = found.path.stem if found else _unrecorded_name(directory, mine)
            write_atomically(directory / f"{name}.json", json.dumps(mine._asdict()).encode())
            if found and found.path.parent != directory:
                remove_file(found.path)
            self._lock_files.append(lock_files.lock(name))
        return name

    def _candidates(self, directory: Path, mine: _Record) -> Iterator[_Candidate]:
        """Also removes other projects' records, once nothing is left to say of their sessions."""
        # Beside a database, 1.0.0 has left a directory for each host name and namespace.
        pattern = f"{'*' if self._store.directory else directory.name}/*.json"
        for path, record in _records(directory.parent, pattern):
            if not _is_free(path, record, mine):
                continue
            key, is_this_stores = (record.owner, ID_PREFIX + path.stem), path.parent == directory
            found = self._store.peek(key)
            if record.has_project_of(mine) and (found or is_this_stores):
                likeness = record.project == mine.project, record.has_host_of(mine)
                yield _Candidate(*likeness, found.last_active if found else 0, path)
            elif is_this_stores and not found and not self._store.was_lost(key):
                remove_file(path)


def _unrecorded_name(directory: Path, mine: _Record) -> str:
    """Machines that share a database server may each have a project under the same path."""
    project = mine.way or [mine.project, platform.node()]
    names = (digest(json.dumps([project, mine.owner, number])) for number in count())
    return next(name for name in names if not (directory / f"{name}.json").exists())
