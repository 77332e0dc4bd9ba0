"""Revisions: what makes one, what going back restores, and what is kept for how long."""

from contextlib import suppress
from datetime import date
from functools import partial
from random import Random

import pytest
from attrs import define
from msgspec.structs import replace
from support.contents import notes_of
from support.dumps import raw_database
from support.files import LARGE, content, stored_pieces
from support.modes import AwaitedCalls
from support.parts import misfits
from support.processes import every_backend, on
from support.spy import Spy

from sessionkit import (
    LimitExceeded,
    MissingState,
    Quota,
    SessionBusy,
    SessionError,
    SessionStore,
    StateError,
    generate_key,
)
from sessionkit._engine._head import head_of
from sessionkit._store._for_adapters import StoreAccess
from sessionkit._store._transaction import Opening


@pytest.fixture
def stores(stores, place):
    """Stores that keep five revisions. Afterwards no part may be too many or too few."""
    made = []

    def build(**options):
        made.append(stores(**{"undo_depth": 5} | options))
        return made[-1]

    yield build
    assert place.has_damage or not list(misfits(made[-1]))


@pytest.fixture
def calls(mode_of_stores):
    """What has a session's three calls in this mode."""
    return lambda session: session if mode_of_stores == "sync" else AwaitedCalls(session.aio)


@pytest.fixture
def undo(calls):
    def go_back(store, *steps, to=None):
        with store.open("s") as session:
            calls(session).undo(*steps) if to is None else calls(session).rewind(to)

    return go_back


def put(store, session, word):
    session.state["word"] = word
    session.blobs.put("blob", word.encode())
    notes_of(store).set(session, word)


def write(store, *words):
    for word in words:
        with store.open("s") as session:
            put(store, session, word)


def word_in(store, session):
    """The state, the blob and the document must agree on it."""
    blob = session.blobs.read("blob").decode() if session.blobs.sizes() else None
    assert session.state.get("word") == blob == notes_of(store).get(session)
    return blob


def word(store, session_id="s"):
    with store.open(session_id, readonly=True, create=False) as session:
        return word_in(store, session)


def tree(store, session_id="s"):
    """The current revision's number, and each one's parent."""
    with store.open(session_id, readonly=True, create=False) as session:
        return session.revision, {each.number: each.parent for each in session.revisions()}


@every_backend
def test_all_goes_back_and_forth_together_for_every_worker(stores, undo):
    first, second = stores(undo_depth=2), stores(undo_depth=2)
    write(first, "a", "b", "c", "d" * LARGE)
    assert word(second) == "d" * LARGE
    undo(first)
    assert word(second) == word(first) == "c"
    undo(second)
    assert word(first) == "b"
    undo(first, to=4)
    assert word(second) == "d" * LARGE
    undo(second, 2)
    write(first, "e", "f")
    assert tree(second) == (6, {6: 5, 5: 2, 4: 3})
    assert first.usage().bytes == first.snapshot("s").size > 3 * LARGE


def test_a_revision_tells_its_parent_its_time_and_its_tool(stores, calls, clock):
    store = stores()
    store.record("s", "q", "a")
    started = clock()
    clock.advance(5)
    write(store, "a")
    clock.advance(5)
    access = StoreAccess(getattr(store, "_store", store))
    with access.block(Opening(("", "s"), 1, create=False, readonly=False, tool="édit")) as session:
        session.state["word"] = "b"
        assert session.revision == 1
    with store.open("s", readonly=True) as session:
        assert [
            (each.number, each.parent, each.at.timestamp() - started, each.tool)
            for each in calls(session).revisions()
        ] == [(2, 1, 10, "édit"), (1, 0, 5, None), (0, None, 0, None)]


def test_only_a_commit_that_changes_state_blobs_or_documents_makes_one(store):
    notes = notes_of(store)
    steps = [
        (0, lambda session: session.state),
        (0, lambda session: session.record("q", "a")),
        (0, lambda session: (session.record_change("tool"), session.count(n=1))),
        (0, lambda session: (setattr(session, "title", "t"), setattr(session, "ttl", 99))),
        (0, lambda session: session.clear()),
        (1, lambda session: session.state.update(n=1)),
        (1, lambda session: session.state.update(n=1)),
        (2, lambda session: session.blobs.put("a", b"a")),
        (2, lambda session: (session.blobs.put("b", b"b"), session.blobs.delete("b"))),
        (3, lambda session: notes.set(session, "text")),
        (3, lambda session: notes.edit(session)),
        (3, lambda session: (session.state.update(n=2), 1 / 0)),
        (4, lambda session: notes.delete(session)),
        (5, lambda session: session.blobs.delete("a")),
    ]
    for number, step in steps:
        with suppress(ZeroDivisionError), store.open("s") as session:
            step(session)
        assert tree(store)[0] == number


def test_revision_0_is_what_the_session_began_with(store, calls, undo):
    handle = store.create({"given": 1})
    with store.open(handle) as session:
        assert session.revision == 0
        session.state["given"] = 2
    with store.open(handle) as session:
        calls(session).undo()
    assert store.snapshot(handle).state == {"given": 1}
    write(store, "a")
    undo(store)
    assert (word(store), store.snapshot("s").state) == (None, {})
    undo(store, to=1)
    assert word(store) == "a"


def test_a_state_with_required_fields_goes_back_to_none(stores, undo):
    @define
    class Trip:
        start: date

    store = stores(state=Trip)
    with store.open("s") as session:
        session.state = Trip(date.min)
    with store.open("s") as session:
        session.clear()
    for expected in (Trip(date.min), None):
        undo(store)
        assert store.snapshot("s").state == expected
    with store.open("s") as session, pytest.raises(MissingState, match="no default"):
        _ = session.state


def test_an_edit_after_an_undo_starts_a_branch_under_a_new_number(store, calls, undo):
    write(store, "a", "b", "c")
    undo(store, 2)
    assert tree(store) == (1, {3: 2, 2: 1, 1: 0, 0: None})
    write(store, "d")
    with store.open("s") as session:
        calls(session).rewind(2)
        put(store, session, "e")
    assert tree(store) == (5, {5: 2, 4: 1, 3: 2, 2: 1, 1: 0, 0: None})
    undo(store)
    assert word(store) == "b"
    for number, expected in enumerate("abcde", 1):
        undo(store, to=number)
        assert word(store) == expected


def test_the_block_sees_it_at_once_and_a_rollback_forgets_it(store, calls):
    write(store, "a", "b", "c")
    before = tree(store)
    with pytest.raises(OSError), store.open("s") as session:
        for number, expected in ((2, "b"), (1, "a")):
            calls(session).undo()
            assert (session.revision, word_in(store, session)) == (number, expected)
            assert session.blobs.path("blob").read_text() == expected
            assert word(store) == "c"
        raise OSError
    assert (word(store), tree(store)) == ("c", before)


@pytest.mark.parametrize(("number", "expected"), [(1, "a"), (2, "b")])
def test_going_back_discards_what_the_block_had_changed(store, calls, number, expected):
    write(store, "a", "b")
    with store.open("s") as session:
        put(store, session, "unsaved")
        session.blobs.put("other", b"unsaved")
        calls(session).rewind(number)
        assert (word_in(store, session), list(session.blobs.sizes())) == (expected, ["blob"])
    assert (word(store), tree(store)) == (expected, (number, {2: 1, 1: 0, 0: None}))


def test_turns_changes_tallies_title_and_workspace_stay(store, undo):
    write(store, "a")
    with store.open("s") as session:
        put(store, session, "b")
        session.record("q", "a")
        session.record_change("tool")
        session.count(n=1)
        session.title = "Title"
        (path := session.file("kept")).write_text("kept")
    undo(store)
    found = store.snapshot("s")
    assert (len(found.turns), len(found.changes), found.counters) == (1, 1, {"n": 1})
    assert (found.title, path.read_text(), word(store)) == ("Title", "kept", "a")


def test_clear_can_be_undone_and_redone(store, calls, undo):
    write(store, "a")
    with store.open("s") as session:
        session.record("q", "a")
    with store.open("s") as session:
        session.clear()
    undo(store)
    assert (word(store), store.history("s")) == ("a", [])
    with store.open("s") as session:
        calls(session).rewind(2)
        assert (session.state, notes_of(store).get(session)) == ({}, None)
    with store.open("s") as session:
        session.clear()
        calls(session).rewind(1)
    assert (word(store), tree(store)[0]) == ("a", 1)
    with store.open("s") as session:
        calls(session).rewind(1)
        session.clear()
    assert (store.snapshot("s").state, tree(store)) == ({}, (3, {3: 1, 2: 1, 1: 0, 0: None}))


def test_live_objects_are_dropped_in_every_worker(stores, calls):
    first, second = stores(), stores()
    closed = []

    def build(session):
        yield (value := session.state["word"])
        closed.append(value)

    here, there = first.live(build), second.live(build)
    write(first, "a", "b")
    for store, live in ((first, here), (second, there)):
        with store.open("s", readonly=True) as session:
            assert live(session) == "b"
    with pytest.raises(OSError), first.open("s") as session:
        calls(session).undo()
        assert here(session) == "a"
        raise OSError
    with first.open("s") as session:
        assert here(session) == "b"
        calls(session).undo()
        assert here(session) == "a"
    for store, live in ((first, here), (second, there)):
        with store.open("s", readonly=True) as session:
            assert live(session) == "a"
    assert sorted(closed) == ["a", "b", "b", "b"]


def test_a_document_that_was_edited_in_place_comes_back_as_it_was(store, calls, undo):
    lines = store.document(
        "lines",
        load=lambda path: path.read_text().split(),
        save=lambda value, path: path.write_text(" ".join(value)),
    )
    with store.open("s") as session:
        lines.set(session, ["a"])
    with store.open("s") as session:
        lines.edit(session).append("b")
    with store.open("s") as session:
        lines.edit(session).append("unsaved")
        calls(session).undo()
        lines.edit(session).append("c")
    for number, expected in {1: ["a"], 2: ["a", "b"], 3: ["a", "c"]}.items():
        undo(store, to=number)
        with store.open("s", readonly=True) as session:
            assert lines.get(session) == expected


def test_a_reader_keeps_its_revision_though_that_is_undone_and_dropped(stores, undo):
    store, other = stores(undo_depth=1), stores(undo_depth=1)
    write(other, "a", "b")
    with store.open("s", readonly=True) as reader:
        undo(other)
        write(other, "c", "d", "e")
        assert (reader.revision, word_in(store, reader)) == (2, "b")
        with reader.edit() as session:
            session.undo()
        assert (reader.revision, word_in(store, reader)) == (4, "d")


@on("memory")
@pytest.mark.parametrize(
    ("call", "argument", "error", "words"),
    [
        ("undo", 3, MissingState, "From revision 4, only 2 steps can be undone"),
        ("undo", 10**30, MissingState, "only 2 steps"),
        *(("undo", each, ValueError, "steps must be 1 or more") for each in (0, -1)),
        *(("undo", each, TypeError, "steps must be a whole") for each in (1.0, "1", None, True)),
        *(("rewind", each, MissingState, "not kept.*2, 3, 4") for each in (-1, 1, 5)),
        *(("rewind", each, TypeError, "must be a whole") for each in (4.0, "3", None, True)),
    ],
)
def test_a_refusal_is_clear_and_changes_nothing(stores, calls, call, argument, error, words):
    store = stores(undo_depth=2)
    write(store, *"abcd")
    with store.open("s") as session:
        put(store, session, "e")
        with pytest.raises(error, match=words):
            getattr(calls(session), call)(argument)
        assert (session.revision, word_in(store, session)) == (4, "e")
    assert (word(store), tree(store)) == ("e", (5, {5: 4, 4: 3, 3: 2}))


def test_only_an_open_writing_block_can_go_back(store, calls):
    write(store, "a", "b")
    with store.open("s", readonly=True) as session:
        attempts = [calls(session).undo, partial(calls(session).rewind, 1)]
        for attempt in attempts:
            with pytest.raises(StateError, match="read-only"):
                attempt()
    for attempt in [*attempts, calls(session).revisions]:
        with pytest.raises(SessionError, match="has ended"):
            attempt()
    assert word(store) == "b"


def test_with_a_depth_of_0_nothing_is_kept(stores, undo, place):
    store = stores(undo_depth=0)
    write(store, "a", "b")
    assert (tree(store), stored_pieces(place)) == ((2, {2: 1}), 3)
    with pytest.raises(MissingState, match=r"nothing can be undone.*undo_depth is 0"):
        undo(store)


@pytest.mark.parametrize(("depth", "left"), [(0, {5: 4}), (1, {5: 4, 4: 3})])
def test_a_lowered_depth_applies_at_the_next_change(stores, undo, depth, left):
    write(stores(), *"abcd")
    store = stores(undo_depth=depth)
    undo(store, 3)
    assert (word(store), len(tree(store)[1])) == ("a", 5)
    undo(store, to=4)
    write(store, "e")
    assert tree(store) == (5, left)


def test_a_store_without_a_config_keeps_as_many_as_were_recorded(stores, place, clock):
    write(stores(undo_depth=2), "a")
    with SessionStore(backend=place.backend(), namespace=place.namespace, clock=clock) as plain:
        write(plain, *"bcd")
        assert tree(plain) == (4, {4: 3, 3: 2, 2: 1})


def test_the_oldest_go_when_replaced_content_passes_max_blob_bytes(stores, undo):
    store = stores(max_blob_bytes=100)
    write(store, "a" * 5, "b" * 30, "c" * 45)  # Each is there as a blob and as a document.
    undo(store, to=1)  # Now 150 bytes are replaced, but going back removes nothing.
    assert list(tree(store)[1]) == [3, 2, 1, 0]
    undo(store, to=3)
    write(store, "d")
    assert list(tree(store)[1]) == [4, 3]


def test_content_that_an_undo_brought_back_goes_with_the_last_revision_that_has_it(stores, undo):
    store = stores(undo_depth=2)
    write(store, "a" * 1000, "b")
    undo(store)
    write(store, "c", "d")
    assert list(tree(store)[1]) == [4, 3, 2]
    assert store.usage().bytes < 1000


@on("sqlite")
def test_twenty_revisions_store_an_untouched_blob_once(stores, undo, place):
    store, large = stores(undo_depth=20, backend=(spy := Spy(place.backend()))), content(20 * 10**6)
    with store.open("s") as session:
        session.blobs.put("large", large)
    for number in range(20):
        with store.open("s") as session:
            session.blobs.put("small", b"%d" % number)
    assert len(tree(store)[1]) == 21
    assert len(large) < store.usage().bytes < len(large) + 1000
    assert place.sql("SELECT sum(length(content)) FROM parts")[0][0] < len(large) + 20_000
    spy.forget()
    undo(store, 20)
    assert spy.bytes < 1000
    with store.open("s", readonly=True) as session:
        assert (session.blobs.sizes(), session.blobs.read("large")) == ({"large": 20e6}, large)


@on("sqlite")
@pytest.mark.parametrize("depth", [20, 200])
def test_keeping_revisions_costs_no_round_trip(stores, place, depth):
    store = stores(undo_depth=depth, backend=(spy := Spy(place.backend())))
    for number in range(depth + 2):
        spy.forget()
        with store.open("s") as session:
            session.state["n"] = number
        with store.open("s") as session:
            session.blobs.put("blob", b"%d" % number)
    assert spy.calls == ["put"] * 5  # Two for each block, and one for the blob.


def test_an_old_revision_goes_through_migrations(stores, calls, undo):
    old = stores()
    for number in (1, 2):
        with old.open("s") as session:
            session.state["due"] = date(2027, 1, number)
    store = stores(migrations=[lambda stored: {"deadline": stored["due"]}])
    with store.open("s") as session:
        calls(session).undo()
        assert session.state == {"deadline": date(2027, 1, 1)}
    assert tree(store) == (1, {2: 1, 1: 0, 0: None})
    undo(store, to=2)
    assert store.snapshot("s").state == {"deadline": date(2027, 1, 2)}


def test_a_revision_that_cannot_be_read_changes_nothing(store, calls, place):
    write(store, "a", "b")
    place.alter("/s", {"s1": b"{damaged"})
    with store.open("s") as session:
        with pytest.raises(StateError):
            calls(session).undo()
        assert (session.revision, word_in(store, session)) == (2, "b")
    assert word(store) == "b"


@on("sqlite")
def test_a_writer_who_has_lost_the_session_is_not_told_of_damage(stores, calls, place):
    store, other = stores(undo_depth=1), stores(undo_depth=1)
    write(store, "a", "b")
    with pytest.raises(SessionBusy), store.open("s") as session:
        (record,) = place.records()
        place.set_head("/s", replace(head_of(record), claims=()))
        write(other, "c")
        calls(session).undo()
    assert word(store) == "c"


def test_at_a_full_quota_one_can_still_go_back_and_forth(stores, undo):
    quota = Quota()
    store = stores(quota=lambda owner: quota).for_owner("ann")
    for size in (500, 1):
        with store.open("s") as session:
            session.state["text"] = "x" * size
            session.blobs.put("blob", bytes(size))
    used = store.usage().bytes
    quota = Quota(max_bytes=used)
    undo(store)
    assert (store.usage().bytes, len(store.snapshot("s").state["text"])) == (used, 500)
    with pytest.raises(LimitExceeded), store.open("s") as session:
        session.state["more"] = 1
    undo(store, to=2)
    assert store.usage().bytes == used


def test_revisions_that_yield_to_a_quota_leave_nothing_behind(stores):
    store = stores(quota=lambda owner: Quota(max_bytes=3500))
    view = store.for_owner("ann")
    for size in range(1000, 990, -1):
        with view.open("s") as session:
            put(store, session, "x" * size)
        assert not list(misfits(store))
    assert view.usage().bytes < 2 * 3500
    with view.open("s") as session:
        for each in session.revisions():
            session.rewind(each.number)
            assert len(word_in(store, session)) == 1001 - each.number


def test_revisions_go_with_their_session(store, place):
    write(store, "a", "b")
    with store.open("s") as session:
        session.undo()
        session.delete()
    write(store, "c")
    assert (tree(store), stored_pieces(place)) == ((1, {1: 0, 0: None}), 3)


@on("sqlite")
@pytest.mark.no_wine
def test_revisions_are_encrypted(stores, undo, place):
    store = stores(encryption_keys=[generate_key()])
    access = StoreAccess(getattr(store, "_store", store))
    for each in ("hidden-a", "hidden-b"):
        with access.block(Opening(("", "s"), 1, create=True, readonly=False, tool=each)) as session:
            put(store, session, each)
    undo(store)
    assert word(store) == "hidden-a" and b"hidden-" not in raw_database(place)
    with store.open("s") as session:
        assert [each.tool for each in session.revisions()] == ["hidden-b", "hidden-a", None]


def test_forks_and_exports_hold_one_revision_also_after_an_undo(stores, undo, tmp_path):
    store = stores()
    write(store, "a", "b")
    undo(store)
    write(store, "c")
    undo(store, to=2)
    forks = [store.fork("s", revision=number) for number in (None, 0, 1, 2, 3)]
    assert [word(store, each) for each in forks] == ["b", None, "a", "b", "c"]
    store.export(tmp_path / "all.zip")
    store.restore(tmp_path / "all.zip", overwrite=True)
    assert word(store) == "b"
    assert [tree(store, each) for each in ["s", *forks]] == [(0, {0: None})] * 6


@on("memory")
def test_a_fork_between_an_undo_and_a_redo_is_whole(make, place):
    def jump(number):
        with writer.open("s") as session:
            session.rewind(number)

    def get_meanwhile(shard, key, names):
        if "s1" not in names:
            return get(shard, key, names)
        spy.get = get
        jump(1)
        found = get(shard, key, names)
        jump(2)
        return found

    writer, spy = make(undo_depth=1), Spy(place.backend())
    for number in (1, 2):
        with writer.open("s") as session:
            session.state["n"] = number
    get, spy.get = spy.get, get_meanwhile
    handle = make(backend=spy, undo_depth=1).fork("s", revision=1)
    assert (writer.snapshot(handle).state, spy.get) == ({"n": 1}, get)


@on("sqlite")
@pytest.mark.no_wine
def test_rekey_and_erase_cover_every_branch(stores, place):
    key, plain = generate_key(), stores()
    for each in ("hidden-a", "hidden-b", "hidden-c"):
        with plain.for_owner("ann").open("s") as session:
            session.rewind(min(session.revision, 1))
            put(plain, session, each)
    plain.close()
    assert stores(encryption_keys=[key], allow_plain=True).rekey() == 1
    assert b"hidden-" not in raw_database(place)
    store = stores(encryption_keys=[key])
    with store.for_owner("ann").open("s") as session:
        for number, letter in enumerate("abc", 1):
            session.rewind(number)
            assert word_in(store, session) == f"hidden-{letter}"
    assert store.for_owner("ann").erase() == 1
    assert (place.sql("SELECT count(*) FROM parts"), store.usage().bytes) == ([(0,)], 0)


@on("memory")
@pytest.mark.parametrize("seed", range(4))
def test_random_edits_and_jumps_keep_each_revision_whole_and_nothing_else(make, seed):
    random, store = Random(seed), make(undo_depth=4, max_blob_bytes=60 * (seed % 2))
    contents = {0: {}}
    for _ in range(300):
        with store.open("s") as session:
            if random.random() < 0.5:
                session.rewind(random.choice(session.revisions()).number)
            blobs = {name: session.blobs.read(name) for name in session.blobs.sizes()}
            assert blobs == contents[session.revision]
            for name in random.sample("abc", random.choice([0, 1, 1, 2])):
                if random.random() < 0.2 and session.blobs.delete(name):
                    del blobs[name]
                else:
                    blobs[name] = random.randbytes(20)
                    session.blobs.put(name, blobs[name])
            if random.random() < 0.2:
                session.state["n"] = random.random()
        assert contents.setdefault(tree(store)[0], blobs) == blobs
        assert not list(misfits(store))
