"""What can go wrong, split by what the caller should do next."""

from datetime import timedelta
from enum import StrEnum
from typing import TypeVar

T = TypeVar("T")


class Reason(StrEnum):
    """Why a session is not there."""

    EXPIRED = "expired"
    EVICTED = "evicted"
    DELETED = "deleted"
    UNKNOWN = "unknown"


class SessionError(Exception):
    """The base of every error that sessionkit raises about a session or a store."""


class SessionNotFound(SessionError):
    """The session does not exist; `reason` says why."""

    def __init__(self, message: str, reason: Reason = Reason.UNKNOWN) -> None:
        super().__init__(message)
        self.reason = reason


class SessionBusy(SessionError):
    """Somebody else has the session or the named lock."""


class InvalidSessionId(SessionError):
    """The id or the owner cannot name a session."""


class LimitExceeded(SessionError):
    """Something is above its bound. Nothing was changed."""


class NoRoom(LimitExceeded):
    """The owner's sessions, if `is_own`, or else everybody's, have reached a bound that refuses."""

    bound: str  # The setting's name, or "quota".
    limit: int
    unit: str  # "sessions" or "bytes"
    is_own: bool

    @classmethod
    def of(cls, bound: str, limit: int, unit: str, *, is_own: bool) -> "NoRoom":
        who = "This owner" if is_own else "The store"
        remedy = "a session" if unit == "sessions" else "a session or some of its files"
        error = cls(
            f"{who} has no more room: {bound} allows {limit:,} {unit}. Nothing was changed. "
            f"Delete {remedy} first."
        )
        error.bound, error.limit, error.unit, error.is_own = bound, limit, unit, is_own
        return error


class StateError(SessionError):
    """State cannot be stored or read back. What is stored was left as it is."""


class NewerState(StateError):
    """A newer version of the state class wrote the state. It is whole, and that one can read it."""


class WrongKeys(StateError):
    """The store's encryption settings do not fit what is stored, which may well be whole."""


class MissingState(SessionError):
    """A tool needs something that an earlier call should have set."""


class BackendError(SessionError):
    """The storage is unavailable, damaged or not ours."""


def require(value: T | None, message: str) -> T:
    """Return `value`, or raise `MissingState(message)` if it is `None`."""
    if value is None:
        raise MissingState(message)
    return value


def shorten(session_id: str) -> str:
    """Quote enough of an id to recognise it, and too little to use it: ids can be secrets."""
    return repr(session_id if len(session_id) <= 12 else session_id[:10] + "...")


_FATES = {
    Reason.EXPIRED: "has expired: it was idle for too long",
    Reason.EVICTED: "was evicted to make room for newer ones",
    Reason.DELETED: "was deleted",
    Reason.UNKNOWN: "is unknown",
}


def fate(reason: Reason, max_age: timedelta) -> str:
    """What became of a session, as the rest of a sentence."""
    if reason is Reason.EXPIRED and max_age:
        return f"{_FATES[reason]}, or reached its greatest age"
    return _FATES[reason]


def not_found(session_id: str, reason: Reason, max_age: timedelta) -> SessionNotFound:
    return SessionNotFound(
        f"Session {shorten(session_id)} {fate(reason, max_age)}. Start a new session.", reason
    )


def store_closed() -> SessionError:
    return SessionError("The session store is closed. Enter `with store:` to open it again.")
