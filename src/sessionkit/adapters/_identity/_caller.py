"""What is known about a call, whichever framework it came through."""

import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

from attrs import field, frozen

from ... import _arguments
from ..._errors import InvalidSessionId
from ..._system._files import digest

UNKNOWN_PROVIDER = ""

_FIRST_WITHOUT_SESSIONS = "2026-07-28"
# Not VS Code's `vscode.requestId`, which names a whole chat request with all its calls.
_CALL_ID_KEYS = ("claudecode/toolUseId", "callId", "idempotencyKey")
_SHORTEST_RANDOM_CALL_ID = 9
# Such as "cart", "TEST" or "readFile2". Hex digits may spell one by chance, and so are none.
_WORD = re.compile(
    r"(?!(?i:[0-9a-f]+)$)([a-z]{1,19}|[A-Z]{1,19}|[a-z]*([A-Z]([a-z]{2,}|[efnosty]))+)\d{0,4}"
)


def _lower_case(headers: Mapping[str, str]) -> Mapping[str, str]:
    return {name.lower(): value for name, value in headers.items()} if headers else {}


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


Identifier = Callable[[Caller], str | None]


def checked(name: str, function: Identifier) -> Identifier:
    """Check an author's function of a `Caller` now, and each of its answers later."""
    _arguments.plain_function(name, function)

    def answer(caller: Caller) -> str | None:
        found = function(caller)
        return None if found is None else _arguments.text(f"The result of {name}", found)

    return answer


def caller_from(
    context: Any, is_local: bool = True, token: Any = None, provider_of: Any = None
) -> Caller:
    """Read the official SDK's request context, on which FastMCP builds too.

    `context` is None outside a request. `is_local` and `token` apply where there is no HTTP
    request. `provider_of` is a function of the token.
    """
    meta = None if context is None else context.meta
    meta = (meta if isinstance(meta, dict) else getattr(meta, "model_extra", None)) or {}
    request = None if context is None else context.request
    if request is not None:
        token = getattr(request.scope.get("user"), "access_token", None)
    return Caller(
        local=is_local and request is None,
        headers={} if request is None else request.headers,
        meta=meta,
        token=token,
        transport_id=None if request is None else _transport_id(context),
        provider=provider_of(token) if provider_of and token is not None else None,
    )


def _transport_id(context: Any) -> str | None:
    """Only a stateful transport checks its id. On any other, a made-up one reaches the tool."""
    version = getattr(context, "protocol_version", None) or ""
    if version >= _FIRST_WITHOUT_SESSIONS or context.session.client_params is None:
        return None
    # Each transport checks one of these places and ignores the other.
    request = context.request
    found = request.headers.getlist("mcp-session-id") + request.query_params.getlist("session_id")
    return str(found[0]) if len(found) == 1 else None


def looks_random(text: str, shortest: int = 16) -> bool:
    """Whether about so many characters remain without words and repetitions.

    Two clients that know nothing of each other will not both choose such an id.
    """
    pieces = re.findall("[A-Za-z0-9]+", text[:512])
    rest = "".join(each for each in pieces if not _WORD.fullmatch(each))
    triples = {rest[at : at + 3] for at in range(len(rest) - 2)}
    return len(rest) >= shortest and len(triples) >= shortest - 4


def call_id(caller: Caller) -> str | None:
    """The id that the host has given this call."""
    for key in filter(caller.meta.__contains__, _CALL_ID_KEYS):
        found = caller.meta[key]
        if type(found) is int or (isinstance(found, str) and found.strip()):
            return str(found)
    return None


def random_call_id(caller: Caller) -> str | None:
    """Some models number their calls afresh in each turn, so an equal number proves no repeat."""
    found = call_id(caller) if caller.meta else None
    return found if found and looks_random(found, _SHORTEST_RANDOM_CALL_ID) else None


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
