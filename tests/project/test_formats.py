"""What format 1 stored must open for ever. The samples are never regenerated."""

import json
import shutil
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

import pytest
from attrs import Factory, define
from support.contents import snapshots
from support.dumps import raw_database
from support.processes import on
from support.toy import ToyAdapter, signed_in

from sessionkit import Change, SessionNotFound, SessionStore, Stats, Turn
from sessionkit.adapters import Caller, by_conversation, by_transport, by_user
from sessionkit.status import Status, StatusBoard

SAMPLES = Path(__file__).with_name("format1")
START = datetime(2026, 1, 1, tzinfo=UTC)
ODD = "é\0\ud83d\ude00😀"


class Colour(Enum):
    RED = "red"


@define
class Everything:
    times: tuple[datetime, date, time, timedelta] | None = None
    others: tuple[bytes, Path, Decimal, UUID, float, Colour] | None = None
    groups: dict[int, set[str]] = Factory(dict)


STATE = Everything(
    (START, date(2026, 2, 3), time(4, 5), timedelta(1, 2, 3)),
    (b"\0\xff", Path("a/b"), Decimal("1.10"), UUID(int=7), float("inf"), Colour.RED),
    {1: {ODD}},
)


def load_sample(place):
    if place.url.startswith("sqlite"):
        shutil.copy(SAMPLES / "sessions.db", place.path)
        return
    for name, (kind, content) in json.loads((SAMPLES / "redis.json").read_text()).items():
        key, *values = (
            each.encode("latin-1") for each in (name, *content)
        )  # Each character stands for a byte.
        place.client.execute_command(
            {"hash": "HSET", "list": "RPUSH", "zset": "ZADD"}[kind], place.prefix + key, *values
        )


@on("sqlite", "redis")
def test_a_store_of_format_1_opens_whole_and_takes_writes(make, place):
    load_sample(place)
    store = make(state=Everything, migrations=[dict], max_sessions=2, max_turns_per_session=2)
    found = store.for_owner("ann").snapshot(ODD)
    assert (found.state, found.created_at, found.last_active) == (STATE, START, START)
    assert found.turns == [
        Turn(number=number, question=f"q{number}", answer=ODD, at=START) for number in (1, 2)
    ]
    assert found.changes == [
        Change(tool="add", summary=ODD, at=START),
        Change(tool="save", summary=None, at=START),
    ]
    assert (found.counters, found.alerts) == ({"calls": 3, "cost": 0.5}, {ODD: 1})
    assert [each.session_id for each in store.list_sessions()] == ["held when killed", ODD]
    assert store.stats() == Stats(sessions=2, created=4, expired=0, evicted=1, deleted=1)
    for reason in ("evicted", "deleted"):
        with (
            pytest.raises(SessionNotFound, match=f"was {reason}"),
            store.open(reason, create=False),
        ):
            pass
    with store.open("held when killed", timeout=0) as session:
        assert session.state == Everything()
    assert store.for_owner("ann").record(ODD, "q3", "a") == (1, 2)
    store.record("new", "q", "a")
    assert [each.session_id for each in store.list_sessions()] == ["new", ODD]


@on("sqlite", "redis")
def test_a_store_of_format_1_is_exported(make, place, clock, tmp_path):
    load_sample(place)
    store = make(state=Everything, migrations=[dict])
    assert store.export(tmp_path / "all.zip") == 2
    with SessionStore(state=Everything, migrations=[dict], clock=clock) as other:
        other.restore(tmp_path / "all.zip")
        assert store.restore(tmp_path / "all.zip") == 0
        assert snapshots(other) == snapshots(store)


@pytest.mark.posix
@on("sqlite", "redis")
def test_erasing_an_owner_reaches_what_format_1_stored(make, place):
    load_sample(place)
    assert b"cost" in raw_database(place)
    assert make().for_owner("ann").erase() == 1
    assert [word for word in (b"cost", "😀".encode()) if word in raw_database(place)] == []


@pytest.mark.posix
def test_status_files_of_format_1_open(clock):
    board = StatusBoard("shop", directory=SAMPLES / "status", clock=clock)
    expected = Status(
        session_id="A:b",
        project_root="/a/proj",
        started_at=START,
        updated_at=START,
        counters={"tool_calls": 3},
        alerts={"blocked": 1},
        host_pid=10**7,
        host_started=12.5,
    )
    assert board.load("A:b") == board.load() == board.for_dir("/a/proj/sub") == expected


@on("sqlite", "redis")
def test_callers_keep_the_ids_and_paths_under_which_their_sessions_were_stored(
    make, place, tmp_path
):
    def tenant(caller):
        return "acme"

    load_sample(place)
    store = make(state=Everything, migrations=[dict], workspace_root=tmp_path)
    store.delete("held when killed")
    with store.for_owner("ann").open(ODD) as session:
        origin_and_uid = session.workspace.relative_to(tmp_path).parts
    stored = (
        SAMPLES / ("sessions.db" if place.url.startswith("sqlite") else "redis.json")
    ).read_bytes()
    assert [part.encode() in stored for part in origin_and_uid] == [True, True]
    sessions, keys = (
        ToyAdapter(store, identify=(by_conversation, by_transport, by_user, tenant)),
        [],
    )
    callers = [
        signed_in("ann", meta={"threadId": "x" * 600}),
        Caller(transport_id="t"),
        signed_in("ann"),
        Caller(),
    ]
    for caller in [*callers, Caller(token=SimpleNamespace(token="t"))]:
        with sessions.open(caller) as session:
            keys.append((session.owner, session.id))
    assert keys == [
        ("https://id.example|ann", "@conversation#5130b33e6b87fbf5316ed9049e98924e"),
        (None, "@transport:t"),
        ("https://id.example|ann", "@user:me"),
        (None, "@tenant.1:acme"),
        ("token:e3b98a4da31a127d4bde6e43033f66ba", "@user:me"),
    ]
