"""Tells apart the users of several sign-in providers, whose subjects may be equal."""

import json
from typing import Any

from fastmcp import Context
from fastmcp.server.auth import JWTVerifier, MultiAuth

from .._identity._caller import UNKNOWN_PROVIDER


def provider_of(ctx: Context, token: Any) -> str | None:
    """`None` unless two providers may each have a user with this subject, and name no issuer."""
    request = getattr(ctx.request_context, "request", None)
    state = getattr(request and request.scope.get("app"), "state", None)
    auth = getattr(state, "fastmcp_server", ctx.fastmcp).auth  # Not a mounted server's.
    original = getattr(token, "original_client_id", None)
    if auth is not None and _without_issuer(auth) < 2:
        return None
    if original is None:
        return None if auth is None else UNKNOWN_PROVIDER
    # Each `MultiAuth` of FastMCP 4 wraps `client_id` in a list that starts with its source.
    sources, client_id = [], token.client_id
    while client_id != original:
        source, client_id, *_ = json.loads(client_id)
        sources.append(source)
    return "/".join(sources)


def _without_issuer(auth: Any) -> int:
    if isinstance(auth, MultiAuth):
        return sum(_without_issuer(each) for each in [auth.server, *auth.verifiers] if each)
    verifier = getattr(auth, "token_verifier", auth)
    return 0 if isinstance(verifier, JWTVerifier) and verifier.issuer else 1
