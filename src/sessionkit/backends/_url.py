"""Turns a `backend=` argument into a backend."""

import os

from ._interface import Backend
from ._memory import MemoryBackend
from ._redis import SCHEMES, RedisBackend
from ._sqlite import SQLiteBackend

BackendSpec = Backend | str | os.PathLike[str] | None


def open_backend(spec: BackendSpec) -> Backend:
    if isinstance(spec, Backend):
        return spec
    if spec is None or spec == "memory://":
        return MemoryBackend()
    if isinstance(spec, os.PathLike):
        return SQLiteBackend(spec)
    if not isinstance(spec, str):
        raise TypeError(
            f"backend must be a URL, a Path or an object from sessionkit.backends, not {type(spec).__name__}."
        )
    if spec.startswith("sqlite:///"):
        return SQLiteBackend(spec.removeprefix("sqlite:///"))
    if spec.partition("://")[0] in SCHEMES:
        return RedisBackend(spec)
    # The text is not quoted: a mistyped URL may hold a password.
    raise ValueError(
        "backend must be memory://, sqlite:///relative.db, sqlite:////absolute.db, redis://host, rediss://host "
        "or unix:///path."
    )
