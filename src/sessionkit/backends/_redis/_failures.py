"""What each of redis-py's errors means for the caller."""

import re
import socket
import ssl
from collections.abc import Mapping
from typing import Any

import redis
from redis import exceptions
from redis.utils import str_if_bytes

from ..._errors import BackendError, SessionError, StateError
from .._failures import AWAY, Causes, explain
from .._interface import Busy, Full, Unavailable, newer_format

ERRORS = (redis.RedisError, exceptions.RedisClusterException, OSError)

# These match the name of redis-py's class, and then what Redis said. The words are matched too,
# since an error from within a script has no class of its own.
_MISTAKES = {
    "Authentication(Error|Wrong)|NOAUTH": "says that signing in failed. Check the password",
    "NoPermissionError|NOPERM|ACL failure|user executing the script": (
        "denied permission. Grant what docs/backends.md lists, and on a cluster +cluster|slots"
    ),
    "DB index|SELECT is not|Invalid Database": "has no database with that number. Correct the URL",
    "WRONGTYPE": "holds a key that we need. Another program's key stays, so use another namespace",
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
    "^OTHER_SCHEME": "differs in its use of TLS. Write rediss:// for TLS, and redis:// for none",
    r"\[(SSL|X509)(?!: \w*EOF)": "cannot agree on TLS. Check the scheme and the ssl_ options",
}
_OUTSIDE_CLUSTER = {"^(Moved|Ask)Error": "is a node of a cluster. Pass cluster=True"}
_REPLICA = "ReadOnlyError|MasterDownError|READONLY|UNBLOCKED"
_STATES: Causes = {
    Full: {"OutOfMemoryError|OOM command": "is full. Delete or prune sessions, or raise maxmemory"},
    Unavailable: {_REPLICA: "is a read-only replica. Connect to the primary, or try again later"},
    Busy: {
        "(Ask|Moved|TryAgain)Error": "is moving this namespace to another node. Try again",
        "ClusterDownError": "is unavailable, since the cluster is down. Try again",
        "NOREPLICAS": "has fewer replicas than min-replicas-to-write. Try again",
        "^ResponseError BUSY ": "is busy with a script. Try again",
    },
    BackendError: {"^ResponseError": "refused the call. Check the server"},
}


def uses_tls(settings: Mapping[str, Any]) -> bool:
    return issubclass(settings["connection_class"], redis.SSLConnection)


def needs_new_connection(error: Exception) -> bool:
    """Whether the server gave no answer, or says that another one has the data now."""
    has_moved = re.search(f"(Down|Moved)Error|{_REPLICA}", f"{type(error).__name__} {error}")
    return bool(has_moved) or not isinstance(error, redis.ResponseError)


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
        # A cluster's client wraps the error of the node that it asked.
        while isinstance(error, exceptions.RedisClusterException) and (
            earlier := error.__cause__ or error.__context__
        ):
            error = earlier
        said = str(error).partition(" script: ")[0]  # The rest is a script's digest.
        if said.startswith("NEWERFORMAT "):
            return newer_format(self.location, said.split()[1])
        if said.startswith("DAMAGED "):
            return StateError("This session's data is damaged, and was left as it is. Delete it.")
        code, mistakes = type(error).__name__, _MISTAKES
        if not self.is_cluster:
            mistakes = mistakes | _OUTSIDE_CLUSTER
        if not self.has_answered:
            code, mistakes = self._probe(said) + code, mistakes | _MISTAKES_AT_FIRST
        shown = said.replace(self._password, "***") if self._password else said
        causes: Causes = {BackendError: mistakes}
        return explain(f"Redis at {self.location}", f"{code} {said}", shown, causes, _STATES, AWAY)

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
                    return "OTHER_SCHEME" if plain.recv(1) in (b"+", b"-") else ""
                with context.wrap_socket(plain) as secure:
                    if not self._is_tls:
                        return "OTHER_SCHEME"
                    secure.recv(1)  # Raises if the server wants a certificate.
        except OSError as error:
            return str(error)
        return ""
