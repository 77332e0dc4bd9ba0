"""The files on this machine that hold blobs and documents: local copies, and what `save` writes.

Each is alone in a directory `<holder>-<origin>-<owner tag>-<random>`. A holder is one store in one
process. It keeps `<holder>.lock` locked, so that others can remove what it leaves if it is killed.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from .._errors import BackendError
from .._live._closers import Closer, FunctionCloser
from .._system._files import list_directory, remove_file
from .._system._lock_files import LockFile, LockFiles
from .._system._trees import remove_tree

_DIRECTORY = re.compile(
    r"(?P<holder>[0-9a-f]{16})-(?P<origin>[0-9a-f]+)-(?P<tag>[0-9a-f]*)-[0-9a-f]{16}"
)


def _remove(directory: Path, lock_file: LockFile) -> None:
    """`lock_file` is passed so that it lasts as long as any of its directories."""
    # Not `rmtree` as a rule: a KeyboardInterrupt in it can close a descriptor twice, and is lost.
    for name in list_directory(directory):
        remove_file(directory / name)
    try:
        directory.rmdir()
    except OSError:
        remove_tree(directory)


class LocalFiles:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock_files = LockFiles(directory)
        self._holders: dict[int, tuple[str, LockFile]] = {}  # By process id, because of forks.

    @contextmanager
    def errors_explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BackendError(
                f"Cannot write a local copy in {self._directory}: {error}. Check workspace_root."
            ) from error

    def new_file(self, origin: str, record_key: str, name: str) -> tuple[Path, Closer]:
        """Return a private path where there is no file yet, and what removes it. This blocks."""
        with self.errors_explained():
            holder, lock_file = self._holder()
            tag = record_key.partition("/")[0]
            directory = self._directory / f"{holder}-{origin}-{tag}-{os.urandom(8).hex()}"
            closer = FunctionCloser(name, partial(_remove, directory, lock_file))
            directory.mkdir(0o700)
        return directory / name, closer

    def _holder(self) -> tuple[str, LockFile]:
        found = self._holders.get(os.getpid())
        if found is None or not found[1].is_intact():
            self.remove_orphans()
            holder = os.urandom(8).hex()
            with self._lock_files.guard():
                found = holder, self._lock_files.lock(holder)
            self._holders[os.getpid()] = found
        return found

    def _directories(self) -> Iterator[re.Match[str]]:
        """Only ours: `workspace_root` may be a directory in which the author has files too."""
        return filter(None, map(_DIRECTORY.fullmatch, list_directory(self._directory)))

    def may_exist(self) -> bool:
        return os.path.isdir(self._directory)

    def remove_orphans(self) -> None:
        """Remove the files of holders that are dead."""
        with suppress(OSError):
            with self._lock_files.guard():
                self._lock_files.tidy()
                orphans = [
                    found.string
                    for found in self._directories()
                    if not (self._directory / f"{found['holder']}.lock").exists()
                ]
            for name in orphans:
                remove_tree(self._directory / name)

    def erase(self, origin: str, tag: str) -> None:
        """Remove one owner's files, whichever process has them, and even if they are in use."""
        for found in self._directories():
            if (found["origin"], found["tag"]) == (origin, tag):
                remove_tree(self._directory / found.string)

    def close(self) -> None:
        self._holders.pop(os.getpid(), None)
