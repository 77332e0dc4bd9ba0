"""An open session's turns and changes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._values import Change, Turn
from ..backends._interface import Entry
from . import _history
from ._drivers import Driver
from ._steps import HUGE

if TYPE_CHECKING:
    from ._session import Session


class SessionReads:
    """What is stored and what the block has added, trimmed as the commit will trim it."""

    def __init__(self, session: "Session[Any]", driver: Callable[[], Driver]) -> None:
        self._session, self._driver = session, driver

    async def history(self) -> list[Turn]:
        return await self.recent_history(HUGE)

    async def recent_history(self, n: int, *, max_chars: int | None = None) -> list[Turn]:
        own, config = self._session._turns, self._session._core.config
        n = min(_history.checked_window(n, max_chars), config.max_turns_per_session or HUGE)
        stored, _, next_number = await self._stored(max(n - len(own), 0), changes=False)
        room = min(HUGE if max_chars is None else max_chars, config.max_history_chars or HUGE)
        return _history.as_turns((stored + own)[-n:] if n else [], next_number + len(own), room)

    async def changes(self) -> list[Change]:
        _, stored, _ = await self._stored(0, changes=True)
        return _history.as_changes(
            (stored + self._session._changes)[-self._session._core.config.max_changes :]
        )

    async def _stored(self, turns: int, *, changes: bool) -> tuple[list[Entry], list[Entry], int]:
        session = self._session
        session._check()
        steps = session._core.steps
        with self._driver() as io:
            found = await steps.run(io, steps.namespace.read, session._key, turns, changes, False)
        if found is None or found.uid != session._opened.uid:
            return [], [], 0
        if session._clears != session._opened.clears:
            return [], [], found.next_turn
        return found.turns, found.changes, found.next_turn
