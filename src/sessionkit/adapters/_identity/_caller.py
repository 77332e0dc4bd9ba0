"""What is known about a call, whichever framework it came through."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from attrs import field, frozen

from ..._errors import InvalidSessionId
from ..._system._files import digest

UNKNOWN_PROVIDER = ""


def _lower_case(headers: Mapping[str, str]) -> Mapping[str, str]:
    return {name.lower(): value for name, value in headers.items()}


@frozen(kw_only=True)
class Caller:
    """A call as `identify` and `owner` see it.

    Attributes:
        local: Whether the call comes from the user who started the server: on stdio or in memory.
        headers: The HTTP headers, with names in lower case. The client chose them.
        meta: The request's `_meta`. The client chose it.
        token: The access token that the framework has verified: an object with `subject` or
            `claims`, and its text as `token`.
        transport_id: The id of the protocol session, if the transport has verified it.
        provider: Set only where several sign-in providers give tokens without an issuer: the name
            of the one that verified `token`, or `""` if the framework does not say.
    """

    local: bool = False
    # Any of these may hold a secret.
    headers: Mapping[str, str] = field(factory=dict, converter=_lower_case, repr=False)
    meta: Mapping[str, Any] = field(factory=dict, repr=False)
    token: Any = field(default=None, repr=False)
    transport_id: str | None = field(default=None, repr=False)
    provider: str | None = field(default=None, repr=False)


def token_owner(caller: Caller) -> str | None:
    """Return `issuer|subject` from the verified token, or `None` if there is no token.

    A token with no subject is owned by its digest. Raises `InvalidSessionId` if the subject could
    be two people's, at different sign-in providers.
    """
    token = caller.token
    if token is None:
        return None
    claims = getattr(token, "claims", None) or {}
    subject = getattr(token, "subject", None) or claims.get("sub")
    if subject not in (None, ""):
        return f"{_issuer(claims, caller.provider)}|{subject}"
    # Not `client_id`: all users of one application share it.
    secret = token if isinstance(token, str) else getattr(token, "token", None)
    if not (isinstance(secret, str) and secret):
        raise TypeError(
            "Caller.token needs a `subject`, `claims['sub']` or `token` attribute. "
            "Or pass owner= instead."
        )
    return f"token:{digest(secret)}"


def _issuer(claims: Mapping[str, Any], provider: str | None) -> str:
    if claims.get("iss") or provider is None:
        return _quoted(str(claims.get("iss") or ""))
    if provider == UNKNOWN_PROVIDER:
        raise InvalidSessionId(
            "This server has several sign-in providers, and this token does not name its issuer, "
            "so two users could be taken for one. The server's author must pass owner= to "
            "SessionAdapter, or have each verifier set the `iss` claim."
        )
    return f"@{_quoted(provider)}"  # A quoted issuer never starts with @.


def _quoted(text: str) -> str:
    return quote(text, safe=":/", errors="surrogatepass")
