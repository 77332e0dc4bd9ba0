"""What follows a session's end, and the sweep that makes it happen on an idle server too."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from attrs import define, field

from .._engine._drivers import BLOCKING, Driver, Threads, run
from .._engine._engine import Engine
from .._engine._head import ARRIVING, STATE, Ending, Key, Removed
from .._errors import Reason, StateError
from .._files._local import LocalFiles
from .._files._workspaces import Workspaces
from .._live._cache import LiveCache
from .._state._codec import Codec
from .._system._ticker import Ticker
from .._values import Ended, moment

log = logging.getLogger("sessionkit")

OnEnd = Callable[[Ended[Any]], object]
_BATCH = 200  # Sessions for one call, so that other callers get their turn.
_THREADS = Threads(8)  # A mass ending must not start a thread for each.
# In microseconds.
_RECENT_USE = 600_000_000
_BETWEEN_WARNINGS = 60_000_000


def ended(key: Key, ending: Ending, state: Any = None) -> Ended[Any]:
    return Ended(
        session_id=key[1],
        owner=key[0] or None,
        reason=ending.reason,
        state=state,
        at=moment(ending.at) if ending.at else None,
        bound=ending.bound,
    )


@define(eq=False)
class Endings:
    _engine: Engine
    _codec: Codec
    _live: LiveCache
    _workspaces: Workspaces
    _local_files: LocalFiles
    _on_end: OnEnd | None
    _warned_at: float = -math.inf
    sweeper: Ticker = field(init=False)

    def __attrs_post_init__(self) -> None:
        ttl = self._engine.namespace.bounds.config.ttl.total_seconds()
        self.sweeper = Ticker("sweep", self._sweep, min(60, ttl or 60) / 2)

    def reopen(self) -> None:
        self.sweeper = Ticker("sweep", self._sweep, self.sweeper.interval)
        self.start_sweeping()

    def start_sweeping(self) -> None:
        if self._on_end or self._workspaces.has_leftovers():
            self.sweeper.start()

    def keep_sweeping(self) -> None:
        if self._on_end:
            self.sweeper.start()

    async def close_live_objects(self, io: Driver, removed: Sequence[Removed]) -> None:
        if self._live.has_entries():
            await self._live.close(io, self._live.retire_sessions({r.head.uid for r in removed}))

    async def announce(self, io: Driver, removed: Sequence[Removed]) -> None:
        """Close the live objects, tell `on_end`, and only then remove the files that they need."""
        for each in removed:
            self._report(each)
        await self.close_live_objects(io, removed)
        if any(self._on_end or self._workspaces.find(each.head.uid) for each in removed):
            await io.call(self._finish, removed, threads=_THREADS)

    def _report(self, removed: Removed) -> None:
        ending = removed.ending
        if ending.reason is not Reason.UNKNOWN:
            self._engine.telemetry.ended(ending.reason)
        idle = ending.at - removed.head.last_active
        is_early = ending.reason is Reason.EVICTED and idle <= _RECENT_USE
        if is_early and abs(ending.at - self._warned_at) >= _BETWEEN_WARNINGS:
            self._warned_at = ending.at
            log.warning(
                "A session was evicted %d seconds after its last use. Raise %s, or refuse new "
                'sessions with when_full="refuse".',
                max(idle, 0) // 10**6,
                ending.bound,
            )

    async def drop_belongings(self, io: Driver, uid: str, record_key: str) -> None:
        """For a session that was replaced. `on_end` is not told."""
        await self._live.close(io, self._live.retire_sessions([uid]))
        await io.call(self._workspaces.leave, uid, record_key)

    def _finish(self, removed: Sequence[Removed]) -> None:
        for each in removed:
            try:
                # Without a reason, it was taken back together with the block that had started it.
                if self._on_end is not None and each.ending.reason is not Reason.UNKNOWN:
                    self._on_end(ended(each.head.key, each.ending, self._last_state(each)))
            except Exception:
                key = self._engine.namespace.digest(each.head.key)
                log.exception("on_end failed for the session with the key %s", key)
            self._workspaces.leave(each.head.uid, each.record_key)

    def _last_state(self, removed: Removed) -> Any:
        with suppress(StateError):
            if removed.state is not None:
                unseal = self._engine.cipher.unseal
                stored = unseal(removed.state, removed.record_key, removed.head.uid, STATE)
                return self._codec.decode(stored)
            if not removed.head.state_size:
                return self._codec.decode(None)
        return None

    async def prune(self, io: Driver, tag: str | None) -> int:
        """Remove what has expired, then free all that belongs to sessions which have ended."""
        await self._live.close(io, self._live.retire_idle())
        total = await self._engine.prune(io, tag)
        await self.tidy(io)
        return total

    async def tidy(self, io: Driver) -> None:
        """Free the live objects and files of sessions that ended in another process."""
        if kept := self._live.sessions():
            clears = await self._still_stored(io, kept)
            await self._live.close(io, self._live.retire_stale(kept, clears))
        if self._workspaces.may_exist():
            # A workspace is made after its session, so a session that is missing later has ended.
            found = await io.call(self._workspaces.survey)
            for uid in found.keys() - await self._still_stored(io, found):
                await io.call(self._workspaces.leave, uid)
        await io.call(self._local_files.remove_orphans)

    async def erase_files(self, io: Driver, tag: str) -> None:
        """Free what an owner's ended sessions have left on this machine, whoever else has it."""
        await io.call(self._workspaces.take_over, tag)
        await self.tidy(io)
        await io.call(self._local_files.erase, self._engine.namespace.origin, tag)

    async def _still_stored(self, io: Driver, keys: Mapping[str, str]) -> dict[str, int]:
        """From uids and record keys: the sessions that exist, with how often each was cleared."""
        names = list(keys.values())
        clears: dict[str, int] = {}
        reads = await self._engine.reading(io)
        for start in range(0, len(names), _BATCH):
            for draft in await reads.drafts(io, names[start : start + _BATCH]):
                clears[draft.head.uid] = draft.head.clears
                arriving = [claim.name for claim in draft.head.claims if claim.name[0] == ARRIVING]
                clears |= {name.removeprefix(ARRIVING): 0 for name in arriving}
            await io.pause()
        return clears

    def _sweep(self) -> bool:
        run(self.prune(BLOCKING, None))
        return bool(self._on_end) or self._live.has_entries() or self._workspaces.in_use
