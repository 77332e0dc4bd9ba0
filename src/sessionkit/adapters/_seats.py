"""`by_project`: which of a directory's sessions this server has.

A *seat* is a random name, and so a session id. Its record, `<seat>.json`, says for which project it is and which
host last used it, and the server that sits in it keeps `<seat>.lock` locked.
"""

import json
import os
import platform
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .._errors import BackendError
from .._store._core import Core
from .._store._drivers import BLOCKING, Driver
from .._system import _processes
from .._system._files import digest, remove_file, state_directory, write_atomically
from .._system._forking import ForkAware, forks
from .._system._presence import Presence, Roster
from .._system._resuming import run


class _Record(NamedTuple):
    project: str
    owner: str
    host_pid: int
    host_started: float


def _session_id(seat: str) -> str:
    return f"@project:{seat}"


def _read(path: Path) -> _Record | None:
    with suppress(OSError, ValueError, TypeError, KeyError):
        fields = json.loads(path.read_bytes())
        return _Record(*(kind(fields[name]) for name, kind in _Record.__annotations__.items()))
    return None


class Seats(ForkAware):
    """This process's seat in one store, for each owner. The store's adapters share it: they are one server."""

    def __init__(self, core: Core) -> None:
        self._steps = core.steps
        self._after_fork_in_child()
        forks.add(self)
        core.on_close.append(self._leave)

    def _after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
        self._taken: dict[str, str] = {}
        self._presences: list[Presence] = []

    def _leave(self) -> None:
        for presence in self._presences:
            presence.leave()

    async def session_id(self, io: Driver, owner: str) -> str:
        if owner not in self._taken:
            if self._steps.never_waits:  # Nothing in memory can be resumed.
                self._taken.setdefault(owner, _session_id(os.urandom(16).hex()))
            else:
                await io.call(None, self._take_once, owner)
        return self._taken[owner]

    def _take_once(self, owner: str) -> None:
        backend = self._steps.backend
        # A home directory may be shared between machines.
        store = digest(
            json.dumps(
                [
                    backend._directory is None and backend._location,
                    self._steps.name,
                    platform.node(),
                ]
            )
        )
        roster = Roster(
            Path(backend._directory or state_directory("sessionkit"), "projects", store)
        )
        try:
            with self._lock, roster.guard():
                if owner not in self._taken:
                    self._taken[owner] = _session_id(self._take(roster, owner))
        except OSError as error:
            raise BackendError(
                f"Cannot keep this project's records in {roster.directory}: {error}. "
                "Make it writable, or leave by_project out of identify."
            ) from error

    def _take(self, roster: Roster, owner: str) -> str:
        host = _processes.host() or _processes.Process(0, 0, 0)
        project = digest(json.dumps([os.path.expanduser("~"), os.path.realpath(os.curdir)]))
        mine = _Record(project, owner, host.pid, host.started)
        candidates: list[tuple[bool, int, str]] = []
        for path in roster.directory.glob("*.json"):
            record = _read(path)
            if record is None or roster.is_present(path.stem):
                continue
            if record == mine or not _processes.is_running(record.host_pid, record.host_started):
                last_active = self._last_active(record.owner, path.stem)
                if last_active is None and record != mine:
                    remove_file(path)
                elif (record.project, record.owner) == (project, owner):
                    candidates.append((record == mine, last_active or 0, path.stem))
        seat = max(candidates)[2] if candidates else os.urandom(16).hex()
        write_atomically(roster.directory / f"{seat}.json", json.dumps(mine._asdict()).encode())
        self._presences.append(roster.join(seat))
        return seat

    def _last_active(self, owner: str, seat: str) -> int | None:
        steps = self._steps
        found = run(
            steps.run(BLOCKING, steps.namespace.read, (owner, _session_id(seat)), 0, False, False)
        )
        return None if found is None else found.summary.last_active
