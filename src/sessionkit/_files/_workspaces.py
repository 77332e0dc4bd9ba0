"""Each session's private directory: `<root>/<origin>/<uid>`.

No text from a caller is part of that path, so no id can reach outside it or collide with another.
Beside it, `<uid>.key` holds the session's record key, by which a sweep asks whether it has ended.

A copy of a database has the same origin and uids. So under a root that databases may share,
`<uid>.users/` has a file for each location that has used the workspace, and only the last of them
removes it. One without that directory is from 1.x, whose database may still be in use elsewhere.

Sessions in memory end with their process. Theirs are under `<root>/memory/`, beside a file that
the process keeps locked, so that the next one can tell what a killed process left behind.
"""

import os
import re
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from unicodedata import normalize

from .. import _arguments
from .._engine._head import tag_of, to_text
from .._engine._namespace import Namespace
from .._errors import SessionError, StateError
from .._system._files import (
    AnyPath,
    digest,
    is_reserved,
    list_directory,
    make_private_directory,
    remove_file,
    state_directory,
    write_atomically,
)
from .._system._lock_files import LockFile, LockFiles
from .._system._trees import remove_tree
from ..backends._interface import Backend
from ._local import remove_orphans, writing_in

_MEMORY_HOME = re.compile(r"(?P<holder>[0-9a-f]{16,}-\d+)")
# A text in JSON that begins with a local path, up to what looks like an origin and a uid.
_IN_JSON = re.compile(rb'"((?:/(?![/\\])|\w:)[^"]*?[0-9a-f]{16}(?:-\d+)?(?:/|\\\\)[0-9a-f]{16,})')
_LONGEST_PATH = 4096  # As on Linux. Resolving a path takes time by the square of its length.


class _BadFileName(SessionError, ValueError):
    """A SessionError, because file names come from the model, which must be told."""


def file_in(workspace: Path, name: AnyPath) -> Path:
    relative = _arguments.path("name", name)
    with suppress(ValueError, OSError, RuntimeError):  # NUL, an overlong part, a loop of links.
        if path := _resolved_inside(workspace, relative):
            make_private_directory(path.parent)
            return path
    raise _BadFileName(
        f"{relative[:80]!r} is not a file name inside the workspace. "
        "Use a plain name such as 'a.csv'."
    )


def _resolved_inside(workspace: Path, relative: str) -> Path | None:
    if len(relative) > _LONGEST_PATH or ".." in PureWindowsPath(relative).parts:
        return None
    # A file that is there may have its accents composed or, from a Mac, decomposed.
    spellings = (relative, normalize("NFC", relative), normalize("NFD", relative))
    relative = next((each for each in spellings if os.path.lexists(workspace / each)), relative)
    path = (workspace / relative).resolve()
    if workspace not in path.parents or any(map(is_reserved, path.relative_to(workspace).parts)):
        return None
    return path if all(len(os.fsencode(part)) <= 255 for part in path.parts) else None


def check_forkable(uid: str, state: bytes | None) -> None:
    """Refuse a state that names the session's workspace. Only such a path has the uid in it."""
    if state is not None and uid.encode() in state:
        raise StateError(
            "This session was not forked: its state has a path inside its workspace, so the copy "
            "would overwrite its files. Keep the name that session.file() takes instead of the "
            "path, or keep the file in session.blobs."
        )


def named_workspace(state: bytes | None, record_key: str) -> str | None:
    """That session's workspace on this machine, in any store, if the state has a path in it."""
    for found in dict.fromkeys(_IN_JSON.findall(state or b"")):
        with suppress(OSError, ValueError):
            path = to_text(found).replace("\\\\", "\\")
            if os.path.isfile(note := f"{path}.key") and Path(note).read_text() == record_key:
                return path
    return None


def _vacate(home: Path, lock_file: LockFile, pid: int) -> None:
    _occupied.pop(home, None)
    if os.getpid() == pid:
        remove_tree(home)
        lock_file.release()


# The directories of memory backends that this process keeps, each until its backend is gone.
_occupied: dict[Path, "weakref.finalize[..., Backend]"] = {}


class Workspaces:
    def __init__(self, backend: Backend, namespace: Namespace, root: AnyPath | None) -> None:
        self._backend = backend
        self._namespace = namespace
        self._is_shared_root = root is None and backend.directory is None
        default = Path(backend.directory or state_directory("sessionkit"), "workspaces")
        path = os.path.expanduser(default if root is None else root)
        # Without a home directory the "~" stays. That is an error only once a file is needed.
        self.root = Path(path if path.startswith("~") else os.path.realpath(path))
        self._lock_files = None if backend.durable else LockFiles(self.root / "memory")
        self.copies = self.root / "copies"  # For `LocalFiles`. No origin has this name.
        self.in_use = False
        # A directory that lies with the data is moved and copied with it, unless it is a link.
        is_private = not backend.durable or (backend.directory and self.root == default)
        self._user = None if is_private else digest(backend.location)

    def _home(self) -> Path:
        origin = self._namespace.origin  # It is not known until the backend has been asked.
        if self._lock_files is None:
            return self.root / origin
        return self._lock_files.directory / f"{origin}-{os.getpid()}"

    def has_leftovers(self) -> bool:
        """Whether to sweep from the start. Other programs' files give a memory store no thread."""
        return not (self._lock_files and self._is_shared_root) and self.may_exist()

    def may_exist(self) -> bool:
        if self._lock_files is None:
            return bool(list_directory(self.root))
        return len(list_directory(self._lock_files.directory)) > 1  # The guard is always there.

    def find(self, uid: str) -> Path | None:
        """A session's workspace, if it has one on this machine."""
        # A damaged record has no uid.
        if not uid.isalnum() or (self._lock_files and not _occupied):
            return None
        path = self._home() / uid
        return path if os.path.isdir(path) else None

    def make(self, uid: str, record_key: str) -> Path:
        home = self._home()
        path = home / uid
        with writing_in(self.root):
            if self._lock_files is not None and home not in _occupied:
                self._occupy(self._lock_files, home)
            if not path.is_dir():
                write_atomically(path.with_suffix(".key"), record_key.encode())
                self._join(path)
                make_private_directory(path)
            elif not self._is_user(path) and path.with_suffix(".users").is_dir():
                self._join(path)
        self.in_use = True
        return path

    def _join(self, path: Path) -> None:
        if self._user:
            write_atomically(path.with_suffix(".users") / self._user, b"")

    def _is_user(self, path: Path) -> bool:
        return not self._user or os.path.exists(f"{path}.users/{self._user}")

    def _occupy(self, lock_files: LockFiles, home: Path) -> None:
        remove_orphans(lock_files, _MEMORY_HOME)
        with lock_files.guard():  # It also keeps other threads out.
            if home not in _occupied:
                leave = home, lock_files.lock(home.name), os.getpid()
                _occupied[home] = weakref.finalize(self._backend, _vacate, *leave)

    def leave(self, uid: str, record_key: str = "") -> None:
        """Remove an ended session's workspace, unless another database may still have it."""
        if not uid.isalnum():
            return
        path = self._home() / uid
        key, users = path.with_suffix(".key"), path.with_suffix(".users")
        if self._user and list_directory(users) != [self._user]:
            remove_file(users / self._user)
            if record_key and os.path.isdir(path):  # For `take_over`: 1.0.0 noted no keys.
                with suppress(OSError):
                    write_atomically(key, record_key.encode())
            return
        remove_tree(path)
        if not os.path.isdir(path):  # Else the next sweep tries again.
            remove_file(key)
            remove_tree(users)

    def take_over(self, tag: str) -> None:
        """Become the only user of one owner's workspaces, so that they go with their sessions."""
        for path, record_key in self._noted():
            if self._user and tag_of(record_key) == tag:
                remove_tree(path.with_suffix(".users"))
                self._join(path)

    def survey(self) -> dict[str, str]:
        """Remove what dead memory stores left. Return the record keys of ours, by uid."""
        if self._lock_files is not None:
            remove_orphans(self._lock_files, _MEMORY_HOME)
        self.in_use = False
        found = {path.name: key for path, key in self._noted() if self._is_user(path)}
        self.in_use |= bool(found)
        return found

    def _noted(self) -> Iterator[tuple[Path, str]]:
        for note in self._home().glob("*.key"):
            with suppress(OSError, ValueError):
                if record_key := note.read_text("ascii"):  # A power cut may have emptied it.
                    yield note.with_suffix(""), record_key

    def discard(self) -> None:
        """Remove the workspaces of a memory backend that nobody can reach any more."""
        if vacate := _occupied.pop(self._home(), None):
            vacate()
