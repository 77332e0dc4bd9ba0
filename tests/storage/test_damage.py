import pytest
from support.processes import durable

from sessionkit import StateError

pytestmark = durable


@pytest.mark.parametrize("content", [b"", b'{"version":0,"sta', b"\xff\xfe", b"[]", b'{"version":0,"state":7}'])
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


def test_a_damaged_turn_is_reported_not_skipped_and_can_be_evicted(stores, place):
    store = stores(max_sessions=1)
    store.record("bad", "q", "a")
    place.damage_history("bad")
    with pytest.raises(StateError, match="history"):
        store.history("bad")
    store.record("good", "q", "a")
    assert store.stats().evicted == 1
