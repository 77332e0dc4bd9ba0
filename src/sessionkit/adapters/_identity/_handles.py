"""Remembers who was given a handle, to ask for it when they leave it out."""

import threading
from collections import deque

from attrs import Factory, define

from ..._store._for_adapters import Key, StoreAccess

_CALLERS = 1000  # At least.
_HANDLES_EACH = 20


@define
class _Issued:
    handles: deque[Key] = Factory(lambda: deque(maxlen=_HANDLES_EACH))
    used_uid: str | None = None  # Of the session without a handle, once it has held something.


class IssuedHandles:
    """The latest callers who got a handle from this process.

    A caller is known by the key of the session that they would get without a handle.
    """

    def __init__(self, store: StoreAccess) -> None:
        self._store = store
        self._lock = threading.Lock()
        self.callers: dict[Key, _Issued] = {}
        store.on_reset.append(self.callers.clear)
        store.on_restart.append(self.callers.clear)

    def add(self, caller: Key, handle: Key) -> None:
        with self._lock:
            issued = self.callers[caller] = self.callers.pop(caller, _Issued())
            issued.handles.append(handle)
            if len(self.callers) > max(_CALLERS, self._store.config.max_sessions):
                del self.callers[next(iter(self.callers))]

    def has_left_one_out(self, caller: Key) -> bool:
        """Whether they have a handle, and have never used the session without one. This blocks."""
        store, issued = self._store, self.callers.get(caller, _Issued())
        if found := store.peek(caller):
            if found.holds_something:
                issued.used_uid = found.uid  # It stays theirs if they empty it.
            if issued.used_uid == found.uid:
                return False
        return any(store.peek(each) or store.was_lost(each) for each in issued.handles.copy())
