"""A state class with required fields: a session has no state until it is given one."""

from datetime import date

import pytest
from support.states import make_class

from sessionkit import MissingState, StateError


@pytest.fixture(params=["attrs", "dataclass", "pydantic", "typed_dict"])
def trip(request):
    if request.param == "pydantic":
        pytest.importorskip("pydantic")
    return make_class(request.param, {"start": date})


def test_there_is_no_state_until_one_is_given_and_after_a_clear(stores, trip):
    ended = []
    store = stores(state=trip, on_end=ended.append)
    handle = store.create()
    for readonly in (True, False):
        with store.open(handle, readonly=readonly) as session:
            with pytest.raises(MissingState, match="no default for start"):
                _ = session.state
            session.record("q", "a")
    assert store.snapshot(handle).state is None
    assert store.snapshot(handle).to_dict()["state"] is None

    with store.open(handle) as session:
        session.state = trip(start=date.min)
    assert store.snapshot(handle).state == trip(start=date.min)

    with store.open(handle) as session:
        session.clear()
    assert store.snapshot(handle).state is None
    store.delete(handle)
    assert ended[0].state is None


def test_create_and_edit_give_a_state(make, trip):
    store = make(state=trip)
    assert store.snapshot(store.create(trip(start=date.max))).state == trip(start=date.max)
    with store.open("named", readonly=True) as session:
        with session.edit() as editing:
            editing.state = trip(start=date.min)
        assert session.state == trip(start=date.min)


def test_a_session_without_state_needs_no_migration_and_suits_a_class_with_defaults(make):
    handle = make(state=make_class("attrs", {"start": date})).create()
    assert make(migrations=[lambda stored: stored["start"]]).snapshot(handle).state == {}


def test_stored_state_that_lacks_a_required_field_is_not_taken_for_none(make, trip):
    handle = make().create({"other": 1})
    with pytest.raises(StateError, match="start"):
        make(state=trip).snapshot(handle)
