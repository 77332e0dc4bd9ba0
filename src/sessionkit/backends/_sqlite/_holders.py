"""A holder of locks is alive for as long as its process keeps a file locked."""

import threading

from ..._system._files import digest
from ..._system._forking import forks
from ..._system._lock_files import LockFile, LockFiles


def _name(namespace: str, holder: str) -> str:
    return digest(f"{namespace} {holder}")


class Holders:
    def __init__(self, lock_files: LockFiles) -> None:
        self._lock_files = lock_files
        self._start_afresh()
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        self._mine: dict[str, LockFile] = {}
        self._lock = threading.Lock()

    def set_alive(self, namespace: str, holder: str, alive: bool) -> None:
        name = _name(namespace, holder)
        with self._lock:
            if alive and name not in self._mine:
                self._make_file(name)
            elif not alive and name in self._mine:
                self._mine.pop(name).release()

    def leave_all(self) -> None:
        with self._lock:
            while self._mine:
                _, lock_file = self._mine.popitem()
                lock_file.release()

    def is_alive(self, namespace: str, holder: str) -> bool:
        name = _name(namespace, holder)
        return name in self._mine or self._lock_files.is_locked(name)

    def restore_files(self) -> None:
        """Make removed files again. Other processes would take the locks of a holder with none."""
        with self._lock:
            for name, lock_file in self._mine.items():
                if not lock_file.is_intact():
                    lock_file.release()
                    self._make_file(name)

    def _make_file(self, name: str) -> None:
        with self._lock_files.guard():
            self._lock_files.tidy()
            self._mine[name] = self._lock_files.lock(name)
