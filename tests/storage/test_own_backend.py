"""A backend with only the required methods is safe by default, and has every feature."""

import ast
import gc
import json
import threading
from pathlib import Path

import pytest

import sessionkit
from sessionkit import SessionStore, backends, generate_key
from sessionkit.backends import Backend, MemoryBackend


def least_backend(database=None):
    """It declares nothing. `threads` has those from which it was called."""
    real, threads = database or MemoryBackend(), set()

    def passed_on(name):
        def method(self, *arguments):
            threads.add(threading.current_thread())
            return getattr(real, name)(*arguments)

        return method

    methods = {name: passed_on(name) for name in Backend.__abstractmethods__}
    return type("Least", (Backend,), methods | {"threads": threads})()


def test_at_most_eight_methods_are_required():
    assert len(Backend.__abstractmethods__) <= 8


async def test_it_is_taken_to_block():
    backend = least_backend()
    async with SessionStore(backend=backend) as store:
        async with store.open("s") as session:
            await session.aio.blobs.put("a", b"a")
        assert await store.aio.session_count() == 1
    assert backend.threads and threading.current_thread() not in backend.threads


def test_it_is_taken_to_be_durable():
    database = MemoryBackend()
    with SessionStore(backend=least_backend(database)) as store, store.open("s") as session:
        session.file("notes.txt").write_text("kept")
    del store, session
    gc.collect()  # Workspaces go with a backend that is not durable.
    with SessionStore(backend=least_backend(database)) as store, store.open("s") as session:
        assert session.file("notes.txt").read_text() == "kept"


@pytest.mark.no_wine
def test_it_has_every_feature(tmp_path, clock):
    backend, old, new = least_backend(), generate_key(), generate_key()

    def open_store(*keys):
        return SessionStore(backend=backend, encryption_keys=keys, clock=clock)

    def sheet_of(store):
        return store.document(
            "sheet",
            load=lambda path: json.loads(path.read_text()),
            save=lambda value, path: path.write_text(json.dumps(value)),
        )

    with open_store(old) as store:
        ann = store.for_owner("ann")
        with ann.open(source := ann.create({"n": 1}, ttl=5)) as session:
            session.blobs.put("a.csv", b"1,2")
            sheet_of(store).set(session, [1])
        copy = ann.fork(source)
    with open_store(new, old) as store:
        assert store.rekey() == 2
    with open_store(new) as store:
        ann = store.for_owner("ann")
        assert ann.export(tmp_path / "ann.zip") == ann.erase() == 2
        assert ann.restore(tmp_path / "ann.zip") == len(list(ann.iter_sessions())) == 2
        with ann.open(copy) as session:
            found = session.state, session.blobs.read("a.csv"), sheet_of(store).get(session)
        assert found == ({"n": 1}, b"1,2", [1])
        clock.advance(6)
        assert store.prune() == 2


def test_the_contract_uses_public_names_only():
    tree = ast.parse(Path(sessionkit.__file__).with_name("_contract.py").read_text("utf-8"))
    imported = {
        alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and (node.level or "sessionkit" in node.module)
        for alias in node.names
    }
    assert imported and imported <= {*sessionkit.__all__, *backends.__all__, "ManualClock"}
