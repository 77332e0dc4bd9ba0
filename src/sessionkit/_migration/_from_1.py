"""Makes records of the sessions and endings of version 1.0.0, which had tables of its own."""

import json
from collections.abc import Sequence

from .._engine import _logs
from .._engine._head import STATE, Draft, Ending, Head, Key, record_key, to_text
from .._engine._records import Records
from .._errors import Reason
from .._system._files import digest
from ..backends._format1 import NOT_TEXT, OldEnding, OldEntry, OldSession, Summary
from ._from_2 import set_turn_sizes

_REASONS = {reason.value.encode(): reason for reason in Reason}


def bounds(summary: Summary) -> dict[str, int]:
    try:
        return {name: abs(int(bound)) for name, bound in json.loads(summary.bounds).items()}
    except (ValueError, TypeError, AttributeError):
        return {}


def drafts(records: Records, page: Sequence[OldSession | OldEnding]) -> list[Draft]:
    """Each is written only if its key is free, so a page may be copied again."""
    made = []
    for old in page:
        key = _text(old.owner), _text(old.name) or "?"
        draft = records.draft_of(record_key(key), None)
        draft.sequence = old.sequence
        if isinstance(old, OldSession):
            _fill(draft, key, old)
        elif old.reason in _REASONS:
            draft.head = Head(Ending(_REASONS[old.reason], had_content=True))
        else:  # An ending without a reason tells nothing.
            continue
        made.append(draft)
    return made


def _fill(draft: Draft, key: Key, old: OldSession) -> None:
    # Workspaces go by the uid, so a damaged one must not give two sessions the same.
    uid = old.uid.decode() if old.uid.isalnum() else digest(draft.key, 24)
    head = draft.head = Head().successor(key, uid, old.created_at)
    head.last_active = max(old.created_at, old.last_active)
    head.clears = old.clears
    if old.state is not None:
        draft.parts[STATE] = old.state
        head.state_size = len(old.state) or 1  # An empty one is damaged, not missing.
    if old.tallies:
        head.tallies = draft.cipher.seal(old.tallies, draft.key, uid, "tallies")

    turns = [_pack(turn) for turn in old.turns]
    if len(turns) < old.turn_count:  # A history with a gap must not read as a shorter one.
        turns.insert(0, _pack((NOT_TEXT, None, 0)))
    head.next_turn = max(old.next_turn, len(turns))
    head.first_turn = head.next_turn - len(turns)
    draft.parts.update(zip(_logs.turn_names(head, len(turns)), turns, strict=True))
    set_turn_sizes(head, [_logs.size_of(turn) for turn in turns], _logs.SIZES_IN_HEAD)

    head.next_change = len(old.changes)
    draft.parts.update(zip(_logs.change_names(head), map(_pack, old.changes), strict=True))
    head.has_content = bool(draft.parts or head.next_turn or head.clears)
    head.is_blank = not head.has_content


def _pack(old: OldEntry) -> bytes:
    """A damaged entry keeps its bytes, and stays damaged."""
    first, second, at = old
    try:
        return _logs.pack_entry((to_text(first), None if second is None else to_text(second), at))
    except ValueError:
        return _logs.pack_entry(("", "", at)) + NOT_TEXT + first + (second or b"")


def _text(stored: bytes) -> str:
    try:
        return to_text(stored)
    except ValueError:
        return stored.decode(errors="replace")
