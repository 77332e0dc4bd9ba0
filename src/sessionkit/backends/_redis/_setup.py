"""Makes our client from a URL and options, or from a client of redis-py."""

import inspect
import os
import re
from functools import partial
from typing import Any

import redis
from redis.connection import parse_url

from ... import _arguments
from .. import _addresses
from .._addresses import Url, is_on
from ._client import Client, Settings
from ._failures import uses_tls
from ._routing import ClusterClient, SentinelClient

_FORM = "url must look like redis://[:password@]host[:port][/db], rediss://... or unix:///path."
_MAX_CONNECTIONS = 16
_TIMEOUTS = {"socket_timeout": 3.0, "socket_connect_timeout": 3.0}
# The schemes that redis-py knows beside redis://, and the words in a scheme that stand for each.
_SCHEMES = {"unix": {"unix", "socket"}, "rediss": {"rediss", "valkeys", "ssl", "tls"}}
_NEVER_SET = ("retry", "retry_on_timeout", "retry_on_error", "decode_responses")
_FILES = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")


def from_url(url: Url, keywords: Settings) -> tuple[Client, int]:
    """Return the client, and the number of shards. This connects to nothing."""
    settings: Settings = {"connection_class": redis.Connection, "protocol": 2, **_TIMEOUTS}
    settings |= keywords | _parse(url)
    for name in _NEVER_SET:
        if str(settings.pop(name, None) or 0).lower() not in ("0", "false", "no", "off", "none"):
            raise ValueError(f"{name} cannot be set: sessionkit repeats and decodes by itself.")
    for name in _TIMEOUTS:
        settings[name] = _arguments.socket_timeout(name, settings[name])
    size = settings.pop("max_connections", None) or _MAX_CONNECTIONS
    _arguments.whole_number("max_connections", size)
    shards, is_cluster = settings.pop("shards"), is_on("cluster", settings.pop("cluster"))
    _settle_tls(settings)
    if not is_cluster:
        _check(settings)
        return Client(settings, size), shards

    if "path" in settings or settings.pop("db", 0):
        raise ValueError("A cluster has only database 0, and no Unix socket. Correct the URL.")
    own = inspect.signature(redis.RedisCluster).parameters.keys() - {"host", "port"}
    of_node = {name: value for name, value in settings.items() if name not in own}
    _check(of_node)
    settings["ssl"] = uses_tls(settings)
    del settings["connection_class"]
    return ClusterClient(of_node, size, partial(redis.RedisCluster, **settings)), shards


def from_redis_py(client: object) -> Client:
    pool: Any
    if isinstance(client, redis.RedisCluster):
        first = min(client.nodes_manager.nodes_cache.values(), key=lambda node: node.name)
        pool = client.get_redis_connection(first).connection_pool
    elif isinstance(client, redis.Redis):
        pool = client.connection_pool
    else:
        raise TypeError(
            "client must be a redis.Redis, a redis.RedisCluster or what a Sentinel's master_for "
            f"returns, not {type(client).__module__}.{type(client).__name__}. Pass a blocking "
            "client for async code too, and a URL to RedisBackend itself."
        )
    settings = {**pool.connection_kwargs, "connection_class": pool.connection_class}
    settings |= {name: settings.get(name) or seconds for name, seconds in _TIMEOUTS.items()}
    size = min(pool.max_connections, _MAX_CONNECTIONS)
    if isinstance(client, redis.RedisCluster):
        return ClusterClient(settings, size, lambda: client)
    if isinstance(pool, redis.SentinelConnectionPool) and pool.is_master:
        return SentinelClient(settings, size, pool)
    return Client(settings, size)


def _parse(url: Url) -> Settings:
    text = _addresses.url_text("url", url)
    words, rest = _addresses.split_scheme(text)
    if _addresses.kind_of(text) != "redis":
        raise ValueError(_FORM + _addresses.why_no_url(text))
    if "sentinel" in words:
        raise ValueError("A Sentinel has no URL. Pass its master_for to RedisBackend.from_client.")
    scheme = next((name for name, signs in _SCHEMES.items() if signs & set(words)), "redis")
    parts = _addresses.split_server(rest, _FORM)
    _addresses.query_options(parts.query, {})  # Refuses a variable that was not expanded.
    # redis-py would take database 0 for a wrong name, and quote a password that it took for a port.
    host = re.fullmatch(r"(\[.+\]|[^,\s:]+)(:\d*)?", parts.netloc.rpartition("@")[2])
    if "@" in parts.query or not (parts.path if scheme == "unix" else host):
        raise ValueError(f"{_FORM} It needs one host. Percent-encode any / ? # @ in the password.")
    if scheme != "unix" and not re.fullmatch(r"[/\d]*", parts.path):
        raise ValueError(f"{_FORM} The database after the host must be a number.")
    settings: Settings = parse_url(f"{scheme}:{rest}")  # type: ignore[no-untyped-call]
    if "cluster" in words:
        settings["cluster"] = True
    if shards := settings.get("shards"):
        if not shards.isdecimal():
            raise ValueError("In a Redis URL, shards must be a number.")
        settings["shards"] = int(shards)
    if demand := settings.get("ssl_cert_reqs"):
        settings["ssl_cert_reqs"] = demand.lower().removeprefix("cert_")  # Celery's CERT_REQUIRED.
    return settings if scheme == "unix" else {"port": 6379} | settings


def _settle_tls(settings: Settings) -> None:
    """Turn `ssl=true` into the class of connection, as redis-py does for `rediss://`."""
    for name in settings.keys() & {"ssl", "tls"}:
        is_wanted = is_on(name, settings.pop(name))
        if is_wanted and settings["connection_class"] is redis.Connection:
            settings["connection_class"] = redis.SSLConnection
        if is_wanted != uses_tls(settings):
            raise ValueError(f"{name} contradicts the URL's scheme. Leave it out.")


def _check(settings: Settings) -> None:
    """Show a bad option now, and by name."""
    tried = {"connection_class": settings["connection_class"], "protocol": 2}
    for name, value in settings.items():
        if name.startswith("ssl_") and not uses_tls(settings):
            raise ValueError(f"{name} needs TLS. Begin the URL with rediss://.")
        if name in _FILES and value and not os.path.exists(value):
            raise ValueError(f"{name} names a file that does not exist: {value}.")
        tried[name] = value
        try:
            connection: Any = redis.ConnectionPool(**tried).make_connection()
            connection.encoder.encode("text")
        except (TypeError, ValueError, LookupError, AttributeError, redis.RedisError) as error:
            raise ValueError(f"redis-py does not take the option {name}: {error}") from None
