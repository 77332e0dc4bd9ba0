"""Clients whose server can change: they ask Sentinel, or a cluster's map, where to send."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import redis
from redis.sentinel import MasterNotFoundError

from ._client import Address, Client, Settings
from ._failures import uses_tls
from ._script import prefix

# Sentinel takes longer than this from doubting a primary to promoting another.
_TRUST_SENTINEL_FOR = 0.1


class SentinelClient(Client):
    """A deposed primary takes writes for a while, so its word counts only with Sentinel's."""

    def __init__(self, settings: Settings, size: int, pool: Any) -> None:
        is_tls = uses_tls(settings)
        settings["connection_class"] = redis.SSLConnection if is_tls else redis.Connection
        del settings["connection_pool"]
        super().__init__(settings, size)
        self.failures.location = f"sentinel://{pool.service_name}{self.failures.database}"
        self._sentinel = pool.sentinel_manager
        self._name = pool.service_name
        self._primary: tuple[Address, float] = ((), 0.0)

    def _locate(self, namespace: str) -> Address:
        known, trusted_until = self._primary
        if (now := time.monotonic()) < trusted_until:
            return known
        address: Address = ()
        with suppress(MasterNotFoundError):  # The next line has a plainer error for a wrong name.
            address = self._sentinel.discover_master(self._name)
        state = self._sentinel.sentinels[0].sentinel_master(self._name)  # The one that answered.
        if not address or "failover_in_progress" in state["flags"]:
            raise MasterNotFoundError("Sentinel names no primary at the moment")
        self._primary = (address, now + _TRUST_SENTINEL_FOR)
        return address

    def _confirm(self, address: Address) -> None:
        if self._locate("") != address:
            raise redis.ConnectionError("The server that answered is no longer the primary")


class ClusterClient(Client):
    """The map is fetched at first use, and again after a node was given up."""

    def __init__(self, settings: Settings, size: int, connect: Callable[[], Any]) -> None:
        super().__init__(settings, size)
        self.failures.is_cluster = True
        self._connect_cluster = connect
        self._cluster: Any = None
        self._is_stale = False

    def close(self) -> None:
        super().close()
        self._cluster = None  # redis-py closes a client that nobody else has.

    def _locate(self, namespace: str) -> Address:
        cluster = self._cluster = self._cluster or self._connect_cluster()
        was_stale, self._is_stale = self._is_stale, False  # Other threads go on with the old map.
        if was_stale:
            cluster.nodes_manager.initialize()
        primary = cluster.get_node_from_key(prefix(namespace))
        return primary.host, primary.port

    def _give_up(self, address: Address, is_urgent: bool) -> None:
        self._is_stale = True
        super()._give_up(address, is_urgent)
