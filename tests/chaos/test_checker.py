"""The fault run's checker notices faults that are planted on purpose."""

import pytest
from attrs import evolve
from support.places import MemoryPlace

from chaos import workload
from chaos.checker import check
from chaos.run import run
from sessionkit.backends import MemoryBackend, Write

pytestmark = pytest.mark.posix


def test_a_run_finds_a_backend_that_forgets_writes(tmp_path):
    report = run("sqlite", 1, 0, tmp_path, planted=True)
    assert any(problem.startswith("lost:") for problem in report.problems)


def change_the_document(session, document):
    document.edit(session).append("stray")


def change_the_blob(session, document):
    session.blobs.put("names", b"stray")


def go_back_silently(session, document):
    session.undo()


def write_again(session, document):
    workload.add_name(session, document, "first")


@pytest.mark.parametrize(
    ("tamper", "entry", "found"),
    [
        (None, ("acknowledged", "update", "a", "first"), []),
        (None, ("failed", "update", "a", "second"), []),
        (None, ("acknowledged", "update", "a", "second"), ["lost"]),
        (None, ("rolled back", "roll_back", "a", "first"), ["kept"]),
        (None, ("refused", "update", "a", "first"), ["kept"]),
        (None, ("acknowledged", "create_and_delete", "a", "first"), ["revived"]),
        (None, ("wrong", "read", "a", "second", "a traceback"), ["wrong"]),
        (write_again, ("acknowledged", "update", "a", "first"), ["doubled"]),
        (change_the_document, ("acknowledged", "update", "a", "first"), ["torn"]),
        (change_the_blob, ("acknowledged", "update", "a", "first"), ["torn"]),
        (go_back_silently, ("acknowledged", "update", "a", "first"), ["torn"]),
        (None, ("acknowledged", "undo", "a", "second"), ["lost"]),
        (None, ("forked", "fork", "ses_1", "second"), ["lost"]),
    ],
)
def test_each_kind_of_problem_is_named(tamper, entry, found):
    store, document = workload.open_store(MemoryBackend())
    with store:
        with store.open("a") as session:
            workload.add_name(session, document, "first")
        if tamper:
            with store.open("a") as session:
                tamper(session, document)
        assert [problem.partition(":")[0] for problem in check(store, document, [entry])] == found


@pytest.mark.parametrize(
    ("damage", "found"),
    [
        ({"drop": ["s1"]}, {"missing", "unreadable"}),
        ({"drop": ["p1"]}, {"missing", "unreadable"}),
        ({"parts": {"s0": b"{}"}}, {"unreadable", "plain"}),
        ({"counters": {"bytes": 1}}, {"miscounted"}),
    ],
)
def test_damage_to_what_is_stored_is_named(damage, found):
    place = MemoryPlace()
    store, document = workload.open_store(place.backend())
    with store:
        for name in ("first", "second"):
            with store.open("a") as session:
                workload.add_name(session, document, name)
        (record,) = place.records()
        write = Write(record.key, record, evolve(record, version="damaged"), **damage)
        assert place.backend().put("default", write).applied
        assert {problem.partition(":")[0] for problem in check(store, document, [])} == found


def test_a_piece_that_no_revision_names_is_found(monkeypatch):
    store, document = workload.open_store(backend := MemoryBackend())
    put = backend.put
    monkeypatch.setattr(backend, "put", lambda shard, write: put(shard, evolve(write, drop=[])))
    with store:
        for name in "abcde":
            with store.open("a") as session:
                workload.add_name(session, document, name)
        assert [problem.partition(":")[0] for problem in check(store, document, [])] == ["orphaned"]
