"""How a slow writer gets its turn on a record that another process writes without pause.

Each of its writes would come too late, so it cannot say anything in that record. It writes a
request beside it instead, with a counter that the others read along with their own writes. Whoever
sees it waits for that many milliseconds.
"""

from contextlib import suppress

from .._errors import BackendError
from ..backends._interface import Record, Write
from ._database import Database
from ._draft import Draft
from ._drivers import Driver
from ._head import new_uid

PAUSE = "~"  # With a record's key, this is the key and the counter of a request.
STARVING = 0.1  # After how many seconds of conflicts a writer asks.
_LONGEST_PAUSE = 3000


async def ask_for_pause(io: Driver, database: Database, draft: Draft, seconds: float) -> None:
    length = min(round(1000 * seconds), _LONGEST_PAUSE)
    request = Record(PAUSE + draft.key, new_uid(), str(length).encode())
    write = Write(request.key, None, request, counters={request.key: length}, flush=False)
    await database.put(io, draft.shard, write)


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
