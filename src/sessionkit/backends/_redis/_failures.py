"""What each of redis-py's errors means for the caller."""

import re
import socket
import ssl
import traceback
from collections.abc import Mapping
from typing import Any

import redis
from redis import exceptions
from redis.utils import str_if_bytes

from ..._errors import BackendError, SessionError, StateError
from .._interface import Busy, Full, Unavailable, newer_format

ERRORS = (redis.RedisError, exceptions.RedisClusterException, OSError)
_RIGHTS = "~sessionkit:* +@read +@write +@connection -@dangerous -@scripting +eval +evalsha +info"

# What Redis said, with the name of redis-py's class in front, and what to say to that.
# The words are matched too, since an error from within a script has no class of its own.
_MISTAKES = {
    "Authentication(Error|Wrong)|WRONGPASS|NOAUTH": (
        "refused authentication, so signing in failed. Check the user name and the password"
    ),
    "NoPermissionError|NOPERM|ACL failure|user executing the script": (
        f"denied permission. Grant {_RIGHTS}, and on a cluster +cluster|slots"
    ),
    "DB index is out of range|SELECT is not allowed|Invalid Database": (
        "has no database with that number. Correct it at the end of the URL, or leave it out"
    ),
    "WRONGTYPE": (
        "holds a key that this namespace needs. Another program's key is left as it is, so choose "
        "another namespace or database"
    ),
    "cluster support disabled": "is not a cluster. Leave cluster=True out",
    "No such master": "is not known to Sentinel. Correct the name in master_for",
    "CERTIFICATE_VERIFY": "has a certificate that is not trusted. Check the host and ssl_ca_certs",
    "ALERT.*(CERTIFICATE|_CA)": "wants a TLS certificate that it trusts. Check ssl_certfile",
    "InvalidResponse": "does not answer as Redis does. Check the host and the port",
    "DENIED|Permission denied": "does not let this client in. Check who may connect",
}
# An outage can look like these, so they count only until the server has answered once.
_MISTAKES_AT_FIRST = {
    "not known|getaddrinfo failed": "has a host name that is not known. Check it",
    "OTHER_SCHEME": "differs in its use of TLS. Write rediss:// for TLS, and redis:// for none",
    r"\[(SSL|X509)(?!: \w*EOF)": "cannot agree on TLS. Check the scheme and the ssl_ options",
}
_STATES: dict[str, tuple[type[BackendError], str]] = {
    "OutOfMemoryError|OOM command": (Full, "is full. Delete or prune sessions, or raise maxmemory"),
    "ReadOnlyError|MasterDownError|READONLY|UNBLOCKED": (
        Unavailable,
        "is a read-only replica. Connect to the primary, or try again after the switchover",
    ),
    "(Ask|Moved|TryAgain)Error": (Busy, "is moving this namespace to another node. Try again"),
    "ClusterDownError": (Busy, "is unavailable, since the cluster is down. Try again"),
    "NOREPLICAS": (Busy, "has fewer replicas than min-replicas-to-write. Try again"),
    "ResponseError BUSY ": (Busy, "is busy with a script. Try again"),
    "^ResponseError": (BackendError, "refused the call. Check the server"),
}


def uses_tls(settings: Mapping[str, Any]) -> bool:
    return issubclass(settings["connection_class"], redis.SSLConnection)


def needs_new_connection(refusal: Exception) -> bool:
    """Whether the server says that another one has the data now."""
    said = f"{type(refusal).__name__} {refusal}"
    return bool(re.search("(ReadOnly|Down|Moved)Error|READONLY|UNBLOCKED", said))


class Failures:
    """Explains the errors of one server or cluster, and keeps the password out of them."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._host, self._port = settings.get("host", "localhost"), settings.get("port", 6379)
        self._is_tls = uses_tls(settings)
        self._password = str(str_if_bytes(settings.get("password") or ""))
        self.database = f"/{settings['db']}" if settings.get("db") else ""
        self.location = f"redis{'s' * self._is_tls}://{self._host}:{self._port}{self.database}"
        if settings.get("path"):
            self.location = f"unix://{settings['path']}"
        self.is_cluster = False
        self.has_answered = False

    def explain(self, error: BaseException) -> SessionError:
        """Return our error. Raise it outside any `except`, or `error` becomes its context."""
        said = str(cause := _from_node(error))
        if said.startswith("NEWERFORMAT "):
            return newer_format(self.location, said.split()[1])
        if said.startswith("DAMAGED "):
            return StateError(
                "This session's stored data cannot be read. It was left as it is; delete the "
                "session."
            )
        kind, advice = self._diagnose(f"{type(cause).__name__} {said}")
        detail = said.replace(self._password, "***") if self._password else said
        detail = detail.partition(" script: ")[0].rstrip(".")  # The rest is a script's digest.
        explained = kind(f"Redis at {self.location} {advice}. ({detail})")
        if not (self._password and self._password in "".join(traceback.format_exception(error))):
            explained.__cause__ = error
        return explained

    def _diagnose(self, said: str) -> tuple[type[BackendError], str]:
        if not self.is_cluster and said.startswith(("MovedError", "AskError")):
            return BackendError, "is a node of a cluster. Pass cluster=True"
        mistakes = _MISTAKES
        if not self.has_answered:
            said += self._probe(said)
            mistakes = _MISTAKES | _MISTAKES_AT_FIRST
        for pattern, advice in mistakes.items():
            if re.search(pattern, said):
                return BackendError, advice
        known = (state for pattern, state in _STATES.items() if re.search(pattern, said))
        return next(known, (Unavailable, "is unavailable. Try again when it is back"))

    def _probe(self, said: str) -> str:
        """Find out whether a server hung up or kept silent because of TLS. No secret is sent."""
        is_silent = self._is_tls and "Timeout connecting" in said
        has_hung_up = re.search("reset|closed|pipe|EOF", said)
        if not (self.location.startswith("redis") and (is_silent or has_hung_up)):
            return ""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        try:
            with socket.create_connection((self._host, self._port), timeout=0.5) as plain:
                if is_silent:
                    plain.sendall(b"PING\r\n")
                    return " OTHER_SCHEME" if plain.recv(1) in (b"+", b"-") else ""
                with context.wrap_socket(plain) as secure:
                    if not self._is_tls:
                        return " OTHER_SCHEME"
                    secure.recv(1)  # Raises if the server wants a certificate.
        except OSError as error:
            return f" {error}"
        return ""


def _from_node(error: BaseException) -> BaseException:
    """A cluster's client wraps the error of the node that it asked."""
    while isinstance(error, exceptions.RedisClusterException):
        if (earlier := error.__cause__ or error.__context__) is None:
            break
        error = earlier
    return error
