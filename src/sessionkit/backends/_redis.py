"""Sessions in Redis or Valkey: the settings, and what a failure means."""

import math
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from .. import _arguments
from .._errors import BackendError, SessionError
from .._system._forking import forks
from .._system._resuming import run
from ._interface import Backend, Bounds, Flight, Namespace, T, damaged, newer_format
from ._redis_steps import RedisNamespace, exchange_of

SCHEMES = ("redis", "rediss", "unix")
_DEFAULTS = {"socket_timeout": 3.0, "socket_connect_timeout": 3.0, "protocol": 2}
# A retry could apply a write twice, and replies must stay bytes.
_REFUSED = (
    "retry",
    "retry_on_timeout",
    "retry_on_error",
    "cluster_error_retry_attempts",
    "decode_responses",
)


def _describe(url: str) -> tuple[str, dict[str, Any]]:
    """Return the URL without its secrets, and the options that it holds."""
    try:
        parts = urlsplit(url)
        if (
            parts.scheme in SCHEMES
            and url.count("@") == parts.netloc.count("@")
            and parts.port != 0
        ):
            options: dict[str, Any] = {
                name: values[0] for name, values in parse_qs(parts.query).items()
            }
            if parts.password:
                options["password"] = unquote(parts.password)
            if parts.scheme == "unix" or (
                parts.hostname and (parts.path.strip("/") or "0").isdigit()
            ):
                return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}", options
    except ValueError:
        pass  # Its text may quote the password, so it is not chained.
    raise ValueError(
        "url must look like redis://[:password@]host[:port][/db], rediss://... or unix:///path. "
        "Percent-encode any / ? # or @ in the password."
    )


class RedisBackend(Backend):
    """Sessions shared by any number of machines.

    The locks of a process that died are free after `lease`. `client_options` go to redis-py;
    `max_connections` (default 16) is also how many calls run at once.
    """

    def __init__(
        self,
        url: str,
        *,
        lease: _arguments.Duration = timedelta(seconds=15),
        cluster: bool = False,
        **client_options: Any,
    ) -> None:
        self._location, in_url = _describe(_arguments.text("url", url))
        self._lease = _arguments.seconds("lease", lease)
        if not 0.001 <= self._lease < math.inf:
            raise ValueError(f"lease must be finite and at least a millisecond, not {lease!r}.")
        options = {**client_options, **in_url}
        for name in _REFUSED:
            if options.get(name):
                raise ValueError(
                    f"{name} cannot be set: sessionkit decodes replies itself and never repeats a write."
                )
        if not (limit := str(options.get("max_connections") or 16)).isdigit():
            raise ValueError(f"max_connections must be a whole number above zero, not {limit}.")
        self._worker_count = int(limit) or 16
        self._password = options.get("password")
        try:
            from . import _redis_link
        except ImportError as error:
            raise BackendError(
                "The Redis backend needs redis-py: install mcp-sessionkit's `redis` extra."
            ) from error
        self._client = _redis_link
        # Renewing a lease is not among the calls that `max_connections` limits, so a busy store cannot lose one.
        unlimited = {**_DEFAULTS, **client_options, "max_connections": 2**31}
        self._new_link: Callable[[], Any] = partial(
            _redis_link.ClusterLink if cluster else _redis_link.Link, url, unlimited
        )
        super().__init__()
        forks.add(self)

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._link = self._new_link()
        self._permits: SimpleQueue[int] = (
            SimpleQueue()
        )  # A semaphore, and a much quicker one than threading's.
        for permit in range(self._worker_count):
            self._permits.put(permit)
        self._outage = (-math.inf, "")

    def _namespace(self, name: str, bounds: Bounds) -> Namespace:
        return RedisNamespace(self, name, bounds)

    def _disconnect(self) -> None:
        self._link.close()

    def _perform(self, asked_at: float, step: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        permits = self._permits
        permit = permits.get()
        try:
            # Calls that queued behind a failed one fail with it, instead of timing out one after another.
            failed_at, message = self._outage
            if failed_at > asked_at:
                raise BackendError(message)
            return step(*arguments)
        finally:
            permits.put(permit)

    def _launch(self, step: Callable[..., Any], arguments: tuple[Any, ...]) -> Flight | None:
        if (exchange := exchange_of(step, arguments)) is None:
            return None
        permits, started = self._permits, None
        try:
            permit = permits.get_nowait()
        except Empty:
            return None

        def let_go() -> None:
            exchange.close()
            permits.put(permit)

        def finish() -> Any:
            try:
                return run(exchange, self._guarded(read_reply))
            finally:
                let_go()

        try:
            # Never with the last permit: a blocking call on an event loop could not wait for that loop's flights.
            started = None if permits.empty() else self._guarded(self._link.start, *next(exchange))
        finally:
            if started is None:
                let_go()
        if started is None:
            return None
        sent_on, read_reply = started
        return Flight(
            sent_on.fileno(), partial(self._client.has_whole_reply, sent_on), finish, let_go
        )

    def _run(self, step: str, arguments: tuple[bytes, ...]) -> Any:
        return self._guarded(self._link.run, step, arguments)

    def _guarded(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return function(*arguments)
        except self._client.ERRORS as error:
            failure = error
        # Raised out here, so that an error that quotes the password is not even the context.
        is_safe = not (self._password and str(self._password) in str(failure))
        raise self._translate(failure) from (failure if is_safe else None)

    def _translate(self, error: Exception) -> SessionError:
        detail = str(error).replace(str(self._password), "***") if self._password else str(error)
        if "SESSIONKIT format " in str(error):
            return newer_format(
                self._location, str(error).partition("SESSIONKIT format ")[2].split()[0]
            )
        if "SESSIONKIT foreign" in str(error):
            return BackendError(
                f"Another program's key in {self._location} has the name that this namespace needs. "
                "It was left as it is. Choose another namespace or database."
            )
        if "WRONGTYPE" in str(error):
            return damaged("data")
        if isinstance(error, self._client.Refusal):
            hint = (
                "Pass cluster=True."
                if "MOVED" in f"{type(error).__name__.upper()} {error}"
                else "Check the server."
            )
            return BackendError(
                f"Redis at {self._location} refused the call: {detail.rstrip('.')}. {hint}"
            )
        message = f"Redis at {self._location} is unavailable: {detail.rstrip('.')}. Try again when it is back."
        self._outage = (time.monotonic(), message)
        return BackendError(message)
