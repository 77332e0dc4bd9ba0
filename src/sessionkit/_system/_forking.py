"""Lets objects that own threads, locks or connections prepare for `fork` and start afresh after it."""

import os
import threading
import weakref


class ForkAware:
    def _before_fork(self) -> None:
        """Come to rest, so that the child gets a consistent copy."""

    def _after_fork_in_parent(self) -> None:
        """Undo `_before_fork`."""

    def _after_fork_in_child(self) -> None:
        """Forget what belongs to the parent."""


class ForkWatch:
    """Calls its members around a fork. Watches that were made later prepare earlier."""

    def __init__(self) -> None:
        self._members: weakref.WeakSet[ForkAware] = weakref.WeakSet()
        self._prepared: list[ForkAware] = []
        self._lock = threading.Lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._prepare,
                after_in_parent=lambda: self._resume(in_child=False),
                after_in_child=lambda: self._resume(in_child=True),
            )

    def add(self, member: ForkAware) -> None:
        with self._lock:
            self._members.add(member)

    def _prepare(self) -> None:
        self._lock.acquire()
        self._prepared = list(self._members)
        for member in self._prepared:
            member._before_fork()

    def _resume(self, *, in_child: bool) -> None:
        prepared, self._prepared = self._prepared, []
        self._lock.release()
        for member in prepared:
            if in_child:
                member._after_fork_in_child()
            else:
                member._after_fork_in_parent()


forks = ForkWatch()
