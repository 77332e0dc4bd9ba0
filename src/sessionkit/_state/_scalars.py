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

from . import _zones
from ._compare import plain
from ._form import Form, Misfit, Note, Walk
from ._json import dumps, quote

JSON_SCALARS = (str, int, float, bool, NoneType)


class Scalar(Form):
    """A class with a function to a JSON value, and one from it."""

    kind: type

    def __init__(
        self,
        kind: type,
        to_json: Callable[[Any], Any],
        from_json: Callable[[Any], Any],
        *,
        name: str | None = None,
    ) -> None:
        self.kind = kind
        self.name = name or kind.__name__
        self.to_json = to_json
        self.from_json = from_json

    def checked(self, value: Any) -> Any:
        """Return a value of the very class, for which one of numpy or pandas may stand."""
        if type(value) is self.kind:
            return value
        if type(converted := plain(value)) is self.kind:
            return converted
        raise self.misfit(value)

    def write(self, value: Any, walk: Walk) -> str:
        stored = self.to_json(self.checked(value))
        return quote(stored) if type(stored) is str else dumps(stored)

    def read(self, stored: Any, note: Note) -> Any:
        return self.from_json(stored)


class Text(Form):
    name = "str"
    kind = str

    def write(self, value: Any, walk: Walk) -> str:
        if type(value) is not str and type(value := plain(value)) is not str:
            raise self.misfit(value)
        if len(value) > 1000:
            walk.reserve(len(value))
        return quote(value)

    def read(self, stored: Any, note: Note) -> Any:
        if type(stored) is not str:
            raise self.misfit(stored)
        return stored


class Integer(Form):
    name = "int"
    kind = int

    def write(self, value: Any, walk: Walk) -> str:
        if type(value) is int:
            return str(value)
        number = plain(value)
        if type(number) is bool:
            walk.add_note("type", "bool")
        elif type(number) is not int:
            raise self.misfit(value)
        return dumps(number)

    def read(self, stored: Any, note: Note) -> Any:
        if type(stored) is int or (type(stored) is bool and note and "type" in note):
            return stored
        raise self.misfit(stored)


class Float(Form):
    """As for a type checker, an `int` fits too. It stays one."""

    name = "float"
    kind = float

    def write(self, value: Any, walk: Walk) -> str:
        number = value if type(value) is float else plain(value)
        if type(number) is float:
            return repr(number) if math.isfinite(number) else f'"{number}"'
        if type(number) is int:
            return str(number)
        raise self.misfit(value)

    def read(self, stored: Any, note: Note) -> Any:
        if type(stored) is float or type(stored) is int:
            return stored
        if stored in ("inf", "-inf", "nan"):
            return float(stored)
        raise self.misfit(stored)


class Constant(Form):
    """A `bool`, `None`, or one of the JSON scalars that a `Literal` lists."""

    def __init__(self, name: str, values: tuple[Any, ...], kind: type | None = None) -> None:
        self.name = name
        self.kind = kind
        self.values = values

    def allows(self, value: Any) -> bool:
        if self.kind:
            return type(value) is self.kind
        return type(value) in JSON_SCALARS and value in self.values

    def write(self, value: Any, walk: Walk) -> str:
        if not self.allows(value) and not self.allows(value := plain(value)):
            raise self.misfit(value)
        if value is None:
            return "null"
        return str(value).lower() if type(value) is bool else dumps(value)

    def read(self, stored: Any, note: Note) -> Any:
        if not self.allows(stored):
            raise self.misfit(stored)
        return stored

    def misfit(self, value: object) -> Misfit:
        if self.kind is None and type(value) in JSON_SCALARS:
            return Misfit(f"expected {self.name}, found another value")
        return super().misfit(value)


class Binary(Scalar):
    def __init__(self, kind: type) -> None:
        super().__init__(
            kind,
            lambda content: b64encode(content).decode(),
            lambda text: kind(b64decode(text, validate=True)),
        )

    def write(self, value: Any, walk: Walk) -> str:
        content = self.checked(value)
        walk.reserve(len(content))
        return f'"{self.to_json(content)}"'


class Clock(Scalar):
    """A `datetime` or a `time`. Its text has the zone, and a note has what ISO 8601 lacks."""

    def __init__(self, kind: Any) -> None:
        super().__init__(kind, _zones.to_text, lambda text: _zones.from_text(kind, text))

    def write(self, value: Any, walk: Walk) -> str:
        moment = self.checked(value)
        if isinstance(moment.tzinfo, ZoneInfo) and moment.tzinfo.key is None:
            raise Misfit("its time zone has no name", 'Use one such as ZoneInfo("Europe/Paris").')
        if moment.fold:
            walk.add_note("fold", 1)
        if name := _zones.offset_name(moment.tzinfo):
            walk.add_note("zone", name)
        return quote(self.to_json(moment))

    def read(self, stored: Any, note: Note) -> Any:
        moment = self.from_json(stored)
        if note and "fold" in note:
            moment = moment.replace(fold=1)
        if note and "zone" in note:
            moment = moment.replace(tzinfo=timezone(moment.utcoffset(), note["zone"]))
        return moment


def enum_to_json(member: Enum) -> object:
    return member.value if isinstance(member.value, JSON_SCALARS) else member.name


def enum_from_json(stored: Any, kind: type[Enum]) -> Enum:
    named = kind.__members__.get(stored) if isinstance(stored, str) else None
    return named if named is not None and enum_to_json(named) == stored else kind(stored)


class Member(Scalar):
    """The members of an enum, or `only` those that a `Literal` lists."""

    def __init__(self, kind: type[Enum], only: tuple[Enum, ...] = ()) -> None:
        super().__init__(kind, enum_to_json, lambda stored: enum_from_json(stored, kind))
        self.only = only

    def write(self, value: Any, walk: Walk) -> str:
        text = super().write(value, walk)
        if self.read(enum_to_json(value), None) is not value:
            raise Misfit(
                f"{value} would read back as another member", "Give the members distinct values."
            )
        return text

    def read(self, stored: Any, note: Note) -> Any:
        member = self.from_json(stored)
        if self.only and member not in self.only:
            raise Misfit(f"expected one of {', '.join(map(str, self.only))}, found {member}")
        return member


TEXT = Text()
INTEGER = Integer()
FLOAT = Float()
BOOLEAN = Constant("bool", (False, True), bool)
NONE = Constant("None", (None,), NoneType)
PATH = Scalar(type(Path()), str, Path, name="Path")

_SPELLED_AS_TEXT = (
    Decimal,
    UUID,
    complex,
    PurePosixPath,
    PureWindowsPath,
    ZoneInfo,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Interface,
    ipaddress.IPv6Interface,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
)

SCALARS: dict[Any, Form] = {
    form.kind: form
    for form in (
        TEXT,
        INTEGER,
        FLOAT,
        BOOLEAN,
        NONE,
        PATH,
        Binary(bytes),
        Binary(bytearray),
        Clock(datetime),
        Clock(time),
        Scalar(date, date.isoformat, date.fromisoformat),
        Scalar(timedelta, lambda t: [t.days, t.seconds, t.microseconds], lambda t: timedelta(*t)),
        Scalar(timezone, _zones.offset_to_json, _zones.offset_from_json),
        Scalar(range, lambda r: [r.start, r.stop, r.step], lambda bounds: range(*bounds)),
        *(Scalar(kind, str, kind) for kind in _SPELLED_AS_TEXT),
    )
}
