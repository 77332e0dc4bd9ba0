"""Turns PostgreSQL's errors into ours, which name the cause and the remedy."""

import re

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
_CERTIFICATE = "cannot be reached over TLS", "Correct the certificates, or sslmode."
_HOST = "has a host name that cannot be found", "Check the name."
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
_BY_WORDS: dict[str, _Cause] = {
    "authentication failed|no password supplied|pg_hba.conf": (BackendError, _SIGN_IN),
    'not permitted to log in|no such user|FATAL: role "': (BackendError, _SIGN_IN),
    "permission denied for database": (BackendError, _RIGHT),
    "too many (clients|connections)|slots are reserved|no more connections": (Busy, _CONNECTIONS),
    'no such database|FATAL: database "': (BackendError, _DATABASE),
    "hot standby mode|session is read-only": (Unavailable, _READ_ONLY),
    "No space left on device": (Unavailable, _DISK),
    "certificate|private key": (BackendError, _CERTIFICATE),
    "resolve host|translate host": (Unavailable, _HOST),  # A container that restarts has no name.
    '(?i)value: "|bad value|invalid integer|parameter': (BackendError, _SETTING),
    "(?i)refused|timeout|timed out|unreachable|no route|no such file": (Unavailable, _AWAY),
    "(?i)reset|closed|abort|eof|terminat|database system is|try again": (Unavailable, _AWAY),
}


def refused(location: str, code: str, message: str) -> BackendError:
    """The server answered a statement with an error."""
    if code == "SK001":
        return newer_format(location, message)
    other = BackendError, ("refused the call", "Nothing was changed.")
    return _error(location, _BY_CODE.get(code) or _BY_CODE.get(code[:2], other), message)


def not_connected(location: str, message: str, has_connected: bool) -> BackendError:
    """Words that we do not know count as an outage only if the same settings have worked before."""
    message = " ".join(message.split())
    causes = (cause for words, cause in _BY_WORDS.items() if re.search(words, message))
    other = (Unavailable, _AWAY) if has_connected else (BackendError, _SETTING)
    return _error(location, next(causes, other), message)


def cut_off(location: str, message: str) -> Unavailable:
    """The connection ended or fell silent during a call."""
    return Unavailable(str(not_connected(location, message, has_connected=True)))


def cannot_install(location: str, message: str) -> BackendError:
    what = "needs its tables created or upgraded, which failed for lack of a right"
    remedy = "Have the schema's owner run schema.sql, as docs/backends.md says."
    return _error(location, (BackendError, (what, remedy)), message)


def foreign(location: str) -> BackendError:
    return BackendError(
        f"{location} holds another program's tables. They were left as they are. "
        "Give PostgresBackend a schema= of its own."
    )


def _error(location: str, cause: _Cause, message: str) -> BackendError:
    kind, (what, remedy) = cause
    return kind(f"{location} {what} ({message}). {remedy}")
