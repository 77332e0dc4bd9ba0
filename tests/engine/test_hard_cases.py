"""Where two features meet: stalls, rollbacks in a full store, undo under a quota, closed loops."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress

import pytest
from support.processes import on
from support.spy import Spy
from support.waiting import until

from sessionkit import BackendError, LimitExceeded, SessionBusy
from sessionkit.backends import Unavailable

pytestmark = on("memory")


@pytest.fixture
def spy(place, monkeypatch):
    monkeypatch.setattr("sessionkit._engine._database.OUTAGE_PATIENCE", 0)
    return Spy(place.backend())


def no_answer(*_):
    raise Unavailable("No answer.")


async def test_a_waiter_whose_time_runs_out_behind_a_silent_database_is_told_so(make, spy):
    store, is_back = make(backend=spy), threading.Event()
    store.record("s", "q", "a")

    async def update(timeout):
        async with store.open("s", timeout=timeout):
            pass

    spy.spoil = lambda put, *arguments: is_back.wait() and put(*arguments)
    first = asyncio.create_task(update(30))
    await asyncio.sleep(0)
    try:
        with pytest.raises(BackendError, match="No answer has come"):
            await update(0.6)
    finally:
        is_back.set()
        await first


def test_a_block_that_fails_by_an_outage_does_not_wait_for_it_twice(make, spy, place):
    store, writers = make(backend=spy), []

    def note_writer(*_):
        writers.append(threading.current_thread())
        no_answer()

    with pytest.raises(BackendError), store.open("s") as session:
        spy.spoil = note_writer
        try:
            session.blobs.put("a", bytes(5_000_000))
        finally:
            writers.clear()
    assert threading.current_thread() not in writers
    spy.behave()
    until(lambda: not place.claims())


@pytest.mark.parametrize(("name", "value"), [("title", "Plans"), ("ttl", 5)])
def test_a_commit_without_state_says_that_its_answer_was_lost(make, spy, place, name, value):
    store = make(backend=spy)
    store.record("s", "q", "a")

    def lose_reply(put, *arguments):
        put(*arguments)
        no_answer()

    with (
        pytest.raises(BackendError, match="answer to a write was lost"),
        store.open("s") as session,
    ):
        setattr(session, name, value)
        spy.spoil = lose_reply
    spy.behave()


def test_many_new_blocks_that_roll_back_evict_nothing(make):
    store = make(max_sessions=50)
    for number in range(50):
        store.record(f"old{number}", "q", "a")
    with suppress(RuntimeError), ExitStack() as blocks:
        for number in range(40):
            blocks.enter_context(store.open(f"new{number}"))
        store.record("old0", "q", "a")
        store.record("stays", "q", "a")
        raise RuntimeError
    assert (store.session_count(), store.stats().evicted) == (50, 1)


def test_a_block_that_rolls_back_in_a_full_store_leaves_the_last_ending(make):
    store = make(max_sessions=1)
    store.record("a", "q", "a")
    store.record("b", "q", "a")
    with suppress(RuntimeError), store.open("a"):
        raise RuntimeError
    assert (store.ending("a").reason, store.stats().evicted) == ("evicted", 1)
    with store.open("a") as session:
        assert session.previous_ending == "evicted"


@pytest.mark.parametrize("in_blob", [False, True])
def test_revisions_are_no_way_around_a_bound_on_bytes(make, in_blob):
    store = make(undo_depth=20, max_total_bytes=2500)

    def write(letter, size):
        with store.open("s") as session:
            if in_blob:
                session.blobs.put("text", letter.encode() * size)
            else:
                session.state["text"] = letter * size

    write("a", 1000)
    write("b", 1000)
    with pytest.raises(LimitExceeded):
        write("c", 1000)
    for size in range(999, 980, -1):  # These shrink, so they work, and the oldest revisions go.
        write("d", size)
        assert store.usage().bytes < 2500 + 1100
    with store.open("s") as session:
        session.undo()
        assert len(session.blobs.read("text") if in_blob else session.state["text"]) == 982


def test_a_commit_is_not_reported_as_failed_when_its_tidying_is_crowded_out(
    make, spy, place, monkeypatch
):
    monkeypatch.setattr("sessionkit._engine._database.BUSY_PATIENCE", 0)
    monkeypatch.setattr("sessionkit._engine._pieces.BATCH", 1)
    store = make(backend=spy)
    with store.open("s") as session:
        session.blobs.put("a", b"a")

    def crowd_out(put, namespace, write):
        if not write.flush and write.key == "/s":
            place.alter("/s")
        return put(namespace, write)

    with store.open("s") as session:
        session.blobs.delete("a")
        spy.spoil = crowd_out
    spy.behave()
    with store.open("s") as session:
        assert session.blobs.sizes() == {}


def test_a_slow_worker_is_served_beside_one_that_updates_sessions_in_turn(make, spy, monkeypatch):
    monkeypatch.setattr("sessionkit._engine._database.BUSY_PATIENCE", 3)
    quick, slow, is_done = make(), make(backend=spy), threading.Event()

    def update_in_turn():
        while not is_done.is_set():
            for name in "abcd":
                with quick.open(name):
                    pass

    def answer_late(put, *arguments):
        outcome = put(*arguments)
        time.sleep(0.03)
        return outcome

    spy.spoil = answer_late
    with ThreadPoolExecutor(1) as pool:
        pool.submit(update_in_turn)
        try:
            for name in "ab":
                slow.record(name, "served", "")
        finally:
            is_done.set()
    assert len(quick.history("a") + quick.history("b")) == 2


def test_one_who_waits_already_is_served_when_the_holders_loop_is_closed(make):
    store, loop = make(), asyncio.new_event_loop()
    block = store.open("s")
    loop.run_until_complete(block.__aenter__())

    def wait():
        with suppress(SessionBusy), store.open("s", timeout=5):
            return "served"

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(wait)
        until(lambda: len(store._shared.engine.holds.all()) == 2)
        loop.close()
        assert waiting.result() == "served"


def test_live_objects_do_not_outlast_a_clear_whose_commit_fails(make, spy):
    store, closed = make(backend=spy), []

    @store.live
    def browser(session):
        yield "page"
        closed.append(True)

    def refuse(*_):
        spy.behave()
        raise BackendError("Refused.")

    with pytest.raises(BackendError), store.open("s") as session:
        session.clear()
        browser(session)
        spy.spoil = refuse
    assert closed == [True]
    store.record("s", "q", "a")


@pytest.mark.parametrize("step", ["lock", "edit"])
def test_a_new_block_that_rolls_back_evicts_nothing_by_a_step_inside_it(make, step):
    store = make(max_sessions=1)
    store.record("old", "q", "a")
    with suppress(RuntimeError), store.open("new", readonly=True) as session:
        with session.lock("export"):
            pass
        with session.edit() if step == "edit" else nullcontext():
            raise RuntimeError
    assert [each.session_id for each in store.list_sessions()] == ["old"]


def test_during_a_known_outage_a_call_waits_out_one_timeout(make, spy, monkeypatch):
    monkeypatch.setattr("sessionkit._engine._database.OUTAGE_PATIENCE", 0.01)
    store = make(backend=spy)
    store.record("s", "q", "a")
    spy.spoil = lambda *_: time.sleep(0.02) or no_answer()
    for _ in range(2):
        spy.forget()
        with pytest.raises(BackendError):
            store.record("s", "q", "a")
    assert spy.calls == ["put"]


def test_a_new_block_that_rolls_back_evicts_nothing_after_a_lost_reply(make, place):
    spy = Spy(place.backend())
    store = make(backend=spy, max_sessions=1)
    store.record("old", "q", "a")

    def lose_one_reply(put, *arguments):
        spy.behave()
        put(*arguments)
        no_answer()

    spy.spoil = lose_one_reply
    with suppress(RuntimeError), store.open("new"):
        raise RuntimeError
    assert [each.session_id for each in store.list_sessions()] == ["old"]
