"""What holds between real processes, and when they die."""

import asyncio
import random
import signal
import time

import pytest
from support.processes import durable, long, on, single_server
from support.waiting import until

from sessionkit import SessionBusy, SessionNotFound


def hold(store):
    import asyncio

    from sessionkit import SessionError

    async def main():
        async with store.open("s") as session:
            session.state["by"] = "holder"
            print("holding")
            input()  # Blocks the event loop.

    try:
        asyncio.run(main())
        print("committed")
    except SessionError as error:
        print(type(error).__name__)


# Wine keeps a descriptor for each look at a locked file until it is unlocked, and runs out of them.
@pytest.mark.no_wine
@pytest.mark.long
@durable
def test_eight_processes_on_a_new_database_lose_nothing_and_starve_nobody(make, place, children):
    def increment(store):
        import os
        import time

        print("ready")
        input()
        store.record("first", "q", "a")
        print("begun")
        input()
        for _ in range(100):
            with store.open("s") as session:
                seen = session.state.get("n", 0)
                time.sleep(0.001)
                session.state["n"] = seen + 1
                session.record(str(os.getpid()), "")

    workers = [children.with_store(place, increment, max_turns_per_session=0) for _ in range(8)]
    assert [worker.hear() for worker in workers] == ["ready"] * 8
    for worker in workers:
        worker.tell()
    assert [worker.hear() for worker in workers] == ["begun"] * 8
    store = make(clock=time.time, max_turns_per_session=0)
    with store.open("s"):  # They start level, however late the system runs one of them.
        for worker in workers:
            worker.tell()
        until(lambda: len(place.claims()) == 9)
    for worker in workers:
        worker.finish()
    found = store.snapshot("s")
    assert found.state == {"n": 800}
    # With a fair queue every worker is well under way before any has finished.
    assert len({turn.question for turn in found.turns[:400]}) == 8


@on("sqlite", long("redis"), long("postgres"))
def test_a_kill_at_any_moment_keeps_every_returned_call_whole(make, place, children):
    def write(store):
        while True:
            with store.open("s") as session:
                number = session.state["n"] = session.state.get("n", 0) + 1
                session.state["padding"] = "x" * 20_000
                session.record(str(number), "")
                session.record_change(str(number))
            print(number)

    store, chance = make(clock=time.time), random.Random(1)
    for _ in range(8):
        writer = children.with_store(place, write, lease=0.3)
        returned = [writer.hear()]
        time.sleep(chance.uniform(0, 0.05))
        writer.die()
        returned += writer.stdout.read().split()
        with store.open("s") as session:
            number, turn = session.state["n"], session.history()[-1]
            assert number - int(returned[-1]) in (0, 1)
            assert (
                number == int(turn.question) == turn.number + 1 == int(session.changes()[-1].tool)
            )


@durable
def test_a_killed_holder_frees_its_session(make, place, children):
    store, holder = make(), children.with_store(place, hold, lease=2)
    holder.hear()
    with pytest.raises(SessionBusy), store.open("s", timeout=0):
        pass
    holder.die()
    with store.open("s", timeout=0 if "sqlite" in place.url else 10) as session:
        assert session.state == {}


@on("sqlite", "redis", long("postgres"))
def test_a_holder_keeps_its_session_for_many_leases_with_its_loop_blocked(
    make, place, children, clock
):
    store, holder = make(max_sessions=1, ttl=1), children.with_store(place, hold, lease=1.5)
    holder.hear()
    clock.advance(10**9)
    with pytest.raises(SessionBusy), store.open("s", timeout=0.1 if "sqlite" in place.url else 3.5):
        pass
    store.record("other", "q", "a")
    assert (store.prune(), store.contains("s")) == (0, True)
    holder.tell()
    assert holder.hear() == "committed"


@on("redis", "postgres")
def test_a_holder_paused_past_its_lease_cannot_overwrite_its_successor(make, place, children):
    store, holder = make(clock=time.time), children.with_store(place, hold, lease=0.3)
    holder.hear()
    holder.send_signal(signal.SIGSTOP)
    with store.open("s") as session:
        session.state["by"] = "successor"
    holder.send_signal(signal.SIGCONT)
    holder.tell()
    assert holder.hear() == "SessionBusy"
    assert store.snapshot("s").state == {"by": "successor"}


@durable
def test_a_killed_waiter_does_not_block_the_queue(make, place, children):
    store = make(clock=time.time)
    with store.open("s"):
        waiter = children.with_store(place, hold, lease=0.5)
        until(lambda: len(place.claims()) == 2)
        waiter.die()
    with store.open("s", timeout=10) as session:
        assert session.state == {}


@durable
def test_order_and_endings_survive_a_restart(make, place, children):
    def write(store, ids):
        for session_id in ids:
            store.record(session_id, "q", "a")

    for ids in ("ab", "a", "c"):
        children.with_store(
            place, write, ids, max_sessions=2, options="clock=lambda: 1767225600"
        ).finish()
    store = make()
    assert [each.session_id for each in store.list_sessions()] == ["c", "a"]
    with pytest.raises(SessionNotFound, match="evicted"), store.open("b", create=False):
        pass


@single_server
@pytest.mark.posix
def test_a_store_used_before_a_fork_works_on_both_sides(place, children):
    def server(store):
        import asyncio
        import os

        async def increment():
            for _ in range(25):
                async with store.open("s") as session:
                    session.state["n"] = session.state.get("n", 0) + 1

        asyncio.run(increment())
        pids = []
        for _ in range(3):
            if (pid := os.fork()) == 0:
                asyncio.run(increment())
                store.close()
                os._exit(0)
            pids.append(pid)
        asyncio.run(increment())
        print(*(os.waitpid(pid, 0)[1] for pid in pids), store.snapshot("s").state["n"])

    total = 50 if place.url == "memory://" else 125
    assert children.with_store(place, server).finish() == f"0 0 0 {total}\n"


@durable
def test_one_store_serves_successive_event_loops(make):
    store = make()
    assert [asyncio.run(store.aio.record("s", "q", "a"))[1] for _ in range(3)] == [1, 2, 3]


@on("sqlite", long("redis"), long("postgres"))
def test_processes_that_race_to_prune_tell_each_ending_once(make, place, children):
    def prune(store):
        print("ready")
        input()
        store.prune()

    store = make()
    for number in range(500):
        store.record(str(number), "q", "a")
    racers = [
        children.with_store(
            place, prune, options="on_end=lambda ended: print(ended.session_id), clock=lambda: 4e9"
        )
        for _ in range(3)
    ]
    assert [racer.hear() for racer in racers] == ["ready"] * 3
    for racer in racers:
        racer.tell()
    assert sorted(int(each) for racer in racers for each in racer.finish().split()) == list(
        range(500)
    )


@on("sqlite", "redis", long("postgres"))
@pytest.mark.posix
def test_a_forked_child_neither_frees_nor_prolongs_its_parents_hold(make, place, children):
    def server(store):
        import gc
        import os
        import sys

        with store.open("s"):
            if os.fork() == 0:
                store.record("child", "q", "a")
                store.close()
                gc.collect()
                os._exit(0)
            os.wait()
            if os.fork() == 0:
                print("forked")
            os.read(sys.stdin.fileno(), 1)
            os._exit(0)

    store, parent = make(clock=time.time), children.with_store(place, server, lease=2)
    parent.hear()
    with pytest.raises(SessionBusy), store.open("s", timeout=0):
        pass
    created_at = store.snapshot("s").created_at
    parent.die()
    with store.open("s", timeout=0 if "sqlite" in place.url else 10) as session:
        assert session.created_at == created_at
    assert len(store.history("child")) == 1
