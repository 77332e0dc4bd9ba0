"""One call from start to end: the `Call`, its caller's block, and the wrapper that `inject` makes.

A framework puts code of its own and the author's around a tool, so a call has several layers: above
all middleware, below it, and around the function. Each layer goes through `Call.run`, and names the
layers that it expects within it. One that nobody expects is the outermost of a new call.

Every layer notes a failure, since the code around it may hide that or retry. Only the outermost
commits, so whatever fails within it has changed nothing.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from inspect import isawaitable, iscoroutinefunction
from typing import Any, Generic, NamedTuple

from anyio.lowlevel import checkpoint_if_cancelled
from attrs import define, frozen

from .._errors import NoRoom, SessionError, SessionNotFound, StateError
from .._store import _for_adapters as blocks
from .._store._for_adapters import NO_OWNER, Awaiting, Driver, Scope, StoreAccess
from .._store._session import BorrowedBlock, Session, no_session_hooks
from .._store._transaction import Opening
from .._values import S
from ._identity._caller import Caller, Identifier
from ._identity._resolver import Resolver, Target, if_given
from ._identity._sources import by_handle, by_transport
from ._messages import ErrorMaker, session_error_behind, unmasked
from ._publisher import Publisher
from ._replay import Replay, ResultFormat
from ._signature import ADDED_CONTEXT, ToolSignature
from ._threads import in_thread

log = logging.getLogger("sessionkit")

_MARK = "sessionkit_mode"
_HALF_DONE = (
    "Nothing was saved: an inner call or block changed this session, and then failed or had not "
    "finished. The tool must wait for it, and let its error through."
)
_EDITS_STAY = "Before it failed, this call had saved changes, and those stay."

# The calls that this code runs in, innermost first. A task can outlive the one that started it.
calls: ContextVar[tuple["Call", ...]] = ContextVar("sessionkit.calls", default=())
_watchers: ContextVar[tuple[list[Any], ...]] = ContextVar("sessionkit.watchers", default=())


@frozen
class Setup:
    """What all the calls of one adapter share. `caller_of` and `request_of` take a context."""

    store: StoreAccess
    resolver: Resolver
    publisher: Publisher | None
    call_id: Identifier | None
    caller_of: Callable[[Any], Caller]
    request_of: Callable[[Any], object]
    make_error: ErrorMaker


@define(eq=False)
class Mode:
    """How a call uses its session.

    Attributes:
        setup: That of the adapter whose session it is.
        tool: The name of the author's tool. Such a call is counted, and can be a repeat.
        role: What the tool does with sessions, if errors may name it: "create", "end" and so on.
        new: It gets a session under a new handle, which is removed again if the tool fails.
        creates: Whether a source other than handles may start the session.
        is_view: It reads a resource or a prompt, and so stores no session.
        refusal: Why the tool never gets a session.
        tolerated: The kind of refusal despite which the tool runs.
    """

    setup: Setup
    timeout: float
    tool: str | None = None
    role: str | None = None
    readonly: bool = False
    new: bool = False
    creates: bool = True
    is_view: bool = False
    refusal: SessionError | None = None
    tolerated: type[SessionError] | tuple[()] = ()


class Registration(NamedTuple):
    """What a server has made of a function, by a decorator that may have run after ours."""

    name: str
    function: object = None
    results: ResultFormat = ResultFormat()
    in_thread: bool = True


class _RollBack(BaseException):
    """Leaves a block without a commit. It is no `Exception`, so it is not counted as an error."""


class CallerBlock(Scope[Session[S]], Generic[S]):
    """A block on the session that a caller means by `given`, the id argument.

    Within a call that has this session already, it borrows that call's block.

    Attributes:
        request: The framework's object for the client's request, if there is one.
        session: It is set while the block is open.
        refusal: Why a call's block is not open. `current_session()` raises it.
        task: The one that runs the tool.
        loans: The blocks that have borrowed this one, each with the `progress` at its start. None
            can be rolled back alone, so one that fails after a change stays here.
    """

    target: Target | None = None
    session: Session[S] | None = None
    is_borrowed = False
    call_id: str | None = None
    task: object = None
    _inner: Scope[Session[S]] | None = None
    _lender: "CallerBlock[Any] | None" = None

    def __init__(self, mode: Mode, ctx: Any, given: object, outer: tuple["Call", ...]) -> None:
        self.mode, self.setup, self.given = mode, mode.setup, given
        self.refusal = mode.refusal
        self.caller, self.request = ctx, None
        if type(ctx) is not Caller:
            self.caller, self.request = mode.setup.caller_of(ctx), mode.setup.request_of(ctx)
        self.loans: dict[object, object] = {}
        self._outers: list[CallerBlock[Any]] = []
        for call in outer:  # One that has ended still counts for a task of its own request.
            block = call.block
            if block and (call.is_running or (self.request and block.request is self.request)):
                self._outers.append(block)
        for seen in _watchers.get():
            seen.append(self)

    async def find(self, io: Driver) -> Target:
        resolver = self.setup.resolver
        if self.mode.new:
            return await resolver.new_target(io, self.caller)
        if self._outers and if_given(self.given) is None:
            # An in-memory client looks like a local user, whoever the outer call is for.
            outer = next((each for each in self._outers if each.setup is self.setup), self)
            if outer.refusal:
                raise outer.refusal
            if outer.target and resolver.owner_of(self.caller) in (NO_OWNER, outer.target.key[0]):
                return outer.target
        return await resolver.resolve(io, self.caller, self.given)

    async def enter(self, io: Driver) -> Session[S]:
        resolver = self.setup.resolver
        target = self.target = await self.find(io)
        borrowed = await self._borrowed(io, target) if self._outers else None
        self._inner, self.is_borrowed = borrowed or self._own_block(target), bool(borrowed)
        try:
            session = self.session = await self._inner.enter(io)
        except SessionNotFound as error:
            raise resolver.missing(target, error.reason) from None
        except StateError as error:
            raise resolver.advice.for_unreadable(error) from error.__cause__
        if borrowed or target.source is by_handle or not (reason := blocks.loss(session)):
            return session
        # The source has just replaced a session that held something. One call fails, to say so.
        await self.exit(io, _RollBack())
        if not self.mode.is_view:  # The model may never see what a resource says.
            successor = self.setup.store.block(Opening(target.key, 0, readonly=True))
            await successor.enter(io)
            await successor.exit(io, None)
        raise resolver.missing(target, reason)

    def _own_block(self, target: Target) -> Scope[Session[S]]:
        mode, setup = self.mode, self.setup
        if setup.call_id and mode.tool and not mode.new:
            self.call_id = setup.call_id(self.caller)
        if target.source is by_transport and not mode.is_view:
            setup.resolver.advice.note_call(target.key[1])
        may_start = mode.creates and target.source is not by_handle
        # Some clients connect anew for each call, and their reads must not evict real sessions.
        is_only_looking = mode.is_view or (mode.readonly and target.source is by_transport)
        opening = Opening(
            target.key,
            mode.timeout,
            create=mode.new or may_start,
            readonly=mode.readonly,
            blank_if_missing=may_start and is_only_looking,
            stays_blank=mode.new and not mode.tool,
            ends_on_failure=mode.new,
            tool=mode.tool,
            with_results=bool(self.call_id),
        )
        return setup.store.block(opening)

    async def _borrowed(self, io: Driver, target: Target) -> Scope[Session[S]] | None:
        """A call from within a call on the same session must not wait for it."""
        session = self.setup.store.already_open(target.key)
        for outer in self._outers:  # Its block may have been opened in another task.
            if outer.setup is self.setup and outer.target == target:
                session = session or outer.session
        if session is None:
            return None
        lender = next((each for each in self._outers if each.session is session), None)
        if lender and not await self._may_borrow(io, lender):
            return None
        if blocks.is_readonly(session):
            return BorrowedBlock(session) if self.mode.readonly else session.edit(self.mode.timeout)
        if lender:
            self._lender, lender.loans[self] = lender, blocks.progress(session)
        return BorrowedBlock(session)

    async def _may_borrow(self, io: Driver, lender: "CallerBlock[Any]") -> bool:
        return True

    async def exit(self, io: Driver, error: BaseException | None) -> None:
        session, self.session = self.session, None
        assert session and self._inner and self.target
        half_done = None
        if self.loans and error is None:
            now = blocks.progress(session)
            if any(before != now for before in self.loans.values()):
                error = half_done = SessionError(_HALF_DONE)
        if self._lender and (error is None or self._lender.loans[self] == blocks.progress(session)):
            del self._lender.loans[self]
        try:
            await self._inner.exit(io, error)
        except SessionNotFound as failure:
            raise self.setup.resolver.missing(self.target, failure.reason) from None
        finally:
            if self.setup.publisher and not self.is_borrowed:
                self.setup.publisher.publish(self.target.key, self.caller.local, session)
        if half_done:
            raise half_done

    def abandon(self) -> None:
        if self._inner is not None:
            self._inner.abandon()

    def worded(self, error: SessionError) -> SessionError:
        """The error in the adapter's noun, with what this caller can do about it."""
        if not isinstance(error, NoRoom):
            return error
        resolver, is_signed_in = self.setup.resolver, bool(self.target and self.target.key[0])
        return resolver.advice.for_no_room(error, is_signed_in, has_ids=bool(resolver.argument))


class Call:
    """A tool, resource or prompt with all that leads to it, inside its caller's block.

    Attributes:
        expected: The inner layers that lie ahead, each known by any value, and what has been looked
            up for them.
        tried: The arguments with which each of those has last run.
        ids: The id arguments that an outer layer has taken out, by name.
        prefixes: What the client puts before the names of each mounted server's tools.
        arguments: The tool's, as they were sent. Validation may fill in a new default each time.
        failure: What keeps the latest attempt from committing.
        at_commit: Work that no block could roll back, and that so waits until the call succeeds.
    """

    block: CallerBlock[Any] | None = None
    arguments: Mapping[str, Any]
    failure: BaseException | None = None
    at_commit: Callable[[], Awaitable[object]] | None = None
    is_running = False
    _replay: Replay | None = None
    _is_early = False

    def __init__(self, make_error: ErrorMaker) -> None:
        self._make_error = make_error
        self._outer = calls.get()
        self.expected: dict[Any, Any] = {}
        self.tried: dict[Any, object] = {}
        self.ids: dict[str | None, object] = {}
        self.prefixes: dict[object, str] = {}

    def make_error(self, error: SessionError) -> Exception:
        """The error as the framework shows it to the model."""
        return self._make_error(self.block.worded(error) if self.block else error)

    async def run(self, work: Awaitable[Any], expected: dict[Any, Any]) -> Any:
        """Await the work of one layer. The outermost then commits, unless something has failed."""
        token = None if self.is_running else calls.set((self, *self._outer))
        self.is_running = True
        outer_layer = self.expected, self.tried
        self.expected, self.tried = expected, {}
        try:
            result = await work
            self.failure = self.failure or _failure_in(result)
            if token:
                await checkpoint_if_cancelled()
                await self._close(self.failure)
            return result
        except BaseException as error:
            self.failure = self.failure or error
            has_edited = self.block and self.block.session and blocks.has_edited(self.block.session)
            if token:
                await self._close(self.failure)
            self._raise_as_shown(error, bool(has_edited))
            raise
        finally:
            self.expected, self.tried = outer_layer
            if token:
                self.is_running = False
                calls.reset(token)
                # A wait may outlast a cancellation, and the request would then get two answers.
                await checkpoint_if_cancelled()

    def _raise_as_shown(self, error: BaseException, has_edited: bool) -> None:
        """Raise the framework's own error instead, if the model must be told something."""
        cause = session_error_behind(error)
        shown = self.make_error(cause) if cause else error
        if has_edited and _EDITS_STAY not in str(shown):
            longer = self.make_error(SessionError(f"{shown} {_EDITS_STAY}"))
            if isinstance(shown, type(longer)):  # Any other has yet to be masked.
                log.warning("A tool failed after its edit() had committed.", exc_info=error)
                shown = longer
        if shown is not error:
            raise shown from error

    async def _close(self, error: BaseException | None) -> None:
        at_commit, self.at_commit = self.at_commit, None
        if self.block and self.block.session:
            await self.block.__aexit__(None, error, None)
        if at_commit and error is None:
            await at_commit()

    async def open_early(self, mode: Mode, ctx: Any) -> None:
        """Open the block for the middleware. It may refuse the call, so an error must wait."""
        with suppress(Exception):  # The author's `owner` may rely on middleware. It is asked again.
            await self.open(mode, ctx)
            self._is_early = True

    async def open(self, mode: Mode, ctx: Any, given: object = None) -> CallerBlock[Any]:
        """Give the call its block. That has a session, or a `refusal`."""
        if self.ids and if_given(given) is None:
            given = self.ids.get(mode.setup.resolver.argument)
        block: CallerBlock[Any] = CallerBlock(mode, ctx, given, self._outer)
        if self.block and await self._still_applies(self.block, block):
            block = self.block
        else:
            self.block, self.failure = block, None
            try:
                if not block.refusal:
                    await block.__aenter__()
            except SessionError as error:
                block.refusal = error
        if not self.is_running:  # Middleware has given up on it, and would close no block.
            await self._close(_RollBack())
            raise SessionError("This call has ended.")
        block.task = asyncio.current_task()
        return block

    async def _still_applies(self, earlier: CallerBlock[Any], block: CallerBlock[Any]) -> bool:
        """An early block does, unless middleware has signed somebody in. Any other is closed."""
        is_early, self._is_early = self._is_early, False
        with suppress(SessionError), Awaiting() as io:
            if is_early and earlier.target == await block.find(io):
                return True
        await self._close(self.failure or _RollBack())
        return False

    async def use(
        self,
        mode: Mode,
        ctx: Any,
        given: object,
        tool: Callable[[Session[Any] | None], Awaitable[Any]],
        results: ResultFormat,
    ) -> Any:
        """Run a tool in its caller's block. If the call is a repeat, return its first result."""
        block = await self.open(mode, ctx, given)
        if block.refusal and not isinstance(block.refusal, mode.tolerated):
            raise block.refusal
        if (session := block.session) is None or block.is_borrowed or not mode.tool:
            return await tool(session)
        replay = block.call_id and self._replay_for(block, results)
        if replay and (found := await replay.find(session)):
            self.failure = _RollBack()
            return replay.first_result(found)
        blocks.count_call(session)
        result = await tool(session)
        if replay:
            await replay.keep(session, result, isinstance(_failure_in(result), _RollBack))
        return result

    def _replay_for(self, block: CallerBlock[Any], results: ResultFormat) -> Replay:
        id_name = block.setup.resolver.argument  # A handle has several spellings.
        own = {name: value for name, value in self.arguments.items() if name != id_name}
        sent = [block.call_id, block.mode.tool, own]
        self._replay = self._replay or Replay(sent, results, block.request, block.setup.store.now)
        return self._replay


@lru_cache(maxsize=256)
def _kind_of(result_type: type) -> str | None:
    """Results are told by class name, since each framework version keeps these somewhere else."""
    names = {base.__name__ for base in result_type.__mro__}
    if names & {"InputRequiredResult", "InputRequiredToolResult"}:
        return "question"
    return "message" if names & {"CallToolResult", "ToolResult"} else None


def _failure_in(result: Any) -> BaseException | None:
    kind = _kind_of(type(result))  # type: ignore[arg-type]
    if kind == "question":
        return _RollBack()  # The tool runs again from the top once the client has answered.
    if kind and getattr(result, "is_error" if hasattr(result, "is_error") else "isError", False):
        return Exception("An error result.")
    return None


def running_calls() -> list[Call]:
    return [call for call in calls.get() if call.is_running]


def call_for(layer: object, make_error: ErrorMaker, arguments: object) -> Call:
    """The call that expects this layer, or else a new one.

    A layer that runs again is a retry, which takes the place of the first attempt. But with other
    arguments after a success it is a further call, which adds to that.
    """
    for call in calls.get():
        if call.is_running and layer in call.expected:
            if call.failure or call.tried.get(layer, arguments) == arguments:
                call.tried[layer] = arguments
                return call
            break
    return Call(make_error)


@contextmanager
def watching_blocks() -> Iterator[list[CallerBlock[Any]]]:
    """Gather the blocks that are made in here, for a cache to know what depends on a caller."""
    seen: list[CallerBlock[Any]] = []
    token = _watchers.set((*_watchers.get(), seen))
    try:
        yield seen
    finally:
        _watchers.reset(token)


def mode_of(function: object) -> Mode | None:
    """What `injected` has left on a function. `functools.wraps` passes it on."""
    while isinstance(function, partial):
        function = function.func
    return getattr(function, _MARK, None)


def injected(
    signature: ToolSignature, mode: Mode, look_up: Callable[[Mode, str, Any], Registration]
) -> Callable[..., Any]:
    """Return the function that the framework registers. It asks `look_up` at its first call."""
    resolver, tool = mode.setup.resolver, signature.tool
    id_name = None if mode.refusal or mode.new else resolver.argument
    is_async = iscoroutinefunction(tool)
    known: Registration | None = None

    async def wrapper(*args: Any, **arguments: Any) -> Any:
        nonlocal known
        if args or signature.aliases:
            arguments = signature.by_name(args, arguments)
        if (ctx := arguments.get(signature.context)) is None:
            name = signature.name
            raise TypeError(f"{name} was not called by its server. Call {name}.plain instead.")
        if known is None:
            known = look_up(mode, signature.name, ctx)
            mode.tool = mode.tool and known.name
        call = call_for(mode, mode.setup.make_error, object())  # A decorator retries only failures.
        if is_alone := not call.is_running:
            unsent = ("self", signature.context)
            call.arguments = {name: each for name, each in arguments.items() if name not in unsent}
        arguments.pop(ADDED_CONTEXT, None)
        given = arguments.pop(id_name, None) if id_name else None
        run = partial(run_tool, known, is_alone, arguments)
        return await call.run(call.use(mode, ctx, given, run, known.results), {})

    async def run_tool(known: Registration, is_alone: bool, arguments: Any, session: Any) -> Any:
        if signature.session:
            arguments[signature.session] = session
        is_inline = is_async or not known.in_thread
        result = tool(**arguments) if is_inline else in_thread(tool, **arguments)
        result = await result if isawaitable(result) else result
        # A background task passes no hook, so its result would be checked after the commit.
        if is_alone and not hasattr(known.function, "__wrapped__"):
            known.results.check(result)
        return result

    signature.apply_to(wrapper, id_name, resolver.description)
    setattr(wrapper, _MARK, mode)
    return wrapper


def _explain_no_session(error: SessionError) -> SessionError:
    for call in running_calls()[:1]:
        if call.block and call.block.refusal:
            return unmasked(call.block.refusal, call.make_error)
    return error


no_session_hooks.append(_explain_no_session)
