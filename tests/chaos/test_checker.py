"""The fault run's checker notices faults that are planted on purpose."""

import pytest

from chaos import workload
from chaos.checker import check
from chaos.run import run
from sessionkit.backends import MemoryBackend

pytestmark = pytest.mark.posix


def test_a_run_finds_a_backend_that_forgets_writes(tmp_path):
    report = run("sqlite", 1, 0, tmp_path, planted=True)
    assert any(problem.startswith("lost:") for problem in report.problems)


def change_the_document(session, document):
    document.edit(session).append("stray")


def change_the_blob(session, document):
    session.blobs.put("names", b"stray")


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
