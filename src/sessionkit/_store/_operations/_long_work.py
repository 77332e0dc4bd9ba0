"""What export, restore and rekey share: a thread of their own, and a report of progress."""

from collections.abc import Callable, Coroutine
from typing import Any

from ..._engine._drivers import Awaiting, Driver, Signal, T, run

Progress = Callable[[int, int], object]
"""Is told how many sessions are done, and how many there are."""


def unwatched(done: int, total: int) -> None:
    """The `Progress` of a call that nobody watches."""


class _Cancellable(Driver):
    """A blocking driver that stops at its next pause once an async caller has been cancelled."""

    def __init__(self, caller: Awaiting) -> None:
        self._caller = caller

    async def pause(self) -> None:
        if self._caller.cancelled is not None:
            raise self._caller.cancelled

    async def wait(self, signal: Signal, timeout: float = float("inf")) -> None:
        await self.pause()
        await signal.wait(timeout)


async def off_the_loop(io: Driver, work: Callable[[Driver], Coroutine[Any, Any, T]]) -> T:
    """Run work that reads and writes files as it goes. It always gets a blocking driver."""
    if isinstance(io, Awaiting):
        return await io.call(run, work(_Cancellable(io)))
    return await work(io)
