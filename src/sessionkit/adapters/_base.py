"""What every framework's adapter shares: the calls that an author makes."""

import inspect
import logging
import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from types import FrameType
from typing import Any, ClassVar, Generic, ParamSpec, Protocol, TypeVar, overload

from attrs import evolve, frozen

from .. import _arguments
from .._engine._drivers import Scope
from .._store._session import Session
from .._store._store import SessionStore, is_view, shared_by
from .._values import S
from ..status import StatusBoard
from ._attachment import Attachment, ToolChoice
from ._call import CallerBlock, Mode, Setup, ToolCall
from ._identity._caller import Caller, token_owner
from ._identity._resolver import Identifier, Resolver
from ._identity._sources import by_conversation, by_handle, by_project, by_transport
from ._messages import answer
from ._publisher import Publisher
from ._replay import Called, CallId, ResultFormat, call_id_reader
from ._signature import ADDED_CONTEXT, InjectedMethod, ToolSignature
from ._threads import run_in_thread
from ._tools import SessionTools

log = logging.getLogger("sessionkit")

P = ParamSpec("P")
R = TypeVar("R")

# Given the framework's context, the id argument and the other arguments.
_Handler = Callable[[Any, object, dict[str, Any]], Awaitable[Any]]


class InjectedTool(Protocol[P, R]):
    """What the framework calls. `plain` is the undecorated function, for tests and other tools."""

    __name__: str
    plain: Callable[P, R]

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


class Injector(Protocol):
    def __call__(self, tool: Callable[P, R], /) -> InjectedTool[P, R]: ...


@frozen
class Registration:
    """What the server was told about an injected function, by a decorator that ran after ours."""

    name: str
    results: ResultFormat | None = None
    in_thread: bool = True


class BaseAdapter(ABC, Generic[S]):
    """Gives each call its caller's session. A framework's adapter supplies the first four members.

    Args:
        store: Where the sessions are.
        noun: What the model should call a session, as in `create_cart` and `cart_id`.
        identify: Sources of a session. The first that answers for a call picks it.
        owner: Says whose sessions a caller can reach.
        status: A board on which each call's counters are published.
        replay: Whether a writing call that is sent again gets its first result, and is not run.
            `True` looks for the call's id in `_meta`; a function returns it for a `Caller`.
    """

    context_type: ClassVar[type]
    """The annotation of a parameter for which the framework passes its context."""

    @abstractmethod
    def caller(self, ctx: Any) -> Caller:
        """Describe the call. Say `local=True` only if it must be from who started the server."""

    @abstractmethod
    def tool_error(self, message: str) -> Exception:
        """Return an exception whose message the framework shows to the model."""

    @abstractmethod
    def add_tool(self, server: Any, function: Callable[..., Any]) -> None:
        """Register an async function under its own name and docstring.

        `function.hints` has the tool's MCP annotations, such as `readOnlyHint`, as a dict.
        """

    def __init__(
        self,
        store: SessionStore[S],
        *,
        noun: str = "session",
        identify: Iterable[Identifier] = (by_handle, by_conversation, by_transport, by_project),
        owner: Identifier = token_owner,
        status: StatusBoard | None = None,
        replay: bool | CallId = False,
    ) -> None:
        if not isinstance(store, SessionStore):
            raise TypeError(f"store must be a SessionStore, not {type(store).__name__}.")
        if is_view(store):
            raise ValueError(
                "store must be the whole store, not for_owner(...). "
                "Pass owner= to choose the owner."
            )
        self.store = store
        shared = shared_by(store)
        publisher = None if status is None else Publisher(status)
        if publisher is not None:
            shared.on_erase.append(publisher.erase)
        self._setup = Setup(
            shared,
            Resolver(shared, noun, identify, owner),
            publisher,
            call_id_reader(replay),
        )
        self._attached: weakref.WeakSet[Any] = weakref.WeakSet()

    def attach(
        self,
        server: Any,
        *,
        skip: ToolChoice = (),
        readonly: ToolChoice = (),
        timeout: _arguments.Duration | None = None,
    ) -> None:
        """Run each of a server's tools, resources and prompts inside its caller's block.

        They get their session from `current_session()`. Tools that are added or mounted later are
        covered too, and those with `inject` or from `install` are left alone.

        Args:
            server: The framework's server.
            skip: Tools that get no session: names, glob patterns, or a function of the framework's
                tool object. A writing tool holds its session while it runs, so skip slow ones.
            readonly: Tools that get a read-only block, chosen in the same way.
            timeout: How long a writing tool waits for its session. By default, `lock_timeout`.
        """
        attachment = Attachment(self._setup, skip, readonly, self._setup.shared.timeout(timeout))
        if server in self._attached:
            raise ValueError("This server is attached already. Call attach() once.")
        self._hook(server, attachment)
        self._attached.add(server)

    @overload
    def inject(self, tool: Callable[P, R], /) -> InjectedTool[P, R]: ...
    @overload
    def inject(
        self,
        /,
        *,
        readonly: bool = False,
        new: bool = False,
        timeout: _arguments.Duration | None = None,
    ) -> Injector: ...
    def inject(
        self,
        tool: Callable[..., Any] | None = None,
        /,
        *,
        readonly: bool = False,
        new: bool = False,
        timeout: _arguments.Duration | None = None,
    ) -> Any:
        """Run a tool inside its caller's block. Put this below the framework's own decorator.

        The tool commits if it returns a result that is no error. With `new=True` it gets a session
        under a new handle, and should return `session.id`.
        """
        mode = Mode(
            timeout=self._setup.shared.timeout(timeout), readonly=readonly, new=new, is_tool=True
        )
        if new and not self._setup.resolver.has_handles:
            raise TypeError(
                "new=True makes a handle that no call could pass back. Add by_handle to identify."
            )
        if tool is None:
            return lambda tool: self._injected(tool, mode, _frame_of_caller())
        return self._injected(tool, mode, _frame_of_caller())

    def open(
        self,
        ctx: Any,
        session_id: str | None = None,
        *,
        readonly: bool = False,
        timeout: _arguments.Duration | None = None,
    ) -> Scope[Session[S]]:
        """Open the caller's session under `with` or `async with`.

        `ctx` is the framework's context or a `Caller`. With a context, a `SessionError` that leaves
        the block is also the framework's own error, so its text is not masked.
        """
        mode = Mode(timeout=self._setup.shared.timeout(timeout), readonly=readonly)
        make_error = partial(self._error_in, ctx)
        call = ToolCall(self._setup, mode, self._caller_of(ctx), session_id, make_error)
        return CallerBlock(call, unmasks=not isinstance(ctx, Caller))

    def install(
        self,
        server: Any,
        *,
        tools: Iterable[str] = ("create", "end"),
        describe: Callable[[S], str] | None = None,
    ) -> None:
        """Add tools with which the model manages sessions. Only `end` works without handles.

        Args:
            server: The framework's server.
            tools: Any of "create", "end", "list" and "fork", for `create_<noun>`, `end_<noun>`,
                `list_<noun>s` and `fork_<noun>`.
            describe: Returns a line of text about a state. With it, the list tool is added and
                also returns `details`: each id with that line and its last use.
        """
        for tool in SessionTools(self.store, self._setup, describe).choose(tools):

            async def handle(ctx: Any, given: object, _: object, run: Any = tool.run) -> Any:
                return await answer(run(self._caller_of(ctx), given), self.tool_error)

            signature = ToolSignature(tool.template(), self.context_type)
            function = self._expose(signature, handle, takes_id=tool.takes_id)
            vars(function)["hints"] = tool.hints
            self.add_tool(server, function)

    def _hook(self, server: Any, attachment: Attachment) -> None:
        """Route a server's requests through `attachment`."""
        raise NotImplementedError(
            f"{type(self).__name__} cannot attach to a whole server. "
            "Put @sessions.inject on each tool."
        )

    async def _registration(self, ctx: Any, signature: ToolSignature) -> Registration | None:
        """Find the tool that the server has made of an injected function."""
        return None

    def _request_of(self, ctx: Any) -> object:
        """The one object that all contexts of a request share, if there is one."""
        return None

    def _error_in(self, ctx: Any, message: str) -> Exception:
        """The error that gets its text through from wherever `ctx` was handed out."""
        return self.tool_error(message)

    def _caller_of(self, ctx: Any) -> Caller:
        return ctx if isinstance(ctx, Caller) else self.caller(ctx)

    def _injected(self, tool: Callable[..., Any], mode: Mode, frame: FrameType) -> Any:
        setup = self._setup
        signature = ToolSignature(tool, self.context_type, frame)
        for expected in filter(setup.shared.codec.is_another_class, signature.state_types):
            message = "%s expects Session[%s], which is not its store's state="
            log.warning(message, signature.name, expected.__name__)
        is_async = inspect.iscoroutinefunction(tool)
        mode = evolve(mode, may_use_thread=not is_async)
        unregistered = Registration(signature.name)
        registration = None

        async def handle(ctx: Any, given: object, arguments: dict[str, Any]) -> Any:
            nonlocal registration
            call = ToolCall(setup, mode, self._caller_of(ctx), given, self.tool_error)
            registration = registration or await self._registration(ctx, signature)
            known = registration or unregistered
            if setup.call_id is not None:
                sent = signature.sent_by_client(arguments)
                call.expect_repeats(Called(known.name, sent, known.results, self._request_of(ctx)))

            async def run(session: Session[S]) -> Any:
                if signature.session:
                    arguments[signature.session] = session
                if is_async or not known.in_thread:
                    result = tool(**arguments)
                else:
                    result = await run_in_thread(tool, arguments)
                return await result if inspect.isawaitable(result) else result

            return await call.run(run)

        if mode.new:
            setup.resolver.creators.append(signature.name)
        function = self._expose(signature, handle, takes_id=not mode.new)
        return InjectedMethod(function) if signature.is_method else function

    def _expose(
        self, signature: ToolSignature, handle: _Handler, *, takes_id: bool
    ) -> Callable[..., Any]:
        """Return the function that the framework registers."""
        resolver = self._setup.resolver
        id_name = resolver.argument if takes_id else None

        async def wrapper(*args: Any, **arguments: Any) -> Any:
            if args:
                arguments.update(zip(signature.names, args, strict=False))
            if signature.context:
                ctx = arguments.get(signature.context)
            else:
                ctx = arguments.pop(ADDED_CONTEXT, None)
            if ctx is None:
                name = signature.name
                raise TypeError(f"{name} was not called by its server. Call {name}.plain instead.")
            given = arguments.pop(id_name, None) if id_name else None
            return await handle(ctx, given, arguments)

        signature.apply_to(wrapper, id_name, resolver.description)
        return wrapper


def _frame_of_caller() -> FrameType:
    """The frame that called the function which calls this one."""
    frame: Any = inspect.currentframe()
    return frame.f_back.f_back  # type: ignore[no-any-return]
