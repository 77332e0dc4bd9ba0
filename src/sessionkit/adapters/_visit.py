"""A caller's block: find their session, open it, and afterwards publish its status."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NoReturn

from .._errors import BackendError, SessionError, SessionNotFound, StateError
from .._store._block import Block
from .._store._drivers import Driver, Scope
from .._store._ids import new_handle
from .._store._session import Session
from .._store._tallies import TOOL_CALLS, TOOL_ERRORS
from .._values import S
from ._caller import Caller
from ._resolver import Target

if TYPE_CHECKING:
    from ._base import BaseAdapter

log = logging.getLogger("sessionkit")


def session_error_in(error: BaseException | None) -> SessionError | None:
    """The error itself, or the first in a task group's, if that holds no other kind."""
    while isinstance(error, ExceptionGroup) and error.split(SessionError)[1] is None:
        error = error.exceptions[0]
    return error if isinstance(error, SessionError) else None


def explain(error: SessionError) -> str:
    """Return what the model may be told. Paths and addresses go to the log instead."""
    if not isinstance(error, BackendError):
        return str(error)
    log.error("%s", error)
    return "The session storage is unavailable. Try again in a moment, and check whether this call took effect."


def _as_both(error: SessionError, unmasked: Exception) -> Exception:
    """The framework lets its own kind through, and the author can still catch ours."""
    kind: type[Exception] = type(type(error).__name__, (type(unmasked), type(error)), {})
    both = kind.__new__(kind)
    both.args, both.__dict__ = unmasked.args, vars(error) | vars(unmasked)
    return both


class Visit(Scope[Session[S]], Generic[S]):
    def __init__(
        self,
        adapter: "BaseAdapter[S]",
        caller: Caller,
        given: object,
        timeout: float,
        *,
        readonly: bool = False,
        new: bool = False,
        counts: bool = False,
        unmask: Callable[[str], Exception] | None = None,
    ) -> None:
        self._adapter, self._resolver, self._caller, self._given = (
            adapter,
            adapter._resolver,
            caller,
            given,
        )
        self._timeout, self._readonly, self._new, self._counts, self._unmask = (
            timeout,
            readonly,
            new,
            counts,
            unmask,
        )
        self._maker: Target | None = None
        self.block: Block[S]

    async def _enter(self, io: Driver) -> Session[S]:
        try:
            session = await self._open(io)
        except SessionError as error:
            self._raise(error)
        if self._counts:
            session._tallies[TOOL_CALLS], self.block._failure_tally = 1, TOOL_ERRORS
        return session

    async def _open(self, io: Driver) -> Session[S]:
        resolver = self._resolver
        if self._new:
            owner = resolver.owner_of(self._caller)
            self._maker = await resolver.find(io, self._caller, owner)
            target = Target((owner, new_handle()), create=True)
        else:
            target = await resolver.resolve(io, self._caller, self._given)
        block: Block[S] = Block(
            self._adapter._core,
            target.key,
            self._timeout,
            create=target.create,
            readonly=self._readonly,
        )
        self.block, self._target, block._ends_on_failure = block, target, self._new
        try:
            return await block._enter(io)
        except SessionNotFound as error:
            raise resolver.missing(target, error.reason) from None
        except StateError as error:
            raise StateError(f"{error} To end it, call end_{resolver.noun}.") from error

    async def _exit(self, io: Driver, error: BaseException | None) -> None:
        try:
            await self.block._exit(io, error)
        except SessionNotFound as failure:
            self._raise(self._resolver.missing(self._target, failure.reason))
        except SessionError as failure:
            self._raise(failure)
        finally:
            self._report(self.block._session)
        if self._unmask and (cause := session_error_in(error)):
            self._raise(cause)

    def _report(self, session: Session[Any]) -> None:
        if session._is_deleted and self._new:
            return
        if self._maker is not None:
            self._resolver.makers.add(session.id, self._maker.key)
        self._adapter._after_call(
            self._caller, session._key, None if session._is_deleted else session._opened
        )

    def _raise(self, error: SessionError) -> NoReturn:
        if self._unmask is None or getattr(error, "_is_unmasked", False):
            raise error
        both = _as_both(error, self._unmask(explain(error)))
        vars(both)["_is_unmasked"] = True
        raise both from error
