"""One call from start to end. `inject`, `attach` and `open` all come through here.

A call has three layers, because a framework puts code of its own and the author's between them:

- `run` is outermost. It alone commits, so whatever fails within it has changed nothing.
- `attempt` lies below all middleware. It notes a failure that middleware may hide or retry.
- `use` gives the tool its session. If an earlier attempt had one, that is rolled back first.

An inner layer finds its call by `expected`. Where there is none, it runs a call of its own.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from time import monotonic
from typing import Any

from anyio.lowlevel import checkpoint_if_cancelled
from attrs import frozen

from .._errors import (
    BackendError,
    InvalidSessionId,
    NoRoom,
    SessionBusy,
    SessionError,
    SessionNotFound,
    StateError,
)
from .._store import _for_adapters as blocks
from .._store._for_adapters import (
    NO_OWNER,
    BorrowedBlock,
    Key,
    Opening,
    Session,
    StoreAccess,
    new_handle,
)
from ._identity._caller import Caller
from ._identity._resolver import Resolver, Target, if_given
from ._identity._sources import by_handle, by_transport
from ._messages import ErrorMaker, raise_as_shown, unmasked
from ._publisher import Publisher
from ._replay import CallId, Replay, ResultFormat
from ._threads import in_thread, waits_for_this_code

Body = Callable[["Call"], Awaitable[Any]]
Route = tuple[object, ...]  # The inner layers that lie ahead, each known by any value.

_GLANCE = 0.01  # Seconds between a task's looks at the tool that has its session.
_AWAITED_TASK = (
    "The tool that started this task still has the session. If that tool waits for the task, use "
    "current_session() in it instead of sessions.open()."
)
_HALF_DONE = (
    "Nothing was saved: an inner call or block changed this session, and then failed or had not "
    "finished. The tool must wait for it, and let its error through."
)


@frozen
class Setup:
    """What all the calls of one adapter share."""

    store: StoreAccess
    resolver: Resolver
    publisher: Publisher | None
    call_id: CallId | None


@frozen(kw_only=True)
class Mode:
    """How a call uses its session.

    Attributes:
        setup: That of the adapter whose session it is.
        tool: The author's tool that it runs. Such a call is counted, and can be a repeat.
        new: It gets a session under a new handle, which is removed again if the tool fails.
        creates: Whether a source other than handles may start the session.
        opens: False if the tool opens a block by itself, or needs none.
        is_view: It reads a resource or a prompt, and so stores no session.
        is_attached: It may never ask for its session, so it runs even for a caller who has none.
        by_hand: It is the author's own block, from `open`.
        uses_threads: The tool may run in another thread than the one that holds the session.
    """

    setup: Setup
    timeout: float
    tool: str | None = None
    readonly: bool = False
    new: bool = False
    creates: bool = True
    opens: bool = True
    is_view: bool = False
    is_attached: bool = False
    by_hand: bool = False
    uses_threads: bool = False


class _RollBack(BaseException):
    """Leaves a block without a commit. It is no `Exception`, so it is not counted as an error."""


class _FailedResult(Exception):
    """The tool returned an error instead of raising one."""


_innermost: ContextVar["Call | None"] = ContextVar("sessionkit.call", default=None)
_watchers: ContextVar[tuple[list["Call"], ...]] = ContextVar("sessionkit.watchers", default=())


def running_call() -> "Call | None":
    """The innermost call that this code runs in. A task can outlive the call that started it."""
    call = _innermost.get()
    while call is not None and not call.is_running:
        call = call.outer
    return call


def call_that_expects(layer: object) -> "Call | None":
    call = _innermost.get()
    while call is not None and layer not in call.expected:
        call = call.outer
    return call


@contextmanager
def watching_calls() -> Iterator[list["Call"]]:
    """Gather the calls that begin in here, for a cache to know what depends on a session."""
    calls: list[Call] = []
    token = _watchers.set((*_watchers.get(), calls))
    try:
        yield calls
    finally:
        _watchers.reset(token)


class Call:
    """A caller's block, around a tool and all that leads to it.

    Attributes:
        outer: The call within which this one was made.
        found: What an outer layer has looked up, for each inner one.
        prefixes: What the client puts before the names of each mounted server's tools.
        setup: It is known once an adapter has taken the call.
        request: The framework's object for the client's request, if there is one.
        arguments: The tool's, as they were sent. Validation may fill in a new default each time.
        given: The id argument. Calls within this one fall back on it.
        refusal: Why an attached tool runs without a session. `current_session()` raises it.
    """

    setup: Setup
    caller: Caller
    arguments: Mapping[str, Any]
    request: object = None
    given: object = None
    target: Target | None = None
    session: Session[Any] | None = None
    refusal: SessionError | None = None
    is_running = False
    is_blocking = False

    _block: Any = None
    _task: object = None  # The one that runs the tool.
    _owns_session = False  # False if it is an outer block's.
    _call_id: str | None = None
    _replay: Replay | None = None
    _failure: BaseException | None = None  # What keeps the latest attempt from committing.
    _is_early = False  # Whether the block was opened ahead of the tool.
    _lender: "Call | None" = None
    _without_handle: Target | None = None  # The session that the maker of a handle would get.

    def __init__(self, make_error: ErrorMaker, expected: Route = ()) -> None:
        self._make_error = make_error
        self.expected = expected
        self.found: dict[object, Any] = {}
        self.prefixes: dict[object, str] = {}
        self.outer = _innermost.get()
        self._borrowers: dict[Call, object] = {}  # How far the block had come when each began.
        for calls in _watchers.get():
            calls.append(self)

    def make_error(self, error: SessionError) -> Exception:
        """The error as the framework shows it to the model."""
        if isinstance(error, NoRoom) and hasattr(self, "setup"):
            resolver = self.setup.resolver
            is_signed_in = error.is_own or bool(self.target and self.target.key[0])
            error = resolver.advice.for_no_room(
                error, is_signed_in=is_signed_in, has_ids=bool(resolver.argument)
            )
        return self._make_error(error)

    async def run(self, body: Body) -> Any:
        """Run all the work of a request, and commit if its result is no error."""
        token = _innermost.set(self)
        self.is_running = True
        try:
            try:
                result = await body(self)
                await checkpoint_if_cancelled()
            except BaseException as error:
                await self.close(self._failure or error)
                raise
            await self.close(self._failure or _failure_in(result))
            return result
        except Exception as error:
            raise_as_shown(error, self.make_error)
            raise
        finally:
            self.is_running, self.expected = False, ()
            _innermost.reset(token)
            # A wait that outlasts a cancellation returns, and the request would get two answers.
            await checkpoint_if_cancelled()

    async def attempt(self, ahead: Route, body: Body) -> Any:
        """Run what lies below the middleware, which may do so again."""
        expected, self.expected = self.expected, ahead
        try:
            result = await body(self)
            self._failure = self._failure or _failure_in(result)
            return result
        except BaseException as error:
            self._failure = error
            raise
        finally:
            self.expected = expected if self.is_running else ()

    def fail(self) -> None:
        """Roll back at the end, though the result looks like no error."""
        self._failure = self._failure or _FailedResult()

    async def use(
        self, mode: Mode, caller: Caller, given: object, body: Body, results: ResultFormat | None
    ) -> Any:
        """Run a tool with its session. If it is a repeat, return its first result."""
        self.expected = ()
        try:
            await self.open(mode, caller, given)
            session, replay = self.session, None
            if session and self._owns_session and mode.tool:
                if self._call_id:
                    replay = self._replay = self._replay or self._new_replay(mode.tool, results)
                    if found := await replay.find(session):
                        self._failure = _RollBack()
                        return replay.first_result(found)
                    blocks.before_each_edit(session, replay.note_edit)
                blocks.count_call(session)
            if session and mode.uses_threads:
                with blocks.lent_to_threads(session):
                    result = await body(self)
            else:
                result = await body(self)
            if session and replay and not mode.readonly:
                replay.keep(session, result)
            elif session and replay and replay.has_edited:
                await _keep_after_edits(replay, session, result)
            return result
        except Exception as error:
            self._failure = self._failure or error
            raise_as_shown(error, self.make_error)
            raise

    def _new_replay(self, tool: str, results: ResultFormat | None) -> Replay:
        id_name = self.setup.resolver.argument  # A handle has several spellings.
        own = {name: value for name, value in self.arguments.items() if name != id_name}
        return Replay([self._call_id, tool, own], results, self.request, self.setup.store.now)

    async def open_early(self, mode: Mode, caller: Caller, given: object) -> None:
        """Open the block for the middleware. It may refuse the call, so an error must wait."""
        try:
            await self.open(mode, caller, given)
        except SessionError as error:
            self.refusal = error
        except Exception:  # The author's `owner` may rely on middleware. It is asked again.
            return
        self._is_early = True

    async def open(self, mode: Mode, caller: Caller, given: object) -> None:
        """Find the caller's session, and open it."""
        self.setup, self.caller, self.given = mode.setup, caller, if_given(given)
        early = self.target if self._is_early else None
        self._is_early = False
        self._task = None if self.is_blocking else asyncio.current_task()
        try:
            if early is not None and early == await self.find(mode):  # Middleware may sign in.
                if self.refusal is not None:
                    raise self.refusal
                return
            if self._block is not None:
                await self.close(self._failure or _RollBack())
            self.target = self.refusal = self._failure = None
            if mode.opens:
                self.target = await self.find(mode)
                await self.enter(mode, self.target)
        except SessionError as error:
            if not self._goes_on_without_session(mode, error):
                raise
            await self.close(error)
            self.refusal = error

    def _goes_on_without_session(self, mode: Mode, error: SessionError) -> bool:
        if mode.is_view:
            return self.given is None or isinstance(error, BackendError)
        return mode.is_attached and self.given is None and isinstance(error, InvalidSessionId)

    async def find(self, mode: Mode) -> Target:
        resolver, caller, given = self.setup.resolver, self.caller, self.given
        if mode.new:
            owner = resolver.owner_of(caller)
            self._without_handle = await resolver.find(caller, owner, None, self._wait)
            return Target((owner, new_handle()), by_handle)
        if given is None and (outer := self._leading_call()):
            # An in-memory client looks like a local user, whoever the outer call is for.
            if outer.refusal is not None:
                raise outer.refusal
            if outer.target and resolver.owner_of(caller) in (NO_OWNER, outer.target.key[0]):
                return outer.target
            given = if_given(outer.given)
        return await resolver.resolve(caller, given, self._wait)

    async def _wait(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function that blocks."""
        work = partial(function, *arguments)
        return work() if self.is_blocking else await in_thread(work)

    def _outer_calls(self) -> Iterator["Call"]:
        """Innermost first. One that has ended still counts for a task of its own request."""
        outer = self.outer
        while outer is not None:
            if outer.is_running or (self.request is not None and outer.request is self.request):
                yield outer
            outer = outer.outer

    def _leading_call(self) -> "Call | None":
        """The outer call whose session this one means if it names none."""
        taken = (each for each in self._outer_calls() if each.target or each.refusal or each.given)
        return next((each for each in taken if each.setup is self.setup), None)

    async def enter(self, mode: Mode, target: Target) -> None:
        """Open a block on a session that has been found."""
        block = self.outer and await self._shared_block(mode, target.key)
        self._owns_session = block is None
        block = block or self._own_block(mode, target)
        resolver = self.setup.resolver
        try:
            session = block.__enter__() if self.is_blocking else await block.__aenter__()
        except SessionNotFound as error:
            raise resolver.missing(target, error.reason) from None
        except StateError as error:
            raise resolver.advice.for_unreadable(error) from error.__cause__
        self.target, self.session, self._block = target, session, block
        if self._owns_session and target.source is not by_handle:
            await self._tell_of_loss(mode, target, session)

    def _own_block(self, mode: Mode, target: Target) -> Any:
        setup, is_handle = self.setup, target.source is by_handle
        if setup.call_id and mode.tool and not mode.new:
            self._call_id = setup.call_id(self.caller)
        if target.source is by_transport and not mode.is_view:
            setup.resolver.connections.note_call(target.key[1])
        # Some clients connect anew for each call, and their reads must not evict real sessions.
        is_only_looking = mode.is_view or (mode.readonly and target.source is by_transport)
        opening = Opening(
            target.key,
            mode.timeout,
            create=mode.new or (mode.creates and not is_handle),
            readonly=mode.readonly,
            blank_if_missing=is_only_looking and not is_handle,
            stays_blank=mode.new and not mode.tool,
            ends_on_failure=mode.new,
            tool=mode.tool,
            with_results=bool(self._call_id),
        )
        return setup.store.block(opening)

    async def _shared_block(self, mode: Mode, key: Key) -> Any:
        """A call from within a call on the same session must not wait for it."""
        outers = [each for each in self._outer_calls() if each.is_running]
        session = self.setup.store.already_open(key) if outers else None
        if session is None:
            return None
        lender = next((each for each in outers if each.session is session), None)
        is_readonly = blocks.is_readonly(session)
        if mode.by_hand and lender:
            must_wait = not (is_readonly or mode.readonly or self.is_blocking)
            if not await lender.lends_to_this_task(must_wait, mode.timeout):
                return None
        if is_readonly:
            return BorrowedBlock(session) if mode.readonly else session.edit(mode.timeout)
        if lender is not None:
            self._lender = lender
            lender._borrowers[self] = blocks.progress(session)  # noqa: SLF001
        return BorrowedBlock(session)

    async def lends_to_this_task(self, must_wait: bool, timeout: float) -> bool:
        """A task that the tool awaits shares its block. Any other may outlive that.

        One that `must_wait` for its own does so until the tool ends, or comes to await it.
        """
        session, deadline = self.session, monotonic() + timeout
        while self.session is session and not waits_for_this_code(self._task):
            if not must_wait:
                return False
            if monotonic() >= deadline:
                raise SessionBusy(_AWAITED_TASK)
            await asyncio.sleep(_GLANCE)
        return self.session is session

    async def _tell_of_loss(self, mode: Mode, target: Target, session: Session[Any]) -> None:
        """Fail once, if the source has just replaced a session that held something."""
        if (reason := blocks.loss(session)) is None:
            return
        await self.close(_RollBack())
        if not mode.is_view:  # The model may never see what a resource says.
            successor = self.setup.store.block(Opening(target.key, mode.timeout, readonly=True))
            await self._wait(_pass_through, successor)
        raise self.setup.resolver.missing(target, reason)

    async def close(self, error: BaseException | None) -> None:
        """Commit, or with an error roll back."""
        block, session, target = self._block, self.session, self.target
        if block is None or session is None or target is None:
            return
        self._block = self.session = None
        refusal = None
        if self._borrowers and error is None and self._is_half_done(session):
            error = refusal = SessionError(_HALF_DONE)
        self._borrowers.clear()
        if self._lender is not None:
            self._lender.take_back(self, has_failed=error is not None)
        ending = (None, None, None) if error is None else (type(error), error, None)
        try:
            block.__exit__(*ending) if self.is_blocking else await block.__aexit__(*ending)
        except SessionNotFound as failure:
            raise self.setup.resolver.missing(target, failure.reason) from None
        finally:
            if self._owns_session:
                self._report(target.key, session)
        if refusal is not None:
            raise refusal

    def _is_half_done(self, session: Session[Any]) -> bool:
        now = blocks.progress(session)
        return any(before != now for before in self._borrowers.values())

    def take_back(self, borrower: "Call", *, has_failed: bool) -> None:
        """A borrower that fails cannot be rolled back alone, so it must have changed nothing."""
        if self.session is None or borrower not in self._borrowers:
            return
        if not has_failed or self._borrowers[borrower] == blocks.progress(self.session):
            del self._borrowers[borrower]

    def _report(self, key: Key, session: Session[Any]) -> None:
        if blocks.has_ended(session):
            self.note_ending(key)
            return
        if self._without_handle is not None:
            self.setup.resolver.handles.add(key[1], self._without_handle.key)
        if self.setup.publisher is not None:
            self.setup.publisher.publish(self.caller, key, session)

    def note_ending(self, key: Key) -> None:
        self.setup.resolver.handles.discard(key[1])
        if self.setup.publisher is not None:
            self.setup.publisher.withdraw(self.caller, key)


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
            return _FailedResult()
    return None


async def _keep_after_edits(replay: Replay, session: Session[Any], result: Any) -> None:
    with suppress(SessionError):  # A repeat is then told that the call has taken effect.
        async with session.edit() as latest:
            if isinstance(_failure_in(result), _RollBack):  # It asks, and is to run again.
                replay.forget(latest)
            else:
                replay.keep(latest, result)


def _pass_through(block: Any) -> None:
    with block:
        pass


def _explain_no_session(error: SessionError) -> SessionError:
    call = running_call()
    if call is None or call.refusal is None:
        return error
    return unmasked(call.refusal, call.make_error)


blocks.no_session_hooks.append(_explain_no_session)
