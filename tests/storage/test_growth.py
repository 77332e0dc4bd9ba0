"""Nothing that the library keeps may outlast its session."""

import asyncio
import gc
import sys
import threading
from contextlib import suppress

import psutil
import pytest
from support.processes import durable, on, single_server
from support.waiting import until

from sessionkit import SessionNotFound


@pytest.mark.long
@single_server
async def test_everything_is_flat_after_thousands_of_sessions(make, place, tmp_path, private_home):
    store = make(max_sessions=100)
    open_things = set()

    @store.live
    def thing(session):
        open_things.add(name := session.id)
        yield name
        open_things.remove(name)

    async def visit(number):
        view = store.for_owner(f"owner {number}")
        with suppress(SessionNotFound), view.open("missing", create=False):
            pass
        with (
            suppress(ZeroDivisionError),
            view.open(f"{number:05}") as session,
            session.lock(f"lock {number}"),
        ):
            session.file(thing(session)).touch()
            session.state["n"] = 1 / (number % 10)
            session.record("q", "a")
            if number % 10 == 1:
                waiter = asyncio.create_task(view.open(session.id).__aenter__())
                await asyncio.sleep(0)
                waiter.cancel()
                await asyncio.wait([waiter])

    async def footprint(numbers):
        for number in numbers:
            await visit(number)
        gc.collect()
        files = sum(1 for root in (tmp_path, private_home) for _ in root.rglob("*"))
        return (
            place.size(),
            files,
            len(open_things),
            psutil.Process().num_fds(),
        ), sys.getallocatedblocks()

    early, early_blocks = await footprint(range(2000))
    last = 10_000 if "memory" in place.url else 4500  # Calls to a database take longer.
    late, late_blocks = await footprint(range(2000, last))
    assert late[:3] == early[:3]
    assert late[2] == 100
    assert late[3] <= early[3] + 1  # The connection that renews leases is made on first use.
    assert late_blocks - early_blocks < 2000  # One object for each session would be 2,500 or more.


@pytest.mark.long
@durable
def test_descriptors_are_flat_after_500_threads_and_loops(make):
    store, before = make(), set(threading.enumerate())

    def work():
        store.record("s", "q", "a")
        asyncio.run(store.aio.record("s", "q", "a"))

    work()
    descriptors = psutil.Process().num_fds()
    for _ in range(500):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    assert psutil.Process().num_fds() <= descriptors
    store.close()
    assert until(lambda: set(threading.enumerate()) <= before)


@on("sqlite", "redis")
def test_no_call_does_more_work_in_a_larger_store(make, place):
    """Work is counted in SQLite's instructions or in Redis commands, and not timed."""

    def work(sessions, turns):
        store = make(
            max_sessions=sessions,
            max_turns_per_session=turns,
            max_sessions_per_owner=0,
            namespace=f"{place.namespace}{turns}",
        )
        view, steps = store.for_owner("ann"), []
        for number in range(sessions):
            view.record(str(number), "q", "a")
        with view.open("s") as session:
            for _ in range(turns):
                session.record("q", "a")
        if "redis" in place.url:
            place.client.config_resetstat()
        else:
            connection = store._shared.engine.backend._connection._cursor.connection
            connection.set_progress_handler(lambda: steps.append(1), 1)
        with view.open("s") as session:
            session.state["n"] = len(session.recent_history(5))
        view.record("s", "q", "a")
        view.record("evicts", "q", "a")
        assert store.stats().sessions == view.session_count() == sessions
        assert len(store.list_sessions(limit=5) + view.list_sessions(limit=5)) == 10
        return len(steps) or place.client.info("stats")["total_commands_processed"]

    assert work(500, 500) <= 1.1 * work(40, 20)
