"""Sorting restored sessions in among those that were there, by when each was last active.

A backend can only make a record the newest. So restored sessions land ahead of all others, and the
order is mended by moving each session that belongs after one of them to the front in turn.
"""

import sqlite3

from ..._engine._drivers import Driver
from ..._engine._engine import Engine
from ..._engine._head import HELD, IDLE, TIMED, head_of
from ..._engine._reads import PAGE
from ..._engine._rules import HUGE
from ..._engine._steps import Step, call


async def sort_in(engine: Engine, io: Driver, scratch: sqlite3.Connection) -> None:
    """`scratch` has the table `archived`, where each key has a time as its `rank`."""
    scratch.execute("CREATE TABLE stored (key PRIMARY KEY, rank, sequence)")
    for shard in engine.namespace.shards:
        scratch.execute("DELETE FROM stored")
        await _note_ranks(engine, io, shard, scratch)
        newest_in_place = 0
        in_order = scratch.execute("SELECT key, sequence FROM stored ORDER BY rank, sequence")
        for key, sequence in in_order:
            if sequence > newest_in_place:
                newest_in_place = sequence
            else:
                newest_in_place = 2 * HUGE  # Once one has moved, all after it must.
                engine.check_open()
                await engine.runner.run(io, _move_to_front, engine, key, key=key)
                await io.pause()


async def _note_ranks(engine: Engine, io: Driver, shard: str, scratch: sqlite3.Connection) -> None:
    groups = (IDLE, TIMED, HELD)
    after = None
    latest = -HUGE  # Clocks differ, so the time that orders the others must not fall either.
    while page := await engine.runner.run(io, call, "scan", shard, groups, "oldest", after, PAGE):
        for record in page:
            last_active = head_of(record).last_active
            found = scratch.execute("SELECT rank FROM archived WHERE key = ?", (record.key,))
            if archived := found.fetchone():
                rank = max(archived[0], last_active)
            else:
                rank = latest = max(latest, last_active)
            row = (record.key, rank, record.sequence)
            scratch.execute("INSERT OR REPLACE INTO stored VALUES (?, ?, ?)", row)
        if len(page) < PAGE:  # Busy servers would supply further pages for ever.
            return
        after = page[-1].sequence
        await io.pause()


def _move_to_front(engine: Engine, key: str) -> Step[None]:
    draft = yield from engine.records.load(key)
    while not draft.head.ending:
        if (yield from engine.records.save(draft, now=draft.head.last_active, flush=False)):
            return
