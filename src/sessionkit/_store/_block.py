"""The life of a block: hold the session, hand it out, then commit or roll back, and let go."""

import logging
from contextvars import ContextVar
from typing import Any, Generic

from .._errors import Reason, SessionError, not_found
from .._values import S
from ..backends._interface import READER, WRITER, Claim, Commit, Key, Tallies
from ._core import Core
from ._drivers import Driver, Scope
from ._holds import Hold
from ._session import REVERSED_DECORATORS, Session

log = logging.getLogger("sessionkit")

_innermost: ContextVar[Session[Any] | None] = ContextVar("sessionkit.session", default=None)


def _nearest_open() -> Session[Any] | None:
    session = _innermost.get()
    while session is not None and not session._is_open:
        session = session._outer
    return session


def current_session() -> Session[Any]:
    """Return the innermost open session of this task or thread, or raise `SessionError`."""
    if (session := _nearest_open()) is None:
        raise SessionError(
            "No session is open here. Call this inside `with store.open(...)`, or in a tool with @sessions.inject. "
            + REVERSED_DECORATORS
        )
    return session


class Block(Scope[Session[S]], Generic[S]):
    """Opens a session under `with` or `async with`."""

    # Set by adapters.
    _failure_tally: str | None = None  # Counted if an Exception keeps the block from committing.
    _ends_on_failure = False

    def __init__(
        self,
        core: Core,
        key: Key,
        timeout: float,
        *,
        create: bool,
        readonly: bool = False,
        editing: Session[S] | None = None,
    ) -> None:
        self._core, self._key, self._timeout = core, key, timeout
        self._create, self._readonly, self._editing = create, readonly, editing
        self._is_entered = False
        self._hold: Hold
        self._session: Session[S]

    async def _enter(self, io: Driver) -> Session[S]:
        core, editing = self._core, self._editing
        if self._is_entered:
            raise SessionError("This block is open already. Call open() again for each `with`.")
        if editing is not None:
            editing._check()
        if core.upkeep.is_dormant:
            core.upkeep.wake()
        claim = Claim(self._key, self._create, True, None if editing is None else editing._opened.uid)
        self._is_entered = True
        try:
            self._hold, opened = await core.holds.acquire(
                io, claim, READER if self._readonly else WRITER, self._timeout
            )
            try:
                session = self._session = Session(core, self._key, opened, self._readonly)
            except BaseException:
                await self._roll_back(io, Commit({}))
                raise
        except BaseException:
            self._is_entered = False
            raise
        session._outer = _nearest_open()
        _innermost.set(session)
        return session

    async def _exit(self, io: Driver, error: BaseException | None) -> None:
        session = self._session
        session._is_open = False
        if _innermost.get() is session:
            _innermost.set(session._outer)
        try:
            await (self._commit(io) if error is None else self._fail(io, error))
        finally:
            self._is_entered = False
            if session._used or session._discarded:
                resources = self._core.upkeep.resources
                await resources.close(io, session._discarded + resources.leave(session._used, session._opened.uid))

    async def _commit(self, io: Driver) -> None:
        session = self._session
        try:
            commit = session._commit()
        except BaseException as error:
            await self._fail(io, error)
            raise
        outcome = await self._core.holds.release(io, self._hold, commit)
        if isinstance(outcome, Reason):
            # Only a read-only block can lose its session without harm, and only if it has nothing to add.
            if not self._readonly or commit.turns or commit.changes:
                raise not_found(session.id, outcome)
        elif outcome:
            session._opened.tallies = outcome
        if self._editing is not None:
            self._editing._catch_up(session, commit.state or session._opened.state)

    async def _fail(self, io: Driver, error: BaseException) -> None:
        session = self._session
        if self._failure_tally and isinstance(error, Exception):
            session._tallies[self._failure_tally] = session._tallies.get(self._failure_tally, 0) + 1
        if session._clears != session._opened.clears:
            self._core.upkeep.resources.undo_clear(session._opened.uid, session._opened.clears)
        session._is_deleted = self._ends_on_failure
        if totals := await self._roll_back(io, Commit(session._tallies, delete=self._ends_on_failure)):
            session._opened.tallies = totals

    async def _roll_back(self, io: Driver, commit: Commit) -> Tallies | None:
        """Let go without hiding the exception that is under way."""
        try:
            outcome = await self._core.holds.release(io, self._hold, commit)
        except SessionError as error:
            log.info("Releasing a session after a failed block did not succeed: %s", error)
            return None
        return None if isinstance(outcome, Reason) else outcome
