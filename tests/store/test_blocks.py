import gc
import json
import logging
import math
import threading
import time
from contextvars import ContextVar
from datetime import UTC, datetime

import pytest
from support.processes import every_backend, on
from support.spy import Spy
from support.waiting import until

from sessionkit import (
    Ended,
    LimitExceeded,
    SessionBusy,
    SessionError,
    SessionNotFound,
    SessionStore,
    StateError,
    current_session,
)


def fill(session, text):
    session.state["items"] = [*session.state.get("items", []), text]
    session.record(text, "")
    session.record_change("add", text)


def contents(store, session_id="s"):
    found = store.snapshot(session_id)
    return (
        found.state.get("items", []),
        [turn.question for turn in found.turns],
        [each.summary for each in found.changes],
    )


@every_backend
def test_a_clean_exit_commits_everything_together(store):
    with store.open("s") as session:
        assert (session.id, session.owner, session.is_blank) == ("s", None, True)
        assert session.created_at == datetime(2026, 1, 1, tzinfo=UTC)
        fill(session, "tea")
        assert contents(store) == ([], [], [])
    assert contents(store) == (["tea"],) * 3


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
def test_an_exception_keeps_only_the_tallies_and_frees_the_session(store, kind):
    with store.open("s") as session:
        fill(session, "tea")
    with pytest.raises(kind), store.open("s") as session:
        session.clear()
        fill(session, "jam")
        session.count(tries=1, cost=0.1)
        session.alert("blocked")
        session.delete()
        raise kind
    with store.open("s", timeout=0) as session:
        session.count(tries=2, cost=0.2)
        assert (session.is_blank, session.alerts) == (False, {"blocked": 1})
    assert contents(store) == (["tea"],) * 3
    assert repr(store.snapshot("s").counters) == repr({"cost": 0.1 + 0.2, "tries": 3})


def test_a_state_above_its_bound_is_refused_with_the_rest_of_the_block(stores):
    store = stores(max_state_bytes=50)
    with store.open("s") as session:
        fill(session, "tea")
    with pytest.raises(LimitExceeded, match="max_state_bytes"), store.open("s") as session:
        fill(session, "é" * 8)
    with pytest.raises(LimitExceeded):
        store.create({"items": "x" * 30})
    assert (contents(store), store.stats().created) == ((["tea"],) * 3, 1)


def test_tallies_have_at_most_256_names_and_only_numbers(store):
    with store.open("s") as session:
        session.count(**{f"n{number}": 1 for number in range(256)})
    with store.open("s") as session:
        with pytest.raises(LimitExceeded, match="256"):
            session.count(n0=1, another=1)
        for bad in ("1", True, math.nan, math.inf):
            with pytest.raises((TypeError, ValueError), match="n1"):
                session.count(n0=1, n1=bad)
        session.count(n0=2**52)
    assert store.snapshot("s").counters["n0"] == 2**52 + 1


def test_clear_keeps_tallies_and_turn_numbers(store):
    with store.open("s") as session:
        fill(session, "tea")
        session.count(calls=1)
    with store.open("s") as session:
        session.clear()
        assert (session.state, session.history(), session.changes()) == ({}, [], [])
        fill(session, "jam")
    assert contents(store) == (["jam"],) * 3
    assert (store.history("s")[0].number, store.snapshot("s").counters) == (1, {"calls": 1})


def test_delete_takes_effect_at_the_commit(store):
    with store.open("s") as session:
        session.state["unsaveable"] = object()
        session.delete()
        assert store.contains("s")
    assert (store.contains("s"), store.stats().deleted) == (False, 1)


def test_a_reader_never_waits_and_sees_the_last_commit(store):
    with store.open("s") as session:
        fill(session, "tea")
    with store.open("s") as writer:
        fill(writer, "jam")
        with store.open("s", readonly=True, timeout=0) as reader:
            assert reader.state == {"items": ["tea"]}
            reader.record("read", "")
            reader.record_change("read", "read")
    assert contents(store) == (["tea", "jam"], ["tea", "read", "jam"], ["tea", "read", "jam"])


@pytest.mark.parametrize(
    "change",
    [
        lambda session: session.state["items"].append("jam"),
        lambda session: session.state.update(live=object()),
        lambda session: setattr(session, "state", {}),
        lambda session: session.clear(),
        lambda session: session.delete(),
    ],
)
def test_a_reader_cannot_change_the_state(store, change):
    with store.open("s") as session:
        fill(session, "tea")
    with pytest.raises(StateError, match="edit"), store.open("s", readonly=True) as session:
        session.record("lost with the block", "")
        change(session)
    assert contents(store) == (["tea"],) * 3


def test_edit_works_on_the_latest_commit_and_updates_the_outer_state(store):
    with store.open("s", readonly=True) as outer:
        assert outer.state == {}
        with store.open("s") as other:
            fill(other, "tea")
        with pytest.raises(ZeroDivisionError), outer.edit() as inner:
            fill(inner, "rolled back")
            inner.count(tries=1)
            raise ZeroDivisionError
        assert outer.counters == {"tries": 1}
        with outer.edit() as inner:
            fill(inner, "jam")
        assert outer.state == {"items": ["tea", "jam"]}
    assert contents(store) == (["tea", "jam"],) * 3


def test_an_edit_does_not_hide_a_change_to_the_outer_state(store):
    with pytest.raises(StateError), store.open("s", readonly=True) as outer:
        outer.state["lost"] = True
        with outer.edit():
            pass


@pytest.mark.parametrize("recreated", [False, True])
def test_a_late_write_neither_revives_a_session_nor_reaches_its_successor(store, recreated):
    with pytest.raises(SessionNotFound), store.open("s", readonly=True) as outer:
        store.delete("s")
        if recreated:
            store.record("s", "successor", "")
        with pytest.raises(SessionNotFound, match="deleted"), outer.edit():
            pass
        outer.record("late", "")
    assert [turn.question for turn in store.history("s")] == ["successor"] * recreated


def test_a_session_is_unusable_after_its_block(store):
    with store.open("s") as session:
        pass
    for name in ("state", "counters", "workspace"):
        with pytest.raises(SessionError, match="block has ended"):
            getattr(session, name)
    for call in (
        session.history,
        session.clear,
        session.delete,
        session.count,
        lambda: session.record("q", "a"),
    ):
        with pytest.raises(SessionError, match="block has ended"):
            call()


def test_sessions_and_snapshots_share_nothing(store):
    given = {"items": ["tea"]}
    first, second = store.create(given), store.create(given)
    given["items"].append("given")
    store.snapshot(first).state["items"].append("snapshot")
    with store.open(second) as session:
        kept = session.state["items"]
        kept.append("jam")
    kept.append("late")
    assert (contents(store, first)[0], contents(store, second)[0]) == (["tea"], ["tea", "jam"])


@every_backend
def test_a_closed_store_neither_writes_nor_keeps_its_locks(stores):
    store, other = stores(), stores()
    view = store.for_owner("ann")
    with pytest.raises(SessionError, match="closed"), store.open("s") as session:
        fill(session, "tea")
        store.close()
    store.close()
    calls = [store.stats, store.prune, store.create, store.session_count, view.list_sessions]
    for call in [*calls, lambda: store.record("s", "q", "a"), lambda: store.open("s").__enter__()]:
        with pytest.raises(SessionError, match="closed"):
            call()
    with other.open("s", timeout=0):
        assert contents(other) == ([], [], [])


def test_current_session_is_the_innermost(make):
    store = make()
    with store.open("a") as outer:
        with store.open("b") as inner:
            assert current_session() is inner
        assert current_session() is outer
    with pytest.raises(SessionError, match="inject"):
        current_session()


def test_waiting_for_oneself_is_refused_at_once(make):
    store = make(lock_timeout=math.inf)
    with store.open("s") as session:
        for attempt in (store.open("s").__enter__, lambda: store.delete("s")):
            with pytest.raises(SessionBusy, match="wait for itself"):
                attempt()
        with pytest.raises(SessionBusy, match="read-only"):
            session.edit()


@every_backend
def test_on_end_hears_each_ending_once_and_may_use_the_store(stores, clock):
    heard = []
    store = stores(
        max_sessions=2,
        ttl=1000,
        on_end=lambda ended: heard.append((ended, bystander.session_count())),
    )
    bystander = getattr(store, "_store", store)
    ann = store.for_owner("ann")
    for session_id in "abc":
        with ann.open(session_id) as session:
            session.state["name"] = session_id
    ann.delete("b")
    clock.advance(1001)
    assert (store.prune(), store.prune()) == (1, 0)
    assert heard == [
        (Ended(session_id=name, owner="ann", reason=reason, state={"name": name}), left)
        for name, reason, left in [("a", "evicted", 2), ("b", "deleted", 1), ("c", "expired", 0)]
    ]


def test_on_end_can_open_the_session_that_caused_the_eviction(make):
    def note(ended):
        with store.open("new", timeout=0) as session:
            session.state["evicted"] = ended.session_id

    store = make(max_sessions=1, on_end=note)
    store.record("old", "q", "a")
    with store.open("new"):
        pass
    assert store.snapshot("new").state == {"evicted": "old"}


def test_a_failing_on_end_is_logged_without_the_handle(stores, caplog):
    store = stores(on_end=lambda ended: 1 / 0)
    handle = store.create()
    with caplog.at_level(logging.DEBUG):
        assert store.delete(handle)
    assert "ZeroDivisionError" in caplog.text
    assert handle not in caplog.text


def test_an_idle_store_tells_on_end_without_a_call(make, clock):
    heard = []
    make(ttl=0.05, on_end=heard.append).record("s", "q", "a")
    clock.advance(1)
    assert until(lambda: heard)[0].reason == "expired"


@on("memory")
def test_a_plain_memory_store_starts_no_thread(stores):
    before = set(threading.enumerate())
    store = stores(max_sessions=1, ttl=0.01)
    with store.open(store.create()) as session, session.lock("job"):
        session.record("q", "a")
    store.record("other", "q", "a")
    assert store.prune() == 0
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu", "America/St_Johns"])
@pytest.mark.posix
def test_a_snapshot_is_json_ready_and_the_same_in_any_zone(make, monkeypatch, zone):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        store = make()
        with store.open("s") as session:
            fill(session, "tea")
        found = json.loads(json.dumps(store.snapshot("s").to_dict()))
    time.tzset()
    at = "2026-01-01T00:00:00+00:00"
    assert found == {
        "session_id": "s",
        "owner": None,
        "created_at": at,
        "last_active": at,
        "turn_count": 1,
        "title": None,
        "size": len('{"version":0,"state":{"items":["tea"]}}') + len("tea"),
        "turns": [{"number": 0, "question": "tea", "answer": "", "at": at}],
        "changes": [{"tool": "add", "summary": "tea", "at": at}],
        "counters": {},
        "alerts": {},
        "state": {"items": ["tea"]},
    }


async def test_a_subclass_can_override_open():
    class Noting(SessionStore):
        def open(self, session_id, **options):
            opened.append(session_id)
            return super().open(session_id, **options)

    store, opened = Noting(), []
    for each in (store, store.aio, store.for_owner("ann"), store.aio.for_owner("bob")):
        async with each.open("s") as session:
            opened.append(session.owner)
    assert opened == ["s", None, "s", None, "s", "ann", "s", "bob"]


async def test_on_end_sees_the_context_variables_of_an_async_caller(make):
    tenant, heard = ContextVar("tenant"), []
    store = make(on_end=lambda ended: heard.append(tenant.get(None)))
    tenant.set("acme")
    await store.aio.delete(await store.aio.create())
    assert heard == ["acme"]


def test_a_block_that_was_entered_by_hand_stays_open_without_a_reference(make):
    session = make().open("s").__enter__()
    gc.collect()
    with pytest.raises(SessionBusy), make().open("s", timeout=0):
        pass
    session.state["still open"] = True
    session._transaction.abandon()


@on("memory", "sqlite")
def test_with_nests_and_opens_a_closed_store_again(make):
    store = make()
    for count in (1, 2):
        with store:
            with store, store.for_owner("ann") as view:
                view.record("s", "q", "a")
            view.close()
            with view.open("s") as session:
                assert len(session.history()) == count
        with pytest.raises(SessionError, match="closed"):
            store.contains("s")


@on("memory")
def test_a_block_that_changes_nothing_stores_no_state(make, place):
    store, written = make(backend=(spy := Spy(place.backend()))), []

    def note_parts(put, namespace, write):
        written.extend(write.parts)
        return put(namespace, write)

    spy.spoil = note_parts
    with store.open("s"):
        pass
    assert written == []
    for _ in range(2):
        with store.open("s") as session:
            session.state["n"] = 1
    assert written == ["state"]
