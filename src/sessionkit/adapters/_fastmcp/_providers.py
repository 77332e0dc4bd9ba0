"""Tells apart the users of several sign-in providers, whose subjects may be equal."""

import json
from collections.abc import Iterator
from typing import Any

from fastmcp import Context
from fastmcp.server.auth import JWTVerifier, MultiAuth

from .._identity._caller import UNKNOWN_PROVIDER


def may_confuse_users(ctx: Context, token: Any) -> bool:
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


def provider_of(token: Any) -> str:
    """Each `MultiAuth` of FastMCP 4 wraps `client_id` in a list that starts with its source."""
    original = getattr(token, "original_client_id", None)
    if original is None:
        return UNKNOWN_PROVIDER
    sources, client_id = [], token.client_id
    while client_id != original:
        source, client_id, *_ = json.loads(client_id)
        sources.append(source)
    return "/".join(sources)
