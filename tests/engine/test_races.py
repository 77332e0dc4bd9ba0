"""Bounds and listings hold while several writers race."""

import asyncio
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.processes import durable, long, on, single_server
from support.spy import Spy
from support.waiting import until

from sessionkit import LimitExceeded, SessionBusy, SessionError, SessionNotFound
from sessionkit.backends import Unavailable


@pytest.mark.long
@durable
@pytest.mark.parametrize("in_blocks", [False, True])
def test_four_processes_that_create_under_a_cap_evict_no_more_than_needed(
    make, place, children, in_blocks
):
    def create(store, name, in_blocks):
        print("ready")
        input()
        for number in range(150):
            if in_blocks:
                with store.open(f"{name}{number}"):
                    pass
            else:
                store.create()

    workers = [children.with_store(place, create, n, in_blocks, max_sessions=20) for n in "abcd"]
    assert [worker.hear() for worker in workers] == ["ready"] * 4
    for worker in workers:
        worker.tell()
    for worker in workers:
        worker.finish()
    stats = make(clock=time.time).stats()
    assert (stats.sessions, stats.created, stats.evicted) == (20, 600, 580)


@single_server
async def test_tasks_that_create_at_once_evict_no_more_than_needed_and_tell_each_once(make):
    ended = []
    store = make(max_sessions=20, on_end=ended.append)
    await asyncio.gather(*(store.for_owner(str(n)).aio.create() for n in range(200)))
    assert (store.session_count(), len({each.session_id for each in ended})) == (20, 180)
    assert len(ended) == store.stats().evicted == 180


class Killed(BaseException):
    pass


def die_before_evicting(put, namespace, write):
    if write.drop_all:
        raise Killed
    return put(namespace, write)


@single_server
def test_an_owner_who_is_passing_their_cap_costs_nobody_else_a_session(make, place):
    spy, bounds = Spy(place.backend()), {"max_sessions": 4, "max_sessions_per_owner": 2}
    ann, store = make(backend=spy, **bounds).for_owner("ann"), make(**bounds)
    for view, name in [(store, "x"), (store, "y"), (ann, "a"), (ann, "b")]:
        view.record(name, "q", "a")
    spy.spoil = die_before_evicting
    with pytest.raises(Killed):
        ann.record("c", "q", "a")
    store.record("y", "q", "a")
    assert [each.session_id for each in store.list_sessions()] == list("ycbx")


@single_server
def test_the_next_write_evicts_what_a_killed_creator_left(make, place):
    spy = Spy(place.backend())
    dying, survivor = make(backend=spy, max_sessions=2), make(max_sessions=2)
    for name in "ab":
        survivor.record(name, "q", "a")
    spy.spoil = die_before_evicting
    with pytest.raises(Killed):
        dying.record("c", "q", "a")
    assert survivor.session_count() == 3
    survivor.record("b", "q", "a")
    assert [each.session_id for each in survivor.list_sessions()] == ["b", "c"]


@single_server
async def test_parallel_readers_cannot_pass_the_bound_on_tally_names(make):
    store, together = make(), asyncio.Barrier(20)

    async def count(reader):
        async with store.open("s", readonly=True) as session:
            session.count(**{f"n{reader}.{number}": 1 for number in range(250)})
            session.record("q", "a")
            await together.wait()

    outcomes = await asyncio.gather(*map(count, range(20)), return_exceptions=True)
    assert sorted(isinstance(each, LimitExceeded) for each in outcomes) == [False] + [True] * 19
    found = store.snapshot("s")
    assert (len(found.counters), found.turn_count) == (250, 1)


@durable
def test_the_claims_of_killed_readers_go_and_their_sessions_end_in_order(make, place, children):
    def read(store):
        blocks = [store.open(str(number), readonly=True) for number in range(30)]
        for block in blocks:
            block.__enter__()
        print("reading")
        input()

    readers = [children.with_store(place, read, lease=0.5) for _ in range(3)]
    for reader in readers:
        reader.hear()
        reader.die()
    later = make(clock=lambda: time.time() + 10**6)
    assert until(lambda: later.session_count() == 0)
    store = make(clock=time.time, max_sessions=30)
    with store.open("29", readonly=True):
        assert len(place.claims()) <= 1 + 3 * 29
    store.record("new", "q", "a")
    assert (store.contains("0"), store.contains("1")) == (False, True)
    assert store.prune() == 0
    assert place.claims() == []


@on("memory", "sqlite", long("redis"), long("postgres"))
def test_listings_miss_no_session_that_is_being_written(make):
    store, is_done = make(max_sessions=0), threading.Event()
    names = [str(number) for number in range(1100)]
    for name in names:
        store.record(name, "q", "a")

    def write():
        while not is_done.is_set():
            for name in names[::97]:
                with store.open(name):
                    time.sleep(0)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            for _ in range(3):
                for listed in (store.list_sessions(limit=2000), store.iter_sessions()):
                    assert sorted(each.session_id for each in listed) == sorted(names)
        finally:
            is_done.set()
        writing.result()


@on("sqlite")
async def test_a_cancellation_during_a_page_is_raised_before_its_first_session(make):
    store = make()
    store.create()
    task = asyncio.ensure_future(anext(store.aio.iter_sessions()))
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@on("memory")
def test_a_waiter_writes_nothing_back_after_an_erase(make, place):
    holder, eraser, waiter = (make().for_owner("ann") for _ in range(3))

    def wait():
        with pytest.raises(SessionNotFound), waiter.open("s", create=False):
            pass

    with ThreadPoolExecutor() as pool:
        with holder.open("s"):
            erased = pool.submit(eraser.erase)
            until(lambda: len(place.claims()) == 2)
            waited = pool.submit(wait)
            until(lambda: len(place.claims()) == 3)
        assert (erased.result(), waited.result()) == (1, None)
    assert [each.key for each in place.backend().walk(place.namespace, "", 9)] == ["meta"]


@on("memory")
def test_a_store_that_closes_during_its_first_open_holds_nothing(make, place):
    backend = Spy(place.backend())
    store, set_alive = make(backend=backend), backend.set_alive

    def close_first(namespace, holder, alive):
        store.close()
        set_alive(namespace, holder, alive)

    other = make()
    backend.set_alive = close_first
    with pytest.raises(SessionError, match="closed"), store.open("s"):
        pass
    with other.open("s", timeout=0) as session:
        assert session.state == {}


@on("sqlite")
async def test_a_call_that_comes_as_the_threads_stop_is_made(make):
    store = make()
    await store.aio.contains("s")
    store._shared.engine.database.stop()
    assert not await store.aio.contains("s")


@on("memory")
@pytest.mark.parametrize("readonly", [False, True])
def test_a_slow_worker_is_served_beside_one_that_never_pauses(make, place, readonly):
    spy, is_done = Spy(place.backend()), threading.Event()
    quick, slow = make(), make(backend=spy)

    def update_without_pause():
        while not is_done.is_set():
            with quick.open("s") as session:
                session.state["n"] = session.state.get("n", 0) + 1

    def answer_late(put, *arguments):
        outcome = put(*arguments)
        time.sleep(0.03)
        return outcome

    spy.spoil = answer_late
    with ThreadPoolExecutor(1) as pool:
        updating = pool.submit(update_without_pause)
        try:
            with slow.open("s", readonly=readonly) as session:
                session.record("served", "")
        finally:
            is_done.set()
        updating.result()
    assert [turn.question for turn in quick.history("s")] == ["served"]
    assert [each.key for each in place.raw.walk("default", "", 9)] == ["/s", "meta"]


@on("memory")
async def test_a_caller_who_never_gets_a_write_in_gives_up_on_time(make, place):
    spy = Spy(place.backend())
    store = make(backend=spy)
    store.record("s", "q", "a")

    def come_too_late(put, namespace, write):
        if write.key == "/s":
            place.alter("/s")
        return put(namespace, write)

    spy.spoil = come_too_late
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.05), store.open("s", timeout=math.inf):
            pass
    with pytest.raises(SessionBusy):
        async with store.open("s", timeout=0):
            pass
    spy.behave()
    assert [each.key for each in place.raw.walk("default", "", 9)] == ["/s", "meta"]


@on("memory", "sqlite")
@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_session_is_freed_when_the_loop_of_its_block_is_closed(make, elsewhere):
    store, loop, is_inside = make(), asyncio.new_event_loop(), asyncio.Event()
    other = make() if elsewhere else store

    async def hold_for_ever():
        async with store.open("s") as session:
            session.state["n"] = 1
            is_inside.set()
            await asyncio.Event().wait()

    task = loop.create_task(hold_for_ever())
    loop.run_until_complete(is_inside.wait())
    loop.close()
    with other.open("s", timeout=30 * elsewhere) as session:
        assert session.state == {}
    task.get_coro().close()


@on("memory")
async def test_callers_in_line_behind_an_outage_are_told_of_it_at_once(make, place, monkeypatch):
    monkeypatch.setattr("sessionkit._engine._database.OUTAGE_PATIENCE", 0)
    spy = Spy(place.backend())
    store = make(backend=spy)
    store.record("s", "q", "a")

    def stall(*_):
        raise Unavailable("No answer.")

    async def update():
        async with store.open("s"):
            pass

    spy.spoil = stall
    spy.forget()
    errors = await asyncio.gather(*(update() for _ in range(50)), return_exceptions=True)
    assert {str(error) for error in errors} == {"No answer."}
    assert spy.calls.count("put") < 10
    spy.behave()
    await update()


@on("memory")
async def test_many_endings_at_once_share_a_few_threads(make):
    threads = set()
    store = make(on_end=lambda _: threads.add(threading.current_thread()))
    handles = [store.create() for _ in range(100)]
    await asyncio.gather(*map(store.aio.delete, handles))
    assert 0 < len(threads) <= 8
