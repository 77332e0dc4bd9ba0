"""What a rule works on: a session's record as last seen, and what the next write makes of it."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from .._errors import SessionError
from ..backends._interface import Record
from ._bounds import Bounds
from ._encryption import Cipher
from ._head import Ending, Head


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
    """A rule changes `head`, and fills in the rest of the write."""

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

    def need(self, names: Sequence[str]) -> dict[str, bytes]:
        """Those of these stored parts that exist, decrypted."""
        if not set(names).issubset(self.asked):
            raise NeedsParts([*{*self.asked, *names}])
        return self.opened_parts()

    def opened_parts(self) -> dict[str, bytes]:
        """The parts that were found, decrypted."""
        return self.cipher.unseal_all(self.found or {}, self.key, self.head.uid)

    def remove_part(self, name: str) -> None:
        if self.parts.pop(name, None) is None:
            self.drop.append(name)
