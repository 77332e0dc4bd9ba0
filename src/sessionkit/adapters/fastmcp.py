"""The adapter for FastMCP, 4.x and 3.x."""

from collections.abc import Callable
from typing import Any

try:
    from fastmcp import Context, FastMCP
    from fastmcp.exceptions import ToolError
    from fastmcp.server.dependencies import get_access_token
except ModuleNotFoundError as _error:
    _error.add_note("This adapter needs FastMCP: install mcp-sessionkit's `fastmcp` extra.")
    raise

from .._values import S
from ._base import BaseAdapter
from ._caller import Caller
from ._requests import caller_from

__all__ = ["SessionAdapter"]


class SessionAdapter(BaseAdapter[S]):
    """Sessions for a `fastmcp.FastMCP` server."""

    context_type = Context

    def caller(self, ctx: Any) -> Caller:
        if not isinstance(ctx, Context):
            raise TypeError(f"ctx must be FastMCP's Context or a Caller, not {type(ctx).__name__}.")
        # A proxied call and a background task have no request either, though they may come from anybody.
        in_background = ctx.is_background_task
        return caller_from(
            ctx.request_context,
            may_be_local=ctx.transport == "stdio" or (ctx.transport is None and not in_background),
            # Elsewhere this can be the token of whoever first used a proxy's client.
            token=get_access_token() if in_background else None,
        )

    def tool_error(self, message: str) -> Exception:
        return ToolError(message)

    def add_tool(self, server: Any, function: Callable[..., Any]) -> None:
        if not isinstance(server, FastMCP):
            raise TypeError(
                f"install() needs a fastmcp.FastMCP server, not {type(server).__module__}.{type(server).__name__}. "
                "For the official SDK use sessionkit.adapters.mcp."
            )
        server.tool(function)
