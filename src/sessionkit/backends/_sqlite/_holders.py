"""A holder of locks is alive for as long as its process keeps a file locked."""

import threading

from ..._system._files import digest
from ..._system._forking import forks
from ..._system._presence import Presence, Roster


def _name(namespace: str, holder: str) -> str:
    return digest(f"{namespace} {holder}")


class Holders:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._start_afresh()
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        self._mine: dict[str, Presence] = {}
        self._lock = threading.Lock()

    def join(self, namespace: str, holder: str) -> None:
        name = _name(namespace, holder)
        with self._lock:
            if name not in self._mine:
                self._lock_file(name)

    def leave(self, namespace: str, holder: str) -> None:
        with self._lock:
            if presence := self._mine.pop(_name(namespace, holder), None):
                presence.leave()

    def leave_all(self) -> None:
        with self._lock:
            while self._mine:
                _, presence = self._mine.popitem()
                presence.leave()

    def is_alive(self, namespace: str, holder: str) -> bool:
        name = _name(namespace, holder)
        return name in self._mine or self._roster.is_present(name)

    def restore_files(self) -> None:
        """Make removed files again. Other processes would take the locks of a holder with none."""
        with self._lock:
            for name, presence in self._mine.items():
                if not presence.is_intact():
                    presence.leave()
                    self._lock_file(name)

    def _lock_file(self, name: str) -> None:
        with self._roster.guard():
            self._roster.tidy()
            self._mine[name] = self._roster.join(name)
