"""What each of redis-py's errors means for the caller."""

import re

import redis
from attrs import field, frozen
from redis import exceptions

from ..._errors import BackendError, SessionError, StateError
from .._interface import Busy, Full, Unavailable, newer_format

ERRORS = (redis.RedisError, exceptions.RedisClusterException, OSError)

_AGAIN = "Try again in a moment."
# What Redis said, with the name of redis-py's class in front; the error; the cause; the remedy.
# The words are matched too, since an error from within a script has no class of its own.
_CAUSES: list[tuple[str, type[BackendError], str, str]] = [
    (
        "^AuthenticationError|^AuthenticationWrong|WRONGPASS|NOAUTH",
        BackendError,
        "refused authentication, so signing in failed",
        "Check the user name and the password.",
    ),
    (
        "^NoPermissionError|NOPERM|ACL failure|user executing the script",
        BackendError,
        "denied permission: its ACL gives this user too few rights",
        "Grant ~sessionkit:* +@read +@write +@scripting +@connection, and on a cluster "
        "+cluster|slots.",
    ),
    (
        "DB index is out of range|SELECT is not allowed|Invalid Database",
        BackendError,
        "has no database with that number",
        "Correct the number at the end of the URL, or leave it out.",
    ),
    (
        "cluster support disabled",
        BackendError,
        "is not a cluster",
        "Leave cluster=True out.",
    ),
    (
        "^OutOfMemoryError|OOM command",
        Full,
        "is full: it has reached its maxmemory",
        "Delete or prune sessions, or raise maxmemory.",
    ),
    (
        "^ReadOnlyError|^MasterDownError|READONLY|master is now a slave",
        Unavailable,
        "is a read-only replica",
        "Connect to the primary, or try again when the switchover is done.",
    ),
    ("^(Ask|Moved|TryAgain)Error", Busy, "is moving this namespace to another node", _AGAIN),
    ("^ClusterDownError", Busy, "is unavailable, since the cluster is down", _AGAIN),
    ("^BusyLoadingError", Busy, "is unavailable while it loads its data", _AGAIN),
    ("^ResponseError BUSY ", Busy, "is busy with a script", _AGAIN),
    ("^ResponseError UNBLOCKED ", Unavailable, "is changing its role", _AGAIN),
]


@frozen
class Failures:
    """Explains the errors of one server or cluster, and keeps the password out of them."""

    location: str
    is_cluster: bool
    password: str = field(repr=False)

    def explain(self, error: BaseException) -> SessionError:
        """Return our error. Raise it outside any `except`, or `error` becomes its context."""
        chain = _chain(error)
        explained = self._translate(chain)
        if not (self.password and any(self.password in str(each) for each in chain)):
            explained.__cause__ = error
        return explained

    def _translate(self, chain: list[BaseException]) -> SessionError:
        # A cluster's client wraps the error of the node that it asked.
        error = chain[0]
        if isinstance(error, exceptions.RedisClusterException):
            error = next((each for each in chain if _is_from_node(each)), error)
        said = str(error)
        if said.startswith("NEWERFORMAT "):
            return newer_format(self.location, said.split()[1])
        if said.startswith("DAMAGED "):
            return StateError(
                "This session's stored data cannot be read. It was left as it is; delete the "
                "session."
            )
        if "WRONGTYPE" in said:
            return BackendError(
                f"Another program's key in {self.location} has the name that this namespace needs. "
                "It was left as it is. Choose another namespace or database."
            )
        kind, cause, remedy = self._diagnose(error)
        detail = said.replace(self.password, "***") if self.password else said
        detail = detail.partition(" script: ")[0].rstrip(".")  # The rest is a script's digest.
        return kind(f"Redis at {self.location} {cause}: {detail}. {remedy}")

    def _diagnose(self, error: BaseException) -> tuple[type[BackendError], str, str]:
        if isinstance(error, exceptions.MovedError) and not self.is_cluster:
            return BackendError, "refused the call", "Pass cluster=True."
        for pattern, kind, cause, remedy in _CAUSES:
            if re.search(pattern, f"{type(error).__name__} {error}"):
                return kind, cause, remedy
        if isinstance(error, redis.ResponseError):
            return BackendError, "refused the call", "Check the server."
        return Unavailable, "is unavailable", "Try again when it is back."


def _is_from_node(error: BaseException) -> bool:
    is_wrapper = isinstance(error, exceptions.RedisClusterException)
    return isinstance(error, redis.RedisError) and not is_wrapper


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
        chain.append(earlier)
    return chain
