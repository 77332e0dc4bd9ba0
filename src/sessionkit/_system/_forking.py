"""Lets objects that own threads, locks or connections start afresh in a forked child."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from itertools import count
from weakref import WeakMethod, finalize

Hook = Callable[[], object]
Lock = AbstractContextManager[object]

_numbers = count()


class ForkWatch:
    """Calls methods around a fork, for as long as their objects live.

    Watches that were made later prepare earlier.
    """

    def __init__(self) -> None:
        self._members: dict[int, tuple[WeakMethod[Hook], WeakMethod[Hook] | None, Lock | None]] = {}
        self._held = ExitStack()
        self._lock = threading.Lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._prepare, after_in_parent=self._resume, after_in_child=self._restart
            )

    def add(self, in_child: Hook, *, before: Hook | None = None, lock: Lock | None = None) -> None:
        """Call the method `in_child` in each child.

        `lock` is held during the fork, so that the child gets a consistent copy. The method
        `before` runs once it is held.
        """
        number = next(_numbers)
        self._members[number] = (WeakMethod(in_child), before and WeakMethod(before), lock)
        # Not the WeakMethod's own callback: one that drops the WeakMethod prints an error at exit.
        finalize(in_child.__self__, self._members.pop, number, None).atexit = False  # type: ignore[attr-defined]

    def _prepare(self) -> None:
        self._lock.acquire()  # Two threads may fork at once.
        self._held.callback(self._lock.release)
        for _, before, lock in self._members.copy().values():
            if lock is not None:
                self._held.enter_context(lock)
            if before is not None and (method := before()):
                method()

    def _resume(self) -> None:
        self._held.pop_all().close()

    def _restart(self) -> None:
        self._resume()
        for in_child, _, _ in self._members.copy().values():
            if method := in_child():
                method()


forks = ForkWatch()
