"""Checks the backend's arguments, and settles how to connect."""

import math
import re
from typing import Any

import psycopg

from ... import _arguments
from ..._errors import BackendError
from .._addresses import Url, revealed
from ._url import read_url, unknown_option

WAKING = 10  # Seconds for a new connection. A hosted server that was idle may have to start.


class Settings:
    """Keywords win over the URL, and the URL over our defaults."""

    def __init__(self, url: Url, schema: str | None, given: dict[str, Any]) -> None:
        timeout = given.pop("socket_timeout", 3)
        self.socket_timeout = _arguments.socket_timeout("socket_timeout", timeout)
        known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
        if unknown := sorted(given.keys() - known - {"max_connections"}):
            raise unknown_option(unknown[0])
        options = read_url(url) | {name: each for name, each in given.items() if each is not None}
        self.schema = _schema(schema, options.pop("schema", None), options.get("options", ""))

        limit = options.pop("connection_limit", "8")
        self.max_connections: int = options.pop("max_connections", limit.isdecimal() and int(limit))
        if not self.max_connections:
            raise ValueError("max_connections, or connection_limit in the URL, must be 1 or more.")
        _arguments.whole_number("max_connections", self.max_connections)

        host = options.get("host") or options.get("hostaddr") or "the default host"
        port = f":{options['port']}" if options.get("port") else ""
        database = f"/{options['dbname']}" if options.get("dbname") else ""
        self.location = f"PostgreSQL at {host}{port}{database} (schema {self.schema})"
        self._has_several_hosts = "," in str(host)
        self._options = {"fallback_application_name": "sessionkit"} | options

    def for_connecting(self, may_be_waking: bool) -> dict[str, Any]:
        """Return libpq's parameters. A password that is a function is called now."""
        defaults: dict[str, Any] = {}
        if self._has_several_hosts:  # A host that is silent must soon give way to the next.
            defaults["target_session_attrs"] = "primary"
            defaults["connect_timeout"] = math.ceil(self.socket_timeout or 3)
        elif self.socket_timeout:
            seconds = max(self.socket_timeout, WAKING if may_be_waking else 0)
            defaults["connect_timeout"] = math.ceil(seconds)
        return defaults | self._options | {"client_encoding": "UTF8", "password": self._password()}

    def _password(self) -> object:
        if not callable(given := self._options.get("password")):
            return revealed(given)
        try:
            if not isinstance(password := revealed(given()), str):
                raise TypeError(f"it returned {type(password).__name__}, not text")
        except Exception as error:
            raise BackendError(
                f"The password function for {self.location} failed ({error!r})."
            ) from error
        return password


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
