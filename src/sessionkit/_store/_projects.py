"""Where this machine keeps the records by which `by_project` resumes a store's sessions."""

import json
import platform
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from .._engine._engine import Engine
from .._system._files import digest, remove_file, state_directory

ID_PREFIX = "@project:"  # A record's name follows.


def records_directory(engine: Engine) -> Path:
    backend, namespace = engine.backend, engine.namespace.name
    if backend.directory is not None:  # Whoever sees these records has the same database.
        return backend.directory / "projects" / digest(namespace)
    home = Path(state_directory("sessionkit"))
    if not home.is_absolute():
        raise FileNotFoundError("this user has no home directory")
    # A home directory may be shared between machines, whose projects differ.
    store = json.dumps([backend.location, namespace, platform.node()])
    return home / "projects" / digest(store)


def erase_records(engine: Engine, owner: str, session_ids: Collection[str]) -> None:
    """Remove one owner's records.

    Those of format 1 are in other directories, where only its id shows that one is this store's.
    """
    with suppress(FileNotFoundError):
        own = records_directory(engine)
        for path in own.parent.glob("*/*.json"):
            if path.parent == own or ID_PREFIX + path.stem in session_ids:
                with suppress(OSError, ValueError, TypeError, KeyError):
                    if json.loads(path.read_bytes())["owner"] == owner:
                        remove_file(path)
