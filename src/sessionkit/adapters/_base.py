"""What every framework's adapter shares."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, ClassVar, Generic, ParamSpec, Protocol, TypeVar, overload

from .. import _arguments
from .._store._drivers import Scope
from .._store._session import Session
from .._store._store import SessionStore
from .._values import S
from ..backends._interface import Key, Opened
from ..status import StatusBoard
from ._caller import Caller, token_owner
from ._publisher import Publisher
from ._resolver import Identifier, Resolver
from ._running import RollBack, check_result, notice_cancellation, run_in_thread
from ._signature import ADDED_CONTEXT, ToolSignature
from ._sources import by_conversation, by_handle, by_project, by_transport
from ._tools import Handler, Tools
from ._visit import Visit, explain, log, session_error_in

P = ParamSpec("P")
R = TypeVar("R")


class InjectedTool(Protocol[P, R]):
    """What the framework calls. `plain` is the undecorated function, for tests and for other tools."""

    __name__: str
    plain: Callable[P, R]

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


class Injector(Protocol):
    def __call__(self, tool: Callable[P, R], /) -> InjectedTool[P, R]: ...


class BaseAdapter(ABC, Generic[S]):
    """Gives each call its caller's session. A framework's adapter supplies the four members below.

    `owner` says whose sessions a caller can reach, and the first of `identify` that answers picks one of them.
    """

    context_type: ClassVar[type]
    """The annotation of a parameter for which the framework passes its context."""

    @abstractmethod
    def caller(self, ctx: Any) -> Caller:
        """Describe the call. Say `local=True` only if every call must come from the user who started the server."""

    @abstractmethod
    def tool_error(self, message: str) -> Exception:
        """Return an exception whose message the framework shows to the model."""

    @abstractmethod
    def add_tool(self, server: Any, function: Callable[..., Any]) -> None:
        """Register an async function under its own name and docstring."""

    def __init__(
        self,
        store: SessionStore[S],
        *,
        noun: str = "session",
        identify: Iterable[Identifier] = (by_handle, by_conversation, by_transport, by_project),
        owner: Identifier = token_owner,
        status: StatusBoard | None = None,
    ) -> None:
        if not isinstance(store, SessionStore):
            raise TypeError(f"store must be a SessionStore, not {type(store).__name__}.")
        if store.aio._scope is not None:
            raise ValueError(
                "store must be the whole store, not for_owner(...). Pass owner= to choose the owner."
            )
        self.store, self._core = store, store._core
        self._resolver = Resolver(self._core, noun, identify, owner)
        self._publisher = None if status is None else Publisher(status)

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

        The tool commits if it returns a result that is no error. With `new=True` it gets a session under a new
        handle, and should return `session.id`.
        """
        patience = self._core.timeout(timeout)
        if new and not self._resolver.has_handles:
            raise TypeError(
                "new=True makes a handle that no call could pass back. Add by_handle to identify."
            )

        def decorate(tool: Callable[..., Any], depth: int = 1) -> Callable[..., Any]:
            signature = ToolSignature(tool, self.context_type, sys._getframe(depth))
            for expected in filter(self._core.codec.is_another_class, signature.session_arguments):
                log.warning(
                    "%s expects Session[%s], which is not its store's state=",
                    signature.name,
                    expected.__name__,
                )
            is_async = inspect.iscoroutinefunction(tool)

            async def handle(caller: Caller, given: object, arguments: dict[str, Any]) -> Any:
                visit = Visit(
                    self, caller, given, patience, readonly=readonly, new=new, counts=True
                )
                with suppress(RollBack):
                    async with visit as session:
                        if signature.session:
                            arguments[signature.session] = session
                        result = await (
                            tool(**arguments)
                            if is_async
                            else run_in_thread(tool, arguments, visit.block._hold)
                        )
                        check_result(result)
                return result

            if new:
                self._resolver.creators[signature.name] = None
            return self._expose(signature, handle, takes_id=not new)

        return decorate if tool is None else decorate(tool, 2)

    def open(
        self,
        ctx: Any,
        session_id: str | None = None,
        *,
        readonly: bool = False,
        timeout: _arguments.Duration | None = None,
    ) -> Scope[Session[S]]:
        """Open the caller's session under `with` or `async with`. `ctx` is the framework's context or a `Caller`.

        With a context, a `SessionError` that leaves the block is also the framework's own error, so it is not masked.
        """
        unmask = None if isinstance(ctx, Caller) else lambda message: self._error_in(ctx, message)
        return Visit(
            self,
            self._caller_of(ctx),
            session_id,
            self._core.timeout(timeout),
            readonly=readonly,
            unmask=unmask,
        )

    def install(self, server: Any, *, tools: Iterable[str] = ("create", "end")) -> None:
        """Add `create_<noun>`, `end_<noun>` and, with `"list"`, `list_<noun>s`. Only `end` works without handles."""
        kinds = list(dict.fromkeys(tools)) if isinstance(tools, Iterable) else [tools]
        if not set(kinds) <= {"create", "end", "list"}:
            raise ValueError(f"tools must be a list of 'create', 'end' and 'list', not {tools!r}.")
        for kind in kinds:
            if kind == "end" or self._resolver.has_handles:
                self.add_tool(server, Tools(self).make(kind))

    def _caller_of(self, ctx: Any) -> Caller:
        return ctx if isinstance(ctx, Caller) else self.caller(ctx)

    def _error_in(self, ctx: Any, message: str) -> Exception:
        """The error that gets its text through from wherever `ctx` was handed out."""
        return self.tool_error(message)

    def _expose(
        self, signature: ToolSignature, handler: Handler, *, takes_id: bool
    ) -> Callable[..., Any]:
        argument = self._resolver.argument if takes_id else None

        async def wrapper(*args: Any, **arguments: Any) -> Any:
            if args:
                arguments.update(zip(signature.positional, args, strict=False))
            ctx = (
                arguments.get(signature.context)
                if signature.context
                else arguments.pop(ADDED_CONTEXT, None)
            )
            if ctx is None:
                raise TypeError(
                    f"{signature.name} was not called by its server. Call {signature.name}.plain instead."
                )
            try:
                return await handler(
                    self._caller_of(ctx),
                    arguments.pop(argument, None) if argument else None,
                    arguments,
                )
            except Exception as error:
                if cause := session_error_in(error):
                    raise self.tool_error(explain(cause)) from error
                raise
            finally:
                await notice_cancellation()

        signature.dress(wrapper, argument, self._resolver.description)
        return wrapper

    def _after_call(self, caller: Caller, key: Key, opened: Opened | None) -> None:
        """`opened` is None if the call ended the session."""
        if opened is None:
            self._resolver.makers.discard(key[1])
        if self._publisher is not None:
            self._publisher.publish(caller, key, opened)
