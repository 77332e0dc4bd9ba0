"""What blobs and documents cost: nothing for a call that uses none, and `max_live` values."""

import json

from support.processes import on
from support.spy import Spy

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


def test_with_all_max_live_in_use_a_document_is_loaded_without_being_kept(make):
    store, loads = make(), []
    model = document_of(store, loads, max_live=1)
    for session_id in ("late", "kept"):
        with store.open(session_id) as session:
            model.set(session, [session_id])
    with store.open("late", readonly=True) as late, store.open("kept", readonly=True) as kept:
        assert (model.get(kept), model.get(late), len(loads)) == (["kept"], ["late"], 1)
    with store.open("kept", readonly=True) as kept:
        assert (model.get(kept), len(loads)) == (["kept"], 1)
