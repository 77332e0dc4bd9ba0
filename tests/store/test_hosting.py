"""Bounds that refuse, usage, titles, and what is remembered of an ending."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from support.processes import every_backend, on
from support.spy import Spy

from sessionkit import (
    LimitExceeded,
    Quota,
    SessionConfig,
    SessionError,
    SessionStore,
    StateError,
    Usage,
    generate_key,
)

rules = on("memory", "sqlite")
EMPTY = len('{"version":0,"state":{}}')


def ids(store):
    return sorted(each.session_id for each in store.list_sessions())


def put(store, session_id, **blobs):
    with store.open(session_id) as session:
        for name, size in blobs.items():
            session.blobs.put(name, bytes(size))


@rules
@pytest.mark.parametrize("bound", ["max_sessions", "max_sessions_per_owner"])
def test_a_cap_that_refuses_evicts_nothing_and_expired_sessions_make_room(stores, clock, bound):
    store = stores(**{bound: 2}, when_full="refuse", ttl=10).for_owner("ann")
    store.record("a", "q", "a")
    clock.advance(5)
    store.record("b", "q", "a")
    for start in (store.create, lambda: store.record("c", "q", "a"), lambda: store.fork("b")):
        with pytest.raises(LimitExceeded, match=f"{bound} allows 2 sessions"):
            start()
    with pytest.raises(LimitExceeded), store.open("c"):
        pass
    store.record("b", "q", "a")
    assert (ids(store), store.stats().created) == (["a", "b"], 2)
    clock.advance(6)
    put(store, "c")
    assert (ids(store), store.ending("a").reason) == (["b", "c"], "expired")


@rules
def test_a_lowered_cap_that_refuses_costs_nobody_a_session(make):
    for name in "abc":
        make().record(name, "q", "a")
    store = make(max_sessions=1, when_full="refuse")
    store.record("a", "q", "a")
    assert ids(store) == list("abc")


@pytest.mark.parametrize("by_quota", [False, True])
@every_backend
def test_racing_workers_fill_a_cap_exactly(make, by_quota):
    quota = {"quota": lambda _: Quota(max_sessions=7)}
    options = quota if by_quota else {"max_sessions": 7, "when_full": "refuse"}
    workers = [make(**options).for_owner("ann") for _ in range(3)]

    async def start_many(store):
        return await asyncio.gather(*(store.aio.create() for _ in range(8)), return_exceptions=True)

    with ThreadPoolExecutor(3) as pool:
        batches = pool.map(lambda store: asyncio.run(start_many(store)), workers)
        results = [result for batch in batches for result in batch]
    handles = [result for result in results if not isinstance(result, LimitExceeded)]
    assert (len(handles), sorted(handles)) == (7, ids(workers[0]))


class Killed(BaseException):
    pass


@on("memory")
def test_the_place_that_a_killed_worker_had_reserved_is_taken_back(make, place):
    spy, bounds = Spy(place.backend()), {"max_sessions": 1, "when_full": "refuse"}

    def die_before_starting(put, namespace, write):
        if write.parts:
            raise Killed
        return put(namespace, write)

    spy.spoil = die_before_starting
    with pytest.raises(Killed):
        make(backend=spy, **bounds).create()
    store = make(**bounds)
    assert store.usage() == Usage(sessions=0, bytes=0)
    assert [store.create()] == ids(store)


@rules
def test_a_quota_replaces_the_owners_cap_and_always_refuses(stores, place, clock):
    plans = {"pro": Quota(max_sessions=3), "free": Quota(max_sessions=1), "boss": Quota()}
    store = stores(max_sessions_per_owner=2, quota=plans.get)
    for owner, kept, refused in [("pro", "abc", "d"), ("free", "a", "b"), ("boss", "abcde", "")]:
        for name in kept:
            store.for_owner(owner).record(name, "q", "a")
        for name in refused:
            with pytest.raises(LimitExceeded, match="quota"):
                store.for_owner(owner).record(name, "q", "a")
        assert ids(store.for_owner(owner)) == list(kept)
    for name in "abc":
        store.for_owner("other").record(name, "q", "a")
    assert ids(store.for_owner("other")) == ["b", "c"]
    with SessionStore(backend=place.backend(), clock=clock) as script:
        script.for_owner("boss").record("a", "q", "a")
    assert store.for_owner("boss").session_count() == 5


@rules
@pytest.mark.parametrize("answer", [lambda: 1 / 0, lambda: 5], ids=["raises", "returns a number"])
def test_a_quota_function_that_fails_changes_nothing_and_stops_no_deletion(stores, answer):
    stores().for_owner("ann").record("s", "q", "a")
    store = stores(quota=lambda _: answer()).for_owner("ann")
    for grow in (store.create, lambda: store.record("s", "q", "a"), lambda: put(store, "s", a=9)):
        with pytest.raises(SessionError, match="quota function"):
            grow()
    assert store.usage() == Usage(sessions=1, bytes=2)
    assert store.delete("s")


@rules
@pytest.mark.parametrize("by_quota", [False, True])
def test_a_bound_on_bytes_refuses_growth_and_never_shrinking(stores, clock, by_quota):
    def limited(limit):
        quota = {"quota": lambda _: Quota(max_bytes=limit)}
        return stores(ttl=10, **(quota if by_quota else {"max_total_bytes": limit})).for_owner("a")

    store = limited(1000)
    put(store, "old", a=400)
    clock.advance(5)
    put(store, "s", a=300, b=300)
    with pytest.raises(LimitExceeded, match="1,000 bytes"), store.open("s") as session:
        session.count(tries=1)
        session.blobs.put("c", b"x")
    with pytest.raises(LimitExceeded):
        store.record("s", "q", "")
    assert (store.usage().bytes, store.snapshot("s").counters) == (1000, {"tries": 1})
    put(limited(10), "s", a=200)
    clock.advance(6)
    put(store, "s", c=500)
    assert store.usage() == Usage(sessions=1, bytes=1000)


@every_backend
def test_usage_is_the_sum_of_the_sizes_and_marks_nothing_active(stores, clock):
    store = stores(max_turns_per_session=2)
    ann, nobody = store.for_owner("ann"), store.for_owner(None)
    for text in ("dropped", "é", "猫"):
        ann.record("turns", text, "a")
    put(ann, "files", a=1000, b=10)
    put(ann, "files", a=100)
    handle = nobody.create()
    clock.advance(5)
    before = store.list_sessions()
    assert {each.session_id: each.size for each in before} == {
        "turns": 3 + 4,
        "files": 110,
        handle: EMPTY,
    }
    assert [ann.usage(), nobody.usage(), store.usage()] == [
        Usage(sessions=2, bytes=117),
        Usage(sessions=1, bytes=EMPTY),
        Usage(sessions=3, bytes=117 + EMPTY),
    ]
    assert store.list_sessions() == before
    ann.delete("files")
    assert ann.usage() == Usage(sessions=1, bytes=7)


@on("memory")
@pytest.mark.parametrize("bounds", [{"max_turns_per_session": 300}, {"max_history_chars": 1500}])
def test_sizes_stay_exact_through_long_histories_and_a_lowered_bound(make, bounds):
    store = make(**{"max_turns_per_session": 0} | bounds)
    for number in range(1000):
        store.record("s", "é" * (number % 9), "a")
    for each in (store, make(max_turns_per_session=3)):
        each.record("s", "q", "a")
        texts = "".join(turn.question + turn.answer for turn in each.history("s"))
        assert each.usage().bytes == len(texts.encode())
        assert len(texts) <= each.config.max_history_chars


@on("memory")
def test_usage_takes_one_round_trip(make, place):
    store = make(backend=(spy := Spy(place.backend())))
    store.record("s", "q", "a")
    spy.forget()
    store.usage()
    assert spy.calls == ["counters"]


@rules
@pytest.mark.no_wine
def test_a_title_commits_with_its_block_and_is_encrypted(stores, place):
    store = stores(encryption_keys=[generate_key()])
    handle = store.create(title="Q3 \ud800 résumé")
    with pytest.raises(ZeroDivisionError), store.open(handle) as session:
        session.title = "never"
        assert session.title == "never"
        raise ZeroDivisionError
    with store.open(handle, readonly=True) as session:
        assert session.title == store.list_sessions()[0].title == "Q3 \ud800 résumé"
        with pytest.raises(StateError, match="read-only"):
            session.title = "x"
    assert b"Q3" not in place.records()[0].head
    assert stores().list_sessions()[0].title is None
    with store.open(handle) as session:
        session.title = None
    assert store.snapshot(handle).title is None


@pytest.mark.parametrize("title", ["x" * 201, "two\nlines", 5])
def test_a_bad_title_is_refused_and_changes_nothing(title):
    store = SessionStore()
    with pytest.raises((ValueError, TypeError), match="title"):
        store.create(title=title)
    assert store.stats().created == 0
    assert store.snapshot(store.create(title="x" * 200)).title == "x" * 200


@rules
def test_an_ending_tells_when_and_by_which_bound(stores, clock):
    told = []
    bounds = {"max_sessions": 2, "max_sessions_per_owner": 1, "ttl": 10, "max_age": 15}
    store = stores(**bounds, on_end=told.append)
    ann = store.for_owner("ann")
    for view, name in [(ann, "a"), (ann, "b"), (store, "c"), (store.for_owner("bob"), "d")]:
        view.record(name, "q", "a")
    began = store.snapshot("c").created_at
    clock.advance(8)
    store.record("c", "q", "a")
    assert (store.ending("c"), store.ending("a"), store.ending("never")) == (None, None, None)
    clock.advance(20)
    for _ in range(2):  # Before they are removed, and after.
        found = [ann.ending("a"), ann.ending("b"), store.for_owner("bob").ending("d")]
        found.append(store.ending("c"))
        assert [(each.reason, each.bound, each.at - began, each.state) for each in found] == [
            ("evicted", "max_sessions_per_owner", timedelta(0), None),
            ("evicted", "max_sessions", timedelta(0), None),
            ("expired", "ttl", timedelta(seconds=10), None),
            ("expired", "max_age", timedelta(seconds=15), None),
        ]
        store.prune()
    assert [(each.bound, each.at) for each in told] == [(each.bound, each.at) for each in found]


@on("memory")
def test_the_log_warns_once_a_minute_of_sessions_that_are_evicted_early(make, clock, caplog):
    store = make(max_sessions=1)
    with caplog.at_level(logging.WARNING, "sessionkit"):
        for pause, warnings in [(0, 0), (601, 0), (1, 1), (59, 1), (1, 2)]:
            clock.advance(pause)
            store.create()
            assert caplog.text.count("Raise max_sessions") == warnings


@pytest.mark.parametrize(
    "build",
    [
        lambda: SessionConfig(when_full="reject"),
        lambda: SessionConfig(max_total_bytes=-1),
        lambda: Quota(max_bytes="5 GB"),
        lambda: SessionStore(quota=Quota()),
    ],
)
def test_a_wrong_setting_is_named(build):
    with pytest.raises((TypeError, ValueError), match=r"when_full|max_\w*bytes|quota"):
        build()
