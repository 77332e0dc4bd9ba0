"""Turns a `backend=` argument into a backend."""

import os

from ._addresses import Url, kind_of, url_text, why_no_url
from ._interface import Backend
from ._memory import MemoryBackend
from ._postgres import PostgresBackend
from ._redis import RedisBackend
from ._sqlite import SQLiteBackend

BackendSpec = Backend | Url | os.PathLike[str] | None


def open_backend(spec: BackendSpec) -> Backend:
    if isinstance(spec, Backend):
        return spec
    if spec is None:
        return MemoryBackend()
    if isinstance(spec, os.PathLike):
        return SQLiteBackend(spec)
    try:
        text = url_text("backend", spec)
    except TypeError:
        hint = " Use RedisBackend.from_client for a client." if hasattr(spec, "evalsha") else ""
        raise TypeError(
            "backend must be a URL, a Path or an object from sessionkit.backends, "
            f"not {type(spec).__name__}.{hint}"
        ) from None
    match kind_of(text):
        case "memory" if text.lower() == "memory://":
            return MemoryBackend()
        case "sqlite":
            return SQLiteBackend(spec)
        case "redis":
            return RedisBackend(spec)
        case "postgres":
            return PostgresBackend(spec)
    raise ValueError(
        "backend must be memory://, sqlite:///relative.db, sqlite:////absolute.db, redis://host, "
        f"rediss://host, unix:///path or postgresql://host/database.{why_no_url(text)}"
    )
