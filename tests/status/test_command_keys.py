"""Keys in the environment may be meant for another namespace."""

import time

import pytest
from support.processes import on

from sessionkit import generate_key
from sessionkit._cli import main


@on("sqlite")
@pytest.mark.no_wine
def test_restoring_does_not_lock_out_servers_without_keys(make, place, tmp_path, monkeypatch):
    archive = str(tmp_path / "all.zip")
    store = make(clock=time.time)
    store.record("a", "q", "a")
    store.export(archive)
    store.delete("a")
    monkeypatch.setenv("SESSIONKIT_KEYS", generate_key())
    assert main(["restore", archive, "--backend", place.url]) == 0
    assert make(clock=time.time).record("a", "q", "a") == (1, 2)
