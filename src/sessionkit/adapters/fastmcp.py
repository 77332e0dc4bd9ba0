"""The adapter for FastMCP, 4.x and 3.x."""

import json
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import wraps
from typing import Any

from attrs import evolve

try:
    from fastmcp import Context, FastMCP
    from fastmcp.exceptions import ToolError
    from fastmcp.server.auth import JWTVerifier, MultiAuth
    from fastmcp.server.dependencies import get_access_token, get_server
    from fastmcp.server.middleware import Middleware
    from fastmcp.server.middleware.caching import ResponseCachingMiddleware
    from fastmcp.server.providers import LocalProvider
    from fastmcp.tools import Tool, ToolResult
    from fastmcp.utilities.versions import VersionSpec
    from mcp.types import CallToolResult
except ModuleNotFoundError as _error:
    _error.add_note("This adapter needs FastMCP: install mcp-sessionkit's `fastmcp` extra.")
    raise

from .._errors import SessionError
from .._store._session import no_session_hooks
from .._values import S
from ._attachment import Attachment
from ._base import BaseAdapter, Registration
from ._call import running_call
from ._identity._caller import UNKNOWN_PROVIDER, Caller
from ._messages import unmasked
from ._requests import caller_from
from ._signature import ToolSignature, signature_of
from ._threads import extra_thread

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
        if caller.token is not None and _may_confuse_users(ctx, caller.token):
            return evolve(caller, provider=_provider_of(caller.token))
        return caller

    def tool_error(self, message: str) -> Exception:
        """Return FastMCP's `ToolError`."""
        return ToolError(message)

    def add_tool(self, server: Any, function: Callable[..., Any]) -> None:
        """Register one of `install`'s tools."""
        _check_server("install", server)
        server.tool(function, annotations=getattr(function, "hints", None))

    def _caller_of(self, ctx: Any) -> Caller:
        _keep_from_caches()
        return super()._caller_of(ctx)

    def _request_of(self, ctx: Any) -> object:
        return ctx.request_context if isinstance(ctx, Context) else None

    async def _registration(self, ctx: Any, signature: ToolSignature) -> Registration | None:
        if not isinstance(ctx, Context):
            return None
        tool: Any
        for provider in ctx.fastmcp.providers:
            for tool in await provider.list_tools() if isinstance(provider, LocalProvider) else ():
                if signature_of(getattr(tool, "fn", None)) is signature:
                    return Registration(tool.name, _Results(tool), tool.run_in_thread)
        return Registration(signature.name)

    def _hook(self, server: Any, attachment: Attachment) -> None:
        _check_server("attach", server)
        id_name = self._setup.resolver.argument
        server.add_middleware(_Sessions(server, attachment, self._caller_of, id_name))


def _check_server(call: str, server: Any) -> None:
    if not isinstance(server, FastMCP):
        raise TypeError(
            f"{call}() needs a fastmcp.FastMCP server, "
            f"not {type(server).__module__}.{type(server).__name__}. "
            "For the official SDK use sessionkit.adapters.mcp."
        )


class _Results:
    """Keeps a result as the message that FastMCP makes of it."""

    def __init__(self, tool: Tool | None) -> None:
        self._tool = tool  # None if results come converted.

    def dump(self, result: Any) -> dict[str, Any]:
        result = self._tool.convert_result(result) if self._tool else result
        message = {
            "content": [each.model_dump(mode="json", by_alias=True) for each in result.content],
            "structuredContent": result.structured_content,
            "_meta": result.meta,
        }
        self.load(message)  # Raises for what would not come back.
        return message

    def load(self, stored: dict[str, Any]) -> ToolResult:
        content = CallToolResult.model_validate(stored).content
        return ToolResult(content, stored.get("structuredContent"), stored.get("_meta"))


# Attaching


class _Sessions(Middleware):
    """Hands a server's requests over to its `Attachment`."""

    def __init__(
        self,
        server: FastMCP,
        attachment: Attachment,
        caller_of: Callable[[Any], Caller],
        id_name: str | None,
    ) -> None:
        self._server = server
        self._attachment = attachment
        self._caller_of = caller_of
        self._id_name = id_name
        self._results = _Results(None)

    async def on_list_tools(self, context: Any, call_next: Any) -> list[Tool]:
        listed = []
        for tool in await call_next(context):
            # A cache returns bare copies, which do not show where a tool comes from.
            own = await _find(self._server, tool.name, tool.version) if type(tool) is Tool else tool
            listed.append(self._attachment.with_id(tool) if await self._covers(own) else tool)
        return listed

    async def on_call_tool(self, context: Any, call_next: Any) -> Any:
        message, ctx = context.message, context.fastmcp_context
        tool = await _find(self._server, message.name, _requested_version(context))
        if not await self._covers(tool):
            return await call_next(context)

        async def run(arguments: dict[str, Any]) -> Any:
            without_id = message.model_copy(update={"arguments": arguments})
            with extra_thread():
                return await call_next(context.copy(message=without_id))

        caller, arguments = self._caller_of(ctx), message.arguments or {}
        return await self._attachment.call(
            tool, caller, arguments, run, ToolError, self._results, ctx.request_context
        )

    async def on_read_resource(self, context: Any, call_next: Any) -> Any:
        read = super().on_read_resource
        return await self._view(context, context.message.uri, lambda: read(context, call_next))

    async def on_get_prompt(self, context: Any, call_next: Any) -> Any:
        given = (context.message.arguments or {}).get(self._id_name)
        return await self._view(context, given, lambda: call_next(context))

    async def _view(self, context: Any, text: object, run: Callable[[], Any]) -> Any:
        caller = self._caller_of(context.fastmcp_context)
        with extra_thread():
            return await self._attachment.view(caller, text, run, ToolError)

    async def _covers(self, tool: Tool | None) -> bool:
        return not (tool is None or await _has_session(tool) or self._attachment.skips(tool))


async def _has_session(tool: Any) -> bool:
    """Whether a tool is injected or installed, or on a mounted server that is attached itself."""
    while tool is not None:
        if hasattr(tool, "fn") and signature_of(tool.fn) is not None:
            return True
        if parent := getattr(tool, "parent_tool", None):  # It has been transformed.
            tool = parent
        elif mounted := getattr(tool, "_server", None):  # Nothing public leads to that server.
            if any(isinstance(each, _Sessions) for each in mounted.middleware):
                return True
            name = tool.get_span_attributes()["fastmcp.delegate.original_name"]
            tool = await _find(mounted, name, tool.version)
        else:
            break
    return False


async def _find(server: FastMCP, name: str, version: str | None) -> Tool | None:
    return await server.get_tool(name, VersionSpec(eq=version) if version else None)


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
    return unmasked(error, ToolError)


no_session_hooks.append(_explain_no_session)


# Several sign-in providers


def _may_confuse_users(ctx: Context, token: Any) -> bool:
    """Whether two providers may each have a user with this subject, and name no issuer."""
    request = getattr(ctx.request_context, "request", None)
    state = getattr(request and request.scope.get("app"), "state", None)
    auth = getattr(state, "fastmcp_server", ctx.fastmcp).auth  # Not a mounted server's.
    if auth is None:
        return getattr(token, "original_client_id", None) is not None
    return len(list(_without_issuer(auth))) > 1


def _without_issuer(auth: Any) -> Iterator[object]:
    if isinstance(auth, MultiAuth):
        for each in filter(None, [auth.server, *auth.verifiers]):
            yield from _without_issuer(each)
        return
    verifier = getattr(auth, "token_verifier", auth)
    if not (isinstance(verifier, JWTVerifier) and verifier.issuer):
        yield auth


def _provider_of(token: Any) -> str:
    """Each `MultiAuth` of FastMCP 4 wraps `client_id` in a list that starts with its source."""
    original = getattr(token, "original_client_id", None)
    if original is None:
        return UNKNOWN_PROVIDER
    sources, client_id = [], token.client_id
    while client_id != original:
        source, client_id, *_ = json.loads(client_id)
        sources.append(source)
    return "/".join(sources)


# Response caches

# For each cache that this request is passing through, whether a session has been used.
_cache_watches: ContextVar[tuple[list[bool], ...]] = ContextVar("sessionkit.caches", default=())


class _NotForCache(BaseException):
    """Carries a result past the code that would store it."""


def _keep_from_caches() -> None:
    for watch in _cache_watches.get():
        watch.append(True)


def _except_sessions(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a hook of the cache so that it never stores what came from a session."""

    @wraps(hook)
    async def guarded(cache: Any, context: Any, call_next: Any) -> Any:
        if running_call() is not None:
            return await call_next(context)
        uses: list[bool] = []

        async def watched(context: Any) -> Any:
            result = await call_next(context)
            if uses:
                raise _NotForCache(result)
            return result

        token = _cache_watches.set((*_cache_watches.get(), uses))
        try:
            return await hook(cache, context, watched)
        except _NotForCache as escaped:
            return escaped.args[0]
        finally:
            _cache_watches.reset(token)

    return guarded


# The cache would give one caller's handle or cart to the next. It lets no result opt out, and it
# may be added later, or to a server that mounts ours. So this has to be done to its class.
# The hooks that list need it too: in FastMCP 3.4.0 they fail if any middleware follows them.
for _name, _hook in list(vars(ResponseCachingMiddleware).items()):
    if _name.startswith(("on_call_", "on_read_", "on_get_", "on_list_")):
        setattr(ResponseCachingMiddleware, _name, _except_sessions(_hook))
