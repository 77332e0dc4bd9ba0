import asyncio
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import psutil
import pytest
from support.processes import in_one_process
from support.waiting import until

from sessionkit import LimitExceeded, SessionError, SessionStore

pytestmark = in_one_process


class Factory:
    """Numbers what it builds, and notes what is closed."""

    def __init__(self, store, **limits):
        self.closed, numbers = [], itertools.count()

        @store.live(**limits)
        def thing(session, argument=None):
            number = next(numbers)
            yield number
            self.closed.append(number)

        self.store, self.thing = store, thing

    def get(self, session_id="s", *args, **kwargs):
        with self.store.open(session_id) as session:
            return self.thing(session, *args, **kwargs)


def test_one_value_for_each_session_until_the_arguments_change(store):
    factory = Factory(store)
    assert [
        factory.get("a"),
        factory.get("b"),
        factory.get("a", None),
        factory.get("a", argument=None),
    ] == [0, 1, 0, 0]
    paths = ["x"]
    assert (factory.get("a", paths), factory.get("a", ["x"]), factory.closed) == (2, 2, [0])
    paths.append("y")
    assert (factory.get("a", paths), factory.closed) == (3, [0, 2])


def in_block(action):
    def end(factory, other, clock):
        with factory.store.open("s") as session:
            action(factory, session)

    return end


def clear_elsewhere(factory, other, clock):
    with other.open("s") as session:
        session.clear()
    factory.store.prune()


ENDINGS = {
    "replaced": in_block(lambda factory, session: factory.thing(session, "other")),
    "set": in_block(lambda factory, session: factory.thing.set(session, "own")),
    "dropped": in_block(lambda factory, session: factory.thing.drop(session)),
    "cleared": in_block(lambda factory, session: session.clear()),
    "deleted in a block": in_block(lambda factory, session: session.delete()),
    "deleted": lambda factory, other, clock: factory.store.delete("s"),
    "deleted elsewhere": lambda factory, other, clock: (other.delete("s"), factory.store.prune()),
    "cleared elsewhere": clear_elsewhere,
    "store closed": lambda factory, other, clock: factory.store.close(),
}
ENDINGS_WHEN_UNUSED = {
    "idle": lambda factory, other, clock: (clock.advance(501), factory.store.prune()),
    "over max_live": lambda factory, other, clock: (factory.get("a"), factory.get("b")),
    "evicted": lambda factory, other, clock: [
        factory.store.record(each, "q", "a") for each in "abc"
    ],
    "expired": lambda factory, other, clock: (
        clock.advance(1001),
        factory.store.record("a", "q", "a"),
    ),
}


@pytest.mark.parametrize("ending", ENDINGS | ENDINGS_WHEN_UNUSED)
def test_each_ending_closes_it_exactly_once(stores, clock, ending):
    factory = Factory(stores(max_sessions=3, ttl=1000), max_live=2, idle=500)
    factory.get()
    (ENDINGS | ENDINGS_WHEN_UNUSED)[ending](factory, stores(), clock)
    assert factory.closed == [0]
    factory.store.close()
    assert factory.closed.count(0) == 1


@pytest.mark.parametrize("ending", ENDINGS)
def test_no_ending_closes_it_under_a_block_that_uses_it(stores, clock, ending):
    factory = Factory(stores())
    with suppress(SessionError), factory.store.open("s", readonly=True) as session:
        factory.thing(session)
        ENDINGS[ending](factory, stores(), clock)
        assert factory.closed == []
    assert factory.closed == [0]


def test_values_in_use_are_neither_idle_nor_displaced(stores, clock):
    factory = Factory(stores(), max_live=1, idle=500)
    with factory.store.open("a") as session:
        factory.thing(session)
        clock.advance(1000)
        factory.store.prune()
        with pytest.raises(LimitExceeded, match="in use"):
            factory.get("b")
    clock.advance(500)
    assert (factory.get("a"), factory.closed) == (0, [])


def test_max_live_closes_the_least_recently_used(store):
    factory = Factory(store, max_live=2)
    assert [factory.get(each) for each in "abac"] == [0, 1, 0, 2]
    assert factory.closed == [1]


@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize("cause", ["max_live", "idle", "idle and swept"])
def test_the_function_and_its_caller_learn_why_it_is_built_again(make, clock, cause, keyed):
    store, arguments = make(), [["tab"]] if keyed else []

    @store.live(max_live=1, idle=100, keyed=keyed)
    def browser(session, *tab):
        return [browser.previous_ending(session, *tab)]

    def ask(session_id):
        with store.open(session_id) as session:
            (in_function,) = browser(session, *arguments)
            return in_function, browser.previous_ending(session, *arguments)

    assert ask("a") == (None, None)
    if cause == "max_live":
        assert ask("b") == (None, None)
    else:
        clock.advance(101)
    if cause == "idle and swept":
        store.prune()
    bound = cause.split()[0]
    assert [ask("a"), ask("a")] == [(bound, bound), (bound, None)]


@pytest.mark.parametrize("fresh_start", ["dropped", "cleared", "deleted"])
def test_an_ending_is_told_until_a_build_or_a_fresh_start(make, clock, fresh_start):
    factory = Factory(make(), idle=100)
    factory.get()
    clock.advance(101)
    for _ in range(2):
        with factory.store.open("s") as session:
            assert factory.thing.previous_ending(session) == "idle"
    ENDINGS[fresh_start](factory, None, clock)
    with factory.store.open("s") as session:
        assert factory.thing.previous_ending(session) is None


@pytest.mark.parametrize("first_loop_ends", [False, True])
@pytest.mark.parametrize("yields", [False, True])
def test_an_async_one_is_built_again_on_another_event_loop(make, yields, first_loop_ends):
    store = make()

    async def returned(session):
        return asyncio.get_running_loop()

    async def yielded(session):
        yield asyncio.get_running_loop()

    connection = store.live(yielded if yields else returned)

    async def use():
        async with store.open("s") as session:
            assert connection.peek(session) is None
            assert await connection(session) is asyncio.get_running_loop()
            assert connection.peek(session) is asyncio.get_running_loop()

    with asyncio.Runner() as first:
        first.run(use())
        if first_loop_ends:
            first.close()
        asyncio.run(use())


def test_a_later_session_with_the_same_id_inherits_nothing(stores):
    factory = Factory(stores())
    factory.get()
    stores().delete("s")
    assert factory.get() == 1


def test_peek_never_builds_and_set_is_never_closed_or_rolled_back(store):
    factory = Factory(store)
    with pytest.raises(ZeroDivisionError), store.open("s") as session:
        assert factory.thing.peek(session) is None
        factory.thing.set(session, "own", "path")
        raise ZeroDivisionError
    assert factory.get("s", "path") == "own"
    assert (factory.get("s", "other"), factory.closed) == (0, [])


def test_a_failed_build_caches_nothing_and_a_failing_closer_stops_no_other(store, caplog):
    outcomes = iter([OSError("no file"), "built"])

    @store.live
    def fragile(session):
        if isinstance(outcome := next(outcomes), OSError):
            raise outcome
        yield outcome
        raise RuntimeError("cannot close")

    factory = Factory(store)
    with store.open("s") as session:
        with pytest.raises(OSError, match="no file"):
            fragile(session)
        assert (fragile(session), factory.thing(session)) == ("built", 0)
    assert store.delete("s")
    assert factory.closed == [0]
    assert "cannot close" in caplog.text


def test_parallel_threads_build_once(make):
    store, built, together = make(), [], threading.Barrier(8)

    @store.live
    def slow(session):
        time.sleep(0.02)
        built.append(object())
        return built[-1]

    def get(_):
        with store.open("s", readonly=True) as session:
            together.wait()
            return slow(session)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(get, range(8))) == built * 8


@pytest.mark.parametrize("ending", ["delete", "thread", "close", "loop ends"])
def test_an_async_one_is_built_once_and_closed_in_the_task_that_built_it(make, ending):
    store, tasks = make(), []

    @store.live
    async def browser(session):
        tasks.append(asyncio.current_task())
        await asyncio.sleep(0)
        yield "browser"
        await asyncio.sleep(0)
        tasks.append(asyncio.current_task())

    async def get():
        async with store.open("s", readonly=True) as session:
            return await browser(session)

    async def main():
        assert await asyncio.gather(*(get() for _ in range(8))) == ["browser"] * 8
        if ending != "loop ends":
            ends = {
                "delete": lambda: store.aio.delete("s"),
                "thread": lambda: asyncio.to_thread(store.delete, "s"),
            }
            await ends.get(ending, store.aio.close)()
            assert len(tasks) == 2

    asyncio.run(main())
    assert tasks == [tasks[0]] * 2


async def test_a_cancelled_build_lets_the_next_caller_build(make):
    store, started, calls = make(), asyncio.Event(), itertools.count()

    @store.live
    async def value(session):
        if not next(calls):
            started.set()
            await asyncio.Event().wait()
        return "built"

    async def get():
        async with store.open("s", readonly=True) as session:
            return await value(session)

    first = asyncio.create_task(get())
    await started.wait()
    second = asyncio.create_task(get())
    first.cancel()
    assert await second == "built"


@pytest.mark.parametrize(("ttl", "idle"), [(0.05, 0), (0, 0.05)])
def test_an_idle_server_closes_it_without_a_call(make, clock, ttl, idle):
    factory = Factory(make(ttl=ttl), idle=idle)
    factory.get()
    clock.advance(1)
    assert until(lambda: factory.closed) == [0]


def test_a_session_of_another_store_is_refused(make):
    with SessionStore().open("s") as session, pytest.raises(SessionError, match="another store"):
        Factory(make()).thing(session)


def test_no_child_process_is_left_running(place, children):
    def server(store):
        import subprocess
        import sys

        @store.live(max_live=3)
        def browser(session):
            process = subprocess.Popen(
                [sys.executable, "-c", "import time; time.sleep(100)"], stdout=subprocess.DEVNULL
            )
            print(process.pid)
            yield process
            process.kill()
            process.wait()

        for number in range(6):
            with store.open(str(number)) as session:
                browser(session)
        store.delete("5")

    pids = [
        int(line) for line in children.with_store(place, server, max_sessions=4).finish().split()
    ]
    assert (len(pids), list(filter(psutil.pid_exists, pids))) == (6, [])


@pytest.mark.posix
def test_a_forked_child_leaves_its_parents_objects_alone(place, children):
    def server(store):
        import os
        import sys

        @store.live
        def browser(session):
            try:
                yield os.getpid()
            finally:
                print("closed")

        with store.open("s") as session:
            browser(session)
        if os.fork() == 0:
            with store.open("s") as session:
                print(browser.peek(session))
            sys.exit()
        os.wait()
        print("parent")

    assert children.with_store(place, server).finish().split() == ["None", "parent", "closed"]


@pytest.mark.parametrize("ending", ["deleted", "deleted in its block", "expired and opened again"])
def test_objects_close_in_reverse_before_their_workspace_goes_and_a_successor_starts(
    stores, clock, ending
):
    store, closed = stores(ttl=1000), []

    @store.live
    def browser(session):
        workspace = session.workspace
        yield
        closed.append(("browser", workspace.exists()))

    @store.live
    def page(session):
        yield browser(session)
        closed.append("page")

    with store.open("s") as session:
        page(session)
        if ending == "deleted in its block":
            session.delete()
    store.delete("s") if ending == "deleted" else clock.advance(1001)
    with store.open("s"):
        assert closed == ["page", ("browser", True)]


def test_an_argument_that_was_changed_in_place_replaces_the_value(make):
    @dataclass
    class Settings:
        filters: dict

    factory, settings = Factory(make()), Settings({"colours": []})
    assert [factory.get("s", settings), factory.get("s", Settings({"colours": []}))] == [0, 0]
    settings.filters["colours"].append("red")
    assert factory.get("s", settings) == 1
    settings.filters["children"] = [Settings({"parent": settings}) for _ in range(50)]
    assert [factory.get("s", settings), factory.get("s", settings)] == [2, 2]


def test_setting_the_current_value_changes_only_its_arguments(make):
    factory = Factory(make())
    with factory.store.open("s") as session:
        factory.thing.set(session, factory.thing(session, "old"), "new")
    assert (factory.get("s", "new"), factory.closed) == (0, [])


def test_what_was_built_after_a_clear_goes_when_that_is_rolled_back(make):
    factory = Factory(make())
    with pytest.raises(ZeroDivisionError), factory.store.open("s") as session:
        session.clear()
        factory.thing(session)
        raise ZeroDivisionError
    assert (factory.closed[:], factory.get()) == ([0], 1)


def test_a_context_manager_is_refused_instead_of_never_being_entered(make):
    store = make()
    with store.open("s") as session, pytest.raises(TypeError, match="@contextmanager"):
        store.live(contextmanager(lambda session: (yield)))(session)


def test_a_keyed_one_has_a_value_for_each_set_of_arguments(store):
    factory = Factory(store, keyed=True, max_live=3)
    thing = factory.thing
    keys = ["a", ["b"], "a", ["b"], None]
    assert [factory.get("s", key) for key in keys] == [0, 1, 0, 1, 2]
    with store.open("s") as session:
        assert (thing.peek(session, argument="a"), thing.peek(session, "c")) == (0, None)
        thing.drop(session, ["b"])
        thing.set(session, "own", "c")
    assert (factory.closed, factory.get("s", "c")) == ([1], "own")
    assert (factory.get("other", "a"), factory.closed) == (3, [1, 2])
    store.delete("s")
    assert factory.closed == [1, 2, 0]


def test_only_a_keyed_one_takes_arguments_to_peek(make):
    factory = Factory(make())
    with factory.store.open("s") as session, pytest.raises(TypeError, match="keyed=True"):
        factory.thing.peek(session, "argument")


@pytest.mark.parametrize("writer_is_open", [False, True])
def test_a_block_on_an_older_commit_leaves_a_newer_ones_value_alone(store, writer_is_open):
    factory = Factory(store)
    thing = factory.thing
    with ExitStack() as writing:
        with store.open("s", readonly=True) as reader:
            assert thing(writing.enter_context(store.open("s")), "new") == 0
            if not writer_is_open:
                writing.close()
            assert [thing(reader, "old"), thing(reader, "old"), thing.peek(reader)] == [1, 1, 1]
            thing.drop(reader)
            assert thing(reader, "old") == 2
            thing.set(reader, "own", "old")
            assert (thing(reader, "old"), factory.closed) == ("own", [])
        assert factory.closed == [2, 1]
    assert factory.get("s", "new") == 0


def test_a_block_on_the_same_commit_replaces_it_also_after_a_rollback(store):
    factory = Factory(store)
    with store.open("s", readonly=True) as reader:
        with suppress(ZeroDivisionError), store.open("s") as writer:
            factory.thing(writer, "never committed")
            raise ZeroDivisionError
        assert (factory.thing(reader, "old"), factory.closed) == (1, [0])
    assert factory.get("s", "old") == 1


@pytest.mark.parametrize("turns", range(6))
async def test_a_cancellation_never_interrupts_the_code_after_yield(make, turns):
    store, events, go = make(), [], asyncio.Event()
    building = asyncio.Event()

    @store.live
    async def browser(session):
        building.set()
        await go.wait()
        events.append("opened")
        yield
        for _ in range(5):
            await asyncio.sleep(0)
        events.append("closed")

    async def call():
        async with store.open("s") as session:
            await browser(session)

    task = asyncio.create_task(call())
    await building.wait()
    go.set()
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    await store.aio.close()
    assert events == ["opened", "closed"] or (turns, events) == (0, [])
