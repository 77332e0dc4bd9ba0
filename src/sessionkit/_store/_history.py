"""Turns and changes, between the backend's entries and the values that authors get."""

from collections.abc import Sequence

from .. import _arguments
from .._errors import LimitExceeded
from .._values import Change, Turn, moment
from ..backends._interface import Entry
from ._steps import HUGE

_MAX_SUMMARY = 4000


def turn_entry(question: str, answer: str, max_chars: int, now: int) -> Entry:
    if type(question) is not str or type(answer) is not str:
        question, answer = _arguments.text("question", question), _arguments.text("answer", answer)
    if 0 < max_chars < len(question) + len(answer):
        raise LimitExceeded(
            f"This turn has {len(question) + len(answer):,} characters, and max_history_chars is {max_chars:,}. "
            "Nothing was changed. Record a shorter turn."
        )
    return question, answer, now


def change_entry(tool: str, summary: str | None, now: int) -> Entry:
    cut = None if summary is None else _arguments.text("summary", summary)[:_MAX_SUMMARY]
    return _arguments.text("tool", tool)[:_MAX_SUMMARY], cut, now


def checked_window(n: int, max_chars: int | None) -> int:
    if max_chars is not None:
        _arguments.whole_number("max_chars", max_chars)
    return min(_arguments.whole_number("n", n), HUGE)


def as_turns(
    entries: Sequence[Entry], next_number: int, max_chars: int | None = None
) -> list[Turn]:
    """Number the newest entries, going back to the first that does not fit whole."""
    turns: list[Turn] = []
    for question, answer, at in reversed(entries):
        answer = answer or ""
        if max_chars is not None and (max_chars := max_chars - len(question) - len(answer)) < 0:
            break
        turns.append(
            Turn(
                number=next_number - len(turns) - 1, question=question, answer=answer, at=moment(at)
            )
        )
    return turns[::-1]


def as_changes(entries: Sequence[Entry]) -> list[Change]:
    return [Change(tool=tool, summary=summary, at=moment(at)) for tool, summary, at in entries]
