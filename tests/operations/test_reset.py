import pytest
from support.processes import every_backend

from sessionkit import Reason, SessionNotFound, Stats
from sessionkit.testing import reset, restart


def connection_of(store, closed):
    @store.live
    def connection(session):
        yield object()
        closed.append("connection")

    return connection


@every_backend
def test_reset_leaves_a_store_as_good_as_new(make, place, clock):
    ended, closed = [], []
    store = make(max_sessions=150, ttl=60, on_end=ended.append)
    for number in range(160):
        store.for_owner(f"user{number % 3}").record(f"s{number}", "q", "a")
    with store.open("a") as session:
        connection_of(store, closed)(session)
        workspace = session.workspace
    store.delete("a")
    with store.open("b") as session:
        connection_of(store, closed)(session)
        workspace = session.workspace

    reset(store.for_owner("user1"))

    assert (len(ended), len(closed), workspace.exists()) == (162, 2, False)
    assert place.records() == []
    assert store.stats() == Stats(sessions=0, created=0, expired=0, evicted=0, deleted=0)
    with store.open("a") as session:
        assert (session.is_blank, session.previous_ending) == (True, None)


def test_reset_does_not_wait_for_a_block_that_a_test_left_open(make, place):
    store = make()
    with pytest.raises(SessionNotFound) as caught, store.open("a") as session:
        session.state["late"] = True
        reset(store)
    assert caught.value.reason is Reason.UNKNOWN
    assert place.records() == []


def test_restart_closes_live_objects_and_keeps_sessions(make):
    store, closed = make(), []
    connection = connection_of(store, closed)
    with store.open("a") as session:
        session.state["kept"] = True
        first = connection(session)
        session.file("notes.txt").write_text("kept")

    restart(store)

    assert closed == ["connection"]
    with store.open("a") as session:
        assert connection(session) is not first
        assert (session.state, session.file("notes.txt").read_text()) == ({"kept": True}, "kept")
