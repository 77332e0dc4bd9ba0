"""How `attach` hooks into FastMCP."""

from collections.abc import Callable
from typing import Any

from fastmcp import FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.server.dependencies import get_server
from fastmcp.server.middleware import Middleware
from fastmcp.tools import Tool
from fastmcp.utilities.versions import VersionSpec

from ..._errors import SessionError
from ..._store._session import no_session_hooks
from .._attachment import Attachment
from .._identity._caller import Caller
from .._messages import unmasked
from .._requests import caller_from
from .._signature import signature_of
from .._threads import extra_thread
from ._results import Results


class SessionMiddleware(Middleware):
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
        self._results = Results(None)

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
            if any(isinstance(each, SessionMiddleware) for each in mounted.middleware):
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
