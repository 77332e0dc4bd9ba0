"""What formats 2 and 3 stored must open for ever. Released samples are never made again."""

import json
import shutil
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from support.contents import notes_of
from support.processes import durable
from support.samples import KEYS, ODD, add_once, open_store

from sessionkit import Change, Reason, SessionNotFound, Stats, Turn
from sessionkit.backends import PostgresBackend

START = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.fixture
def sample(place, number):
    samples = Path(__file__).with_name(f"format{number}")
    if place.url.startswith("sqlite"):
        shutil.copy(samples / "sessions.db", place.path)
        yield place.backend()
    elif place.url.startswith("redis"):
        commands = json.loads((samples / "redis.json").read_text())
        for command in commands:  # Each character stands for a byte.
            place.client.execute_command(*(each.encode("latin-1") for each in command))
        yield place.backend()
        place.client.delete(*place.client.keys("sessionkit:{sample%20*"))
    else:
        with place.server.connect() as connection:
            connection.execute((samples / "postgres.sql").read_text("utf-8"))
        yield PostgresBackend(place.url, schema="sample")
        place.server.sql("DROP SCHEMA sample CASCADE")


@durable
@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize("number", [2, 3])
def test_a_store_opens_whole_and_takes_writes(sample, kind, clock):
    with open_store(sample, kind, clock) as store:
        ann = store.for_owner("ann")
        found = ann.snapshot(ODD)
        assert found.state == {"word-field": ["word-value", date(2026, 1, 2), Decimal("1.10")]}
        assert found.turns == [
            Turn(number=1, question="q", answer=ODD, at=START),
            Turn(number=2, question="word-question", answer="word-answer\r\n\u2028", at=START),
        ]
        assert found.changes == [
            Change(tool="word-tool", summary="word-summary", at=START),
            Change(tool="quiet", summary=None, at=START),
        ]
        assert (found.counters, found.alerts) == ({"word-counter": 1.5}, {"word-alert": 1})
        ids = ["held when closed", "@conversation:0123456789abcdef", ODD, "with its own ttl"]
        assert [each.session_id for each in store.list_sessions()] == ids
        assert store.stats() == Stats(sessions=4, created=6, expired=0, evicted=1, deleted=1)
        for reason in ("evicted", "deleted"):
            with pytest.raises(SessionNotFound, match=reason), store.open(reason, create=False):
                pass
        assert add_once(store) == 1
        with ann.open(ODD) as session:
            assert session.blobs.sizes() == {"../word-name.txt": 9, "empty": 0}
            assert session.blobs.read("../word-name.txt") == b"word-blob"
            assert notes_of(store).get(session) == "word-document"
            session.record("new", "a")
        with store.open("held when closed", timeout=0) as session:
            assert session.is_blank
        clock.advance(101)
        with store.open("with its own ttl") as session:
            assert (session.ttl, store.session_count()) == (timedelta(seconds=1000), 1)


@durable
@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize("number", [3])
def test_format_3_keeps_titles_revisions_sizes_and_the_details_of_endings(sample, kind, clock):
    with open_store(sample, kind, clock, undo_depth=2) as store:
        ann = store.for_owner("ann")
        [info] = ann.list_sessions()
        assert (info.title, info.size) == ("Title é", ann.usage().bytes)
        assert store.usage().bytes == sum(each.size for each in store.list_sessions()) > info.size
        ended = store.ending("evicted")
        assert (ended.reason, ended.at, ended.bound) == (Reason.EVICTED, START, "max_sessions")
        with ann.open(ODD) as session:
            kept = [(each.number, each.parent, each.at) for each in session.revisions()]
            assert kept == [(2, 1, START), (1, 0, START), (0, None, START)]
            session.undo()
        with ann.open(ODD) as session:
            assert session.state == {"word-field": "earlier"}
            assert session.blobs.read("../word-name.txt") == b"earlier"
