"""Removing sessions so that nothing is left of them, not even the reason why they ended."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from ..._engine import _rules
from ..._engine._drivers import Driver
from ..._engine._head import WRITER, Ending, Key, new_uid, owner_tag
from ..._engine._reads import TOTALS
from ..._engine._trimming import BATCH
from ..._errors import Reason, SessionError, SessionNotFound
from ...backends._interface import Record, Write
from .._projects import ID_PREFIX, erase_records
from .._shared import Shared

_UNUSED_KEY = "/#totals"  # No session has it: in their keys, only a digest follows "#".


async def erase(shared: Shared, io: Driver, owner: str) -> int:
    """Remove all that is one owner's, and return how many live sessions that was."""
    if not owner:
        raise SessionError(
            "erase() removes one owner's sessions, so call it as store.for_owner(owner).erase(). "
            "Nothing was changed."
        )
    engine, tag = shared.engine, owner_tag(owner)
    count = 0
    async for keys in _pages(shared, io, tag):
        ended = await _remove(shared, io, keys, waits=True)
        count += sum(reason is Reason.DELETED for reason in ended.values())
        session_ids = {key.partition("/")[2] for key in keys}
        session_ids |= {key[1] for key in ended}  # Some keys have only a digest of the id.
        await io.call(_erase_notes, shared, owner, list(session_ids))
    await io.call(erase_records, engine, owner, ())
    await shared.endings.erase_files(io, tag)
    engine.forget_caches()
    shared.files.forget_manifests()
    owner_tag.cache_clear()
    await io.call(engine.backend.scrub, engine.namespace.shard_of(f"{tag}/"))
    return count


async def reset(shared: Shared, io: Driver) -> None:
    """Make the namespace as good as new. Open blocks lose their sessions."""
    async for keys in _pages(shared, io, None):
        await _remove(shared, io, keys, waits=False)
    await shared.endings.tidy(io)
    for shard in shared.engine.namespace.shards:
        await _forget_totals(shared, io, shard)
    await restart(shared, io)
    for callback in shared.on_reset:
        callback()


async def restart(shared: Shared, io: Driver) -> None:
    """Forget all that is only in this process's memory."""
    shared.engine.check_open()
    await shared.live.close(io, shared.live.retire_all())
    shared.engine.forget_caches()
    for callback in shared.on_restart:
        callback()


async def _pages(shared: Shared, io: Driver, tag: str | None) -> AsyncIterator[list[str]]:
    """The record keys of sessions and of endings."""
    await shared.engine.prepare(io, stores=False)
    reads = await shared.engine.reading(io)
    async for page in reads.records(io, tag, size=BATCH):
        yield [record.key for record in page]


async def _remove(
    shared: Shared, io: Driver, keys: Sequence[str], *, waits: bool
) -> dict[Key, Reason]:
    """Return the sessions that this has ended. It `waits` for writers, or takes their sessions."""
    engine = shared.engine
    reads = await engine.reading(io)
    ended: dict[Key, Reason] = {}
    left = set(keys)
    while live := [draft for draft in await reads.drafts(io, left) if not draft.head.ending]:
        await engine.holds.drop_stale(io, [(draft.key, draft.head) for draft in live], trust=0)
        left = {draft.key for draft in live}
        for draft in live:
            head = draft.head
            if waits and any(claim.name == WRITER for claim in head.claims):
                left.remove(draft.key)
                with suppress(SessionNotFound):
                    await engine.delete(io, head.key, shared.lock_timeout)
                    ended[head.key] = Reason.DELETED
            elif not head.claims and draft.is_overdue:
                _rules.end(draft, head.expiry(draft.bounds))
            else:
                _rules.end(draft, Ending(Reason.DELETED, draft.now))
        written = await engine.records.write_all(io, [draft for draft in live if draft.ended])
        removed = [draft.ended for draft in written if draft.ended]
        await shared.endings.announce(io, removed)
        ended |= {each.head.key: each.ending.reason for each in removed}
        left -= {draft.key for draft in written}
    while endings := [d for d in await reads.drafts(io, keys) if d.record and d.head.ending]:
        await engine.records.write_all(io, [], forget=endings)
    return ended


def _erase_notes(shared: Shared, owner: str, session_ids: Sequence[str]) -> None:
    """Remove what adapters have written about these sessions."""
    if any(each.startswith(ID_PREFIX) for each in session_ids):
        erase_records(shared.engine, owner, session_ids)
    for callback in shared.on_erase:
        for session_id in session_ids:
            callback((owner, session_id))


async def _forget_totals(shared: Shared, io: Driver, shard: str) -> None:
    """Counters change only with a record, so one is written and removed again."""
    database = shared.engine.database
    totals = await database.counters(io, shard, TOTALS)
    undone = {name: -amount for name, amount in totals.items()}
    record = Record(_UNUSED_KEY, new_uid(), b"")
    outcome = await database.put(io, shard, Write(_UNUSED_KEY, None, record, counters=undone))
    await database.put(io, shard, Write(_UNUSED_KEY, outcome.record, None))
