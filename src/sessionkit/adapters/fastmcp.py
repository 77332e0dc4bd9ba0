"""The adapter for FastMCP, 4.x and 3.x."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

try:
    from fastmcp import Context, FastMCP
    from fastmcp.exceptions import ToolError
    from fastmcp.server.dependencies import get_access_token
    from fastmcp.server.providers import LocalProvider
except ModuleNotFoundError as _error:
    _error.add_note("This adapter needs FastMCP: install mcp-sessionkit's `fastmcp` extra.")
    raise

from .._store._for_adapters import run
from .._values import S
from ._base import BaseAdapter
from ._call import Registration
from ._fastmcp._caches import guard_response_caches
from ._fastmcp._hooks import hook_all_servers
from ._fastmcp._providers import provider_of
from ._fastmcp._results import Results
from ._identity._caller import Caller, caller_from

__all__ = ["SessionAdapter"]

hook_all_servers()
guard_response_caches()


class SessionAdapter(BaseAdapter[S]):
    """Sessions for a `fastmcp.FastMCP` server."""

    context_type = Context
    _server_type = FastMCP

    def caller(self, ctx: Any) -> Caller:
        """Describe the call behind FastMCP's `Context`."""
        if not isinstance(ctx, Context):
            raise TypeError(f"ctx must be FastMCP's Context or a Caller, not {type(ctx).__name__}.")
        # A proxied call and a background task have no request either, but may come from anybody.
        in_background = ctx.is_background_task
        is_local = ctx.transport == "stdio" or (ctx.transport is None and not in_background)
        # Elsewhere this can be the token of whoever first used a proxy's client.
        token = get_access_token() if in_background else None
        return caller_from(ctx.request_context, is_local, token, partial(provider_of, ctx))

    def tool_error(self, message: str) -> Exception:
        """Return FastMCP's `ToolError`."""
        return ToolError(message)

    def add_tool(self, server: Any, function: Callable[..., Any]) -> None:
        """Register one of `install`'s tools."""
        server.tool(function, annotations=getattr(function, "hints", None))

    def _new_stand_ins(self, server: Any) -> Any:
        server.add_provider(spare := LocalProvider())  # The server's own tools go before these.
        return spare

    def _tools_of(self, server: Any) -> Iterable[Registration]:
        for provider in server.providers:
            if isinstance(provider, LocalProvider):
                with suppress(RuntimeError):  # A transform of the author's waits for something.
                    for tool in run(provider.list_tools()):
                        function = getattr(tool, "fn", None)
                        in_thread = getattr(tool, "run_in_thread", True)
                        yield Registration(tool.name, function, Results(tool), in_thread)

    def _server_of(self, ctx: Any) -> Any:
        return ctx.fastmcp

    def _request_of(self, ctx: Any) -> object:
        return ctx.request_context
