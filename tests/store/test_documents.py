import asyncio
import itertools
import json
import linecache
import os
import random
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

import pytest
from support.files import local_files, stored_pieces
from support.modes import AwaitedCalls
from support.processes import every_backend, long, on

from sessionkit import (
    LimitExceeded,
    MissingState,
    SessionError,
    SessionStore,
    StateError,
    _files,
    _live,
    testing,
)

in_memory = on("memory")
locally = on("memory", "sqlite")


class Worker:
    """A store with a document, which notes the thread of each load and save."""

    def __init__(self, store, name="model", **options):
        self.store = store
        self.loads = []
        self.saves = []
        self.model = store.document(name, load=self.load, save=self.save, suffix=".json", **options)
        if not isinstance(store, SessionStore):
            self.model = AwaitedCalls(self.model.aio)

    def load(self, path):
        assert path.suffix == ".json"
        self.loads.append(threading.current_thread())
        return json.loads(path.read_text())

    def save(self, value, path):
        self.saves.append(threading.current_thread())
        path.write_text(json.dumps(value))

    def set(self, value, session_id="s"):
        with self.store.open(session_id) as session:
            self.model.set(session, value)

    def append(self, item, session_id="s"):
        with self.store.open(session_id) as session:
            self.model.edit(session).append(item)

    def get(self, session_id="s"):
        with self.store.open(session_id, readonly=True) as session:
            return self.model.get(session)


@every_backend
def test_edits_follow_the_session_from_worker_to_worker(place, stores, mode_of_stores):
    first, second = Worker(stores()), Worker(stores())
    assert first.get() is None
    first.set([1])
    first.append(2)
    assert (first.get(), len(first.loads), len(first.saves)) == ([1, 2], 1, 2)
    assert (second.get(), second.get(), len(second.loads)) == ([1, 2], [1, 2], 1)
    second.append(3)
    first.append(4)
    assert (second.get(), len(second.loads), len(second.saves)) == ([1, 2, 3, 4], 2, 2)
    is_here = {thread is threading.current_thread() for thread in second.loads + second.saves}
    assert is_here == {mode_of_stores == "sync"}
    with first.store.open("s") as session:
        assert session.blobs.sizes() == {}
        assert [first.model.delete(session), first.model.delete(session)] == [True, False]
    assert (second.get(), stored_pieces(place), local_files(first.store)) == (None, 1, [])


@locally
def test_a_block_that_only_gets_it_stores_nothing_and_a_blob_may_have_its_name(stores):
    worker, elsewhere, watcher = (Worker(stores()) for _ in range(3))
    worker.set([1])
    with worker.store.open("s") as session:
        session.blobs.put("model", b"another thing")
    watcher.get()
    for each in (worker, elsewhere):
        with each.store.open("s") as session:
            assert each.model.get(session) == [1]
        with each.store.open("s") as session:
            each.model.edit(session)
        each.set([1])
    assert (watcher.get(), len(watcher.loads)) == ([1], 1)  # It would load a new version.


@locally
def test_a_change_through_get_is_stored_and_no_reader_sees_it_sooner(stores):
    worker = Worker(stores())
    worker.set([1])
    with worker.store.open("s") as session:
        worker.model.get(session).append(2)
        assert worker.get() == [1]
    assert worker.get() == Worker(stores()).get() == [1, 2]


@locally
@pytest.mark.parametrize("stray", ["never stored", object()], ids=["savable", "unsavable"])
@pytest.mark.parametrize("call", ["get", "edit"])
def test_a_change_in_a_read_only_block_is_never_stored(stores, call, stray):
    worker = Worker(stores())
    worker.set([1])
    with worker.store.open("s", readonly=True) as session:
        worker.model.get(session).append(stray)
    with worker.store.open("s") as session:
        value = getattr(worker.model, call)(session)
        assert value == [1]
        value.append(2)
    assert (worker.get(), Worker(stores()).get()) == ([1, 2], [1, 2])
    assert len(local_files(worker.store)) == 2  # One for each worker.


@in_memory
def test_only_the_first_writer_after_a_reader_pays_for_checking_the_value(store):
    worker = Worker(store)
    worker.set([1])
    worker.get()
    for item, saves in ((2, 2), (3, 1)):
        worker.saves.clear()
        worker.append(item)
        assert (len(worker.saves), len(worker.loads)) == (saves, 1)


def change_through_get(worker, session):
    worker.model.get(session).append("half")
    raise TypeError


def half_change(worker, session):
    worker.model.edit(session).append("half")
    raise TypeError


def change_what_get_gave(worker, session):
    value = worker.model.get(session)
    value.append("half")
    worker.model.set(session, value)
    raise TypeError


def break_save(worker, session):
    worker.model.edit(session).append(object())


def break_state(worker, session):
    worker.model.edit(session).append("half")
    session.state["unstorable"] = object()


def outgrow(worker, session):
    worker.model.edit(session).append("x" * 100)


def delete_and_fail(worker, session):
    worker.model.delete(session)
    session.clear()
    raise TypeError


@locally
@pytest.mark.parametrize(
    "tool",
    [
        half_change,
        change_through_get,
        change_what_get_gave,
        break_save,
        break_state,
        outgrow,
        delete_and_fail,
    ],
)
def test_a_failed_block_leaves_the_last_committed_value(place, stores, tool):
    worker = Worker(stores(max_blob_bytes=100))
    other = Worker(worker.store, "other")
    worker.set([1])
    with pytest.raises((TypeError, StateError, LimitExceeded)), worker.store.open("s") as session:
        session.state["changed"] = True
        other.model.set(session, ["saved first"])
        tool(worker, session)
    assert (worker.get(), other.get(), worker.store.snapshot("s").state) == ([1], None, {})
    assert (stored_pieces(place), len(local_files(worker.store))) == (2, 1)


@locally
async def test_a_cancellation_at_any_moment_leaves_a_whole_commit(place, make):
    worker, elsewhere = Worker(make()), Worker(make())
    store, model = worker.store, worker.model.aio
    worker.set([])

    async def edit():
        async with store.open("s") as session:
            value = await model.edit(session)
            value.append("half")
            await asyncio.sleep(0)
            value[-1] = session.state["edits"] = len(value)

    for waits in itertools.count():
        testing.restart(store)  # So that loading is among the moments.
        task = asyncio.create_task(edit())
        for _ in range(waits):
            await until_it_moves(task)
        if not task.cancel():
            break
        await asyncio.wait([task])
        edits = store.snapshot("s").state.get("edits", 0)
        assert worker.get() == elsewhere.get() == list(range(1, edits + 1))
    assert task.exception() is None and waits > 10
    assert (stored_pieces(place), len(local_files(store))) == (2, 2)


async def until_it_moves(task):
    """Return once a task has got past what it is waiting for."""
    waiter = task._fut_waiter
    await asyncio.sleep(0)
    while waiter is not None and task._fut_waiter is waiter:
        await asyncio.sleep(0)


@in_memory
def test_a_readers_value_never_changes_under_it(store):
    worker = Worker(store)
    worker.set([1])
    with store.open("s", readonly=True) as reader:
        seen = worker.model.get(reader)
        with reader.edit() as writer:
            worker.model.edit(writer).append(2)
            assert worker.model.get(writer) == [1, 2]
        assert (seen, worker.model.get(reader)) == ([1], [1, 2])
    with store.open("s") as writer:
        worker.model.edit(writer).append(3)
        assert worker.get() == [1, 2]
    assert (worker.get(), len(worker.loads)) == ([1, 2, 3], 3)


@in_memory
def test_a_reader_on_an_older_commit_loads_once_and_displaces_nothing(store):
    worker = Worker(store)
    worker.set([1])
    with store.open("s", readonly=True) as reader:
        worker.append(2)
        assert worker.model.get(reader) is worker.model.get(reader) == [1]
    assert (worker.get(), len(worker.loads), local_files(store)) == ([1, 2], 2, [ANY])


@locally
def test_readers_polling_beside_an_editor_see_whole_commits(make):
    worker, is_done = Worker(make()), threading.Event()
    worker.set([])

    def poll():
        while not is_done.wait(0.001):
            with worker.store.open("s", readonly=True) as session:
                value = worker.model.get(session)
                time.sleep(0)
                assert value == list(range(session.state.get("edits", 0)))

    with ThreadPoolExecutor(4) as pool:
        polls = [pool.submit(poll) for _ in range(4)]
        try:
            for number in range(30):
                with worker.store.open("s") as session:
                    worker.model.edit(session).append("half")
                    time.sleep(0)
                    worker.model.edit(session)[-1] = number
                    session.state["edits"] = number + 1
        finally:
            is_done.set()
    assert [each.result() for each in polls] == [None] * 4
    assert Worker(make()).get() == list(range(30))


@in_memory
async def test_parallel_readers_load_once(make):
    Worker(make()).set([1])
    worker = Worker(make())

    async def get():
        async with worker.store.open("s", readonly=True) as session:
            return await worker.model.aio.get(session)

    assert (await asyncio.gather(*(get() for _ in range(8))), len(worker.loads)) == ([[1]] * 8, 1)


@in_memory
def test_max_live_and_idle_only_cost_loads(store, clock):
    worker = Worker(store, max_live=1, idle=100)
    worker.set(["a"], "a")
    worker.set(["b"], "b")
    worker.loads.clear()
    with store.open("a", readonly=True) as session:
        assert (worker.model.get(session), len(worker.loads)) == (["a"], 1)
        worker.append("edited", "b")
        assert (worker.get("b"), len(worker.loads)) == (["b", "edited"], 2)
    assert (worker.get("a"), len(worker.loads), len(local_files(store))) == (["a"], 2, 1)
    clock.advance(101)
    store.prune()
    assert (local_files(store), worker.get("a"), len(worker.loads)) == ([], ["a"], 3)


@locally
def test_clear_removes_documents_also_those_that_this_store_does_not_know(place, stores):
    worker = Worker(stores())
    worker.set([1])
    with stores().open("s") as session:
        session.clear()
    assert (worker.get(), stored_pieces(place)) == (None, 1)
    with worker.store.open("s") as session:
        worker.model.set(session, ["before"])
        session.clear()
        assert worker.model.get(session) is None
        worker.model.set(session, ["after"])
    assert (worker.get(), Worker(stores()).get(), len(worker.loads)) == (["after"], ["after"], 2)


@in_memory
def test_one_object_given_to_two_documents_or_sessions_is_not_shared(store):
    worker, backup = Worker(store), Worker(store, "backup")
    worker.set([1])
    with store.open("s") as session, store.open("copy") as copy:
        backup.model.set(session, worker.model.get(session))
        worker.model.set(copy, worker.model.get(session))
        worker.model.edit(copy).append("copy")
        worker.model.edit(session).append(2)
    assert (worker.get(), backup.get(), worker.get("copy")) == ([1, 2], [1], [1, "copy"])


@in_memory
def test_a_live_object_built_from_it_is_rebuilt_after_an_edit(store):
    worker = Worker(store)
    total = store.live(lambda session, numbers: sum(numbers))
    worker.set([1])
    for expected in (1, 2):
        with store.open("s") as session:
            assert total(session, worker.model.get(session)) == expected
        worker.append(1)


@in_memory
def test_the_file_that_load_was_given_stays_as_long_as_its_value(make):
    store = make()
    Worker(store).set([1])
    lazy = store.document("model", load=lambda path: path, save=print)
    with store.open("s", readonly=True) as session:
        path = lazy.get(session)
    assert path.read_text() == "[1]"
    store.delete("s")
    assert not path.exists()


@in_memory
def test_a_value_that_is_no_longer_kept_is_freed_at_once(make):
    store = make()
    model = store.document(
        "model", load=lambda path: set(), save=lambda value, path: path.touch(), max_live=1
    )
    with store.open("a") as session:
        model.set(session, set())
        value = weakref.ref(model.get(session))
    with store.open("b") as other:
        model.set(other, set())
    assert value() is None


@in_memory
def test_a_restart_shows_a_tool_that_changed_what_get_gave_it(make):
    worker = Worker(make())
    worker.set([1])
    worker.get().append("never stored")
    testing.restart(worker.store)
    assert worker.get() == [1]


@in_memory
def test_documents_count_in_the_limit_and_one_may_grow_by_what_another_shrinks(make):
    store = make(max_blob_bytes=100)
    first, second = Worker(store), Worker(store, "second")
    second.set("x" * 90)
    with store.open("s") as session:
        with pytest.raises(LimitExceeded):
            session.blobs.put("a", bytes(10))
        first.model.set(session, "x" * 90)
        second.model.set(session, "")
    assert (first.get(), second.get()) == ("x" * 90, "")


@in_memory
def test_mistakes_are_named(make):
    worker = Worker(make())
    store, model = worker.store, worker.model
    with pytest.raises(MissingState, match="no model yet"):
        worker.append(1)
    with store.open("s", readonly=True) as session:
        for change in (model.edit, model.delete, lambda session: model.set(session, [])):
            with pytest.raises(StateError, match=r"edit\(\)"):
                change(session)
    with pytest.raises(SessionError, match="has ended"):
        model.get(session)
    with make().open("s") as session, pytest.raises(SessionError, match="another store"):
        model.get(session)
    with pytest.raises(StateError, match="suffix="), store.open("s") as session:
        store.document("array", load=print, save=lambda value, path: None).set(session, [])
    assert local_files(store) == []
    for wrong in ({"load": None}, {"save": asyncio.sleep}, {"suffix": "/x"}, {"max_live": -1}):
        with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
            store.document("model", **{"load": print, "save": print} | wrong)


@on("sqlite", long("redis"), long("postgres"))
def test_workers_that_are_killed_at_random_lose_and_double_no_edit(place, make, children):
    def editor(store, name):
        import itertools
        import json

        from sessionkit import SessionBusy

        model = store.document(
            "model",
            load=lambda path: json.loads(path.read_text()),
            save=lambda value, path: path.write_text(json.dumps(value) + " " * 600_000),
        )
        for number in itertools.count():
            try:
                with store.open("s") as session:
                    edits = model.edit(session)
                    assert len(edits) == session.state.get("edits", 0)
                    edits.append(f"{name}.{number}")
                    session.state["edits"] = len(edits)
            except SessionBusy:  # A busy machine has paused this process beyond its short lease.
                continue
            print(f"{name}.{number}")

    worker, names, chance = Worker(make(clock=time.time)), itertools.count(), random.Random(0)
    worker.set([])
    acknowledged = []
    running = [children.with_store(place, editor, next(names), lease=0.5) for _ in range(3)]
    for is_replaced in (True, True, False, False, False):
        child = running.pop(0)
        acknowledged.append(child.hear())
        time.sleep(chance.uniform(0, 0.05))
        assert child.poll() is None
        child.die()
        acknowledged += [line.strip() for line in child.stdout if line.endswith("\n")]
        if is_replaced:
            running.append(children.with_store(place, editor, next(names), lease=0.5))
    with worker.store.open("s") as session:
        edits = worker.model.get(session)
        assert len(edits) == len(set(edits)) == session.state["edits"]
    assert set(acknowledged) <= set(edits)


@in_memory
def test_an_interrupt_at_any_line_leaves_nothing_in_use_or_half_edited(make):
    worker = Worker(make())
    store, model = worker.store, worker.model
    worker.set([])

    @store.live(max_live=1)
    def browser(session, argument):
        yield

    packages = tuple(os.path.dirname(each.__file__) for each in (_live, _files))

    def interrupt(frame, event, argument):
        if not frame.f_code.co_filename.startswith(packages):
            return None
        # Python never interrupts between the body of a `with` statement and a lock's release.
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        if event == "line" and not line.endswith("lock:\n") and next(lines) == interrupt_at:
            raise KeyboardInterrupt
        return interrupt

    for interrupt_at in itertools.count():
        lines = itertools.count()
        sys.settrace(interrupt)
        try:
            with store.open("s") as session:
                browser(session, interrupt_at)
                session.state["edits"] = len(model.edit(session)) + 1
                model.edit(session).append(0)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        with store.open("other") as session:
            browser(session, None)  # With its one place in use, this would be refused.
        with store.open("s", timeout=0) as session:
            assert len(model.get(session)) == session.state.get("edits", 0)
        worker.get()  # So that the next writer has to check the value.
    assert interrupt_at > 200


@in_memory
def test_a_live_object_built_from_it_never_shows_an_edit_that_was_rolled_back(make):
    worker = Worker(make())
    store, model = worker.store, worker.model
    view = store.live(lambda session, value: {"of": value})
    worker.set(["kept"])
    with store.open("s") as session:
        view(session, model.get(session))
    with pytest.raises(KeyError), store.open("s") as session:
        model.edit(session).append("half")
        raise KeyError
    with store.open("s") as session:
        assert view(session, model.get(session)) == {"of": ["kept"]}


@in_memory
def test_a_block_that_cannot_load_it_commits_and_leaves_it_as_it_is(make):
    writer, store = Worker(make()), make()
    writer.set([1])
    files = local_files(store)
    broken = store.document("model", load=lambda path: 1 / 0, save=print)
    with store.open("s") as session:
        with pytest.raises(ZeroDivisionError):
            broken.edit(session)
        session.state["told"] = True
    assert (local_files(store), store.snapshot("s").state) == (files, {"told": True})
    assert Worker(make()).get() == [1]


@in_memory
@pytest.mark.parametrize("was_read", [False, True])
async def test_tasks_of_one_block_get_one_object_and_a_set_meanwhile_counts(make, was_read):
    Worker(make()).set([1])
    worker = Worker(make())
    model = worker.model.aio
    if was_read:
        worker.get()
    async with worker.store.open("s") as session:
        for value in await asyncio.gather(*(model.edit(session) for _ in range(3))):
            value.append(2)
    assert worker.get() == [1, 2, 2, 2]
    async with worker.store.open("s") as session:
        await asyncio.gather(model.get(session), model.set(session, ["new"]))
    assert worker.get() == Worker(make()).get() == ["new"]


@in_memory
def test_a_template_never_gets_a_sessions_edits(store):
    worker, template = Worker(store), ["blank"]
    worker.set(template)
    worker.append("later")
    for session_id, call in {"a": worker.model.edit, "b": worker.model.get}.items():
        with store.open(session_id) as session:
            worker.model.set(session, template)
            call(session).append(session_id)
    assert [worker.get(each)[1:] for each in "sab"] == [["later"], ["a"], ["b"]]
    assert template == ["blank"]


@in_memory
def test_what_was_set_is_saved_at_the_commit_and_comes_back_as_on_any_worker(store):
    worker, value = Worker(store), [(1, 2)]
    with store.open("s") as session:
        worker.model.set(session, value)
        value.append("in the block")
    value.append("too late")
    assert worker.get() == [[1, 2], "in the block"]


def save_two_files(value, path):
    path.write_text("[]")
    path.with_suffix(".index").touch()


def save_with_a_directory(value, path):
    path.write_text("[]")
    (path.parent / "textures").mkdir()


@in_memory
@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (save_two_files, "also wrote 'document.index'"),
        (save_with_a_directory, "also wrote 'textures'"),
        (lambda value, path: path.mkdir(), "wrote no file"),
        (lambda value, path: path.write_text("[1,"), "`load` raises JSONDecodeError"),
    ],
)
def test_a_save_that_could_not_be_loaded_is_refused(make, save, cause):
    worker = Worker(make())
    worker.set([1])
    model = worker.store.document("model", load=worker.load, save=save, suffix=".json")
    for new in (lambda session: [2], model.get):
        with pytest.raises(StateError, match=cause), worker.store.open("s") as session:
            model.set(session, new(session))
        assert (worker.get(), len(local_files(worker.store))) == ([1], 1)


@in_memory
def test_a_live_object_built_from_it_is_rebuilt_only_if_get_led_to_a_change(store):
    worker, builds = Worker(store), []
    view = store.live(lambda session, values: builds.append(list(values[0])))
    worker.set([1])
    for more in ([], [], [2], []):
        with store.open("s") as session:
            view(session, [worker.model.get(session)])
            worker.model.get(session).extend(more)
    assert builds == [[1], [1, 2]]


@on("memory", "sqlite")
async def test_a_cancellation_after_the_body_lets_the_commit_complete(make):
    worker = Worker(make())

    async def edit():
        async with worker.store.open("s") as session:
            session.state["n"] = 1
            await worker.model.aio.set(session, ["new"])
            asyncio.current_task().cancel()

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(edit())
    assert (worker.store.snapshot("s").state, worker.get()) == ({"n": 1}, ["new"])


@in_memory
def test_an_interrupt_while_a_local_file_is_removed_reaches_the_caller(make):
    worker = Worker(make())
    worker.set([])

    def interrupted(function):
        def call(*arguments, **options):
            function(*arguments, **options)
            patch.undo()
            raise KeyboardInterrupt

        return call

    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(KeyboardInterrupt),
        worker.store.open("s") as session,
    ):
        worker.model.set(session, ["new"])
        patch.setattr(os, "close", interrupted(os.close))
        patch.setattr(os, "rmdir", interrupted(os.rmdir))
    assert worker.get() == ["new"]  # The old value's file is removed after the commit.
