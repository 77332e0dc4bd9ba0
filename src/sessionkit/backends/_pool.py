"""Lends connections to a server, and gives up all of them at the first failure.

After a restart or a switchover, the idle ones are as stale as the one that failed. The drivers'
own pools keep them, let waiters time out one after another, and can be left locked, or with a
reply still due, by a KeyboardInterrupt. psycopg's also hides why it cannot connect.
"""

from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from time import monotonic
from typing import Any, Generic, TypeVar

from .._system._forking import forks
from ._interface import Busy

C = TypeVar("C")
T = TypeVar("T")

LIFETIME = 300.0  # Seconds. What is checked on connecting is checked again this often.


class _Generation(Generic[C]):
    """Connections that are given up together.

    There is a permit for each idle one, and one to make another while there is room.
    """

    def __init__(self) -> None:
        self.idle: list[C] = []
        self.size = 0
        self.permits: SimpleQueue[None] = SimpleQueue()
        self.permits.put(None)
        self.ends_at = monotonic() + LIFETIME
        self.failure: Exception | None = None


class Pool(Generic[C]):
    """Lends at most `size` connections at a time. It stays usable after a failure or `close`."""

    def __init__(self, connect: Callable[[], C], disconnect: Callable[[C], None], size: int):
        self._connect = connect
        self._disconnect = disconnect
        self._size = size
        self._renew()
        forks.add(self._renew)

    def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """Return `work(connection, *arguments)`.

        An error that it raises is also raised to all who wait for a connection. So it should
        return a refusal that concerns only its own call.
        """
        while True:
            generation = self._current
            try:
                generation.permits.get()
                if generation is self._current and monotonic() < generation.ends_at:
                    if (connection := self._take(generation)) is None:
                        continue
                    return self._lend(generation, connection, work, arguments)
            except BaseException as error:
                generation.failure = error if isinstance(error, Exception) else None
                self._give_up(generation)
                raise
            self._give_up(generation)
            if generation.failure:
                raise generation.failure

    def close(self) -> None:
        """Close the idle connections now, and the others when they come back."""
        self._give_up(self._current)

    def _take(self, generation: _Generation[C]) -> C | None:
        try:
            return generation.idle.pop()
        except IndexError:
            pass
        try:
            connection = self._connect()
        except Busy:
            if generation.size:  # The server is full, so the callers share what we have.
                return None
            raise
        generation.size += 1
        if generation.size < self._size:
            generation.permits.put(None)
        return connection

    def _lend(
        self, generation: _Generation[C], connection: C, work: Callable[..., T], arguments: Any
    ) -> T:
        try:
            result = work(connection, *arguments)
        except BaseException:
            self._disconnect(connection)  # A late reply must not answer the next call.
            raise
        generation.idle.append(connection)
        generation.permits.put(None)
        if generation is not self._current:
            self._give_up(generation)
        return result

    def _give_up(self, generation: _Generation[C]) -> None:
        if generation is self._current:
            self._renew()
        generation.permits.put(None)  # Wakes a waiter, who comes here and wakes the next.
        with suppress(IndexError):
            while True:
                self._disconnect(generation.idle.pop())

    def _renew(self) -> None:
        """The drivers close a connection that is dropped, and leave a forked parent's open."""
        self._current = _Generation[C]()
