import pytest
from support.processes import durable

from sessionkit import StateError


@durable
@pytest.mark.parametrize(
    "content", [b"", b'{"version":0,"sta', b"\xff\xfe", b"[]", b'{"version":0,"state":7}']
)
def test_damaged_state_harms_no_other_session_and_can_be_deleted(stores, place, content):
    store = stores()
    for session_id in ("bad", "good"):
        store.record(session_id, "q", "a")
    place.set_state("bad", content)
    for _ in range(2):
        with pytest.raises(StateError, match="damaged"), store.open("bad", timeout=0):
            pass
    with store.open("good") as session:
        session.state["n"] = 1
    assert [each.session_id for each in store.list_sessions()] == ["good", "bad"]
    assert store.delete("bad")


@durable
def test_a_damaged_turn_is_reported_not_skipped_and_can_be_evicted(stores, place):
    store = stores(max_sessions=1)
    store.record("bad", "q", "a")
    place.damage_history("bad")
    with pytest.raises(StateError, match="history"):
        store.history("bad")
    store.record("good", "q", "a")
    assert store.stats().evicted == 1


@durable
@pytest.mark.parametrize(
    "damage",
    [lambda head: b"", lambda head: head[:-9], lambda head: head[:50] + b"\x7f" + head[51:]],
)
@pytest.mark.parametrize("ending", ["evicted", "deleted"])
def test_a_damaged_head_is_reported_and_fails_no_listing_and_no_other_write(
    make, place, damage, ending
):
    store = make(max_sessions=1)
    store.record("bad", "q", "a")
    place.alter("/bad", head=damage(place.records()[0].head))
    assert store.session_count() == len(store.list_sessions()) == 1
    for call in (store.snapshot, store.history, lambda bad: store.open(bad).__enter__()):
        with pytest.raises(StateError, match="delete the session"):
            call("bad")
    if ending == "deleted":
        assert store.delete("bad")
    store.record("good", "q", "a")
    assert [each.session_id for each in store.list_sessions()] == ["good"]
    assert getattr(store.stats(), ending) == 1
    assert store.usage().bytes == store.list_sessions()[0].size
