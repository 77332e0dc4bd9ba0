"""What blobs and documents cost: nothing for a call that uses none, and `max_live` values."""

import json
import os
import sys

from support.files import local_files
from support.processes import on
from support.spy import Spy

from sessionkit import _files, _live

pytestmark = on("memory")


def document_of(store, loads, **options):
    return store.document(
        "model",
        load=lambda path: loads.append(path) or json.loads(path.read_text()),
        save=lambda value, path: path.write_text(json.dumps(value)),
        **options,
    )


def test_a_call_that_uses_no_blob_pays_nothing_for_them(make, place):
    with (writer := make()).open("with") as session:
        session.blobs.put("a", b"x" * 1000)
        document_of(writer, []).set(session, [1])
    with writer.open("without"):
        pass

    def cost(session_id, readonly):
        spy = Spy(place.backend())
        store = make(backend=spy)
        store.record("other", "q", "a")
        spy.forget()
        with store.open(session_id, readonly=readonly):
            pass
        return spy.calls, spy.bytes

    for readonly in (False, True):
        assert cost("with", readonly) == cost("without", readonly)


def test_a_block_that_uses_no_file_and_no_live_object_runs_none_of_their_code(make):
    store, called = make(), set()
    with store.open("s") as session:
        session.blobs.put("a", b"content")
        document_of(store, []).set(session, [1])
        store.live(lambda session: session.workspace)(session)
    sys.setprofile(lambda frame, *_: called.add(os.path.dirname(frame.f_code.co_filename)))
    try:
        with store.open("s") as session:
            session.state["changed"] = True
        with store.open("s", readonly=True) as session:
            assert session.state
    finally:
        sys.setprofile(None)
    assert called and not called & {*_files.__path__, *_live.__path__}


def test_documents_beyond_max_live_stay_only_while_they_are_in_use(make):
    store, loads = make(), []
    model = document_of(store, loads, max_live=1)
    for session_id in "ab":
        with store.open(session_id) as session:
            model.set(session, [session_id])
    loads.clear()
    with store.open("a", readonly=True) as outer, store.open("b", readonly=True) as inner:
        assert (model.get(inner), model.get(outer), len(loads)) == (["b"], ["a"], 1)
    assert len(local_files(store)) == 1
    with store.open("a", readonly=True) as session:
        assert (model.get(session), len(loads)) == (["a"], 1)
