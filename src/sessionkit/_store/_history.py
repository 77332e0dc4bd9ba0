"""Turns and changes, between the engine's entries and the values that authors get."""

from collections.abc import Sequence

from .. import _arguments
from .._engine._bounds import HUGE
from .._engine._drivers import Driver
from .._engine._engine import Engine
from .._engine._logs import Entry, too_long
from .._values import Change, Turn, moment
from ._transaction import Transaction

_MAX_SUMMARY = 4000


def turn_entry(question: str, answer: str, engine: Engine) -> Entry:
    question, answer = _arguments.text("question", question), _arguments.text("answer", answer)
    if (chars := len(question) + len(answer)) > engine.namespace.bounds.max_chars:
        raise too_long(chars, engine.namespace.bounds)
    return question, answer, engine.now()


def change_entry(tool: str, summary: str | None, now: int) -> Entry:
    cut = None if summary is None else _arguments.text("summary", summary)[:_MAX_SUMMARY]
    return _arguments.text("tool", tool)[:_MAX_SUMMARY], cut, now


def checked_window(n: int, max_chars: int | None) -> tuple[int, int]:
    """How many turns and how many characters a caller has asked for."""
    room = HUGE if max_chars is None else _arguments.whole_number("max_chars", max_chars)
    return min(_arguments.whole_number("n", n), HUGE), room


def as_turns(entries: Sequence[Entry], next_number: int, room: int = HUGE) -> list[Turn]:
    """Number the newest entries, going back to the first that does not fit whole in `room`."""
    turns: list[Turn] = []
    for question, answer, at in reversed(entries):
        room -= len(question) + len(answer or "")
        if room < 0:
            break
        number = next_number - len(turns) - 1
        turns.append(Turn(number=number, question=question, answer=answer or "", at=moment(at)))
    return turns[::-1]


def as_changes(entries: Sequence[Entry]) -> list[Change]:
    return [Change(tool=tool, summary=summary, at=moment(at)) for tool, summary, at in entries]


async def turns_of(block: Transaction, io: Driver, n: int, max_chars: int | None) -> list[Turn]:
    """What is stored and what an open block has added, trimmed as its commit will trim it."""
    bounds = block.shared.engine.namespace.bounds
    n, room = checked_window(n, max_chars)
    n = min(n, bounds.max_turns)
    stored, _, next_number = await _stored(
        block, io, max(n - len(block.pending.turns), 0), changes=False
    )
    entries = (stored + block.pending.turns)[-n:] if n else []
    return as_turns(entries, next_number + len(block.pending.turns), min(room, bounds.max_chars))


async def changes_of(block: Transaction, io: Driver) -> list[Change]:
    _, stored, _ = await _stored(block, io, 0, changes=True)
    kept = block.shared.engine.namespace.bounds.max_changes
    return as_changes((stored + block.pending.changes)[-kept:])


async def _stored(
    block: Transaction, io: Driver, turns: int, *, changes: bool
) -> tuple[list[Entry], list[Entry], int]:
    """The stored turns and changes that a block can see, and the number of the next turn."""
    block.check()
    reads = await block.shared.engine.reading(io)
    found = await reads.contents(io, block.record_key, turns, changes=changes)
    if found is None or found.head.uid != block.head.uid:
        return [], [], 0
    if block.is_cleared:
        return [], [], found.head.next_turn
    return found.turns, found.changes, found.head.next_turn
