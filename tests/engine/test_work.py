"""No call does more work for more expired sessions, held ones or readers. Work is counted."""

import asyncio
import itertools
from contextlib import ExitStack
from unittest.mock import patch

import pytest
from support.processes import on
from support.spy import Spy

from sessionkit import SessionStore
from sessionkit._engine._holds import Hold

pytestmark = on("memory")  # The engine asks every backend the same.


@pytest.fixture
def spy(place):
    return Spy(place.backend())


def work(spy, call):
    spy.forget()
    call()
    return len(spy.calls), spy.records, spy.counted


def round_trips(spy, call):
    spy.forget()
    call()
    return spy.round_trips


def update(store, session_id="s"):
    with store.open(session_id) as session:
        session.state["n"] = session.state.get("n", 0) + 1


def calls_of(store):
    ann = store.for_owner("ann")
    counting = [store.session_count, store.stats, ann.session_count]
    return [*counting, store.list_sessions, ann.list_sessions, lambda: ann.record("new", "q", "a")]


def test_a_record_is_one_call_and_an_update_two_also_after_many_turns(make, spy):
    store = make(backend=spy, max_turns_per_session=5)
    update(store)
    for _ in range(10):
        assert work(spy, lambda: store.record("s", "q", "a")) == (1, 0, 0)
        assert work(spy, lambda: update(store)) == (2, 0, 0)


@pytest.mark.parametrize("own_ttl", [None, 10])
def test_expired_sessions_cost_the_same_however_many(make, spy, clock, own_ttl):
    def cost(expired):
        bounds = {"max_sessions": 0, "max_sessions_per_owner": 3, "ttl": 10}
        store = make(backend=spy, namespace=str(expired), **bounds)
        for number in range(expired):
            store.for_owner(str(number)).create(ttl=own_ttl)
        clock.advance(9)
        for name in "abc":
            store.for_owner("ann").record(name, "q", "a")
        clock.advance(2)
        assert (store.session_count(), len(store.list_sessions())) == (3, 3)
        return [work(spy, call) for call in calls_of(store)]

    assert cost(3000) == cost(300)


def test_a_mass_expiry_slows_few_writes_and_still_shrinks_as_sessions_come(make, spy, clock, place):
    store = make(backend=spy, max_sessions=0, ttl=10)
    for _ in range(1000):
        store.create()
    clock.advance(11)
    for _ in range(10):
        update(store)
    clock.advance(1)
    assert sum(work(spy, lambda: update(store))[0] for _ in range(256)) < 1.1 * 2 * 256

    def stored():
        return place.raw.counters("default", ["sessions"])["sessions"]

    before = stored()
    for _ in range(400):
        store.create()
    assert stored() == before - 400


def test_a_store_that_is_full_of_held_sessions_adds_one_look_to_a_write(make, spy):
    store, roomy = make(backend=spy, max_sessions=20), make()
    with ExitStack() as stack:
        for number in range(30):
            roomy.record(str(number), "q", "a")
            stack.enter_context(store.open(str(number), readonly=True))
        store.record("s", "q", "a")
        assert round_trips(spy, lambda: store.record("s", "q", "a")) <= 3
        store.record("other", "q", "a")
        assert not store.contains("s")


@pytest.mark.parametrize(
    "owner", [lambda n: None, lambda n: "ann", str], ids=["none", "one", "many"]
)
@pytest.mark.parametrize("config", [True, False])
def test_creating_in_a_full_store_takes_three_round_trips(make, spy, clock, owner, config):
    store = make(backend=spy, max_sessions=20, max_sessions_per_owner=10)
    store.create()
    store = store if config else SessionStore(backend=spy, clock=clock)
    for number in range(1100):  # Then each ending makes an old one go as well.
        store.for_owner(owner(number)).create()
    assert round_trips(spy, store.for_owner(owner(1100)).create) == 3


def test_held_sessions_cost_the_same_however_many(make, spy):
    def cost(held):
        store = make(backend=spy, namespace=str(held), max_sessions=20)
        blocks = [store.open(str(number), readonly=True) for number in range(held)]
        for block in blocks:
            block.__enter__()
        calls = [store.session_count, lambda: store.record("s", "q", "a"), lambda: update(store)]
        return [work(spy, call) for call in [*calls, store.close]]

    for many, few in zip(cost(400), cost(40), strict=True):
        assert many[::2] == few[::2]
        assert abs(many[1] - few[1]) <= 16  # The last page of held sessions may be short.


async def test_callers_who_create_at_once_in_a_full_store_do_not_repeat_each_others_work(make, spy):
    store = make(backend=spy, max_sessions=200)
    for _ in range(200):
        store.create()
    spy.forget()
    await asyncio.gather(*(store.aio.create() for _ in range(200)))
    assert spy.calls.count("put") == 2 * 200
    assert store.session_count() == 200


def test_readers_of_one_session_share_one_claim(make, place):
    store = make()
    with ExitStack() as stack:
        for _ in range(500):
            stack.enter_context(store.open("s", readonly=True))
        assert len(place.claims()) == 1
    assert place.claims() == []


def test_prune_loads_no_state_without_on_end(make, spy, clock):
    store = make(backend=spy, ttl=10)
    for _ in range(20):
        store.create({"large": "x" * 10_000})
    clock.advance(11)
    spy.forget()
    assert (store.prune(), spy.bytes) == (20, 0)


@pytest.mark.parametrize("long_call", ["prune", "list", "iterate", "lower the cap"])
async def test_long_work_in_memory_lets_other_tasks_run(make, clock, long_call):
    store, turns = make(ttl=10, max_sessions=0), 0
    for number in range(3000):
        store.record(str(number), "q", "a")

    async def iterate():
        return [each async for each in store.aio.iter_sessions()]

    clock.advance(11 if long_call == "prune" else 0)
    calls = {
        "prune": store.aio.prune,
        "list": lambda: store.aio.list_sessions(limit=3000),
        "iterate": iterate,
        "lower the cap": lambda: make(max_sessions=1).aio.record("s", "q", "a"),
    }
    task = asyncio.create_task(calls[long_call]())
    while not task.done():
        await asyncio.sleep(0)
        turns += 1
    assert await task
    assert turns >= 3


async def test_cancelled_waiters_cost_in_proportion_to_their_number(make):
    async def calls_to_cancel(count):
        store, calls = make(namespace=str(count)), itertools.count()
        async with store.open("s"):
            waiters = [asyncio.create_task(store.open("s").__aenter__()) for _ in range(count)]
            await asyncio.sleep(0)
            for waiter in reversed(waiters):
                waiter.cancel()
            # A search through the line would compare its holds.
            with patch.object(Hold, "__eq__", lambda a, b: next(calls) < 0 or a is b):
                await asyncio.wait(waiters)
        return next(calls)

    assert await calls_to_cancel(1000) <= 10 * await calls_to_cancel(100) + 10
