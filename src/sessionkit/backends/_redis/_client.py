"""Sends each command once, on redis-py's connections, to the server that has its namespace."""

import logging
import re
from functools import partial
from operator import methodcaller
from typing import Any

import redis
from hiredis import pack_command
from redis.exceptions import NoScriptError

from ..._errors import BackendError
from .._pool import Pool
from ._failures import ERRORS, Failures, needs_new_connection
from ._script import SCRIPT, Command

Settings = dict[str, Any]  # The arguments of a `redis.ConnectionPool`.
Address = tuple[Any, ...]  # A host and a port, or nothing for the server in the settings.

_CHUNK = 2**20  # `socket_timeout` applies to each chunk, so a large write cannot run out of time.
# A write that redis-py sent again would be told that somebody else had made it.
_NO_RETRY: Settings = {"retry": None, "retry_on_error": [], "retry_on_timeout": False}

_log = logging.getLogger("sessionkit")


class Client:
    """One server at a fixed address. It gets `size` commands at a time, and one that is urgent."""

    def __init__(self, settings: Settings, size: int) -> None:
        self.size = size
        self.failures = Failures(settings)
        self._settings: Settings = settings | _NO_RETRY | {"decode_responses": False}
        self._pools: dict[tuple[Address, bool], Pool[Any]] = {}
        self._checks_policy = True

    def send(self, namespace: str, command: Command, is_urgent: bool = False) -> Any:
        address: Address = ()
        try:
            address = self._locate(namespace)
            reply = self._pool(address, is_urgent).run(_ask, command)
            if isinstance(reply, Exception):
                raise reply
            self._confirm(address)
            return reply
        except ERRORS as error:
            if needs_new_connection(error):
                self._give_up(address, is_urgent)
            raise self.failures.explain(error) from None  # The error may quote the password.

    def close(self) -> None:
        for pool in list(self._pools.values()):
            pool.close()

    def _locate(self, namespace: str) -> Address:
        """Return the address of the server that has a namespace."""
        return ()

    def _confirm(self, address: Address) -> None:
        """Raise if the answer that has just come from this server does not count."""

    def _give_up(self, address: Address, is_urgent: bool) -> None:
        self._pool(address, is_urgent).close()

    def _pool(self, address: Address, is_urgent: bool) -> Pool[Any]:
        if (address, is_urgent) not in self._pools:
            size = 1 if is_urgent else self.size
            pool = Pool(partial(self._connect, address), methodcaller("disconnect"), size)
            self._pools.setdefault((address, is_urgent), pool)
        return self._pools[address, is_urgent]

    def _connect(self, address: Address) -> Any:
        settings = self._settings | dict(zip(("host", "port"), address, strict=False))
        connection: Any = redis.ConnectionPool(**settings).make_connection()
        try:
            connection.connect()
            if self._checks_policy:
                self._check_policy(_ask(connection, ("INFO", "memory")))
        except BaseException:
            connection.disconnect()
            raise
        self.failures.has_answered = True
        return connection

    def _check_policy(self, info: bytes | Exception) -> None:
        location = self.failures.location
        if isinstance(info, Exception):
            if not re.search("permission|unknown command", str(info)):
                raise info
            _log.warning("Redis at %s refuses INFO, so it may evict sessions unnoticed.", location)
            self._checks_policy = False
        elif b"maxmemory_policy:allkeys" in info and b"\nmaxmemory:0\r" not in info:
            raise BackendError(
                f"Redis at {location} may evict any key when it is full, and sessions would "
                "vanish. Set its maxmemory-policy to noeviction, or to one of volatile-*."
            )


def _ask(connection: Any, command: Command) -> Any:
    """Return the server's reply, or its refusal."""
    packed = pack_command(command)  # type: ignore[arg-type]
    connection.send_packed_command([packed[i : i + _CHUNK] for i in range(0, len(packed), _CHUNK)])
    try:
        return connection.read_response()
    except NoScriptError:
        return _ask(connection, ("EVAL", SCRIPT, *command[2:]))
    except redis.ResponseError as refusal:
        return refusal
