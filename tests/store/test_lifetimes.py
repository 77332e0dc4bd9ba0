"""A session's own idle time, `max_age`, and bounds that change under what is stored."""

import math
from contextlib import ExitStack
from datetime import timedelta

import pytest
from support.processes import every_backend, on

from sessionkit import SessionConfig, SessionNotFound, SessionStore, StateError


def ids(store):
    listed = [each.session_id for each in store.list_sessions()]
    assert store.session_count() == store.stats().sessions == len(listed)
    assert sorted(each.session_id for each in store.iter_sessions()) == sorted(listed)
    return listed


@every_backend
def test_a_session_has_its_own_idle_time_or_the_stores(stores, clock):
    store = stores(ttl=10)
    short, usual, long, endless = (store.create(ttl=ttl) for ttl in (5, None, 20, 0))
    for seconds, live in [(5, 4), (1, 3), (5, 2), (10, 1), (10**8, 1)]:
        clock.advance(seconds)
        assert ids(store) == [endless, long, usual, short][:live]
    assert store.prune() == 3


def test_ttl_is_assigned_in_a_writing_block_and_rolls_back(store, clock):
    with store.open("s") as session:
        assert session.ttl is None
        session.ttl = 60
        assert session.ttl == timedelta(minutes=1)
    with pytest.raises(ZeroDivisionError), store.open("s") as session:
        session.ttl = 1
        raise ZeroDivisionError
    with store.open("s", readonly=True) as session:
        with pytest.raises(StateError, match="read-only"):
            session.ttl = 1
        assert session.ttl == timedelta(minutes=1)
        with session.edit() as latest:
            latest.clear()
            latest.ttl = math.inf
        assert session.ttl == timedelta.max
    with store.open("s") as session:
        session.ttl = None
    clock.advance(timedelta(days=2))
    assert not store.contains("s")


@pytest.mark.parametrize("bad", [-1, "5", True, math.nan])
def test_a_bad_ttl_is_named_and_creates_nothing(bad):
    store = SessionStore()
    with pytest.raises((TypeError, ValueError), match="ttl"):
        store.create(ttl=bad)
    assert store.stats().created == 0


def test_max_age_ends_an_active_session_once_it_is_not_held(stores, clock):
    store = stores(ttl=10, max_age=25)
    handle = store.create(ttl=0)
    for _ in range(5):
        store.record("busy", "q", "a")
        clock.advance(5)
    with store.open("busy") as session:
        clock.advance(1)
        assert ids(store) == ["busy"]
        session.state["last"] = True
    assert ids(store) == []
    for session_id in (handle, "busy"):
        with pytest.raises(SessionNotFound, match="expired"), store.open(session_id, create=False):
            pass


@pytest.mark.parametrize(
    ("before", "after", "live"),
    [
        ({"ttl": 100}, {"ttl": 10}, ["active", "own"]),
        ({"ttl": 10}, {"ttl": 100}, ["active", "own", "idle"]),
        ({}, {"max_age": 14}, []),
        ({"max_age": 14}, {}, ["active", "own", "idle"]),
        ({"ttl": 100, "max_age": 50}, {"ttl": 10, "max_age": 50}, ["active", "own"]),
        ({"ttl": 4, "max_age": 14}, {"ttl": 100, "max_age": 14}, []),
    ],
)
def test_changed_lifetimes_apply_to_what_is_stored(stores, clock, before, after, live):
    old = stores(**before)
    old.record("idle", "q", "a")
    with old.open("own") as session:
        session.ttl = 1000
    old.record("active", "q", "a")
    clock.advance(3)
    old.record("active", "q", "a")
    clock.advance(12 if "max_age" in before | after and not live else 9)
    store = stores(**after)
    assert ids(store) == live
    assert store.prune() == 3 - len(live)
    assert not getattr(store, "_store", store)._shared.engine.namespace.is_misfiled
    assert ids(store) == live


@every_backend
def test_a_store_without_a_config_follows_the_recorded_bounds(make, place, clock):
    def open_store(*config):
        return SessionStore(
            *config, backend=place.backend(), namespace=place.namespace, clock=clock
        )

    bounds = {"max_sessions_per_owner": 150, "ttl": 0, "max_state_bytes": 5 * 2**20}
    bounds |= {"max_changes": 5, "max_age": 10**9}
    server = make(**bounds).for_owner("ann")
    for number in range(120):
        server.record(str(number), "q", "a")
    clock.advance(timedelta(days=2))
    for _ in range(2):
        with open_store() as script:
            with script.for_owner("ann").open("0") as session:
                session.state["large"] = "x" * 2**22
            assert script.config == SessionConfig(**bounds)
            assert (script.prune(), script.session_count()) == (0, 120)
    with open_store(SessionConfig()) as asks_for_the_defaults:
        assert asks_for_the_defaults.prune() == 119


def test_blank_and_previous_ending_tell_a_tool_where_it_stands(stores, clock):
    store = stores(ttl=10)

    def look(session_id="s"):
        with store.open(session_id, readonly=True) as session:
            return session.is_blank, session.previous_ending

    assert [look(store.create()), look(store.create({})), look()] == [
        (True, None),
        (False, None),
        (True, None),
    ]
    clock.advance(11)
    with pytest.raises(ZeroDivisionError), store.open("s"):
        raise ZeroDivisionError
    store.record("s", "q", "a")
    assert look() == (True, "expired")
    with store.open("s") as session:
        assert session.is_blank
    assert look() == (False, None)


def test_a_key_is_stable_and_differs_by_owner_id_and_namespace(make, place):
    def key(store, owner, session_id):
        with store.for_owner(owner).open(session_id) as session:
            session.delete()
            return session.key

    first, second, elsewhere = make(), make(), make(namespace=f"{place.namespace}2")
    keys = [key(first, "a", "bc"), key(first, "ab", "c"), key(first, None, "abc")]
    assert key(second, "a", "bc") == keys[0]
    assert len({*keys, key(elsewhere, "a", "bc")}) == 4
    assert {len(bytes.fromhex(each)) for each in keys} == {16}


@on("memory")
def test_max_age_holds_for_what_a_store_without_a_config_wrote(make, place, clock):
    server = make(max_age=100)
    server.record("s", "q", "a")
    with SessionStore(backend=place.backend(), namespace=place.namespace, clock=clock) as script:
        script.record("s", "q", "a")
    clock.advance(200)
    assert server.session_count() == 0
    with pytest.raises(SessionNotFound, match="greatest age"), server.open("s", create=False):
        pass


@on("memory")
def test_eviction_finds_a_dead_holder_behind_many_live_ones(make, clock):
    store, killed = make(ttl=100, max_sessions=18), make(ttl=100, max_sessions=18)
    with ExitStack() as stack:
        for number in range(16):
            stack.enter_context(store.open(f"held{number}"))
        killed.open("abandoned").__enter__()
        killed.close()
        clock.advance(200)
        store.record("first", "q", "a")
        store.record("second", "q", "a")
        assert store.contains("first") and store.stats().evicted == 0


@on("memory", "sqlite")
def test_a_store_without_a_config_follows_bounds_that_change_while_it_runs(make, place, clock):
    make(ttl=10).record("s", "q", "a")
    with SessionStore(backend=place.backend(), clock=clock) as script:
        script.record("s", "q", "a")
        make(ttl=100, max_sessions=2).record("t", "q", "a")
        clock.advance(50)
        assert script.record("s", "q", "a") == (2, 3)
        make(ttl=5, max_sessions=3).record("t", "q", "a")
        script.record("u", "q", "a")  # It believes in a cap of 2 until it looks.
        assert ids(script) == ["u", "t", "s"]
        clock.advance(6)
        with pytest.raises(SessionNotFound, match="expired"), script.open("s", create=False):
            pass


@on("memory", "sqlite")
def test_blocks_that_overlap_keep_no_session_beyond_max_age(stores, clock):
    store = stores(max_age=60)
    with store.open("s", readonly=True) as reader:
        clock.advance(61)
        for readonly in (True, False):
            with pytest.raises(SessionNotFound, match="age"), store.open("s", readonly=readonly):
                pass
        with pytest.raises(SessionNotFound):
            store.record("s", "q", "a")
        with reader.edit() as writer:
            writer.state["finished"] = True
    assert store.ending("s").bound == "max_age"


@on("memory")
def test_ttl_runs_from_the_last_use_after_a_clock_that_was_far_ahead(stores, clock):
    store = stores(ttl=3600)
    for step in (timedelta(days=365), timedelta(days=-365)):
        clock.advance(step)
        store.record("s", "q", "a")
    clock.advance(3600)
    assert store.contains("s")
    clock.advance(1)
    assert not store.contains("s")
