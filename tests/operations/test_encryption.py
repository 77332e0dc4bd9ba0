import asyncio
import sys
from zlib import crc32

import pytest
from support.contents import files_of, fill, snapshots
from support.dumps import raw_database
from support.load import Load
from support.processes import durable, every_backend, long, on
from support.spy import Spy

from sessionkit import SessionError, SessionStore, StateError, generate_key
from sessionkit._engine._head import head_of, pack_head
from sessionkit._store._session import transaction_of

pytestmark = pytest.mark.no_wine

OLD, NEW = generate_key(), generate_key()


def fill_with_a_result(store, session_id, word, **options):
    fill(store, session_id, word, **options)
    with store.open(session_id) as session:
        transaction_of(session).pending.parts["result3"] = f"{word}-result".encode()


def parts_of(place, key):
    names = ["state", "t0", "t1", "c0", *(f"p{number}" for number in range(10))]
    return dict(place.raw.get(place.shards()[0], key, names)[1])


@every_backend
def test_the_raw_database_shows_nothing_that_a_session_holds(stores, place, tmp_path):
    store = stores(encryption_keys=[NEW])
    fill_with_a_result(store, "readable-id", "hidden", large=True)
    store.create({"hidden-field": 1})
    store.record("b", "hidden-question", "hidden-answer")
    store.fork("readable-id")
    store.export(tmp_path / "all.zip")
    store.restore(tmp_path / "all.zip", overwrite=True)
    raw = raw_database(place)
    assert b"readable-id" in raw and b"hidden-" not in raw


@pytest.mark.parametrize("part", ["state", "t0", "c0", "p1"])
def test_data_that_was_altered_moved_or_replaced_is_refused(make, place, part):
    store = make(encryption_keys=[NEW])
    fill(store, "earlier", "tea")
    earlier = parts_of(place, "/earlier")[part]
    store.delete("earlier")
    for name in ("earlier", "other"):
        fill(store, name, "tea")
        store.record(name, "second", "turn")
    own = parts_of(place, "/earlier")
    forgeries = [
        own[part][:-1] + bytes([own[part][-1] ^ 1]),
        own[part][:10],
        parts_of(place, "/other")[part],
        earlier,
        own["t1"],
        b'{"version":0,"state":{}}',
    ]
    for forged in forgeries:
        place.alter("/earlier", {part: forged})
        with pytest.raises(StateError, match="left as it is"):
            store.fork("earlier")
        assert parts_of(place, "/earlier") == own | {part: forged}
    assert store.delete("earlier") and store.snapshot("other").turn_count == 2


def test_a_whole_record_cannot_be_given_to_another(make, place, tmp_path):
    store = make(encryption_keys=[NEW])
    fill(store, "a", "tea")
    store.record("b", "q", "a")
    record = next(each for each in place.records() if each.key == "/a")
    place.alter("/b", parts_of(place, "/a"), head=record.head)
    with pytest.raises(StateError), store.open("b"):
        pass
    store.delete("b")
    head = head_of(record)
    head.session_id = b"b"
    place.alter("/a", head=pack_head(head) + crc32(pack_head(head)).to_bytes(4, "little"))
    with pytest.raises(StateError, match="Nothing was exported"):
        store.export(tmp_path / "all.zip")
    store.delete("a")


def test_a_store_without_keys_can_only_list_and_remove(make, stores, clock, tmp_path):
    with_keys = make(encryption_keys=[NEW], ttl=60)
    fill(with_keys, "old", "tea")
    clock.advance(50)
    for owner in (None, "ann"):
        fill(with_keys, "a", "tea", owner)
    with_keys.export(tmp_path / "all.zip")
    store = stores(ttl=60)
    refused = [
        store.create,
        lambda: store.record("b", "q", "a"),
        lambda: store.open("b").__enter__(),
        lambda: store.snapshot("a"),
        lambda: store.history("a"),
        lambda: store.fork("a"),
        lambda: store.export(tmp_path / "other.zip"),
        lambda: store.restore(tmp_path / "all.zip", overwrite=True),
    ]
    for call in refused:
        with pytest.raises(StateError, match="encryption_keys"):
            call()
    with pytest.raises(SessionError, match="encryption_keys"):
        store.rekey()
    assert len(store.list_sessions()) == 3
    clock.advance(20)
    assert (store.prune(), store.delete("a"), store.for_owner("ann").erase()) == (1, True, 1)


@every_backend
def test_rekey_encrypts_what_was_plain_and_changes_nothing_else(make, stores, place, clock):
    plain = make()
    for name in "abc":
        fill_with_a_result(plain, name, "exposed", large=name == "b")
        clock.advance(1)
    files = files_of(plain, "b")
    before = snapshots(plain)
    clock.advance(1)
    with pytest.raises(StateError, match=r"3 could not be.*allow_plain"):
        stores(encryption_keys=[OLD]).rekey()

    store = stores(encryption_keys=[OLD], allow_plain=True)
    assert (store.for_owner("ann").rekey(), store.rekey(), store.rekey()) == (0, 3, 0)
    assert b"exposed-" not in raw_database(place)
    assert stores(encryption_keys=[NEW, OLD]).rekey() == 3
    with pytest.raises(StateError, match="a key that this store lacks"):
        store.snapshot("a")
    store = stores(encryption_keys=[NEW])
    assert (snapshots(store), files_of(store, "b")) == (before, files)


def test_rekey_loses_no_write_that_comes_between_its_own(make, place):
    fill(make(encryption_keys=[OLD]), "a", "tea")
    server, spy = make(encryption_keys=[NEW, OLD]), Spy(place.backend())

    def write_first(put, namespace, write):
        spy.behave()
        fill(server, "a", "coffee")
        return put(namespace, write)

    store = make(backend=spy, encryption_keys=[NEW, OLD])
    store.prune()
    spy.spoil = write_first
    assert store.rekey() == 1
    after = make(encryption_keys=[NEW])
    assert len(after.snapshot("a").state) == 2 and len(files_of(after, "a")[0]) == 3


def rekey_and_die(store):
    import itertools
    import os

    backend, writes = store._shared.engine.backend, itertools.count()
    put = backend.put
    backend.put = lambda name, write: os._exit(0) if next(writes) == 5 else put(name, write)
    store.rekey()
    raise AssertionError("It has finished.")


@durable
def test_a_killed_rekey_can_be_run_again(make, place, children):
    store = make(encryption_keys=[OLD], ttl=0)
    for number in range(20):
        fill(store, f"s{number}", "tea")
    before = snapshots(store)
    keys = [NEW, OLD]
    children.with_store(place, rekey_and_die, options=f"encryption_keys={keys}", ttl=0).finish()
    store = make(encryption_keys=keys, ttl=0)
    assert snapshots(store) == before
    assert 0 < store.rekey() < 20
    store = make(encryption_keys=[NEW], ttl=0)
    assert snapshots(store) == before and files_of(store, "s0")[1] == "tea-document"


def upload_and_die(store, action, archive):
    import os

    backend = store._shared.engine.backend
    put = backend.put

    def die_before_the_commit(name, write):
        return os._exit(0) if "state" in write.parts else put(name, write)

    backend.put = die_before_the_commit
    if action == "fork":
        store.fork("a")
    elif action == "restore":
        store.restore(archive, overwrite=True)
    with store.open("a") as session:
        session.state["uploaded"] = True
        session.blobs.put("upload", b"exposed-upload" * 100_000)


@pytest.mark.parametrize(
    ("action", "place"),
    [
        # Each action and each backend comes once in the quick run.
        (action, place) if number == other else long(action, place)
        for number, action in enumerate(["upload", "fork", "restore"])
        for other, place in enumerate(["sqlite", "redis", "postgres"])
    ],
    indirect=["place"],
)
def test_rekey_leaves_nothing_plain_of_a_killed_worker(make, place, children, tmp_path, action):
    plain, archive = make(ttl=0), str(tmp_path / "all.zip")
    fill(plain, "a", "exposed")
    plain.export(archive)
    children.with_store(place, upload_and_die, action, archive, ttl=0).finish()
    assert place.claims()
    assert make(ttl=0, encryption_keys=[NEW], allow_plain=True).rekey() == 1
    assert b"exposed-" not in raw_database(place)
    assert files_of(make(ttl=0, encryption_keys=[NEW]), "a")[1] == "exposed-document"


@on("memory")
def test_rekey_spoils_no_session_that_is_being_restored(make, place, tmp_path):
    spy = Spy(place.backend())
    store = make(backend=spy, encryption_keys=[OLD, NEW])
    fill(store, "a", "tea")
    store.export(tmp_path / "all.zip")
    before = files_of(store, "a")

    def rekey_before_the_last_write(put, namespace, write):
        if "state" in write.parts:
            spy.behave()
            assert make(encryption_keys=[NEW, OLD]).rekey() == 1
        return put(namespace, write)

    spy.spoil = rekey_before_the_last_write
    assert store.restore(tmp_path / "all.zip", overwrite=True) == 1
    assert files_of(store, "a") == before


@on("sqlite", "redis")
def test_rekey_covers_revisions_and_the_title(make, place):
    plain = make(undo_depth=3)
    for number in range(3):
        with plain.open("a") as session:
            transaction_of(session).pending.tool = f"exposed-tool{number}"
            session.title = "exposed-title"
            session.state["text"] = f"exposed-{number}"
            session.blobs.put("note", b"exposed-%d" % number)
    assert b"exposed-tool0" in raw_database(place)
    assert make(undo_depth=3, encryption_keys=[OLD], allow_plain=True).rekey() == 1
    assert b"exposed-" not in raw_database(place)
    assert make(undo_depth=3, encryption_keys=[NEW, OLD]).rekey() == 1
    with make(undo_depth=3, encryption_keys=[NEW]).open("a") as session:
        assert [each.tool for each in session.revisions()][1:3] == [
            "exposed-tool1",
            "exposed-tool0",
        ]
        session.undo(2)
        assert (session.state["text"], session.blobs.read("note")) == ("exposed-0", b"exposed-0")
        assert session.title == "exposed-title"


class Servers:
    """Two stores behind a balancer. Each is restarted in turn, and finishes its calls."""

    def __init__(self, build, keys):
        self._build = build
        self._stores = [build(keys), build(keys)]
        self._calls = 0

    async def roll_out(self, keys, load):
        for number in range(2):
            self._stores[number] = self._build(keys)
            await load.progress()
            await load.progress()

    def __getattr__(self, name):
        self._calls += 1
        return getattr(self._stores[self._calls % 2], name)

    async def __aenter__(self):
        pass

    async def __aexit__(self, *_):
        pass


@durable
async def test_a_change_of_keys_fails_no_call_of_two_servers(make, place):
    def build(keys):
        return make(encryption_keys=keys, max_turns_per_session=100_000)

    load = Load(place.backend(), callers=6, sessions=4)
    load.store.close()
    load.store = servers = Servers(build, [OLD])
    async with load:
        await servers.roll_out([OLD, NEW], load)
        await servers.roll_out([NEW, OLD], load)
        assert await asyncio.to_thread(build([NEW, OLD]).rekey) == 4
        await servers.roll_out([NEW], load)
    assert load.failures == []


@on("sqlite")
def test_data_does_not_open_in_another_namespace(make, place):
    fill(make(encryption_keys=[NEW]), "a", "tea")
    other = make(encryption_keys=[NEW], namespace="other")
    other.record("a", "q", "a")
    (record,), parts = place.records(), parts_of(place, "/a")
    place.namespace = "other"
    place.alter("/a", parts, head=record.head)
    with pytest.raises(StateError, match="another's"):
        other.snapshot("a")
    other.delete("a")


@pytest.mark.parametrize(
    ("keys", "error"),
    [(NEW, TypeError), ([], ValueError), (["hunter2"], ValueError), ([None], TypeError)],
    ids=["not a list", "empty", "not a key", "not text"],
)
def test_wrong_keys_are_refused_without_being_quoted(keys, error):
    with pytest.raises(error, match="encryption_keys") as caught:
        SessionStore(encryption_keys=keys)
    assert NEW not in str(caught.value) and "hunter2" not in str(caught.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography.hazmat.primitives.ciphers.aead", None)
    with pytest.raises(ImportError, match="`encryption` extra"):
        SessionStore(encryption_keys=[NEW])


@on("memory")
def test_a_store_with_keys_that_only_removes_leaves_a_namespace_plain(make):
    make().record("s", "q", "a")
    with_keys = make(encryption_keys=[NEW])
    with_keys.delete("missing")
    with_keys.prune()
    make().record("s", "q", "a")
    with_keys.create()
    with pytest.raises(StateError, match="is encrypted"):
        make().record("s", "q", "a")
