"""What follows a session's end, and the sweep that makes it happen on an idle server too."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from .._engine._claims import arriving_uids
from .._engine._cleanup import Removed
from .._engine._drivers import BLOCKING, Driver, run
from .._engine._engine import Engine
from .._engine._head import STATE, head_of
from .._engine._reads import Reads
from .._errors import StateError
from .._files._local import LocalFiles
from .._files._workspaces import Workspaces
from .._live._cache import LiveCache
from .._state._codec import Codec
from .._system._ticker import Ticker
from .._values import Ended

log = logging.getLogger("sessionkit")

OnEnd = Callable[[Ended[Any]], object]
_BATCH = 200  # Sessions for one step, so that other callers get their turn.


class Endings:
    def __init__(
        self,
        engine: Engine,
        codec: Codec,
        live: LiveCache,
        workspaces: Workspaces,
        local_files: LocalFiles,
        on_end: OnEnd | None,
    ) -> None:
        self._engine = engine
        self._codec = codec
        self._live = live
        self._workspaces = workspaces
        self._local_files = local_files
        self._on_end = on_end
        ttl = engine.namespace.rules.config.ttl.total_seconds()
        self.sweeper = Ticker("sweep", self._sweep, min(60, ttl or 60) / 2)

    def start_sweeping(self) -> None:
        if self._on_end or self._workspaces.has_leftovers():
            self.sweeper.start()

    def keep_sweeping(self) -> None:
        if self._on_end:
            self.sweeper.start()

    async def close_live_objects(self, io: Driver, removed: Sequence[Removed]) -> None:
        if self._live.has_entries():
            uids = {each.uid.decode() for each in removed}
            await self._live.close(io, self._live.retire_sessions(uids))

    async def announce(self, io: Driver, removed: list[Removed]) -> None:
        """Close the live objects, tell `on_end`, and only then remove the files that either needs.

        This empties the list, so each ending is announced once.
        """
        ended = removed.copy()
        removed.clear()
        for each in ended:
            self._engine.telemetry.ended(each.reason)
        await self.close_live_objects(io, ended)
        origin = self._engine.namespace.origin
        if any(self._on_end or self._workspaces.find(origin, each.uid.decode()) for each in ended):
            await io.call(self._finish, ended)

    async def drop_belongings(self, io: Driver, uid: str) -> None:
        """For a session that was replaced, or never came about. `on_end` is not told."""
        await self._live.close(io, self._live.retire_sessions([uid]))
        await io.call(self._workspaces.remove, self._engine.namespace.origin, uid)

    def _finish(self, removed: Sequence[Removed]) -> None:
        for each in removed:
            if self._on_end is not None:
                self._tell(self._on_end, each)
            self._workspaces.remove(self._engine.namespace.origin, each.uid.decode())

    def _tell(self, on_end: OnEnd, removed: Removed) -> None:
        owner, session_id = removed.key
        state = self._last_state(removed)
        try:
            on_end(
                Ended(
                    session_id=session_id, owner=owner or None, reason=removed.reason, state=state
                )
            )
        except Exception:
            key = self._engine.namespace.digest(removed.key)
            log.exception("on_end failed for the session with the key %s", key)

    def _last_state(self, removed: Removed) -> Any:
        with suppress(StateError):
            if removed.state is not None:
                unseal = self._engine.cipher.unseal
                stored = unseal(removed.state, removed.record_key, removed.uid, STATE)
                return self._codec.decode(stored)
            if not removed.has_state:
                return self._codec.decode(None)
        return None

    async def prune(self, io: Driver, tag: str | None) -> int:
        """Remove what has expired, then free all that belongs to sessions which have ended."""
        removed: list[Removed] = []
        total = 0

        async def after_batch() -> None:
            nonlocal total
            total += len(removed)
            await self.announce(io, removed)

        await self._live.close(io, self._live.retire_idle())
        await self._engine.prune(io, tag, removed, after_batch)
        await self.tidy(io)
        return total

    async def tidy(self, io: Driver) -> None:
        """Free the live objects and files of sessions that ended in another process."""
        if kept := self._live.sessions():
            clears = await self._still_stored(io, kept)
            await self._live.close(io, self._live.retire_stale(kept, clears))
        if self._workspaces.may_exist():
            await self._tidy_workspaces(io)
        if self._local_files.may_exist():
            await io.call(self._local_files.remove_orphans)

    async def _still_stored(self, io: Driver, keys: Mapping[str, str]) -> dict[str, int]:
        """From uids and record keys: the sessions that exist, with how often each was cleared."""
        names = list(keys.values())
        clears: dict[str, int] = {}
        for start in range(0, len(names), _BATCH):
            for head in await self._engine.read(io, Reads.heads, names[start : start + _BATCH]):
                clears[head.uid.decode()] = head.clears
                clears |= {uid.decode(): 0 for uid in arriving_uids(head)}
            await io.pause()
        return clears

    async def _tidy_workspaces(self, io: Driver) -> None:
        origin = self._engine.namespace.origin
        # A workspace is made after its session, so one that is listed and then not found has ended.
        found = await io.call(self._workspaces.survey, origin)
        known = {uid: key for uid, key in found.items() if key is not None}
        stored = set(await self._still_stored(io, known))
        if unknown := found.keys() - known.keys():
            stored |= await self._find_keys(io, unknown)
        for uid in found.keys() - stored:
            await io.call(self._workspaces.remove, origin, uid)

    async def _find_keys(self, io: Driver, uids: set[str]) -> set[str]:
        """Look through all sessions for these, once. Return those that exist."""
        origin = self._engine.namespace.origin
        queries = await self._engine.for_reading(io)
        stored = set()
        async for page in queries.records(io, None):
            for record in page:
                if (uid := head_of(record).uid.decode()) in uids:
                    stored.add(uid)
                    with suppress(OSError):
                        await io.call(self._workspaces.note_key, origin, uid, record.key)
        return stored

    def _sweep(self) -> bool:
        run(self._engine.for_reading(BLOCKING))
        if self._engine.namespace.is_in_format_1:  # Only an author's own write may migrate it.
            return True
        run(self.prune(BLOCKING, None))
        return bool(self._on_end) or self._live.has_entries() or self._workspaces.in_use
