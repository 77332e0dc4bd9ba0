"""Checks the backend's arguments, and settles how to connect."""

import math
import re
from typing import Any

import psycopg
from attrs import field, frozen

from ... import _arguments
from ..._errors import BackendError
from .._addresses import Url, revealed
from ._url import read_url, unknown_option

_WAKING = 10  # Seconds for a new connection. A hosted server that was idle may have to start.


@frozen
class Settings:
    """`options` are libpq's connection parameters."""

    options: dict[str, Any] = field(repr=False)
    schema: str
    max_connections: int
    socket_timeout: float | None

    @property
    def location(self) -> str:
        options = self.options
        host = options.get("host") or options.get("hostaddr") or "the default host"
        port = f":{options['port']}" if options.get("port") else ""
        database = f"/{options['dbname']}" if options.get("dbname") else ""
        return f"PostgreSQL at {host}{port}{database} (schema {self.schema})"

    def with_password(self) -> dict[str, Any]:
        """Return the options for a new connection. A password that is a function is called now."""
        password = self.options.get("password")
        if callable(password):
            try:
                password = password()
                if not isinstance(revealed(password), str):
                    raise TypeError(f"it returned {type(password).__name__}, not text")
            except Exception as error:
                raise BackendError(
                    f"The password function for {self.location} failed ({error!r})."
                ) from error
        return self.options | {"password": revealed(password)}


def read_settings(
    url: Url,
    schema: str | None,
    *,
    max_connections: int | None = None,
    socket_timeout: _arguments.Duration | None = 3,
    **given: Any,
) -> Settings:
    """Keywords win over the URL, and the URL over our defaults."""
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    if unknown := sorted(given.keys() - known):
        raise unknown_option(unknown[0])
    options = read_url(url) | {name: value for name, value in given.items() if value is not None}
    schema = _schema(schema, options.pop("schema", None), options.get("options", ""))

    limit = options.pop("connection_limit", "8")
    if max_connections is None:
        max_connections = int(limit) if limit.isdecimal() else 0
    if not _arguments.whole_number("max_connections", max_connections):
        raise ValueError("max_connections, or connection_limit in the URL, must be 1 or more.")

    timeout = _arguments.socket_timeout("socket_timeout", socket_timeout)
    defaults: dict[str, Any] = {"fallback_application_name": "sessionkit"}
    if "," in str(options.get("host", "")):  # A host that is silent must soon give way to the next.
        defaults |= {"target_session_attrs": "primary", "connect_timeout": math.ceil(timeout or 3)}
    elif timeout:
        defaults["connect_timeout"] = math.ceil(max(timeout, _WAKING))
    options = defaults | options | {"client_encoding": "UTF8"}
    return Settings(options, schema, max_connections, timeout)


def _schema(given: str | None, in_url: str | None, server_options: str) -> str:
    if given is not None and in_url not in (None, given):
        raise ValueError("The URL and schema= name different schemas. Remove one of them.")
    schema = in_url if given is None else given
    if schema is None and re.search("(?i)search[_-]path", server_options):
        raise ValueError(
            "search_path does not choose where sessions are kept, so URLs that differ only in it "
            "would share them. Name the schema, with schema= or ?schema=. Without one it was "
            "`sessionkit`."
        )
    schema = _arguments.label("schema", "sessionkit" if schema is None else schema)
    if len(schema.encode()) > 63 or "\0" in schema:
        raise ValueError("schema must be at most 63 bytes long, and hold no NUL.")
    return schema
