"""Session ids, owners and handles."""

import re
import secrets

from .._errors import InvalidSessionId

MAX_LENGTH = 512
HANDLE = re.compile(r"ses_[0-9a-f]{32}")


def new_handle() -> str:
    return f"ses_{secrets.token_hex(16)}"


def checked_id(value: object, what: str = "A session id") -> str:
    if not isinstance(value, str):
        found = "None" if value is None else f"of type {type(value).__name__}"
    elif 0 < len(value) <= MAX_LENGTH:
        return str.__str__(value)
    else:
        found = f"{len(value):,} characters long" if value else "empty"
    raise InvalidSessionId(
        f"{what} must be text of 1 to {MAX_LENGTH} characters, and this one is {found}."
    )
