"""A write whose reply is lost is settled by looking. It is applied once, or the caller is told."""

from threading import Event, Thread

import pytest
from support.processes import on
from support.spy import Spy

from sessionkit import BackendError, SessionBusy
from sessionkit._engine import _database
from sessionkit.backends import Full, Unavailable

pytestmark = on("memory", "sqlite")  # Each network backend also has its real replies cut.


@pytest.fixture
def spy(place):
    return Spy(place.backend())


def lose_once(spy, when, meanwhile=lambda: None, wanted=lambda write: True):
    """Lose each write's first reply, or its first request."""
    seen = set()

    def spoil(put, namespace, write):
        if id(write) in seen or not wanted(write):
            return put(namespace, write)
        seen.add(id(write))
        kept.append(write)  # So that no later write has the same id.
        if when == "reply":
            put(namespace, write)
        meanwhile()
        raise Unavailable("No reply.")

    kept = []
    spy.spoil = spoil
    return kept


@pytest.mark.parametrize("when", ["reply", "request"])
@pytest.mark.parametrize("others_write", [False, True])
def test_every_kind_of_write_is_applied_once(stores, make, spy, when, others_write):
    bounds = {"max_sessions": 2, "max_turns_per_session": 0}
    store, other = stores(backend=spy, **bounds), make(**bounds)
    handle = other.create({"n": 0})

    def write_often():
        while others_write and len(other.history(handle)) < wanted_turns:
            other.record(handle, "other", "")

    lose_once(
        spy, when, write_often, lambda write: write.key.endswith(handle) and bool(write.parts)
    )
    wanted_turns = 40
    store.record(handle, "recorded", "")
    wanted_turns = 80
    with store.open(handle) as session:
        session.state["n"] += 1
        session.record("committed", "")
        session.count(calls=1)
    lose_once(spy, when)
    with store.open(handle, readonly=True) as session:
        assert (session.state, session.counters) == ({"n": 1}, {"calls": 1})
    own = [turn.question for turn in store.history(handle) if turn.question != "other"]
    assert own == ["recorded", "committed"]
    for name in "ab":
        with store.open(name) as session:
            assert session.is_blank
    assert store.delete("a")
    stats = store.stats()
    assert (stats.sessions, stats.created, stats.evicted, stats.deleted) == (1, 3, 1, 1)


def test_a_request_that_arrives_after_its_repeat_changes_nothing(make, spy, place):
    store = make(backend=spy)
    store.record("s", "first", "")
    late = lose_once(spy, "request")
    store.record("s", "second", "")
    assert not any(spy.real.put(shard, late[0]).applied for shard in place.shards())
    assert len(store.history("s")) == 2


def test_when_the_evidence_is_gone_the_caller_is_told_and_nothing_is_doubled(make, spy):
    store, others = make(backend=spy), [make() for _ in range(30)]
    store.record("s", "first", "")
    lose_once(spy, "reply", lambda: [other.record("s", "other", "") for other in others])
    with pytest.raises(BackendError, match="Check whether the call took effect"):
        store.record("s", "in doubt", "")
    assert [turn.question for turn in store.history("s")].count("in doubt") == 1


def test_a_claim_that_arrives_after_its_caller_gave_up_holds_nothing(make, spy, place, monkeypatch):
    monkeypatch.setattr(_database, "OUTAGE_PATIENCE", 0.01)
    store, other, late = make(backend=spy), make(), []
    store.record("s", "q", "a")

    def delay(put, *arguments):
        late.append(arguments)
        raise Unavailable("No reply.")

    spy.spoil = delay
    with pytest.raises(BackendError, match="No reply"), store.open("s"):
        pass
    assert spy.real.put(*late[0]).applied
    with pytest.raises(SessionBusy), other.open("s", timeout=0):
        pass
    spy.behave()
    with other.open("s", timeout=30) as session:
        assert len(session.history()) == 1


def test_a_backends_own_exception_reaches_the_caller_as_a_backend_error(stores, spy):
    store = stores(backend=spy)
    spy.spoil = lambda *_: 1 / 0
    with pytest.raises(BackendError, match="ZeroDivisionError") as caught:
        store.record("s", "q", "a")
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_a_write_that_finds_the_database_full_still_removes_expired_sessions(stores, spy, clock):
    store = stores(backend=spy, ttl=10)
    store.for_owner("ann").record("old", "q", "a")
    clock.advance(11)

    def refuse_data(put, namespace, write):
        if write.parts:
            raise Full("No room.")
        return put(namespace, write)

    spy.spoil = refuse_data
    with pytest.raises(BackendError, match="No room"):
        store.for_owner("ann").record("new", "q", "a")
    assert store.prune() == 0
    assert store.stats().expired == 1


def test_a_large_commit_gets_through_between_another_stores_endless_small_writes(make, spy):
    store, other, is_done = make(backend=spy), make(), Event()
    written = Event()

    def write_without_pause():
        while not is_done.is_set():
            other.record("s", "q", "a")
            written.set()

    def be_slow(put, namespace, write):
        if write.parts and write.key.endswith("/s"):  # Gives the other every chance to be first.
            for _ in range(2):
                written.clear()
                written.wait(0.03)
        return put(namespace, write)

    spy.spoil = be_slow
    (thread := Thread(target=write_without_pause)).start()
    try:
        with store.open("s") as session:
            session.state["n"] = 1
    finally:
        is_done.set()
        thread.join()
    assert store.snapshot("s").state == {"n": 1}
