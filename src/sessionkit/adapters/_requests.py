"""Reads a `Caller` from the official SDK's request context, on which FastMCP builds too."""

from typing import Any

from ._identity._caller import Caller

_FIRST_WITHOUT_SESSIONS = "2026-07-28"


def _transport_id(context: Any) -> str | None:
    """Only a stateful transport checks its id. On any other, a made-up one reaches the tool."""
    version = getattr(context, "protocol_version", None) or ""
    if version >= _FIRST_WITHOUT_SESSIONS or context.session.client_params is None:
        return None
    # Each transport checks one of these places and ignores the other.
    request = context.request
    found = request.headers.getlist("mcp-session-id") + request.query_params.getlist("session_id")
    return str(found[0]) if len(found) == 1 else None


def caller_from(context: Any, *, may_be_local: bool = True, token: Any = None) -> Caller:
    """`context` is None outside a request. The other two apply where there is no HTTP request."""
    meta = None if context is None else context.meta
    meta = (meta if isinstance(meta, dict) else getattr(meta, "model_extra", None)) or {}
    if context is None or context.request is None:
        return Caller(local=may_be_local, meta=meta, token=token)
    return Caller(
        headers=context.request.headers,
        meta=meta,
        token=getattr(context.request.scope.get("user"), "access_token", None),
        transport_id=_transport_id(context),
    )
