"""Removing sessions so that nothing is left of them, not even the reason why they ended."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from ..._engine._claims import WRITER, names_in
from ..._engine._cleanup import BATCH, Removed
from ..._engine._drivers import Driver
from ..._engine._engine import Engine
from ..._engine._head import Key, owner_tag
from ..._engine._reads import TOTALS
from ..._engine._records import Draft
from ..._engine._steps import Step, together
from ..._errors import Reason, SessionError, SessionNotFound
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
        removed = await _remove(shared, io, keys, waits=True)
        count += sum(each.reason is Reason.DELETED for each in removed)
        session_ids = {key.partition("/")[2] for key in keys}
        session_ids |= {each.key[1] for each in removed}  # Some keys have only a digest of the id.
        await io.call(_erase_notes, shared, owner, list(session_ids))
    await io.call(erase_records, engine, owner, ())
    await shared.endings.tidy(io)
    await io.call(shared.files.local.erase, engine.namespace.origin, tag)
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
    engine = shared.engine
    for shard in engine.namespace.shards:
        await engine.runner.run(io, _forget_totals, engine, shard)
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
    await shared.begin_writing(io)
    queries = await shared.engine.for_reading(io)
    async for page in queries.records(io, tag, size=BATCH):
        shared.engine.check_open()
        yield [record.key for record in page]


async def _remove(shared: Shared, io: Driver, keys: Sequence[str], *, waits: bool) -> list[Removed]:
    """Return the sessions that this has ended."""
    engine = shared.engine
    removed: list[Removed] = []
    try:
        for key in await engine.runner.run(io, _end_all, engine, keys, waits, removed):
            with suppress(SessionNotFound):
                await engine.delete(io, key, shared.lock_timeout, removed)
    finally:
        await shared.endings.announce(io, removed.copy())
    await engine.runner.run(io, _forget_endings, engine, keys)
    return removed


def _erase_notes(shared: Shared, owner: str, session_ids: Sequence[str]) -> None:
    """Remove what adapters have written about these sessions."""
    if any(each.startswith(ID_PREFIX) for each in session_ids):
        erase_records(shared.engine, owner, session_ids)
    for callback in shared.on_erase:
        for session_id in session_ids:
            callback((owner, session_id))


def _end_all(
    engine: Engine, keys: Sequence[str], waits: bool, removed: list[Removed]
) -> Step[list[Key]]:
    """End these sessions. If the caller `waits`, leave those that a writer has, and return them."""

    def end(key: str) -> Step[Key | None]:
        draft = yield from engine.records.load(key)
        while not (head := draft.head).ending:
            if waits and WRITER in names_in(head):
                return head.key
            has_expired = not head.claims and engine.now() > engine.namespace.rules.deadline(head)
            reason = Reason.EXPIRED if has_expired else Reason.DELETED
            yield from engine.cleanup.end(draft, reason, removed, as_upkeep=True)
        return None

    held = yield from together(map(end, keys))
    return [key for key in held if key is not None]


def _forget_endings(engine: Engine, keys: Sequence[str]) -> Step[None]:
    drafts = yield from together(map(engine.records.load, keys))
    endings = [draft for draft in drafts if draft.record is not None and draft.head.ending]
    yield from together(map(engine.records.remove, endings))


def _forget_totals(engine: Engine, shard: str) -> Step[None]:
    """Counters change only with a record, so one is written and removed again."""
    totals = yield "counters", (shard, TOTALS)
    draft = Draft(shard, _UNUSED_KEY, None, True)
    undone = {name: -amount for name, amount in totals.items()}
    while not (yield from engine.records.save(draft, totals=undone, as_upkeep=True)):
        pass
    yield from engine.records.remove(draft)
