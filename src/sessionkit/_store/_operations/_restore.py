"""Restoring from an archive: check all of it, store one session after another, mend the order."""

import logging
from contextlib import closing, suppress
from itertools import islice

from attrs import define

from ..._engine._drivers import BLOCKING, Driver
from ..._engine._engine import Engine
from ..._engine._head import WRITER, Head, record_key
from ..._errors import SessionError, SessionNotFound
from ..._system._files import AnyPath
from .._shared import Shared
from . import _archive
from ._listing import Listing
from ._long_work import Progress
from ._reading import Overtaken, held
from ._vetting import most_characters, vet
from ._whole import Content, Whole
from ._writing import Arrival

log = logging.getLogger("sessionkit")

_ATTEMPTS = 3
_MOVES_AT_ONCE = 100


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
    with closing(Listing(engine)) as listing, _archive.reading(_archive.path_of(path)) as archive:
        progress(0, archive.header.sessions)
        had_sessions = await listing.look(io, None)
        await vet(shared, io, archive, listing, scope, overwrite)
        await engine.prepare(io)
        bounds = engine.namespace.bounds
        try:
            for done, (_, whole) in enumerate(archive.sessions(most_characters(bounds)), 1):
                if engine.now() > whole.head_after(Head()).deadline(bounds):
                    counts.expired += 1
                elif await _store(shared, io, whole, archive.content, overwrite):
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
            await _sort_in(engine, io, listing)
    if counts.expired:
        log.warning(
            "%d of the archive's sessions have expired under this store's ttl or max_age, and "
            "were left out. A store with longer ones takes them.",
            counts.expired,
        )
    return counts


async def _store(
    shared: Shared, io: Driver, whole: Whole, content: Content, overwrite: bool
) -> bool:
    """Return False if the session exists, and was left as it is."""
    for _ in range(_ATTEMPTS):
        with suppress(Overtaken):
            await Arrival(shared, whole, content).store(io, may_evict=False)
            return True
        if overwrite:
            with suppress(SessionNotFound, Overtaken):
                async with held(shared, io, whole.key, WRITER) as (hold, old):
                    await Arrival(shared, whole, content, hold).store(io, may_evict=False)
                await shared.endings.drop_belongings(io, old.uid)
                return True
        elif await (await shared.engine.reading(io)).contents(io, record_key(whole.key)):
            return False
    raise Overtaken


async def _sort_in(engine: Engine, io: Driver, listing: Listing) -> None:
    """Order the sessions by their last activity again.

    A backend can only make a record the newest. So restored sessions land ahead of all others, and
    each session that belongs after one of them is moved to the front in turn.
    """
    await listing.look(io, None)
    reads, out_of_order = await engine.reading(io), listing.out_of_order()
    while keys := list(islice(out_of_order, _MOVES_AT_ONCE)):
        drafts = [draft for draft in await reads.drafts(io, keys) if not draft.head.ending]
        for draft in drafts:
            draft.is_newest, draft.flush = True, False
        await engine.records.write_all(io, drafts)  # A write that comes first moves it too.
        await io.pause()
