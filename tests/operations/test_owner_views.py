"""On an owner's view, each operation reaches that owner's sessions and no others."""

import inspect

import pytest
from support.processes import on

from sessionkit import SessionStore, StateError, generate_key

pytestmark = on("memory", "sqlite")
OWNERS = ("ann", "bob", None)


def fill(store):
    for owner in OWNERS:
        store.for_owner(owner).record("s", "q", "a")
    return store


def test_every_call_of_the_store_is_also_on_aio(place):
    calls = {name for name in vars(SessionStore) if not name.startswith("_")}
    aio = SessionStore().for_owner("ann").aio
    for name in calls - {"config", "live", "document", "open"}:
        blocking = list(inspect.signature(getattr(SessionStore, name)).parameters)
        assert list(inspect.signature(getattr(aio, name)).parameters) == blocking[1:]


@pytest.mark.parametrize("owner", OWNERS)
def test_iterating_and_exporting(store, tmp_path, owner):
    view = fill(store).for_owner(owner)
    assert [each.owner for each in view.iter_sessions()] == [owner]
    assert view.export(tmp_path / "own.zip") == 1


@pytest.mark.no_wine
@pytest.mark.parametrize("owner", OWNERS)
def test_rekeying(stores, owner):
    old, new = generate_key(), generate_key()
    fill(stores(encryption_keys=[old]))
    assert stores(encryption_keys=[new, old]).for_owner(owner).rekey() == 1
    store = stores(encryption_keys=[new])
    assert len(store.for_owner(owner).history("s")) == 1
    for other in set(OWNERS) - {owner}:
        with pytest.raises(StateError, match="key"):
            store.for_owner(other).history("s")


def test_erasing_removes_expired_sessions_and_does_not_count_them(stores, place, clock):
    ann = stores().for_owner("ann")
    ann.create(ttl=5)
    ann.create()
    clock.advance(6)
    assert (ann.erase(), place.records()) == (1, [])
