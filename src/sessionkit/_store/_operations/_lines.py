"""A session as one line of JSON in an archive. Whatever is read may have been edited, or forged.

The standard library reads and writes the text, since msgspec refuses lone surrogates.
"""

import json
import os
import re
from datetime import datetime, timedelta
from pathlib import PurePath
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from ..._engine import _tallies
from ..._engine._bounds import HUGE
from ..._engine._head import NO_OWNER, STORE_TTL, Head
from ..._files._manifest import LONGEST_NAME
from ..._state import _json
from ..._state._codec import unpack
from ..._system._files import is_reserved
from ..._values import moment
from .._ids import checked_id, checked_title
from ._archive import Count, File
from ._whole import Copy

# JSON allows these, but editors break lines at them.
_LINE_BREAK = re.compile("[\x85\u2028\u2029]")
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")

Time = Annotated[datetime, Meta(tz=True)]


class Turn(Struct):
    question: str
    answer: str
    at: Time


class Change(Struct, kw_only=True):
    tool: str
    summary: str | None = None
    at: Time


class Line(Struct, kw_only=True):
    session_id: str
    owner: str | None = None
    title: str | None = None
    created_at: Time
    last_active: Time
    aged_from: Time
    ttl: Annotated[float, Meta(ge=0)] | None = None
    is_blank: bool
    state: dict[str, Any] | None = None
    first_turn: Count
    turns: list[Turn]
    changes: list[Change]
    counters: dict[str, int | float]
    alerts: dict[str, int | float]
    blobs: list[File]
    documents: list[File]
    workspace: list[File]
    directories: list[str]  # The workspace's empty ones.

    @property
    def files(self) -> list[File]:
        return self.blobs + self.documents + self.workspace


class _Envelope(Struct):
    version: Count
    state: Any
    types: dict[str, Any] | msgspec.UnsetType = msgspec.UNSET


def line_of(copy: Copy) -> Line:
    """A line without files. Raises `StateError` if the state is damaged."""
    head = copy.head
    if copy.state is not None:
        unpack(copy.state)
    return Line(
        session_id=head.key[1],
        owner=head.key[0] or None,
        title=copy.title,
        created_at=moment(head.created_at),
        last_active=moment(head.last_active),
        aged_from=moment(head.aged_from),
        ttl=None if head.ttl == STORE_TTL else head.ttl / 1e6,
        is_blank=head.is_blank,
        state=None if copy.state is None else _json.from_bytes(copy.state),
        first_turn=head.first_turn,
        turns=[Turn(question, answer or "", moment(at)) for question, answer, at in copy.turns],
        changes=[Change(tool=tool, summary=text, at=moment(at)) for tool, text, at in copy.changes],
        counters=_tallies.of_kind(_tallies.COUNTER, copy.tallies),
        alerts=_tallies.of_kind(_tallies.ALERT, copy.tallies),
        blobs=[],
        documents=[],
        workspace=[],
        directories=[],
    )


def encode(line: Line) -> bytes:
    text = _json.dumps(msgspec.to_builtins(line))
    text = _LINE_BREAK.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    try:
        return text.encode()
    except UnicodeEncodeError:
        # An escape keeps the file valid UTF-8, but two in a row would read back as one character.
        has_pair = _SURROGATE_PAIR.search(text)
        return text.encode("utf-8", "surrogatepass" if has_pair else "backslashreplace")


def decode(text: bytes) -> tuple[Line, Copy]:
    """Raises `ValueError` or another error whose message says what is wrong."""
    try:
        line = msgspec.convert(json.loads(text), Line, strict=False)  # Some tools write 8 as 8.0.
    except json.JSONDecodeError as error:  # Its own message counts lines from this one.
        raise ValueError(f"it is not JSON ({error.msg}, at character {error.pos + 1})") from None
    _json.dumps([line.state, line.counters, line.alerts])  # This refuses NaN and infinity.
    _check_names(line)
    return line, _copy_of(line)


def _copy_of(line: Line) -> Copy:
    owner = NO_OWNER if line.owner is None else checked_id(line.owner, "An owner")
    head = Head().successor((owner, checked_id(line.session_id)), "", _time(line.last_active))
    head.created_at = _time(line.created_at)
    head.aged_from = _time(line.aged_from)
    head.ttl = STORE_TTL if line.ttl is None else round(min(line.ttl * 1e6, HUGE))
    head.is_blank = line.is_blank
    head.has_content = bool(line.files) or (line.state is not None and not line.is_blank)
    head.first_turn = line.first_turn
    state = None
    if line.state is not None:
        envelope = msgspec.convert(line.state, _Envelope, strict=False)
        state = _json.to_bytes(line.state | {"version": envelope.version})
    tallies = {_tallies.COUNTER + name: total for name, total in line.counters.items()}
    tallies |= {_tallies.ALERT + name: total for name, total in line.alerts.items()}
    return Copy(
        head,
        [(turn.question, turn.answer, _time(turn.at)) for turn in line.turns],
        [(change.tool, change.summary, _time(change.at)) for change in line.changes],
        tallies,
        state,
        checked_title(line.title),
    )


def _time(given: datetime) -> int:
    time = (given - moment(0)) // timedelta(microseconds=1)
    if abs(time) >= 9e15:  # As for a clock.
        raise ValueError(f"the time {given} is out of range")
    return time


def _check_names(line: Line) -> None:
    for blobs in (line.blobs, line.documents):
        if len({file.name for file in blobs if len(file.name) <= LONGEST_NAME}) < len(blobs):
            raise ValueError(f"a blob's name is there twice, or is longer than {LONGEST_NAME}")
    files = [PurePath(file.name) for file in line.workspace]
    directories = set(map(PurePath, line.directories))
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
