import re

import pytest
from support.processes import every_backend

from sessionkit import InvalidSessionId, SessionNotFound


def test_handles_are_long_random_and_recognisable(store):
    handles = {store.create() for _ in range(20)}
    assert len(handles) == store.session_count() == 20
    assert all(re.fullmatch(r"ses_[0-9a-f]{32}", handle) for handle in handles)
    assert store.snapshot(store.create({"n": 1})).state == {"n": 1}


@pytest.mark.parametrize("stranger", ["bob", None])
def test_another_owner_is_told_the_same_as_for_an_unknown_id(store, stranger):
    ann, other = store.for_owner("ann"), store.for_owner(stranger)

    def attempt():
        with pytest.raises(SessionNotFound) as caught, other.open("s", create=False):
            pass
        reads = (
            other.snapshot("s"),
            other.history("s"),
            other.list_sessions(),
            other.session_count(),
        )
        return str(caught.value), caught.value.reason, reads, other.delete("s"), store.contains("s")

    unknown = attempt()
    ann.record("s", "secret", "")
    assert attempt() == unknown
    assert ann.delete("s")
    assert attempt() == unknown


@every_backend
def test_owner_and_id_never_run_together(store):
    pairs = [
        ("a", "b:c"),
        ("a:b", "c"),
        ("a", "bc"),
        ("ab", "c"),
        (None, "1:abc"),
        (None, "abc"),
        ("A", "bc"),
    ]
    for number, (owner, session_id) in enumerate(pairs):
        store.for_owner(owner).record(session_id, str(number), "")
    assert [(each.owner, each.session_id) for each in store.list_sessions()] == pairs[::-1]
    assert store.session_count() == len(pairs)


def test_an_owner_prunes_only_their_own(stores, clock):
    store = stores(ttl=10)
    for owner in ("ann", "bob"):
        store.for_owner(owner).record("s", "q", "a")
    clock.advance(11)
    assert (store.for_owner("ann").prune(), store.prune()) == (1, 1)


@pytest.mark.parametrize("bad", ["", "x" * 513, None, 7, b"a"])
def test_a_bad_id_is_named_and_changes_nothing(store, bad):
    calls = [
        store.history,
        store.snapshot,
        store.contains,
        store.delete,
        lambda each: store.record(each, "q", "a"),
    ]
    for call in [*calls, lambda each: store.open(each).__enter__()]:
        with pytest.raises(InvalidSessionId, match="1 to 512 characters"):
            call(bad)
    store.record("😀" * 512, "q", "a")
    assert store.stats().created == 1


def test_an_empty_owner_is_not_taken_for_no_owner(store):
    with pytest.raises(InvalidSessionId, match="owner"):
        store.for_owner("")
