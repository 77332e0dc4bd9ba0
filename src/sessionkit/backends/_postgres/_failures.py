"""Turns PostgreSQL's errors into ours, which name the cause and the remedy."""

from ..._errors import BackendError
from .._interface import Busy, Full, Unavailable, newer_format

_SIGN_IN = "refused the sign-in", "Check the user and the password."
_RIGHT = "refused for lack of a right", "Grant the role what docs/backends.md lists."
_DATABASE = "has no such database", "Create it, or correct its name in the URL."
_CONNECTIONS = (
    "is full: it takes no more connections",
    "Raise the server's max_connections, lower the backend's, or use a pooler.",
)
_READ_ONLY = "is a read-only replica, or set to be read-only", "Connect to the primary."
_DISK = "is full: its disk has no room", "Free some space on the server."
_LOCKED = "is busy: another transaction holds a lock", "Try again."
_SETTING = "cannot be reached with these settings", "Correct the option in the URL."
_AWAY = "is unavailable", "Try again when it is back."

_Cause = tuple[type[BackendError], tuple[str, str]]

# By SQLSTATE, or by the class that its first two characters name.
_BY_CODE: dict[str, _Cause] = {
    "42501": (BackendError, _RIGHT),
    "25006": (Unavailable, _READ_ONLY),
    "53100": (Full, _DISK),
    "55P03": (Busy, _LOCKED),
    "40P01": (Busy, _LOCKED),
    "40001": (Busy, _LOCKED),
    "08": (Unavailable, _AWAY),
    "57": (Unavailable, _AWAY),  # A cancellation or a timeout, which may come after the commit.
    "SK002": (Unavailable, _AWAY),
}

# libpq gives no SQLSTATE for a failure to connect, and PgBouncer gives the same one for all.
# A server that speaks another language counts as unavailable, with its own words in the message.
_BY_WORDS: dict[str, _Cause] = {
    "authentication failed": (BackendError, _SIGN_IN),
    "no password supplied": (BackendError, _SIGN_IN),
    "pg_hba.conf": (BackendError, _SIGN_IN),
    "not permitted to log in": (BackendError, _SIGN_IN),
    "no such user": (BackendError, _SIGN_IN),
    "permission denied for database": (BackendError, _RIGHT),
    "too many clients": (Busy, _CONNECTIONS),
    "too many connections": (Busy, _CONNECTIONS),
    "connection slots are reserved": (Busy, _CONNECTIONS),
    "no more connections allowed": (Busy, _CONNECTIONS),
    "no such database": (BackendError, _DATABASE),
    'FATAL: database "': (BackendError, _DATABASE),
    'FATAL: role "': (BackendError, _SIGN_IN),
    "hot standby mode": (Unavailable, _READ_ONLY),
    "session is read-only": (Unavailable, _READ_ONLY),
    "No space left on device": (Unavailable, _DISK),
    ' value: "': (BackendError, _SETTING),  # As in: invalid sslmode value: "x"
    "bad value for": (BackendError, _SETTING),
    "must be an integer": (BackendError, _SETTING),
    "for connection option": (BackendError, _SETTING),
    "unrecognized configuration parameter": (BackendError, _SETTING),
    "server does not support SSL": (BackendError, _SETTING),
}


def refused(location: str, code: str, message: str) -> BackendError:
    """The server answered a statement with an error."""
    if code == "SK001":
        return newer_format(location, message)
    other = BackendError, ("refused the call", "Nothing was changed.")
    return _error(location, _BY_CODE.get(code) or _BY_CODE.get(code[:2], other), message)


def not_connected(location: str, message: str) -> BackendError:
    message = " ".join(message.split())
    causes = (cause for words, cause in _BY_WORDS.items() if words in message)
    return _error(location, next(causes, (Unavailable, _AWAY)), message)


def cut_off(location: str, message: str) -> Unavailable:
    """The connection ended or fell silent during a call."""
    return Unavailable(str(not_connected(location, message)))


def foreign(location: str) -> BackendError:
    return BackendError(
        f"{location} holds another program's tables. They were left as they are. "
        "Give PostgresBackend a schema= of its own."
    )


def _error(location: str, cause: _Cause, message: str) -> BackendError:
    kind, (what, remedy) = cause
    return kind(f"{location} {what} ({message}). {remedy}")
