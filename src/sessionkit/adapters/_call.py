"""One call from start to end: the `Call`, its caller's block, and the wrapper that `inject` makes.

A call has three layers, because a framework puts code of its own and the author's between them:

- `run` is outermost. It alone commits, so whatever fails within it has changed nothing.
- `attempt` lies below all middleware. It notes a failure that middleware may hide or retry.
- `open` and `use` give the tool its session. An earlier attempt's block is rolled back first.

An inner layer finds its call by `expected`. Where there is none, it runs a call of its own.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, Generic, NamedTuple

from anyio.lowlevel import checkpoint_if_cancelled
from attrs import define, frozen

from .._errors import NoRoom, SessionError, SessionNotFound, StateError
from .._store import _for_adapters as blocks
from .._store._for_adapters import NO_OWNER, Awaiting, Driver, Key, Scope, StoreAccess
from .._store._session import BorrowedBlock, Session, no_session_hooks
from .._store._transaction import Opening
from .._values import S
from ._identity._caller import Caller
from ._identity._resolver import Resolver, Target, if_given
from ._identity._sources import by_handle, by_transport
from ._loans import HALF_DONE, Loan
from ._messages import ErrorMaker, raise_as_shown, unmasked
from ._publisher import Publisher
from ._replay import CallId, Replay, ResultFormat
from ._signature import ADDED_CONTEXT, ToolSignature
from ._threads import in_thread, on_the_loop

_MARK = "sessionkit_mode"

_innermost: ContextVar["Call | None"] = ContextVar("sessionkit.call", default=None)
_watchers: ContextVar[tuple[list[Any], ...]] = ContextVar("sessionkit.watchers", default=())


@frozen
class Setup:
    """What all the calls of one adapter share. `caller_of` and `request_of` take a context."""

    store: StoreAccess
    resolver: Resolver
    publisher: Publisher | None
    call_id: CallId | None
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
        opens: False if the tool gets no session.
        is_optional: The tool runs even if the block has a `refusal`, and decides what that means.
        is_view: It reads a resource or a prompt, and so stores no session.
    """

    setup: Setup
    timeout: float
    tool: str | None = None
    role: str | None = None
    readonly: bool = False
    new: bool = False
    creates: bool = True
    opens: bool = True
    is_optional: bool = False
    is_view: bool = False


class Registration(NamedTuple):
    """What a server has made of a function, by a decorator that may have run after ours."""

    name: str
    function: object
    results: ResultFormat | None = None
    in_thread: bool = True


class _RollBack(BaseException):
    """Leaves a block without a commit. It is no `Exception`, so it is not counted as an error."""


class FailedResult(Exception):
    """The tool returned an error instead of raising one."""


class CallerBlock(Scope[Session[S]], Generic[S]):
    """A block on the session that a caller means by `given`, the id argument.

    Attributes:
        request: The framework's object for the client's request, if there is one.
        session: It is set while the block is open.
        refusal: Why a call's block is not open. `current_session()` raises it.
        is_own: False if the session is an outer block's.
        task: The one that runs the tool.
    """

    target: Target | None = None
    session: Session[S] | None = None
    refusal: SessionError | None = None
    is_own = False
    call_id: str | None = None
    task: object = None
    _inner: Scope[Session[S]] | None = None

    def __init__(self, mode: Mode, ctx: Any, given: object, outer: "Call | None") -> None:
        self.mode, self.setup, self.given = mode, mode.setup, given
        self.caller, self.request = ctx, None
        if type(ctx) is not Caller:
            self.caller, self.request = mode.setup.caller_of(ctx), mode.setup.request_of(ctx)
        self.loans: set[Loan] = set()
        self._outers = [] if outer is None else list(self._blocks_from(outer))
        for seen in _watchers.get():
            seen.append(self)

    def _blocks_from(self, call: "Call | None") -> Iterator["CallerBlock[Any]"]:
        """Innermost first. A call that has ended still counts for a task of its own request."""
        while call is not None:
            block = call.block
            if block and (call.is_running or (self.request and block.request is self.request)):
                yield block
            call = call.outer

    def _outer_target(self) -> Target | None:
        """An in-memory client looks like a local user, whoever the outer call is for."""
        for outer in self._outers:
            if outer.setup is self.setup and outer.refusal:
                raise outer.refusal
            if outer.setup is self.setup and outer.target:
                owner = self.setup.resolver.owner_of(self.caller)
                return outer.target if owner in (NO_OWNER, outer.target.key[0]) else None
        return None

    async def find(self, io: Driver) -> Target:
        resolver = self.setup.resolver
        if self.mode.new:
            return await resolver.new_target(io, self.caller)
        if self._outers and if_given(self.given) is None and (target := self._outer_target()):
            return target
        return await resolver.resolve(io, self.caller, self.given)

    async def enter(self, io: Driver) -> Session[S]:
        resolver = self.setup.resolver
        target = self.target = await self.find(io)
        borrowed = await self._borrowed(io, target.key) if self._outers else None
        self._inner, self.is_own = borrowed or self._own_block(target), borrowed is None
        try:
            session = self.session = await self._inner.enter(io)
        except SessionNotFound as error:
            raise resolver.missing(target, error.reason) from None
        except StateError as error:
            raise resolver.advice.for_unreadable(error) from error.__cause__
        if self.is_own and target.source is not by_handle:
            await self._tell_of_loss(io, target, session)
        return session

    def _own_block(self, target: Target) -> Scope[Session[S]]:
        mode, setup = self.mode, self.setup
        if setup.call_id and mode.tool and not mode.new:
            self.call_id = setup.call_id(self.caller)
        if target.source is by_transport and not mode.is_view:
            setup.resolver.connections.note_call(target.key[1])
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

    async def _borrowed(self, io: Driver, key: Key) -> Scope[Session[S]] | None:
        """A call from within a call on the same session must not wait for it."""
        if (session := self.setup.store.already_open(key)) is None:
            return None
        lender = next((each for each in self._outers if each.session is session), None)
        if lender and not await self._may_borrow(io, lender):
            return None
        if blocks.is_readonly(session):
            return BorrowedBlock(session) if self.mode.readonly else session.edit(self.mode.timeout)
        return Loan(session, lender.loans) if lender else BorrowedBlock(session)

    async def _may_borrow(self, io: Driver, lender: "CallerBlock[Any]") -> bool:
        return True

    async def _tell_of_loss(self, io: Driver, target: Target, session: Session[S]) -> None:
        """Fail once, if the source has just replaced a session that held something."""
        if (reason := blocks.loss(session)) is None:
            return
        await self.exit(io, _RollBack())
        if not self.mode.is_view:  # The model may never see what a resource says.
            successor = self.setup.store.block(Opening(target.key, 0, readonly=True))
            await successor.enter(io)
            await successor.exit(io, None)
        raise self.setup.resolver.missing(target, reason)

    async def exit(self, io: Driver, error: BaseException | None) -> None:
        session, self.session = self.session, None
        assert session and self._inner and self.target
        is_half_done = self.loans and error is None and any(map(Loan.has_changed, self.loans))
        try:
            await self._inner.exit(io, SessionError(HALF_DONE) if is_half_done else error)
        except SessionNotFound as failure:
            raise self.setup.resolver.missing(self.target, failure.reason) from None
        finally:
            if self.is_own and self.setup.publisher:
                self.setup.publisher.publish(self.caller, self.target.key, session)
        if is_half_done:
            raise SessionError(HALF_DONE)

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
        outer: The call within which this one was made.
        expected: The inner layers that lie ahead, each known by any value, and what has been looked
            up for them.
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

    def __init__(self, make_error: ErrorMaker, first_layer: object = None) -> None:
        self._make_error = make_error
        self.outer = _innermost.get()
        self.expected: dict[object, Any] = {first_layer: None}
        self.ids: dict[str | None, object] = {}
        self.prefixes: dict[object, str] = {}

    def make_error(self, error: SessionError) -> Exception:
        """The error as the framework shows it to the model."""
        return self._make_error(self.block.worded(error) if self.block else error)

    async def run(self, work: Awaitable[Any]) -> Any:
        """Await all the work of a request, and commit if its result is no error."""
        token = _innermost.set(self)
        self.is_running = True
        try:
            try:
                result = await work
                await checkpoint_if_cancelled()
            except BaseException as error:
                await self._close(self.failure or error)
                raise
            await self._close(self.failure or _failure_in(result))
            return result
        except Exception as error:
            raise_as_shown(error, self.make_error)
            raise
        finally:
            self.is_running = False
            _innermost.reset(token)
            # A wait that outlasts a cancellation returns, and the request would get two answers.
            await checkpoint_if_cancelled()

    async def _close(self, error: BaseException | None) -> None:
        at_commit, self.at_commit = self.at_commit, None
        if self.block and self.block.session:
            await self.block.__aexit__(None, error, None)
        if at_commit and error is None:
            await at_commit()

    async def attempt(self, ahead: list[object], work: Awaitable[Any]) -> Any:
        """Await what lies below the middleware, which may run it again."""
        expected, self.expected = self.expected, dict.fromkeys(ahead)
        try:
            result = await work
            self.failure = self.failure or _failure_in(result)
            return result
        except BaseException as error:
            self.failure = error
            raise
        finally:
            self.expected = expected

    async def open_early(self, mode: Mode, ctx: Any) -> None:
        """Open the block for the middleware. It may refuse the call, so an error must wait."""
        expected = self.expected
        with suppress(Exception):  # The author's `owner` may rely on middleware. It is asked again.
            await self.open(mode, ctx)
            self._is_early = True
        self.expected = expected

    async def open(self, mode: Mode, ctx: Any, given: object = None) -> CallerBlock[Any]:
        """Give the call its block. That has a session, or a `refusal`."""
        self.expected = {}
        if self.ids and if_given(given) is None:
            given = self.ids.get(mode.setup.resolver.argument)
        block: CallerBlock[Any] = CallerBlock(mode, ctx, given, self.outer)
        if self.block and await self._still_applies(self.block, block):
            block = self.block
        else:
            self.block, self.failure = block, None
            try:
                if mode.opens:
                    await block.__aenter__()
            except SessionError as error:
                block.refusal = error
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

    async def use(self, tool: Callable[[], Awaitable[Any]], results: ResultFormat | None) -> Any:
        """Run a tool in the open block. If the call is a repeat, return its first result."""
        block = self.block
        assert block is not None
        try:
            if block.refusal and not block.mode.is_optional:
                raise block.refusal
            if block.session and block.call_id:
                return await self._unless_repeated(block, block.session, tool, results)
            if block.session and block.is_own and block.mode.tool:
                blocks.count_call(block.session)
            return await tool()
        except Exception as error:
            self.failure = self.failure or error
            raise_as_shown(error, self.make_error)
            raise

    async def _unless_repeated(
        self,
        block: CallerBlock[Any],
        session: Session[Any],
        tool: Callable[[], Awaitable[Any]],
        results: ResultFormat | None,
    ) -> Any:
        id_name = block.setup.resolver.argument  # A handle has several spellings.
        own = {name: value for name, value in self.arguments.items() if name != id_name}
        sent, clock = [block.call_id, block.mode.tool, own], block.setup.store.now
        replay = self._replay = self._replay or Replay(sent, results, block.request, clock)
        if found := await replay.find(session):
            self.failure = _RollBack()
            return replay.first_result(found)
        blocks.count_call(session)
        result = await tool()
        await replay.keep(session, result, runs_again=isinstance(_failure_in(result), _RollBack))
        return result


@lru_cache(maxsize=256)
def _class_names(kind: type) -> frozenset[str]:
    return frozenset(base.__name__ for base in kind.__mro__)


def _failure_in(result: Any) -> BaseException | None:
    """Results are told by class name, since each framework version keeps these somewhere else."""
    names = _class_names(type(result))  # type: ignore[arg-type]
    if "InputRequiredResult" in names or "InputRequiredToolResult" in names:
        return _RollBack()  # The tool runs again from the top once the client has answered.
    if "CallToolResult" in names or "ToolResult" in names:
        flag = "is_error" if hasattr(result, "is_error") else "isError"
        if getattr(result, flag, False):
            return FailedResult()
    return None


def running_calls() -> Iterator[Call]:
    """Those that this code runs in, innermost first. A task can outlive the one that started it."""
    call = _innermost.get()
    while call is not None:
        if call.is_running:
            yield call
        call = call.outer


innermost_call = _innermost.get


def call_that_expects(layer: object) -> Call | None:
    call = _innermost.get()
    while call is not None and not (call.is_running and layer in call.expected):
        call = call.outer
    return call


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
    signature: ToolSignature, mode: Mode, look_up: Callable[[Any], Registration]
) -> Callable[..., Any]:
    """Return the function that the framework registers. Its first context goes to `look_up`."""
    resolver, tool = mode.setup.resolver, signature.tool
    id_name = resolver.argument if mode.opens and not mode.new else None
    known: Registration | None = None

    async def wrapper(*args: Any, **arguments: Any) -> Any:
        nonlocal known, tool
        if args or signature.aliases:
            arguments = signature.by_name(args, arguments)
        if (ctx := arguments.get(signature.context)) is None:
            name = signature.name
            raise TypeError(f"{name} was not called by its server. Call {name}.plain instead.")
        if known is None:
            known = look_up(ctx)
            mode.tool = mode.tool and known.name
            if not inspect.iscoroutinefunction(tool):
                tool = partial(in_thread if known.in_thread else on_the_loop, signature.tool)
        if (call := call_that_expects(mode)) is None:
            call = Call(mode.setup.make_error, mode)
            unsent = ("self", signature.context)
            call.arguments = {name: each for name, each in arguments.items() if name not in unsent}
            return await call.run(checked(known, arguments))
        arguments.pop(ADDED_CONTEXT, None)
        block = await call.open(mode, ctx, arguments.pop(id_name, None) if id_name else None)
        if signature.session:
            arguments[signature.session] = block.session
        return await call.use(partial(tool, **arguments), known.results)

    async def checked(known: Registration, arguments: dict[str, Any]) -> Any:
        """A background task passes no hook, so its result would be checked after the commit."""
        result = await wrapper(**arguments)
        if known.results and not hasattr(known.function, "__wrapped__"):
            known.results.check(result)
        return result

    signature.apply_to(wrapper, id_name, resolver.description)
    setattr(wrapper, _MARK, mode)
    return wrapper


def _explain_no_session(error: SessionError) -> SessionError:
    call = next(running_calls(), None)
    if call and call.block and call.block.refusal:
        return unmasked(call.block.refusal, call.make_error)
    return error


no_session_hooks.append(_explain_no_session)
