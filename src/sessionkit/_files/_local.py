"""The files on this machine that hold blobs and documents: local copies, and what `save` writes.

Each is alone in a directory `<holder>-<origin>-<owner tag>-<random>`. A holder is one store in one
process. It keeps `<holder>.lock` locked, so that others can remove what it leaves if it is killed.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from .._errors import BackendError
from .._live._closers import Closer
from .._system._files import list_directory, remove_file
from .._system._lock_files import LockFile, LockFiles
from .._system._trees import remove_tree

_DIRECTORY = re.compile(r"(?P<holder>[0-9a-f]{16})-[0-9a-f]+-[0-9a-f]*-\w{8,16}")


@contextmanager
def writing_in(directory: Path) -> Iterator[None]:
    """Explains why files cannot be made in a directory under `workspace_root`."""
    if not directory.is_absolute():  # It still begins with "~".
        raise BackendError(
            "Cannot keep local files, because this user has no home directory. "
            "Pass workspace_root to the store."
        )
    try:
        yield
    except OSError as error:
        raise BackendError(
            f"Cannot write in {directory}: {error}. Check workspace_root."
        ) from error


def remove_orphans(lock_files: LockFiles, ours: re.Pattern[str]) -> None:
    """Remove the directories of holders that are dead. `ours` finds a directory's `holder`.

    Others stay: `workspace_root` may be a directory in which the author has files too.
    """
    if not os.path.isdir(lock_files.directory):  # The guard would make it.
        return
    with suppress(OSError):
        with lock_files.guard():
            lock_files.tidy()
            names = set(list_directory(lock_files.directory))
        for found in filter(None, map(ours.fullmatch, names)):
            if f"{found['holder']}.lock" not in names:
                remove_tree(lock_files.directory / found.string)


def _remove(path: Path, lock_file: LockFile) -> None:
    """`lock_file` is passed so that it lasts as long as any of its directories."""
    # Not `rmtree` as a rule: a KeyboardInterrupt in it can close a descriptor twice, and is lost.
    remove_file(path)
    try:
        path.parent.rmdir()
    except OSError:
        remove_tree(path.parent)


class LocalFiles:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock_files = LockFiles(directory)
        self._holders: dict[int, tuple[str, LockFile]] = {}  # By process id, because of forks.

    def new_file(self, origin: str, record_key: str, name: str) -> tuple[Path, Closer]:
        """Return a private path where there is no file yet, and what removes it. This blocks."""
        with writing_in(self._directory):
            holder, lock_file = self._holder()
            prefix = f"{holder}-{origin}-{record_key.partition('/')[0]}-"
            path = Path(tempfile.mkdtemp(prefix=prefix, dir=self._directory), name)
        return path, Closer(name, partial(_remove, path, lock_file))

    def _holder(self) -> tuple[str, LockFile]:
        found = self._holders.get(os.getpid())
        if found is None or not found[1].is_intact():
            self.remove_orphans()
            holder = os.urandom(8).hex()
            with self._lock_files.guard():
                found = self._holders[os.getpid()] = holder, self._lock_files.lock(holder)
        return found

    def remove_orphans(self) -> None:
        remove_orphans(self._lock_files, _DIRECTORY)

    def erase(self, origin: str, tag: str) -> None:
        """Remove one owner's files, whichever process has them, and even if they are in use."""
        for directory in self._directory.glob(f"*-{origin}-{tag}-*"):
            remove_tree(directory)

    def close(self) -> None:
        self._holders.pop(os.getpid(), None)
