"""How adapters hook into FastMCP's servers: above all middleware, and below it.

Nothing leads from `inject` to its server, nor from that to a server which mounts it. So the methods
of the class are wrapped. Each runs the middleware, and the last of that calls it again with
`run_middleware=False`.
"""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial, wraps
from inspect import iscoroutinefunction
from typing import Any, NamedTuple

from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.server.dependencies import get_server
from fastmcp.server.providers.addressing import parse_hashed_backend_name
from fastmcp.tools import Tool
from fastmcp.utilities.versions import VersionSpec

from ..._errors import SessionError
from ..._store._session import no_session_hooks
from .._attachment import Attachment, attachment_for, attachments_of
from .._call import Call, call_for, mode_of, watching_blocks
from .._messages import explain, unmasked
from .._threads import extra_thread
from ._results import Results

_TRANSFORMS = ("fastmcp.server.transforms", "fastmcp.experimental.transforms")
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


def hook_all_servers() -> None:
    for hook in (_list_tools, _call_tool, _read_resource, _render_prompt):
        name = hook.__name__.lstrip("_")
        setattr(FastMCP, name, _hooked(getattr(FastMCP, name), hook))
    no_session_hooks.append(_explain_no_session)


def _hooked(method: Any, hook: Callable[..., Any]) -> Callable[..., Any]:
    """The hook gets the bound method, a context for the server, and the arguments."""

    @wraps(method)
    async def hooked(server: FastMCP, *args: Any, **options: Any) -> Any:
        if hook is not _call_tool and not options.get("run_middleware", True):
            return await method(server, *args, **options)
        async with Context(server) as ctx:
            return await hook(partial(method, server), ctx, *args, **options)

    return hooked


async def _list_tools(method: Any, ctx: Context, **options: Any) -> Any:
    async def shown(tool: Tool) -> Any:
        # A cache returns bare copies, which do not show where a tool comes from.
        own = await _find(server, tool.name, _version_of(tool)) if type(tool) is Tool else tool
        attachment = (await _traced(server, own)).attachment
        return attachment.with_id(tool) if attachment else tool

    server, tools = ctx.fastmcp, await method(**options)
    return [await shown(each) for each in tools] if attachments_of(server) else tools


async def _call_tool(
    method: Any, ctx: Context, name: str, arguments: Any = None, **options: Any
) -> Any:
    server, layer, run = ctx.fastmcp, (ctx.fastmcp, name), partial(method, name, **options)
    # Above the middleware, it may be the call of a server which mounts this one, or of a search.
    call = call_for(layer, _tool_error, dict(arguments or {}))
    is_above = options.get("run_middleware", True)
    found = None if is_above else call.expected.get(layer)
    if found is None and (is_above or attachments_of(server)):
        # The author's providers and transforms may rely on middleware.
        with suppress(Exception) if is_above else nullcontext():
            found = await _traced(server, await _find(server, name, options.get("version")))
    if found is None or not (found.attachment or found.has_session or found.is_search):
        return await run(arguments)
    if is_above:
        for mounted, own_name in found.mounts:
            prefix = name.removesuffix(own_name) if name.endswith(own_name) else ""
            call.prefixes.setdefault(mounted, prefix)
        return await call.run(_above(call, ctx, found, run, arguments or {}), {layer: found})
    call.arguments = arguments or {}
    relayed = [(server, str(call.arguments.get("name")))] if found.is_search else []
    expected = dict.fromkeys([*found.mounts, *relayed, mode_of(found.function)])
    return await call.run(_below(call, ctx, found, run), expected)


async def _above(call: Call, ctx: Context, found: _Found, run: Any, arguments: Any) -> Any:
    if found.attachment:
        mode, arguments = found.attachment.take_id(call, found.tool, arguments)
        await call.open_early(mode, ctx)
        return await run(arguments)
    # A renamed tool would refuse a mounted server's id. To a search, it may be passed directly too.
    for server in [ctx.fastmcp] if found.is_search else dict(found.mounts):
        for attachment in attachments_of(server):
            arguments = attachment.without_id(call, found.tool, arguments)
    return await run(arguments)


async def _below(call: Call, ctx: Context, found: _Found, run: Any) -> Any:
    results = Results(found.tool)
    if found.attachment is None:
        result = await run(call.arguments)
    else:
        mode, own = found.attachment.take_id(call, found.tool, call.arguments)

        async def run_tool(_: object) -> Any:
            with nullcontext() if iscoroutinefunction(found.function) else extra_thread():
                return await run(own)

        result = await call.use(mode, ctx, None, run_tool, results)
    if call.block and call.block.session:
        results.check(result)
    return result


async def _read_resource(method: Any, ctx: Context, uri: Any, **options: Any) -> Any:
    async def templates() -> list[str]:
        listed = await ctx.fastmcp.list_resource_templates(run_middleware=False)
        return [each.uri_template for each in listed]

    read = partial(method, **options)
    for attachment in attachments_of(ctx.fastmcp):
        read = partial(attachment.read, ctx, _tool_error, templates, read)
    with watching_blocks() as blocks:
        result = await read(str(uri))
    if any(block.target for block in blocks) and hasattr(result, "cache_scope"):
        return result.model_copy(update={"ttl_ms": 0, "cache_scope": "private"})
    return result


async def _render_prompt(
    method: Any, ctx: Context, name: str, arguments: Any = None, **options: Any
) -> Any:
    render = partial(method, name, arguments, **options)
    for attachment in attachments_of(ctx.fastmcp):
        render = partial(attachment.render, ctx, _tool_error, arguments, render)
    return await render()


async def _traced(server: FastMCP, tool: Any) -> _Found:
    inner, mounts, has_session = tool, [], False
    while inner is not None and _leads_on(inner):
        if mounted := getattr(inner, "_server", None):  # Nothing public leads to that server.
            name = inner.get_span_attributes()["fastmcp.delegate.original_name"]
            mounts.append((mounted, name))
            inner = await _find(mounted, name, _version_of(inner))
            has_session |= bool(inner and attachment_for(mounted, inner))
        else:
            inner = getattr(inner, "parent_tool", None)
    function = getattr(inner, "fn", None)
    has_session |= bool(mode_of(function))
    # The tools that FastMCP's transforms make only lead to others, which have their own blocks.
    module = str(getattr(function, "__module__", ""))
    is_search, is_relay = module.startswith(_SEARCH_TRANSFORMS), module.startswith(_TRANSFORMS)
    is_left_alone = any(attachments_of(each) for each, _ in mounts) if mounts else is_relay
    is_covered = tool is not None and not (has_session or is_left_alone)
    attachment = attachment_for(server, tool) if is_covered else None
    return _Found(tool, function, mounts, has_session, attachment, is_search)


def _leads_on(tool: Any) -> bool:
    """Whether it stands for another tool, which is mounted or has been transformed."""
    return not hasattr(tool, "fn") or (hasattr(tool, "parent_tool") and not mode_of(tool.fn))


async def _find(server: FastMCP, name: str, version: VersionSpec | None) -> Tool | None:
    """Look a tool up as `call_tool` does. An app's widget calls it by a hashed name."""
    tool = await server.get_tool(name, version)
    if tool is None and (hashed := parse_hashed_backend_name(name)):
        return await server.get_tool_by_hash(*hashed)
    return tool


def _version_of(tool: Tool) -> VersionSpec | None:
    return VersionSpec(eq=tool.version) if tool.version else None


def _tool_error(error: SessionError) -> Exception:
    return ToolError(explain(error))


def _explain_no_session(error: SessionError) -> SessionError:
    """A background task runs outside all middleware, and its error would be masked."""
    try:
        get_server()
    except RuntimeError:
        return error
    return unmasked(error, _tool_error)
