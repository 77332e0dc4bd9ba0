"""Restoring from an archive: check all of it, store one session after another, mend the order."""

import logging
import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from attrs import define

from ..._engine._drivers import BLOCKING, Driver
from ..._engine._engine import Engine
from ..._engine._head import WRITER
from ..._errors import SessionError, SessionNotFound
from ..._files._manifest import Manifest
from ..._system._files import AnyPath, make_private_directory
from .._shared import Shared
from . import _archive
from ._archive import ArchiveReader, File
from ._lines import Line
from ._long_work import Progress, list_stored, scratch_database
from ._vetting import sessions_in, vet
from ._whole import Arrival, Copy, Overtaken, held

log = logging.getLogger("sessionkit")

_ATTEMPTS = 3
_MOVES_AT_ONCE = 100

# Clocks differ, so the time that orders the sessions which were there must not fall either.
_BY_ACTIVITY = """
    SELECT key, sequence FROM stored LEFT JOIN archived USING (key) WHERE stored.shard = ?
    ORDER BY coalesce(
        max(rank, last_active),
        max(last_active) FILTER (WHERE rank IS NULL) OVER (ORDER BY sequence)
    ), sequence
"""


@define
class Restored:
    """How many of an archive's sessions were stored, and how many were left out for which cause."""

    stored: int = 0
    existing: int = 0
    expired: int = 0


async def restore(
    shared: Shared,
    scope: str | None,
    path: AnyPath,
    overwrite: bool,
    progress: Progress,
    io: Driver,
) -> Restored:
    if not isinstance(overwrite, bool):
        raise TypeError(f"overwrite must be True or False, not {overwrite!r}.")
    engine, counts = shared.engine, Restored()
    await engine.reading(io)  # A store without a config learns its bounds here.
    engine.namespace.check_keys()
    with scratch_database() as scratch, _archive.reading(_archive.path_of(path)) as archive:
        progress(0, archive.header.sessions)
        had_sessions = await list_stored(engine, io, None, scratch)
        await vet(shared, io, archive, scratch, scope, overwrite)
        await engine.prepare(io)
        bounds = engine.namespace.bounds
        try:
            for done, (_, line, copy) in enumerate(sessions_in(archive, bounds), 1):
                if engine.now() > copy.head.deadline(bounds):
                    counts.expired += 1
                elif await _store(shared, io, archive, line, copy, overwrite):
                    counts.stored += 1
                else:
                    counts.existing += 1
                progress(done, archive.header.sessions)
                await io.pause()
        except BaseException:
            with suppress(SessionError):  # Else a later sweep removes the unfinished workspace.
                await shared.endings.tidy(BLOCKING)
            raise
        finally:
            engine.trimming.forget_all()  # These may expire sooner than any that it knew of.
        if counts.stored and had_sessions:
            await _sort_in(engine, io, scratch)
    if counts.expired:
        log.warning(
            "%d of the archive's sessions have expired under this store's ttl or max_age, and "
            "were left out. A store with longer ones takes them.",
            counts.expired,
        )
    return counts


async def _store(
    shared: Shared, io: Driver, archive: ArchiveReader, line: Line, copy: Copy, overwrite: bool
) -> bool:
    """Return False if the session exists, and was left as it is."""
    has_files = line.files or line.directories
    add_files = partial(_add_files, shared, io, archive, line) if has_files else None
    for _ in range(_ATTEMPTS):
        arrival = Arrival(shared, io, copy)
        with suppress(Overtaken):
            await arrival.store(add_files, may_evict=False)
            return True
        if overwrite:
            with suppress(SessionNotFound, Overtaken):
                async with held(shared, io, copy.head.key, WRITER) as (hold, old):
                    await Arrival(shared, io, copy, hold).store(add_files, may_evict=False)
                await shared.endings.drop_belongings(io, old.head.uid)
                return True
        elif await (await shared.engine.reading(io)).contents(io, arrival.record_key):
            return False
    raise Overtaken


async def _add_files(
    shared: Shared, io: Driver, archive: ArchiveReader, line: Line, new: Arrival
) -> Manifest:
    async def chunks(file: File) -> AsyncIterator[bytes]:
        for chunk in archive.chunks(file):
            yield chunk

    blobs = {file.name: await new.add(chunks(file)) for file in line.blobs}
    documents = {file.name: await new.add(chunks(file)) for file in line.documents}
    if line.workspace or line.directories:
        workspace = shared.workspaces.make(shared.engine.namespace.origin, new.uid, new.record_key)
        shared.sweep_soon()
        for name in line.directories:
            make_private_directory(workspace / name)
        for file in line.workspace:
            path = workspace / file.name
            make_private_directory(path.parent)
            opener = partial(os.open, mode=0o700 if file.executable else 0o600)
            with open(path, "xb", opener=opener) as target:
                for chunk in archive.chunks(file):
                    target.write(chunk)
                    await io.pause()
    return Manifest(blobs, documents)


async def _sort_in(engine: Engine, io: Driver, scratch: sqlite3.Connection) -> None:
    """Order the sessions by their last activity again.

    A backend can only make a record the newest. So restored sessions land ahead of all others, and
    each session that belongs after one of them is moved to the front in turn.
    """
    await list_stored(engine, io, None, scratch)
    for shard in range(len(engine.namespace.shards)):
        in_order = scratch.execute(_BY_ACTIVITY, (shard,))
        newest_in_place, keys = 0, []
        for key, sequence in in_order:
            if sequence < newest_in_place:  # Once one must move, all after it must.
                keys = [key]
                break
            newest_in_place = sequence
        while keys:
            found = await (await engine.reading(io)).drafts(io, keys)
            drafts = [draft for draft in found if not draft.head.ending]
            for draft in drafts:
                draft.is_newest, draft.flush = True, False
            await engine.records.write_all(io, drafts)  # A write that comes first moves it too.
            await io.pause()
            keys = [key for key, _ in in_order.fetchmany(_MOVES_AT_ONCE)]
