"""A session as a backend's record: its key, groups, parts and head, and the draft of a write."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from os import urandom
from zlib import crc32

from msgspec import DecodeError, Struct, msgpack

from .._errors import Reason, SessionError, StateError
from .._system._files import digest
from ..backends._interface import Record
from ._bounds import Bounds, lifetime
from ._encryption import Cipher

Key = tuple[str, str]  # owner, id
NO_OWNER = ""

# The groups. A session is in "<group>/<owner tag>", and if it has an owner in "<group>" too.
IDLE = "idle"  # Ordered by last activity, so that a changed `ttl` applies at once.
TIMED = "timed"  # Ordered by a deadline of its own.
HELD = "held"  # Somebody has a claim on it, so it can be neither evicted nor expired.
ENDED = "ended"  # Only the reason is left. Also the name of the counter of these records.
PREPARED = "prepared"  # Those of the ended records on which a session is about to start.

# The counters. Each is kept for the whole shard, and as "<counter>/<owner tag>".
SESSIONS = "sessions"
BYTES = "bytes"
RESERVED = "reserved"

# The parts, besides the numbered turns, changes, revisions and pieces of blobs.
STATE = "state"
RESULT_INDEX = "results"
RESULT_SLOTS = tuple(f"result{slot}" for slot in range(32))
FIXED_PARTS = (STATE, RESULT_INDEX, *RESULT_SLOTS)

# The names of claims.
WRITER = "w"
READER = "r"  # Followed by the start of the session's uid.
NAMED = "l"  # Followed by a digest.
ARRIVING = "a"  # Followed by the uid of a session that is about to take this place.

STORE_TTL = -1  # In `Head.ttl`: the session has no idle time of its own.
NO_MANIFEST = 0


class Ending(Struct, array_like=True, frozen=True, gc=False):
    reason: Reason
    at: int = 0
    bound: str | None = None  # The setting that ended the session.
    had_content: bool = False


class Claim(Struct, array_like=True, frozen=True, gc=False):
    """The first claim with a name has that lock, and later ones are its queue."""

    holder: str  # One store in one process.
    name: str
    manifest: int = NO_MANIFEST  # The one whose pieces a reader needs.


class Run(Struct, array_like=True, frozen=True, gc=False):
    """Consecutive pieces that a commit has replaced."""

    first: int
    stop: int
    size: int
    until: int  # The first manifest without them.


class Files(Struct, array_like=True, frozen=True, gc=False):
    """See `_pieces.py`."""

    manifest: int = NO_MANIFEST
    stamp: int = 0  # Random for each manifest, since a failover can make a number come twice.
    size: int = 0  # Of the blobs and documents in the manifest.
    next_number: int = 1
    first_uncommitted: int = 1
    replaced: tuple[Run, ...] = ()


class Revision(Struct, array_like=True, frozen=True, gc=False):
    """See `_revisions.py`."""

    number: int = 0
    parent: int | None = None
    at: int | None = None  # None for the one with which the session began.
    tool: bytes = b""  # Encrypted like a part.
    # Filled in when it stops being the current one.
    state_size: int = 0
    manifest: int = NO_MANIFEST
    lacks: tuple[int, ...] = ()  # The first pieces of runs that an undo brought back after it.


UNKNOWN = Ending(Reason.UNKNOWN)


class Head(Struct, array_like=True, gc=False):
    """All that the rules need to know of a session. Times are microseconds since the epoch.

    No field can be changed in place, so a shallow copy of a head shares nothing that changes.
    """

    ending: Ending | None = UNKNOWN  # None while the session exists.
    earlier_versions: tuple[str, ...] = ()  # See `_records.py`.
    uid: str = ""  # Tells this session from an earlier or later one with the same key.
    owner: bytes = b""  # Bytes, because an owner and an id may hold lone surrogates.
    session_id: bytes = b""
    created_at: int = 0
    aged_from: int = 0  # Where `max_age` counts from. A fork takes it from its source.
    last_active: int = 0
    previous_ending: Ending | None = None
    ttl: int = STORE_TTL
    claims: tuple[Claim, ...] = ()
    is_blank: bool = True
    has_content: bool = False  # Whether it was ever given anything to keep.
    is_provisional: bool = False  # The block that started it is still open.
    is_reserved: bool = False  # Of an ended record. See `_room.py`.
    is_damaged: bool = False
    clears: int = 0  # How often its live objects were made out of date.
    commits: int = 0  # Of authors' writing blocks. It tells which of two blocks sees the later one.
    size: int = 0  # What it adds to the counters of bytes.
    state_size: int = 0  # 0 without a state.
    first_turn: int = 0
    next_turn: int = 0
    turn_chars: int = 0
    turn_bytes: int = 0
    turn_sizes: bytes = b""  # See `_logs.py`.
    first_change: int = 0
    next_change: int = 0
    files: Files | None = None
    revision: Revision = Revision()
    next_revision: int = 1
    kept: tuple[Revision, ...] = ()  # The other revisions, oldest first.
    kept_size: int = 0  # Of their states.
    title: bytes = b""  # Encrypted like a part, as are the tallies.
    tallies: bytes = b""

    @property
    def key(self) -> Key:
        return to_text(self.owner), to_text(self.session_id)

    @property
    def manifest(self) -> int:
        return self.files.manifest if self.files else NO_MANIFEST

    @property
    def content_size(self) -> int:
        """The bytes of the current revision and the turns."""
        return self.state_size + self.turn_bytes + (self.files.size if self.files else 0)

    def deadline(self, bounds: Bounds) -> int:
        """The last moment at which the session is alive, if nobody holds it."""
        when_idle = self.last_active + (bounds.ttl if self.ttl == STORE_TTL else lifetime(self.ttl))
        when_old = self.aged_from + bounds.max_age
        return when_idle if when_idle < when_old else when_old

    def expiry(self, bounds: Bounds) -> Ending:
        """How the session ends once it has passed its deadline."""
        deadline = self.deadline(bounds)
        is_old = deadline == self.aged_from + bounds.max_age
        return Ending(Reason.EXPIRED, deadline, "max_age" if is_old else "ttl")

    def state_in(self, parts: dict[str, bytes]) -> bytes | None:
        """State that should be there and is not reads as damaged, not as fresh."""
        return parts.get(STATE, b"" if self.state_size else None)

    def reason_for(self, uid: str | None) -> Reason | None:
        """Why the session with this uid is gone, or `None`. Without a uid, any session will do."""
        if self.ending:
            return self.ending.reason
        if uid in (None, self.uid):
            return None
        return (self.previous_ending or UNKNOWN).reason

    def successor(self, key: Key, uid: str, now: int) -> "Head":
        """A new session in the place of this ended one."""
        is_known = self.ending and self.ending.reason is not Reason.UNKNOWN
        return Head(
            ending=None,
            earlier_versions=self.earlier_versions,
            uid=uid,
            owner=to_bytes(key[0]),
            session_id=to_bytes(key[1]),
            created_at=now,
            aged_from=now,
            last_active=now,
            previous_ending=self.ending if is_known else None,
        )


class Removed(Struct):
    """A session that a write has ended."""

    record_key: str
    head: Head  # As it was.
    ending: Ending
    state: bytes | None = None  # As it was stored, if `on_end` wants it and it could be had.


class NeedsParts(Exception):
    """A rule must see these stored parts. It is run again once they are in `Draft.found`."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names


class Draft(Struct):
    """A record as last seen. A rule changes `head`, and fills in the rest of the next write."""

    shard: str
    key: str
    record: Record | None
    before: Head  # The head of `record`. Nobody changes it.
    head: Head
    is_current: bool  # False for a guess, on which only a write can rely.
    now: int
    bounds: Bounds
    cipher: Cipher

    parts: dict[str, bytes] = {}  # A Struct copies its empty defaults.
    drop: list[str] = []
    drop_all: bool = False
    drops_in_batches: bool = False  # See `_pieces.py`.
    read: Sequence[str] = ()  # Parts to return with the write.
    flush: bool = True
    is_newest: bool = False  # Whether it moves to the front of the order of activity.
    sequence: int = 0  # The place in that order of a new record that brings its own.
    parts_uid: str = ""  # Encrypts `parts` for another session than the head's.
    ended: Removed | None = None
    refusal: SessionError | None = None  # Raised once the write has been made.

    asked: Sequence[str] = ()  # The parts that were loaded with the record.
    # Those of `asked`, or after the write of `read`, that exist. None if a lost reply had them.
    found: Mapping[str, bytes] | None = {}
    counters: Mapping[str, int] = {}  # After the write, unless its reply was lost.

    @property
    def is_overdue(self) -> bool:
        """Whether the session has expired, unless somebody holds it."""
        return self.now > self.head.deadline(self.bounds)

    def seal(self, name: str, text: str) -> bytes:
        """Text as the head's field with this name stores it."""
        return self.cipher.seal_text(text, self.key, self.head.uid, name)

    def opened_parts(self) -> dict[str, bytes]:
        """The parts that were found, decrypted."""
        return self.cipher.unseal_all(self.found or {}, self.key, self.head.uid)

    def remove_part(self, name: str) -> None:
        if self.parts.pop(name, None) is None:
            self.drop.append(name)


pack_head = msgpack.Encoder().encode  # A record's head is this, and then its CRC-32.
_unpack_head = msgpack.Decoder(Head).decode
HEAD_SEED = 3  # Where the checksum starts, so that no format takes another's head for its own.
_INTACT = crc32(bytes(4))  # The checksum of any bytes that end with their own checksum.


def head_of(record: Record | None) -> Head:
    """A missing record reads as an ending for an unknown reason."""
    if record is None:
        return Head()
    try:
        if crc32(record.head, HEAD_SEED) == _INTACT:
            return _unpack_head(record.head[:-4])
    except DecodeError:
        pass
    if ENDED in record.groups:
        return Head()
    # Enough to list, delete and evict the session, so that its damage harms no other.
    name = record.key.partition("/")[2] or "?"
    head = Head().successor((NO_OWNER, name), "", record.time or 0)
    head.is_damaged = True
    size = record.version.partition(":")[2]  # So that its bytes go from the counters with it.
    head.size = int(size) if size.isdecimal() else 0
    return head


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def to_text(stored: bytes) -> str:
    return stored.decode("utf-8", "surrogatepass")


def new_uid() -> str:
    return urandom(12).hex()


def damaged(part: str) -> StateError:
    return StateError(
        f"This session's stored {part} cannot be read. It was left as it is; delete the session."
    )


@lru_cache(maxsize=1024)
def owner_tag(owner: str) -> str:
    """What stands for an owner in keys, groups and counters."""
    return owner and digest(owner)


def record_key(key: Key) -> str:
    """Short ASCII that any database takes. An owner's sessions are neighbours in its order."""
    owner, name = key
    if not (len(name) <= 128 and name.isascii() and name.isprintable()) or name[0] == "#":
        name = f"#{digest(name)}"
    return f"{owner and owner_tag(owner)}/{name}"


def tag_of(record_key: str) -> str:
    return record_key.partition("/")[0]


def counter_of(name: str, tag: str | None) -> str:
    """One owner's counter, or with `None` everybody's."""
    return name if tag is None else f"{name}/{tag}"


def groups_of(name: str, tag: str | None) -> list[str]:
    """The groups that together hold one owner's sessions, or with `None` everybody's."""
    return [name, f"{name}/"] if tag is None else [f"{name}/{tag}"]
