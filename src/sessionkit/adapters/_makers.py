"""The callers who have a handle that they could forget to pass."""

import threading
from collections import Counter, OrderedDict

from .._store._core import Core
from .._store._drivers import Driver
from ..backends._interface import Key


class Makers:
    """A caller is known by the session that they would get without a handle. The oldest handles are dropped."""

    def __init__(self, core: Core) -> None:
        self._steps, self._codec, self._limit = (
            core.steps,
            core.codec,
            max(1000, core.config.max_sessions),
        )
        self._upkeep = core.upkeep
        self._lock = threading.Lock()
        self._in_use: dict[Key, str] = {}
        self._by_handle: OrderedDict[str, Key] = OrderedDict()
        self.handles: Counter[Key] = Counter()

    def add(self, handle: str, maker: Key) -> None:
        with self._lock:
            self._by_handle[handle] = maker
            self.handles[maker] += 1
            oldest = next(iter(self._by_handle))
        if len(self._by_handle) > self._limit:
            self.discard(oldest)

    def discard(self, handle: str) -> None:
        with self._lock:
            if maker := self._by_handle.pop(handle, None):
                self.handles[maker] -= 1
                if not self.handles[maker]:
                    del self.handles[maker]
                    self._in_use.pop(maker, None)

    async def forgot(self, io: Driver, maker: Key) -> bool:
        """Whether this caller has made a handle, and never put anything in the session that they get without it."""
        if maker not in self.handles:
            return False
        found = await self._steps.run(io, self._steps.namespace.read, maker, 0, True, True)
        if found is None:
            return True
        is_fresh = (
            found.state is None
            or self._codec.encode(self._codec.fresh(), unless=found.state) is None
        )
        if (
            not is_fresh
            or found.summary.turn_count
            or found.changes
            or self._upkeep.has_belongings(found.uid)
        ):
            self._in_use[maker] = found.uid  # It stays theirs if they empty it.
        return self._in_use.get(maker) != found.uid
