"""One tool call from start to end. `inject`, `attach` and `open` all come through here.

A call finds its caller's session, opens a block on it, runs the tool, commits or rolls back by the
result, and publishes the session's status.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NoReturn

from attrs import frozen

from .._engine._drivers import Driver, Scope
from .._engine._head import NO_OWNER, RESULT_INDEX, STATE, Key
from .._engine._locks import working_for
from .._engine._tallies import TOOL_CALLS, TOOL_ERRORS
from .._errors import InvalidSessionId, SessionError, SessionNotFound, StateError, WrongKeys
from .._store._ids import new_handle
from .._store._session import (
    Block,
    BorrowedBlock,
    Session,
    no_session_hooks,
    open_sessions,
    transaction_of,
)
from .._store._shared import Shared
from .._store._transaction import Opening, Transaction
from ._identity._caller import Caller
from ._identity._resolver import Resolver, Target, is_given
from ._identity._sources import by_handle, by_transport
from ._messages import ErrorMaker, answer, session_error_in, unmasked
from ._publisher import Publisher
from ._replay import Called, CallId, Replay
from ._threads import notice_cancellation

Body = Callable[[Any], Awaitable[Any]]  # Given the session, it runs the tool.


@frozen
class Setup:
    """What all the calls of one adapter share."""

    shared: Shared
    resolver: Resolver
    publisher: Publisher | None
    call_id: CallId | None

    def note_ending(self, caller: Caller, key: Key) -> None:
        self.resolver.handles.discard(key[1])
        if self.publisher is not None:
            self.publisher.withdraw(caller, key)


@frozen(kw_only=True)
class Mode:
    """How a call uses its session.

    Attributes:
        new: It gets a session under a new handle, which is removed again if the tool fails.
        is_tool: It runs a tool of the author's, and counts in `tool_calls`.
        is_view: It reads a resource or a prompt, and so creates no session.
        is_attached: It may never ask for its session, so it runs even for a caller who has none.
        may_use_thread: Its tool may run in another thread than the one that holds the session.
    """

    timeout: float
    readonly: bool = False
    new: bool = False
    is_tool: bool = False
    is_view: bool = False
    is_attached: bool = False
    may_use_thread: bool = False


class _RollBack(BaseException):
    """Leaves a block without a commit. It is no `Exception`, so it is not counted as an error."""


class _FailedResult(_RollBack, Exception):
    """The tool returned an error instead of raising one."""


_running: ContextVar["ToolCall | None"] = ContextVar("sessionkit.call", default=None)


def running_call() -> "ToolCall | None":
    """The innermost call that this code runs in. A task can outlive the call that started it."""
    call = _running.get()
    while call is not None and not call.is_running:
        call = call.outer
    return call


class ToolCall(Scope[Any]):
    """A caller's block. `run` puts it around a tool.

    Attributes:
        outer: The call whose tool made this one.
        refusal: Why an attached tool runs without a session. `current_session()` raises it.
    """

    outer: "ToolCall | None" = None
    refusal: SessionError | None = None
    target: Target | None = None
    is_running = False

    _block: Scope[Session[Any]] | None = None
    _transaction: Transaction | None = None  # None if the session is the outer call's.
    _replay: Replay | None = None
    _without_handle: Target | None = None  # The session that the maker of a handle would get.

    def __init__(
        self, setup: Setup, mode: Mode, caller: Caller, given: object, make_error: ErrorMaker
    ) -> None:
        self.setup = setup
        self.mode = mode
        self.make_error = make_error
        self._caller = caller
        self._given = given

    def expect_repeats(self, called: Called) -> None:
        """Say what is called, so that `run` can tell whether it has been committed before."""
        read_id = self.setup.call_id
        if read_id is None or self.mode.readonly or self.mode.new:
            return
        if call_id := read_id(self._caller):
            self._replay = Replay(call_id, called)

    def run(self, body: Body) -> Awaitable[Any]:
        """Run a tool with its session, and commit if its result is no error."""
        return answer(self._run_in_block(body), self.make_error)

    async def _run_in_block(self, body: Body) -> Any:
        replay = self._replay
        with suppress(_RollBack):
            async with self as session:
                own = self._transaction
                if replay and own and await replay.find(own):
                    own.tallies.clear()  # It was counted when it ran.
                    raise _RollBack
                result = await self._run_body(body, session)
                _check_result(result)
                if replay and own:
                    replay.keep(own, result)
        return replay.first_result() if replay and replay.is_repeat else result

    async def _run_body(self, body: Body, session: Session[Any] | None) -> Any:
        uses_thread = session is not None and self.mode.may_use_thread
        held = working_for.set(transaction_of(session).hold if session and uses_thread else None)
        running = _running.set(self)
        self.is_running = True
        try:
            result = await body(session)
            await notice_cancellation()
            return result
        finally:
            self.is_running = False
            _running.reset(running)
            working_for.reset(held)

    async def enter(self, io: Driver) -> Session[Any] | None:
        self.outer = running_call()
        if self.refusal is not None:
            return None
        try:
            self.target = target = await self._find(io)
        except InvalidSessionId as error:
            if not self.mode.is_attached or is_given(self._given):
                raise
            self.refusal = error
            return None
        self._block = self._shared_block(target)
        if self._block is not None:
            return await self._block.enter(io)
        return await self._open(io, target)

    async def _find(self, io: Driver) -> Target:
        resolver, caller = self.setup.resolver, self._caller
        if self.mode.new:
            owner = resolver.owner_of(caller)
            self._without_handle = await resolver.find(io, caller, owner)
            return Target((owner, new_handle()), by_handle)
        outer = self._sharing_call()
        if outer is not None and outer.setup is self.setup and not is_given(self._given):
            # An in-memory client looks like a local user, whoever the outer call is for.
            if outer.refusal is not None:
                raise outer.refusal
            if outer.target and resolver.owner_of(caller) in (NO_OWNER, outer.target.key[0]):
                return outer.target
        target = await resolver.resolve(io, caller, self._given)
        if target.source is by_transport and outer is None and not self.mode.is_view:
            resolver.connections.note_call(target.key[1])
        return target

    def _sharing_call(self) -> "ToolCall | None":
        """The outer call, unless its author chose `inject` and now asks for a block of its own."""
        outer, mode = self.outer, self.mode
        return outer if outer and (mode.is_tool or mode.is_view or outer.mode.is_attached) else None

    def _shared_block(self, target: Target) -> Scope[Session[Any]] | None:
        """A call from within a call on the same session must not wait for it."""
        if self._sharing_call() is None:
            return None
        for session in reversed(open_sessions()):
            transaction = transaction_of(session)
            if transaction.shared is self.setup.shared and transaction.opening.key == target.key:
                needs_lock = transaction.opening.readonly and not self.mode.readonly
                return session.edit(self.mode.timeout) if needs_lock else BorrowedBlock(session)
        return None

    async def _open(self, io: Driver, target: Target) -> Session[Any]:
        mode, resolver = self.mode, self.setup.resolver
        is_handle = target.source is by_handle
        # Some clients connect anew for each call, and their reads must not evict real sessions.
        is_only_looking = mode.is_view or (mode.readonly and target.source is by_transport)
        opening = Opening(
            target.key,
            mode.timeout,
            create=mode.new or not is_handle,
            readonly=mode.readonly,
            blank_if_missing=is_only_looking and not is_handle,
            by_author=mode.is_tool or not mode.new,
            ends_on_failure=mode.new,
            failure_tally=TOOL_ERRORS if mode.is_tool else None,
            parts=(STATE, RESULT_INDEX) if self._replay else (STATE,),
        )
        self._block = Block(self.setup.shared, opening)
        try:
            session = await self._block.enter(io)
        except SessionNotFound as error:
            raise resolver.missing(target, error.reason) from None
        except WrongKeys:
            raise  # A model that is told to end the session would destroy data that is whole.
        except StateError as error:
            raise StateError(f"{error} To end it, call end_{resolver.noun}.") from error
        self._transaction = transaction_of(session)
        if mode.is_tool:
            self._transaction.tallies[TOOL_CALLS] = 1
        return session

    async def exit(self, io: Driver, error: BaseException | None) -> None:
        if self._block is None or self.target is None:
            return
        try:
            await self._block.exit(io, error)
        except SessionNotFound as failure:
            raise self.setup.resolver.missing(self.target, failure.reason) from None
        finally:
            if self._transaction is not None:
                self._report(self._transaction)

    def abandon(self) -> None:
        if self._block is not None:
            self._block.abandon()

    def _report(self, transaction: Transaction) -> None:
        setup, key = self.setup, transaction.opening.key
        if transaction.is_deleted:
            if not self.mode.new:
                setup.note_ending(self._caller, key)
            return
        if self._without_handle is not None:
            setup.resolver.handles.add(key[1], self._without_handle.key)
        if setup.publisher is not None and transaction.is_stored:
            setup.publisher.publish(self._caller, transaction)


class CallerBlock(Scope[Any]):
    """What `open` returns: a call's block around the author's own code."""

    def __init__(self, call: ToolCall, *, unmasks: bool) -> None:
        self._call = call
        self._unmasks = unmasks

    async def enter(self, io: Driver) -> Any:
        try:
            return await self._call.enter(io)
        except SessionError as error:
            self._raise(error)

    async def exit(self, io: Driver, error: BaseException | None) -> None:
        try:
            await self._call.exit(io, error)
        except SessionError as failure:
            self._raise(failure)
        if self._unmasks and (cause := session_error_in(error)):
            self._raise(cause)

    def abandon(self) -> None:
        self._call.abandon()

    def _raise(self, error: SessionError) -> NoReturn:
        raise unmasked(error, self._call.make_error) if self._unmasks else error


@lru_cache(maxsize=256)
def _class_names(kind: type) -> frozenset[str]:
    return frozenset(base.__name__ for base in kind.__mro__)


def _check_result(result: object) -> None:
    """Results are told by class name, since each framework version keeps these somewhere else."""
    names = _class_names(type(result))  # type: ignore[arg-type]
    if "InputRequiredResult" in names or "InputRequiredToolResult" in names:
        raise _RollBack  # The tool runs again from the top once the client has answered.
    if "CallToolResult" in names or "ToolResult" in names:
        flag = "is_error" if hasattr(result, "is_error") else "isError"
        if getattr(result, flag, False):
            raise _FailedResult


def _explain_no_session(error: SessionError) -> SessionError:
    call = running_call()
    if call is None or call.refusal is None:
        return error
    return unmasked(call.refusal, call.make_error)


no_session_hooks.append(_explain_no_session)
