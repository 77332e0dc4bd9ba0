"""What the releases stored loads as it did, and can be stored again."""

import gzip
from pathlib import Path

import pytest
from support.states import behaviour

from sessionkit import SessionStore
from sessionkit.backends import MemoryBackend, SQLiteBackend

pytest.importorskip("pydantic")
from support.released_states import CONFIG, SEEDS, sample

SAMPLES = Path(__file__).with_name("released")


def stored_states(backend, seeds):
    """The seed, store and state of each sample that the release could store, and what loads."""
    stored = {each.session_id for each in SessionStore(CONFIG, backend=backend).iter_sessions()}
    for seed in seeds:
        if str(seed) in stored:
            options, state = sample(seed)
            store = SessionStore(CONFIG, backend=backend, **options)
            yield seed, store, state, store.snapshot(str(seed)).state


@pytest.mark.parametrize(("release", "least"), [("1.0.0", 70), ("1.1.0", 550)])
def test_each_state_in_a_database_loads_the_same(tmp_path, release, least):
    path = tmp_path / "states.db"
    path.write_bytes(gzip.decompress((SAMPLES / f"{release}.db.gz").read_bytes()))
    backend = SQLiteBackend(path, fsync=False)
    count = 0
    try:
        for seed, store, state, loaded in stored_states(backend, SEEDS):
            assert behaviour(loaded) == behaviour(state), seed
            again = store.snapshot(store.create(loaded)).state
            assert behaviour(again) == behaviour(state), seed
            count += 1
    finally:
        backend.close()
    assert count >= least


def test_each_state_in_an_archive_loads_the_same():
    backend = MemoryBackend()
    SessionStore(CONFIG, backend=backend).restore(SAMPLES / "1.1.0.zip")
    found = list(stored_states(backend, SEEDS[::7]))
    assert len(found) >= 75
    for seed, _, state, loaded in found:
        assert behaviour(loaded) == behaviour(state), seed
