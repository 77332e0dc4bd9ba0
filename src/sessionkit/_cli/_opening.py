"""Opens the store that a command names, as its servers have recorded it."""

import json
import os
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from .._config import Quota
from .._engine import _namespace
from .._engine._bounds import config_from
from .._engine._drivers import BLOCKING, run
from .._engine._encryption import checked_key
from .._errors import WrongKeys
from .._state._codec import Codec, shown
from .._store._operations import _archive
from .._store._store import SessionStore, shared_by
from ..backends import Backend, MemoryBackend, PostgresBackend, RedisBackend, SQLiteBackend
from ..backends._url import open_backend
from ._text import CommandError

_ONLY_LOOK = ("list", "show", "stats", "export")


class _RawCodec(Codec):
    """Shows state as it is stored, whatever its class and version."""

    def view(self, stored: bytes | None) -> tuple[Any, str]:
        state = {} if stored is None else shown(stored)
        return state, json.dumps(state)


class _CommandStore(SessionStore[Any]):
    def _set_up_sweep(self) -> None:
        """Looking changes nothing, so a command's store must never begin a sweep."""
        self._shared.endings.sweeper.stop()


def open_store(options: Namespace) -> SessionStore[Any]:
    """The store has no config, so it follows the recorded bounds and never changes them."""
    command = options.command
    # This comes first, so that a mistyped file name creates no database.
    archived = _archived_settings(options.file) if command == "restore" else {}
    backend = _backend(options)
    recorded = _recorded(backend, options.namespace, may_migrate=command not in _ONLY_LOOK)
    is_new = recorded.meta is None
    if is_new and not archived:
        raise CommandError(
            f"{backend.location} has no namespace {options.namespace!r}. Check --namespace."
        )
    # Using keys marks a namespace as encrypted, which locks out servers that have none.
    keys = _keys() if recorded.is_encrypted or is_new or command == "rekey" else []
    needs_keys = recorded.is_encrypted and command in ("show", "export", "restore")
    if not keys and (needs_keys or command == "rekey"):
        raise _needs_keys(command)
    store = _CommandStore(
        backend=backend,
        namespace=options.namespace,
        workspace_root=getattr(options, "workspace_root", None),
        encryption_keys=keys or None,
        allow_plain=command == "rekey",
        **(archived if is_new else {}),
    )
    shared_by(store).codec = _RawCodec(None, (), None, 0)
    return store


def _archived_settings(path: str) -> dict[str, Any]:
    """The arguments for a store like the one that an archive was exported from."""
    with _archive.read_archive(_archive.path_of(path)) as archive:
        header = archive.header
    with _archive.as_damage(_archive.HEADER):
        config = config_from(header.bounds)
    # Only the server knows its quotas, which may be above the cap for each owner.
    return {"config": config, "quota": (lambda owner: Quota()) if header.has_quotas else None}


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


def _recorded(
    backend: Backend, name: str, may_migrate: bool, keys: list[str] | None = None
) -> _namespace.Namespace:
    """Read what the namespace records about itself, and give the backend its number of shards."""
    try:
        with _CommandStore(
            backend=backend, namespace=name, encryption_keys=keys, allow_plain=True
        ) as probe:
            engine = shared_by(probe).engine
            engine.may_migrate = may_migrate
            run(engine.reading(BLOCKING))
    except _namespace.OtherShards as error:
        backend.shards = error.recorded
        return _recorded(backend, name, may_migrate, keys)
    except WrongKeys:  # Only now, since a migration with keys would encrypt a plain namespace.
        if keys or not _keys():
            raise _needs_keys("Migrating") from None
        return _recorded(backend, name, may_migrate, _keys())
    return engine.namespace


def _needs_keys(work: str) -> CommandError:
    return CommandError(
        f"{work} needs this namespace's keys. Put them in SESSIONKIT_KEYS, "
        "separated by commas, the newest first."
    )


def _keys() -> list[str]:
    """People separate keys by commas or spaces, or paste a quoted list."""
    keys = re.findall(r"""[^\s,;"'\[\]]+""", os.environ.get("SESSIONKIT_KEYS", ""))
    for number, key in enumerate(keys, 1):
        checked_key(key, f"Entry {number} of SESSIONKIT_KEYS")
    return keys
