"""The adapter for the official MCP SDK, 2.x and 1.x, high- and low-level."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from .._values import S
from ._attachment import Attachment
from ._base import BaseAdapter, Registration
from ._identity._caller import Caller
from ._requests import caller_from
from ._signature import ToolSignature, signature_of
from ._threads import run_in_thread

__all__ = ["SessionAdapter"]

if find_spec("mcp") is None:
    raise ModuleNotFoundError(
        "This adapter needs the MCP SDK: install mcp-sessionkit's `mcp` extra.", name="mcp"
    )

_IS_SDK_2 = find_spec("mcp.server.mcpserver") is not None
_PACKAGE = "mcp.server.mcpserver" if _IS_SDK_2 else "mcp.server.fastmcp"
_INVALID_PARAMS = -32602

_sdk = import_module(_PACKAGE)
_types = import_module("mcp.types")
_Server = _sdk.MCPServer if _IS_SDK_2 else _sdk.FastMCP


class SessionAdapter(BaseAdapter[S]):
    """Sessions for `MCPServer` (`FastMCP` in SDK 1) and, by `open`, for the low-level `Server`."""

    context_type = _sdk.Context

    def caller(self, ctx: Any) -> Caller:
        """Describe the call behind the SDK's `Context`, or behind a low-level request context."""
        context = _request_context(ctx)
        return caller_from(context, may_be_local=context is not None or not _serves_http(ctx))

    def tool_error(self, message: str) -> Exception:
        """Return the SDK's `ToolError`."""
        error: Exception = import_module(f"{_PACKAGE}.exceptions").ToolError(message)
        return error

    def add_tool(self, server: Any, function: Callable[..., Any]) -> None:
        """Register one of `install`'s tools."""
        _check_server("install", server, "call store.create() from your own tool handler")
        hints = getattr(function, "hints", None)
        server.add_tool(function, annotations=hints and _types.ToolAnnotations(**hints))

    def _request_of(self, ctx: Any) -> object:
        return None if isinstance(ctx, Caller) else _request_context(ctx)

    def _error_in(self, ctx: Any, message: str) -> Exception:
        method = getattr(_request_context(ctx), "method", "tools/call")
        if not _IS_SDK_2 or (isinstance(ctx, self.context_type) and method == "tools/call"):
            return self.tool_error(message)
        # Anywhere but in a high-level tool, SDK 2 masks ToolError too.
        error: Exception = import_module("mcp.shared.exceptions").MCPError(_INVALID_PARAMS, message)
        return error

    async def _registration(self, ctx: Any, signature: ToolSignature) -> Registration | None:
        server = _server_of(ctx)
        if server is None:
            return None
        for tool in _tool_manager(server).list_tools():
            if signature_of(tool.fn) is signature:
                return Registration(tool.name, _Results(tool.fn_metadata.convert_result))
        return Registration(signature.name)

    def _hook(self, server: Any, attachment: Attachment) -> None:
        _check_server("attach", server, "use sessions.open(ctx) in your handlers")
        self._hook_tools(server, attachment)
        self._hook_resources_and_prompts(server, attachment)

    def _hook_tools(self, server: Any, attachment: Attachment) -> None:
        # SDK 2's middleware would not do: a tool's own `server.call_tool()` passes it by.
        manager = _tool_manager(server)
        list_tools, call_tool = manager.list_tools, manager.call_tool
        results = _Results(lambda converted: converted)

        def is_covered(tool: Any) -> bool:
            return signature_of(tool.fn) is None and not attachment.skips(tool)

        def list_with_ids() -> list[Any]:
            return [attachment.with_id(tool) if is_covered(tool) else tool for tool in list_tools()]

        async def call_in_block(
            name: str, arguments: dict[str, Any], context: Any = None, convert_result: bool = False
        ) -> Any:
            tool = manager.get_tool(name)
            if tool is None or not is_covered(tool):
                return await call_tool(name, arguments, context, convert_result=convert_result)
            if not tool.is_async:
                # SDK 1 would run it on the event loop, and SDK 2 in a pool of 40 threads.
                tool.fn = _threaded(tool.fn)
                tool.is_async = True
            context = _default_context(server) if context is None else context
            run = partial(call_tool, name, context=context, convert_result=convert_result)
            caller, request = self.caller(context), self._request_of(context)
            return await attachment.call(
                tool, caller, arguments, run, self.tool_error, results, request
            )

        manager.list_tools = list_with_ids
        manager.call_tool = call_in_block

    def _hook_resources_and_prompts(self, server: Any, attachment: Attachment) -> None:
        read_resource, get_prompt = server.read_resource, server.get_prompt
        id_name = self._setup.resolver.argument

        async def view(method: Any, arguments: tuple[Any, ...], text: object, context: Any) -> Any:
            run = partial(method, *arguments, *([context] if _IS_SDK_2 else []))
            context = _default_context(server) if context is None else context
            make_error = partial(self._error_in, context)
            return await attachment.view(self.caller(context), text, run, make_error)

        async def read_in_block(uri: Any, context: Any = None) -> Any:
            return await view(read_resource, (uri,), uri, context)

        async def get_in_block(name: str, arguments: Any = None, context: Any = None) -> Any:
            given = (arguments or {}).get(id_name)
            return await view(get_prompt, (name, arguments), given, context)

        server.read_resource = read_in_block
        server.get_prompt = get_in_block
        if not _IS_SDK_2:  # It has handed the methods as they were to its low-level server.
            low_level = server._mcp_server  # noqa: SLF001
            low_level.read_resource()(read_in_block)
            low_level.get_prompt()(get_in_block)


class _Results:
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


def _threaded(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    async def threaded(**arguments: Any) -> Any:
        result = await run_in_thread(function, arguments)
        return await result if inspect.isawaitable(result) else result

    return threaded


def _tool_manager(server: Any) -> Any:
    """Nothing public leads from a server to the functions behind its tools."""
    return server._tool_manager  # noqa: SLF001


def _check_server(call: str, server: Any, low_level_advice: str) -> None:
    if not isinstance(server, _Server):
        raise TypeError(
            f"{call}() needs the SDK's high-level server, not {type(server).__name__}. "
            "For the fastmcp package, use sessionkit.adapters.fastmcp. "
            f"On a low-level server, {low_level_advice}."
        )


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


def _default_context(server: Any) -> Any:
    """The context of a call that was passed none. SDK 1 can still find its request."""
    return _sdk.Context(mcp_server=server) if _IS_SDK_2 else server.get_context()


def _server_of(ctx: Any) -> Any:
    try:
        return ctx.mcp_server if _IS_SDK_2 else ctx.fastmcp
    except (AttributeError, ValueError):
        return None


def _serves_http(ctx: Any) -> bool:
    """If so, a `server.call_tool()` from a route may be on anybody's behalf."""
    try:
        return getattr(_server_of(ctx), "session_manager", None) is not None
    except RuntimeError:
        return False
