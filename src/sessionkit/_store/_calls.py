"""A store's calls, written once as coroutines. `SessionStore` runs them without a loop."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Generic, Protocol

from .. import _arguments
from .._config import SessionConfig
from .._engine import _rules, _tallies
from .._engine._bounds import HUGE
from .._engine._drivers import BLOCKING, Driver, run
from .._engine._head import BYTES, NO_OWNER, SESSIONS, STATE, Head, owner_tag, record_key
from .._engine._reads import TOTALS, Contents
from .._errors import BackendError, Reason, SessionNotFound, StateError
from .._system._files import AnyPath
from .._values import Ended, S, SessionInfo, Snapshot, Stats, Turn, Usage, moment
from . import _history
from ._endings import ended
from ._ids import checked_id, checked_title, new_handle
from ._session import Block, stored_ttl
from ._shared import Shared
from ._transaction import loading, saving, title_of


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
        engine = self._engine
        if not (engine.namespace.has_config or engine.is_closed):
            with suppress(BackendError):  # Until the backend answers, what is known stands.
                run(engine.namespace.look(BLOCKING, engine.database))
        return self._shared.config

    async def record(self, session_id: str, question: str, answer: str) -> tuple[int, int]:
        """Add a turn, creating the session. Return `(count - 1, count)` of the turns kept."""
        key = (self._owner, checked_id(session_id))
        if type(question) is not str or type(answer) is not str:
            question = _arguments.text("question", question)
            answer = _arguments.text("answer", answer)
        with self._driver() as io:
            draft = await self._engine.update(
                io, record_key(key), _rules.record, key, question, answer
            )
        count = draft.head.next_turn - draft.head.first_turn
        return count - 1, count

    async def create(
        self,
        state: S | None = None,
        *,
        ttl: _arguments.Duration | None = None,
        title: str | None = None,
    ) -> str:
        """Start a session under a new handle, with its own idle time if `ttl` is given."""
        commit = _rules.Commit(ttl=stored_ttl(ttl), title=checked_title(title))
        commit.fills = commit.has_content = state is not None
        codec, key = self._shared.codec, (self._owner, new_handle())
        with self._driver() as io:
            await self._engine.prepare(io)  # The codec needs the bounds.
            initial = codec.fresh() if state is None else state
            if stored := await saving(io, lambda brief: codec.encode(initial, brief=brief)):
                commit.parts = {STATE: stored}
            await self._engine.update(io, record_key(key), _rules.create, key, commit)
        self._engine.telemetry.stored(commit.parts)
        return key[1]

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
        key = (self._owner, checked_id(session_id))
        with self._driver() as io:
            try:
                await self._engine.delete(io, key, self._shared.lock_timeout)
            except SessionNotFound:
                return False
        return True

    def _key(self, session_id: str) -> str:
        return record_key((self._owner, checked_id(session_id)))

    async def _read(self, key: str, turns: int = 0, *, whole: bool = False) -> Contents | None:
        with self._driver() as io:
            reads = await self._engine.reading(io)
            return await reads.contents(io, key, turns, changes=whole, state=whole)

    def _described(self, key: str, head: Head) -> dict[str, Any]:
        """The fields of a `SessionInfo`."""
        owner, session_id = head.key
        title = None
        with suppress(StateError):  # A store without the keys can still list.
            title = title_of(self._engine.cipher, key, head)
        return {
            "session_id": session_id,
            "owner": owner or None,
            "created_at": moment(head.created_at),
            "last_active": moment(head.last_active),
            "turn_count": head.next_turn - head.first_turn,
            "title": title,
            "size": head.size,
        }

    async def history(self, session_id: str) -> list[Turn]:
        """All turns, oldest first; none for an unknown session."""
        return await self.recent_history(session_id, HUGE)

    async def recent_history(
        self, session_id: str, n: int, *, max_chars: int | None = None
    ) -> list[Turn]:
        """The last `n` turns, oldest first, as far back as they fit whole in `max_chars`."""
        n, room = _history.checked_window(n, max_chars)
        found = await self._read(self._key(session_id), n)
        return [] if found is None else _history.as_turns(found.turns, found.head.next_turn, room)

    async def snapshot(self, session_id: str) -> Snapshot[S] | None:
        """A copy of the last commit, or `None`. Raises `StateError` if it cannot be read."""
        key = self._key(session_id)
        if (found := await self._read(key, HUGE, whole=True)) is None:
            return None
        with self._driver() as io:
            state, state_json = await loading(io, self._shared.codec.view, found.state)
        return Snapshot(
            **self._described(key, found.head),
            turns=_history.as_turns(found.turns, found.head.next_turn),
            changes=_history.as_changes(found.changes),
            counters=_tallies.of_kind(_tallies.COUNTER, found.tallies),
            alerts=_tallies.of_kind(_tallies.ALERT, found.tallies),
            state=state,
            _state_json=state_json,
        )

    async def contains(self, session_id: str) -> bool:
        """Whether the session exists and has not expired."""
        return await self._read(self._key(session_id)) is not None

    async def session_count(self) -> int:
        """How many sessions are live. The bare store counts every owner's."""
        with self._driver() as io:
            reads = await self._engine.reading(io)
            return await reads.count(io, self._tag)

    async def list_sessions(self, *, limit: int = 100, offset: int = 0) -> list[SessionInfo]:
        """A page of sessions, most recently active first. The bare store lists every owner's."""
        limit = _arguments.whole_number("limit", limit)
        offset = _arguments.whole_number("offset", offset)
        with self._driver() as io:
            reads = await self._engine.reading(io)
            listed = await reads.listing(io, self._tag, offset + limit if limit else 0)
        return [SessionInfo(**self._described(key, head)) for key, head in listed[offset:]]

    async def iter_sessions(self) -> AsyncIterator[SessionInfo]:
        """Every session, read a page at a time. One that exists throughout comes exactly once."""
        with self._driver() as io:
            reads = await self._engine.reading(io)
            async for page in reads.records(io, self._tag):
                live = await reads.live(io, page)
                await io.pause()  # The caller may never come back for a cancellation.
                for key, head in live:
                    yield SessionInfo(**self._described(key, head))

    async def prune(self) -> int:
        """Remove the expired sessions, and return how many. Also frees what they left behind."""
        with self._driver() as io:
            return await self._shared.endings.prune(io, self._tag)

    async def fork(self, session_id: str, *, revision: int | None = None) -> str:
        """Start a session with a copy of this one, or of one `revision`. Return its handle."""
        from ._operations._fork import fork

        with self._driver() as io:
            return await fork(self._shared, io, (self._owner, checked_id(session_id)), revision)

    async def export(self, path: AnyPath) -> int:
        """Write the sessions to a private zip file, and return how many."""
        from ._operations._export import export
        from ._operations._long_work import off_the_loop, unwatched

        work = partial(export, self._shared, self._scope, path, unwatched)
        with self._driver() as io:
            return await off_the_loop(io, work)

    async def restore(self, path: AnyPath, *, overwrite: bool = False) -> int:
        """Store the sessions of an export, and return how many were stored."""
        from ._operations._long_work import off_the_loop, unwatched
        from ._operations._restore import restore

        work = partial(restore, self._shared, self._scope, path, overwrite, unwatched)
        with self._driver() as io:
            return (await off_the_loop(io, work))["stored"]

    async def rekey(self) -> int:
        """Rewrite what is plain or under an older key, and return how many sessions had any."""
        from ._operations._long_work import off_the_loop, unwatched
        from ._operations._rekey import rekey

        with self._driver() as io:
            return await off_the_loop(io, partial(rekey, self._shared, self._scope, unwatched))

    async def erase(self) -> int:
        """On an owner's view: remove all that is theirs, and return how many sessions they had."""
        from ._operations._erase import erase

        with self._driver() as io:
            return await erase(self._shared, io, self._owner)

    async def stats(self) -> Stats:
        """Totals for the whole namespace, on an owner's view too."""
        with self._driver() as io:
            reads = await self._engine.reading(io)
            totals = await reads.totals(io, None, [SESSIONS, *TOTALS])
            live = min(await reads.count(io, None), totals[SESSIONS])
        return Stats(
            sessions=live,
            created=sum(totals.values()),
            expired=totals[Reason.EXPIRED] + totals[SESSIONS] - live,
            evicted=totals[Reason.EVICTED],
            deleted=totals[Reason.DELETED],
        )

    async def usage(self) -> Usage:
        """The stored sessions and their bytes: on a view its owner's, and else everybody's."""
        with self._driver() as io:
            reads = await self._engine.reading(io)
            totals = await reads.totals(io, self._tag, [SESSIONS, BYTES])
        return Usage(sessions=totals[SESSIONS], bytes=totals[BYTES])

    async def ending(self, session_id: str) -> Ended[S] | None:
        """When and why a session ended, without its state. `None` if that is not remembered."""
        with self._driver() as io:
            reads = await self._engine.reading(io)
            found = await reads.ending(io, self._key(session_id))
        if found is None or found.reason is Reason.UNKNOWN:
            return None
        return ended((self._owner, session_id), found)

    def for_owner(self, owner: str | None) -> "AsyncStore[S]":
        """The same calls over one owner's sessions. With `None`, over those that have no owner."""
        return self._twin.for_owner(owner).aio

    async def close(self) -> None:
        """Close the store. On an owner's view it does nothing."""
        if self._scope is None:
            with self._driver() as io:
                await self._shared.close(io)
