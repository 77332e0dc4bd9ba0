"""The tests that every backend must pass. They use public names only, and do not import pytest."""

import asyncio
import inspect
import random
import sys
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain, product
from operator import attrgetter
from typing import Any, TypeVar

from attrs import evolve

from . import SessionConfig, SessionStore
from .backends import Backend, Busy, Outcome, Record, Write

T = TypeVar("T")

_EVERY_BYTE = bytes(range(256))
_MANY = 10_000
_SEQUENCE = attrgetter("sequence")
# Names that a careless query, pattern, separator or collation would confuse.
_ODD_NAMES = [
    *("a", "A", "a ", " a", "a%", "a_", "a*", "a?", "ab", "a:b", "a/b", "a,b", "a|b", "a.b"),
    *("{a}", "[a]", "(a", "'a", '"a', "a\\", "-", "+", "~", "0", "00", "1e1", "10", "NULL"),
    *("head", "version", "meta", "x" * 199 + "y", "x" * 200),
]


def _record(key: str, head: bytes = b"", groups: Sequence[str] = (), *entry: Any) -> Record:
    return Record(key, uuid.uuid4().hex[:20], head, tuple(groups), *entry)


class _Namespace:
    """A namespace of a backend, beside a model of what it should hold.

    `send`, `store` and `remove` compare a write's outcome with the model, and apply it to that.
    The methods named `check` compare what the backend reads.
    """

    def __init__(self, backend: Backend, name: str) -> None:
        self.backend = backend
        self.name = name
        self.records: dict[str, Record] = {}
        self._parts: dict[str, dict[str, bytes]] = {}
        self._counters: Counter[str] = Counter()
        self._sent: list[Write] = []

    def call(self, method: str, *arguments: object) -> Any:
        """Try again while the backend is `Busy`, as a store does."""
        deadline = time.monotonic() + 10
        while True:
            try:
                return getattr(self.backend, method)(self.name, *arguments)
            except Busy:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.001)

    def together(self, *calls: tuple[Any, ...]) -> list[Any]:
        """Each call is a method's name, and its arguments after the namespace."""
        try:
            results = self.backend.run_together([(c[0], (self.name, *c[1:])) for c in calls])
        except Busy as busy:
            results = [busy] * len(calls)
        answered = zip(calls, results, strict=True)
        return [self.call(*call) if isinstance(each, Busy) else each for call, each in answered]

    def store(self, key: str, *fields: Any, **options: Any) -> Record:
        """Write a record with this head, groups, time and sequence over whatever is there."""
        self.send(Write(key, self.records.get(key), _record(key, *fields), **options))
        return self.records[key]

    def remove(self, key: str, **options: Any) -> None:
        self.send(Write(key, self.records.get(key), None, **options))

    def send(self, write: Write) -> None:
        self.check_outcome(write, self.call("put", write))

    def check_outcome(self, write: Write, outcome: Outcome) -> None:
        key, new = write.key, write.new
        self._sent.append(write)
        assert outcome.applied == (write.expected == self.records.get(key))
        if outcome.applied:
            self._check_parts(key, write.read, outcome.parts)
            self._counters.update(write.counters)
            assert dict(outcome.counters) == {name: self._counters[name] for name in write.counters}
            if new and outcome.record and not new.sequence:
                new = evolve(new, sequence=outcome.record.sequence)
                assert new.sequence > max([0, *(each.sequence for each in self.records.values())])
            self._apply(write, new)
        assert outcome.record == self.records.get(key)

    def check(self) -> None:
        """Read everything that any write has named, whether or not it was applied."""
        names = list({name for write in self._sent for name in write.parts})
        for key in {write.key for write in self._sent}:
            self.check_get(key, names)
        self.check_counters(list({name for write in self._sent for name in write.counters}))
        self.check_walk("", _MANY)
        for group in {group for write in self._sent if write.new for group in write.new.groups}:
            self.check_group(group)

    def check_get(self, key: str, names: Sequence[str]) -> None:
        record, parts = self.call("get", key, names)
        assert record == self.records.get(key)
        assert record is None or type(record.head) is bytes
        self._check_parts(key, names, parts)

    def check_counters(self, names: Sequence[str]) -> None:
        assert dict(self.call("counters", names)) == {name: self._counters[name] for name in names}

    def check_walk(self, after: str, limit: int) -> None:
        expected = [self.records[key] for key in sorted(self.records) if key > after]
        assert self.call("walk", after, limit) == expected[:limit]

    def check_group(self, group: str) -> None:
        self.check_scans([group], None, _MANY)
        self.check_count(group, None, _MANY)
        self.check_count(group, range(-(2**53), 2**53), _MANY)

    def check_scans(self, groups: Sequence[str], after: int | None, limit: int) -> None:
        members = self._members(groups)
        later = [each for each in members if after is None or each.sequence > after]
        assert self.call("scan", groups, "oldest", after, limit) == later[:limit]
        earlier = [each for each in members[::-1] if after is None or each.sequence < after]
        assert self.call("scan", groups, "newest", after, limit) == earlier[:limit]
        earliest = self.call("scan", groups, "earliest", None, limit)  # Ties are in any order.
        times = sorted(each.time for each in members if each.time is not None)
        assert [each.time for each in earliest] == times[:limit]
        assert sorted(earliest, key=_SEQUENCE) == [each for each in members if each in earliest]

    def check_count(self, group: str, times: range | None, limit: int) -> None:
        found = [each.time for each in self._members([group])]
        expected = sum(times is None or (at is not None and at in times) for at in found)
        assert self.call("count", group, times, limit) == min(expected, limit)

    def _check_parts(self, key: str, names: Sequence[str], found: Mapping[str, bytes]) -> None:
        stored = self._parts.get(key, {})
        assert set(found) == stored.keys() & names
        # By name, since showing how two large parts differ would take minutes.
        changed = [name for name in found if found[name] != stored[name]]
        assert not changed
        assert {type(content) for content in found.values()} <= {bytes}

    def _apply(self, write: Write, new: Record | None) -> None:
        old_parts = self._parts.pop(write.key, {})
        self.records.pop(write.key, None)
        if new is not None:
            kept = () if write.drop_all else old_parts.keys() - write.drop
            self._parts[write.key] = {name: old_parts[name] for name in kept} | dict(write.parts)
            self.records[write.key] = new

    def _members(self, groups: Sequence[str]) -> list[Record]:
        found = (each for each in self.records.values() if set(each.groups) & set(groups))
        return sorted(found, key=_SEQUENCE)


def _fresh_name() -> str:
    return f"contract-{uuid.uuid4().hex}"


def _store(
    backend: Backend, namespace: str, clock: Callable[[], float] = time.time, **bounds: Any
) -> SessionStore[dict[str, Any]]:
    return SessionStore(SessionConfig(**bounds), backend=backend, namespace=namespace, clock=clock)


def _race(*runners: Callable[[], T]) -> list[T]:
    """Run functions at once, with the threads taking turns as often as Python allows."""
    start = threading.Barrier(len(runners))

    def run(runner: Callable[[], T]) -> T:
        start.wait()
        return runner()

    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(len(runners)) as pool:
            return list(pool.map(run, runners))
    finally:
        sys.setswitchinterval(usual)


def _rounds(most: int = 1000) -> Iterator[int]:
    """Count the rounds of a race. A quick backend needs more of them for a fault to show."""
    deadline = time.monotonic() + 0.25
    number = 0
    while number < 30 or (number < most and time.monotonic() < deadline):
        yield number
        number += 1


def _watch(write: Callable[[int], object], look: Callable[[], object]) -> None:
    """Call `look` again and again from two threads, while a third one writes."""
    done = threading.Event()

    def writer() -> None:
        try:
            for number in _rounds(most=sys.maxsize):
                write(number)
        finally:
            done.set()

    def reader() -> None:
        while not done.is_set():
            look()

    write(-1)
    _race(writer, reader, reader)


def _creation(key: str) -> Write:
    return Write(key, None, _record(key, b"", ["group"]), counters={"n": 1})


def _check_creations(space: _Namespace, outcomes: Iterable[Outcome]) -> list[str]:
    """Check the outcomes of each `_creation`, made in any order, and return the keys created."""
    applied = [outcome for outcome in outcomes if outcome.applied]
    space.records = {each.record.key: each.record for each in applied if each.record}
    assert len({record.sequence for record in space.records.values()}) == len(applied)
    assert space.call("counters", ["n"])["n"] == len(applied)
    # Each write must have counted itself and those before it.
    seen = sorted(outcome.counters["n"] for outcome in applied)
    assert all(place <= value <= len(seen) for place, value in enumerate(seen, 1))
    space.check_walk("", _MANY)
    space.check_group("group")
    return sorted(space.records)


def _on_backend(test: Callable[[Any, _Namespace], None]) -> Callable[[Any, Backend], None]:
    def run(self: Any, backend: Backend) -> None:
        backend.open()
        with closing(backend):
            test(self, space := _Namespace(backend, _fresh_name()))
            space.check()

    return run


def _with_namespaces(tests: type[T]) -> type[T]:
    """Give each test that takes a `space` a new one, and compare it with its model at the end."""
    for name, test in inspect.getmembers(tests, inspect.isfunction):
        if "space" in inspect.signature(test).parameters:
            setattr(tests, name, _on_backend(test))
    return tests


@_with_namespaces
class BackendContract:
    """Pytest tests that tell whether a backend is right, races included.

    Subclass it under a name that begins with `Test`, and supply a fixture named `backend`:

        class TestMyBackend(BackendContract):
            @pytest.fixture
            def backend(self, tmp_path):
                return MyBackend(tmp_path)

    Each test opens and closes the backend, and leaves its records in namespaces of its own. If the
    backend has a `lease`, make it two seconds or less: then its running out is tested too.
    """

    # Records

    def test_a_new_namespace_is_empty(self, space: _Namespace) -> None:
        space.check_get("key", ["part"])
        space.check_counters(["counter"])
        space.check_group("group")
        assert not space.call("is_alive", "holder")

    def test_a_record_comes_back_as_it_was_stored(self, space: _Namespace) -> None:
        space.store("bare")
        space.store("binary", _EVERY_BYTE, ["one"], 0)
        space.store("large", _EVERY_BYTE * 800, ["one", "two"], 2**53 - 1)
        space.store("negative", b"head", ["two", "one"], -(2**53) + 1)
        space.store("timeless", b"head", ["one", "two"])
        space.store("ungrouped", b"head", [], 1_767_225_600_123_457)
        space.store("unflushed", flush=False)

    def test_a_write_applies_only_to_the_expected_version(self, space: _Namespace) -> None:
        stale = space.store("key", b"first", ["group"], 1)
        space.store("key", b"second", ["group"], 2, parts={"part": b"kept"})
        for old, new in product([None, stale], [None, _record("key", b"third", ["other"], 3)]):
            parts = {"part": b"changed"} if new else {}
            space.send(Write("key", old, new, parts, drop_all=True, counters={"n": 1}))

    def test_a_late_write_does_not_revive_a_removed_record(self, space: _Namespace) -> None:
        removed = space.store("key")
        space.remove("key")
        for new in (None, _record("key")):
            space.send(Write("key", removed, new))

    def test_a_write_that_is_sent_twice_applies_once(self, space: _Namespace) -> None:
        for write in [Write("key", None, _record("key"), counters={"n": 1})] * 2:
            space.send(write)

    def test_odd_names_are_told_apart(self, space: _Namespace) -> None:
        contents = {name: name.encode() for name in _ODD_NAMES}
        for at, name in enumerate(_ODD_NAMES, 1):
            space.store(name, name.encode(), [name], at, parts=contents, counters={name: at})

    def test_a_key_and_a_part_do_not_run_together(self, space: _Namespace) -> None:
        for separator in ("", ":", "/", " ", "|"):
            space.store(f"a{separator}b", parts={"c": b"long key"})
            space.store("a", parts={f"b{separator}c": b"short key"})
            space.remove("a")

    def test_namespaces_share_nothing(self, space: _Namespace) -> None:
        endings = ("", "a", "A", "a:", "a%", "a*", "a_", "a/", "a#1", "a'")
        spaces = [_Namespace(space.backend, space.name + ending) for ending in endings]
        for each in spaces:
            each.check_get("key", ["part"])
            assert not each.call("is_alive", "holder")
            own = each.name.encode()
            each.store("key", own, ["group"], 1, parts={"part": own}, counters={"n": 1})
            each.call("set_alive", "holder", True)
        for each in spaces:
            each.check()
            each.remove("key")
            each.call("set_alive", "holder", False)

    def test_records_outlast_closing_and_scrubbing(self, space: _Namespace) -> None:
        for key in ("kept", "removed"):
            space.store(key, b"head", ["group"], 1, parts={"part": key.encode()})
        space.remove("removed")
        space.call("scrub")
        if space.backend.durable:
            space.backend.close()
            space.backend.open()
        space.store("later")

    # Parts and counters

    def test_parts_are_stored_and_dropped_one_by_one(self, space: _Namespace) -> None:
        space.store("key", parts={"a": _EVERY_BYTE, "b": b"old", "c": b"", "d": b"d"})
        space.store("key", parts={"b": b"new", "e": b"e"}, drop=["d", "missing"])
        for names in ("abcdef", "b", ""):
            space.check_get("key", list(names))

    def test_parts_are_read_then_dropped_then_stored(self, space: _Namespace) -> None:
        for dropping in ({"drop": ["a", "b"]}, {"drop_all": True}):
            space.store("key", parts={"a": b"1", "b": b"2"}, drop_all=True)
            space.store("key", parts={"a": b"3", "c": b"4"}, read=list("abc"), **dropping)
            space.check()

    def test_parts_go_with_their_record(self, space: _Namespace) -> None:
        space.store("other", parts={"a": b"other"})
        space.store("key", parts={"a": b"1", "b": b"2"})
        space.remove("key", read=["a"])
        space.check()
        space.store("key")

    def test_a_large_part_leaves_no_tail_when_it_shrinks(self, space: _Namespace) -> None:
        for size in (4 * 2**20, 2**20 + 1, 2**16, 300, 1, 0):
            content = random.Random(size).randbytes(size)
            space.store("key", content[: size // 32], parts={"part": content})
            space.check()

    def test_one_call_may_name_thousands_of_parts(self, space: _Namespace) -> None:
        parts = {f"t{number}": b"%d" % number for number in range(9000)}
        space.store("key", parts=parts)
        space.check()
        space.store("key", drop=list(parts)[1:], read=list(parts))

    def test_counters_add_up(self, space: _Namespace) -> None:
        space.store("a", counters={"x": 2, "y": 0, "z": -1})
        space.store("b", counters={"x": 0, "y": 2**40})
        space.remove("a", counters={"x": -2})
        for names in ("wxyz", ""):
            space.check_counters(list(names))

    # The index

    def test_a_write_takes_the_next_sequence_or_keeps_its_own(self, space: _Namespace) -> None:
        for key, groups in {"a": ["group"], "b": ["other"], "c": [], "d": ["group"]}.items():
            space.store(key, b"", groups)
        space.store("b", b"new", ["group"], 5, space.records["b"].sequence)
        space.check()
        space.store("a", b"", ["group"])

    def test_scans_start_after_a_sequence_and_stop_at_the_limit(self, space: _Namespace) -> None:
        times = [5, -3, 100, 20, 0, 9, 10, -20, 1000, 7, 8, 6]
        stored = [space.store(f"k{at}", b"", ["group"], at) for at in times]
        for after in (None, stored[0].sequence, stored[5].sequence, stored[-1].sequence):
            space.check_scans(["group"], after, 3)
        space.remove(stored[5].key)  # The record that a page ended with may be gone.
        space.check_scans(["group"], stored[5].sequence, 2)

    def test_a_scan_merges_several_groups(self, space: _Namespace) -> None:
        space.store("outside", b"", "o", -100)  # Each letter is a group.
        memberships = enumerate(["x", "yo", "oz", "z", "ox", "y"])
        stored = [space.store(groups, b"", groups, -number) for number, groups in memberships]
        for after, limit in product([None, stored[0].sequence, stored[5].sequence], [3, _MANY]):
            space.check_scans(["z", "x", "y"], after, limit)
        space.check_scans(["missing", "y"], None, _MANY)

    def test_counts_are_exact_to_the_microsecond(self, space: _Namespace) -> None:
        now = 1_767_225_600_000_001
        spans = [range(now, now + 1), range(-(2**53), now), range(now, 2**53), range(now, now)]
        for number, at in enumerate([now - 1, now, now, now + 1, None]):
            space.store(f"k{number}", b"", ["group"], at)
        for times, limit in product([None, *spans], [2, _MANY]):
            space.check_count("group", times, limit)

    def test_a_walk_starts_after_a_key_and_stops_at_the_limit(self, space: _Namespace) -> None:
        for key in ("b", "a/2", "B", "a", "a/10"):
            space.store(key)
        for after in ("", "a", "a/3", "b"):
            space.check_walk(after, 2)

    def test_the_index_follows_random_writes(self, space: _Namespace) -> None:
        choose = random.Random(2)
        for step in range(1, 201):
            key = f"k{choose.randrange(15)}"
            if choose.random() < 0.2:
                space.remove(key)
                continue
            groups = choose.sample("xyz", choose.randrange(3))
            at = choose.choice([None, -1, 0, 1, step])
            old = space.records.get(key) if choose.random() < 0.3 else None
            space.store(key, b"%d" % step, groups, at, old.sequence if old else 0)
            if step % 20 == 0:
                space.check()

    # Holders

    def test_a_holder_is_alive_until_it_leaves(self, space: _Namespace) -> None:
        for holders, alive, living in [("aba", True, "ab"), ("aac", False, "b")]:
            for holder in holders:
                space.call("set_alive", holder, alive)
            assert [each for each in "abc" if space.call("is_alive", each)] == list(living)
        space.call("set_alive", "b", False)

    def test_a_lease_runs_out_unless_it_is_renewed(self, space: _Namespace) -> None:
        space.together(("set_alive", "silent", True), ("set_alive", "renewing", True))
        if space.backend.lease is not None and space.backend.lease <= 2:
            for _ in range(5):
                time.sleep(space.backend.lease / 4)
                space.call("set_alive", "renewing", True)
            assert not space.call("is_alive", "silent")
        assert space.call("is_alive", "renewing")
        space.together(("set_alive", "silent", False), ("set_alive", "renewing", False))

    # Calls that are run together

    def test_calls_run_together_each_get_their_result(self, space: _Namespace) -> None:
        creation = Write("young", None, _record("young"), {"part": b"young"})
        late = Write("old", None, _record("old"))
        old = space.store("old", b"", ["group"], 1, parts={"part": b"old"})
        space.call("set_alive", "holder", True)
        created, refused, found, scanned, counted, walked, counters, alive = space.together(
            ("put", creation),
            ("put", late),
            ("get", "old", ["part"]),
            ("scan", ["group"], "oldest", None, 5),
            ("count", "group", range(2), 5),
            ("walk", "", 1),
            ("counters", ["n"]),
            ("is_alive", "holder"),
        )
        space.check_outcome(creation, created)
        space.check_outcome(late, refused)
        assert (found[0], dict(found[1])) == (old, {"part": b"old"})
        assert (scanned, counted, walked) == ([old], 1, [old])
        assert (dict(counters), alive) == ({"n": 0}, True)
        space.together(("set_alive", "holder", False), ("get", "old", []))
        assert not space.call("is_alive", "holder")

    def test_of_two_writes_run_together_on_one_version_one_applies(self, space: _Namespace) -> None:
        keys = [f"k{number}" for number in range(100)]
        outcomes = space.together(*(("put", _creation(key)) for key in keys * 2))
        assert _check_creations(space, outcomes) == sorted(keys)

    # Races

    def test_of_racing_writes_on_one_version_one_applies(self, space: _Namespace) -> None:
        def increment() -> int:
            applied = 0
            for _ in _rounds():
                old, _parts = space.call("get", "key", ())
                new = _record("key", b"%d" % (int(old.head) + 1), ["group"])
                applied += space.call("put", Write("key", old, new)).applied
            return applied

        space.store("key", b"0", ["group"])
        total = sum(_race(*[increment] * 4))
        stored = space.records["key"] = space.call("get", "key", ())[0]
        assert int(stored.head) == total, "Two writes on one version were both applied."

    def test_of_racing_creators_and_removers_one_wins(self, space: _Namespace) -> None:
        def create() -> list[Outcome]:
            return [space.call("put", _creation(f"k{number}")) for number in _rounds()]

        def remove() -> int:
            removals = (Write(key, old, None) for key, old in space.records.items())
            return sum(space.call("put", write).applied for write in removals)

        keys = _check_creations(space, chain(*_race(*[create] * 4)))
        assert sum(_race(*[remove] * 4)) == len(keys)
        space.records.clear()

    def test_racing_writes_get_their_own_sequences_and_counts(self, space: _Namespace) -> None:
        def create() -> list[Outcome]:
            return [space.call("put", _creation(uuid.uuid4().hex)) for _ in _rounds()]

        outcomes = [*chain(*_race(*[create] * 4))]
        assert len(_check_creations(space, outcomes)) == len(outcomes)

    def test_a_read_never_sees_half_a_write(self, space: _Namespace) -> None:
        def write(number: int) -> None:
            content = b"%d" % number
            space.store("key", content, parts={"a": content, "b": content}, drop_all=True)

        def look() -> None:
            record, parts = space.call("get", "key", ("a", "b"))
            assert dict(parts) == {"a": record.head, "b": record.head}

        _watch(write, look)

    def test_counters_and_scans_never_see_half_a_write(self, space: _Namespace) -> None:
        def write(number: int) -> None:
            groups = ["group", "odd" if number % 2 else "even"]
            space.store("key", b"", groups, number, counters={"up": 1, "down": -1})

        def look() -> None:
            assert sum(space.call("counters", ["up", "down"]).values()) == 0
            assert len(space.call("scan", ["odd", "even"], "oldest", None, _MANY)) == 1
            assert space.call("count", "group", None, _MANY) == 1

        _watch(write, look)

    # Real stores

    def test_a_store_keeps_orders_and_expires_sessions(self, backend: Backend) -> None:
        now = 1_767_225_600.0
        with _store(backend, _fresh_name(), lambda: now, ttl=60, max_turns_per_session=2) as store:
            ann = store.for_owner("ann")
            with ann.open("é\0") as session:
                session.state["items"] = ["tea"]
            for question in ("first", "second", "third"):
                now += 10
                ann.record("chat", question, "answer")
            snapshot = ann.snapshot("é\0")
            assert snapshot is not None and snapshot.state == {"items": ["tea"]}
            assert [turn.question for turn in ann.history("chat")] == ["second", "third"]
            assert [each.session_id for each in ann.list_sessions()] == ["chat", "é\0"]
            assert store.for_owner("bob").list_sessions() == []
            now += 45
            assert (store.session_count(), store.prune(), store.stats().expired) == (1, 1, 1)

    def test_stores_lose_no_update_from_threads_or_tasks(self, backend: Backend) -> None:
        name = _fresh_name()
        with _store(backend, name) as first, _store(backend, name) as second:

            def from_a_thread() -> None:
                for _ in range(20):
                    with first.open("shared") as session:
                        session.state["n"] = session.state.get("n", 0) + 1

            async def increment(session_id: str) -> None:
                async with second.open(session_id) as session:
                    session.state["n"] = session.state.get("n", 0) + 1

            async def from_tasks() -> None:
                await asyncio.gather(*map(increment, ["shared", "a", "b", "c"] * 20))

            _race(from_a_thread, from_a_thread, lambda: asyncio.run(from_tasks()))
            for session_id, expected in {"shared": 60, "a": 20, "b": 20, "c": 20}.items():
                with first.open(session_id, readonly=True) as session:
                    assert session.state == {"n": expected}

    def test_racing_stores_evict_exactly_what_is_in_excess(self, backend: Backend) -> None:
        name = _fresh_name()
        with _store(backend, name, max_sessions_per_owner=10) as store:

            def create() -> None:
                with _store(backend, name, max_sessions_per_owner=10) as own:
                    for _ in range(25):
                        own.for_owner("ann").record(uuid.uuid4().hex, "question", "answer")

            _race(*[create] * 4)
            assert (store.session_count(), store.stats().evicted) == (10, 90)
