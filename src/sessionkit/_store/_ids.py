"""What names a session: ids, owners, handles and titles."""

import re
import secrets

from .. import _arguments
from .._errors import InvalidSessionId, LimitExceeded

MAX_LENGTH = 512
LONGEST_TITLE = 200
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


class BadTitle(LimitExceeded, ValueError):
    """A title is not one short line."""


def checked_title(value: object) -> str:
    """An empty title is none."""
    title = "" if value is None else _arguments.text("title", value)
    if len(title) > LONGEST_TITLE:
        problem = f"has {len(title):,}"
    elif "\n" in title or "\r" in title:
        problem = "has a line break"
    else:
        return title
    raise BadTitle(
        f"A title is one line of up to {LONGEST_TITLE} characters, and this one {problem}. "
        "Nothing was changed."
    )
