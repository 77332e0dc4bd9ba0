from datetime import timedelta

import pytest
from attrs import evolve
from support.contents import add_workspace, files_of, fill
from support.processes import durable
from support.spy import Spy
from support.waiting import until

from sessionkit import BackendError, Reason, SessionNotFound, generate_key


@pytest.mark.parametrize(
    "keys",
    [None, pytest.param([generate_key()], marks=pytest.mark.no_wine)],
    ids=["plain", "encrypted"],
)
def test_a_fork_has_the_last_commit_and_goes_its_own_way(stores, clock, keys):
    store = stores(max_turns_per_session=1, encryption_keys=keys)
    ann = store.for_owner("ann")
    ann.record("a", "dropped", "turn")
    fill(store, "a", "tea", "ann", large=True)
    add_workspace(store, "a", "tea", "ann")
    clock.advance(5)
    with ann.open("a") as session:
        session.state["uncommitted"] = True
        source = ann.snapshot("a")
        handle = ann.fork("a")

    now = source.last_active
    assert ann.snapshot(handle) == evolve(
        source, session_id=handle, created_at=now, counters={}, alerts={}
    )
    blobs, document, workspace, *_ = files_of(store, "a", "ann")
    assert workspace and not store.contains(handle)
    ann.delete("a")
    assert files_of(store, handle, "ann") == (blobs, document, {}, None, False)
    fill(store, handle, "coffee", "ann")
    assert files_of(store, handle, "ann")[1] == "coffee-document"


def test_a_fork_keeps_the_lifetime_and_the_deadline(stores, clock):
    store = stores(ttl=10, max_age=100)
    source = store.create(ttl=1000)
    clock.advance(60)
    handle = store.fork(source)
    with store.open(handle, readonly=True) as session:
        assert (session.ttl, session.is_blank) == (timedelta(seconds=1000), True)
    clock.advance(40)
    assert store.contains(handle)
    clock.advance(1)
    assert not store.contains(handle)


@pytest.mark.parametrize("cap", ["max_sessions", "max_sessions_per_owner"])
def test_a_fork_evicts_another_session_and_never_its_source(stores, cap):
    ended = []
    ann = stores(on_end=ended.append, **{cap: 2}).for_owner("ann")
    source, other = ann.create(), ann.create()
    handle = ann.fork(source)
    assert [each.session_id for each in ann.list_sessions()] == [handle, source]
    assert [(each.session_id, each.reason) for each in ended] == [(other, Reason.EVICTED)]


def test_only_a_live_session_of_ones_own_can_be_forked(stores, clock):
    store = stores(ttl=60)
    handle = store.for_owner("ann").create()
    with pytest.raises(SessionNotFound, match="unknown"):
        store.for_owner("bob").fork(handle)
    clock.advance(61)
    with pytest.raises(SessionNotFound, match="expired"):
        store.for_owner("ann").fork(handle)
    assert store.stats().created == 1


def test_a_fork_is_of_one_commit_while_a_writer_replaces_the_blobs(make, place):
    writer, spy = make(), Spy(place.backend())
    fill(writer, "a", "tea", large=True)
    before = files_of(writer, "a")

    def write_meanwhile(put, namespace, write):
        if write.parts:
            fill(writer, "a", "coffee")
            writer.prune()
        return put(namespace, write)

    spy.spoil = write_meanwhile
    handle = make(backend=spy).fork("a")
    assert files_of(writer, handle) == before
    assert list(writer.snapshot(handle).state) == ["tea-field"]


def test_a_fork_that_fails_leaves_nothing(make, place):
    spy = Spy(place.backend())
    store = make(backend=spy)
    fill(store, "a", "tea", large=True)

    def refuse_the_second_piece(put, namespace, write):
        if "p2" in write.parts:
            raise BackendError("no room")
        return put(namespace, write)

    spy.spoil = refuse_the_second_piece
    with pytest.raises(BackendError, match="no room"):
        store.fork("a")
    assert [record.key for record in place.records()] == ["/a"]


def fork_and_die(store):
    import os

    backend = store._shared.engine.backend
    put = backend.put
    backend.put = lambda name, write: os._exit(0) if "state" in write.parts else put(name, write)
    store.fork("a")


@durable
def test_a_killed_fork_is_never_seen_and_is_removed_later(make, place, children):
    store = make(ttl=0)
    fill(store, "a", "tea", large=True)
    children.with_store(place, fork_and_die, ttl=0, lease=0.2).finish()
    assert len(place.records()) == 2
    assert [each.session_id for each in store.iter_sessions()] == ["a"]
    assert (store.session_count(), store.stats().created) == (1, 1)
    until(lambda: store.prune() == 0 and len(place.records()) == 1)
