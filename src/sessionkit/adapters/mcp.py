"""The adapter for the official MCP SDK, 2.x and 1.x, high- and low-level."""

from collections.abc import Callable, Iterable
from functools import partial, update_wrapper, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from weakref import WeakSet

from .._errors import InvalidSessionId, SessionError, SessionNotFound
from .._values import S
from ._attachment import attachment_for, attachments_of
from ._base import BaseAdapter
from ._call import Call, Registration, call_for, mode_of, watching_blocks
from ._identity._caller import Caller, caller_from
from ._messages import explain
from ._replay import ResultFormat
from ._threads import in_thread

__all__ = ["SessionAdapter"]

if find_spec("mcp") is None:
    raise ModuleNotFoundError(
        "This adapter needs the MCP SDK: install mcp-sessionkit's `mcp` extra.", name="mcp"
    )

_IS_SDK_2 = find_spec("mcp.server.mcpserver") is not None
_PACKAGE = "mcp.server.mcpserver" if _IS_SDK_2 else "mcp.server.fastmcp"
_INVALID_PARAMS = -32602
_INTERNAL_ERROR = -32603
_TRACING = "OpenTelemetryMiddleware"

_sdk = import_module(_PACKAGE)
_types = import_module("mcp.types")
_ToolError = import_module(f"{_PACKAGE}.exceptions").ToolError
_Server = _sdk.MCPServer if _IS_SDK_2 else _sdk.FastMCP
_hooked: WeakSet[Any] = WeakSet()


def _request_context(ctx: Any) -> Any:
    if _sdk.Context in type(ctx).__mro__:  # pydantic's isinstance is slow.
        try:
            return ctx.request_context
        except ValueError:  # Outside a request, as in `server.call_tool()`.
            return None
    # Anything else must not pass for a local caller just because it has no request.
    if not all(hasattr(ctx, name) for name in ("request", "meta", "session")):
        raise TypeError(
            "ctx must be the SDK's Context, its request context or a Caller, "
            f"not {type(ctx).__name__}."
        )
    return ctx


def _error_in(ctx: Any, error: SessionError) -> Any:
    """Anywhere but in a high-level tool, SDK 2 masks `ToolError` too. `None` stands for a tool."""
    method = getattr(ctx and _request_context(ctx), "method", "tools/call")
    if not _IS_SDK_2 or (isinstance(ctx, _sdk.Context | None) and method == "tools/call"):
        return _ToolError(explain(error))
    is_callers_fault = isinstance(error, InvalidSessionId | SessionNotFound)
    code = _INVALID_PARAMS if is_callers_fault else _INTERNAL_ERROR
    return import_module("mcp.shared.exceptions").MCPError(code, explain(error))


_tool_error = partial(_error_in, None)


class SessionAdapter(BaseAdapter[S]):
    """Sessions for `MCPServer` (`FastMCP` in SDK 1) and, by `open`, for the low-level `Server`."""

    context_type = _sdk.Context
    _server_type = _Server
    _error_in = staticmethod(_error_in)
    _request_of = staticmethod(_request_context)

    def caller(self, ctx: Any) -> Caller:
        """Describe the call behind the SDK's `Context`, or behind a low-level request context."""
        if (context := _request_context(ctx)) is not None:
            return caller_from(context)
        try:  # Once the server speaks HTTP, a route may call a tool on anybody's behalf.
            return Caller(local=getattr(self._server_of(ctx), "session_manager", None) is None)
        except RuntimeError:
            return Caller(local=True)

    def tool_error(self, message: str) -> Exception:
        """Return the SDK's `ToolError`."""
        error: Exception = _ToolError(message)
        return error

    def add_tool(self, server: Any, function: Callable[..., Any]) -> None:
        """Register one of `install`'s tools."""
        hints = getattr(function, "hints", None)
        server.add_tool(function, annotations=hints and _types.ToolAnnotations(**hints))

    def _new_stand_ins(self, server: Any) -> Any:
        own, spare = _tool_manager(server), import_module(f"{_PACKAGE}.tools").ToolManager()
        get_tool, list_tools = own.get_tool, own.list_tools
        own.get_tool = lambda name: get_tool(name) or spare.get_tool(name)
        own.list_tools = lambda: [
            *(tool for tool in spare.list_tools() if not get_tool(tool.name)),
            *list_tools(),
        ]
        return spare

    def _tools_of(self, server: Any) -> Iterable[Registration]:
        for tool in _tool_manager(server).list_tools():
            yield Registration(tool.name, tool.fn, _Results(tool.fn_metadata.convert_result))

    def _server_of(self, ctx: Any) -> Any:
        try:
            return ctx.mcp_server if _IS_SDK_2 else ctx.fastmcp
        except (AttributeError, ValueError):
            return None

    def _hook(self, server: Any) -> None:
        _hook(server)


def _then_hooking(method: Callable[..., None]) -> Callable[..., None]:
    """Have a method hook its server, once that has an injected tool or lets clients cache."""

    @wraps(method)
    def call_and_hook(server: Any, *args: Any, **options: Any) -> None:
        method(server, *args, **options)
        tools = () if server in _hooked else _tool_manager(server).list_tools()
        if options.get("cache_hints") or any(mode_of(tool.fn) for tool in tools):
            _hook(server)

    return call_and_hook


# Nothing leads from `inject` or `open` to its server, and from within a request it is too late.
_Server.__init__ = _then_hooking(_Server.__init__)
_Server.add_tool = _then_hooking(_Server.add_tool)


def _hook(server: Any) -> None:
    if server in _hooked:
        return
    _hooked.add(server)
    _hook_tools(server)
    _hook_resources_and_prompts(server)
    if _IS_SDK_2:
        # The SDK's tracing stays first, so that the commit lies within the call's span.
        is_traced = [type(each).__name__ for each in server.middleware[:1]] == [_TRACING]
        server.middleware.insert(int(is_traced), partial(_around_request, server))


async def _around_request(server: Any, ctx: Any, call_next: Any) -> Any:
    """SDK 2's outermost middleware. Its results are as they go on the wire."""
    if ctx.method == "resources/read":
        with watching_blocks() as blocks:
            result = await call_next(ctx)
        if any(block.target for block in blocks) and "ttlMs" in result:
            return {**result, "ttlMs": 0, "cacheScope": "private"}
        return result
    if ctx.method != "tools/call":
        return await call_next(ctx)
    call, result = Call(_tool_error), {}

    async def handle() -> Any:
        nonlocal result
        result = await call_next(ctx)
        if isinstance(result, dict) and result.get("isError"):
            call.failure = call.failure or Exception("An error result.")
        return result

    try:
        return await call.run(handle(), {(server, str((ctx.params or {}).get("name"))): None})
    except _ToolError as error:
        if not result:
            raise
        # The commit has failed, outside the SDK's own handling.
        envelope = {key: result[key] for key in ("resultType", "_meta") if key in result}
        return envelope | {"content": [{"type": "text", "text": str(error)}], "isError": True}


def _hook_tools(server: Any) -> None:
    # Middleware alone would not do: SDK 1 has none, and `server.call_tool()` passes it by.
    manager = _tool_manager(server)
    list_tools, call_tool = manager.list_tools, manager.call_tool

    def shown(tool: Any) -> Any:
        attachment = None if mode_of(tool.fn) else attachment_for(server, tool)
        return attachment.with_id(tool) if attachment else tool

    async def call_in_block(
        name: str, arguments: dict[str, Any], context: Any = None, convert_result: bool = False
    ) -> Any:
        tool = manager.get_tool(name)
        mode = tool and mode_of(tool.fn)
        attachment = attachment_for(server, tool) if tool and not mode else None
        run = partial(call_tool, name, context=context, convert_result=convert_result)
        if not (mode or attachment):
            return await run(arguments)
        call = call_for((server, name), _tool_error, dict(arguments))
        call.arguments = arguments
        if attachment is None:
            return await call.run(run(arguments), {mode: None})
        # SDK 1 would run a `def` tool on the event loop, and SDK 2 in a pool of fixed size.
        if not tool.is_async:
            tool.fn, tool.is_async = update_wrapper(_Threaded(tool.fn), tool.fn), True
        mode, own = attachment.take_id(call, tool, arguments)
        work = call.use(mode, _context(server, context), None, lambda _: run(own), _CONVERTED)
        return await call.run(work, {})

    manager.list_tools = lambda: list(map(shown, list_tools()))
    manager.call_tool = call_in_block


def _hook_resources_and_prompts(server: Any) -> None:
    read_resource, get_prompt = server.read_resource, server.get_prompt

    async def templates() -> list[str]:
        listed = await server.list_resource_templates()
        return [each.model_dump(by_alias=True)["uriTemplate"] for each in listed]

    async def read_in_block(uri: Any, context: Any = None) -> Any:
        run = partial(read_resource, context=context) if _IS_SDK_2 else read_resource
        ctx = _context(server, context)
        for attachment in attachments_of(server):
            run = partial(attachment.read, ctx, partial(_error_in, ctx), templates, run)
        return await run(str(uri))

    async def get_in_block(name: str, arguments: Any = None, context: Any = None) -> Any:
        run = partial(get_prompt, name, arguments, *([context] if _IS_SDK_2 else []))
        ctx = _context(server, context)
        for attachment in attachments_of(server):
            run = partial(attachment.render, ctx, partial(_error_in, ctx), arguments, run)
        return await run()

    server.read_resource = read_in_block
    server.get_prompt = get_in_block
    if not _IS_SDK_2:  # It has handed the methods as they were to its low-level server.
        low_level = server._mcp_server  # noqa: SLF001
        low_level.read_resource()(read_in_block)
        low_level.get_prompt()(get_in_block)


class _Results(ResultFormat):
    """Keeps a result as the message that the SDK makes of it."""

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self._convert = convert

    def dump(self, result: Any) -> dict[str, Any]:
        converted = self._convert(result)
        if not isinstance(converted, _types.CallToolResult):  # SDK 1 makes the message later.
            content, structured = converted if isinstance(converted, tuple) else (converted, None)
            converted = _types.CallToolResult(content=content, structuredContent=structured)
        return dict(converted.model_dump(mode="json", by_alias=True, exclude_unset=True))

    def load(self, stored: dict[str, Any]) -> Any:
        return _types.CallToolResult.model_validate(stored)


_CONVERTED = _Results(lambda converted: converted)


class _Threaded(partial[Any]):
    """A `def` tool in a thread of ours. The SDK looks through a `partial` for its parameters."""

    async def __call__(self, /, *args: Any, **arguments: Any) -> Any:
        return await in_thread(super().__call__, *args, **arguments)


def _tool_manager(server: Any) -> Any:
    """Nothing public leads from a server to the functions behind its tools."""
    return server._tool_manager  # noqa: SLF001


def _context(server: Any, passed: Any) -> Any:
    """SDK 1 can find the request of a call that was passed no context."""
    if passed is not None:
        return passed
    return _sdk.Context(mcp_server=server) if _IS_SDK_2 else server.get_context()
