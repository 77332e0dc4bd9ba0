"""Remembers who was given a handle, to ask for it when they leave it out."""

import threading
from collections import Counter, OrderedDict

from ..._store._for_adapters import Key, StoreAccess

_AT_LEAST = 1000


class IssuedHandles:
    """The latest handles of this process.

    A caller is known by the key of the session that they would get without a handle.
    """

    def __init__(self, store: StoreAccess) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._forget()
        store.on_reset.append(self._forget)
        store.on_restart.append(self._forget)

    def _forget(self) -> None:
        self._callers: OrderedDict[str, Key] = OrderedDict()  # By handle.
        self._counts: Counter[Key] = Counter()
        self._in_use: dict[Key, str] = {}  # The uid of a session that they have put something in.

    def add(self, handle: str, caller: Key) -> None:
        with self._lock:
            self._callers[handle] = caller
            self._counts[caller] += 1
            oldest = next(iter(self._callers))
        if len(self._callers) > max(_AT_LEAST, self._store.config.max_sessions):
            self.discard(oldest)

    def discard(self, handle: str) -> None:
        with self._lock:
            if caller := self._callers.pop(handle, None):
                self._counts[caller] -= 1
                if not self._counts[caller]:
                    del self._counts[caller]
                    self._in_use.pop(caller, None)

    def has_one(self, caller: Key) -> bool:
        return caller in self._counts

    def is_unused(self, caller: Key) -> bool:
        """Whether they have never used the session that they get without a handle. This blocks."""
        found = self._store.peek(caller)
        if found is None:
            return True
        if found.holds_something:
            self._in_use[caller] = found.uid  # It stays theirs if they empty it.
        return self._in_use.get(caller) != found.uid
