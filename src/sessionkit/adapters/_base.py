"""What every framework's adapter shares: the calls that an author makes."""

import logging
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, Protocol, TypeVar, overload
from weakref import WeakKeyDictionary, WeakSet

from attrs import evolve

from .._arguments import Duration
from .._errors import SessionError
from .._store._for_adapters import StoreAccess
from .._store._session import Session
from .._store._store import SessionStore
from .._values import S
from ..status import StatusBoard
from ._advice import Advice
from ._attachment import Attachment, ToolChoice, attachments_of
from ._call import Mode, Registration, Setup, calls, injected, mode_of
from ._identity._caller import Caller, Identifier, token_owner
from ._identity._resolver import Resolver
from ._identity._sources import by_handle
from ._messages import explain
from ._own_block import OwnBlock
from ._publisher import Publisher
from ._replay import call_id_reader
from ._signature import InjectedMethod, ToolSignature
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
        replay: bool | Identifier | None = None,
    ) -> None:
        if not isinstance(store, SessionStore):
            raise TypeError(f"store must be a SessionStore, not {type(store).__name__}.")
        self.store = store
        access = StoreAccess(store)
        publisher = None if status is None else Publisher(status)
        if publisher is not None:
            access.on_erase.append(publisher.erase)
        self._servers: WeakSet[Any] = WeakSet()  # Those that it has met.
        # The holder of the tools that `attach` has installed on a server, or None after `install`.
        self._stand_ins: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        # The names of tools, which may be on a server that it has yet to meet.
        self._declared: dict[Mode, str] = {}
        self._advice = Advice(noun, plural, self._tools_with_role)
        resolver = Resolver(access, identify, owner, self._advice)
        call_id, make_error = call_id_reader(replay), partial(self._error_in, None)
        self._setup = Setup(
            access, resolver, publisher, call_id, self.caller, self._request_of, make_error
        )
        self._links: Links | None = None
        self._is_low_level = False

    def attach(
        self,
        server: Any,
        *,
        skip: ToolChoice = (),
        readonly: ToolChoice = (),
        timeout: Duration | None = None,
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
        attachment = Attachment(self._setup, self._setup.store.timeout(timeout), skip, readonly)
        if self._server_type is None:
            raise NotImplementedError("This adapter cannot attach. Use @sessions.inject instead.")
        self._adopt("attach", server)
        if any(each.setup is self._setup for each in attachments_of(server)):
            raise ValueError("This server is attached already. Call attach() once.")
        attachments_of(server).append(attachment)
        if self._setup.resolver.has_handles and server not in self._stand_ins:
            self._stand_ins[server] = self._new_stand_ins(server)
            for function, mode in SessionTools(self.store, self._setup, None).choose(_USUAL_TOOLS):
                self.add_tool(self._stand_ins[server], self._expose(function, mode))

    @overload
    def inject(self, tool: Callable[P, R], /) -> InjectedTool[P, R]: ...
    @overload
    def inject(
        self, /, *, readonly: bool = False, new: bool = False, timeout: Duration | None = None
    ) -> Injector: ...
    def inject(
        self,
        tool: Callable[..., Any] | None = None,
        /,
        *,
        readonly: bool = False,
        new: bool = False,
        timeout: Duration | None = None,
    ) -> Any:
        """Run a tool inside its caller's block. Put this below the framework's own decorator.

        The tool commits if it returns a result that is no error. With `new=True` it gets a session
        under a new handle, and should return `session.id`.
        """
        mode = Mode(self._setup, self._setup.store.timeout(timeout), readonly=readonly, new=new)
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
        timeout: Duration | None = None,
    ) -> OwnBlock[S]:
        """Open the caller's session under `with` or `async with`.

        `ctx` is the framework's context or a `Caller`. With a context, a `SessionError` that leaves
        the block is also the framework's own error, so its text is not masked.
        """
        mode = Mode(self._setup, self._setup.store.timeout(timeout), readonly=readonly)
        block: OwnBlock[S] = OwnBlock(mode, ctx, session_id, calls.get())
        if isinstance(ctx, Caller):
            return block
        block.make_error = partial(self._error_in, ctx)
        if (server := self._server_of(ctx)) is not None:
            self._meet(server)
        elif not isinstance(ctx, self.context_type):
            # A low-level server has one handler for all tools, and they are unseen.
            self._is_low_level = True
        return block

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
        if self._server_type is not None:
            self._adopt("install", server)
            if (stand_ins := self._stand_ins.get(server)) is not None:
                for kind in _USUAL_TOOLS:
                    stand_ins.remove_tool(f"{kind}_{self._advice.noun}")
            self._stand_ins[server] = None
        for function, mode in SessionTools(self.store, self._setup, describe).choose(tools):
            self.add_tool(server, self._expose(function, mode))
            self._declared[mode] = function.__name__

    def serve_files(self, server: Any, base_url: str) -> None:
        """Add the HTTP routes behind `upload_url` and `download_url`, before the app is made.

        Args:
            server: The framework's server.
            base_url: Where users reach the server's app, such as "https://shop.example.com".
        """
        from ._link_routes import add_routes  # Late, since they import Starlette and cryptography.
        from ._links import Links

        links = Links(self._setup.store, self._setup.resolver.noun, base_url)
        self._check_server("serve_files", server)
        add_routes(server, links)
        self._links = links

    def upload_url(self, session: Session[S], name: str, expires: Duration = 600) -> str:
        """Return a link to which anybody can PUT this blob. In a browser it shows a form."""
        return self._served_links().url("upload", session, name, expires)

    def download_url(self, session: Session[S], name: str, expires: Duration = 600) -> str:
        """Return a link from which anybody can GET this blob, as it is at that time."""
        return self._served_links().url("download", session, name, expires)

    def _served_links(self) -> "Links":
        if self._links is None:
            raise SessionError(
                "This server has no links for files. "
                "Its author must call sessions.serve_files(server, base_url) at start-up."
            )
        return self._links

    # An adapter that can hook into its framework's servers also supplies the next seven.

    _server_type: ClassVar[type | None] = None

    def _hook(self, server: Any) -> None:
        """Make a server's requests begin and end in a `Call`, unless they do already."""

    def _new_stand_ins(self, server: Any) -> Any:
        """Return a holder of tools that the server offers unless it has its own of that name."""

    def _tools_of(self, server: Any) -> Iterable[Registration]:
        return ()

    def _server_of(self, ctx: Any) -> Any:
        return None

    def _request_of(self, ctx: Any) -> object:
        """The one object that all contexts of a request share, if there is one."""
        return None

    def _error_in(self, ctx: Any, error: SessionError) -> Exception:
        """The error that gets its text through from where `ctx` is used, or else from a tool."""
        return self.tool_error(explain(error))

    def _check_server(self, method: str, server: Any) -> None:
        if (kind := self._server_type) and not isinstance(server, kind):
            raise TypeError(
                f"{method}() needs a {kind.__module__}.{kind.__name__}, not a "
                f"{type(server).__module__}.{type(server).__name__}. Use your framework's adapter, "
                "or on a low-level server sessions.open(ctx) and store.create() in your handlers."
            )

    def _adopt(self, method: str, server: Any) -> None:
        self._check_server(method, server)
        self._meet(server)
        self._claim_namespace(server)

    def _meet(self, server: Any) -> None:
        self._servers.add(server)
        self._hook(server)

    def _claim_namespace(self, server: Any) -> None:
        kind = type(server).__name__
        self._setup.store.claim_namespace(
            kind if _RANDOM_ENDING.sub("", server.name) == kind else server.name
        )

    def _tools_with_role(self, role: str) -> str:
        """Their names as clients see them, which a server or a mount may have changed."""
        usual = f"create_{self._advice.noun}" if role == "create" else None
        names: dict[object, Any] = {None: self._is_low_level and usual}
        names |= {mode: name for mode, name in self._declared.items() if mode.role == role}
        prefixes = calls.get()[0].prefixes if calls.get() else {}
        for server in list(self._servers):
            for tool in self._tools_of(server):
                mode = mode_of(tool.function)
                if tool.name == usual or (mode and mode.setup is self._setup and mode.role == role):
                    names[mode or tool.name] = prefixes.get(server, "") + tool.name
        return " or ".join(dict.fromkeys(filter(None, names.values())))

    def _registration(self, mode: Mode, name: str, ctx: Any) -> Registration:
        """Find the tool that the server has made of an injected function."""
        if isinstance(ctx, Caller) or (server := self._server_of(ctx)) is None:
            return Registration(name)
        self._meet(server)
        tools = {mode_of(each.function): each for each in self._tools_of(server)}
        # Otherwise it may be one of several mounted servers, of which any can be called first.
        if tools.keys() >= self._declared.keys():
            self._claim_namespace(server)
        return tools.get(mode, Registration(name))

    def _injected(self, tool: Callable[..., Any], mode: Mode, frame: FrameType) -> Any:
        signature = ToolSignature(tool, self.context_type, frame)
        for expected in filter(self._setup.store.is_another_class, signature.state_types):
            message = "%s expects Session[%s], which is not its store's state="
            log.warning(message, signature.name, expected.__name__)
        mode = evolve(mode, tool=signature.name, role="create" if mode.new else None)
        function = injected(signature, mode, self._registration)
        self._declared[mode] = signature.name
        return InjectedMethod(function) if signature.is_method else function

    def _expose(self, function: Callable[..., Any], mode: Mode) -> Callable[..., Any]:
        return injected(ToolSignature(function, self.context_type), mode, self._registration)
