"""What every framework's adapter shares: the calls that an author makes."""

import inspect
import logging
import re
import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import FrameType
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    NamedTuple,
    ParamSpec,
    Protocol,
    TypeVar,
    overload,
)

from attrs import evolve

from .. import _arguments
from .._errors import SessionError
from .._store._for_adapters import Session, SessionStore, StoreAccess
from .._values import S
from ..status import StatusBoard
from ._advice import Advice
from ._attachment import Attachment, ToolChoice, attachments_of
from ._call import Call, Mode, Setup, call_that_expects, running_call
from ._caller_block import CallerBlock
from ._identity._caller import Caller, token_owner
from ._identity._resolver import Identifier, Resolver
from ._identity._sources import by_handle
from ._messages import explain
from ._publisher import Publisher
from ._replay import CallId, ResultFormat, call_id_reader
from ._signature import ADDED_CONTEXT, InjectedMethod, ToolSignature, signature_of
from ._threads import in_thread
from ._tools import SessionTools

if TYPE_CHECKING:
    from ._links import Links

log = logging.getLogger("sessionkit")

P = ParamSpec("P")
R = TypeVar("R")

_USUAL_TOOLS = ("create", "end")
# FastMCP gives a server without a name another one at each start.
_RANDOM_ENDING = re.compile("-[0-9a-f]{4}$")


class InjectedTool(Protocol[P, R]):
    """What the framework calls. `plain` is the undecorated function, for tests and other tools."""

    __name__: str
    plain: Callable[P, R]

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


class Injector(Protocol):
    def __call__(self, tool: Callable[P, R], /) -> InjectedTool[P, R]: ...


class Registration(NamedTuple):
    """What a server has made of a function, by a decorator that may have run after ours."""

    name: str
    function: object
    results: ResultFormat | None = None
    in_thread: bool = True


class BaseAdapter(ABC, Generic[S]):
    """Gives each call its caller's session. A framework's adapter supplies the first four members.

    Args:
        store: Where the sessions are.
        noun: What the model should call a session, as in `create_cart` and `cart_id`.
        plural: For `list_analyses`. By default it is the noun with an "s".
        identify: Sources of a session. The first that answers for a call picks it.
        owner: Says whose sessions a caller can reach.
        status: A board on which each call's counters are published.
        replay: Whether a writing call that is sent again gets its first result, and is not run.
            By default the call's id in `_meta` counts if it looks random. With `True` any id
            counts, and a function returns the id for a `Caller`.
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
        plural: str | None = None,
        identify: Iterable[Identifier] = (by_handle,),
        owner: Identifier = token_owner,
        status: StatusBoard | None = None,
        replay: bool | CallId | None = None,
    ) -> None:
        if not isinstance(store, SessionStore):
            raise TypeError(f"store must be a SessionStore, not {type(store).__name__}.")
        self.store = store
        access = StoreAccess(store)
        publisher = None if status is None else Publisher(status)
        if publisher is not None:
            access.on_erase.append(publisher.erase)
        # The servers that it has met, and whether `install` was called on each.
        self._servers: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
        self._injected_tools: set[ToolSignature] = set()
        self._advice = Advice(noun, plural, self._registered)
        resolver = Resolver(access, identify, owner, self._advice)
        self._setup = Setup(access, resolver, publisher, call_id_reader(replay))
        self._links: Links | None = None
        self._prepare()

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
        covered too, and those with `inject` or from `install` are left alone. With handles, this
        also does `install(server)`, until you do.

        Args:
            server: The framework's server.
            skip: Tools that get no session: names, glob patterns, or a function of the framework's
                tool object. A writing tool holds its session while it runs, so skip slow ones.
            readonly: Tools that get a read-only block, chosen in the same way.
            timeout: How long a writing tool waits for its session. By default, `lock_timeout`.
        """
        attachment = Attachment(self._mode(timeout), self.caller, skip, readonly)
        if not self._can_hook("attach", server):
            raise NotImplementedError(
                f"{type(self).__name__} cannot attach to a whole server. "
                "Put @sessions.inject on each tool."
            )
        if self._attachment_on(server):
            raise ValueError("This server is attached already. Call attach() once.")
        attachments_of(server).append(attachment)
        self._meet(server)
        self._claim_namespace(server)
        if self._setup.resolver.has_handles and not self._servers[server]:
            self._set_stand_ins(server, attachment, self._session_tools(_USUAL_TOOLS, None))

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
        mode = self._mode(timeout, readonly=readonly, new=new)
        if new and not self._setup.resolver.has_handles:
            raise TypeError(
                "new=True makes a handle that no call could pass back. Add by_handle to identify."
            )
        if tool is None:
            return lambda tool: self._injected(tool, mode, sys._getframe(1))  # noqa: SLF001
        return self._injected(tool, mode, sys._getframe(1))  # noqa: SLF001

    def open(
        self,
        ctx: Any,
        session_id: str | None = None,
        *,
        readonly: bool = False,
        timeout: _arguments.Duration | None = None,
    ) -> CallerBlock[S]:
        """Open the caller's session under `with` or `async with`.

        `ctx` is the framework's context or a `Caller`. With a context, a `SessionError` that leaves
        the block is also the framework's own error, so its text is not masked.
        """
        mode = self._mode(timeout, readonly=readonly, by_hand=True)
        has_context = not isinstance(ctx, Caller)
        caller = self.caller(ctx) if has_context else ctx
        request = self._request_of(ctx) if has_context else None
        if has_context and (server := self._server_of(ctx)) is not None:
            self._meet(server)
        elif has_context and not isinstance(ctx, self.context_type):
            # A low-level server has one handler for all tools, and they are unseen.
            self._advice.has_own_creator = True

        def new_call() -> Call:
            call = Call(partial(self._error_in, ctx))
            call.request = request
            return call

        return CallerBlock(new_call, mode, caller, session_id, has_context)

    def install(
        self,
        server: Any,
        *,
        tools: Iterable[str] = _USUAL_TOOLS,
        describe: Callable[[S], str] | None = None,
    ) -> None:
        """Add tools with which the model manages sessions. All but `end` and `undo` need handles.

        Args:
            server: The framework's server.
            tools: Any of "create", "end", "list", "fork" and "undo", for `create_<noun>`,
                `list_<plural>` and so on. "undo" needs a store with an `undo_depth`.
            describe: Returns a line of text about a state. With it, the list tool is added, and
                its `details` have that line too.
        """
        if self._can_hook("install", server):
            self._meet(server)
            self._claim_namespace(server)
            self._servers[server] = True
            if attachment := self._attachment_on(server):
                self._set_stand_ins(server, attachment, [])
        for function in self._session_tools(tools, describe):
            self.add_tool(server, function)
            self._advice.declared.append(signature_of(function))

    def serve_files(self, server: Any, base_url: str) -> None:
        """Add the HTTP routes behind `upload_url` and `download_url`, before the app is made.

        Args:
            server: The framework's server.
            base_url: Where users reach the server's app, such as "https://shop.example.com".
        """
        from ._link_routes import add_routes  # Late, since they import Starlette and cryptography.
        from ._links import Links

        links = Links(self._setup.store, self._setup.resolver.noun, base_url)
        self._can_hook("serve_files", server)
        add_routes(server, links)
        self._links = links

    def upload_url(self, session: Session[S], name: str, expires: _arguments.Duration = 600) -> str:
        """Return a link to which anybody can PUT this blob. In a browser it shows a form."""
        return self._served_links().url("upload", session, name, expires)

    def download_url(
        self, session: Session[S], name: str, expires: _arguments.Duration = 600
    ) -> str:
        """Return a link from which anybody can GET this blob, as it is at that time."""
        return self._served_links().url("download", session, name, expires)

    def _served_links(self) -> "Links":
        if self._links is None:
            raise SessionError(
                "This server has no links for files. "
                "Its author must call sessions.serve_files(server, base_url) at start-up."
            )
        return self._links

    # An adapter that can hook into its framework's servers also supplies the next eight.

    def _prepare(self) -> None:
        """Do what must come before any call, on whichever server."""

    def _can_hook(self, method: str, server: Any) -> bool:
        """Raise `TypeError` for a server of the wrong kind."""
        return False

    def _hook(self, server: Any) -> None:
        """Make a server's requests begin and end in a `Call`, unless they do already."""

    def _set_stand_ins(self, server: Any, attachment: Attachment, tools: Iterable[Any]) -> None:
        """Put these functions in the place of a server's stand-ins."""

    def _tools_of(self, server: Any) -> Iterable[Registration]:
        return ()

    def _server_of(self, ctx: Any) -> Any:
        return None

    def _request_of(self, ctx: Any) -> object:
        """The one object that all contexts of a request share, if there is one."""
        return None

    def _error_in(self, ctx: Any, error: SessionError) -> Exception:
        """The error that gets its text through from wherever `ctx` was handed out."""
        return self._error_in_tool(error)

    def _error_in_tool(self, error: SessionError) -> Exception:
        return self.tool_error(explain(error))

    def _mode(self, timeout: _arguments.Duration | None, **options: Any) -> Mode:
        return Mode(setup=self._setup, timeout=self._setup.store.timeout(timeout), **options)

    def _attachment_on(self, server: Any) -> Attachment | None:
        return next((each for each in attachments_of(server) if each.setup is self._setup), None)

    def _meet(self, server: Any) -> None:
        self._servers.setdefault(server, False)
        self._hook(server)

    def _claim_namespace(self, server: Any) -> None:
        kind = type(server).__name__
        self._setup.store.claim_namespace(
            kind if _RANDOM_ENDING.sub("", server.name) == kind else server.name
        )

    def _registered(self) -> Iterator[tuple[str, str, ToolSignature | None]]:
        call = running_call()
        for server in list(self._servers):
            prefix = call.prefixes.get(server, "") if call else ""
            for tool in self._tools_of(server):
                yield prefix, tool.name, signature_of(tool.function)

    def _registration(self, ctx: Any, signature: ToolSignature) -> Registration:
        """Find the tool that the server has made of an injected function."""
        unseen = Registration(signature.name, None)
        if isinstance(ctx, Caller) or (server := self._server_of(ctx)) is None:
            return unseen
        self._meet(server)
        tools = {signature_of(each.function): each for each in self._tools_of(server)}
        # Otherwise it may be one of several mounted servers, of which any can be called first.
        if tools.keys() >= self._injected_tools:
            self._claim_namespace(server)
        return tools.get(signature, unseen)

    def _session_tools(
        self, kinds: Iterable[str], describe: Callable[[S], str] | None
    ) -> list[Callable[..., Any]]:
        functions = []
        for kind, tool in SessionTools(self.store, self._setup, describe).choose(kinds).items():
            signature = ToolSignature(tool.function(), self.context_type)
            function = self._expose(signature, tool.run, tool.mode, takes_id=tool.takes_id)
            vars(function)["hints"] = tool.effects | {"openWorldHint": False}
            self._advice.roles[signature] = kind
            functions.append(function)
        return functions

    def _injected(self, tool: Callable[..., Any], mode: Mode, frame: FrameType) -> Any:
        signature = ToolSignature(tool, self.context_type, frame)
        for expected in filter(self._setup.store.is_another_class, signature.state_types):
            message = "%s expects Session[%s], which is not its store's state="
            log.warning(message, signature.name, expected.__name__)
        uses_threads = not inspect.iscoroutinefunction(tool)
        mode = evolve(mode, tool=signature.name, uses_threads=uses_threads)
        function = self._expose(signature, tool, mode, takes_id=not mode.new)
        self._injected_tools.add(signature)
        if mode.new:
            self._advice.roles[signature] = "create"
            self._advice.declared.append(signature)
        return InjectedMethod(function) if signature.is_method else function

    def _expose(
        self, signature: ToolSignature, tool: Callable[..., Any], mode: Mode, *, takes_id: bool
    ) -> Callable[..., Any]:
        """Return the function that the framework registers."""
        resolver = self._setup.resolver
        id_name = resolver.argument if takes_id else None
        registration: Registration | None = None

        async def wrapper(*args: Any, **arguments: Any) -> Any:
            nonlocal registration, mode
            if args or signature.aliases:
                arguments = signature.by_name(args, arguments)
            if signature.context:
                ctx = arguments.get(signature.context)
            else:
                ctx = arguments.pop(ADDED_CONTEXT, None)
            if ctx is None:
                name = signature.name
                raise TypeError(f"{name} was not called by its server. Call {name}.plain instead.")
            given = arguments.pop(id_name, None) if id_name else None
            if registration is None:
                registration = self._registration(ctx, signature)
                mode = evolve(mode, tool=mode.tool and registration.name)
            known = registration
            hooked = call_that_expects(signature)

            async def run_tool(call: Call) -> Any:
                session = {signature.session: call.session} if signature.session else {}
                if mode.uses_threads and known.in_thread:
                    result = await in_thread(partial(tool, **arguments, **session))
                else:
                    result = tool(**arguments, **session)
                    result = await result if inspect.isawaitable(result) else result
                # A background task passes no hook, so its result would be checked too late.
                if not hooked and known.results and not hasattr(known.function, "__wrapped__"):
                    known.results.check(result)
                return result

            call = hooked or Call(self._error_in_tool)
            has_context = type(ctx) is not Caller
            caller = self.caller(ctx) if has_context else ctx
            call.request = self._request_of(ctx) if has_context else None
            if hooked:
                return await call.use(mode, caller, given, run_tool, known.results)
            unsent = ("self", signature.context)
            call.arguments = {name: each for name, each in arguments.items() if name not in unsent}
            return await call.run(lambda _: call.use(mode, caller, given, run_tool, known.results))

        signature.apply_to(wrapper, id_name, resolver.description)
        return wrapper
