import math
from datetime import timedelta

import pytest
from support.processes import every_backend, long, on

from sessionkit import SessionNotFound, Stats


def ids(store):
    return [each.session_id for each in store.list_sessions()]


def write(store, session_ids):
    for session_id in session_ids:
        store.record(session_id, "q", "a")


def reason(store, session_id):
    with pytest.raises(SessionNotFound) as caught, store.open(session_id, create=False):
        pass
    return caught.value.reason


@every_backend
def test_the_least_recently_written_is_evicted_under_a_frozen_clock(stores):
    store = stores(max_sessions=2)
    write(store, "abac")
    assert ids(store) == ["c", "a"]
    assert reason(store, "b") == "evicted"


def test_reads_change_neither_order_nor_idle_time(stores, clock):
    store = stores(max_sessions=2, ttl=10)
    write(store, "ab")
    clock.advance(10)
    for read in (
        store.history,
        store.snapshot,
        store.contains,
        lambda each: store.recent_history(each, 1),
    ):
        assert read("a")
    assert ids(store) == ["b", "a"]
    clock.advance(1)
    assert ids(store) == []


@pytest.mark.parametrize("readonly", [False, True])
def test_a_block_marks_its_session_at_entry_and_at_exit(store, readonly):
    write(store, "ab")
    with store.open("a", readonly=readonly):
        assert ids(store) == ["a", "b"]
        write(store, "b")
    assert ids(store) == ["a", "b"]


def test_bounds_of_zero_keep_everything(stores, clock):
    bounds = "max_sessions max_turns_per_session ttl max_sessions_per_owner max_changes"
    bounds += " max_history_chars max_state_bytes"
    store = stores(**dict.fromkeys(bounds.split(), 0)).for_owner("o")
    write(store, map(str, range(105)))
    with store.open("0") as session:
        session.state["large"] = "x" * 5_000_000
        session.record("x" * 4_000_001, "")
        for _ in range(105):
            session.record("q", "a")
            session.record_change("tool")
        assert (len(session.history()), len(session.changes())) == (107, 105)
    clock.advance(timedelta(days=10_000))
    found = store.snapshot("0")
    assert (store.prune(), store.session_count(), found.turn_count, len(found.changes)) == (
        0,
        105,
        107,
        105,
    )


@every_backend
def test_enormous_bounds_work(stores, clock):
    store = stores(
        max_sessions=10**30, max_turns_per_session=10**30, max_changes=10**30, ttl=math.inf
    )
    with store.open("a") as session:
        session.record_change("tool")
    clock.advance(timedelta(days=10_000))
    write(store, "b")
    assert (ids(store), store.prune(), store.list_sessions(limit=10**30, offset=10**30)) == (
        ["b", "a"],
        0,
        [],
    )


def test_idle_for_exactly_ttl_is_alive_and_longer_is_invisible(stores, clock):
    store = stores(ttl=0.3)
    write(store, "a")
    clock.advance(0.3)
    assert (store.contains("a"), store.prune()) == (True, 0)
    clock.advance(0.000001)
    assert (store.contains("a"), store.history("a"), store.snapshot("a")) == (False, [], None)
    assert (store.session_count(), ids(store)) == (0, [])
    assert store.stats() == Stats(sessions=0, created=1, expired=1, evicted=0, deleted=0)
    assert (store.prune(), store.prune()) == (1, 0)
    assert store.stats() == Stats(sessions=0, created=1, expired=1, evicted=0, deleted=0)
    assert reason(store, "a") == "expired"


def test_an_expired_id_starts_from_nothing(stores, clock):
    store = stores(ttl=10)
    with store.open("a") as session:
        session.state["old"] = True
        session.record("old", "")
        session.count(old=1)
    clock.advance(11)
    with store.open("a") as session:
        assert (session.is_blank, session.state, session.history(), session.counters) == (
            True,
            {},
            [],
            {},
        )


def test_an_expired_session_goes_before_a_live_one_even_if_written_later(stores, clock):
    store = stores(max_sessions=2, ttl=10)
    write(store, "a")
    clock.advance(-8)
    write(store, "b")
    clock.advance(11)
    write(store, "c")
    assert (ids(store), reason(store, "b")) == (["c", "a"], "expired")


def test_an_owners_expired_session_goes_first_even_behind_a_full_batch(stores, clock):
    store = stores(max_sessions_per_owner=2, ttl=10)
    ann = store.for_owner("ann")
    write(store, map(str, range(20)))
    for session_id, pause in (("expired", 1), ("live", 8), ("new", 3)):
        clock.advance(pause)
        write(ann, [session_id])
    assert (ids(ann), reason(ann, "expired"), store.stats().evicted) == (
        ["new", "live"],
        "expired",
        0,
    )


def test_a_clock_that_steps_back_expires_nothing(stores, clock):
    store = stores(ttl=10)
    write(store, "a")
    clock.advance(5)
    write(store, "a")
    before = store.snapshot("a").last_active
    clock.advance(-1000)
    write(store, "a")
    assert (store.prune(), store.snapshot("a").last_active) == (0, before)


def test_writes_remove_expired_sessions_a_small_batch_at_a_time(stores, clock):
    store = stores(ttl=10)
    write(store, map(str, range(100)))
    clock.advance(11)
    write(store, "ab")
    assert store.prune() == 100 - 2 * 16


@pytest.mark.parametrize("readonly", [False, True])
def test_a_held_session_outlives_cap_and_ttl_and_idles_from_its_release(stores, clock, readonly):
    store, other = stores(max_sessions=1, ttl=10), stores(max_sessions=1, ttl=10)
    with store.open("held", readonly=readonly):
        clock.advance(100)
        write(other, "ab")
        assert (other.prune(), ids(other)) == (0, ["b", "held"])
    assert ids(other) == ["held"]
    clock.advance(10)
    assert other.contains("held")


def test_an_owner_at_their_cap_loses_only_their_own(stores):
    store = stores(max_sessions_per_owner=2, max_sessions=10)
    write(store.for_owner("bob"), "x")
    write(store, "pqr")
    write(store.for_owner("ann"), "abc")
    assert ids(store) == list("cbrqpx")


@every_backend
def test_listings_come_in_pages(store):
    write(store, "abcde")
    assert [each.session_id for each in store.list_sessions(limit=2, offset=1)] == ["d", "c"]
    assert store.list_sessions(limit=0) == store.list_sessions(offset=5) == []


@every_backend
def test_stats_and_reasons_tell_each_ending(stores, clock):
    store = stores(max_sessions=2, ttl=10)
    write(store, "abc")
    assert store.delete("b")
    clock.advance(11)
    write(store, "d")
    assert [reason(store, each) for each in "abcz"] == ["evicted", "deleted", "expired", "unknown"]
    assert store.stats() == Stats(sessions=1, created=4, expired=1, evicted=1, deleted=1)


@on("memory", "sqlite", long("redis"), long("postgres"))
def test_the_last_thousand_endings_are_remembered(make):
    store = make(max_sessions=1)
    write(store, map(str, range(1002)))
    assert (reason(store, "0"), reason(store, "1")) == ("unknown", "evicted")


@every_backend
def test_namespaces_are_independent(stores, place):
    small, large = stores(max_sessions=1), stores(namespace=f"{place.namespace}:2")
    write(large, "ab")
    write(small, "ac")
    assert (ids(small), ids(large), large.stats().evicted) == (["c"], ["b", "a"], 0)


@on("memory", "sqlite")
@pytest.mark.parametrize("bound", ["max_sessions", "max_sessions_per_owner"])
def test_a_block_that_rolls_back_evicts_nothing_even_beside_other_writes(stores, bound):
    ended = []
    store = stores(**{bound: 2}, on_end=ended.append).for_owner("ann")
    write(store, "ab")
    with pytest.raises(ZeroDivisionError), store.open("c"):
        write(store, "b")
        raise ZeroDivisionError
    assert (ids(store), ended) == (["b", "a"], [])
    assert store.stats() == Stats(sessions=2, created=2, expired=0, evicted=0, deleted=0)
    with store.open("c"):
        pass
    assert ids(store) == ["c", "b"]


@on("memory", "sqlite")
def test_sessions_without_an_owner_push_out_no_more_than_one_owner_can(stores):
    store = stores(max_sessions=5, max_sessions_per_owner=2)
    for owner in "abcde":
        write(store.for_owner(owner), owner)
    write(store, map(str, range(20)))
    assert ids(store) == ["19", "18", "e", "d", "c"]
