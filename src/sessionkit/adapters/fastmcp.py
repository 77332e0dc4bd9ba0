"""The adapter for FastMCP, 4.x and 3.x."""

from collections.abc import Callable
from typing import Any

from attrs import evolve

try:
    from fastmcp import Context, FastMCP
    from fastmcp.exceptions import ToolError
    from fastmcp.server.dependencies import get_access_token
    from fastmcp.server.providers import LocalProvider
except ModuleNotFoundError as _error:
    _error.add_note("This adapter needs FastMCP: install mcp-sessionkit's `fastmcp` extra.")
    raise

from .._values import S
from ._attachment import Attachment
from ._base import BaseAdapter, Registration
from ._fastmcp._caches import keep_from_caches
from ._fastmcp._middleware import SessionMiddleware
from ._fastmcp._providers import may_confuse_users, provider_of
from ._fastmcp._results import Results
from ._identity._caller import Caller
from ._requests import caller_from
from ._signature import ToolSignature, signature_of

__all__ = ["SessionAdapter"]


class SessionAdapter(BaseAdapter[S]):
    """Sessions for a `fastmcp.FastMCP` server."""

    context_type = Context

    def caller(self, ctx: Any) -> Caller:
        """Describe the call behind FastMCP's `Context`."""
        if not isinstance(ctx, Context):
            raise TypeError(f"ctx must be FastMCP's Context or a Caller, not {type(ctx).__name__}.")
        # A proxied call and a background task have no request either, but may come from anybody.
        in_background = ctx.is_background_task
        caller = caller_from(
            ctx.request_context,
            may_be_local=ctx.transport == "stdio" or (ctx.transport is None and not in_background),
            # Elsewhere this can be the token of whoever first used a proxy's client.
            token=get_access_token() if in_background else None,
        )
        if caller.token is not None and may_confuse_users(ctx, caller.token):
            return evolve(caller, provider=provider_of(caller.token))
        return caller

    def tool_error(self, message: str) -> Exception:
        """Return FastMCP's `ToolError`."""
        return ToolError(message)

    def add_tool(self, server: Any, function: Callable[..., Any]) -> None:
        """Register one of `install`'s tools."""
        _check_server("install", server)
        server.tool(function, annotations=getattr(function, "hints", None))

    def _caller_of(self, ctx: Any) -> Caller:
        keep_from_caches()
        return super()._caller_of(ctx)

    def _request_of(self, ctx: Any) -> object:
        return ctx.request_context if isinstance(ctx, Context) else None

    async def _registration(self, ctx: Any, signature: ToolSignature) -> Registration | None:
        if not isinstance(ctx, Context):
            return None
        tool: Any
        for provider in ctx.fastmcp.providers:
            if not isinstance(provider, LocalProvider):
                continue
            for tool in await provider.list_tools():
                if signature_of(getattr(tool, "fn", None)) is signature:
                    return Registration(tool.name, Results(tool), tool.run_in_thread)
        return Registration(signature.name)

    def _hook(self, server: Any, attachment: Attachment) -> None:
        _check_server("attach", server)
        id_name = self._setup.resolver.argument
        server.add_middleware(SessionMiddleware(server, attachment, self._caller_of, id_name))


def _check_server(call: str, server: Any) -> None:
    if not isinstance(server, FastMCP):
        raise TypeError(
            f"{call}() needs a fastmcp.FastMCP server, "
            f"not {type(server).__module__}.{type(server).__name__}. "
            "For the official SDK use sessionkit.adapters.mcp."
        )
