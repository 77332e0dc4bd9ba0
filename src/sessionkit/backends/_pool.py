"""A bounded pool of connections to a database server."""

import math
import time
from collections.abc import Callable
from itertools import islice
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from .._system._forking import forks
from ._interface import Unavailable

C = TypeVar("C")
T = TypeVar("T")

# A forked child keeps its parent's connections here, since collecting them might close them.
_inherited: list[object] = []


class Pool(Generic[C]):
    """Lends at most `size` connections at a time, and makes them as they are needed.

    `disconnect` must not raise.
    """

    _idle: list[C]

    def __init__(
        self, connect: Callable[[], C], disconnect: Callable[[C], object], size: int
    ) -> None:
        self._connect = connect
        self._disconnect = disconnect
        self._size = size
        self._start_empty()
        forks.add(self._leave_to_parent)

    def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """Return `work(connection, *arguments)`, waiting for a connection if all are in use.

        If `work` raises, its connection is closed, since a late reply must not answer the next
        call. To keep the connection after a plain refusal, return the error instead.
        """
        asked_at = time.monotonic()
        permits = self._permits
        taken: list[bool] = []
        try:
            # One call takes a permit and notes it, so no KeyboardInterrupt can fall in between.
            taken.extend(islice(iter(permits.get, None), 1))
            failed_at, message = self._outage
            if failed_at > asked_at:
                raise Unavailable(message)
            return self._lend(work, arguments)
        finally:
            if taken:
                permits.put(True)

    def fail_waiters(self, error: Unavailable) -> None:
        """Make the callers that are waiting now fail too, instead of timing out one by one.

        Call it from `connect` or `work` when the server seems to be away, and not when just one
        connection broke.
        """
        self._outage = (time.monotonic(), str(error))

    def close(self) -> None:
        """Close the idle connections now, and the others when they come back.

        The pool stays usable. So this also serves when one connection turns out to be stale, and
        the rest are likely to be.
        """
        idle = self._idle
        self._idle = []
        while (connection := _pop(idle)) is not None:
            self._disconnect(connection)

    def _lend(self, work: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        idle = self._idle
        connection = _pop(idle)
        if connection is None:
            connection = self._connect()
        try:
            result = work(connection, *arguments)
        except BaseException:
            self._disconnect(connection)
            raise
        idle.append(connection)
        if idle is not self._idle and (stale := _pop(idle)) is not None:  # Closed meanwhile.
            self._disconnect(stale)
        return result

    def _start_empty(self) -> None:
        self._idle = []
        self._outage = (-math.inf, "")
        # A semaphore, and a much quicker one than threading's.
        self._permits: SimpleQueue[bool] = SimpleQueue()
        for _ in range(self._size):
            self._permits.put(True)

    def _leave_to_parent(self) -> None:
        _inherited.extend(self._idle)
        self._start_empty()


def _pop(connections: list[C]) -> C | None:
    try:
        return connections.pop()
    except IndexError:
        return None
