"""How an adapter hooks into a FastMCP server: above all its middleware, and below it."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.server.dependencies import get_context, get_server
from fastmcp.server.middleware import Middleware
from fastmcp.server.providers.addressing import parse_hashed_backend_name
from fastmcp.tools import Tool
from fastmcp.utilities.versions import VersionSpec

from ..._errors import SessionError
from ..._store._for_adapters import no_session_hooks
from .._attachment import Attachment
from .._base import Served
from .._call import Call, Route, Setup, call_that_expects, watching_calls
from .._identity._caller import Caller, caller_from
from .._messages import ErrorMaker, unmasked
from .._signature import signature_of
from ._results import Results


class _Origin(NamedTuple):
    """Where a tool comes from.

    Attributes:
        function: What it runs in the end, if that can be seen.
        route: The mounted servers on the way to that, and its signature if it is injected.
        has_session: Whether it is injected or installed, or on a server that is attached itself.
    """

    function: Any
    route: Route
    has_session: bool

    @property
    def is_relay(self) -> bool:
        """Whether a transform has made it to call other tools, as the search transform does."""
        module = getattr(self.function, "__module__", None) or ""
        return module.startswith("fastmcp.") and ".transforms" in module


class SessionMiddleware(Middleware):
    """A server's first middleware. It makes each request that may have a session a `Call`."""

    def __init__(
        self,
        server: FastMCP,
        served: Served,
        setup: Setup,
        caller_of: Callable[[Any], Caller],
        make_error: ErrorMaker,
    ) -> None:
        self.served = served
        self._server = server
        self._setup = setup
        self._caller_of = caller_of
        self._make_error = make_error

    def _attachment_of(self, tool: Tool | None, origin: _Origin) -> Attachment | None:
        attachment = self.served.attachment
        if attachment is None or tool is None or origin.has_session or origin.is_relay:
            return None
        return None if attachment.skips(tool) else attachment

    async def on_list_tools(self, context: Any, call_next: Any) -> Any:
        tools = await call_next(context)
        return [await self._shown(tool) for tool in tools] if self.served.attachment else tools

    async def _shown(self, tool: Tool) -> Any:
        # A cache returns bare copies, which do not show where a tool comes from.
        own = await _find(self._server, tool.name, tool.version) if type(tool) is Tool else tool
        attachment = self._attachment_of(own, await _origin(own))
        return attachment.with_id(tool) if attachment else tool

    async def on_call_tool(self, context: Any, call_next: Any) -> Any:
        message, ctx = context.message, context.fastmcp_context
        tool = await _find(self._server, message.name, _requested_version(context))
        origin = await _origin(tool)
        attachment = self._attachment_of(tool, origin)
        if tool is None or not (attachment or origin.has_session or origin.is_relay):
            return await call_next(context)
        layer = self._server, message.name

        async def handle(call: Call) -> Any:
            call.found[layer] = tool, origin
            call.request = ctx.request_context
            if self.served.attachment is None or origin.has_session:
                return await call_next(context)
            call.given, own = self.served.attachment.split(tool, message.arguments or {})
            if attachment is not None:
                await call.open_early(attachment.mode(tool), self._caller_of(ctx), call.given)
            without_id = message.model_copy(update={"arguments": own})
            return await call_next(context.copy(message=without_id))

        if call := call_that_expects(self._setup, layer):  # That of a server which mounts this one.
            return await handle(call)
        return await Call(self._setup, self._make_error, (layer,)).run(handle)

    def below_middleware(self, call_tool: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap `server.call_tool`, which the last middleware calls, whenever that was added."""

        @wraps(call_tool)
        async def call_in_block(name: str, arguments: Any = None, **options: Any) -> Any:
            if options.get("run_middleware", True):
                return await call_tool(name, arguments, **options)
            run, layer = partial(call_tool, name, **options), (self._server, name)
            call = call_that_expects(self._setup, layer)
            if call is not None and layer in call.found:
                tool, origin = call.found[layer]
                attempt = partial(self._attempt, tool, origin, arguments or {}, run)
                return await call.attempt(origin.route, attempt)
            # It may have no session. Or middleware has chosen another tool, or was passed by.
            version = getattr(options.get("version"), "eq", None)
            tool = await _find(self._server, name, version) if self.served.attachment else None
            origin = await _origin(tool)
            if tool is None or not self._attachment_of(tool, origin):
                return await run(arguments)
            attempt = partial(self._attempt, tool, origin, arguments or {}, run)
            return await Call(self._setup, self._make_error).run(attempt)

        return call_in_block

    async def _attempt(
        self, tool: Tool, origin: _Origin, arguments: Any, run: Callable[..., Any], call: Call
    ) -> Any:
        results = Results(tool)
        if attachment := self._attachment_of(tool, origin):
            caller = self._caller_of(_context(self._server))
            threads = not inspect.iscoroutinefunction(origin.function)
            result = await attachment.use(
                call, tool, caller, arguments, run, results, uses_threads=threads
            )
        else:
            result = await run(arguments)
        if call.session is not None:
            results.check(result)
        return result

    async def on_read_resource(self, context: Any, call_next: Any) -> Any:
        message, attachment = context.message, self.served.attachment

        async def templates() -> list[str]:
            listed = await self._server.list_resource_templates(run_middleware=False)
            return [each.uri_template for each in listed]

        def read(uri: str) -> Any:
            return call_next(context.copy(message=message.model_copy(update={"uri": uri})))

        with watching_calls() as calls:
            if attachment is None:
                result = await call_next(context)
            else:
                caller, uri = self._caller_of(context.fastmcp_context), str(message.uri)
                result = await attachment.read(caller, uri, templates, read, self._make_error)
        if any(call.target for call in calls) and hasattr(result, "cache_scope"):
            return result.model_copy(update={"ttl_ms": 0, "cache_scope": "private"})
        return result

    async def on_get_prompt(self, context: Any, call_next: Any) -> Any:
        if self.served.attachment is None:
            return await call_next(context)
        caller, run = self._caller_of(context.fastmcp_context), partial(call_next, context)
        arguments = context.message.arguments
        return await self.served.attachment.render(caller, arguments, run, self._make_error)


async def _origin(tool: Any) -> _Origin:
    route: list[object] = []
    is_attached = False
    while tool is not None and not hasattr(tool, "fn"):
        if mounted := getattr(tool, "_server", None):  # Nothing public leads to that server.
            ours = [each for each in mounted.middleware if isinstance(each, SessionMiddleware)]
            is_attached |= any(each.served.attachment for each in ours)
            name = tool.get_span_attributes()["fastmcp.delegate.original_name"]
            route.append((mounted, name))
            tool = await _find(mounted, name, tool.version)
        else:
            tool = getattr(tool, "parent_tool", None)  # It may have been transformed.
    function = getattr(tool, "fn", None)
    signature = signature_of(function)
    return _Origin(function, (*route, signature), is_attached or signature is not None)


async def _find(server: FastMCP, name: str, version: str | None) -> Tool | None:
    """Look a tool up as `call_tool` does. An app's widget calls it by a hashed name."""
    tool = await server.get_tool(name, VersionSpec(eq=version) if version else None)
    if tool is None and (hashed := parse_hashed_backend_name(name)):
        return await server.get_tool_by_hash(*hashed)
    return tool


def _context(server: FastMCP) -> Any:
    try:
        return get_context()
    except RuntimeError:
        return Context(server)


def _requested_version(context: Any) -> str | None:
    """FastMCP 4 puts it in the message, and FastMCP 3 leaves it in the request."""
    meta = context.message.meta or caller_from(context.fastmcp_context.request_context).meta
    ours = meta.get("fastmcp") if isinstance(meta, dict) else None
    version = ours.get("version") if isinstance(ours, dict) else None
    return version if isinstance(version, str) else None


def _explain_no_session(error: SessionError) -> SessionError:
    """A background task runs outside all middleware, and its error would be masked."""
    try:
        get_server()
    except RuntimeError:
        return error
    return unmasked(error, lambda error: ToolError(str(error)))


no_session_hooks.append(_explain_no_session)
