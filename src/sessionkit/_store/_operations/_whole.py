"""A whole session as plain values. Stores and archives are both read into it, and written from it.

In an archive it is one line of JSON, which may have been edited or forged. The standard library
reads and writes that text, since msgspec refuses lone surrogates.
"""

import json
import os
import re
from collections.abc import AsyncIterator, Callable
from datetime import datetime, timedelta
from pathlib import PurePath
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from ..._engine._bounds import HUGE
from ..._engine._head import NO_OWNER, STORE_TTL, Head, Key
from ..._engine._tallies import ALERT, COUNTER, Tallies, without_room
from ..._files._manifest import LONGEST_NAME, MOST_BLOBS
from ..._state import _json
from ..._system._files import is_reserved
from ..._values import moment
from .._ids import checked_id, checked_title

# JSON allows these, but editors break lines at them.
_LINE_BREAK = re.compile("[\x85\u2028\u2029]")
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_EPOCH = moment(0)

Count = Annotated[int, Meta(ge=0, le=HUGE)]
Time = Annotated[datetime, Meta(tz=True)]


def since_epoch(time: datetime) -> int:
    return (time - _EPOCH) // timedelta.resolution


class File(Struct, omit_defaults=True):
    """A blob, a document or a workspace's file."""

    name: str
    path: str  # Where its source has the content: an archive's entry, or a stored blob's version.
    size: Count
    offset: Count | None = None  # In an entry that several files share.
    executable: bool = False


Content = Callable[[File], AsyncIterator[bytes | memoryview]]
"""Gives a file in chunks, each of which fits in a piece."""


class Turn(Struct):
    question: str
    answer: str
    at: Time


class Change(Struct, kw_only=True):
    tool: str
    summary: str | None = None
    at: Time


class Whole(Struct, kw_only=True):
    """docs/formats.md explains the fields."""

    session_id: str
    owner: str | None = None
    title: str | None = None
    created_at: Time
    last_active: Time
    aged_from: Time
    ttl: Annotated[float, Meta(ge=0)] | None = None
    is_blank: bool
    state: bytes | None = None  # As it is stored. In a line it is that JSON itself.
    first_turn: Count
    turns: list[Turn]
    changes: list[Change]
    counters: dict[str, int | float]
    alerts: dict[str, int | float]
    blobs: list[File] = []
    documents: list[File] = []
    workspace: list[File] = []
    directories: list[str] = []  # The workspace's empty ones.
    workspace_path: Annotated[str, Meta(pattern=r"[/\\]\w{16,}$")] | None = None

    @property
    def key(self) -> Key:
        return self.owner or NO_OWNER, self.session_id

    @property
    def files(self) -> list[File]:
        return self.blobs + self.documents + self.workspace

    @property
    def tallies(self) -> Tallies:
        counters = {COUNTER + name: total for name, total in self.counters.items()}
        return counters | {ALERT + name: total for name, total in self.alerts.items()}

    @property
    def has_workspace(self) -> bool:
        return bool(self.workspace or self.directories or self.workspace_path)

    def head_after(self, ended: Head, uid: str = "") -> Head:
        """Its head in the place of an ended session, before any content is added."""
        head = ended.successor(self.key, uid, since_epoch(self.last_active))
        head.created_at = since_epoch(self.created_at)
        head.aged_from = since_epoch(self.aged_from)
        head.ttl = STORE_TTL if self.ttl is None else round(min(self.ttl * 1e6, HUGE))
        head.is_blank = self.is_blank
        head.has_content = bool(self.files or (self.state and not self.is_blank))
        head.first_turn = head.next_turn = self.first_turn
        return head


class _Envelope(Struct):
    version: Count
    state: Any
    types: dict[str, Any] = {}


def to_line(whole: Whole) -> bytes:
    fields = msgspec.to_builtins(whole, builtin_types=[bytes])
    fields["state"] = whole.state and _json.from_bytes(whole.state)
    text = _LINE_BREAK.sub(lambda found: f"\\u{ord(found[0]):04x}", _json.dumps(fields))
    try:
        return text.encode()
    except UnicodeEncodeError:
        # An escape keeps the file valid UTF-8, but two in a row would read back as one character.
        has_pair = _SURROGATE_PAIR.search(text)
        return text.encode("utf-8", "surrogatepass" if has_pair else "backslashreplace")


def from_line(line: bytes) -> Whole:
    """Raises `ValueError` or another error whose message says what is wrong."""
    try:
        fields = msgspec.convert(json.loads(line), dict[str, Any])
    except json.JSONDecodeError as error:  # Its own message counts lines from this one.
        raise ValueError(f"it is not JSON ({error.msg}, at character {error.pos + 1})") from None
    state = fields.pop("state", None)
    whole = msgspec.convert(fields, Whole, strict=False)  # Some tools write 8 as 8.0.
    _json.dumps([state, whole.tallies])  # This refuses NaN and infinity.
    if state is not None:
        version = msgspec.convert(state, _Envelope, strict=False).version
        whole.state = _json.to_bytes(state | {"version": version})
    checked_id(whole.session_id)
    checked_title(whole.title)
    if whole.owner is not None:
        checked_id(whole.owner, "An owner")
    if len(whole.blobs) > MOST_BLOBS or without_room({}, whole.tallies):
        raise ValueError("it has more blobs or counters than any store keeps")
    _check_times(whole)
    _check_names(whole)
    return whole


def _check_times(whole: Whole) -> None:
    times = [whole.created_at, whole.last_active, whole.aged_from]
    times += [turn.at for turn in whole.turns] + [change.at for change in whole.changes]
    for time in (min(times), max(times)):
        if abs(time.timestamp()) >= 9e9:  # As for a clock.
            raise ValueError(f"the time {time} is out of range")


def _check_names(whole: Whole) -> None:
    for blobs in (whole.blobs, whole.documents):
        if len({file.name for file in blobs if len(file.name) <= LONGEST_NAME}) < len(blobs):
            raise ValueError(f"a blob's name is there twice, or is longer than {LONGEST_NAME}")
    files = [PurePath(file.name) for file in whole.workspace]
    directories = set(map(PurePath, whole.directories))
    for path in [*files, *directories]:
        parts = [os.fsencode(part) for part in path.parts]
        is_possible = all(len(part) <= 255 and b"\0" not in part for part in parts)
        if path.anchor or b".." in parts or not (is_possible and 0 < len(parts) <= 2048):
            raise ValueError(f"{path.as_posix()[:80]!r} is not a name inside a workspace")
        if any(map(is_reserved, path.parts)):
            raise ValueError(f"Windows cannot have a file named {path.as_posix()[:80]!r}")
        directories.update(path.parents)
    if len(set(files) - directories) < len(files):
        raise ValueError("workspace has a name twice")
