"""Each session's private directory: `<root>/<origin>/<uid>`.

No text from a caller is part of that path, so no id can reach outside it or collide with another.
Sessions in memory end with their process. Theirs are under `<root>/memory/`, beside a file that the process keeps
locked, so that the next one can tell what a killed process left behind.
"""

import os
import shutil
import stat
import sys
import threading
import weakref
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from .. import _arguments
from .._errors import BackendError, SessionError
from .._system._files import AnyPath, list_directory, make_private_directory, state_directory
from .._system._presence import Presence, Roster
from ..backends._interface import Backend


class _BadFileName(SessionError, ValueError):
    """A SessionError, because file names come from the model, which must be told."""


def file_in(workspace: Path, name: AnyPath) -> Path:
    relative = _arguments.path("name", name)
    with suppress(ValueError, OSError, RuntimeError):  # NUL, an overlong part, a loop of links.
        path = (workspace / relative).resolve()
        is_device = sys.platform == "win32" and path.is_reserved()
        fits = all(len(os.fsencode(part)) <= 255 for part in path.parts)
        if (
            workspace in path.parents
            and ".." not in PureWindowsPath(relative).parts
            and fits
            and not is_device
        ):
            make_private_directory(path.parent)
            return path
    raise _BadFileName(
        f"{relative[:80]!r} is not a file name inside the workspace. Use a plain name such as 'a.csv'."
    )


def _remove_tree(path: Path) -> None:
    """Remove as much as possible. The next sweep tries again."""
    shutil.rmtree(path, ignore_errors=True)
    if (
        not path.is_symlink() and path.exists()
    ):  # Read-only parts, such as an unpacked archive leaves.
        for directory, subdirectories, files in os.walk(path):
            for entry in (
                Path(directory, name)
                for name in (".", *subdirectories, *(files * (os.name == "nt")))
            ):
                with suppress(OSError):
                    if not entry.is_symlink():
                        entry.chmod(stat.S_IRWXU)
        shutil.rmtree(path, ignore_errors=True)


def _vacate(home: Path, presence: Presence, pid: int) -> None:
    if os.getpid() == pid:
        _remove_tree(home)
        presence.leave()


# The directories of memory backends that this process keeps, each until its backend is gone.
_occupied: dict[Path, "weakref.finalize[..., Backend]"] = {}
_occupying = threading.Lock()


class Workspaces:
    def __init__(self, backend: Backend, root: AnyPath | None) -> None:
        self._backend = backend
        self._is_shared_root = root is None and backend._directory is None
        default = Path(backend._directory or state_directory("sessionkit"), "workspaces")
        self._root = Path(os.path.realpath(default if root is None else os.path.expanduser(root)))
        self._roster = None if backend._worker_count else Roster(self._root / "memory")
        self._origins: set[str] = set()
        self.in_use = False

    def _home(self, origin: str) -> Path:
        return (
            self._root / origin
            if self._roster is None
            else self._roster.directory / f"{origin}-{os.getpid()}"
        )

    def has_leftovers(self) -> bool:
        """Whether to sweep from the start. Other programs' files must not give a memory store a thread."""
        return not (self._roster and self._is_shared_root) and self.may_exist()

    def may_exist(self) -> bool:
        if self._roster is None:
            return bool(list_directory(self._root))
        return (
            len(list_directory(self._roster.directory)) > 1
        )  # The roster's guard is always there.

    def exists(self, origin: str, uid: str) -> bool:
        could = bool(_occupied) if self._roster else uid.isalnum()  # A damaged record has no uid.
        return could and os.path.isdir(self._home(origin) / uid)

    def was_made(self, uid: str) -> bool:
        return any(self.exists(origin, uid) for origin in list(self._origins))

    def make(self, origin: str, uid: str) -> Path:
        home = self._home(origin)
        try:
            if self._roster is not None and home not in _occupied:
                self._occupy(self._roster, home)
            make_private_directory(home / uid)
        except OSError as error:
            raise BackendError(
                f"Cannot make a workspace in {self._root}: {error}. Check workspace_root."
            ) from error
        self._origins.add(origin)
        self.in_use = True
        return home / uid

    def _occupy(self, roster: Roster, home: Path) -> None:
        self._remove_orphans(roster)
        with _occupying, roster.guard():
            for path in [path for path, vacate in _occupied.items() if not vacate.alive]:
                del _occupied[path]
            if home not in _occupied:
                _occupied[home] = weakref.finalize(
                    self._backend, _vacate, home, roster.join(home.name), os.getpid()
                )

    def _remove_orphans(self, roster: Roster) -> None:
        with roster.guard():
            homes = [path for path in roster.directory.iterdir() if path.is_dir()]
            orphans = [home for home in homes if not roster.is_present(home.name)]
            roster.tidy()
        for home in orphans:
            _remove_tree(home)

    def remove(self, origin: str, uid: str) -> None:
        if self.exists(origin, uid):
            _remove_tree(self._home(origin) / uid)

    def survey(self, origin: str | None) -> dict[str, str]:
        """Remove what dead memory stores left, and return this namespace's workspaces as uid to origin."""
        if self._roster is not None:
            with suppress(OSError):
                self._remove_orphans(self._roster)
        self.in_use = False
        origins = self._origins | ({origin} if origin else set())
        found = {
            uid: each
            for each in origins
            for uid in list_directory(self._home(each))
            if uid.isalnum()
        }
        self.in_use |= bool(found)
        return found

    def discard(self) -> None:
        """Remove the workspaces of a memory backend that nobody can reach any more."""
        for origin in self._origins:
            if vacate := _occupied.pop(self._home(origin), None):
                vacate()
