"""Records in Redis or Valkey. redis-py is imported only when a backend is made."""

import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from ... import _arguments
from ..._errors import BackendError
from .._addresses import Url
from .._interface import Backend, Call, Order, Outcome, Record, Write
from . import _requests

if TYPE_CHECKING:
    from ._client import Client


class RedisBackend(Backend):
    """Sessions shared by any number of machines. Making one connects to nothing.

    Args:
        url: `redis://`, `rediss://` or `unix://`, as text or as a URL object.
        lease: How long after a process has died its locks are free.
        cluster: Whether the server is a Redis Cluster.
        shards: Over how many hash tags of a cluster each namespace is spread.
        client_options: Passed to redis-py. `max_connections` (default 16) is also how many
            calls run at once.
    """

    system = "redis"

    def __init__(
        self,
        url: Url,
        *,
        lease: _arguments.Duration = timedelta(seconds=15),
        cluster: bool = False,
        shards: int = 1,
        **client_options: Any,
    ) -> None:
        _need_redis_py()
        from ._setup import from_url

        options = {"cluster": cluster, "shards": shards, **client_options}
        self._start(*from_url(url, options), lease)

    @classmethod
    def from_client(
        cls, client: Any, *, lease: _arguments.Duration = timedelta(seconds=15), shards: int = 1
    ) -> Self:
        """Use the server and the settings of a blocking redis-py client that you have set up.

        It may be a `Redis`, a `RedisCluster`, or what a `Sentinel`'s `master_for` returns. The
        backend opens connections of its own, without the client's retries and decoding. The client
        stays yours to use and to close.
        """
        _need_redis_py()
        from ._setup import from_redis_py

        backend = cls.__new__(cls)
        cls._start(backend, from_redis_py(client), shards, lease)
        return backend

    def _start(self, client: "Client", shards: int, lease: _arguments.Duration) -> None:
        seconds = _arguments.seconds("lease", lease)
        if not 0.001 <= seconds < math.inf:
            raise ValueError(f"lease must be finite and at least a millisecond, not {lease!r}.")
        if not _arguments.whole_number("shards", shards):
            raise ValueError("shards must be 1 or more, not 0.")
        if shards > 1 and not client.failures.is_cluster:
            raise ValueError("shards needs a cluster. Pass cluster=True, or leave shards out.")
        self.lease = seconds
        self.shards = shards
        self.location = client.failures.location
        self.concurrency = min(client.size, Backend.concurrency)
        self._lease_milliseconds = round(seconds * 1000)
        self._client = client

    def get(self, namespace: str, key: str, parts: Sequence[str]) -> _requests.Found:
        return self._client.run(_requests.get(namespace, key, parts))

    def put(self, namespace: str, write: Write) -> Outcome:
        return self._client.run(_requests.put(namespace, write))

    def scan(
        self, namespace: str, groups: Sequence[str], order: Order, after: int | None, limit: int
    ) -> list[Record]:
        return self._client.run(_requests.scan(namespace, groups, order, after, limit))

    def count(self, namespace: str, group: str, times: range | None, limit: int) -> int:
        return self._client.run(_requests.count(namespace, group, times, limit))

    def walk(self, namespace: str, after: str, limit: int) -> list[Record]:
        return self._client.run(_requests.walk(namespace, after, limit))

    def counters(self, namespace: str, names: Sequence[str]) -> Mapping[str, int]:
        return self._client.run(_requests.counters(namespace, names))

    def set_alive(self, namespace: str, holder: str, alive: bool) -> None:
        milliseconds = self._lease_milliseconds if alive else 0
        self._client.run(_requests.lease(namespace, holder, milliseconds), is_urgent=True)

    def is_alive(self, namespace: str, holder: str) -> bool:
        return self._client.run(_requests.lease(namespace, holder))

    def run_together(self, calls: Sequence[Call]) -> list[Any]:
        if any(name not in _requests.BY_NAME for name, _ in calls):
            return super().run_together(calls)
        requests = [_requests.BY_NAME[name](*arguments) for name, arguments in calls]
        return self._client.run_together(requests)

    def close(self) -> None:
        self._client.close()

    def _read_format_1(self, namespace: str, name: str, *arguments: Any) -> Any:
        if name == "summary" and not self._client.run(_requests.has_format_1(namespace)):
            return None
        from ._format1 import RedisReader

        return getattr(RedisReader(self._client, namespace), name)(*arguments)


def _need_redis_py() -> None:
    try:
        import redis  # noqa: F401
    except ImportError as error:
        raise BackendError(
            "The Redis backend needs redis-py: install mcp-sessionkit's `redis` extra."
        ) from error
