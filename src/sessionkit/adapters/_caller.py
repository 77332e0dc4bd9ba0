"""What is known about a call, whichever framework it came through."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from attrs import field, frozen

from .._system._files import digest


def _lower_case(headers: Mapping[str, str]) -> Mapping[str, str]:
    return {name.lower(): value for name, value in headers.items()}


@frozen(kw_only=True)
class Caller:
    """`local` is true on stdio and in memory. `token` and `transport_id` are verified; the rest is only claimed.

    `token` is the framework's access token: an object with `subject` or `claims`, and its text as `token`.
    """

    local: bool = False
    # Any of these may hold a secret.
    headers: Mapping[str, str] = field(factory=dict, converter=_lower_case, repr=False)
    meta: Mapping[str, Any] = field(factory=dict, repr=False)
    token: Any = field(default=None, repr=False)
    transport_id: str | None = field(default=None, repr=False)


def token_owner(caller: Caller) -> str | None:
    """Return `issuer|subject` from the verified token, a digest of a token with no subject, or `None`."""
    token = caller.token
    if token is None:
        return None
    claims = getattr(token, "claims", None) or {}
    subject = getattr(token, "subject", None) or claims.get("sub")
    if subject not in (None, ""):
        return f"{quote(str(claims.get('iss') or ''), safe=':/', errors='surrogatepass')}|{subject}"
    # Not `client_id`: all users of one application share it.
    secret = token if isinstance(token, str) else getattr(token, "token", None)
    if not (isinstance(secret, str) and secret):
        raise TypeError(
            "Caller.token needs a `subject`, `claims['sub']` or `token` attribute. Or pass owner= instead."
        )
    return f"token:{digest(secret)}"
