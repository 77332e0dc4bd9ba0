import asyncio
import json
import os
import re
import shutil
import stat
import subprocess
import sys
import threading
import tracemalloc
import zipfile
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import pytest
from support.contents import add_workspace, files_of, fill, snapshots
from support.files import stored_pieces
from support.processes import durable, every_backend, long, on
from support.spy import Spy

from sessionkit import (
    BackendError,
    LimitExceeded,
    Quota,
    SessionError,
    SessionStore,
    StateError,
    generate_key,
)
from sessionkit._engine._drivers import BLOCKING, run
from sessionkit._store._operations import _archive
from sessionkit._store._operations._restore import restore
from sessionkit.testing import ManualClock

ODD = "新\0\ud800\udc00 \udfff/../x"
everywhere = on("memory", "sqlite", "redis", "cluster", "shards", "postgres")


def populate(store, clock):
    for number in range(103):  # The first turns are dropped.
        store.record("long", str(number), "")
    for step in (
        lambda: fill(store, "z", "tea", "ann", large=True),
        lambda: add_workspace(store, "z", "tea", "ann"),
        lambda: store.for_owner(ODD).record(ODD, ODD, "\udfff"),
        lambda: store.create({"big": 2**70, "lone": "\ud800"}, ttl=0, title=ODD),
        lambda: store.for_owner("bob").create(ttl=timedelta(days=9, microseconds=1)),
        lambda: add_workspace(store, "a", "coffee"),
    ):
        clock.advance(1.000001)
        step()


def everything(store):
    listed = snapshots(store)
    return listed, [files_of(store, each.session_id, each.owner) for each in listed[::-1]]


@pytest.fixture
def source(clock):
    with SessionStore(clock=clock) as store:
        populate(store, clock)
        yield store


@pytest.fixture
def archive(source, tmp_path):
    assert source.export(tmp_path / "source.zip") == 6
    return tmp_path / "source.zip"


@pytest.fixture(scope="module")
def first_sample(tmp_path_factory):
    folder, clock = tmp_path_factory.mktemp("sound"), ManualClock()
    with SessionStore(clock=clock, workspace_root=folder) as store:
        populate(store, clock)
        store.export(folder / "source.zip")
    return folder / "source.zip"


@pytest.fixture
def sample(first_sample, tmp_path):
    """Like `archive`, but only copied, for the tests that do not compare it with its source."""
    return Path(shutil.copy(first_sample, tmp_path))


@everywhere
@pytest.mark.parametrize("keys", [None, pytest.param([generate_key()], marks=pytest.mark.no_wine)])
def test_a_store_that_went_through_each_backend_is_equal(
    stores, source, archive, clock, tmp_path, keys
):
    store = stores(encryption_keys=keys)
    clock.advance(5)
    assert store.restore(archive) == 6
    assert store.export(str(tmp_path / "again.zip")) == 6
    assert snapshots(store) == snapshots(source)
    if os.name == "posix":
        assert stat.S_IMODE((tmp_path / "again.zip").stat().st_mode) == 0o600
    with SessionStore(clock=clock) as last:
        assert last.restore(tmp_path / "again.zip") == 6
        assert everything(last) == everything(store) == everything(source)


def test_the_order_is_kept_when_the_clock_cannot_tell_it(make, clock, tmp_path):
    store = make()
    for name in "qwertyuiopasdfghjklz":
        store.record(name, "q", "a")
        clock.advance(-1 if name in "tip" else 0)
    store.export(tmp_path / "all.zip")
    other = make(namespace=f"{store._shared.engine.namespace.name}2")
    other.restore(tmp_path / "all.zip")
    assert other.list_sessions() == store.list_sessions()


def test_an_owners_view_exports_and_restores_only_their_own(store, source, archive, tmp_path):
    for view in (store.for_owner("ann"), store.for_owner(None)):
        with pytest.raises(SessionError, match="another owner"):
            view.restore(archive)
    assert source.for_owner(None).export(tmp_path / "nobody.zip") == 3
    assert source.for_owner("ann").export(tmp_path / "ann.zip") == 1
    assert store.for_owner("ann").restore(tmp_path / "ann.zip") == 1
    assert snapshots(store) == snapshots(source.for_owner("ann"))


@pytest.mark.no_wine
def test_sessions_that_exist_are_kept_unless_overwritten(stores, source, archive, clock):
    ended = []
    store = stores(on_end=ended.append, encryption_keys=[generate_key()])
    clock.advance(5)
    for owner, name in (("ann", "z"), (None, "a"), (None, "long")):
        fill(store, name, "mine", owner)
        store.for_owner(owner).record(name, "one more", "turn")
        with store.for_owner(owner).open(name) as session:
            (mine := session.file("mine.txt")).touch()
    before = snapshots(store)
    assert (store.restore(archive), store.restore(archive)) == (3, 0)
    assert snapshots(store)[:3] == before  # They were used last, so they still come first.

    assert store.restore(archive, overwrite=True) == 6
    assert everything(store) == everything(source)
    assert (ended, mine.exists(), store.stats().created) == ([], False, 6)


@every_backend
def test_a_deleted_session_returns_to_its_place_in_the_order(store, source, archive):
    store.restore(archive)
    store.for_owner("ann").delete("z")
    assert store.restore(archive) == 1
    assert snapshots(store) == snapshots(source)


def test_a_restore_that_is_run_again_sorts_in_what_the_first_one_stored(make, clock, tmp_path):
    store, old = make(), SessionStore(clock=clock)
    for owner, name in ((old, "oldest"), (store, "own"), (old, "newest")):
        clock.advance(1)
        owner.record(name, "q", "a")
    old.export(tmp_path / "all.zip")

    def stop_after_one(done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(restore(store._shared, None, tmp_path / "all.zip", False, stop_after_one, BLOCKING))
    assert store.restore(tmp_path / "all.zip") == 1
    assert [each.session_id for each in store.list_sessions()] == ["newest", "own", "oldest"]


def test_expired_sessions_are_left_out_or_replaced(stores, archive, clock, caplog):
    store = stores(ttl=10)
    with store.open("a") as session:
        session.ttl = 1
    clock.advance(6.5)
    assert store.restore(archive) == 4
    assert "2 of the archive's sessions have expired" in caplog.text
    assert files_of(store, "a")[2]["in/é ü.csv"] == (b"coffee-file", False)


def test_each_write_of_an_overwrite_may_fail_and_the_old_session_stays(
    make, place, archive, source, clock
):
    spy = Spy(place.backend())
    store = make(backend=spy)
    fill(store, "z", "mine", "ann")
    add_workspace(store, "z", "mine", "ann")
    before = files_of(store, "z", "ann")
    source.for_owner("ann").export(archive)
    for survivors in range(20):
        left = iter(range(survivors))
        clock.advance(1)
        listed = store.list_sessions()

        def fail_late(put, namespace, write, left=left):
            if write.parts and next(left, None) is None:
                raise BackendError("no room")
            store.prune()  # A sweep must leave the coming workspace alone.
            return put(namespace, write)

        spy.spoil = lambda put, name, write: (fail_late if write.parts else call)(put, name, write)
        try:
            store.restore(archive, overwrite=True)
            break
        except BackendError:
            spy.behave()
            assert store.list_sessions() == listed
            assert files_of(store, "z", "ann") == before
    spy.behave()
    assert survivors > 4 and files_of(store, "z", "ann") == files_of(source, "z", "ann")


def call(put, namespace, write):
    return put(namespace, write)


def restore_and_die(store, path):
    import os

    backend = store._shared.engine.backend
    put = backend.put

    def die_before_the_last_write(name, write):
        has_blobs = any(part.startswith("p") for part in write.parts)
        return os._exit(0) if "state" in write.parts and has_blobs else put(name, write)

    backend.put = die_before_the_last_write
    store.restore(path, overwrite=True)


@durable
@pytest.mark.parametrize("exists", [long(False), True])
def test_a_killed_restore_can_be_run_again(make, place, source, archive, children, exists):
    store = make(ttl=0)
    if exists:
        fill(store, "z", "mine", "ann")
    before = snapshots(store.for_owner("ann"))
    children.with_store(place, restore_and_die, str(archive), ttl=0, lease=0.2).finish()
    assert snapshots(store.for_owner("ann")) == before and store.contains("long")
    assert store.restore(archive, overwrite=True) == 6
    assert everything(store) == everything(source)


def test_a_session_that_ends_during_the_export_spoils_nothing(make, place, tmp_path, monkeypatch):
    store = make()
    for name in "ab":
        fill(store, name, "tea")
    add_file = _archive.ArchiveWriter.add_file

    def delete_meanwhile(*arguments):
        location = add_file(*arguments)
        store.delete("a")
        return location

    monkeypatch.setattr(_archive.ArchiveWriter, "add_file", delete_meanwhile)
    assert store.export(tmp_path / "all.zip") == 1
    assert store.restore(tmp_path / "all.zip", overwrite=True) == 1


@on("sqlite")
def test_a_failed_export_keeps_the_earlier_file(make, place, tmp_path):
    store, path = make(), tmp_path / "out" / "all.zip"
    store.record("broken", "q", "a")
    with pytest.raises(FileNotFoundError, match="no directory"):
        store.export(path)
    path.parent.mkdir()
    for wrong in (path.parent, place.path):
        with pytest.raises(ValueError, match="must not replace"):
            store.export(wrong)
    path.write_text("earlier")
    place.set_state("broken", b"{")
    with pytest.raises(StateError, match="because of 'broken'"):
        store.export(path)
    assert [each.read_text() for each in path.parent.iterdir()] == ["earlier"]


@pytest.mark.no_wine
def test_links_in_a_workspace_are_not_followed(source, tmp_path, caplog):
    (tmp_path / "private").mkdir()
    (tmp_path / "private" / "key").write_text("secret")
    with source.open("a") as session:
        session.file("folder").symlink_to(tmp_path / "private")
        session.file("file").symlink_to(tmp_path / "private" / "key")
    source.export(tmp_path / "all.zip")
    assert b"secret" not in b"".join(unpacked(tmp_path / "all.zip").values())
    assert "leaves out 2 links" in caplog.text


def test_an_export_into_a_workspace_does_not_copy_itself(tmp_path):
    with SessionStore(workspace_root=tmp_path) as store, store.open("a") as session:
        session.file("notes.txt").write_text("tea")
        path = session.file("my-data.zip")
        assert store.export(path) == 1
        assert sorted(unpacked(path)) == ["archive.json", "files/1/1-notes.txt", "sessions.jsonl"]


@pytest.mark.parametrize("has_file", [True, False])
def test_a_path_in_a_restored_state_leads_to_the_copys_own_workspace(tmp_path, has_file):
    roots = [tmp_path / name for name in ("öld", "new")]
    with SessionStore(workspace_root=roots[0]) as old, SessionStore(workspace_root=roots[1]) as new:
        with old.open("a") as session:
            original = session.file("notes.txt")
            session.state.update(path=original, text=f"Saved as {original}.")
            if has_file:
                original.write_text("tea")
        old.export(tmp_path / "all.zip")
        for store in (new, old):
            assert store.restore(tmp_path / "all.zip", overwrite=True) == 1
            with store.open("a") as session:
                own = session.file("notes.txt")
                assert session.state == {"path": own, "text": f"Saved as {own}."}
                assert (own != original, own.exists()) == (True, has_file)


def test_an_archive_that_does_not_say_where_a_workspace_was_has_its_paths_moved_too(tmp_path):
    archive = tmp_path / "all.zip"
    with SessionStore(workspace_root=tmp_path / "öld") as old, SessionStore() as new:
        with old.open("a") as other, old.open("b") as session:
            others = other.file("notes.txt")
            session.state.update(others=others, own=session.file("notes.txt"))
        old.export(archive)
        with edited(archive) as entries:
            lines = entries["sessions.jsonl"]
            entries["sessions.jsonl"] = lines.replace(b'"workspace_path"', b'"unknown"')
        assert new.restore(archive) == 2
        with new.open("b") as session:
            assert session.state == {"others": others, "own": session.file("notes.txt")}


def test_files_beyond_the_limit_of_entries_share_one(source, clock, tmp_path, monkeypatch):
    monkeypatch.setattr(_archive, "_MOST_ENTRIES", 2)
    source.export(tmp_path / "all.zip")
    assert len(unpacked(tmp_path / "all.zip")) == 5
    with SessionStore(clock=clock) as store:
        store.restore(tmp_path / "all.zip")
        assert everything(store) == everything(source)


@pytest.mark.long
@on("sqlite")
def test_memory_does_not_grow_with_the_size_of_the_store(make, tmp_path):
    store = make()
    for number in range(200):
        store.record(str(number), "q", "a" * 100_000)
    with store.open("0") as session:
        session.blobs.put("large", bytes(20_000_000))
    tracemalloc.start()
    try:
        assert store.export(tmp_path / "all.zip") == 200
        assert store.restore(tmp_path / "all.zip", overwrite=True) == 200
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@on("memory")
async def test_the_loop_runs_during_a_restore_and_can_cancel_it(make, place, archive):
    spy, reached, go_on = Spy(place.backend()), threading.Event(), threading.Event()

    def stop_at_the_first_session(put, namespace, write):
        if write.parts:
            reached.set()
            assert go_on.wait(10)
        return put(namespace, write)

    spy.spoil = stop_at_the_first_session
    store = make(backend=spy)
    restoring = asyncio.create_task(store.aio.restore(archive))
    await asyncio.to_thread(reached.wait)
    restoring.cancel()
    await asyncio.sleep(0)
    go_on.set()
    with pytest.raises(asyncio.CancelledError):
        await restoring
    assert store.session_count() == 1


def unpacked(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@contextmanager
def edited(path, compression=zipfile.ZIP_DEFLATED):
    entries = unpacked(path)
    yield entries
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("separator", ["/", "\\"])
def test_an_archive_that_was_unpacked_and_zipped_again_restores(source, archive, clock, separator):
    with edited(archive, zipfile.ZIP_STORED) as entries:
        for name in ("archive.json", "sessions.jsonl"):
            entries[name] = b"\xef\xbb\xbf" + entries[name].replace(b"\n", b"\r\n") + b"\r\n"
        litter = ["", "files/", "files/2/.DS_Store", "._archive.json", "notes of mine.txt"]
        moved = {f"My export/{name}": entries.get(name, b"") for name in [*entries, *litter]}
        moved["__MACOSX/My export/._sessions.jsonl"] = b"\0\5"
        entries.clear()
        entries |= {name.replace("/", separator): moved[name] for name in sorted(moved)[::-1]}
    with SessionStore(clock=clock) as store:
        assert store.restore(archive) == 6
        assert everything(store) == everything(source)


def with_entry(name, content=b"x", mode=stat.S_IFREG):
    def spoil(path):
        entry = zipfile.ZipInfo(name)
        entry.external_attr = mode << 16
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(entry, content)

    return spoil


def with_content(ending, change):
    def spoil(path):
        with edited(path) as entries:
            name = max(name for name in entries if name.endswith(ending))
            if (content := change(entries.pop(name))) is not None:
                entries[name] = content

    return spoil


def with_last_session(**fields):
    def change(content):
        *others, last = content.splitlines(keepends=True)
        return b"".join(others) + json.dumps(json.loads(last) | fields).encode()

    return with_content(".jsonl", change)


def with_a_flipped_bit(path):
    with edited(path, zipfile.ZIP_STORED):
        pass
    path.write_bytes(path.read_bytes().replace(b"coffee-file", b"coffee-gile"))


def with_a_file_named(name):
    return with_content(".jsonl", lambda text: text.replace(b'"run.sh"', json.dumps(name).encode()))


BAD_ARCHIVES = {
    "cannot be unpacked": lambda path: path.write_bytes(path.read_bytes()[:-30]),
    "not a zip file": lambda path: path.write_text("{}"),
    "CRC": with_a_flipped_bit,
    "'../up' leads outside": with_entry("../up"),
    "'/tmp/x' leads outside": with_entry("/tmp/x"),
    "'C:x' leads outside": with_entry("C:x"),
    "is a link": with_entry("files/link", b"..", stat.S_IFLNK),
    "twice": with_entry("./sessions.jsonl"),
    "belongs to no session": with_entry("files/6/added.txt"),
    "has 2": with_entry("copy/archive.json"),
    "has 0": with_content("archive.json", lambda _: None),
    "not sessionkit's": with_content("archive.json", lambda _: b"[]"),
    "Upgrade": with_content(".json", lambda text: text.replace(b'"version": 1', b'"version": 2')),
    "'sessions.jsonl' is missing": with_content(".jsonl", lambda _: None),
    "csv' is missing": with_content(".csv", lambda _: None),
    "not the size": with_content(".csv", lambda _: bytes(10**6)),
    "has 5 sessions": with_content(".jsonl", lambda text: text.partition(b"\n")[2]),
    "line 6 of sessions.jsonl is damaged": with_content(".jsonl", lambda text: text[:-9]),
    "empty lines": with_content(".jsonl", lambda text: b"\n" * 10**7 + text),
    "while decoding a JSON array": with_content(".jsonl", lambda text: b"[" * 10**6),
    "repeats": with_last_session(session_id="long"),
    "must be text of 1 to": with_last_session(session_id=""),
    "timezone": with_last_session(created_at="2026-01-01T00:00:00"),
    "out of range": with_last_session(last_active="9999-01-01T00:00:00Z"),
    ">= 0.0 - at `$.ttl`": with_last_session(ttl=-1),
    "got `str` - at `$.turns`": with_last_session(turns="none"),
    "at `$.counters": with_last_session(counters={"calls": "many"}),
    "Out of range float": with_last_session(counters={"calls": float("nan")}),
    "field `version`": with_last_session(state={"items": []}),
    "has a line break": with_last_session(title="two\nlines"),
    "at `$.sessions`": with_content(".json", lambda text: text.replace(b'ns": 6', b'ns": 6.5')),
    "'../x' is not a name inside": with_a_file_named("../x"),
    "'/tmp/x' is not a name inside": with_a_file_named("/tmp/x"),
    "workspace has a name twice": with_a_file_named("in"),
    "at `$.workspace_path`": with_last_session(workspace_path="a"),
    "0001-01-01 00:00:00+05:00 is out of range": with_last_session(
        turns=[{"question": "q", "answer": "a", "at": "0001-01-01T00:00:00+05:00"}]
    ),
    "Expected `object`, got `array`": with_content(".jsonl", lambda text: b"[]\n" + text),
    "'..' is not a name inside": with_last_session(directories=[".."]),
}


@on("sqlite")
@pytest.mark.parametrize("complaint", BAD_ARCHIVES)
def test_a_bad_archive_is_refused_before_anything_is_written(make, place, sample, complaint):
    BAD_ARCHIVES[complaint](sample)
    spy = Spy(place.backend())
    with pytest.raises(SessionError, match="nothing was changed") as caught:
        make(backend=spy).restore(sample)
    assert complaint in str(caught.value)
    assert "put" not in spy.calls and not list(sample.parent.rglob("*.csv"))


@pytest.mark.posix
@on("memory")
def test_a_file_name_that_the_locale_lacks_is_not_called_damage(make, sample):
    with_a_file_named("\ud800.csv")(sample)
    with pytest.raises(SessionError, match="Restore it in a UTF-8 locale"):
        make().restore(sample)


@pytest.mark.windows
@on("memory")
@pytest.mark.parametrize("name", ["NUL", "12:30.log", "why?/a.csv"])
def test_a_file_name_that_windows_reserves_is_refused(make, sample, name):
    with_a_file_named(name)(sample)
    with pytest.raises(SessionError, match="Windows cannot have a file named"):
        make().restore(sample)


@pytest.mark.parametrize(
    ("bound", "fitting"),
    [
        ("max_sessions", 8),
        ("max_sessions_per_owner", 3),
        ("max_turns_per_session", 100),
        ("max_history_chars", 196),
        ("max_changes", 2),
        ("max_blob_bytes", 1_075_220),
        ("max_state_bytes", 47),
    ],
)
@on("memory", long("postgres"))
def test_an_archive_beyond_the_bounds_is_refused(make, sample, bound, fitting):
    store = make(**{bound: fitting - 1})
    for name in "12":
        store.for_owner("ann").record(name, "q", "a")
    with pytest.raises(LimitExceeded, match=bound):
        store.restore(sample)
    assert store.session_count() == 2
    assert make(**{bound: fitting}).restore(sample) == 6


@durable
def test_an_archive_beyond_the_free_disk_space_is_refused(make, place, sample, monkeypatch):
    nearly_full = shutil.disk_usage(sample)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: nearly_full)
    with pytest.raises(LimitExceeded, match="10 are free"):
        make().restore(sample)
    assert place.records() == []


@on("memory")
def test_replacing_a_session_drops_only_the_pieces_that_it_still_has(make, place, tmp_path):
    backend = Spy(place.backend())
    store, dropped = make(backend=backend), []
    for number in range(50):
        with store.open("s") as session:
            session.blobs.put("note", b"%d" % number)
    store.export(tmp_path / "all.zip")

    def note_drops(put, namespace, write):
        dropped.extend(name for name in write.drop if name.startswith("p"))
        return put(namespace, write)

    backend.spoil = note_drops
    store.restore(tmp_path / "all.zip", overwrite=True)
    assert sorted(dropped) == ["p100", "p99"]
    assert stored_pieces(place) == 2


@on("memory", "sqlite")
@pytest.mark.parametrize("has_blobs", [False, True])
def test_a_session_that_is_replaced_during_the_export_is_in_it_whole(
    make, tmp_path, monkeypatch, clock, has_blobs
):
    def start(word):
        store.delete("a")
        if has_blobs:
            fill(store, "a", word)
        add_workspace(store, "a", word)

    store = make()
    start("tea")
    store.export(tmp_path / "tea.zip")
    expected = files_of(store, "a")
    start("coffee")
    add_file = _archive.ArchiveWriter.add_file

    def replace_meanwhile(*arguments):
        monkeypatch.setattr(_archive.ArchiveWriter, "add_file", add_file)
        file = add_file(*arguments)
        assert store.restore(tmp_path / "tea.zip", overwrite=True) == 1
        return file

    monkeypatch.setattr(_archive.ArchiveWriter, "add_file", replace_meanwhile)
    assert store.export(tmp_path / "all.zip") == 1
    with SessionStore(clock=clock) as other:
        assert other.restore(tmp_path / "all.zip") == 1
        assert files_of(other, "a") == expected


@on("memory", "redis")
def test_an_archive_has_only_the_current_revision_and_replaces_all(make, place, tmp_path):
    store = make(undo_depth=5)
    for word in ("tea", "jam", "coffee"):
        with store.open("a") as session:
            session.state["drink"] = word
            session.blobs.put("note", word.encode())
    store.export(tmp_path / "all.zip")
    assert b"jam" not in b"".join(unpacked(tmp_path / "all.zip").values())
    store.restore(tmp_path / "all.zip", overwrite=True)
    with store.open("a", readonly=True) as session:
        assert (len(session.revisions()), session.blobs.read("note")) == (1, b"coffee")
    assert stored_pieces(place) == 2


@on("memory")
@pytest.mark.parametrize("bound", ["max_sessions", "max_bytes", "max_total_bytes"])
def test_an_archive_beyond_a_quota_is_refused_whole(make, source, archive, bound):
    def allowing(amount):
        if bound == "max_total_bytes":
            return make(max_total_bytes=amount)
        return make(quota=lambda owner: Quota(**{bound: amount}), max_sessions_per_owner=1)

    make().for_owner("ann").record("own", "q", "a")
    fitting = {
        "max_sessions": 2,
        "max_bytes": source.for_owner("ann").usage().bytes + 2,
        "max_total_bytes": source.usage().bytes + 2,
    }[bound]
    with pytest.raises(LimitExceeded, match="nothing was changed"):
        allowing(fitting - 1).restore(archive)
    store = allowing(fitting)
    assert store.session_count() == 1
    assert store.restore(archive) == store.restore(archive, overwrite=True) == 6
    assert store.usage().bytes == source.usage().bytes + 2


def test_whole_numbers_may_be_written_with_a_point(source, archive, clock):
    with edited(archive) as entries:
        for name in ("archive.json", "sessions.jsonl"):
            number = rb'("(?:sessions|version|size|first_turn|max_\w+)": ?\d+)'
            entries[name] = re.sub(number, rb"\1.0", entries[name])
    with SessionStore(clock=clock) as store:
        assert store.restore(archive) == 6
        assert everything(store) == everything(source)


UNDER_A_MEMORY_CAP = """
import resource, sys, sessionkit
resource.setrlimit(resource.RLIMIT_AS, (600 * 2**20,) * 2)
try:
    sessionkit.SessionStore().restore(sys.argv[1])
except sessionkit.LimitExceeded as error:
    print(error)
"""


@pytest.mark.linux  # Other systems do not enforce the cap.
@pytest.mark.parametrize(
    ("item", "count", "complaint"),
    [(b"[],", 20_000_000, "bounds allow"), (b'"' + b"x" * 997 + b'",', 60_000, "max_state_bytes")],
    ids=["many values", "long text"],
)
def test_a_small_archive_with_a_huge_line_is_refused(sample, item, count, complaint):
    entries = unpacked(sample)
    before, _, after = entries.pop("sessions.jsonl").partition(b'"tea-value",')
    with zipfile.ZipFile(sample, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as huge:
        for name, content in entries.items():
            huge.writestr(name, content)
        with huge.open("sessions.jsonl", "w") as lines:
            lines.writelines([before, *[item * (count // 1000)] * 1000, after])
    command = [sys.executable, "-c", UNDER_A_MEMORY_CAP, sample]
    assert complaint in subprocess.check_output(command, text=True)
