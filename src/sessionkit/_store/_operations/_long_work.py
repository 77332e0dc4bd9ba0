"""What export, restore and rekey share: a thread of their own, and a place to sort in."""

import sqlite3
from collections.abc import Callable, Coroutine
from contextlib import closing
from typing import Any

from ..._engine._drivers import Awaiting, Driver, Signal, T, run
from ..._engine._engine import Engine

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


def scratch_database() -> "closing[sqlite3.Connection]":
    """A private temporary database. What outgrows its cache goes to a file that has no name."""
    return closing(sqlite3.connect(""))


async def list_stored(
    engine: Engine, io: Driver, tag: str | None, scratch: sqlite3.Connection
) -> int:
    """Fill the table `stored` with the live sessions, and return how many. Each comes once."""
    scratch.executescript(
        "DROP TABLE IF EXISTS stored;"
        "CREATE TABLE stored (key PRIMARY KEY, shard, owner, size, last_active, sequence)"
    )
    reads, total = await engine.reading(io), 0
    for number, shard in enumerate(engine.namespace.shards):
        async for page in reads.records(io, tag, [shard]):
            sequences = {record.key: record.sequence for record in page}
            rows = [
                (key, number, head.owner, head.size, head.last_active, sequences[key])
                for key, head in await reads.live(io, page)
            ]
            scratch.executemany("INSERT INTO stored VALUES (?, ?, ?, ?, ?, ?)", rows)
            total += len(rows)
    return total
