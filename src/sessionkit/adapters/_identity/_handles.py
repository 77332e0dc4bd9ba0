"""Remembers who was given a handle, to ask for it when they leave it out."""

import threading
from collections import Counter, OrderedDict
from functools import partial

from ..._engine._drivers import Driver
from ..._engine._head import Key, record_key
from ..._engine._reads import Contents, Reads
from ..._store._shared import Shared

_AT_LEAST = 1000


class IssuedHandles:
    """The latest handles of this process.

    A caller is known by the key of the session that they would get without a handle.
    """

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._lock = threading.Lock()
        self._forget()
        shared.on_reset.append(self._forget)
        shared.on_restart.append(self._forget)

    def _forget(self) -> None:
        self._callers: OrderedDict[str, Key] = OrderedDict()  # By handle.
        self._counts: Counter[Key] = Counter()
        self._in_use: dict[Key, bytes] = {}  # The uid of a session that they have put something in.

    def add(self, handle: str, caller: Key) -> None:
        with self._lock:
            self._callers[handle] = caller
            self._counts[caller] += 1
            oldest = next(iter(self._callers))
        if len(self._callers) > max(_AT_LEAST, self._shared.config.max_sessions):
            self.discard(oldest)

    def discard(self, handle: str) -> None:
        with self._lock:
            if caller := self._callers.pop(handle, None):
                self._counts[caller] -= 1
                if not self._counts[caller]:
                    del self._counts[caller]
                    self._in_use.pop(caller, None)

    async def was_left_out(self, io: Driver, caller: Key) -> bool:
        """Whether this caller has a handle, and has never used the session they get without it."""
        if caller not in self._counts:
            return False
        with_state = partial(Reads.contents, state=True)
        found = await self._shared.engine.read(io, with_state, record_key(caller))
        if found is None:
            return True
        if self._holds_something(found):
            self._in_use[caller] = found.head.uid  # It stays theirs if they empty it.
        return self._in_use.get(caller) != found.head.uid

    def _holds_something(self, found: Contents) -> bool:
        head, codec = found.head, self._shared.codec
        if head.next_turn or head.next_change or head.pieces:
            return True
        if found.state is not None and codec.encode(codec.fresh(), unless=found.state) is not None:
            return True
        return self._shared.has_belongings(head.uid.decode())
