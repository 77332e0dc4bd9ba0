"""`sessionkit list`, `show`, `stats`, `delete` and `prune`."""

import json
import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from .._config import SessionConfig
from .._engine._drivers import BLOCKING
from .._engine._drivers import run as finish
from .._engine._rules import HUGE
from .._errors import shorten
from .._state._codec import Codec, unpack
from .._store._store import SessionStore, shared_by
from .._values import json_ready
from ..backends import MemoryBackend, RedisBackend, SQLiteBackend
from ..backends._interface import Backend
from ..backends._url import open_backend
from . import _reports
from ._text import CommandError


class _RawCodec(Codec):
    """Shows state as it is stored, whatever its class and version."""

    def view(self, stored: bytes | None) -> tuple[Any, str]:
        state = {} if stored is None else unpack(stored)[1]
        return state, json.dumps(state)


def _backend(options: Namespace) -> Backend:
    url = options.backend
    if options.cluster:
        return RedisBackend(url, cluster=True)
    backend = open_backend(Path(url) if os.path.isfile(url) else url)
    if isinstance(backend, MemoryBackend):
        raise CommandError(
            "Sessions in memory cannot be seen from outside their server. Give a SQLite or Redis URL."
        )
    if isinstance(backend, SQLiteBackend) and not (
        Path(backend.location).is_file() and Path(backend.location).stat().st_size
    ):
        raise CommandError(
            f"There is no database at {Path(backend.location)}. An absolute path takes four slashes: sqlite:////."
        )
    return backend


def _open(options: Namespace) -> SessionStore[Any]:
    """Open the namespace with the bounds that its server recorded, so that ours evict nothing."""
    backend = _backend(options)
    with SessionStore(SessionConfig(), backend=backend, namespace=options.namespace) as probe:
        shared_by(probe).endings.sweeper.stop()  # Looking changes nothing.
        engine = shared_by(probe).engine
        finish(engine.for_reading(BLOCKING))
        if (config := engine.namespace.recorded_config) is None:
            raise CommandError(
                f"{backend.location} has no namespace {options.namespace!r}. Check --namespace."
            )
        store: SessionStore[Any] = SessionStore(
            config, backend=backend, namespace=options.namespace
        )
    shared_by(store).endings.sweeper.stop()
    shared_by(store).codec = _RawCodec(None, (), None, 0)
    return store


def _missing(store: SessionStore[Any], options: Namespace) -> CommandError:
    owners = [
        each.owner for each in store.list_sessions(limit=HUGE) if each.session_id == options.id
    ]
    if not owners:
        hint = "It has ended, or the id is wrong: `sessionkit list` shows the ids."
    else:
        hint = f"Pass --owner {owners[0]!r}." if owners[0] else "Leave --owner out."
    return CommandError(
        f"No such session: {shorten(options.id)} in namespace {options.namespace!r}. {hint}"
    )


def _perform(store: SessionStore[Any], options: Namespace) -> tuple[object, str]:
    """Return the result for scripts, and for people."""
    if options.command == "stats":
        totals = json_ready(store.stats())
        return totals, _reports.table([[name, count] for name, count in totals.items()])
    view = store if options.owner is None else store.for_owner(options.owner)
    if options.command == "list":
        sessions = view.list_sessions(limit=HUGE if options.limit is None else options.limit)
        return [json_ready(each) for each in sessions], _reports.listing(sessions)
    if options.command == "prune":
        count = view.prune()
        return {"pruned": count}, f"Removed {count} expired session{'' if count == 1 else 's'}."
    if options.command == "show" and (snapshot := view.snapshot(options.id)):
        return snapshot.to_dict(), _reports.details(snapshot)
    if options.command == "delete" and view.delete(options.id):
        return {"deleted": True}, "Deleted 1 session."
    raise _missing(store, options)


def run(options: Namespace) -> str:
    with _open(options) as store:
        for_scripts, for_people = _perform(store, options)
    return json.dumps(for_scripts, indent=2) if options.json else for_people
