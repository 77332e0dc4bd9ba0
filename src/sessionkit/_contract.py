"""The tests that every backend must pass. They use public names only, and do not import pytest."""

import asyncio
import random
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from attrs import evolve

from . import SessionConfig, SessionStore
from .backends import Backend, Busy, Outcome, Record, Write

T = TypeVar("T")

_EVERY_BYTE = bytes(range(256))
_MANY = 10_000
# Names that a careless query, pattern, separator or collation would confuse.
_ODD_NAMES = [
    *("a", "A", "a ", " a", "a%", "a_", "a*", "a?", "ab", "a:b", "a/b", "a,b", "a|b", "a.b"),
    *("{a}", "[a]", "(a", "'a", '"a', "a\\", "-", "+", "~", "0", "00", "1e1", "10", "NULL"),
    *("head", "version", "meta", "x" * 199 + "y", "x" * 200),
]


def _patiently(call: Callable[..., T], *arguments: object) -> T:
    """Try again while the backend is `Busy`, as a store does."""
    deadline = time.monotonic() + 10
    while True:
        try:
            return call(*arguments)
        except Busy:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.001)


def _record(
    key: str, head: bytes = b"", groups: tuple[str, ...] = (), time: int | None = None
) -> Record:
    return Record(key, uuid.uuid4().hex[:20], head, groups, time)


class _Namespace:
    """A backend's calls on one namespace."""

    def __init__(self, backend: Backend, name: str) -> None:
        self.backend = backend
        self.name = name

    def get(self, key: str, *parts: str) -> tuple[Record | None, dict[str, bytes]]:
        record, found = _patiently(self.backend.get, self.name, key, parts)
        return record, dict(found)

    def put(self, write: Write) -> Outcome:
        return _patiently(self.backend.put, self.name, write)

    def store(self, new: Record, **options: Any) -> Record:
        """Write a record over whatever is there, and return it with its sequence number."""
        outcome = self.put(Write(new.key, self.get(new.key)[0], new, **options))
        assert outcome.applied, "A write that expected the stored version was refused."
        assert outcome.record is not None
        return outcome.record

    def remove(self, key: str, **options: Any) -> Outcome:
        return self.put(Write(key, self.get(key)[0], None, **options))

    def scan(
        self, groups: str | list[str], order: str, after: int | None = None, limit: int = _MANY
    ) -> list[Record]:
        names = [groups] if isinstance(groups, str) else groups
        return _patiently(self.backend.scan, self.name, names, order, after, limit)

    def count(self, group: str, times: range | None = None, limit: int = _MANY) -> int:
        return _patiently(self.backend.count, self.name, group, times, limit)

    def walk(self, after: str = "", limit: int = _MANY) -> list[Record]:
        return _patiently(self.backend.walk, self.name, after, limit)

    def counters(self, *names: str) -> dict[str, int]:
        return dict(_patiently(self.backend.counters, self.name, names))

    def set_alive(self, holder: str, alive: bool) -> None:
        _patiently(self.backend.set_alive, self.name, holder, alive)

    def is_alive(self, holder: str) -> bool:
        return _patiently(self.backend.is_alive, self.name, holder)

    def run_together(self, *calls: tuple[Any, ...]) -> list[Any]:
        """Each call is a method's name, and its arguments after the namespace."""
        named = [(name, (self.name, *arguments)) for name, *arguments in calls]
        results = _patiently(self.backend.run_together, named)
        return [
            _patiently(getattr(self.backend, name), *arguments)
            if isinstance(result, Busy)
            else result
            for (name, arguments), result in zip(named, results, strict=True)
        ]


def _fresh_name() -> str:
    return f"contract-{uuid.uuid4().hex}"


@contextmanager
def _opened(backend: Backend) -> Iterator[_Namespace]:
    backend.open()
    try:
        yield _Namespace(backend, _fresh_name())
    finally:
        backend.close()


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

    _race(writer, reader, reader)


def _check_index(space: _Namespace, stored: Mapping[str, Record], groups: Sequence[str]) -> None:
    assert space.walk() == [stored[key] for key in sorted(stored)]
    for group in groups:
        members = [record for record in stored.values() if group in record.groups]
        members.sort(key=lambda record: record.sequence)
        assert space.scan(group, "oldest") == members
        assert space.scan(group, "newest") == members[::-1]
        assert space.count(group) == len(members)
        timed = [record for record in members if record.time is not None]
        earliest = space.scan(group, "earliest")
        assert sorted(earliest, key=lambda record: record.sequence) == timed
        assert [record.time for record in earliest] == sorted(each.time or 0 for each in timed)
        assert space.count(group, range(-(2**53), 2**53)) == len(timed)


def _check_counts(outcomes: Sequence[Outcome]) -> None:
    """Each write added 1 to the counter "n". It must see itself and those before it."""
    seen = sorted(outcome.counters["n"] for outcome in outcomes)
    assert all(place <= value <= len(seen) for place, value in enumerate(seen, 1))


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

    def test_a_new_namespace_is_empty(self, backend: Backend) -> None:
        with _opened(backend) as space:
            assert space.get("key", "part") == (None, {})
            assert space.counters("counter") == {"counter": 0}
            assert not space.is_alive("holder")
            _check_index(space, {}, ["group"])

    def test_a_record_comes_back_as_it_was_stored(self, backend: Backend) -> None:
        records = [
            _record("bare"),
            _record("binary", _EVERY_BYTE, ("one",), 0),
            _record("large", _EVERY_BYTE * 800, ("one", "two"), 2**53 - 1),
            _record("negative", b"head", ("two", "one"), -(2**53) + 1),
            _record("timeless", b"head", ("one", "two")),
            _record("ungrouped", b"head", (), 1_767_225_600_123_457),
        ]
        with _opened(backend) as space:
            for new in records:
                stored = space.store(new)
                assert stored.sequence > 0
                assert stored == evolve(new, sequence=stored.sequence)
                found, _ = space.get(new.key)
                assert found == stored
                assert type(found.head) is bytes

    def test_a_write_applies_only_to_the_expected_version(self, backend: Backend) -> None:
        with _opened(backend) as space:
            stale = space.store(_record("key", b"first", ("group",), 1))
            current = space.store(_record("key", b"second", ("group",), 2), parts={"part": b"kept"})
            for expected in (None, stale):
                for new in (None, _record("key", b"third", ("other",), 3)):
                    parts = {"part": b"changed"} if new else {}
                    write = Write("key", expected, new, parts, drop_all=True, counters={"n": 1})
                    outcome = space.put(write)
                    assert (outcome.applied, outcome.record) == (False, current)
            assert space.get("key", "part") == (current, {"part": b"kept"})
            assert space.counters("n") == {"n": 0}
            _check_index(space, {"key": current}, ["group", "other"])

    def test_a_late_write_does_not_revive_a_removed_record(self, backend: Backend) -> None:
        with _opened(backend) as space:
            removed = space.store(_record("key"))
            outcome = space.remove("key")
            assert (outcome.applied, outcome.record) == (True, None)
            for new in (None, _record("key")):
                outcome = space.put(Write("key", removed, new))
                assert (outcome.applied, outcome.record) == (False, None)
            assert space.get("key") == (None, {})

    def test_a_write_that_is_sent_twice_applies_once(self, backend: Backend) -> None:
        with _opened(backend) as space:
            write = Write("key", None, _record("key"), counters={"n": 1})
            first, second = space.put(write), space.put(write)
            assert (first.applied, second.applied) == (True, False)
            assert second.record == first.record
            assert space.counters("n") == {"n": 1}

    def test_a_write_without_flush_is_seen_at_once(self, backend: Backend) -> None:
        with _opened(backend) as space:
            stored = space.store(_record("key"), flush=False)
            assert space.get("key") == (stored, {})

    def test_odd_names_are_told_apart(self, backend: Backend) -> None:
        contents = {name: name.encode() for name in _ODD_NAMES}
        with _opened(backend) as space:
            stored = {}
            for number, name in enumerate(_ODD_NAMES, 1):
                new = _record(name, name.encode(), (name,), number)
                stored[name] = space.store(new, parts=contents, counters={name: number})
            for name in _ODD_NAMES:
                assert space.get(name, *_ODD_NAMES) == (stored[name], contents)
            assert space.counters(*_ODD_NAMES) == {name: stored[name].time for name in stored}
            _check_index(space, stored, _ODD_NAMES)

    def test_a_key_and_a_part_do_not_run_together(self, backend: Backend) -> None:
        with _opened(backend) as space:
            for separator in ("", ":", "/", " ", "|"):
                space.store(_record(f"a{separator}b"), parts={"c": b"long key"})
                space.store(_record("a"), parts={f"b{separator}c": b"short key"})
                space.remove("a")
                assert space.get(f"a{separator}b", "c")[1] == {"c": b"long key"}

    def test_namespaces_share_nothing(self, backend: Backend) -> None:
        with _opened(backend) as first:
            endings = ("a", "A", "a:", "a%", "a*", "a_", "a/", "a#1", "a'")
            spaces = [first, *(_Namespace(backend, first.name + each) for each in endings)]
            stored = []
            for space in spaces:
                assert space.get("key", "part") == (None, {})
                assert not space.is_alive("holder")
                new = _record("key", space.name.encode(), ("group",), 1)
                stored.append(space.store(new, parts={"part": new.head}, counters={"n": 1}))
                space.set_alive("holder", True)
            for space, record in zip(spaces, stored, strict=True):
                assert space.get("key", "part") == (record, {"part": record.head})
                assert space.counters("n") == {"n": 1}
                _check_index(space, {"key": record}, ["group"])
                space.remove("key")
                space.set_alive("holder", False)

    def test_records_outlast_closing_and_scrubbing(self, backend: Backend) -> None:
        with _opened(backend) as space:
            kept = space.store(_record("kept", b"head", ("group",), 1), parts={"part": b"kept"})
            space.store(_record("removed", b"head", ("group",), 1), parts={"part": b"removed"})
            space.remove("removed")
            _patiently(backend.scrub, space.name)
            if backend.durable:
                backend.close()
                backend.open()
            assert space.get("kept", "part") == (kept, {"part": b"kept"})
            assert space.store(_record("later")).sequence > kept.sequence

    # Parts

    def test_parts_are_stored_and_dropped_one_by_one(self, backend: Backend) -> None:
        with _opened(backend) as space:
            space.store(_record("key"), parts={"a": _EVERY_BYTE, "b": b"old", "c": b"", "d": b"d"})
            space.store(_record("key"), parts={"b": b"new", "e": b"e"}, drop=["d", "missing"])
            _, parts = space.get("key", *"abcdef")
            assert parts == {"a": _EVERY_BYTE, "b": b"new", "c": b"", "e": b"e"}
            assert {type(content) for content in parts.values()} == {bytes}
            assert space.get("key", "b")[1] == {"b": b"new"}
            assert space.get("key")[1] == {}

    def test_parts_are_read_then_dropped_then_stored(self, backend: Backend) -> None:
        with _opened(backend) as space:
            for dropping in ({"drop": ["a", "b"]}, {"drop_all": True}):
                old = space.store(_record("key"), parts={"a": b"1", "b": b"2"}, drop_all=True)
                write = Write("key", old, _record("key"), {"a": b"3", "c": b"4"}, read=list("abc"))
                outcome = space.put(evolve(write, **dropping))
                assert dict(outcome.parts) == {"a": b"1", "b": b"2"}
                assert space.get("key", *"abc")[1] == {"a": b"3", "c": b"4"}

    def test_parts_go_with_their_record(self, backend: Backend) -> None:
        with _opened(backend) as space:
            space.store(_record("other"), parts={"a": b"other"})
            space.store(_record("key"), parts={"a": b"1", "b": b"2"})
            assert dict(space.remove("key", read=["a"]).parts) == {"a": b"1"}
            assert space.get("key", "a", "b") == (None, {})
            space.store(_record("key"))
            assert space.get("key", "a", "b")[1] == {}
            assert space.get("other", "a")[1] == {"a": b"other"}

    def test_a_part_may_be_large_and_leaves_no_tail_when_it_shrinks(self, backend: Backend) -> None:
        with _opened(backend) as space:
            for size in (4 * 2**20, 2**20 + 1, 2**16, 300, 1, 0):
                content = random.Random(size).randbytes(size)
                stored = space.store(_record("key", content[: size // 32]), parts={"part": content})
                is_exact = space.get("key", "part") == (stored, {"part": content})
                assert is_exact, f"A part of {size} bytes, or its head, came back changed."

    def test_one_call_may_name_thousands_of_parts(self, backend: Backend) -> None:
        parts = {f"t{number}": b"%d" % number for number in range(9000)}
        with _opened(backend) as space:
            old = space.store(_record("key"), parts=parts)
            assert space.get("key", *parts)[1] == parts
            write = Write("key", old, _record("key"), drop=list(parts)[1:], read=list(parts))
            assert dict(space.put(write).parts) == parts
            assert space.get("key", *parts)[1] == {"t0": b"0"}

    # Counters

    def test_counters_add_up(self, backend: Backend) -> None:
        with _opened(backend) as space:
            outcome = space.put(Write("a", None, _record("a"), counters={"x": 2, "y": 0, "z": -1}))
            assert dict(outcome.counters) == {"x": 2, "y": 0, "z": -1}
            outcome = space.put(Write("b", None, _record("b"), counters={"x": 0, "y": 2**40}))
            assert dict(outcome.counters) == {"x": 2, "y": 2**40}
            assert dict(space.remove("a", counters={"x": -2}).counters) == {"x": 0}
            assert space.counters("w", "x", "y", "z") == {"w": 0, "x": 0, "y": 2**40, "z": -1}
            assert space.counters() == {}

    # The index

    def test_a_write_takes_the_next_sequence_or_keeps_its_own(self, backend: Backend) -> None:
        with _opened(backend) as space:
            a = space.store(_record("a", groups=("group",)))
            b = space.store(_record("b", groups=("other",)))
            c = space.store(_record("c"))
            d = space.store(_record("d", groups=("group",)))
            assert a.sequence < b.sequence < c.sequence < d.sequence
            moved = space.store(evolve(_record("b", b"new", ("group",), 5), sequence=b.sequence))
            assert moved.sequence == b.sequence
            assert space.scan("group", "oldest") == [a, moved, d]
            renewed = space.store(_record("a", groups=("group",)))
            assert space.scan("group", "oldest") == [moved, d, renewed]

    def test_scans_start_after_a_sequence_and_stop_at_the_limit(self, backend: Backend) -> None:
        with _opened(backend) as space:
            times = [5, -3, 100, 20, 0, 9, 10, -20, 1000, 7, 8, 6]
            stored = [space.store(_record(f"k{at}", b"", ("group",), at)) for at in times]
            assert space.scan("group", "oldest", None, 2) == stored[:2]
            assert space.scan("group", "newest", None, 2) == [stored[11], stored[10]]
            assert [each.time for each in space.scan("group", "earliest", None, 3)] == [-20, -3, 0]
            middle = stored[5].sequence
            for _ in range(2):  # The record that a page ended with may be gone.
                assert space.scan("group", "oldest", middle, 2) == stored[6:8]
                assert space.scan("group", "newest", middle, 2) == [stored[4], stored[3]]
                space.remove(stored[5].key)
            assert space.scan("group", "oldest", stored[-1].sequence) == []
            assert space.scan("group", "newest", stored[0].sequence) == []

    def test_a_scan_merges_several_groups(self, backend: Backend) -> None:
        memberships = [("x",), ("y", "other"), ("other", "z"), ("z",), ("other", "x"), ("y",)]
        groups = ["z", "x", "y"]
        with _opened(backend) as space:
            space.store(_record("outside", b"", ("other",), -100))
            stored = [
                space.store(_record(f"k{number}", b"", each, -number))
                for number, each in enumerate(memberships)
            ]
            assert space.scan(groups, "oldest") == stored
            assert space.scan(groups, "oldest", stored[0].sequence, 3) == stored[1:4]
            assert space.scan(groups, "newest", stored[5].sequence, 3) == stored[4:1:-1]
            assert space.scan(groups, "earliest", None, 4) == stored[5:1:-1]
            assert space.scan(["missing", "y"], "newest") == [stored[5], stored[1]]

    def test_counts_are_exact_to_the_microsecond(self, backend: Backend) -> None:
        now = 1_767_225_600_000_001
        with _opened(backend) as space:
            for number, at in enumerate([now - 1, now, now, now + 1, None]):
                space.store(_record(f"k{number}", b"", ("group",), at))
            assert space.count("group") == 5
            assert space.count("group", range(now, now + 1)) == 2
            assert space.count("group", range(-(2**53), now)) == 1
            assert space.count("group", range(now, 2**53)) == 3
            assert space.count("group", range(now, now)) == 0
            assert space.count("group", None, 4) == 4
            assert space.count("group", range(now, 2**53), 2) == 2

    def test_a_walk_starts_after_a_key_and_stops_at_the_limit(self, backend: Backend) -> None:
        with _opened(backend) as space:
            stored = {key: space.store(_record(key)) for key in ("b", "a/2", "B", "a", "a/10")}
            assert space.walk("", 2) == [stored["B"], stored["a"]]
            assert space.walk("a", 2) == [stored["a/10"], stored["a/2"]]
            assert space.walk("a/3") == [stored["b"]]
            assert space.walk("b") == []

    def test_the_index_follows_random_writes(self, backend: Backend) -> None:
        choose = random.Random(2)
        groups = ["x", "y", "z"]
        stored: dict[str, Record] = {}
        with _opened(backend) as space:
            for step in range(1, 201):
                key = f"k{choose.randrange(15)}"
                if choose.random() < 0.2:
                    assert space.put(Write(key, stored.pop(key, None), None)).applied
                    continue
                chosen = tuple(choose.sample(groups, choose.randrange(3)))
                new = _record(key, b"%d" % step, chosen, choose.choice([None, -1, 0, 1, step]))
                if key in stored and choose.random() < 0.3:
                    new = evolve(new, sequence=stored[key].sequence)
                stored[key] = space.store(new)
                if step % 20 == 0:
                    _check_index(space, stored, groups)

    # Holders

    def test_a_holder_is_alive_until_it_leaves(self, backend: Backend) -> None:
        with _opened(backend) as space:
            for holder in ("first", "second", "first"):
                space.set_alive(holder, True)
            assert space.is_alive("first")
            assert not space.is_alive("third")
            for holder in ("first", "first", "third"):
                space.set_alive(holder, False)
            assert not space.is_alive("first")
            assert space.is_alive("second")
            space.set_alive("second", False)

    def test_a_lease_runs_out_unless_it_is_renewed(self, backend: Backend) -> None:
        lease = backend.lease
        with _opened(backend) as space:
            space.set_alive("silent", True)
            space.set_alive("renewing", True)
            if lease is not None and lease <= 2:
                for _ in range(5):
                    time.sleep(lease / 4)
                    space.set_alive("renewing", True)
                assert not space.is_alive("silent")
            assert space.is_alive("renewing")
            space.set_alive("silent", False)
            space.set_alive("renewing", False)

    # Calls that are run together

    def test_calls_run_together_each_get_their_result(self, backend: Backend) -> None:
        with _opened(backend) as space:
            old = space.store(_record("old", b"", ("group",), 1), parts={"part": b"old"})
            space.set_alive("holder", True)
            created, refused, found, scanned, counted, walked, counters, alive = space.run_together(
                ("put", Write("young", None, _record("young"), {"part": b"young"})),
                ("put", Write("old", None, _record("old"))),
                ("get", "old", ["part"]),
                ("scan", ["group"], "oldest", None, 5),
                ("count", "group", range(2), 5),
                ("walk", "", 1),
                ("counters", ["n"]),
                ("is_alive", "holder"),
            )
            assert created.applied
            assert space.get("young", "part") == (created.record, {"part": b"young"})
            assert (refused.applied, refused.record) == (False, old)
            assert (found[0], dict(found[1])) == (old, {"part": b"old"})
            assert (scanned, counted, walked) == ([old], 1, [old])
            assert (dict(counters), alive) == ({"n": 0}, True)
            space.run_together(("set_alive", "holder", False), ("get", "old", []))
            assert not space.is_alive("holder")

    def test_of_two_writes_run_together_on_one_version_one_applies(self, backend: Backend) -> None:
        keys = [f"k{number}" for number in range(100)]
        with _opened(backend) as space:
            writes = [Write(key, None, _record(key), counters={"n": 1}) for key in keys * 2]
            outcomes = space.run_together(*(("put", write) for write in writes))
            applied = [outcome for outcome in outcomes if outcome.applied]
            assert sorted(outcome.record.key for outcome in applied) == sorted(keys)
            _check_counts(applied)
            assert len({outcome.record.sequence for outcome in applied}) == 100

    # Races

    def test_of_racing_writes_on_one_version_one_applies(self, backend: Backend) -> None:
        with _opened(backend) as space:
            space.store(_record("key", b"0", ("group",)))

            def increment() -> int:
                applied = 0
                for _ in _rounds():
                    old, _parts = space.get("key")
                    assert old is not None
                    new = _record("key", b"%d" % (int(old.head) + 1), ("group",))
                    applied += space.put(Write("key", old, new)).applied
                return applied

            total = sum(_race(*[increment] * 4))
            heads = [int(record.head) for record in space.scan("group", "oldest")]
            assert heads == [total], "Two writes that expected the same version were both applied."

    def test_of_racing_creators_and_removers_one_wins(self, backend: Backend) -> None:
        with _opened(backend) as space:

            def create() -> list[str]:
                writes = (Write(f"k{n}", None, _record(f"k{n}")) for n in _rounds())
                return [write.key for write in writes if space.put(write).applied]

            created = [key for keys in _race(*[create] * 4) for key in keys]
            stored = space.walk()
            assert sorted(created) == [record.key for record in stored]

            def remove() -> int:
                return sum(space.put(Write(old.key, old, None)).applied for old in stored)

            assert sum(_race(*[remove] * 4)) == len(stored)

    def test_racing_writes_get_their_own_sequences_and_counts(self, backend: Backend) -> None:
        with _opened(backend) as space:

            def create() -> list[Outcome]:
                records = (_record(uuid.uuid4().hex, b"", ("group",)) for _ in _rounds())
                return [space.put(Write(new.key, None, new, counters={"n": 1})) for new in records]

            outcomes = [outcome for each in _race(*[create] * 4) for outcome in each]
            total = len(outcomes)
            assert space.counters("n") == {"n": total}
            _check_counts(outcomes)
            assert len({record.sequence for record in space.scan("group", "oldest")}) == total

    def test_a_read_never_sees_half_a_write(self, backend: Backend) -> None:
        with _opened(backend) as space:

            def write(number: int) -> None:
                content = b"%d" % number
                parts = {"a": content, "b": content}
                space.store(_record("key", content), parts=parts, drop_all=True)

            def look() -> None:
                record, parts = space.get("key", "a", "b")
                assert record is not None
                assert parts == {"a": record.head, "b": record.head}

            write(-1)
            _watch(write, look)

    def test_counters_and_scans_never_see_half_a_write(self, backend: Backend) -> None:
        with _opened(backend) as space:

            def write(number: int) -> None:
                new = _record("key", b"", ("group", "odd" if number % 2 else "even"), number)
                space.store(new, counters={"up": 1, "down": -1})

            def look() -> None:
                assert sum(space.counters("up", "down").values()) == 0
                assert len(space.scan(["odd", "even"], "oldest")) == 1
                assert space.count("group") == 1

            write(-1)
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
            assert snapshot is not None
            assert snapshot.state == {"items": ["tea"]}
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
