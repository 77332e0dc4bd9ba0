"""`by_project`: which of a directory's sessions this server has.

Each such session has a random name. Its record, `<name>.json`, says for which project it is and
which host (the agent that started the server) last used it. The server that has the session keeps
`<name>.lock` locked, so no other takes it.
"""

import json
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..._engine._drivers import BLOCKING, Driver, run
from ..._engine._head import record_key
from ..._engine._reads import Reads
from ..._store._projects import ID_PREFIX, records_directory
from ..._store._shared import Shared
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


class _Candidate(NamedTuple):
    """A free session. The greatest is the best."""

    had_this_host: bool
    last_active: int
    path: Path


def _session_id(name: str) -> str:
    return ID_PREFIX + name


def _new_name() -> str:
    return os.urandom(16).hex()


def _records(directory: Path, pattern: str) -> Iterator[tuple[Path, _Record]]:
    for path in directory.glob(pattern):
        with suppress(OSError, ValueError, TypeError, KeyError):
            fields = json.loads(path.read_bytes())
            values = [kind(fields[name]) for name, kind in _Record.__annotations__.items()]
            yield path, _Record(*values)


def _is_free(path: Path, record: _Record, mine: _Record) -> bool:
    """Whether no server has this session, and no other living host may come back for it."""
    if record != mine and _processes.is_running(record.host_pid, record.host_started):
        return False
    return not LockFiles(path.parent).is_locked(path.stem)


class ProjectSessions:
    """This process's session for each owner. A store's adapters share it: they are one server."""

    def __init__(self, shared: Shared) -> None:
        self._engine = shared.engine
        self._start_afresh()
        forks.add(self._start_afresh)
        shared.on_close.append(self._leave)
        shared.on_reset.append(self._leave)

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._taken: dict[str, str] = {}
        self._lock_files: list[LockFile] = []

    def _leave(self) -> None:
        for lock_file in self._lock_files:
            lock_file.release()
        self._start_afresh()

    async def session_id(self, io: Driver, owner: str) -> str:
        if owner in self._taken:
            return self._taken[owner]
        if self._engine.backend.durable:
            return await io.call(self._take_once, owner)
        return self._taken.setdefault(owner, _session_id(_new_name()))

    def _take_once(self, owner: str) -> str:
        with self._lock:
            if owner not in self._taken:
                try:
                    name = self._take(owner)
                except OSError as error:
                    log.warning(
                        "This project's session will not resume after a restart, because its "
                        "record cannot be written (%s). Set XDG_STATE_HOME to a writable "
                        "directory, or keep a SQLite file in one.",
                        error,
                    )
                    name = _new_name()
                self._taken[owner] = _session_id(name)
            return self._taken[owner]

    def _take(self, owner: str) -> str:
        host = _processes.host() or _processes.Process(0, 0, 0)
        project = digest(json.dumps([os.path.expanduser("~"), os.path.realpath(os.curdir)]))
        mine = _Record(project, owner, host.pid, host.started)
        lock_files = LockFiles(records_directory(self._engine))
        with lock_files.guard():
            candidates = [
                *self._candidates(lock_files.directory, mine),
                *self._under_host_names(lock_files.directory, mine),
            ]
            found = max(candidates, default=None)
            name = found.path.stem if found else _new_name()
            content = json.dumps(mine._asdict()).encode()
            write_atomically(lock_files.directory / f"{name}.json", content)
            if found and found.path.parent != lock_files.directory:
                remove_file(found.path)
            self._lock_files.append(lock_files.lock(name))
        return name

    def _candidates(self, directory: Path, mine: _Record) -> Iterator[_Candidate]:
        """Also removes the records of sessions that have ended."""
        for path, record in _records(directory, "*.json"):
            if not _is_free(path, record, mine):
                continue
            last_active = self._last_active(record, path)
            if last_active is None and record != mine:
                remove_file(path)
            elif (record.project, record.owner) == (mine.project, mine.owner):
                yield _Candidate(record == mine, last_active or 0, path)

    def _under_host_names(self, directory: Path, mine: _Record) -> Iterator[_Candidate]:
        """Format 1 has a directory for each host name and namespace beside the database."""
        if self._engine.backend.directory is None:
            return
        for path, record in _records(directory.parent, "*/*.json"):
            is_same_project = (record.project, record.owner) == (mine.project, mine.owner)
            if path.parent == directory or not is_same_project:
                continue
            # Only a session that exists shows that the record is this namespace's.
            last_active = self._last_active(record, path)
            if last_active is not None and _is_free(path, record, mine):
                yield _Candidate(record == mine, last_active, path)

    def _last_active(self, record: _Record, path: Path) -> int | None:
        key = record_key((record.owner, _session_id(path.stem)))
        found = run(self._engine.read(BLOCKING, Reads.contents, key))
        return None if found is None else found.head.last_active
