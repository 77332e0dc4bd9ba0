"""What follows a session's end, and the sweep that makes it happen on an idle server too."""

import inspect
import logging
from collections.abc import Callable, Sequence
from typing import Any

from .. import _arguments
from .._errors import StateError, shorten
from .._state._codec import Codec
from .._system._forking import ForkAware, forks
from .._system._resuming import run
from .._system._ticker import Ticker
from .._values import Ended
from ..backends._interface import Removed
from ._drivers import BLOCKING, Driver
from ._resources import Resources
from ._steps import Steps
from ._workspaces import Workspaces

log = logging.getLogger("sessionkit")

OnEnd = Callable[[Ended[Any]], object]
_BATCH = 200  # Sessions for one step, so that other callers get their turn.


def checked_on_end(on_end: OnEnd | None) -> OnEnd | None:
    if on_end is not None:
        _arguments.function("on_end", on_end)
        if inspect.iscoroutinefunction(on_end):
            raise TypeError(
                "on_end must be a plain function, not `async def`: it may run where there is no loop."
            )
    return on_end


class Upkeep(ForkAware):
    def __init__(
        self, steps: Steps, codec: Codec, workspaces: Workspaces, on_end: OnEnd | None, ttl: float
    ) -> None:
        self._steps, self._codec, self._on_end = steps, codec, on_end
        self.workspaces = workspaces
        self.resources = Resources(steps.now)
        self.sweeper = Ticker("sweep", self._sweep, min(60, ttl or 60) / 2)
        self.is_dormant = False
        forks.add(self)
        if on_end or workspaces.has_leftovers():
            self.sweeper.start()

    def _after_fork_in_child(self) -> None:
        self.is_dormant = (
            self._on_end is not None
        )  # A child that never uses the store must not end its sessions.

    def wake(self) -> None:
        self.is_dormant = False
        self.sweeper.start()

    def has_belongings(self, uid: str) -> bool:
        """Whether this process has a live object or a workspace for that session."""
        return uid in self.resources.sessions() or self.workspaces.was_made(uid)

    async def close_live_objects(self, io: Driver, removed: Sequence[Removed]) -> None:
        if self.resources.exist():
            await self.resources.close(
                io, self.resources.retire_sessions({each.uid for each in removed})
            )

    async def after_removal(self, io: Driver, removed: Sequence[Removed]) -> None:
        """Close the live objects, tell `on_end`, and only then remove the files that either may need."""
        await self.close_live_objects(io, removed)
        if any(self._on_end or self.workspaces.exists(each.origin, each.uid) for each in removed):
            await io.call(None, self._finish, removed)

    def _finish(self, removed: Sequence[Removed]) -> None:
        for each in removed:
            if self._on_end is not None:
                self._tell(self._on_end, each)
            self.workspaces.remove(each.origin, each.uid)

    def _tell(self, on_end: OnEnd, removed: Removed) -> None:
        owner, session_id = removed.key
        try:
            state = self._codec.decode(removed.state)
        except StateError:
            state = None
        try:
            on_end(
                Ended(
                    session_id=session_id, owner=owner or None, reason=removed.reason, state=state
                )
            )
        except Exception:
            log.exception("on_end failed for session %s", shorten(session_id))

    async def prune(self, io: Driver, owner: str | None) -> int:
        """Remove what has expired, then free all that belongs to sessions which have ended, wherever they did."""
        steps, total, found = self._steps, 0, _BATCH
        await self.resources.close(io, self.resources.retire_idle())
        while found == _BATCH:
            found, removed = await steps.run(io, steps.namespace.prune, owner, _BATCH)
            await self.after_removal(io, removed)
            total += found
        if uids := self.resources.sessions():
            await self.resources.close(
                io, self.resources.retire_stale(uids, await self._stored(io, uids))
            )
        if self.workspaces.may_exist():
            await self._tidy_workspaces(io)
        return total

    async def _stored(self, io: Driver, uids: Sequence[str]) -> dict[str, int]:
        stored: dict[str, int] = {}
        for start in range(0, len(uids), _BATCH):
            batch = uids[start : start + _BATCH]
            stored |= await self._steps.run(
                io, lambda uids, _: self._steps.namespace.stored(uids), batch
            )
        return stored

    async def _tidy_workspaces(self, io: Driver) -> None:
        described = await self._steps.run(io, lambda _: self._steps.namespace.describe())
        # A workspace is made after its session, so one that is listed first and not stored later has ended.
        found = await io.call(None, self.workspaces.survey, described and described[0])
        stored = await self._stored(io, list(found))
        for uid in found.keys() - stored.keys():
            await io.call(None, self.workspaces.remove, found[uid], uid)

    def _sweep(self) -> bool:
        run(self.prune(BLOCKING, None))
        return bool(self._on_end) or self.resources.exist() or self.workspaces.in_use
