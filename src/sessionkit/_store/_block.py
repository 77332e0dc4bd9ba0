"""The life of a block: hold the session, hand it out, then commit or roll back, and let go."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic

from .._errors import Reason, SessionError, not_found
from .._values import S
from ..backends._interface import READER, WRITER, Claim, Commit, Key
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


@contextmanager
def _keeping_the_first_error() -> Iterator[None]:
    try:
        yield
    except SessionError as error:
        log.info("Releasing a session after a failed block did not succeed: %s", error)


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
        claim = Claim(
            self._key, self._create, True, None if editing is None else editing._opened.uid
        )
        self._is_entered = True
        try:
            self._hold, opened = await core.holds.acquire(
                io, claim, READER if self._readonly else WRITER, self._timeout
            )
            try:
                session = self._session = Session(core, self._key, opened, self._readonly)
            except BaseException:
                with _keeping_the_first_error():
                    await core.holds.release(io, self._hold)
                raise
        except BaseException:
            self._is_entered = False
            raise
        session._outer = _nearest_open()
        _innermost.set(session)
        return session

    async def _exit(self, io: Driver, error: BaseException | None) -> None:
        session, resources = self._session, self._core.upkeep.resources
        session._is_open = False
        if _innermost.get() is session:
            _innermost.set(session._outer)
        if session._used:
            session._discarded += resources.leave(session._used, session._opened.uid)
        try:
            if session._is_deleted:  # Their closers may need the workspace.
                await resources.close(io, session._discarded)
            await (self._commit(io) if error is None else self._fail(io, error))
        finally:
            self._is_entered = False
            if session._discarded:
                await resources.close(io, session._discarded)

    async def _commit(self, io: Driver) -> None:
        session = self._session
        try:
            commit = session._commit()
        except BaseException as error:
            await self._fail(io, error)
            raise
        # Only a read-only block can lose its session without harm, and only if it has nothing to add.
        if (ending := await self._release(io, commit)) and (
            not self._readonly or commit.turns or commit.changes
        ):
            raise not_found(session.id, ending)
        if self._editing is not None:
            self._editing._catch_up(session, commit.state or session._opened.state)

    async def _fail(self, io: Driver, error: BaseException) -> None:
        session = self._session
        if self._failure_tally and isinstance(error, Exception):
            session._tallies[self._failure_tally] = session._tallies.get(self._failure_tally, 0) + 1
        if (
            session._clears != session._opened.clears
        ):  # What was built since belongs to a state that is gone.
            session._discarded += self._core.upkeep.resources.retire_sessions([session._opened.uid])
        session._is_deleted = self._ends_on_failure
        with _keeping_the_first_error():
            await self._release(io, Commit(session._tallies, delete=self._ends_on_failure))

    async def _release(self, io: Driver, commit: Commit) -> Reason | None:
        """Let go, and note what the backend tells. Return why the session was gone, if it was."""
        outcome = await self._core.holds.release(io, self._hold, commit)
        if isinstance(outcome, Reason):
            self._session._is_deleted = True
            return outcome
        if outcome:
            self._session._opened.tallies = (self._editing or self._session)._opened.tallies = (
                outcome
            )
        return None
