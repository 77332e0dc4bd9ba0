"""One namespace over four hash tags of a cluster."""

import pytest
from support.processes import on

from sessionkit import BackendError, SessionNotFound

pytestmark = on("shards")


def sizes(place):
    """How many sessions each shard has."""
    return [place.raw.counters(shard, ["sessions"])["sessions"] for shard in place.shards()]


def test_sessions_are_spread_and_counts_and_listings_cover_all(stores, place, clock):
    store, ids = stores(), [str(number) for number in range(40)]
    for session_id in ids:
        clock.advance(1)
        store.record(session_id, "q", "a")
    assert all(sizes(place))
    assert store.session_count() == 40
    assert [each.session_id for each in store.list_sessions()] == ids[::-1]
    assert [each.session_id for each in store.list_sessions(limit=3, offset=2)] == ids[37:34:-1]


def test_an_owners_sessions_share_a_shard_and_their_cap_is_exact(stores, place):
    ann = stores(max_sessions_per_owner=5).for_owner("ann")
    for number in range(8):
        ann.record(str(number), "q", "a")
    assert sorted(sizes(place)) == [0, 0, 0, 5]
    assert [each.session_id for each in ann.list_sessions()] == ["7", "6", "5", "4", "3"]


def test_each_shard_keeps_to_its_share_of_the_cap(stores, place):
    store = stores(max_sessions=8, max_sessions_per_owner=2)
    for number in range(40):
        store.record(str(number), "q", "a")
    assert (sizes(place), store.stats().evicted) == ([2, 2, 2, 2], 32)


def test_a_share_below_an_owners_cap_is_refused(make):
    with pytest.raises(ValueError, match="max_sessions_per_owner"):
        make(max_sessions=8, max_sessions_per_owner=3)


def test_pruning_reaches_every_shard(stores, place, clock):
    store = stores(ttl=10)
    for number in range(20):
        store.record(str(number), "q", "a")
    clock.advance(11)
    assert (store.prune(), sizes(place)) == (20, [0, 0, 0, 0])
    with pytest.raises(SessionNotFound, match="expired"), store.open("7", create=False):
        pass


@pytest.mark.parametrize("other", [1, 3])
def test_another_number_of_shards_is_refused(make, place, other):
    make().record("s", "q", "a")
    for call in (lambda store: store.record("s", "q", "a"), lambda store: store.history("s")):
        with pytest.raises(BackendError, match="shards=4"):
            call(make(backend=place.backend(shards=other)))
