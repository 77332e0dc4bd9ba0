"""Opens the store that a command names, as its servers have recorded it."""

import json
import os
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from .._config import SessionConfig
from .._engine._drivers import BLOCKING, run
from .._engine._encryption import checked_key
from .._engine._namespace import OtherShards
from .._state._codec import Codec, shown
from .._store._operations._restore import archived_config
from .._store._store import SessionStore, shared_by
from ..backends import Backend, MemoryBackend, PostgresBackend, RedisBackend, SQLiteBackend
from ..backends._url import open_backend
from ._text import CommandError


class _RawCodec(Codec):
    """Shows state as it is stored, whatever its class and version."""

    def view(self, stored: bytes | None) -> tuple[Any, str]:
        state = {} if stored is None else shown(stored)
        return state, json.dumps(state)


class _UnsweptStore(SessionStore[Any]):
    """Looking changes nothing, so a command's store must never begin a sweep."""

    def _set_up_sweep(self) -> None:
        self._shared.endings.sweeper.stop()


def open_store(options: Namespace) -> SessionStore[Any]:
    """Open the namespace with the bounds that its server recorded, so that ours evict nothing."""
    # This comes first, so that a mistyped file name creates no database.
    for_new_namespace = archived_config(options.file) if options.command == "restore" else None
    backend = _backend(options)
    recorded, is_encrypted = _recorded(backend, options.namespace)
    if (config := recorded or for_new_namespace) is None:
        raise CommandError(
            f"{backend.location} has no namespace {options.namespace!r}. Check --namespace."
        )
    # Using keys marks a namespace as encrypted, which locks out servers that have none.
    is_new = recorded is None
    keys = _keys() if is_encrypted or is_new or options.command == "rekey" else []
    needs_keys = is_encrypted and options.command in ("show", "export", "restore")
    if not keys and (needs_keys or options.command == "rekey"):
        raise CommandError(
            f"{options.command} needs this namespace's keys. Put them in SESSIONKIT_KEYS, "
            "separated by commas, the newest first."
        )
    store = _UnsweptStore(
        config,
        backend=backend,
        namespace=options.namespace,
        workspace_root=getattr(options, "workspace_root", None),
        encryption_keys=keys or None,
        allow_plain=options.command == "rekey",
    )
    shared_by(store).codec = _RawCodec(None, (), None, 0)
    return store


def _backend(options: Namespace) -> Backend:
    if not (url := options.backend or os.environ.get("SESSIONKIT_BACKEND")):
        raise CommandError("Give the store's URL with --backend, or in SESSIONKIT_BACKEND.", 2)
    if options.cluster:
        return RedisBackend(url, cluster=True)
    if options.schema is not None:
        return PostgresBackend(url, schema=options.schema)
    backend = open_backend(Path(url) if os.path.isfile(url) else url)
    if isinstance(backend, MemoryBackend):
        raise CommandError(
            "Sessions in memory cannot be seen from outside their server. "
            "Give a SQLite, Redis or PostgreSQL URL."
        )
    if isinstance(backend, SQLiteBackend) and options.command != "restore":
        path = Path(backend.location)
        if not (path.is_file() and path.stat().st_size):
            raise CommandError(
                f"There is no database at {path}. An absolute path takes four slashes: sqlite:////."
            )
    return backend


def _recorded(backend: Backend, name: str) -> tuple[SessionConfig | None, bool]:
    """The namespace's bounds, if it exists, and whether it is encrypted. This sets the shards."""
    try:
        with _UnsweptStore(SessionConfig(max_sessions=0), backend=backend, namespace=name) as probe:
            engine = shared_by(probe).engine
            run(engine.for_reading(BLOCKING))
    except OtherShards as error:
        backend.shards = error.recorded
        return _recorded(backend, name)
    return engine.namespace.recorded_config, engine.namespace.is_encrypted


def _keys() -> list[str]:
    """People separate keys by commas or spaces, or paste a quoted list."""
    keys = re.findall(r"""[^\s,;"'\[\]]+""", os.environ.get("SESSIONKIT_KEYS", ""))
    for number, key in enumerate(keys, 1):
        checked_key(key, f"Entry {number} of SESSIONKIT_KEYS")
    return keys
