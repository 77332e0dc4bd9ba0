"""A store's calls, written once as coroutines. `SessionStore` runs them without a loop."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Generic, Protocol

from .. import _arguments
from .._config import SessionConfig
from .._engine import _tallies
from .._engine._cleanup import Removed
from .._engine._drivers import BLOCKING, Driver, run
from .._engine._head import NO_OWNER, STATE, Head, Key, owner_tag, record_key
from .._engine._reads import Contents, Reads
from .._engine._rules import HUGE
from .._engine._steps import Step
from .._engine._writes import Commit
from .._errors import BackendError, SessionNotFound
from .._system._files import AnyPath
from .._values import S, SessionInfo, Snapshot, Stats, Turn, moment
from . import _history
from ._ids import checked_id, new_handle
from ._operations._copies import fork
from ._operations._erase import erase
from ._operations._export import export
from ._operations._long_work import off_the_loop, unwatched
from ._operations._rekey import rekey
from ._operations._restore import restore
from ._session import Block, stored_ttl
from ._shared import Shared
from ._state_work import loading, saving


def described(head: Head) -> dict[str, Any]:
    """The fields of a `SessionInfo`."""
    owner, session_id = head.key
    return {
        "session_id": session_id,
        "owner": owner or None,
        "created_at": moment(head.created_at),
        "last_active": moment(head.last_active),
        "turn_count": head.next_turn - head.first_turn,
    }


async def end_session(shared: Shared, io: Driver, key: Key) -> None:
    """Delete a session once no writing block has it, or raise `SessionNotFound`."""
    removed: list[Removed] = []
    try:
        await shared.engine.delete(io, key, shared.lock_timeout, removed)
    finally:
        await shared.endings.announce(io, removed)


class BlockingTwin(Protocol[S]):
    """The calls that are the same in both modes, and that a subclass of the store may override."""

    aio: "AsyncStore[S]"

    @property
    def open(self) -> Callable[..., Block[S]]: ...

    def for_owner(self, owner: str | None) -> "BlockingTwin[S]": ...


class AsyncStore(Generic[S]):
    """`store.aio`: every call of `SessionStore` as a coroutine, which never stalls the loop."""

    def __init__(
        self, shared: Shared, scope: str | None, driver: Callable[[], Driver], twin: BlockingTwin[S]
    ) -> None:
        self._shared = shared
        self._engine = shared.engine
        self._driver = driver
        self._twin = twin
        self._scope = scope
        self._owner = scope or NO_OWNER
        # Whose sessions are counted and listed. None is everybody's.
        self._tag = None if scope is None else owner_tag(scope)

    @property
    def config(self) -> SessionConfig:
        """The bounds that apply."""
        if not (self._engine.namespace.is_config_final or self._engine.is_closed):
            with suppress(BackendError):  # Until the backend answers, the defaults stand.
                run(self._engine.for_reading(BLOCKING))
        return self._shared.config

    async def record(self, session_id: str, question: str, answer: str) -> tuple[int, int]:
        """Add a turn, creating the session. Return `(count - 1, count)` of the turns kept."""
        key = (self._owner, checked_id(session_id))
        removed: list[Removed] = []
        with self._driver() as io:
            if not self._shared.has_written:
                await self._shared.begin_writing(io)
            turn = _history.turn_entry(question, answer, self._engine)
            try:
                draft = await self._engine.add(io, key, Commit({}, {}, (turn,)), removed)
            finally:
                if removed:
                    await self._shared.endings.announce(io, removed)
        count = draft.head.next_turn - draft.head.first_turn
        return count - 1, count

    async def create(
        self, state: S | None = None, *, ttl: _arguments.Duration | None = None
    ) -> str:
        """Start a session under a new handle, with its own idle time if `ttl` is given."""
        commit = Commit(fills=state is not None, ttl=stored_ttl(ttl))
        codec, handle = self._shared.codec, new_handle()
        removed: list[Removed] = []
        with self._driver() as io:
            if not self._shared.has_written:
                await self._shared.begin_writing(io)
            initial = codec.fresh() if state is None else state
            if stored := await saving(io, lambda brief: codec.encode(initial, brief=brief)):
                commit.parts = {STATE: stored}
            try:
                await self._engine.add(io, (self._owner, handle), commit, removed)
            finally:
                await self._shared.endings.announce(io, removed)
        return handle

    def open(
        self,
        session_id: str,
        *,
        create: bool = True,
        readonly: bool = False,
        timeout: _arguments.Duration | None = None,
    ) -> Block[S]:
        """The same as the store's own `open`: use it under `async with`."""
        return self._twin.open(session_id, create=create, readonly=readonly, timeout=timeout)

    async def delete(self, session_id: str) -> bool:
        """End a session once no writing block has it. Return whether it existed."""
        with self._driver() as io:
            try:
                await end_session(self._shared, io, (self._owner, checked_id(session_id)))
            except SessionNotFound:
                return False
        return True

    async def _read(
        self, step: Callable[..., Step[Contents | None]], session_id: str, *arguments: int
    ) -> Contents | None:
        key = record_key((self._owner, checked_id(session_id)))
        with self._driver() as io:
            return await self._engine.read(io, step, key, *arguments)

    async def history(self, session_id: str) -> list[Turn]:
        """All turns, oldest first; none for an unknown session."""
        return await self.recent_history(session_id, HUGE)

    async def recent_history(
        self, session_id: str, n: int, *, max_chars: int | None = None
    ) -> list[Turn]:
        """The last `n` turns, oldest first, as far back as they fit whole in `max_chars`."""
        n, room = _history.checked_window(n, max_chars)
        found = await self._read(Reads.contents, session_id, n)
        return [] if found is None else _history.as_turns(found.turns, found.head.next_turn, room)

    async def snapshot(self, session_id: str) -> Snapshot[S] | None:
        """A copy of the last commit, or `None`. Raises `StateError` if it cannot be read."""
        if (found := await self._read(Reads.whole, session_id)) is None:
            return None
        with self._driver() as io:
            state, state_json = await loading(io, self._shared.codec.view, found.state)
        return Snapshot(
            **described(found.head),
            turns=_history.as_turns(found.turns, found.head.next_turn),
            changes=_history.as_changes(found.changes),
            counters=_tallies.of_kind(_tallies.COUNTER, found.tallies),
            alerts=_tallies.of_kind(_tallies.ALERT, found.tallies),
            state=state,
            _state_json=state_json,
        )

    async def contains(self, session_id: str) -> bool:
        """Whether the session exists and has not expired."""
        return await self._read(Reads.contents, session_id) is not None

    async def session_count(self) -> int:
        """How many sessions are live. The bare store counts every owner's."""
        with self._driver() as io:
            queries = await self._engine.for_reading(io)
            return (await queries.census(io, self._tag)).live or 0

    async def list_sessions(self, *, limit: int = 100, offset: int = 0) -> list[SessionInfo]:
        """A page of sessions, most recently active first. The bare store lists every owner's."""
        limit = _arguments.whole_number("limit", limit)
        offset = _arguments.whole_number("offset", offset)
        with self._driver() as io:
            queries = await self._engine.for_reading(io)
            heads = await queries.listing(io, self._tag, offset + limit if limit else 0)
        return [SessionInfo(**described(head)) for head in heads[offset:]]

    async def iter_sessions(self) -> AsyncIterator[SessionInfo]:
        """Every session, read a page at a time. One that exists throughout comes exactly once."""
        with self._driver() as io:
            queries = await self._engine.for_reading(io)
            async for page in queries.records(io, self._tag):
                live = await queries.live(io, page)
                await io.pause()  # The caller may never come back for a cancellation.
                for _, head in live:
                    yield SessionInfo(**described(head))

    async def prune(self) -> int:
        """Remove the expired sessions, and return how many. Also frees what they left behind."""
        with self._driver() as io:
            return await self._shared.endings.prune(io, self._tag)

    async def fork(self, session_id: str) -> str:
        """Start a session with a copy of this one's last commit, and return its handle."""
        with self._driver() as io:
            return await fork(self._shared, io, (self._owner, checked_id(session_id)))

    async def export(self, path: AnyPath) -> int:
        """Write the sessions to a private zip file, and return how many."""
        work = partial(export, self._shared, self._scope, path, unwatched)
        with self._driver() as io:
            return await off_the_loop(io, work)

    async def restore(self, path: AnyPath, *, overwrite: bool = False) -> int:
        """Store the sessions of an export, and return how many were stored."""
        work = partial(restore, self._shared, self._scope, path, overwrite, unwatched)
        with self._driver() as io:
            return await off_the_loop(io, work)

    async def rekey(self) -> int:
        """Rewrite what is plain or under an older key, and return how many sessions had any."""
        with self._driver() as io:
            return await off_the_loop(io, partial(rekey, self._shared, self._scope, unwatched))

    async def erase(self) -> int:
        """On an owner's view: remove all that is theirs, and return how many sessions they had."""
        with self._driver() as io:
            return await erase(self._shared, io, self._owner)

    async def stats(self) -> Stats:
        """Totals for the whole namespace, on an owner's view too."""
        with self._driver() as io:
            queries = await self._engine.for_reading(io)
            census = await queries.census(io, None)
        live = census.live or 0
        return Stats(
            sessions=live,
            created=census.stored + census.expired + census.evicted + census.deleted,
            expired=census.expired + max(census.stored - live, 0),
            evicted=census.evicted,
            deleted=census.deleted,
        )

    def for_owner(self, owner: str | None) -> "AsyncStore[S]":
        """The same calls over one owner's sessions. With `None`, over those that have no owner."""
        return self._twin.for_owner(owner).aio

    async def close(self) -> None:
        """Close the whole store, also when called on an owner's view."""
        with self._driver() as io:
            await self._shared.close(io)
