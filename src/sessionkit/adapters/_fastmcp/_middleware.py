"""How adapters hook into a FastMCP server: above all its middleware, and below it."""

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
from ..._store._session import no_session_hooks
from .._attachment import Attachment, attachment_for, attachments_of
from .._call import Call, call_that_expects, mode_of, watching_blocks
from .._identity._caller import caller_from
from .._messages import explain, unmasked
from .._threads import outlasting_threads
from ._results import Results

_SEARCH_TRANSFORMS = "fastmcp.server.transforms.search"


class _Found(NamedTuple):
    """A tool, and where it comes from.

    Attributes:
        function: What it runs in the end, if that can be seen.
        mounts: The mounted servers on the way to that, each with its own name for the tool.
        has_session: Whether it is injected or installed, or gets one from a mounted server.
        attachment: That of the server that was asked, if the tool gets its session from it.
        is_search: Whether a search transform has made it, to find or to call another tool.
    """

    tool: Any
    function: Any
    mounts: list[tuple[FastMCP, str]]
    has_session: bool
    attachment: Attachment | None
    is_search: bool


class _SessionMiddleware(Middleware):
    """A server's first middleware. It makes each request that may have a session a `Call`."""

    def __init__(self, server: FastMCP) -> None:
        self._server = server

    async def on_list_tools(self, context: Any, call_next: Any) -> Any:
        tools = await call_next(context)
        is_attached = attachments_of(self._server)
        return [await self._shown(each) for each in tools] if is_attached else tools

    async def _shown(self, tool: Tool) -> Any:
        # A cache returns bare copies, which do not show where a tool comes from.
        own = await _find(self._server, tool.name, tool.version) if type(tool) is Tool else tool
        attachment = (await _traced(self._server, own)).attachment
        return attachment.with_id(tool) if attachment else tool

    async def on_call_tool(self, context: Any, call_next: Any) -> Any:
        server, message, ctx = self._server, context.message, context.fastmcp_context
        found = await _traced(server, await _find(server, message.name, _version(context)))
        if not (found.attachment or found.has_session or found.is_search):
            return await call_next(context)
        layer = server, message.name
        above = call_that_expects(layer)  # That of a server which mounts this one, or of a search.
        call = above or Call(_tool_error)

        async def handle() -> Any:
            call.expected[layer], own = found, message.arguments or {}
            for mounted, name in found.mounts:
                prefix = message.name.removesuffix(name) if message.name.endswith(name) else ""
                call.prefixes.setdefault(mounted, prefix)
            if found.attachment:
                own = found.attachment.take_id(call, found.tool, own)
                await call.open_early(found.attachment.mode(found.tool), ctx)
            elif found.is_search:  # The id may stand beside the other tool's arguments.
                for attachment in attachments_of(server):
                    own = attachment.take_id(call, found.tool, own)
            without_id = message.model_copy(update={"arguments": own})
            return await call_next(context.copy(message=without_id))

        return await (handle() if above else call.run(handle()))

    async def on_read_resource(self, context: Any, call_next: Any) -> Any:
        message, ctx = context.message, context.fastmcp_context

        async def templates() -> list[str]:
            listed = await self._server.list_resource_templates(run_middleware=False)
            return [each.uri_template for each in listed]

        def read(uri: str) -> Any:
            return call_next(context.copy(message=message.model_copy(update={"uri": uri})))

        run: Callable[[str], Any] = read
        for attachment in attachments_of(self._server):
            run = partial(attachment.read, ctx, _tool_error, templates, run)
        with watching_blocks() as blocks:
            result = await run(str(message.uri))
        if any(block.target for block in blocks) and hasattr(result, "cache_scope"):
            return result.model_copy(update={"ttl_ms": 0, "cache_scope": "private"})
        return result

    async def on_get_prompt(self, context: Any, call_next: Any) -> Any:
        ctx, run = context.fastmcp_context, partial(call_next, context)
        for attachment in attachments_of(self._server):
            run = partial(attachment.render, ctx, _tool_error, context.message.arguments, run)
        return await run()


def hook(server: FastMCP) -> None:
    if not any(type(each) is _SessionMiddleware for each in server.middleware):
        server.middleware.insert(0, _SessionMiddleware(server))


def hook_all_servers() -> None:
    """Nothing leads from `inject` to its server, nor from that to a server which mounts it.

    From within a request it is too late, so each server is hooked just before its first.
    """
    call_tool: Any = FastMCP.call_tool
    read_resource: Any = FastMCP.read_resource

    @wraps(call_tool)
    async def call_hooked(server: FastMCP, name: str, arguments: Any = None, **options: Any) -> Any:
        hook(server)
        run = partial(call_tool, server, name, **options)
        if options.get("run_middleware", True):
            return await run(arguments)
        version = getattr(options.get("version"), "eq", None)
        return await _below_middleware(server, name, version, arguments or {}, run)

    @wraps(read_resource)
    async def read_hooked(server: FastMCP, *args: Any, **options: Any) -> Any:
        hook(server)
        return await read_resource(server, *args, **options)

    FastMCP.call_tool = call_hooked  # type: ignore[assignment]
    FastMCP.read_resource = read_hooked  # type: ignore[assignment]


async def _below_middleware(
    server: FastMCP, name: str, version: str | None, arguments: Any, run: Callable[..., Any]
) -> Any:
    """The last middleware calls `server.call_tool` again, whenever it was added."""

    async def attempt(call: Call) -> Any:
        call.arguments, results = arguments, Results(found.tool)
        if found.attachment is None:
            result = await run(arguments)
        else:
            is_async = inspect.iscoroutinefunction(found.function)
            tool = run if is_async else partial(outlasting_threads, run)
            result = await found.attachment.use(call, found.tool, _context(server), tool, results)
        if call.block and call.block.session:
            results.check(result)
        return result

    call = call_that_expects((server, name))
    if call and (found := call.expected[server, name]):
        relayed = [(server, str(arguments.get("name")))] if found.is_search else []
        return await call.attempt([*found.mounts, *relayed, mode_of(found.function)], attempt(call))
    # It may have no session. Or middleware has chosen another tool, or was passed by.
    tool = await _find(server, name, version) if attachments_of(server) else None
    found, call = await _traced(server, tool), Call(_tool_error)
    return await (call.run(attempt(call)) if found.attachment else run(arguments))


async def _traced(server: FastMCP, tool: Any) -> _Found:
    inner, mounts, has_session = tool, [], False
    while inner is not None and not hasattr(inner, "fn"):
        if mounted := getattr(inner, "_server", None):  # Nothing public leads to that server.
            name = inner.get_span_attributes()["fastmcp.delegate.original_name"]
            mounts.append((mounted, name))
            inner = await _find(mounted, name, inner.version)
            has_session |= bool(inner and attachment_for(mounted, inner))
        else:
            inner = getattr(inner, "parent_tool", None)  # It may have been transformed.
    function = getattr(inner, "fn", None)
    has_session |= bool(mode_of(function))
    is_search = str(getattr(function, "__module__", "")).startswith(_SEARCH_TRANSFORMS)
    is_left_alone = any(attachments_of(each) for each, _ in mounts) if mounts else is_search
    is_covered = tool is not None and not (has_session or is_left_alone)
    attachment = attachment_for(server, tool) if is_covered else None
    return _Found(tool, function, mounts, has_session, attachment, is_search)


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


def _version(context: Any) -> str | None:
    """FastMCP 4 puts it in the message, and FastMCP 3 leaves it in the request."""
    meta = context.message.meta or caller_from(context.fastmcp_context.request_context).meta
    ours = meta.get("fastmcp") if isinstance(meta, dict) else None
    version = ours.get("version") if isinstance(ours, dict) else None
    return version if isinstance(version, str) else None


def _tool_error(error: SessionError) -> Exception:
    return ToolError(explain(error))


def _explain_no_session(error: SessionError) -> SessionError:
    """A background task runs outside all middleware, and its error would be masked."""
    try:
        get_server()
    except RuntimeError:
        return error
    return unmasked(error, _tool_error)


no_session_hooks.append(_explain_no_session)
