import pytest
from support.processes import durable, on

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


@on("sqlite")
@pytest.mark.parametrize(
    "damage",
    [
        "chars = 99999999",
        "name = x'ff'",
        "claims = x'ff'",
        "last_active = 'soon'",
        "turn_count = 5",
        "uid = x'ff'",
    ],
)
def test_a_damaged_row_fails_no_listing_and_no_write(make, place, damage):
    store = make(max_sessions=1, max_turns_per_session=2)
    store.record("bad", "q", "a")
    place.sql(f"UPDATE sessions SET {damage}")
    assert store.session_count() == len(store.list_sessions())
    assert store.record("bad", "q", "a")[1] >= 1
    store.record("good", "q", "a")
    assert [each.session_id for each in store.list_sessions()] == ["good"]
