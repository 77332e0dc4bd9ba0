"""Stores that the real releases 1.0.0 and 1.1.0 wrote, and that they may still be using."""

import ast
import asyncio
import json
import runpy
import textwrap
import threading
import uuid
from contextlib import suppress
from functools import cache, partial
from inspect import getsource
from itertools import count

import pytest
from support import released
from support.contents import LARGE
from support.dumps import raw_database
from support.places import Place, PostgresPlace, SQLitePlace
from support.processes import ROOT, long, python_path, sessionkit

from sessionkit import (
    BackendError,
    Reason,
    SessionNotFound,
    SessionStore,
    StateError,
    _migration,
    generate_key,
)
from sessionkit._engine._head import head_of
from sessionkit._errors import WrongKeys
from sessionkit.backends import Backend

NOW = 1_767_225_600  # Where the manual clock starts.
V1, V2 = "1.0.0", "1.1.0"
KEY, OTHER_KEY = generate_key(), generate_key()
LMDB = ROOT / "examples" / "lmdb_backend.py"


def written_by(*cases):
    """Each test starts an old release. On database servers, the samples do for `make test`."""
    cases = [case if case[1] == "sqlite" else long(*case) for case in cases]
    return pytest.mark.parametrize(("release", "place"), cases, indirect=["place"])


by_1 = written_by((V1, "sqlite"), (V1, "redis"))
by_2 = written_by((V2, "sqlite"))
by_both = written_by((V1, "sqlite"), (V2, "sqlite"))
everywhere = written_by(
    (V1, "sqlite"), (V1, "redis"), (V2, "sqlite"), (V2, "redis"), (V2, "postgres")
)


@pytest.fixture(scope="session")
def source_of(tmp_path_factory):
    extract = cache(lambda release: released.extract(tmp_path_factory.mktemp(release), release))
    return lambda release: extract(release) or pytest.skip(released.MISSING)


@pytest.fixture
def old(release, source_of, place, children, monkeypatch):
    """Run a function in a process of an old release, with a store as its first argument."""
    if isinstance(place, PostgresPlace):  # The old release must create its own tables.
        place.url += f"{'&' if '?' in place.url else '?'}schema=old_{uuid.uuid4().hex}"
        monkeypatch.setattr(PostgresPlace, "raw", Place.raw)

    def start(function, *arguments, release=release, backend=None, keys=None, **bounds):
        namespace = bounds.pop("namespace", place.namespace)
        if "redis:" in place.url and not backend:
            shards = f"shards={place.raw.shards}" if release == V2 else ""
            backend = f"RedisBackend({place.url!r}, cluster={place.cluster}, {shards})"
        options = f"encryption_keys={keys!r}" if keys else ""
        prelude = textwrap.dedent(f"""
            import runpy, sessionkit
            assert sessionkit.__file__.startswith({str(source_of(release))!r})
            from sessionkit import *
            from sessionkit.backends import *
            from sessionkit.testing import ManualClock
            clock = ManualClock()
            where = dict(backend={backend or repr(place.url)}, namespace={namespace!r})
            store = SessionStore(SessionConfig(**{bounds!r}), **where, clock=clock, {options})
        """)
        prelude += getsource(everything)
        path = python_path(source_of(release))
        return children.run(function, *arguments, prelude=prelude, env=path)

    return start


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(_migration, "_PAGE", 7)


def everything(store):
    """All that can be read without marking a session, in a form that all versions print alike."""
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


def filled(old, sessions=20, **options):
    return ast.literal_eval(old(fill, sessions, **options).finish())


def in_any_order(found):
    return sorted(found[0], key=ascii), found[1]


def dump(place):
    if isinstance(place, SQLitePlace):
        tables = place.sql("SELECT name FROM sqlite_master WHERE type = 'table'")
        return {name: place.sql(f"SELECT * FROM {name}") for (name,) in tables}
    return {key: place.client.dump(place.prefix + key) for key in sorted(place.keys())}


def leftovers(place):
    """What is left in SQLite's tables of format 1. On Redis, each test's place checks the keys."""
    tables = ("sessions", "states", "turns", "changes", "endings", "owners")
    if not isinstance(place, SQLitePlace) or place.sql("PRAGMA user_version") != [(1,)]:
        return []
    return [name for name in tables if place.sql(f"SELECT * FROM {name}")]


def sizes(store):
    listed = store.list_sessions(limit=10**6)
    assert store.usage().bytes == sum(each.size for each in listed)
    return {(each.owner, each.session_id): each.size for each in listed}


@written_by(
    *((V1, place) for place in ("sqlite", "redis", "cluster")),
    *((V2, place) for place in ("sqlite", "redis", "cluster", "postgres")),
)
def test_everything_comes_through_in_its_order(old, place, stores):
    bounds = {"max_sessions": 18, "max_turns_per_session": 3}
    expected = filled(old, **bounds)
    store = stores(**bounds)
    assert everything(store) == everything(stores(**bounds)) == expected
    assert leftovers(place) == []
    assert all(sizes(store).values())
    with pytest.raises(SessionNotFound) as caught, store.open("deleted", create=False):
        pass
    assert caught.value.reason == Reason.DELETED
    store.record("new", "q", "a")
    kept = ["new", *(session[0][1] for session in expected[0][:-1])]
    assert [each.session_id for each in store.list_sessions()] == kept


@written_by((V1, "cluster"))
def test_format_1_may_be_spread_over_shards_as_it_is_migrated(old, place, make):
    expected = filled(old)
    store = make(backend=place.backend(shards=3))
    assert in_any_order(everything(store)) == in_any_order(expected)
    place.namespaces.clear()  # The place knows of one shard only.


@written_by((V2, "shards"))
def test_shards_are_migrated_together_by_a_store_that_has_as_many(old, place, make):
    expected = filled(old)
    before = dump(place)
    with pytest.raises(BackendError, match="shards=4"):
        make(backend=place.backend(shards=2)).session_count()
    assert dump(place) == before
    assert in_any_order(everything(make())) == in_any_order(expected)


@by_2
@pytest.mark.long
def test_a_backend_of_ones_own_is_migrated_and_its_old_worker_changes_no_session(
    old, clock, tmp_path
):
    def fill_and_go_on(store):
        from sessionkit import SessionError

        for name in ("a", "b", "c"):
            store.record(name, "q", "a")
        print(ascii(everything(store)))
        block = store.open("c")
        block.__enter__().state["by"] = "old"
        print("holding")
        input()
        calls = [lambda: store.record("a", "q", "a"), store.open("b").__enter__]
        for call in [*calls, lambda: block.__exit__(None, None, None), store.close]:
            try:
                call()
            except SessionError:
                print("refused")

    pytest.importorskip("lmdb")
    path = str(tmp_path / "lmdb")
    worker = old(fill_and_go_on, backend=f"runpy.run_path({str(LMDB)!r})['LMDBBackend']({path!r})")
    expected = ast.literal_eval(worker.hear())
    worker.hear()
    backend = runpy.run_path(LMDB)["LMDBBackend"](path)
    with SessionStore(backend=backend, clock=clock) as store:
        assert everything(store) == expected
        worker.tell()
        assert worker.finish().split() == ["refused"] * 3
        assert everything(store) == expected
        place = Place()
        place.backend = lambda: backend
        place.check()
        place.remove()


@by_both
@pytest.mark.long
def test_the_commands_that_only_look_refuse_and_name_the_one_that_migrates(old, place):
    filled(old, 3, ttl=0)
    before = dump(place)
    target = ("--backend", place.url, "--namespace", place.namespace)
    code, _, errors = sessionkit("list", *target)
    assert code != 0 and "sessionkit migrate" in errors
    assert dump(place) == before
    assert sessionkit("migrate", *target)[0] == 0
    assert len(json.loads(sessionkit("list", "--json", *target)[1])) == 8


@by_both
@pytest.mark.long
def test_the_recorded_bounds_are_kept_for_a_store_without_a_config(old, place, clock):
    filled(old, 3, max_sessions=5000, ttl=0)
    clock.advance(10**7)
    for _ in range(2):
        with SessionStore(backend=place.url, namespace=place.namespace, clock=clock) as store:
            store.record("new", "q", "a")
            assert (store.config.max_sessions, store.session_count()) == (5000, 9)


@by_2
@pytest.mark.long
def test_sessions_expire_when_they_would_have(old, make, clock):
    def begin(store):
        store.record("old", "q", "a")
        clock.advance(80)
        with store.open("own") as session:
            session.ttl = 5
        store.record("old", "q", "a")
        store.open("held").__enter__()

    bounds = {"ttl": 90, "max_age": 100}
    old(begin, **bounds).finish()
    store = make(**bounds)
    for seconds, left in [(85, 3), (1, 2), (14, 2), (1, 1), (69, 1), (1, 0)]:
        clock.advance(seconds)
        store.prune()
        assert store.usage().sessions == left


@by_both
def test_the_characters_of_a_history_are_still_counted(old, make):
    def record(store):
        for number in range(300):
            store.record("s", f"{number % 10}😀", "abc")

    old(record, max_turns_per_session=290).finish()
    store = make(max_history_chars=15)
    assert sizes(store) == {(None, "s"): 290 * 8}
    assert store.record("s", "5😀", "abc")[1] == 3
    assert [turn.number for turn in store.history("s")] == [298, 299, 300]


@by_both
@pytest.mark.long
def test_workspaces_stay(old, make):
    def upload(store):
        with store.open("s") as session:
            session.file("a.txt").write_text("kept")
            print(session.workspace)

    path = old(upload).finish().strip()
    with make().open("s") as session:
        assert (str(session.workspace), session.file("a.txt").read_text()) == (path, "kept")


@by_both
@pytest.mark.long
def test_only_a_session_that_holds_nothing_is_blank_and_no_loss(old, place, make):
    def begin(store):
        with store.open("read", readonly=True):
            pass
        with store.open("written") as session:
            session.state["n"] = 1
        store.record("ended", "q", "a")
        store.delete("ended")

    old(begin).finish()
    store = make()
    assert store.ending("ended").at is None
    heads = {record.key: head_of(record) for record in place.records()}
    assert heads["/ended"].ending.had_content
    for name in ("read", "written"):
        with store.open(name, readonly=True) as session:
            assert session.is_blank == (name == "read") != heads[f"/{name}"].has_content


def leave_pieces(store):
    """Die with a blob that is replaced but still being read, and one that is not committed."""
    import os
    import threading

    def in_a_thread(work):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()

    def put(name, content):
        with store.open("s") as session:
            session.state["n"] = 1
            session.record("é😀", "answer")
            session.blobs.put(name, content)

    put("kept", bytes(range(256)) * 4200)
    put("replaced", b"1" * 1000)
    reading, writing = store.open("s", readonly=True), store.open("s")
    in_a_thread(lambda: reading.__enter__().blobs.read("replaced"))
    put("replaced", b"2" * 10)
    with store.open("s", readonly=True) as session:
        print(session.key)
    writing.__enter__().blobs.put("uncommitted", b"3" * 2_000_000)
    os._exit(0)


SIZE_WITH_PIECES = len('{"version":0,"state":{"n":1}}') + 3 * 12 + len(LARGE) + 10


@written_by((V2, "sqlite"), (V2, "redis"), (V2, "postgres"))
@pytest.mark.parametrize("keys", [None, [KEY]], ids=["plain", "encrypted"])
def test_blobs_are_measured_and_the_pieces_of_dead_claims_are_dropped(old, place, make, keys):
    def pieces():
        return len(place.raw.get(place.shards()[0], "/s", [f"p{n}" for n in range(30)])[1])

    key = old(leave_pieces, keys=keys).finish().strip()
    assert pieces() > 7
    store = make(encryption_keys=keys)
    assert sizes(store) == {(None, "s"): SIZE_WITH_PIECES}
    assert (pieces(), place.claims()) == (5, [])
    with store.open("s", timeout=0) as session:
        blobs = {name: session.blobs.read(name) for name in session.blobs.sizes()}
        assert (blobs, session.key) == ({"kept": LARGE, "replaced": b"2" * 10}, key)


@by_2
@pytest.mark.parametrize("keys", [None, [OTHER_KEY]], ids=["none", "others"])
def test_a_store_that_lacks_the_keys_refuses_and_changes_nothing(old, place, make, keys):
    expected = filled(old, 3, keys=[KEY])
    before = dump(place)
    with pytest.raises(WrongKeys, match="migrating it needs its keys"):
        make(encryption_keys=keys).session_count()
    assert dump(place) == before
    assert everything(make(encryption_keys=[OTHER_KEY, KEY])) == expected


@by_2
@pytest.mark.long
def test_expired_sessions_under_a_retired_key_refuse_nobody(old, make, clock):
    old(record_once, keys=[KEY], ttl=10).finish()
    clock.advance(11)
    assert make(encryption_keys=[OTHER_KEY], ttl=10).prune() == 1


@by_2
def test_a_session_under_a_missing_key_is_measured_and_kept(old, make):
    old(leave_pieces, keys=[OTHER_KEY]).finish()
    old(record_once, "t", keys=[KEY]).finish()
    store = make(encryption_keys=[KEY])
    assert sizes(store) == {(None, "s"): SIZE_WITH_PIECES, (None, "t"): 2}
    with pytest.raises(WrongKeys):
        store.history("s")
    with make(encryption_keys=[KEY, OTHER_KEY], max_turns_per_session=1).open("s") as session:
        assert (session.state, session.blobs.read("kept")) == ({"n": 1}, LARGE)
        session.record("q", "a")
    assert sizes(store)[None, "s"] == SIZE_WITH_PIECES - 3 * 12 + 2


@pytest.mark.posix
@by_1
def test_with_keys_format_1_is_encrypted_as_it_is_copied(old, place, make):
    expected = filled(old)
    assert b"private" in raw_database(place)
    assert everything(make(encryption_keys=[KEY])) == expected
    assert b"private" not in raw_database(place)
    with pytest.raises(WrongKeys):
        make().record("new", "q", "a")


@pytest.mark.long
@pytest.mark.posix
@by_1
def test_the_command_rekey_migrates_and_leaves_no_plain_copy(old, place, make, monkeypatch):
    expected = filled(old, 3, ttl=0)
    monkeypatch.setenv("SESSIONKIT_KEYS", KEY)
    assert sessionkit("rekey", "--backend", place.url, "--namespace", place.namespace)[0] == 0
    assert b"private" not in raw_database(place)
    assert everything(make(encryption_keys=[KEY])) == expected


def record_once(store, name="s"):
    print(store.record(name, "q", "a")[1])


def keep_writing(store):
    from itertools import count

    from sessionkit import BackendError

    try:
        for number in count():
            store.record(str(number % 50), str(number), "a")
            print(number)
    except BackendError as error:
        print(error)


@written_by(
    *((V1, place) for place in ("sqlite", "redis")),
    *((V2, place) for place in ("sqlite", "redis", "shards", "postgres")),
)
@pytest.mark.long
def test_a_running_old_worker_is_refused_and_loses_nothing(old, make):
    worker = old(keep_writing, max_turns_per_session=0)
    for number in range(30):
        assert worker.hear() == str(number)
    store = make(max_turns_per_session=0)
    assert store.session_count() >= 30
    *acknowledged, refusal = worker.stdout.read().splitlines()
    assert "format 3" in refusal
    stored = [int(turn.question) for name in range(50) for turn in store.history(str(name))]
    assert sorted(stored) == list(range(30 + len(acknowledged)))


@everywhere
def test_the_first_write_stops_an_old_workers_open_block_but_no_other_namespace(old, place, make):
    def hold(store):
        from sessionkit import BackendError

        try:
            with store.open("s") as session:
                session.state["by"] = "old"
                print("holding")
                input()
        except BackendError as error:
            print(error)

    def record_on_request(store):
        while True:
            print(store.record("s", "q", "a")[1])
            input()

    worker = old(hold)
    worker.hear()
    other = f"{place.namespace} too"
    neighbour = old(record_on_request, namespace=other)
    assert neighbour.hear() == "1"
    with pytest.raises(BackendError, match="Stopped"):
        make(backend=stopping(place, after=1)).session_count()
    worker.tell()
    assert "format 3" in worker.hear()

    # With keys, a SQLite file of format 1 is rebuilt too.
    with make(encryption_keys=[KEY], allow_plain=True).open("s", timeout=0) as session:
        assert session.state == {}
    neighbour.tell()
    assert neighbour.hear() == "2"
    assert old(record_once, namespace=f"{other} new").finish() == "1\n"
    assert len(make(namespace=other).history("s")) == 2


@everywhere
@pytest.mark.long
def test_an_old_worker_cannot_begin_a_namespace_that_is_in_format_3(old, place, make):
    old(record_once, namespace=f"{place.namespace} too").finish()
    make().record("s", "q", "a")
    assert "format 3" in old(keep_writing).finish()


def stopping(place, after):
    """A backend that fails once it has made this many changes."""
    backend, changes = place.backend(), count()

    def failing(method):
        def call(namespace, what, *more):
            is_change = what == "remove_some" or not isinstance(what, str)
            if is_change and next(changes) >= after:
                raise BackendError("Stopped.")
            return method(namespace, what, *more)

        return call

    for name in {"put", "_read_format_1"} & set(dir(backend)):
        setattr(backend, name, failing(getattr(backend, name)))
    backend.run_together = partial(Backend.run_together, backend)
    return backend


@everywhere
def test_a_migration_goes_on_from_wherever_it_was_stopped(old, place, make):
    """Each store fails at a later write than the one before it."""
    expected = filled(old)
    for allowed in range(1, 100):
        with suppress(BackendError), make(backend=stopping(place, after=allowed)) as store:
            store.session_count()
            break
        counted = place.raw.counters(place.shards()[0], ["bytes"])["bytes"]
        assert counted == sum(head_of(record).size for record in place.records())
    assert 5 < allowed < 99
    assert (everything(make()), leftovers(place)) == (expected, [])


@pytest.mark.long
@by_both
def test_a_migration_may_be_stopped_at_each_of_its_writes(old, place, clock, tmp_path):
    expected = filled(old, 6)
    for allowed in range(60):
        copy = SQLitePlace(tmp_path / f"{allowed}.db")
        place.sql("VACUUM INTO ?", str(copy.path))
        with suppress(BackendError), SessionStore(backend=stopping(copy, allowed)) as store:
            store.session_count()
            break
        with SessionStore(backend=copy.backend(), clock=clock) as store:
            assert (everything(store), leftovers(copy)) == (expected, [])
        copy.check()
        copy.remove()
    assert 15 < allowed < 59
    place.namespaces.clear()  # It is still in the old format.


def migrate_in_part(store, steps):
    import os
    from itertools import count

    from sessionkit._engine import _migration

    taken, advance = count(), _migration.Migration.advance
    _migration._PAGE = 7
    _migration.Migration.advance = lambda self: (
        os._exit(0) if next(taken) == steps else advance(self)
    )
    store.prune()


@by_1
@pytest.mark.parametrize(
    ("steps", "notes"),
    [long(1, {"copied"}), (3, {"copied", "has_format_1"}), long(8, {"has_format_1"})],
)
def test_a_namespace_that_1_1_left_half_migrated_comes_through(old, place, make, steps, notes):
    expected = filled(old)
    old(migrate_in_part, steps, release=V2, keys=[KEY]).finish()
    meta = json.loads(place.raw.get(place.shards()[0], "meta", ())[0].head)
    assert notes <= meta.keys() and ("copied" in meta) == ("copied" in notes)
    store = make(encryption_keys=[KEY])
    assert (everything(store), leftovers(place)) == (expected, [])
    assert all(sizes(store).values())


def increment_or_die(store, die_after):
    import os
    from itertools import count

    from sessionkit import _migration

    steps, step = count(), _migration._Migration.step
    _migration._PAGE = 5
    _migration._Migration.step = lambda self: (
        os._exit(9) if next(steps) == die_after else step(self)
    )
    print("ready")
    input()
    with store.open("counter") as session:
        session.state["n"] = session.state.get("n", 0) + 1


@pytest.mark.long
@everywhere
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
    codes = [worker.wait() for worker in workers]
    assert codes[2:] == [0, 0]
    store = make()
    assert store.snapshot("counter").state == {"n": codes.count(0)}
    store.delete("counter")
    assert everything(store) == (sessions, (totals[0], totals[1] + 1, 0, 0, totals[4] + 1))
    assert leftovers(place) == []


@by_both
async def test_tasks_and_threads_share_a_migration_that_runs_off_the_loop(old, make, monkeypatch):
    sessions, _ = filled(old)
    threads, step = set(), _migration._Migration.step

    def stepping(self):
        threads.add(threading.current_thread())
        return step(self)

    monkeypatch.setattr(_migration._Migration, "step", stepping)
    store = make()
    counts = await asyncio.gather(
        *(store.aio.session_count() for _ in range(10)),
        *(asyncio.to_thread(each.session_count) for each in (store, store, make(), make())),
    )
    assert set(counts) == {len(sessions)}
    assert threads and threading.current_thread() not in threads


@by_2
@pytest.mark.parametrize("damage", ["head", *map(long, ["state", "t0", "p2", "no state"])])
def test_damage_in_format_2_stays_with_its_session(old, place, make, damage):
    def write(store):
        for name in ("bad", "good"):
            with store.open(name) as session:
                session.state["n"] = 1
                session.record("q", "a")
                session.blobs.put("blob", b"content")

    old(write).finish()
    place.has_damage = True
    bad = "(SELECT id FROM records WHERE key = '/bad')"
    if damage == "head":
        place.sql(f"UPDATE records SET head = substr(head, 2) WHERE id = {bad}")
    elif damage == "no state":
        place.sql(f"DELETE FROM parts WHERE record = {bad} AND name = 'state'")
    else:
        place.sql(f"UPDATE parts SET content = 'junk' WHERE record = {bad} AND name = ?", damage)
    store = make()
    assert list(sizes(store)) == [(None, "good"), (None, "bad")]
    with pytest.raises(StateError), store.open("bad") as session:
        store.history("bad"), session.blobs.read("blob")
    assert store.delete("bad")
    assert list(sizes(store)) == [(None, "good")]


@by_2
@pytest.mark.long
def test_damaged_settings_are_refused_and_left(old, place, make):
    old(record_once).finish()
    place.sql("UPDATE records SET head = '{\"shards\": 1}' WHERE key = 'meta'")
    before = dump(place)
    with pytest.raises(BackendError, match="are damaged"):
        make().session_count()
    assert dump(place) == before
    place.namespaces.clear()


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


@by_1
@pytest.mark.parametrize("kind", [0, *map(long, range(1, 5))])
def test_damage_in_format_1_stays_with_its_session(old, place, make, kind):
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
    with pytest.raises(StateError):
        store.snapshot("bad")
    assert len(store.snapshot("good").turns) == store.session_count() == 2
    assert store.delete("bad")
