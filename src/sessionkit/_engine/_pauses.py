"""How a slow writer gets its turn on a record that another process writes without pause.

Each of its writes would come too late, so it cannot say anything in that record. It writes a
request beside it instead, with a counter that the others read along with their own writes. Whoever
sees it waits for that many milliseconds.
"""

from contextlib import suppress
from time import monotonic

from .._errors import BackendError, SessionBusy
from ..backends._interface import Record, Write
from ._database import Database
from ._drivers import Driver
from ._head import Draft, new_uid

PAUSE = "~"  # With a record's key, this is the key and the counter of a request.
_STARVING = 0.1  # After how many seconds of conflicts a writer asks.
_LONGEST_PAUSE = 3000


class Conflicts:
    """One update's writes that came too late, from the first of them on."""

    has_asked = False

    def __init__(
        self, io: Driver, database: Database, draft: Draft, started: float, deadline: float
    ) -> None:
        self._io = io
        self._database = database
        self._shard = draft.shard
        self._key = PAUSE + draft.key
        self._started = self._asked_at = started
        self._deadline = deadline

    async def add(self, sent_at: float) -> None:
        """If it has gone on for a while, ask for a pause, or give up."""
        if (now := monotonic()) - self._asked_at <= _STARVING:
            return
        if self._io.cancelled is not None:
            raise self._io.cancelled
        if now > self._deadline:
            raise SessionBusy(
                "Other workers keep this session busy. Nothing was changed. Try again."
            )
        # Long enough to learn the version and then to write, and longer each time.
        length = min(round(1000 * max(4 * (now - sent_at), now - self._started)), _LONGEST_PAUSE)
        request = Record(self._key, new_uid(), str(length).encode())
        write = Write(self._key, None, request, counters={self._key: length}, flush=False)
        self.has_asked = True
        await self._database.put(self._io, self._shard, write)
        self._asked_at = monotonic()

    async def end(self) -> None:
        if self.has_asked:
            await end_pause(self._io.firm(), self._database, self._shard, self._key)


async def grant_pause(io: Driver, database: Database, draft: Draft) -> None:
    """Wait as the write of this draft was asked to."""
    await io.outlast(io.signal(), draft.counters[PAUSE + draft.key] / 1000)
    await end_pause(io, database, draft.shard, PAUSE + draft.key)


async def end_pause(io: Driver, database: Database, shard: str, key: str) -> None:
    with suppress(BackendError):  # Then the next writer who sees the request removes it.
        request, _ = await database.get(io, shard, key)
        if request is not None:
            write = Write(key, request, None, counters={key: -int(request.head)}, flush=False)
            await database.put(io, shard, write)


async def end_all_pauses(io: Driver, database: Database, shard: str) -> None:
    """Remove what killed writers have asked for. No other key sorts after these."""
    for request in await database.walk(io, shard, PAUSE, 100):
        await end_pause(io, database, shard, request.key)
