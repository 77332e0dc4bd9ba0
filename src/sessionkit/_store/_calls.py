"""A store's calls, written once as coroutines. `SessionStore` runs the same ones with the blocking driver."""

from collections.abc import Callable
from typing import Any, Generic

from .. import _arguments
from .._errors import Reason, SessionNotFound, not_found
from .._values import S, SessionInfo, Snapshot, Stats, Turn, moment
from ..backends._interface import NO_OWNER, WRITER, Claim, Commit, Contents, Key, Summary
from . import _history, _tallies
from ._block import Block
from ._core import Core
from ._drivers import Driver, T
from ._ids import checked_id, new_handle
from ._steps import HUGE


def _described(summary: Summary) -> dict[str, Any]:
    return {
        "session_id": summary.key[1],
        "owner": summary.key[0] or None,
        "created_at": moment(summary.created_at),
        "last_active": moment(summary.last_active),
        "turn_count": summary.turn_count,
    }


def checked_owner(owner: str | None) -> str:
    return NO_OWNER if owner is None else checked_id(owner, "An owner")


class AsyncStore(Generic[S]):
    """`store.aio`: every call of `SessionStore` as a coroutine."""

    def __init__(self, core: Core, scope: str | None, driver: Callable[[], Driver]) -> None:
        self._core, self._steps, self._driver = core, core.steps, driver
        self.config = core.config
        self._namespace = core.steps.namespace
        self._scope = scope  # Whose sessions are counted and listed. None is everybody's.
        self._owner = scope or NO_OWNER

    async def _step(self, step: Callable[..., T], *arguments: Any) -> T:
        with self._driver() as io:
            return await self._steps.run(io, step, *arguments)

    async def _read(self, session_id: str, turns: int, *, whole: bool = False) -> Contents | None:
        return await self._step(
            self._namespace.read, (self._owner, checked_id(session_id)), turns, whole, whole
        )

    async def _write(self, claim: Claim, commit: Commit) -> None:
        """Commit without reading the state, which may be damaged."""
        holds = self._core.holds
        with self._driver() as io:
            hold, _ = await holds.acquire(io, claim, WRITER, self._core.timeout(None))
            if isinstance(outcome := await holds.release(io, hold, commit), Reason):
                raise not_found(claim.key[1], outcome)

    async def record(self, session_id: str, question: str, answer: str) -> tuple[int, int]:
        core, key = self._core, (self._owner, checked_id(session_id))
        turn = _history.turn_entry(
            question, answer, core.config.max_history_chars, self._steps.now()
        )
        if core.upkeep.is_dormant:
            core.upkeep.wake()
        with self._driver() as io:
            count, removed = await self._steps.run(io, self._namespace.append, key, turn)
            if removed:
                await core.upkeep.after_removal(io, removed)
        return count - 1, count

    async def history(self, session_id: str) -> list[Turn]:
        return await self.recent_history(session_id, HUGE)

    async def recent_history(
        self, session_id: str, n: int, *, max_chars: int | None = None
    ) -> list[Turn]:
        found = await self._read(session_id, _history.checked_window(n, max_chars))
        return [] if found is None else _history.as_turns(found.turns, found.next_turn, max_chars)

    async def snapshot(self, session_id: str) -> Snapshot[S] | None:
        if (found := await self._read(session_id, HUGE, whole=True)) is None:
            return None
        state, state_json = self._core.codec.view(found.state)
        return Snapshot(
            **_described(found.summary),
            turns=_history.as_turns(found.turns, found.next_turn),
            changes=_history.as_changes(found.changes),
            counters=_tallies.of_kind(_tallies.COUNTER, found.tallies),
            alerts=_tallies.of_kind(_tallies.ALERT, found.tallies),
            state=state,
            _state_json=state_json,
        )

    async def contains(self, session_id: str) -> bool:
        return await self._read(session_id, 0) is not None

    async def session_count(self) -> int:
        census = await self._step(self._namespace.census, self._scope)
        return census.stored - census.unpruned

    async def list_sessions(self, *, limit: int = 100, offset: int = 0) -> list[SessionInfo]:
        page = (
            min(_arguments.whole_number("limit", limit), HUGE),
            min(_arguments.whole_number("offset", offset), HUGE),
        )
        return [
            SessionInfo(**_described(each))
            for each in await self._step(self._namespace.listing, self._scope, *page)
        ]

    async def create(self, state: S | None = None) -> str:
        codec, handle = self._core.codec, new_handle()
        commit = Commit({}, codec.encode(codec.fresh() if state is None else state))
        await self._write(Claim((self._owner, handle), create=True), commit)
        return handle

    def open(
        self,
        session_id: str,
        *,
        create: bool = True,
        readonly: bool = False,
        timeout: _arguments.Duration | None = None,
    ) -> Block[S]:
        self._steps.check_open()
        key: Key = (self._owner, checked_id(session_id))
        return Block(self._core, key, self._core.timeout(timeout), create=create, readonly=readonly)

    async def delete(self, session_id: str) -> bool:
        try:
            await self._write(Claim((self._owner, checked_id(session_id))), Commit({}, delete=True))
        except SessionNotFound:
            return False
        return True

    async def prune(self) -> int:
        with self._driver() as io:
            return await self._core.upkeep.prune(io, self._scope)

    async def stats(self) -> Stats:
        census = await self._step(self._namespace.census, None)
        return Stats(
            sessions=census.stored - census.unpruned,
            created=census.stored + census.expired + census.evicted + census.deleted,
            expired=census.expired + census.unpruned,
            evicted=census.evicted,
            deleted=census.deleted,
        )

    def for_owner(self, owner: str | None) -> "AsyncStore[S]":
        self._steps.check_open()
        return AsyncStore(self._core, checked_owner(owner), self._driver)

    async def close(self) -> None:
        with self._driver() as io:
            await self._core.close(io)
