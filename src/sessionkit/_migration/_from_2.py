"""Gives the records of version 1.1 new heads and groups. Their parts are only measured."""

import json
import struct
from collections.abc import Iterable, Iterator, Sequence
from zlib import crc32

from attrs import evolve
from msgspec.structs import replace

from .._engine import _logs
from .._engine._bounds import Bounds
from .._engine._drivers import BLOCKING, run
from .._engine._head import (
    HELD,
    IDLE,
    STATE,
    TIMED,
    Draft,
    Ending,
    Files,
    Head,
    Run,
    head_of,
    new_uid,
)
from .._engine._pieces import piece_name
from .._engine._records import Records
from .._errors import Reason, StateError, WrongKeys
from ..backends._interface import Record, Write

# The start of a head: two endings, three flags, and these numbers. The padding is over two
# positions in the history's characters, and a reservation.
_NUMBERS = struct.Struct("<2B3?8q16x2q8x")
_NAMES = (
    *("created_at", "aged_from", "last_active", "ttl", "clears", "commits"),
    *("first_turn", "next_turn", "first_change", "next_change"),
)
_REASONS = (Reason.EXPIRED, Reason.EVICTED, Reason.DELETED, Reason.UNKNOWN)
_ENDINGS = (None, *(Ending(reason, had_content=True) for reason in _REASONS))

_ENCRYPTED = b"\xff"
_ENCRYPTION_BYTES = 33  # What encryption adds to a part.
_VERSION_BYTES = 16  # What a piece has before its share of a blob.
_TURNS_AT_ONCE = 1000
_PIECES_AT_ONCE = 16


def drafts(records: Records, page: Iterable[Record]) -> list[Draft]:
    """One for each record that is still in format 2."""
    made = []
    for record in page:
        if (head := _old_head(record)) is not None:
            draft = records.draft_of(record.key, record)
            draft.head = head
            if head.ending:  # A fork or a restore may have been storing pieces on it.
                draft.drop_all = True
            else:
                _Parts(records, record.key, head).measure()
            made.append(draft)
    return made


def regrouping_if_damaged(record: Record) -> Write | None:
    """A damaged head stays as it is, but without an owner its record belongs in another group."""
    is_in_old_group = record.key[0] == "/" and tuple(record.groups) in ((IDLE,), (TIMED,), (HELD,))
    if not is_in_old_group or _old_head(record) is not None:
        return None
    new = evolve(record, version=new_uid(), groups=(f"{record.groups[0]}/",))
    return Write(record.key, record, new)


def keys_fit(records: Records, bounds: Bounds, stored: Iterable[Record]) -> bool:
    """False if live sessions are encrypted, and none of them under a key that the store has."""
    is_locked_out = False
    for record in stored:
        head = _old_head(record) or head_of(record)
        if head.ending or records.now() > head.deadline(bounds):
            continue
        names = [STATE, f"t{head.first_turn}", f"c{head.first_change}", piece_name(head.manifest)]
        parts = dict(_Parts(records, record.key, head).read(names, len(names)))
        for name, part in (parts | {"tallies": head.tallies}).items():
            if part.startswith(_ENCRYPTED):
                try:
                    records.cipher.unseal(part, record.key, head.uid, name)
                    return True
                except StateError as error:
                    is_locked_out |= isinstance(error, WrongKeys)
    return not is_locked_out


def set_turn_sizes(head: Head, sizes: Sequence[tuple[int, int]], in_head: int) -> None:
    """`sizes` has the characters and bytes of each turn. The head keeps the first `in_head`."""
    head.turn_chars = sum(chars for chars, _ in sizes)
    head.turn_bytes = sum(size for _, size in sizes)
    head.turn_sizes = b"".join(_logs.SIZES.pack(*each) for each in sizes[:in_head])


def _old_head(record: Record) -> Head | None:
    """An intact head of format 2, without sizes, and without claims, since those cannot commit."""
    content, checksum = record.head[:-4], int.from_bytes(record.head[-4:], "little")
    if not record.groups or len(content) < _NUMBERS.size or crc32(content) != checksum:
        return None
    ending, previous, is_blank, has_state, is_damaged, *numbers = _NUMBERS.unpack_from(content)
    if ending:
        return Head(_ENDINGS[ending])
    uid, owner, session_id, _, _, pieces, tallies = content[_NUMBERS.size :].split(b"\xff", 6)
    head = Head(
        ending=None,
        uid=uid.decode(),
        owner=owner,
        session_id=session_id,
        previous_ending=_ENDINGS[previous],
        is_blank=is_blank,
        is_damaged=is_damaged,
        state_size=int(has_state),  # It stays 1 if the state is missing, which then is damage.
        files=_files(*map(int, pieces.split())) if pieces else None,
        tallies=tallies,
        **dict(zip(_NAMES, numbers, strict=True)),
    )
    # Only `is_blank` shows that a block may have put files in the workspace.
    holds = (not is_blank, has_state, head.manifest, head.next_turn, head.next_change)
    head.has_content = any(holds)
    return head


def _files(manifest: int, stamp: int, next_number: int, *rest: int) -> Files:
    """The write drops the uncommitted and the replaced pieces, as no claim is left on them."""
    first_uncommitted, *runs = rest or [next_number]
    replaced = (Run(runs[at], runs[at + 1], 0, runs[at + 2]) for at in range(0, len(runs), 3))
    return Files(manifest, stamp, 0, next_number, first_uncommitted, tuple(replaced))


class _Parts:
    """The parts of one session. Those that the store cannot decrypt still show their length."""

    def __init__(self, records: Records, key: str, head: Head) -> None:
        self._records = records
        self._key = key
        self._head = head

    def read(self, names: Sequence[str], at_once: int) -> Iterator[tuple[str, bytes]]:
        """Each part as it is stored, or empty if it is missing."""
        shard = self._records.namespace.shard_of(self._key)
        for start in range(0, len(names), at_once):
            some = names[start : start + at_once]
            _, found = run(self._records.database.get(BLOCKING, shard, self._key, some))
            yield from ((name, found.get(name, b"")) for name in some)

    def measure(self) -> None:
        head = self._head
        names = [STATE, *_logs.turn_names(head, head.next_turn)]
        parts = self.read(names, _TURNS_AT_ONCE)
        head.state_size = _plain_length(next(parts)[1]) or head.state_size

        sizes, in_head = [], _logs.SIZES_IN_HEAD
        for name, stored in parts:
            try:
                sizes.append(_logs.size_of(self._opened(name, stored)))
            except StateError:
                # The fewest characters that it can have. Reading it later would give another
                # number, so the head keeps all of them.
                _, size = _logs.size_of(bytes(_plain_length(stored)))
                sizes.append((size // 4, size))
                in_head = len(names)
        set_turn_sizes(head, sizes, in_head)

        if head.files and head.manifest:
            head.files = replace(head.files, size=self._size_of_blobs(head.files))

    def _size_of_blobs(self, files: Files) -> int:
        [manifest] = self.read([piece_name(files.manifest)], 1)
        try:
            kinds = json.loads(self._opened(*manifest)).values()
            return sum(int(size) for named in kinds for _, size, _ in named.values())
        except (StateError, ValueError, TypeError, AttributeError):
            replaced = {
                number for each in files.replaced for number in range(each.first, each.stop)
            }
            names = [piece_name(n) for n in range(1, files.manifest) if n not in replaced]
            pieces = self.read(names, _PIECES_AT_ONCE)
            return sum(max(_plain_length(piece) - _VERSION_BYTES, 0) for _, piece in pieces)

    def _opened(self, name: str, stored: bytes) -> bytes:
        if not stored.startswith(_ENCRYPTED):  # Whether it may be plain is for its readers to say.
            return stored
        return self._records.cipher.unseal(stored, self._key, self._head.uid, name)


def _plain_length(stored: bytes) -> int:
    return max(len(stored) - _ENCRYPTION_BYTES * stored.startswith(_ENCRYPTED), 0)
