"""Stores that the real version 1.0.0 wrote, and that it may still be using."""

import ast
import asyncio
import json
import subprocess
import sys
import textwrap
import threading
from functools import partial
from inspect import getsource
from itertools import count

import pytest
from support import released
from support.places import SQLitePlace
from support.processes import long, on, python_path, sessionkit

from sessionkit import (
    BackendError,
    Reason,
    SessionNotFound,
    SessionStore,
    StateError,
    generate_key,
)
from sessionkit._engine import _migration, _old_view
from sessionkit._store._store import shared_by
from sessionkit.backends import Backend

NOW = 1_767_225_600  # Where the manual clock starts.

with_format_1 = on("sqlite", "redis")


@pytest.fixture(scope="session")
def old_source(tmp_path_factory):
    return released.extract(tmp_path_factory.mktemp("1.0.0")) or pytest.skip(released.MISSING)


@pytest.fixture
def old(old_source, place, children):
    """Run a function in a process of version 1.0.0, with a store as its first argument."""

    def start(function, *arguments, namespace=place.namespace, **bounds):
        backend = repr(place.url)
        if "redis:" in place.url:
            backend = f"RedisBackend({place.url!r}, cluster={place.cluster})"
        prelude = textwrap.dedent(f"""
            import sessionkit.backends._rules  # Only 1.0.0 has this.
            from sessionkit import *
            from sessionkit.backends import *
            from sessionkit.testing import ManualClock
            clock = ManualClock()
            config = SessionConfig(**{bounds!r})
            store = SessionStore(config, backend={backend}, namespace={namespace!r}, clock=clock)
        """)
        prelude += getsource(everything)
        return children.run(function, *arguments, prelude=prelude, env=python_path(old_source))

    return start


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(_migration, "_PAGE", 7)
    monkeypatch.setattr(_old_view, "_PAGE", 7)


def everything(store):
    """All that can be read, in a form that both versions print alike."""
    found = []
    for info in store.list_sessions(limit=10**6):
        view = store.for_owner(info.owner) if info.owner else store
        each = view.snapshot(info.session_id)
        found.append(
            [
                (info.owner, info.session_id, info.turn_count),
                (str(info.created_at), str(info.last_active), view.session_count()),
                (each.state, each.counters, each.alerts),
                [(turn.number, turn.question, turn.answer, str(turn.at)) for turn in each.turns],
                [(change.tool, change.summary, str(change.at)) for change in each.changes],
            ]
        )
    stats = store.stats()
    return found, (stats.sessions, stats.created, stats.expired, stats.evicted, stats.deleted)


def fill(store, sessions):
    import random

    choose = random.Random(1)
    names = ["é\0\ud83d", "#1", "x" * 300, "a/b {c}", *map(str, range(sessions))]
    keys = [(choose.choice([None, "ann", "bob\0ü"]), name) for name in names]
    for owner, name in keys + choose.sample(keys, len(keys) // 2):
        clock.advance(choose.choice([0, 0, 1, -1]))  # noqa: F821
        with (store.for_owner(owner) if owner else store).open(name) as session:
            session.state["secret"] = f"private {choose.random()}"
            session.count(calls=1, cost=0.1)
            session.alert("é")
            session.record_change("tool", choose.choice([None, "", "summary"]))
            for _ in range(choose.randrange(4)):
                session.record("private question", choose.choice(["", "😀\0"]))
    for name in ("deleted", "again"):
        store.record(name, "q", "a")
        store.delete(name)
    store.record("again", "q", "a")
    print(ascii(everything(store)))


def filled(old, sessions=30, **bounds):
    return ast.literal_eval(old(fill, sessions, **bounds).finish())


def marker(place):
    if isinstance(place, SQLitePlace):
        return place.sql("SELECT format FROM namespaces WHERE name = ?", b"default")[0][0]
    return int(place.client.hget(place.prefix + b"meta", "format"))


def dump(place):
    if isinstance(place, SQLitePlace):
        tables = place.sql("SELECT name FROM sqlite_master WHERE type = 'table'")
        return {name: place.sql(f"SELECT * FROM {name}") for (name,) in tables}
    return {key: place.client.dump(place.prefix + key) for key in sorted(place.keys())}


def leftovers(place):
    if isinstance(place, SQLitePlace):
        tables = ("sessions", "states", "turns", "changes", "endings", "owners")
        return [name for name in tables if place.sql(f"SELECT * FROM {name}")]
    new = (b"meta", b"records", b"parts", b"keys", b"order", b"times", b"counters", b"holders")
    return [key for key in sorted(place.keys()) if key.partition(b":")[0] not in new]


def migrate(store):
    assert store.prune() == 0


@on("sqlite", "redis", "cluster")
def test_everything_reads_the_same_before_and_after_the_first_write(old, place, stores):
    bounds = {"max_sessions": 25, "max_turns_per_session": 3}
    expected = filled(old, **bounds)
    before = dump(place)
    store = stores(**bounds)
    assert everything(store) == expected
    assert dump(place) == before

    migrate(store)
    assert (marker(place), leftovers(place)) == (2, [])
    assert everything(store) == everything(stores(**bounds)) == expected
    with pytest.raises(SessionNotFound) as caught, store.open("deleted", create=False):
        pass
    assert caught.value.reason == Reason.DELETED
    store.record("new", "q", "a")
    kept = ["new", *(session[0][1] for session in expected[0][:-1])]
    assert [each.session_id for each in store.list_sessions()] == kept


@on("cluster")
def test_a_namespace_may_be_spread_over_shards_as_it_is_migrated(old, place, make):
    sessions, totals = filled(old)
    store = make(backend=place.backend(shards=3))
    for _ in range(2):
        found = everything(store)
        assert (sorted(found[0], key=ascii), found[1]) == (sorted(sessions, key=ascii), totals)
        migrate(store)
    place.namespaces.clear()  # The place knows of one shard only.


@with_format_1
def test_the_commands_that_only_look_migrate_nothing(old, place, make):
    filled(old, 3, ttl=0)
    before = dump(place)
    target = ("--backend", place.url, "--namespace", place.namespace, "--json")
    outputs = [
        sessionkit(*command, *target) for command in (["list"], ["show", "again"], ["stats"])
    ]
    assert [code for code, _, _ in outputs] == [0, 0, 0]
    listed, shown, stats = (json.loads(output) for _, output, _ in outputs)
    assert (len(listed), len(shown["turns"]), stats["sessions"]) == (8, 1, 8)
    assert dump(place) == before
    migrate(make())


@with_format_1
def test_the_recorded_bounds_are_kept_for_a_store_without_a_config(old, place, clock):
    filled(old, 3, max_sessions=5000, ttl=0)
    clock.advance(10**7)
    for _ in range(2):
        with SessionStore(backend=place.url, namespace=place.namespace, clock=clock) as store:
            store.record("new", "q", "a")
            assert (store.config.max_sessions, store.session_count()) == (5000, 9)


@with_format_1
def test_the_characters_of_a_history_are_still_counted(old, make):
    def record(store):
        for number in range(5):
            store.record("s", f"{number}😀", "abc")

    old(record, max_turns_per_session=4).finish()
    store = make(max_history_chars=15)
    assert store.record("s", "5😀", "abc")[1] == 3
    assert [turn.number for turn in store.history("s")] == [3, 4, 5]


@with_format_1
def test_workspaces_stay_and_a_sweep_migrates_nothing(old, place, make):
    def upload(store):
        with store.open("s") as session:
            session.file("a.txt").write_text("kept")
            print(session.workspace)

    path = old(upload).finish().strip()
    store = make()
    shared_by(store).endings._sweep()
    assert marker(place) == 1
    migrate(store)
    with store.open("s") as session:
        assert (str(session.workspace), session.file("a.txt").read_text()) == (path, "kept")


@with_format_1
def test_only_a_session_that_holds_nothing_is_blank(old, make):
    def begin(store):
        with store.open("read", readonly=True):
            pass
        with store.open("written") as session:
            session.state["n"] = 1

    old(begin).finish()
    for name in ("read", "written"):
        with make().open(name) as session:
            assert (session.is_blank, session.is_new) == (name == "read", False)


def keep_writing(store):
    from itertools import count

    from sessionkit import BackendError

    try:
        for number in count():
            store.record(str(number % 20), str(number), "a")
            print(number)
    except BackendError as error:
        print(error)


@with_format_1
def test_a_running_old_worker_is_refused_and_loses_nothing(old, make):
    worker = old(keep_writing, max_turns_per_session=0)
    assert worker.hear() == "0"
    store = make(max_turns_per_session=0)
    for number in range(1, 100):
        assert worker.hear() == str(number)
        if number % 25 == 0:
            assert str(number) in [turn.question for turn in store.history(str(number % 20))]
    assert store.session_count() == 20
    migrate(store)
    *acknowledged, refusal = worker.stdout.read().splitlines()
    assert "format 2" in refusal
    stored = [int(turn.question) for name in range(20) for turn in store.history(str(name))]
    assert sorted(stored) == list(range(100 + len(acknowledged)))


@with_format_1
def test_reads_follow_what_an_old_worker_writes(old, make):
    def obey(store):
        import sys

        print("ready")
        for line in sys.stdin:
            exec(line)
            print(ascii(everything(store)))

    worker = old(obey)
    worker.hear()
    store = make()
    for line in (
        "store.record('a', 'q', 'a')",
        "store.record('a', 'q', 'a')",
        "store.for_owner('ann').record('b', 'q', 'a')",
        "store.record('a', 'q', 'a')",
        "store.delete('a')",
    ):
        worker.tell(line)
        expected = ast.literal_eval(worker.hear())
        assert everything(store) == expected
    migrate(store)
    assert everything(store) == expected


@with_format_1
def test_a_block_that_an_old_worker_has_open_fails_and_holds_nobody_up(old, make):
    def hold(store):
        from sessionkit import BackendError

        try:
            with store.open("s") as session:
                session.state["by"] = "old"
                print("holding")
                input()
        except BackendError as error:
            print(error)

    worker = old(hold)
    worker.hear()
    store = make()
    with store.open("s", timeout=0) as session:
        session.state["by"] = "new"
    worker.tell()
    assert "format 2" in worker.hear()
    assert store.snapshot("s").state == {"by": "new"}


@with_format_1
def test_an_old_worker_cannot_begin_a_namespace_that_is_in_format_2(old, place, make):
    old(record_once, namespace="other").finish()
    make().record("s", "q", "a")
    assert "format 2" in old(keep_writing).finish()


def record_once(store):
    print(store.record("s", "q", "a")[1])


@on("sqlite")
def test_old_servers_go_on_working_in_the_other_namespaces_of_a_file(old, place, make):
    def record_on_request(store):
        while True:
            print(store.record("s", "q", "a")[1])
            input()

    expected = filled(old)
    running = old(record_on_request, namespace="other")
    assert running.hear() == "1"
    store = make(encryption_keys=[generate_key()])  # Then the file is rebuilt too.
    migrate(store)
    running.tell()
    assert running.hear() == "2"
    assert old(record_once, namespace="other").finish() == "3\n"
    assert old(record_once, namespace="new").finish() == "1\n"
    assert everything(store) == expected
    assert len(make(namespace="other").history("s")) == 3


@with_format_1
def test_a_migration_goes_on_from_wherever_it_was_stopped(old, place, make):
    """Each store fails at a later call than the one before it."""
    expected = filled(old, 10)
    for allowed in range(1, 100):
        backend, calls = place.backend(), count()

        def failing(method, calls=calls, allowed=allowed):
            def call(*arguments):
                if next(calls) >= allowed:
                    raise BackendError("Stopped.")
                return method(*arguments)

            return call

        backend.put = failing(backend.put)
        backend._read_format_1 = failing(backend._read_format_1)
        backend.run_together = partial(Backend.run_together, backend)
        try:
            migrate(make(backend=backend))
            break
        except BackendError:
            assert everything(make()) == expected
    assert 10 < allowed < 99
    assert (everything(make()), leftovers(place)) == (expected, [])


def increment_or_die(store, die_after):
    import os
    from itertools import count

    from sessionkit._engine import _migration

    steps, advance = count(), _migration.Migration.advance

    def dying(self):
        if next(steps) == die_after:
            os._exit(9)
        return advance(self)

    _migration._PAGE, _migration.Migration.advance = 5, dying
    print("ready")
    input()
    with store.open("counter") as session:
        session.state["n"] = session.state.get("n", 0) + 1


@pytest.mark.long
@with_format_1
def test_workers_that_start_together_and_are_killed_migrate_once(old, place, make, children):
    sessions, totals = filled(old, 50)
    options = f"clock=lambda: {NOW}"
    workers = [
        children.with_store(place, increment_or_die, die_after, options=options)
        for die_after in (2, 3, None, None)
    ]
    for worker in workers:
        worker.hear()
    for worker in workers:
        worker.tell()
    survivors = [worker.wait() for worker in workers].count(0)
    store = make()
    assert survivors >= 2
    assert store.snapshot("counter").state == {"n": survivors}
    store.delete("counter")
    assert everything(store) == (sessions, (totals[0], totals[1] + 1, 0, 0, totals[4] + 1))
    assert leftovers(place) == []


@with_format_1
async def test_many_async_callers_share_a_migration_that_runs_off_the_loop(old, make, monkeypatch):
    sessions, _ = filled(old)
    threads, copy_of = [], _migration.copy_of

    def copying(*arguments):
        threads.append(threading.current_thread())
        return copy_of(*arguments)

    monkeypatch.setattr(_migration, "copy_of", copying)
    store = make()
    await asyncio.gather(*(store.aio.record("new", "q", "a") for _ in range(20)))
    assert len(threads) == len(sessions)
    assert threading.current_thread() not in threads
    assert len(await store.aio.history("new")) == 20


@with_format_1
def test_with_keys_what_is_migrated_is_encrypted(old, place, make):
    expected = filled(old)
    store = make(encryption_keys=[generate_key()])
    assert everything(store) == expected
    migrate(store)
    assert everything(store) == expected
    if isinstance(place, SQLitePlace):
        script = "import sys; print([b'private' in open(f, 'rb').read() for f in sys.argv[1:]])"
        files = [place.path, f"{place.path}-wal"]  # Closing them here would drop SQLite's locks.
        assert (
            subprocess.check_output([sys.executable, "-c", script, *files]) == b"[False, False]\n"
        )
    else:
        parts = (place.prefix + key for key in sorted(place.keys()) if key.startswith(b"parts:"))
        assert not any(b"private" in part for key in parts for part in place.client.hvals(key))
    with pytest.raises(StateError, match="encrypted"):
        make().snapshot("again")


SQLITE_DAMAGE = [
    "UPDATE states SET state = x'ff00' WHERE session = 1",
    "UPDATE turns SET answer = x'ff' WHERE session = 1",
    "DELETE FROM turns WHERE session = 1 AND number = 0",
    "UPDATE changes SET tool = x'ff' WHERE session = 1",
    "UPDATE sessions SET tallies = 'junk' WHERE id = 1",
]
REDIS_DAMAGE = [
    ("HSET", "session:0:bad", "state", b"\xff\0"),
    ("LSET", "turns:0:bad", 0, b"[2,\xff"),
    ("SET", "turns:0:bad", "junk"),
    ("LSET", "changes:0:bad", 0, "[1, 2, 3, 4]"),
    ("HSET", "tallies:0:bad", "c:calls", "junk"),
]


@with_format_1
@pytest.mark.parametrize("kind", [0, *map(long, range(1, 5))])
def test_a_damaged_session_stays_damaged_and_harms_no_other(old, place, make, kind):
    def write(store):
        for name in ("bad", "good"):
            with store.open(name) as session:
                session.state["n"] = 1
                session.count(calls=1)
                session.record_change("tool")
                session.record("q", "a")
                session.record("q", "a")

    old(write).finish()
    if isinstance(place, SQLitePlace):
        place.sql(SQLITE_DAMAGE[kind])
    else:
        command, key, *values = REDIS_DAMAGE[kind]
        place.client.execute_command(command, place.prefix + key.encode(), *values)
    store = make()
    for _ in range(2):
        with pytest.raises(StateError):
            store.snapshot("bad")
        assert len(store.snapshot("good").turns) == store.session_count() == 2
        migrate(store)
    assert store.delete("bad")
