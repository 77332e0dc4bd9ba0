"""Proof that a process is alive: a file that it keeps locked, until the system sees it die."""

import os
import re
import sys
import weakref
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout, lock_descriptor, unlock_descriptor

from ._files import list_directory, make_private_directory, remove_file

_GUARD = "guard"
# The directory may be one of the author's, so only names of this form are ever removed.
HOLDER_NAME = re.compile(r"[0-9a-f]{16,}(-\d+)?")


def _lock(path: Path) -> BaseFileLock:
    return FileLock(path, mode=0o600, thread_local=False)


def _release(lock: BaseFileLock, pid: int) -> None:
    if os.getpid() == pid:
        lock.release()
        remove_file(lock.lock_file)


if sys.platform == "win32":  # There an open file cannot be removed, and nothing forks.

    def _is_locked(path: Path) -> bool:
        if not path.exists():
            return False
        lock = _lock(path)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return True
        _release(lock, os.getpid())
        return False

else:

    def _is_locked(path: Path) -> bool:
        """Waiters ask this all the time, so it makes no `FileLock`.

        Those share a guard against forks. A KeyboardInterrupt can leave it with the main thread,
        and then every other thread waits for it for ever.
        """
        with path.open("r+b", buffering=0) as file:
            if not lock_descriptor(file.fileno(), blocking=False):
                return True
            if os.fstat(file.fileno()).st_nlink:  # Else the path may be a newcomer's by now.
                remove_file(path)
            unlock_descriptor(file.fileno())  # A child forked meanwhile would keep the lock.
        return False


class LockFile:
    """Lasts until `release`, garbage collection or the end of the process."""

    def __init__(self, path: Path) -> None:
        lock = _lock(path)
        lock.acquire(blocking=False)
        self.release = weakref.finalize(self, _release, lock, os.getpid())
        self._file = str(path)
        self._inode = os.stat(path).st_ino

    def is_intact(self) -> bool:
        """Whether others can still see it, which they cannot once somebody has removed its file."""
        try:
            return os.stat(self._file).st_ino == self._inode
        except FileNotFoundError:
            return False


class LockFiles:
    """A directory with one locked file for each `HOLDER_NAME` that is present."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def guard(self) -> BaseFileLock:
        """Hold this around `lock` and `tidy`: a file not yet locked looks like a dead one."""
        make_private_directory(self.directory)
        return FileLock(
            self.directory / _GUARD, timeout=30, mode=0o600, thread_local=False, poll_interval=0.005
        )

    def lock(self, name: str) -> LockFile:
        return LockFile(self.directory / f"{name}.lock")

    def is_locked(self, name: str) -> bool:
        """Look for a name, and remove its file if its process is dead."""
        path = self.directory / f"{name}.lock"
        try:
            return _is_locked(path)
        except FileNotFoundError:
            return False

    def tidy(self) -> None:
        for file in list_directory(self.directory):
            name, suffix = os.path.splitext(file)
            if suffix == ".lock" and HOLDER_NAME.fullmatch(name):
                self.is_locked(name)
