from datetime import timedelta

import pytest
from attrs import evolve
from support.contents import add_workspace, files_of, fill
from support.processes import durable, every_backend, on
from support.spy import Spy
from support.waiting import until

from sessionkit import (
    BackendError,
    LimitExceeded,
    MissingState,
    Quota,
    Reason,
    SessionNotFound,
    generate_key,
)


@pytest.mark.parametrize(
    "keys",
    [None, pytest.param([generate_key()], marks=pytest.mark.no_wine)],
    ids=["plain", "encrypted"],
)
@every_backend
def test_a_fork_has_the_last_commit_and_goes_its_own_way(stores, clock, keys):
    store = stores(max_turns_per_session=1, encryption_keys=keys)
    ann = store.for_owner("ann")
    ann.record("a", "dropped", "turn")
    fill(store, "a", "tea", "ann", large=True)
    add_workspace(store, "a", "tea", "ann")
    with ann.open("a") as session:
        session.title = "Tea"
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


def records_with_pieces(place):
    return [
        record.key
        for shard in place.shards()
        for record in place.records(shard)
        if place.raw.get(shard, record.key, ["p1"])[1]
    ]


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
    assert (records_with_pieces(place), place.claims()) == (["/a"], [])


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
    assert len(records_with_pieces(place)) == 2
    assert [each.session_id for each in store.iter_sessions()] == ["a"]
    assert (store.session_count(), store.stats().created) == (1, 1)
    until(lambda: store.prune() == 0 and records_with_pieces(place) == ["/a"])


def write_version(store, word):
    with store.open("a") as session:
        session.state["drink"] = word
        session.blobs.put("note", word.encode())
        session.blobs.put("copy", word.encode())


def version_in(store, session_id):
    with store.open(session_id, readonly=True) as session:
        blobs = {session.blobs.read(name) for name in session.blobs.sizes()}
        return session.state, blobs, len(session.revisions())


def test_a_fork_of_a_revision_has_only_that_one(stores):
    store = stores(undo_depth=3)
    for word in ("tea", "jam", "coffee"):
        write_version(store, word)
    with store.open("a"):  # As in a tool that was given the session.
        forks = [store.fork("a", revision=number) for number in (0, 1, 3, None)]
    assert [version_in(store, handle) for handle in forks] == [
        ({}, set(), 1),
        ({"drink": "tea"}, {b"tea"}, 1),
        ({"drink": "coffee"}, {b"coffee"}, 1),
        ({"drink": "coffee"}, {b"coffee"}, 1),
    ]
    with pytest.raises(MissingState, match="These are: 0, 1, 2, 3"):
        store.fork("a", revision=4)
    with pytest.raises(TypeError, match="revision"):
        store.fork("a", revision="1")


@on("memory")
def test_a_revision_that_is_dropped_while_it_is_forked_is_copied_whole(make, place):
    writer, spy = make(undo_depth=1), Spy(place.backend())
    for word in ("tea", "jam"):
        write_version(writer, word)

    def write_meanwhile(put, namespace, write):
        if write.parts:
            spy.behave()
            write_version(writer, "coffee")
        return put(namespace, write)

    spy.spoil = write_meanwhile
    handle = make(backend=spy, undo_depth=1).fork("a", revision=1)
    assert version_in(writer, handle) == ({"drink": "tea"}, {b"tea"}, 1)


@on("memory", "redis")
@pytest.mark.parametrize(
    "bound",
    [
        {"max_sessions": 2, "when_full": "refuse"},
        {"max_total_bytes": 2_500_000},
        {"quota": lambda owner: Quota(max_sessions=2)},
        {"quota": lambda owner: Quota(max_bytes=2_500_000)},
    ],
)
def test_a_fork_obeys_the_bounds_that_refuse(make, place, bound):
    store = make(**bound)
    ann = store.for_owner("ann")
    fill(store, "a", "tea", "ann", large=True)
    ann.fork("a")
    with pytest.raises(LimitExceeded, match="no more room"):
        ann.fork("a")
    assert (ann.session_count(), len(records_with_pieces(place))) == (2, 2)
