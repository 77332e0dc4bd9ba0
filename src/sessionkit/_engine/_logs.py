"""A session's turns and changes as they are stored: one numbered part each, which never changes.

The head has the sizes of the oldest turns, so that dropping one seldom needs to read it.
"""

import struct
from collections.abc import Mapping, Sequence

from .._errors import LimitExceeded
from ._bounds import Bounds
from ._head import Draft, Head, NeedsParts, damaged, to_text

Entry = tuple[str, str | None, int]  # question, answer, time; or tool, summary, time

# Whether there is a second text, the time, eight unused bytes, and the bytes in the first text.
_HEADER = struct.Struct("<?q8xQ")
# A turn's characters and bytes. The head has them packed, so that no write encodes them again.
SIZES = struct.Struct("<II")
SIZES_IN_HEAD = 128


def pack_entry(entry: Entry) -> bytes:
    first, second, at = entry
    packed = first.encode("utf-8", "surrogatepass")
    header = _HEADER.pack(second is not None, at, len(packed))
    return header + packed + (second or "").encode("utf-8", "surrogatepass")


def unpack_entry(stored: bytes, what: str) -> Entry:
    try:
        has_second, at, length = _HEADER.unpack_from(stored)
        middle = _HEADER.size + length
        if middle > len(stored):
            raise ValueError("It is cut off.")
        second = to_text(stored[middle:]) if has_second else None
        return to_text(stored[_HEADER.size : middle]), second, at
    except (struct.error, ValueError) as error:
        raise damaged(what) from error


def size_of(stored: bytes) -> tuple[int, int]:
    """The characters and bytes of a turn's texts, whether or not they are damaged."""
    texts = stored[_HEADER.size :]
    try:
        return len(to_text(texts)), len(texts)
    except ValueError:
        return len(texts), len(texts)


def turn_names(head: Head, last: int) -> list[str]:
    first = max(head.first_turn, head.next_turn - last)
    return [f"t{number}" for number in range(first, head.next_turn)]


def change_names(head: Head) -> list[str]:
    return [f"c{number}" for number in range(head.first_change, head.next_change)]


def names(head: Head, turns: int, changes: bool) -> list[str]:
    """Those of the last `turns` turns and, on request, of the changes."""
    return turn_names(head, turns) + (change_names(head) if changes else [])


def entries(parts: Mapping[str, bytes], names: Sequence[str], what: str) -> list[Entry]:
    return [unpack_entry(parts.get(name, b""), what) for name in names]


def too_long(chars: int, bounds: Bounds) -> LimitExceeded:
    return LimitExceeded(
        f"This turn has {chars:,} characters, and max_history_chars is {bounds.max_chars:,}. "
        "Nothing was changed. Record a shorter turn."
    )


def add_turn(draft: Draft, turn: Entry) -> None:
    """Add a turn, and drop the oldest that are then beyond the bounds."""
    head, bounds = draft.head, draft.bounds
    chars = len(turn[0]) + len(turn[1] or "")
    if chars > bounds.max_chars:
        raise too_long(chars, bounds)
    stored = draft.parts[f"t{head.next_turn}"] = pack_entry(turn)
    size = len(stored) - _HEADER.size
    count = head.next_turn - head.first_turn
    if count < SIZES_IN_HEAD and len(head.turn_sizes) == count * SIZES.size:
        head.turn_sizes += SIZES.pack(chars, size)
    head.next_turn += 1
    head.turn_chars += chars
    head.turn_bytes += size
    while head.next_turn - head.first_turn > bounds.max_turns or (
        head.turn_chars > bounds.max_chars and head.next_turn - head.first_turn > 1
    ):
        sizes = head.turn_sizes or _oldest_sizes(draft)
        chars, size = SIZES.unpack_from(sizes)
        head.turn_sizes = sizes[SIZES.size :]
        head.turn_chars -= chars
        head.turn_bytes -= size
        draft.remove_part(f"t{head.first_turn}")
        head.first_turn += 1


def _oldest_sizes(draft: Draft) -> bytes:
    head = draft.head
    numbers = range(head.first_turn, head.next_turn)
    # A lowered bound drops many turns, and then each read is twice the one before.
    wanted = [f"t{number}" for number in numbers[: max(SIZES_IN_HEAD, len(draft.asked))]]
    names = wanted[:SIZES_IN_HEAD]
    if not set(names).issubset(draft.asked):
        raise NeedsParts(wanted)
    found, unseal = draft.found or {}, draft.cipher.unseal
    turns = {name: unseal(found[name], draft.key, head.uid, name) for name in found.keys() & names}
    turns |= draft.parts
    return b"".join(SIZES.pack(*size_of(turns.get(name, b""))) for name in names)


def add_changes(draft: Draft, changes: Sequence[Entry]) -> None:
    head = draft.head
    for change in changes:
        draft.parts[f"c{head.next_change}"] = pack_entry(change)
        head.next_change += 1
    while head.next_change - head.first_change > draft.bounds.max_changes:
        draft.remove_part(f"c{head.first_change}")
        head.first_change += 1


def clear(draft: Draft) -> None:
    head = draft.head
    draft.drop += names(head, head.next_turn, changes=True)
    head.first_turn = head.next_turn
    head.first_change = head.next_change
    head.turn_chars = 0
    head.turn_bytes = 0
    head.turn_sizes = b""
