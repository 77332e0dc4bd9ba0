"""What version 1 of the archive format holds must restore for ever. The sample never changes."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from support.contents import files_of, snapshots
from support.processes import every_backend

from sessionkit import Change, Snapshot, Turn

START = datetime(2026, 1, 1, tzinfo=UTC)
ODD = "é\0\ud83d\ude00😀"


@pytest.mark.posix
@every_backend
def test_the_sample_archive_restores(make):
    store = make()
    assert store.restore(Path(__file__).with_name("archive1.zip")) == 2
    newest, cart = snapshots(store)
    assert (newest.session_id, newest.last_active) == (ODD, START + timedelta(seconds=1.5))
    assert cart == Snapshot(
        session_id="cart",
        owner="ann",
        created_at=START,
        last_active=START,
        turn_count=1,
        turns=[Turn(number=1, question="tea-question", answer="tea-answer\r\n\u2028", at=START)],
        changes=[
            Change(tool="tea-tool", summary="tea-summary", at=START),
            Change(tool="quiet", summary=None, at=START),
        ],
        counters={"tea-counter": 1.5},
        alerts={"tea-alert": 1},
        state={"tea-field": ["tea-value", date(2026, 1, 2), Decimal("1.10")]},
    )
    assert files_of(store, ODD) == ({}, None, {}, timedelta(0), False)
    assert files_of(store, "cart", "ann")[:3] == (
        {"../tea-name.txt": b"tea-blob", "empty": b""},
        "tea-document",
        {"in": False, "in/é ü.csv": (b"tea-file", False), "run.sh": (b"", True), "empty": False},
    )
