"""A session as one line of JSON in an archive. Whatever is read may have been edited, or forged."""

import json
import os
import re
from datetime import datetime, timedelta
from pathlib import PurePath
from typing import Any, TypeVar

from attrs import Factory, asdict, define, frozen

from ..._engine import _tallies
from ..._engine._arrivals import Copy
from ..._engine._head import NO_OWNER, STORE_TTL, to_bytes, to_text
from ..._engine._logs import Entry
from ..._engine._rules import HUGE
from ..._files._manifest import LONGEST_NAME
from ..._state._codec import unpack
from ..._state._json import dumps, parse
from ..._system._files import is_reserved
from ..._values import moment
from .._ids import checked_id
from ._archive import Location

T = TypeVar("T")

# JSON allows these, but editors break lines at them.
_LINE_BREAK = re.compile("[\x85\u2028\u2029]")
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")


@frozen
class File:
    name: str
    location: Location
    is_executable: bool = False


@define
class Line:
    copy: Copy
    blobs: list[File] = Factory(list)
    documents: list[File] = Factory(list)
    workspace: list[File] = Factory(list)
    directories: list[str] = Factory(list)  # The workspace's empty ones.

    @property
    def files(self) -> list[File]:
        return self.blobs + self.documents + self.workspace


def encode(line: Line) -> bytes:
    """Raises `StateError` if the state is damaged."""
    copy = line.copy
    if copy.state is not None:
        unpack(copy.state)
    fields = {
        "session_id": copy.key[1],
        "owner": copy.key[0] or None,
        "created_at": _iso(copy.created_at),
        "last_active": _iso(copy.last_active),
        "aged_from": _iso(copy.aged_from),
        "ttl": None if copy.ttl == STORE_TTL else copy.ttl / 1e6,
        "is_blank": copy.is_blank,
        "state": None if copy.state is None else parse(to_text(copy.state)),
        "first_turn": copy.first_turn,
        "turns": [_entry_json(turn, "question", "answer") for turn in copy.turns],
        "changes": [_entry_json(change, "tool", "summary") for change in copy.changes],
        "counters": _tallies.of_kind(_tallies.COUNTER, copy.tallies),
        "alerts": _tallies.of_kind(_tallies.ALERT, copy.tallies),
        "blobs": [_file_json(file) for file in line.blobs],
        "documents": [_file_json(file) for file in line.documents],
        "workspace": [_file_json(file) for file in line.workspace],
        "directories": line.directories,
    }
    text = _LINE_BREAK.sub(lambda found: f"\\u{ord(found[0]):04x}", dumps(fields))
    try:
        return text.encode()
    except UnicodeEncodeError:
        # An escape keeps the file valid UTF-8, but two in a row would read back as one character.
        has_pair = _SURROGATE_PAIR.search(text)
        return text.encode("utf-8", "surrogatepass" if has_pair else "backslashreplace")


def _iso(time: int) -> str:
    return moment(time).isoformat()


def _entry_json(entry: Entry, first: str, second: str) -> dict[str, object]:
    return {first: entry[0], second: entry[1], "at": _iso(entry[2])}


def _file_json(file: File) -> dict[str, object]:
    location = asdict(file.location, filter=lambda _, value: value is not None)
    return {"name": file.name, **location, **({"executable": True} if file.is_executable else {})}


class _Fields:
    """A JSON object whose members are checked as they are taken. A missing one counts as null."""

    def __init__(self, members: object) -> None:
        if not isinstance(members, dict):
            raise ValueError("it has something else where a JSON object belongs")
        self._members = members

    def optional(self, name: str, kind: type[T]) -> T | None:
        value = self._members.get(name)
        if kind is float and type(value) is int:
            value = float(value)
        if value is not None and type(value) is not kind:
            raise ValueError(f"{name} must be of type {kind.__name__}, not {type(value).__name__}")
        if isinstance(value, int | float) and not value >= 0:
            raise ValueError(f"{name} must be zero or more")
        return value

    def required(self, name: str, kind: type[T]) -> T:
        if (value := self.optional(name, kind)) is None:
            raise ValueError(f"{name} is missing")
        return value

    def time(self, name: str) -> int:
        found = datetime.fromisoformat(self.required(name, str))
        if found.utcoffset() is None:
            raise ValueError(f"{name} has no time zone")
        time = (found - moment(0)) // timedelta(microseconds=1)
        if abs(time) >= 9e15:  # As for a clock.
            raise ValueError(f"{name} is out of range")
        return time

    def each(self, name: str) -> list["_Fields"]:
        return [_Fields(members) for members in self.required(name, list)]

    def files(self, name: str) -> list[File]:
        files = [
            File(
                each.required("name", str),
                Location(
                    each.required("path", str),
                    each.required("size", int),
                    each.optional("offset", int),
                ),
                bool(each.optional("executable", bool)),
            )
            for each in self.each(name)
        ]
        if len({file.name for file in files}) < len(files):
            raise ValueError(f"{name} has a name twice")
        return files


def decode(text: bytes) -> Line:
    """Raises `ValueError` or another error whose message says what is wrong."""
    try:
        fields = _Fields(json.loads(text))
    except json.JSONDecodeError as error:  # Its own message counts lines from this one.
        raise ValueError(f"it is not JSON ({error.msg}, at character {error.pos + 1})") from None
    line = Line(
        _copy_from(fields),
        fields.files("blobs"),
        fields.files("documents"),
        fields.files("workspace"),
        fields.required("directories", list),
    )
    if any(len(file.name) > LONGEST_NAME for file in line.blobs + line.documents):
        raise ValueError(f"a blob's name must have at most {LONGEST_NAME} characters")
    _check_workspace(line)
    return line


def _copy_from(fields: _Fields) -> Copy:
    owner = fields.optional("owner", str)
    ttl = fields.optional("ttl", float)
    first_turn = fields.required("first_turn", int)
    if first_turn > HUGE:
        raise ValueError("first_turn is out of range")
    return Copy(
        key=(
            NO_OWNER if owner is None else checked_id(owner, "An owner"),
            checked_id(fields.required("session_id", str)),
        ),
        created_at=fields.time("created_at"),
        aged_from=fields.time("aged_from"),
        last_active=fields.time("last_active"),
        ttl=STORE_TTL if ttl is None else round(min(ttl * 1e6, HUGE)),
        is_blank=fields.required("is_blank", bool),
        state=_stored_state(fields.optional("state", dict)),
        first_turn=first_turn,
        turns=[
            (each.required("question", str), each.required("answer", str), each.time("at"))
            for each in fields.each("turns")
        ],
        changes=[
            (each.required("tool", str), each.optional("summary", str), each.time("at"))
            for each in fields.each("changes")
        ],
        tallies=_tallies_from(fields, "counters", _tallies.COUNTER)
        | _tallies_from(fields, "alerts", _tallies.ALERT),
    )


def _stored_state(envelope: dict[str, Any] | None) -> bytes | None:
    if envelope is None:
        return None
    _Fields(envelope).required("version", int)
    if "state" not in envelope:
        raise ValueError("state must have the members version and state")
    return to_bytes(dumps(envelope))


def _tallies_from(fields: _Fields, name: str, kind: str) -> _tallies.Tallies:
    totals = fields.required(name, dict)
    dumps(totals)  # This refuses NaN and infinity.
    if not all(type(total) in (int, float) for total in totals.values()):
        raise ValueError(f"{name} must be numbers")
    return {kind + each: total for each, total in totals.items()}


def _check_workspace(line: Line) -> None:
    files = [PurePath(file.name) for file in line.workspace]
    directories = set(map(PurePath, line.directories))
    for path in [*files, *directories]:
        parts = [os.fsencode(part) for part in path.parts]
        is_possible = parts and all(len(part) <= 255 and b"\0" not in part for part in parts)
        if path.anchor or b".." in parts or not is_possible:
            raise ValueError(f"{path.as_posix()[:80]!r} is not a name inside a workspace")
        if any(map(is_reserved, path.parts)):
            raise ValueError(f"Windows cannot have a file named {path.as_posix()[:80]!r}")
        directories.update(path.parents)
    if len(set(files) - directories) < len(files):
        raise ValueError("workspace has a name twice")
