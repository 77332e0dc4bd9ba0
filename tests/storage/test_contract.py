"""The contract passes our backends, and fails backends that are broken on purpose."""

import subprocess
import sys
import time

import pytest
from attrs import evolve

from sessionkit.backends import MemoryBackend, SQLiteBackend
from sessionkit.testing import BackendContract


class TestMemory(BackendContract):
    @pytest.fixture
    def backend(self):
        return MemoryBackend()


class TestSQLite(BackendContract):
    @pytest.fixture
    def backend(self, tmp_path):
        return SQLiteBackend(tmp_path / "sessions.db", fsync=False)


def round_trip():
    """What lies between two statements to a database. Without it, threads may never overlap."""
    time.sleep(0.001)


class ChecksThenWrites(MemoryBackend):
    def put(self, namespace, write):
        old, _ = self.get(namespace, write.key, ())
        round_trip()
        if (old and old.version) != (write.expected and write.expected.version):
            return super().put(namespace, write)
        while True:
            outcome = super().put(namespace, evolve(write, expected=old))
            if outcome.applied:
                return outcome
            old = outcome.record


class ReadsPartsLater(MemoryBackend):
    def get(self, namespace, key, parts):
        record, _ = super().get(namespace, key, ())
        round_trip()
        return record, super().get(namespace, key, parts)[1]


class OrdersAsText(MemoryBackend):
    def scan(self, namespace, groups, order, after, limit):
        found = super().scan(namespace, groups, order, after, 10_000)
        if order != "earliest":
            found.sort(key=lambda record: str(record.sequence), reverse=order == "newest")
        return found[:limit]


class IgnoresCaseInNamespaces(MemoryBackend):
    def get(self, namespace, key, parts):
        return super().get(namespace.lower(), key, parts)


class LosesCounts(MemoryBackend):
    def __init__(self):
        super().__init__()
        self.totals = {}

    def put(self, namespace, write):
        before = self.counters(namespace, write.counters)
        round_trip()
        outcome = super().put(namespace, write)
        if not outcome.applied:
            return outcome
        after = {name: before[name] + amount for name, amount in write.counters.items()}
        self.totals.update(after)
        return evolve(outcome, counters=after)

    def counters(self, namespace, names):
        return {name: self.totals.get(name, 0) for name in names}


class KeepsDroppedParts(MemoryBackend):
    def put(self, namespace, write):
        return super().put(namespace, evolve(write, drop=()))


class LeavesTails(MemoryBackend):
    """It stores a part in chunks, and overwrites only as many as the new content needs."""

    def put(self, namespace, write):
        _, old = self.get(namespace, write.key, list(write.parts))
        parts = {
            name: content + old.get(name, b"")[(len(content) // 100_000 + 1) * 100_000 :]
            for name, content in write.parts.items()
        }
        return super().put(namespace, evolve(write, parts=parts))


class NeverExpiresLeases(MemoryBackend):
    lease = 0.04


@pytest.mark.parametrize(
    ("broken", "check"),
    [
        (ChecksThenWrites, BackendContract.test_of_racing_writes_on_one_version_one_applies),
        (ReadsPartsLater, BackendContract.test_a_read_never_sees_half_a_write),
        (OrdersAsText, BackendContract.test_scans_start_after_a_sequence_and_stop_at_the_limit),
        (IgnoresCaseInNamespaces, BackendContract.test_namespaces_share_nothing),
        (LosesCounts, BackendContract.test_racing_writes_get_their_own_sequences_and_counts),
        (KeepsDroppedParts, BackendContract.test_parts_are_stored_and_dropped_one_by_one),
        (LeavesTails, BackendContract.test_a_large_part_leaves_no_tail_when_it_shrinks),
        (NeverExpiresLeases, BackendContract.test_a_lease_runs_out_unless_it_is_renewed),
    ],
)
def test_the_contract_catches_a_broken_backend(broken, check):
    with pytest.raises(AssertionError):
        check(BackendContract(), broken())


def test_the_testing_module_needs_no_pytest():
    script = "import sys; sys.modules['pytest'] = None; from sessionkit.testing import *"
    subprocess.run([sys.executable, "-c", script], check=True)
