from datetime import UTC, datetime

import pytest
from support.processes import every_backend

from sessionkit import Change, LimitExceeded, SessionInfo, Turn

START = datetime(2026, 1, 1, tzinfo=UTC)


def questions(turns):
    return [turn.question for turn in turns]


@every_backend
def test_the_third_record_at_a_cap_of_two(stores):
    store = stores(max_turns_per_session=2)
    assert [store.record("a", str(n), "") for n in range(3)] == [(0, 1), (1, 2), (1, 2)]
    assert store.history("a") == [
        Turn(number=n, question=str(n), answer="", at=START) for n in (1, 2)
    ]


def test_an_unknown_session_reads_as_nothing(store):
    assert (store.history("a"), store.recent_history("a", 3), store.snapshot("a")) == ([], [], None)
    assert (store.contains("a"), store.session_count(), store.list_sessions()) == (False, 0, [])
    assert store.delete("a") is False
    assert store.stats().created == 0


def test_recent_history_stops_at_the_first_turn_that_does_not_fit(store):
    for question in ("a", "b" * 9, "cc", "dd"):
        store.record("s", question, "!")
    assert questions(store.recent_history("s", 2)) == ["cc", "dd"]
    assert len(store.recent_history("s", 10**30)) == 4
    assert store.recent_history("s", 0) == []
    assert questions(store.recent_history("s", 4, max_chars=8)) == ["cc", "dd"]
    assert questions(store.recent_history("s", 4, max_chars=6)) == ["cc", "dd"]
    assert questions(store.recent_history("s", 4, max_chars=5)) == ["dd"]
    assert store.recent_history("s", 4, max_chars=0) == []


def test_history_is_trimmed_by_characters_not_bytes(stores):
    store = stores(max_history_chars=10)
    for letter in "äö😀":
        result = store.record("s", letter * 3, letter * 2)
    assert result == (1, 2)
    assert questions(store.history("s")) == ["ööö", "😀😀😀"]


def test_an_oversized_turn_changes_nothing(stores):
    store = stores(max_history_chars=10)
    store.record("s", "12345", "67890")
    for session_id in ("s", "new"):
        with pytest.raises(LimitExceeded, match="max_history_chars"):
            store.record(session_id, "123456", "67890")
    assert (questions(store.history("s")), store.session_count()) == (["12345"], 1)


@pytest.mark.parametrize(
    "text", ["\0", "a\0b", "\ud800", "\ud83d\ude00", "\udc00\ud800", '{x}"\\\n%s', "😀", " 1:a "]
)
@every_backend
def test_all_text_comes_back_as_it_went_in(store, text):
    view = store.for_owner(text)
    view.record(text, text, text)
    with view.open(text) as session:
        session.state[text] = [text]
        session.record_change(text, text)
        session.alert(text)
        session.count(**{text: 2})
    found = view.snapshot(text)
    assert (found.session_id, found.owner, found.state) == (text, text, {text: [text]})
    assert found.turns == [Turn(number=0, question=text, answer=text, at=START)]
    assert found.changes == [Change(tool=text, summary=text, at=START)]
    assert (found.alerts, found.counters) == ({text: 1}, {text: 2})
    info = SessionInfo(
        session_id=text, owner=text, created_at=START, last_active=START, turn_count=1
    )
    assert store.list_sessions() == view.list_sessions() == [info]


def test_a_block_reads_its_own_turns_trimmed_as_they_will_be_stored(stores):
    store = stores(max_turns_per_session=3)
    store.record("s", "0", "")
    store.record("s", "1", "")
    with store.open("s") as session:
        session.record("2", "")
        session.record("3", "")
        seen = session.history()
        assert questions(session.recent_history(2)) == ["2", "3"]
        assert questions(store.history("s")) == ["0", "1"]
    assert [turn.number for turn in seen] == [1, 2, 3]
    assert store.history("s") == seen


def test_record_does_not_wait_for_a_block_and_both_turns_are_kept(store):
    with store.open("s") as session:
        session.record("inside", "")
        assert store.record("s", "outside", "") == (0, 1)
    assert [(turn.number, turn.question) for turn in store.history("s")] == [
        (0, "outside"),
        (1, "inside"),
    ]


def test_the_change_log_is_capped_and_summaries_are_cut(stores):
    store = stores(max_changes=2)
    with store.open("s") as session:
        session.record_change("first")
    with store.open("s") as session:
        session.record_change("second")
        session.record_change("third", "x" * 5000)
        seen = session.changes()
    assert [(change.tool, change.summary) for change in seen] == [
        ("second", None),
        ("third", "x" * 4000),
    ]
    assert store.snapshot("s").changes == seen


async def test_the_session_reads_as_coroutines(make):
    async with make().open("s") as session:
        session.record("q", "a")
        session.record_change("tool")
        assert (
            questions(await session.aio.history())
            == questions(await session.aio.recent_history(1))
            == ["q"]
        )
        assert [change.tool for change in await session.aio.changes()] == ["tool"]
