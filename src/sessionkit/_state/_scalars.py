"""The forms of values that have no parts. The JSON chosen here is part of the stored format."""

import ipaddress
import math
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import NoneType
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from ._compare import from_numpy, offset_name, zone_key
from ._form import Form, Note, Walk
from ._plain import PLAIN
from ._problems import Misfit, Refused, Unheard

JSON_SCALARS = (str, int, float, bool, NoneType)
_NAME_THE_ZONE = 'Use a zone such as ZoneInfo("Europe/Paris"), or a datetime.timezone.'


class Native(Form):
    """What JSON has itself. As for a type checker, a `bool` fits `int`, and an `int` `float`."""

    def __init__(self, name: str, *kinds: type, only: tuple[Any, ...] = ()) -> None:
        """A `Literal` has no `kinds`, and `only` the values that it lists."""
        self.name = name
        self.kind = kinds[0] if kinds else None
        self.scalars = frozenset(kinds[:1])
        self.plain = PLAIN.get(self.kind)
        self._kinds = kinds
        self._only = only

    def allows(self, value: Any) -> bool:
        return type(value) in self._kinds or (type(value) in JSON_SCALARS and value in self._only)

    def write(self, value: Any, note: Note, walk: Walk) -> Any:
        if not self.allows(value := from_numpy(value)):
            raise self.misfit(value)
        walk.spend(len(value) if type(value) is str else 1)
        return str(value) if type(value) is float and not math.isfinite(value) else value

    def read(self, stored: Any, note: Note, walk: Walk) -> Any:
        if self.allows(stored):
            return stored
        if self.kind is float and stored in ("inf", "-inf", "nan"):
            return float(stored)
        if type(stored) in map(type, self._only):
            raise Unheard(f"expected {self.name}, found another value")
        raise self.misfit(stored)


class Scalar(Form):
    """A class with a function to a JSON value, and one from it."""

    def __init__(self, kind: Any, to_json: Callable[..., Any], from_json: Callable[..., Any]):
        self.kind = kind
        self.name = "Path" if issubclass(kind, Path) else kind.__name__
        self.plain = PLAIN.get(kind)
        self._to_json = to_json
        self._from_json = from_json

    def write(self, value: Any, note: Note, walk: Walk) -> Any:
        if type(value) is not self.kind and type(value := from_numpy(value)) is not self.kind:
            raise self.misfit(value)
        walk.spend(len(value) if self.kind in (bytes, bytearray) else 2)
        return self._to_json(value)

    def read(self, stored: Any, note: Note, walk: Walk) -> Any:
        return self._from_json(stored)


class Clock(Scalar):
    """A `datetime` or a `time`. Its text has the zone, and a note has what ISO 8601 lacks."""

    def write(self, value: Any, note: Note, walk: Walk) -> Any:
        text = super().write(value, note, walk)
        if getattr(value, "fold", 0):  # A time of numpy has none.
            note["fold"] = 1
        if name := offset_name(getattr(value, "tzinfo", None)):
            note["zone"] = name
        return text

    def read(self, stored: Any, note: Note, walk: Walk) -> Any:
        stamp, _, key = stored.partition("[")
        moment = self._from_json(stamp)
        if key:
            moment = _in_zone(moment, ZoneInfo(key.removesuffix("]")))
        if "zone" in note:
            moment = moment.replace(tzinfo=timezone(moment.utcoffset(), note["zone"]))
        return moment.replace(fold=1) if "fold" in note else moment


def _moment_to_json(moment: datetime | time) -> str:
    zone = moment.tzinfo
    if zone is None or type(zone) is timezone:
        return moment.isoformat()
    if key := zone_key(zone):
        return f"{moment.isoformat()}[{key}]"
    # Some classes give their winter offset for no date at all, so a year's months are tried.
    months = [datetime(getattr(moment, "year", 2000), month, 15) for month in range(1, 13)]
    offsets = {zone.utcoffset(None), *(each.replace(tzinfo=zone).utcoffset() for each in months)}
    if len(offsets) > 1 or None in offsets:
        raise Refused("its time zone has no name, and no fixed offset", _NAME_THE_ZONE)
    return moment.isoformat()


def _in_zone(moment: Any, zone: ZoneInfo) -> Any:
    # Keep the time on the clock, even one that a change to summer time skips.
    for fold in (0, 1):
        local = moment.replace(tzinfo=zone, fold=fold)
        if isinstance(moment, time) or local.utcoffset() == moment.utcoffset():
            return local
    return moment.astimezone(zone)  # The zone's rules have changed since: keep the instant.


def _zone_to_json(zone: ZoneInfo) -> str:
    if zone.key is None:
        raise Refused("this time zone has no name", _NAME_THE_ZONE)
    return zone.key


class Member(Scalar):
    """The members of an enum, or `only` those that a `Literal` lists."""

    def __init__(self, kind: type[Enum], only: tuple[Enum, ...] = ()) -> None:
        super().__init__(kind, _member_to_json, kind)
        self._only = only

    def write(self, value: Any, note: Note, walk: Walk) -> Any:
        data = super().write(value, note, walk)
        if self.read(data, note, walk) is not value:
            raise Misfit(f"{value} would read back as another member", "Give it a distinct value.")
        return data

    def read(self, stored: Any, note: Note, walk: Walk) -> Any:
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


def _binary(kind: type) -> Form:
    return Scalar(
        kind, lambda b: b64encode(b).decode(), lambda t: kind(b64decode(t, validate=True))
    )


TEXT = Native("str", str)
NONE = Native("None", NoneType)
PATH = Scalar(type(Path()), str, Path)

_ADDRESSES = [
    getattr(ipaddress, f"IPv{version}{kind}")
    for version in (4, 6)
    for kind in ("Address", "Interface", "Network")
]
_SPELLED_AS_TEXT = (Decimal, UUID, complex, PurePosixPath, PureWindowsPath, *_ADDRESSES)

_FORMS = (
    TEXT,
    Native("int", int, bool),
    Native("float", float, int),
    Native("bool", bool),
    NONE,
    PATH,
    _binary(bytes),
    _binary(bytearray),
    Clock(datetime, _moment_to_json, datetime.fromisoformat),
    Clock(time, _moment_to_json, time.fromisoformat),
    Scalar(date, date.isoformat, date.fromisoformat),
    Scalar(timedelta, lambda t: [t.days, t.seconds, t.microseconds], lambda t: timedelta(*t)),
    Scalar(
        timezone,
        lambda zone: [zone.utcoffset(None).total_seconds(), offset_name(zone)],
        lambda pair: timezone(timedelta(seconds=pair[0]), *filter(None, pair[1:])),
    ),
    Scalar(ZoneInfo, _zone_to_json, ZoneInfo),
    Scalar(range, lambda r: [r.start, r.stop, r.step], lambda bounds: range(*bounds)),
    *(Scalar(kind, str, kind) for kind in _SPELLED_AS_TEXT),
)
SCALARS: dict[Any, Form] = {form.kind: form for form in _FORMS}
