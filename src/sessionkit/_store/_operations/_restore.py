"""Restoring from an archive: check all of it, store one session after another, mend the order."""

import logging
import shutil
from collections import Counter
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from attrs import define

from ..._engine._bounds import Bounds
from ..._engine._drivers import BLOCKING, Driver
from ..._engine._head import WRITER, Head, record_key, to_bytes, to_text
from ..._errors import SessionError, SessionNotFound
from ..._files._workspaces import named_workspace
from ..._state import _json
from ..._state._codec import unpack
from ..._system._files import AnyPath
from .._shared import Shared
from ._archive import ArchiveReader, path_of, read_archive, refusal, too_much
from ._listing import Listing
from ._long_work import Progress
from ._reading import Overtaken, held
from ._whole import Whole
from ._writing import Arrival

log = logging.getLogger("sessionkit")

_ATTEMPTS = 3
_MOVES_AT_ONCE = 100


async def restore(
    shared: Shared, scope: str | None, path: AnyPath, overwrite: bool, report: Progress, io: Driver
) -> Counter[str]:
    """Return how many sessions were "stored", and how many left out as "existing" or "expired"."""
    if not isinstance(overwrite, bool):
        raise TypeError(f"overwrite must be True or False, not {overwrite!r}.")
    await shared.engine.reading(io)  # A store without a config learns its bounds here.
    shared.engine.namespace.check_keys()
    with closing(Listing(shared.engine)) as listing, read_archive(path_of(path)) as archive:
        report(0, archive.header.sessions)
        had_sessions = await listing.look(io, None)
        work = _Restore(shared, io, shared.engine.namespace.bounds, archive, listing, overwrite)
        await work.check(scope)
        counts = await work.store_all(report)
        if counts["stored"] and had_sessions:
            await work.sort_in()
    if counts["expired"]:
        log.warning(
            "%d of the archive's sessions have expired under this store's ttl or max_age, and "
            "were left out. A store with longer ones takes them.",
            counts["expired"],
        )
    return counts


@define
class _Restore:
    shared: Shared
    io: Driver
    bounds: Bounds
    archive: ArchiveReader
    listing: Listing
    overwrite: bool

    def _has_expired(self, head: Head) -> bool:
        return self.shared.engine.now() > head.deadline(self.bounds)

    async def check(self, scope: str | None) -> None:
        """Raise unless all of it can be stored beside the listed sessions. It is listed too."""
        backend, root = self.shared.engine.backend, self.shared.workspaces.root
        if backend.directory is not None or not backend.durable:  # All stays on this machine.
            _check_disk(backend.directory or root, self.archive.unpacked_size)
        workspace_size = 0
        for where, whole in self.archive.sessions(self.bounds):
            if scope not in (None, whole.key[0]):
                remedy = "Restore it on the store itself, not on an owner's view."
                raise refusal(f"{where} is another owner's", remedy)
            head = whole.head_after(Head())
            head.size = self._checked_size(f"the session on {where} has", whole)
            is_taken = not self._has_expired(head) and (
                self.overwrite or not self.listing.has(head)
            )
            if not self.listing.add_archived(head, is_taken=is_taken):
                raise refusal(f"{where} repeats a session")
            workspace_size += sum(file.size for file in whole.workspace)
            await self.io.pause()
        if workspace_size:
            _check_disk(root, workspace_size)
        self._check_totals()
        await self.archive.compare_checksums(self.io)

    def _checked_size(self, it_has: str, whole: Whole) -> int:
        """Check one session against its own bounds, and return the bytes that it will count for."""
        config, state = self.bounds.config, whole.state or b""
        state_size = len(state)
        if 0 < config.max_state_bytes < state_size:
            # Its notes did not count when the first archives were written.
            state_size = len(_json.to_bytes(unpack(state)[1]))
        history = "".join(turn.question + turn.answer for turn in whole.turns)
        blob_size = sum(file.size for file in whole.blobs + whole.documents)
        for amount, unit, name in (
            (state_size, "bytes of state", "max_state_bytes"),
            (len(whole.turns), "turns", "max_turns_per_session"),
            (len(history), "characters of history", "max_history_chars"),
            (len(whole.changes), "changes", "max_changes"),
            (blob_size, "bytes of blobs", "max_blob_bytes"),
        ):
            _check_bound(it_has, amount, unit, name, getattr(config, name))
        return len(state) + len(to_bytes(history)) + blob_size

    def _check_totals(self) -> None:
        """Nothing is evicted to make room. What the archive does not add to may be too large."""
        bounds, there, one = self.bounds, "with it there would be", "with it one owner would have"
        cap = "max_sessions" + ("" if self.shared.engine.backend.shards == 1 else " for each shard")
        for _, sessions, _ in self.listing.totals("shard"):
            _check_bound(there, sessions, "sessions", cap, bounds.max_sessions)
        for _, _, size in self.listing.totals("NULL"):
            _check_bound(there, size, "bytes", "max_total_bytes", bounds.config.max_total_bytes)
        for owner, sessions, size in self.listing.totals("owner"):
            if quota := (sessions or size) and bounds.quota_of(to_text(owner)):
                _check_bound(one, sessions, "sessions", "their quota", quota.max_sessions)
                _check_bound(one, size, "bytes", "their quota", quota.max_bytes)
            elif owner:
                _check_bound(one, sessions, "sessions", "max_sessions_per_owner", bounds.max_owned)

    async def store_all(self, report: Progress) -> Counter[str]:
        counts = Counter[str]()
        await self.shared.engine.prepare(self.io)
        try:
            for _, whole in self.archive.sessions(self.bounds):
                counts[await self._store(whole)] += 1
                report(counts.total(), self.archive.header.sessions)
                await self.io.pause()
        except BaseException:
            with suppress(SessionError):  # Else a later sweep removes the unfinished workspace.
                await self.shared.endings.tidy(BLOCKING)
            raise
        finally:
            self.shared.engine.trimming.forget_all()  # These may expire sooner than all it knew of.
        return counts

    async def _store(self, whole: Whole) -> str:
        shared, io, content = self.shared, self.io, self.archive.content
        if self._has_expired(whole.head_after(Head())):
            return "expired"
        key = record_key(whole.key)
        # The archives of 1.1 do not say where a workspace was.
        whole.workspace_path = whole.workspace_path or named_workspace(whole.state, key)
        for _ in range(_ATTEMPTS):
            with suppress(Overtaken):
                await Arrival(shared, whole, content).store(io, may_evict=False)
                return "stored"
            if self.overwrite:
                with suppress(SessionNotFound, Overtaken):
                    async with held(shared, io, whole.key, WRITER) as (hold, old):
                        await Arrival(shared, whole, content, hold).store(io, may_evict=False)
                    await shared.endings.drop_belongings(io, old.uid, key)
                    return "stored"
            elif await (await shared.engine.reading(io)).contents(io, key):
                return "existing"
        raise Overtaken

    async def sort_in(self) -> None:
        """Order the sessions by their last activity again.

        A backend can only make a record the newest. So restored sessions land ahead of all others,
        and each session that belongs after one of them is moved to the front in turn.
        """
        engine, io = self.shared.engine, self.io
        await self.listing.look(io, None)
        reads, out_of_order = await engine.reading(io), self.listing.out_of_order()
        while keys := list(islice(out_of_order, _MOVES_AT_ONCE)):
            drafts = [draft for draft in await reads.drafts(io, keys) if not draft.head.ending]
            for draft in drafts:
                draft.is_newest, draft.flush = True, False
            await engine.records.write_all(io, drafts)  # A write that comes first moves it too.
            await io.pause()


def _check_bound(it_has: str, amount: int, unit: str, name: str, bound: int) -> None:
    if 0 < bound < amount:
        raise too_much(f"{it_has} {amount:,} {unit}, and {name} is {bound:,}")


def _check_disk(directory: Path, needed: int) -> None:
    existing = next(each for each in (directory, *directory.parents) if each.exists())
    if needed > (free := shutil.disk_usage(existing).free):
        problem = f"it needs {needed:,} bytes in {directory}, and {free:,} are free"
        raise too_much(problem, "Make room on that disk.")
