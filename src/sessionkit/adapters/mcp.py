"""The adapter for the official MCP SDK, 2.x and 1.x, high- and low-level."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from .._values import S
from ._base import BaseAdapter
from ._caller import Caller
from ._requests import caller_from

__all__ = ["SessionAdapter"]

if find_spec("mcp") is None:
    raise ModuleNotFoundError(
        "This adapter needs the MCP SDK: install mcp-sessionkit's `mcp` extra.", name="mcp"
    )

_IS_SDK_2 = find_spec("mcp.server.mcpserver") is not None
_PACKAGE = "mcp.server.mcpserver" if _IS_SDK_2 else "mcp.server.fastmcp"
_INVALID_PARAMS = -32602


def _serves_http(ctx: Any) -> bool:
    """If so, a `server.call_tool()` from a route or from another tool may be on anybody's behalf."""
    try:
        return (ctx.mcp_server if _IS_SDK_2 else ctx.fastmcp).session_manager is not None
    except (RuntimeError, ValueError):
        return False


class SessionAdapter(BaseAdapter[S]):
    """Sessions for `MCPServer` (`FastMCP` in SDK 1) and, through `open`, for the low-level `Server`."""

    context_type = import_module(_PACKAGE).Context

    def caller(self, ctx: Any) -> Caller:
        context = self._request_context(ctx)
        return caller_from(context, may_be_local=context is not None or not _serves_http(ctx))

    def tool_error(self, message: str) -> Exception:
        error: Exception = import_module(f"{_PACKAGE}.exceptions").ToolError(message)
        return error

    def add_tool(self, server: Any, function: Callable[..., Any]) -> None:
        if not isinstance(
            server, getattr(import_module(_PACKAGE), "MCPServer" if _IS_SDK_2 else "FastMCP")
        ):
            raise TypeError(
                f"install() needs the SDK's high-level server, not {type(server).__name__}. "
                "For the fastmcp package, use sessionkit.adapters.fastmcp. "
                "On a low-level server, call store.create() from your own tool handler."
            )
        server.add_tool(function)

    def _request_context(self, ctx: Any) -> Any:
        if self.context_type in type(ctx).__mro__:  # pydantic's isinstance is slow.
            try:
                return ctx.request_context
            except ValueError:  # Outside a request, as in `server.call_tool()`.
                return None
        # Anything else must not pass for a local caller just because it has no request.
        if not all(hasattr(ctx, name) for name in ("request", "meta", "session")):
            raise TypeError(
                f"ctx must be the SDK's Context, its request context or a Caller, not {type(ctx).__name__}."
            )
        return ctx

    def _error_in(self, ctx: Any, message: str) -> Exception:
        method = getattr(self._request_context(ctx), "method", "tools/call")
        if not _IS_SDK_2 or (isinstance(ctx, self.context_type) and method == "tools/call"):
            return self.tool_error(message)
        # Anywhere but in a high-level tool, SDK 2 masks ToolError too.
        error: Exception = import_module("mcp.shared.exceptions").MCPError(_INVALID_PARAMS, message)
        return error
