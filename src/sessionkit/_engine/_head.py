"""A session as a backend's record: its key, its head, and the names of its parts."""

import os
import struct
from functools import lru_cache
from zlib import crc32

from attrs import define

from .._errors import Reason, StateError
from .._system._files import digest
from ..backends._interface import Record

Key = tuple[str, str]  # owner, id
NO_OWNER = ""

# The groups. A session that has an owner is also in "<group>/<owner tag>".
IDLE = "idle"  # Ordered by last activity, so that a changed `ttl` applies at once.
TIMED = "timed"  # Ordered by a deadline of its own.
HELD = "held"  # Somebody has a claim on it, so it can be neither evicted nor expired.
ENDED = "ended"  # Only the reason is left. Also the name of the counter of these records.
PREPARED = "prepared"  # Those of the ended records on which a session is about to arrive.
SESSIONS = "sessions"  # The counter of the first three. Each owner has "sessions/<owner tag>".

# The parts, besides the numbered turns, changes and pieces of blobs.
STATE = "state"
RESULT_INDEX = "results"
RESULT_SLOTS = tuple(f"result{slot}" for slot in range(32))
FIXED_PARTS = (STATE, RESULT_INDEX, *RESULT_SLOTS)  # All but turns, changes and pieces.

STORE_TTL = -1  # In `Head.ttl`: the session has no idle time of its own.

_REASONS = (None, Reason.EXPIRED, Reason.EVICTED, Reason.DELETED, Reason.UNKNOWN)
_CODES = {reason: code for code, reason in enumerate(_REASONS)}
_NUMBERS = struct.Struct("<2B3?13q")
_SEPARATOR = b"\xff"  # No UTF-8 holds this byte.


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def to_text(stored: bytes) -> str:
    return stored.decode("utf-8", "surrogatepass")


def new_uid() -> bytes:
    return os.urandom(12).hex().encode()


def damaged(part: str) -> StateError:
    return StateError(
        f"This session's stored {part} cannot be read. It was left as it is; delete the session."
    )


@lru_cache(maxsize=1024)
def owner_tag(owner: str) -> str:
    """What stands for an owner in keys, groups and counters."""
    return owner and digest(owner)


def group_of(name: str, tag: str | None) -> str:
    """The name of one owner's group or counter, or with `None` of everybody's."""
    return name if tag is None else f"{name}/{tag}"


def record_key(key: Key) -> str:
    """Short ASCII that any database takes. An owner's sessions are neighbours in its order."""
    owner, name = key
    if not (len(name) <= 128 and name.isascii() and name.isprintable()) or name[0] == "#":
        name = f"#{digest(name)}"
    return f"{owner and owner_tag(owner)}/{name}"


@define
class Head:
    """All that the rules need to know of a session. Times are microseconds since the epoch."""

    ending: int = _CODES[Reason.UNKNOWN]  # 0 while the session exists.
    previous_ending: int = 0
    is_blank: bool = True
    has_state: bool = False
    is_damaged: bool = False
    created_at: int = 0
    aged_from: int = 0  # Where `max_age` counts from. A fork takes it from its source.
    last_active: int = 0
    ttl: int = STORE_TTL
    clears: int = 0
    commits: int = 0  # Of authors' writing blocks. It tells which of two blocks sees the later one.
    first_turn: int = 0
    next_turn: int = 0
    # Positions in the characters of all turns ever recorded. The start may lag behind the first
    # turn, which saves reading each turn that is dropped.
    chars_start: int = 0
    chars_end: int = 0
    first_change: int = 0
    next_change: int = 0
    reserved_until: int = 0  # See `Records.save`.
    uid: bytes = b""  # Tells this session from an earlier or later one with the same key.
    owner: bytes = b""
    session_id: bytes = b""
    claims: bytes = b""  # See `_claims.py`.
    earlier_versions: bytes = b""  # See `_records.py`.
    pieces: bytes = b""  # See `_pieces.py`.
    tallies: bytes = b""  # Last, because encrypted bytes may hold the separator.

    @property
    def key(self) -> Key:
        return to_text(self.owner), to_text(self.session_id)

    @property
    def previous_reason(self) -> Reason | None:
        return _REASONS[self.previous_ending]

    def reason_for(self, uid: bytes | None) -> Reason | None:
        """Why the session with this uid is gone, or `None`. Without a uid, any session will do."""
        if self.ending or uid in (None, self.uid):
            return _REASONS[self.ending]
        return self.previous_reason or Reason.UNKNOWN

    def ended(self, reason: Reason) -> "Head":
        return Head(_CODES[reason], earlier_versions=self.earlier_versions)

    def successor(self, key: Key, uid: bytes, now: int) -> "Head":
        """A new session in the place of this ended one."""
        return Head(
            ending=0,
            previous_ending=0 if self.ending == _CODES[Reason.UNKNOWN] else self.ending,
            created_at=now,
            aged_from=now,
            last_active=now,
            uid=uid,
            owner=to_bytes(key[0]),
            session_id=to_bytes(key[1]),
            earlier_versions=self.earlier_versions,
        )

    def encode(self) -> bytes:
        numbers = _NUMBERS.pack(
            self.ending,
            self.previous_ending,
            self.is_blank,
            self.has_state,
            self.is_damaged,
            self.created_at,
            self.aged_from,
            self.last_active,
            self.ttl,
            self.clears,
            self.commits,
            self.first_turn,
            self.next_turn,
            self.chars_start,
            self.chars_end,
            self.first_change,
            self.next_change,
            self.reserved_until,
        )
        fields = (
            numbers + self.uid,
            self.owner,
            self.session_id,
            self.claims,
            self.earlier_versions,
            self.pieces,
            self.tallies,
        )
        content = _SEPARATOR.join(fields)
        return content + crc32(content).to_bytes(4, "little")


# The checksum of any bytes that end with their own checksum.
_INTACT = crc32(bytes(4))


def head_of(record: Record | None) -> Head:
    """A missing record reads as an ending for an unknown reason."""
    if record is None:
        return Head()
    stored = record.head
    if len(stored) <= _NUMBERS.size or crc32(stored) != _INTACT:
        return _in_place_of_damaged(record)
    return Head(*_NUMBERS.unpack_from(stored), *stored[_NUMBERS.size : -4].split(_SEPARATOR, 6))


def _in_place_of_damaged(record: Record) -> Head:
    """Enough to list, delete and evict the session, so that its damage harms no other."""
    if ENDED in record.groups:
        return Head()
    name = record.key.partition("/")[2] or "?"
    head = Head().successor((NO_OWNER, name), b"", record.time or 0)
    head.is_damaged = True
    return head
