import asyncio
import itertools
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.processes import durable, every_backend, long, on, single_server
from support.waiting import until

from sessionkit import SessionBusy, SessionError, current_session


def waiters(store):
    return sum(bool(hold.signal) for hold in store._shared.engine.holds.all())


async def test_tasks_and_threads_lose_no_update(make):
    store = make(lock_timeout=math.inf)

    async def in_task():
        async with store.open("s") as session:
            seen = session.state.get("n", 0)
            await asyncio.sleep(0)
            current_session().state["n"] = seen + 1

    def in_thread():
        for _ in range(25):
            with store.open("s") as session:
                seen = session.state.get("n", 0)
                time.sleep(0.0002)
                current_session().state["n"] = seen + 1

    await asyncio.gather(
        *(in_task() for _ in range(200)), *(asyncio.to_thread(in_thread) for _ in range(4))
    )
    assert store.snapshot("s").state == {"n": 300}


@every_backend
def test_several_loops_and_stores_share_a_session(make):
    stores = [make(), make()]

    async def work(store):
        for _ in range(10):
            async with store.open("s") as session:
                session.state["n"] = session.state.get("n", 0) + 1
            await store.aio.record("s", "q", "a")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda store: asyncio.run(work(store)), stores * 4))
    found = stores[0].snapshot("s")
    assert (found.state, [turn.number for turn in found.turns]) == ({"n": 80}, list(range(80)))


async def test_waiters_are_served_in_order_and_other_sessions_do_not_wait(make):
    store, order = make(), []

    async def visit(number, session_id="s"):
        async with store.open(session_id):
            order.append(number)

    async with store.open("s"):
        tasks = [asyncio.create_task(visit(number)) for number in range(100)]
        await asyncio.create_task(visit("other", "other"))
    await visit("again")
    await asyncio.gather(*tasks)
    assert order == ["other", *range(100), "again"]


@durable
async def test_a_waiter_in_another_store_goes_before_a_later_local_one(make, place):
    here, there, order = make(), make(), []

    async def visit(store):
        async with store.open("s"):
            order.append(store)

    async with here.open("s"):
        remote = asyncio.create_task(visit(there))
        await asyncio.to_thread(until, lambda: len(place.claims()) == 2)
    await visit(here)
    await remote
    assert order == [there, here]


@pytest.mark.parametrize("timeout", [0, 0.02])
@pytest.mark.parametrize("elsewhere", [False, True])
async def test_past_the_timeout_a_waiter_is_told_busy(make, timeout, elsewhere):
    store = make()
    other = make() if elsewhere else store
    async with store.open("s"):
        with pytest.raises(SessionBusy, match="in use by another call"):
            await asyncio.create_task(other.open("s", timeout=timeout).__aenter__())
    async with other.open("s", timeout=0) as session:
        assert not session.is_blank


async def test_hopeless_waits_on_a_loop_are_refused_at_once(make):
    store = make(lock_timeout=math.inf)

    async def blocking():
        with store.open("s"):
            pass

    async with store.open("s"):
        with pytest.raises(SessionBusy, match="wait for itself"):
            await store.open("s").__aenter__()
        with pytest.raises(SessionBusy, match="async with"):
            await asyncio.create_task(blocking())


async def test_delete_waits_for_a_writing_block(make):
    ended = []
    store = make(on_end=ended.append)
    async with store.open("s") as session:
        deletion = asyncio.create_task(store.aio.delete("s"))
        await asyncio.sleep(0)
        session.state["n"] = 1
    assert await deletion
    assert (ended[0].state, store.contains("s")) == ({"n": 1}, False)


async def test_closing_the_store_turns_waiters_away(make):
    store = make(lock_timeout=math.inf)
    with pytest.raises(SessionError, match="closed"):
        async with store.open("s"):
            waiter = asyncio.create_task(store.open("s").__aenter__())
            await asyncio.sleep(0)
            await store.aio.close()
    with pytest.raises(SessionError, match="closed"):
        await waiter


@on("memory", "sqlite", "redis", long("cluster"), "postgres")
@pytest.mark.parametrize("repeated", [long(False), True])
@pytest.mark.parametrize("contended", [False, True])
async def test_a_cancellation_at_any_moment_leaves_the_session_free_and_whole(
    make, repeated, contended
):
    store, other, finished = make(max_turns_per_session=0), make(max_turns_per_session=0), []

    async def update(store):
        async with store.open("s") as session:
            session.state["n"] = session.state.get("n", 0) + 1
            await asyncio.sleep(0)
            session.record("q", "a")
            finished.append(True)

    for moment in itertools.count():
        if moment >= 60 and finished:  # On a busy machine, a block takes more moments.
            break
        rivals = [asyncio.create_task(update(each)) for each in (store, other) if contended]
        task = asyncio.create_task(update(store))
        for _ in range(moment):
            await asyncio.sleep(0)
            time.sleep(0.00005)  # Lets the backend's thread get on.
        while task.cancel() and repeated:
            await asyncio.sleep(0)
        await asyncio.wait([task])
        assert task.cancelled() or task.exception() is None
        await asyncio.gather(*rivals)
        async with other.open("s", timeout=0) as session:
            assert session.state.get("n", 0) == len(await session.aio.history()) == len(finished)
    assert 0 < len(finished) < 60 * (1 + 2 * contended)


@every_backend
async def test_a_block_whose_body_has_finished_commits_though_cancelled(make):
    store = make()

    async def update():
        async with store.open("s") as session:
            session.state["n"] = 1
            asyncio.current_task().cancel()
        await asyncio.sleep(0)

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(update())
    assert store.snapshot("s").state == {"n": 1}


@single_server
def test_a_blocking_caller_overtakes_the_tasks_that_it_has_stopped(make):
    store, holding = make(lock_timeout=math.inf), threading.Event()

    def hold():
        with store.open("s"):
            holding.set()
            until(lambda: waiters(store) == 2)

    async def in_task():
        async with store.open("s") as session:
            session.record("task", "")

    async def main():
        task = asyncio.create_task(in_task())
        await asyncio.sleep(0)
        with store.open("s") as session:
            session.record("blocking", "")
        await task

    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold)
        holding.wait()
        asyncio.run(main())
    assert [turn.question for turn in store.history("s")] == ["blocking", "task"]
