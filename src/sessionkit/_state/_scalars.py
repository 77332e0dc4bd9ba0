"""The forms of values that have no parts. The JSON chosen here is part of the stored format."""

import ipaddress
import math
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import NoneType
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from ._compare import plain, zone_key
from ._form import Form, Misfit, Note, Refused, Unheard, Walk, unless_shared

JSON_SCALARS = (str, int, float, bool, NoneType)
_NAME_THE_ZONE = 'Use a zone such as ZoneInfo("Europe/Paris"), or a datetime.timezone.'


class Native(Form):
    """What JSON has itself. As for a type checker, a `bool` fits `int`, and an `int` `float`."""

    def __init__(self, name: str, *kinds: type, only: tuple[Any, ...] = ()) -> None:
        """`only` has the values that a `Literal` lists."""
        self.name = name
        self.kind = None if only else kinds[0]
        self._kinds = kinds
        self._only = only

    def allows(self, value: Any) -> bool:
        return type(value) in self._kinds and (not self._only or value in self._only)

    def write(self, value: Any, walk: Walk) -> Any:
        if not self.allows(value) and not self.allows(value := plain(value)):
            raise self.misfit(value)
        if type(value) is str:
            walk.spend(len(value))
        return str(value) if type(value) is float and not math.isfinite(value) else value

    def read(self, stored: Any, note: Note) -> Any:
        if type(stored) is self.kind or self.allows(stored):
            return stored
        if self.kind is float and stored in ("inf", "-inf", "nan"):
            return float(stored)
        if self._only and type(stored) in map(type, self._only):
            raise Unheard(f"expected {self.name}, found another value")
        raise self.misfit(stored)


class Scalar(Form):
    """A class with a function to a JSON value, and one from it."""

    def __init__(self, kind: type, to_json: Callable[..., Any], from_json: Callable[..., Any]):
        self.kind = kind
        self.name = "Path" if issubclass(kind, Path) else kind.__name__
        self._to_json = to_json
        self._from_json = from_json

    def write(self, value: Any, walk: Walk) -> Any:
        if type(value) is not self.kind and type(value := plain(value)) is not self.kind:
            raise self.misfit(value)
        self.take_notes(value, walk)
        return self._to_json(value)

    def take_notes(self, value: Any, walk: Walk) -> None:
        """Tell the walk what the value's JSON does not."""
        walk.spend(4)

    def read(self, stored: Any, note: Note) -> Any:
        return self._from_json(stored)


class Binary(Scalar):
    def __init__(self, kind: type) -> None:
        super().__init__(kind, lambda content: b64encode(content).decode(), kind)

    def take_notes(self, value: Any, walk: Walk) -> None:
        walk.enter(value, len(value), is_mutable=self.kind is bytearray)
        walk.leave()

    def read(self, stored: Any, note: Note) -> Any:
        return unless_shared(self.kind(b64decode(stored, validate=True)), note)


class Clock(Scalar):
    """A `datetime` or a `time`. Its text has the zone, and a note has what ISO 8601 lacks."""

    def __init__(self, kind: Any) -> None:
        super().__init__(kind, _moment_to_json, kind.fromisoformat)

    def take_notes(self, value: Any, walk: Walk) -> None:
        walk.spend(10)
        if value.fold:
            walk.note["fold"] = 1
        if type(value.tzinfo) is timezone and (name := _offset_name(value.tzinfo)):
            walk.note["zone"] = name

    def read(self, stored: Any, note: Note) -> Any:
        stamp, _, key = stored.partition("[")
        moment = self._from_json(stamp)
        if key:
            moment = _in_zone(moment, ZoneInfo(key.removesuffix("]")))
        if "fold" in note:
            moment = moment.replace(fold=1)
        if "zone" in note:
            moment = moment.replace(tzinfo=timezone(moment.utcoffset(), note["zone"]))
        return moment


def _moment_to_json(moment: datetime | time) -> str:
    zone = moment.tzinfo
    if zone is None or type(zone) is timezone:
        return moment.isoformat()
    if key := zone_key(zone):
        return f"{moment.isoformat()}[{key}]"
    if not _is_fixed(zone, getattr(moment, "year", 2000)):
        raise Refused("its time zone has no name, and no fixed offset", _NAME_THE_ZONE)
    return moment.isoformat()


def _is_fixed(zone: tzinfo, year: int) -> bool:
    """Some classes give their winter offset for no date at all, so a year's months are tried."""
    offset = zone.utcoffset(None)
    months = (datetime(year, month, 15, tzinfo=zone) for month in range(1, 13))
    return offset is not None and all(each.utcoffset() == offset for each in months)


def _in_zone(moment: Any, zone: ZoneInfo) -> Any:
    # Keep the time on the clock, even one that a change to summer time skips.
    for fold in (0, 1):
        local = moment.replace(tzinfo=zone, fold=fold)
        if isinstance(moment, time) or local.utcoffset() == moment.utcoffset():
            return local
    return moment.astimezone(zone)  # The zone's rules have changed since: keep the instant.


def _offset_name(zone: timezone) -> str | None:
    """The name that the author gave to a fixed offset, as in `timezone(offset, "IST")`."""
    name = zone.tzname(None)
    return None if name == timezone(zone.utcoffset(None)).tzname(None) else name


def _offset_from_json(stored: list[Any]) -> timezone:
    seconds, name = stored
    offset = timedelta(seconds=seconds)
    return timezone(offset, name) if name else timezone(offset)


def _zone_to_json(zone: ZoneInfo) -> str:
    if zone.key is None:
        raise Refused("this time zone has no name", _NAME_THE_ZONE)
    return zone.key


class Member(Scalar):
    """The members of an enum, or `only` those that a `Literal` lists."""

    def __init__(self, kind: type[Enum], only: tuple[Enum, ...] = ()) -> None:
        super().__init__(kind, _member_to_json, kind)
        self._only = only

    def take_notes(self, value: Any, walk: Walk) -> None:
        if self.read(_member_to_json(value), {}) is not value:
            raise Misfit(
                f"{value} would read back as another member", "Give the members distinct values."
            )

    def read(self, stored: Any, note: Note) -> Any:
        member = self.kind.__members__.get(stored) if isinstance(stored, str) else None
        if member is None or _member_to_json(member) != stored:
            try:
                member = self.kind(stored)
            except ValueError as error:
                raise Unheard(f"{self.name} has no such member") from error
        if self._only and member not in self._only:
            raise Misfit(f"expected one of {', '.join(map(str, self._only))}, found {member}")
        return member


def _member_to_json(member: Enum) -> object:
    value = member.value
    is_infinite = isinstance(value, float) and not math.isfinite(value)
    return value if isinstance(value, JSON_SCALARS) and not is_infinite else member.name


TEXT = Native("str", str)
FLOAT = Native("float", float, int)
NONE = Native("None", NoneType)
PATH = Scalar(type(Path()), str, Path)

_ADDRESSES = [
    getattr(ipaddress, f"IPv{version}{kind}")
    for version in (4, 6)
    for kind in ("Address", "Interface", "Network")
]
_SPELLED_AS_TEXT = (Decimal, UUID, complex, PurePosixPath, PureWindowsPath, *_ADDRESSES)

SCALARS: dict[Any, Form] = {
    form.kind: form
    for form in (
        TEXT,
        Native("int", int, bool),
        FLOAT,
        Native("bool", bool),
        NONE,
        PATH,
        Binary(bytes),
        Binary(bytearray),
        Clock(datetime),
        Clock(time),
        Scalar(date, date.isoformat, date.fromisoformat),
        Scalar(timedelta, lambda t: [t.days, t.seconds, t.microseconds], lambda t: timedelta(*t)),
        Scalar(
            timezone,
            lambda zone: [zone.utcoffset(None).total_seconds(), _offset_name(zone)],
            _offset_from_json,
        ),
        Scalar(ZoneInfo, _zone_to_json, ZoneInfo),
        Scalar(range, lambda r: [r.start, r.stop, r.step], lambda bounds: range(*bounds)),
        *(Scalar(kind, str, kind) for kind in _SPELLED_AS_TEXT),
    )
}
