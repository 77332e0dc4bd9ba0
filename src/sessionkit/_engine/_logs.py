"""A session's turns and changes as they are stored: one numbered part each, which never changes."""

import struct
from collections.abc import Sequence

from ._head import Head, damaged, to_text
from ._records import Draft, Records
from ._rules import Rules
from ._steps import Step

Entry = tuple[str, str | None, int]  # question, answer, time; or tool, summary, time

# Whether there is a second text, the time, the characters of all earlier turns,
# and the bytes in the first text. The two texts follow.
_HEADER = struct.Struct("<?qqQ")


def pack_entry(entry: Entry, chars_before: int = 0) -> bytes:
    first, second, at = entry
    packed = first.encode("utf-8", "surrogatepass")
    header = _HEADER.pack(second is not None, at, chars_before, len(packed))
    return header + packed + (second or "").encode("utf-8", "surrogatepass")


def unpack_entry(stored: bytes, what: str) -> Entry:
    try:
        has_second, at, _, length = _HEADER.unpack_from(stored)
        middle = _HEADER.size + length
        if middle > len(stored):
            raise ValueError("It is cut off.")
        second = to_text(stored[middle:]) if has_second else None
        return to_text(stored[_HEADER.size : middle]), second, at
    except (struct.error, ValueError) as error:
        raise damaged(what) from error


def turn_names(head: Head, last: int) -> list[str]:
    first = max(head.first_turn, head.next_turn - last)
    return [f"t{number}" for number in range(first, head.next_turn)]


def change_names(head: Head) -> list[str]:
    return [f"c{number}" for number in range(head.first_change, head.next_change)]


def add_turns(draft: Draft, turns: Sequence[Entry], rules: Rules) -> bool:
    """Add turns, and drop the oldest beyond the number allowed.

    Return whether there may be too many characters, which `trim_characters` must then mend.
    """
    head = draft.head
    for turn in turns:
        draft.parts[f"t{head.next_turn}"] = pack_entry(turn, head.chars_end)
        head.chars_end += len(turn[0]) + len(turn[1] or "")
        head.next_turn += 1
    while head.next_turn - head.first_turn > rules.max_turns:
        _drop(draft, f"t{head.first_turn}")
        head.first_turn += 1
    return head.chars_end - head.chars_start > rules.max_chars


def trim_characters(draft: Draft, records: Records, rules: Rules) -> Step[None]:
    """Read where the oldest turns begin, and drop them until the rest fit. The last one stays."""
    head = draft.head
    page = 2
    while head.first_turn < head.next_turn - 1:
        numbers = range(head.first_turn, min(head.first_turn + page, head.next_turn - 1))
        names = [f"t{number}" for number in numbers]
        stored = yield from records.load(draft.key, names)
        if stored.record != draft.record:  # Saving the draft will fail, and start it again.
            return
        turns = records.opened_parts(stored) | draft.parts
        for name in names:
            turn = turns.get(name, b"")
            if len(turn) >= _HEADER.size:
                head.chars_start = _HEADER.unpack_from(turn)[2]
                if head.chars_end - head.chars_start <= rules.max_chars:
                    return
            _drop(draft, name)
            head.first_turn += 1
        page = min(4 * page, 512)


def add_changes(draft: Draft, changes: Sequence[Entry], rules: Rules) -> None:
    head = draft.head
    for change in changes:
        draft.parts[f"c{head.next_change}"] = pack_entry(change)
        head.next_change += 1
    while head.next_change - head.first_change > rules.max_changes:
        _drop(draft, f"c{head.first_change}")
        head.first_change += 1


def clear(draft: Draft) -> None:
    head = draft.head
    draft.drop += turn_names(head, head.next_turn) + change_names(head)
    head.first_turn = head.next_turn
    head.first_change = head.next_change
    head.chars_start = head.chars_end


def _drop(draft: Draft, name: str) -> None:
    if draft.parts.pop(name, None) is None:
        draft.drop.append(name)
