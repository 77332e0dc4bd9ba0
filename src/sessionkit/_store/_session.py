"""A session as an open block sees it, and the block that opens it."""

from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime, timedelta
from operator import attrgetter
from pathlib import Path
from typing import Any, Generic, NoReturn

from .. import _arguments
from .._config import as_timedelta
from .._engine import _tallies
from .._engine._bounds import HUGE, duration, microseconds
from .._engine._drivers import BLOCKING, Awaiting, Driver, Scope, run
from .._engine._head import STORE_TTL
from .._errors import Reason, SessionBusy, SessionError, shorten
from .._files._blobs import AsyncBlobs, Blobs
from .._files._workspaces import file_in
from .._system._files import AnyPath
from .._values import Change, Revision, S, Turn, moment
from . import _history, _undo
from ._ids import checked_title
from ._named_lock import NamedLock
from ._shared import Shared
from ._transaction import Opening, Transaction, title_of

REVERSED_DECORATORS = (
    "Put @sessions.inject below the framework's own decorator, directly above the function."
)

# The sessions that were opened in this context, innermost last. Some may have been closed since.
_opened: ContextVar[tuple["Session[Any]", ...]] = ContextVar("sessionkit.sessions", default=())

# Adapters may know better why no session is open. Each gets the error, and returns one.
no_session_hooks: list[Callable[[SessionError], SessionError]] = []


def stored_ttl(ttl: _arguments.Duration | None) -> int:
    return STORE_TTL if ttl is None else microseconds(as_timedelta("ttl", ttl))


class AsyncSession:
    """`session.aio`: what needs the backend, as coroutines."""

    def __init__(self, transaction: Transaction, driver: Callable[[], Driver]) -> None:
        self._transaction = transaction
        self._driver = driver

    @property
    def blobs(self) -> AsyncBlobs:
        """The calls of `session.blobs` as coroutines."""
        return AsyncBlobs(self._transaction, self._driver)

    async def history(self) -> list[Turn]:
        """All turns, this block's own included, oldest first."""
        return await self.recent_history(HUGE)

    async def recent_history(self, n: int, *, max_chars: int | None = None) -> list[Turn]:
        """The last `n` turns, oldest first, as far back as they fit whole in `max_chars`."""
        with self._driver() as io:
            return await _history.turns_of(self._transaction, io, n, max_chars)

    async def changes(self) -> list[Change]:
        """The change log, this block's own entries included, oldest first."""
        with self._driver() as io:
            return await _history.changes_of(self._transaction, io)

    async def revisions(self) -> list[Revision]:
        """The kept revisions with the current one, newest first."""
        return _undo.revisions_of(self._transaction)

    async def undo(self, steps: int = 1) -> None:
        """Take the state, blobs and documents back by so many revisions."""
        await self.rewind(_undo.ancestor(self._transaction, steps))

    async def rewind(self, number: int) -> None:
        """Go to any kept revision, which is also redo."""
        with self._driver() as io:
            await _undo.rewind(self._transaction, io, number)


class Session(Generic[S]):
    """One session, for the length of a `with` or `async with` block.

    Changes are stored when the block ends cleanly. After that, every use raises `SessionError`.
    """

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction

    def __repr__(self) -> str:
        return f"<Session {shorten(self.id)}>"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> NoReturn:
        raise TypeError(
            f"A Session cannot be an argument that the model fills in. {REVERSED_DECORATORS}"
        )

    @property
    def id(self) -> str:
        """The session's id. It may be a secret, so put `key` in logs instead."""
        return self._transaction.opening.key[1]

    @property
    def owner(self) -> str | None:
        """Whose session this is, or `None`."""
        return self._transaction.opening.key[0] or None

    @property
    def key(self) -> str:
        """32 hex digits for logs and file names. They are stable, and give no owner or id away."""
        return self._transaction.shared.engine.namespace.digest(self._transaction.opening.key)

    @property
    def created_at(self) -> datetime:
        """When the session began, in UTC."""
        return moment(self._transaction.head.created_at)

    @property
    def is_blank(self) -> bool:
        """True until a writing block has committed, or `create` was given a state."""
        return self._transaction.head.is_blank

    @property
    def previous_ending(self) -> Reason | None:
        """While the session is blank: why the last one with this id ended, if that is known."""
        ending = self._transaction.head.previous_ending
        return ending.reason if ending and self.is_blank else None

    @property
    def title(self) -> str | None:
        """A line of up to 200 characters by which people know it. A writing block can assign it."""
        transaction = self._transaction
        if transaction.pending.title is not None:
            return transaction.pending.title or None
        return title_of(transaction.shared.engine.cipher, transaction.record_key, transaction.head)

    @title.setter
    def title(self, value: str | None) -> None:
        self._transaction.check_writable()
        self._transaction.pending.title = checked_title(value)

    @property
    def ttl(self) -> timedelta | None:
        """This session's own idle time, which a writing block can assign.

        `None` means the store's `ttl`, and 0 that it does not expire while idle.
        """
        transaction = self._transaction
        ttl = transaction.head.ttl if transaction.pending.ttl is None else transaction.pending.ttl
        return None if ttl == STORE_TTL else duration(ttl)

    @ttl.setter
    def ttl(self, value: _arguments.Duration | None) -> None:
        self._transaction.check_writable()
        self._transaction.pending.ttl = stored_ttl(value)

    @property
    def state(self) -> S:
        """Change it in place or assign to it. A clean exit stores it."""
        state: S = self._transaction.hand_out_state()
        return state

    @state.setter
    def state(self, value: S) -> None:
        self._transaction.check_writable()
        self._transaction.state = value
        self._transaction.is_handed_out = True

    @property
    def revision(self) -> int:
        """The number of the revision that this block has opened on, or has gone back to."""
        return self._transaction.revision

    def revisions(self) -> list[Revision]:
        """The kept revisions with the current one, newest first."""
        return _undo.revisions_of(self._transaction)

    def undo(self, steps: int = 1) -> None:
        """Take the state, blobs and documents back by so many revisions, and drop live objects.

        The block sees it at once, and it commits with the block. Raises `MissingState` if that
        revision is not kept.
        """
        self.rewind(_undo.ancestor(self._transaction, steps))

    def rewind(self, number: int) -> None:
        """Like `undo`, but to any kept revision, so that it is also redo."""
        run(_undo.rewind(self._transaction, BLOCKING, number))

    def record(self, question: str, answer: str) -> None:
        """Add a turn at a clean exit."""
        self._transaction.check()
        engine = self._transaction.shared.engine
        self._transaction.pending.turns.append(_history.turn_entry(question, answer, engine))

    def history(self) -> list[Turn]:
        """All turns, this block's own included, oldest first."""
        return self.recent_history(HUGE)

    def recent_history(self, n: int, *, max_chars: int | None = None) -> list[Turn]:
        """The last `n` turns, oldest first, as far back as they fit whole in `max_chars`."""
        return run(_history.turns_of(self._transaction, BLOCKING, n, max_chars))

    def record_change(self, tool: str, summary: str | None = None) -> None:
        """Add to the change log at a clean exit. A summary is cut at 4,000 characters."""
        self._transaction.check()
        now = self._transaction.shared.engine.now()
        self._transaction.pending.changes.append(_history.change_entry(tool, summary, now))

    def changes(self) -> list[Change]:
        """The change log, this block's own entries included, oldest first."""
        return run(_history.changes_of(self._transaction, BLOCKING))

    @property
    def aio(self) -> AsyncSession:
        """What needs the backend, as coroutines."""
        return AsyncSession(self._transaction, Awaiting)

    def count(self, /, **amounts: float) -> None:
        """Add to counters. They are kept even if the block fails."""
        self._transaction.add_tallies(_tallies.checked(_tallies.COUNTER, amounts))

    def alert(self, name: str) -> None:
        """Add one to an alert, which a status line shows at once. A failed block keeps it too."""
        amounts = _tallies.checked(_tallies.ALERT, {_arguments.text("name", name): 1})
        self._transaction.add_tallies(amounts)

    @property
    def counters(self) -> dict[str, float]:
        """A copy of the counters, with what this block has added."""
        return self._tallies(_tallies.COUNTER)

    @property
    def alerts(self) -> dict[str, float]:
        """A copy of the alerts, with what this block has added."""
        return self._tallies(_tallies.ALERT)

    def _tallies(self, kind: str) -> dict[str, float]:
        transaction = self._transaction
        transaction.check()
        totals = _tallies.added(transaction.stored_tallies(), transaction.pending.tallies)
        return _tallies.of_kind(kind, totals)

    def clear(self) -> None:
        """Start again with fresh state, and no turns, changes, documents or live objects.

        Blobs, the workspace, counters and alerts stay.
        """
        self._transaction.clear()

    def delete(self) -> None:
        """End the session when the block commits."""
        self._transaction.check_writable()
        self._transaction.is_deleted = True

    def edit(self, timeout: _arguments.Duration | None = None) -> "Block[S]":
        """From a read-only block, open a short writing block on the latest commit."""
        transaction = self._transaction
        transaction.check()
        if not transaction.opening.readonly:
            raise SessionBusy(
                "edit() is for read-only blocks. "
                "This one writes already: change session.state itself."
            )
        patience = transaction.shared.timeout(timeout)
        opening = Opening(transaction.opening.key, patience, create=False, editing=transaction)
        opening.tool = transaction.opening.tool
        opening.with_results = transaction.opening.with_results
        return Block(transaction.shared, opening)

    def lock(self, name: str, *, timeout: _arguments.Duration | None = None) -> Scope[None]:
        """A named lock of this session, across processes. In a writing block it tries once."""
        transaction = self._transaction
        transaction.check()
        title = _arguments.label("name", name)
        patience = transaction.shared.timeout(timeout)
        return NamedLock(transaction, title, patience if transaction.opening.readonly else 0)

    @property
    def blobs(self) -> Blobs:
        """Named files in the backend, which commit and roll back with the block."""
        return Blobs(self._transaction)

    @property
    def workspace(self) -> Path:
        """A private directory on this machine, which goes when the session ends.

        It is made on first use, and never rolled back.
        """
        transaction, shared = self._transaction, self._transaction.shared
        transaction.check()
        run(transaction.make_stored(BLOCKING))
        path = shared.workspaces.make(transaction.head.uid, transaction.record_key)
        transaction.pending.has_content = True
        shared.sweep_soon()
        return path

    def file(self, name: AnyPath) -> Path:
        """A path inside the workspace, with its parents made.

        A name that leads outside raises an error that is both a `SessionError` and a `ValueError`.
        """
        return file_in(self.workspace, name)


transaction_of: Callable[[Session[Any]], Transaction] = attrgetter("_transaction")


def open_sessions() -> tuple[Session[Any], ...]:
    """The sessions that are open in this task or thread, innermost last."""
    return tuple(session for session in _opened.get() if transaction_of(session).is_open)


def current_session() -> Session[Any]:
    """Return the innermost open session of this task or thread, or raise `SessionError`."""
    if sessions := open_sessions():
        return sessions[-1]
    error = SessionError(
        "No session is open here. Call this inside `with store.open(...)`, or in a tool that "
        "sessions.attach() covers. Skipped tools and background tasks need @sessions.inject. "
        + REVERSED_DECORATORS
    )
    for explain in no_session_hooks:
        error = explain(error)
    raise error


class Block(Scope[Session[S]], Generic[S]):
    """Opens a session under `with` or `async with`."""

    transaction: Transaction | None = None

    def __init__(self, shared: Shared, opening: Opening) -> None:
        self._shared = shared
        self._opening = opening

    async def enter(self, io: Driver) -> Session[S]:
        self.transaction = Transaction(self._shared, self._opening)
        telemetry = self._shared.engine.telemetry
        self._tracer = telemetry.tracer()
        if self._tracer is None:
            await self.transaction.open(io)
        else:
            opening = self.transaction.open(io)
            await telemetry.in_span(self._tracer, "open", self._opening.key, opening)
        session: Session[S] = Session(self.transaction)
        _opened.set((*open_sessions(), session) if _opened.get() else (session,))
        return session

    async def exit(self, io: Driver, error: BaseException | None) -> None:
        assert self.transaction is not None
        opened = _opened.get()
        if opened and transaction_of(opened[-1]) is self.transaction:
            _opened.set(opened[:-1])
        if self._tracer is None or error is not None:
            await self.transaction.close(io, error)
        else:
            commit = self.transaction.close(io, None)
            telemetry = self._shared.engine.telemetry
            await telemetry.in_span(self._tracer, "commit", self._opening.key, commit)

    def abandon(self) -> None:
        if self.transaction is not None:
            self.transaction.abandon()


class BorrowedBlock(Scope[Session[S]], Generic[S]):
    """Makes a session that is open already the current one, and leaves it open."""

    def __init__(self, session: Session[S]) -> None:
        self._session = session

    async def enter(self, io: Driver) -> Session[S]:
        self._earlier = _opened.get()
        _opened.set((*self._earlier, self._session))
        return self._session

    async def exit(self, io: Driver, error: BaseException | None) -> None:
        _opened.set(self._earlier)
        transaction = transaction_of(self._session)
        if error is None and not transaction.opening.readonly:
            transaction.check()  # If the lender has left meanwhile, the changes were not stored.
