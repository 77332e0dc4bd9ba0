"""An application's status files: writing them, and finding the one that a reader should see."""

from __future__ import annotations

import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta

from .. import _arguments
from .._system import _processes
from .._system._files import (
    AnyPath,
    digest,
    expand_home,
    list_directory,
    plain_name,
    remove_file,
    state_directory,
    write_atomically,
)
from ._status import Status, Withdrawal, from_json, stamped, to_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._throttle import Throttle

_KEPT_FOR = 7 * 24 * 3600
_LARGEST = 2**20  # Bytes. Anything larger is not one of ours.
# No capitals, since some file systems ignore case, and none of Windows' devices.
_SAFE_NAME = r"(?!(con|prn|aux|nul|(com|lpt)\d)\Z)[a-z0-9_-]{0,100}"


def _file_name(session_id: str) -> str:
    is_safe = re.fullmatch(_SAFE_NAME, session_id)
    return f"{session_id}.json" if is_safe else f"+{digest(session_id)}.json"


def _default_directory(app: str) -> str:
    if parent := os.environ.get("SESSIONKIT_STATUS_DIR"):
        return os.path.join(parent, app)
    return os.path.join(state_directory(app), "status")


def _upwards(directory: AnyPath) -> Iterator[str]:
    """A directory and those above it: as resolved, then as given."""
    given = _arguments.path("cwd", directory)
    for path in dict.fromkeys([os.path.realpath(given), os.path.abspath(given)]):
        yield path
        while path != (path := os.path.dirname(path)):
            yield path


def _read(path: str, tries: int = 50) -> Status | None:
    try:
        found = os.stat(path)
        # Opening a pipe would hang.
        if not stat.S_ISREG(found.st_mode) or found.st_size > _LARGEST:
            return None
        with open(path, "rb") as file:
            return from_json(file.read())
    except PermissionError:
        if os.name != "nt" or tries == 1:
            return None
        time.sleep(0.005)  # Windows refuses while a writer replaces the file.
        return _read(path, tries - 1)
    except OSError:
        return None


def _modified(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0


def _updated(status: Status) -> float:
    return status.updated_at.timestamp() if status.updated_at else 0


def _write(paths: list[str], status: Status) -> None:
    content = to_json(status).encode()
    for path in paths:  # The file's time lets readers skip old files unopened.
        write_atomically(path, content, modified=max(_updated(status), 0))


class StatusBoard:
    """The status files of the application `app`: private to the user, and kept for seven days."""

    def __init__(
        self,
        app: str,
        *,
        directory: AnyPath | None = None,
        interval: _arguments.Duration = 1.0,
        clock: Callable[[], float] = time.time,
    ) -> None:
        plain_name("app", app)
        _arguments.clock(clock)
        path = _default_directory(app) if directory is None else directory
        path = expand_home(_arguments.path("directory", path), "SESSIONKIT_STATUS_DIR")
        self._directory = os.path.abspath(path)
        self._interval, self._clock = _arguments.seconds("interval", interval), clock
        self._tidied_at = float("-inf")
        self._throttles: dict[None, Throttle] = {}  # Made on first use, and by one thread only.

    def write(self, status: Status) -> None:
        """Write a status now, stamping `updated_at` if it is missing. May raise `OSError`."""
        if not isinstance(status, Status):
            raise TypeError(f"status must be a Status, not {type(status).__name__}.")
        now = self._clock()
        if abs(now - self._tidied_at) >= 3600:
            self._tidied_at = now
            self._tidy(now)
        if isinstance(status, Withdrawal):
            self._withdraw(status)
        else:
            _write(self._paths(status), stamped(status, now))

    def _paths(self, status: Status) -> list[str]:
        paths = [self._path("sessions", _file_name(status.session_id)), self._path("current.json")]
        if status.project_root:
            paths.append(self._project_path(os.path.abspath(status.project_root)))
        return paths

    def _withdraw(self, ended: Status) -> None:
        for path in self._paths(ended):
            if (found := _read(path)) and found.session_id == ended.session_id:
                remove_file(path)
        if root := ended.project_root:  # The project's latest is now another session's.
            around = self._fresh_around(root, _KEPT_FOR)
            others = (each for each in around if each.project_root == root)
            if latest := max(others, key=_updated, default=None):
                missing = [path for path in self._paths(latest)[1:] if not os.path.exists(path)]
                _write(missing, latest)

    def publish(self, status: Status) -> None:
        """Write a status in the background.

        That happens once per `interval` and session, at once if the alerts changed, and at exit.
        """
        if not self._throttles:
            from ._throttle import Throttle

            self._throttles.setdefault(None, Throttle(self.write, self._interval, self._clock))
        self._throttles[None].offer(status)

    def load(self, session_id: str | None = None) -> Status | None:
        """Return that session's status, or the latest of any."""
        self._catch_up()
        if session_id is None:
            return _read(self._path("current.json"))
        return _read(self._path("sessions", _file_name(_arguments.text("session_id", session_id))))

    def for_dir(self, cwd: AnyPath) -> Status | None:
        """Return the latest status of the nearest project that encloses `cwd`."""
        self._catch_up()
        return next(filter(None, (_read(self._project_path(root)) for root in _upwards(cwd))), None)

    def for_caller(
        self,
        cwd: AnyPath | None,
        *,
        hosts: Iterable[int] | None = None,
        under: int | None = None,
        max_age: _arguments.Duration = timedelta(hours=12),
    ) -> Status | None:
        """Return the fresh status of the caller's own window, and never a neighbour's.

        Where no fresh status records a host, return the project's latest.

        Args:
            cwd: A directory in the project, or `None` for any project.
            hosts: The pids that may be its host, nearest first. Default: this process's ancestors.
            under: Instead of `hosts`, take the nearest host that runs under this process.
            max_age: How old a status may be.
        """
        self._catch_up()
        hosted: dict[int, list[Status]] = {}
        for status in self._fresh_around(cwd, max_age):
            if status.host_pid is not None:
                hosted.setdefault(status.host_pid, []).append(status)
        if not hosted:
            latest = None if cwd is None else self.for_dir(cwd)
            if latest and latest.host_pid is None and latest.is_fresh(max_age, now=self._clock()):
                return latest
            return None
        if under is not None:
            hosts = _processes.running_under(under, hosted)
        elif hosts is None:
            hosts = [each.pid for each in _processes.ancestors(os.getpid())]
        for pid in hosts:
            statuses = hosted.get(pid, ())
            own = [each for each in statuses if not _processes.is_another(pid, each.host_started)]
            if own:
                return max(own, key=_updated)
        return None

    def _fresh_around(self, cwd: AnyPath | None, max_age: _arguments.Duration) -> Iterator[Status]:
        now = self._clock()
        roots = None if cwd is None else set(_upwards(cwd))
        sessions = self._path("sessions")
        # Some file systems keep times to two seconds.
        oldest = now - _arguments.seconds("max_age", max_age) - 2
        for name in list_directory(sessions):
            path = f"{sessions}{os.sep}{name}"
            status = _read(path) if name.endswith(".json") and _modified(path) >= oldest else None
            if status is None or not status.is_fresh(max_age, now=now):
                continue
            root = status.project_root
            if roots is None or (root and (root in roots or os.path.realpath(root) in roots)):
                yield status

    def _path(self, *parts: str) -> str:
        return os.path.join(self._directory, *parts)

    def _project_path(self, root: str) -> str:
        in_any_locale = root.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")
        return self._path("projects", f"{digest(in_any_locale, 16)}.json")

    def _catch_up(self) -> None:
        """A reader on the publishing board sees whatever is due."""
        if self._throttles:
            self._throttles[None].flush()

    def _tidy(self, now: float) -> None:
        for folder in ("sessions", "projects", ""):
            for name in list_directory(self._path(folder)):
                path = self._path(folder, name)
                is_ours = name.endswith(".json") if folder else name == "current.json"
                is_leftover = name.startswith(".") and name.endswith(".tmp")
                if (is_ours or is_leftover) and now - _modified(path) > _KEPT_FOR:
                    remove_file(path)
