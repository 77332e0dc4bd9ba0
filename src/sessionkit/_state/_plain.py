"""The short way for *plain* values: those that need no note, and run no code of the author's.

Most state is like that. cattrs converts it with hooks that insist on exact types, and msgspec
checks what is loaded. Nothing here refuses a value: it is left to its form, which can tell why.
"""

import math
from collections.abc import Callable
from contextvars import ContextVar
from datetime import date, datetime
from types import GenericAlias, NoneType
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from attrs import NOTHING
from cattrs import Converter, override
from cattrs.fns import identity
from cattrs.gen import make_dict_structure_fn_from_attrs, make_dict_unstructure_fn_from_attrs
from msgspec.structs import asdict, astuple

from . import _shapes

STOCK = Converter(detailed_validation=False, prefer_attrib_converters=True)

Hook = Callable[[Any], Any]


class NotPlain(Exception):
    """The value must take the long way."""


class Plain(NamedTuple):
    """The plain values of one annotation."""

    write: Hook  # Makes the JSON data of a value, or raises `NotPlain`.
    json: Any  # The type that msgspec reads this JSON as.
    build: Hook = identity  # Makes the value of what msgspec has read.
    size: int = 1  # The least bytes of one, without what its texts and containers hold.


class Tally(msgspec.Struct):
    """What a save has met so far."""

    room: float = math.inf  # The bytes that are left, by a count that is never too high.
    seen: list[Any] = []  # The mutable objects. A Struct copies its empty defaults.

    def has_seen_one_twice(self) -> bool:
        return len({*map(id, self.seen)}) < len(self.seen)

    def write(self, plain: Plain, value: Any) -> Any:
        """Return the JSON data of a value. If it is not plain or too large, count nothing."""
        room, seen = self.room, len(self.seen)
        self.room -= plain.size
        token = _TALLY.set(self)
        try:
            data = plain.write(value)
            if self.room >= 0:
                return data
        except (NotPlain, AttributeError, RecursionError):  # A field may have been deleted.
            pass
        finally:
            _TALLY.reset(token)
        self.room = room
        del self.seen[seen:]
        return None


_TALLY: ContextVar[Tally] = ContextVar("tally")  # cattrs gives a hook nothing but the value.
_tally = _TALLY.get


class PlainCodec:
    """A wholly plain state, to its stored bytes and back. `None` says that it is not plain."""

    def __init__(self, plain: Plain, version: int) -> None:
        self._plain = plain
        self._version = version
        fields = [("version", Literal[version]), ("state", plain.json)]
        envelope = msgspec.defstruct("Envelope", fields, forbid_unknown_fields=True)
        self._decode: Hook = msgspec.json.Decoder(envelope).decode

    def save(self, state: Any, room: float) -> bytes | None:
        tally = Tally(room)
        data = tally.write(self._plain, state)
        if data is None or tally.has_seen_one_twice():
            return None
        try:
            return msgspec.json.encode({"version": self._version, "state": data})
        except ValueError:  # It holds a lone surrogate, or an enormous number.
            return None

    def load(self, stored: bytes) -> Any:
        try:
            return self._plain.build(self._decode(stored).state)
        except (ValueError, RecursionError):
            return None


def _text(value: Any) -> Any:
    if type(value) is not str:
        raise NotPlain
    _tally().room -= len(value)
    return value


def _number(value: Any) -> Any:
    if type(value) is not float or not math.isfinite(value):
        raise NotPlain
    return value


def _local_time(value: Any) -> Any:
    if type(value) is not datetime or value.tzinfo is not None or value.fold:
        raise NotPlain
    return value.isoformat()


def _day(value: Any) -> Any:
    if type(value) is not date:
        raise NotPlain
    return value.isoformat()


def _exactly(kind: type) -> Plain:
    def write(value: Any) -> Any:
        if type(value) is not kind:
            raise NotPlain
        return value

    return Plain(write, kind)


def _spend(size: int) -> Tally:
    """Count bytes before they are made."""
    tally = _tally()
    tally.room -= size
    if tally.room < 0:
        raise NotPlain
    return tally


def list_of(plain: Plain) -> Plain:
    write_item, json, build_item, size = plain

    def write(items: Any) -> Any:
        if type(items) is not list:
            raise NotPlain
        _spend(len(items) * size).seen.append(items)
        return [write_item(item) for item in items]

    def build(items: Any) -> Any:
        return [build_item(item) for item in items]

    return Plain(write, GenericAlias(list, json), identity if build_item is identity else build)


def dict_of(plain: Plain) -> Plain:
    write_item, json, build_item, size = plain

    def write(entries: Any) -> Any:
        if type(entries) is not dict:
            raise NotPlain
        _spend(len(entries) * size).seen.append(entries)
        return {_text(key): write_item(item) for key, item in entries.items()}

    def build(entries: Any) -> Any:
        return {key: build_item(item) for key, item in entries.items()}

    json = GenericAlias(dict, (str, json))
    return Plain(write, json, identity if build_item is identity else build)


def optional(plain: Plain) -> Plain:
    write_some, json, build_some, size = plain

    def write(value: Any) -> Any:
        if value is None:
            return None
        _spend(size - 1)
        return write_some(value)

    def build(stored: Any) -> Any:
        return None if stored is None else build_some(stored)

    return Plain(write, json | None, identity if build_some is identity else build)


def record(cls: Any, parts: dict[str, Plain]) -> Plain:
    """For a class that only holds its fields."""
    code, declared = cls.__init__.__code__, _shapes.fields(cls).values()
    has_keywords = code.co_varnames[1 : code.co_argcount] != tuple(each.alias for each in declared)
    fields = [
        field.evolve(type=object, default=NOTHING, kw_only=has_keywords, converter=identity)
        for field in declared
    ]
    hooks: Any = {name: _hooks_of(part) for name, part in parts.items()}
    variables = {each.__name__: object for each in getattr(cls, "__parameters__", ())}
    split = make_dict_unstructure_fn_from_attrs(fields, cls, STOCK, variables, **hooks)
    join: Any = make_dict_structure_fn_from_attrs(fields, cls, STOCK, variables, **hooks)
    is_mutable, names = _shapes.is_mutable(cls), parts.keys()
    has_dict = cls.__dictoffset__  # Then it could have attributes that are no fields.

    def write(value: Any) -> Any:
        if type(value) is not cls or (has_dict and not value.__dict__.keys() <= names):
            raise NotPlain
        if is_mutable:
            _tally().seen.append(value)
        return split(value)

    kinds = [(name, part.json) for name, part in parts.items()]
    row = msgspec.defstruct(cls.__name__, kinds, forbid_unknown_fields=True, gc=False)
    size = sum(len(name) + 3 + part.size for name, part in parts.items())
    # Most rows have nothing to convert, and are built in half the time without cattrs.
    is_flat = all(part.build is identity for part in parts.values())
    if is_flat and not has_keywords:
        return Plain(write, row, lambda stored: cls(*astuple(stored)), size)
    if is_flat and _shapes.is_model(cls):
        join = cls.__pydantic_validator__.validate_python
    return Plain(write, row, lambda stored: join(asdict(stored)), size)


def _hooks_of(part: Plain) -> Any:
    build = None if part.build is identity else lambda stored, _: part.build(stored)
    return override(unstruct_hook=part.write, struct_hook=build)


def _anything(depth: int) -> Plain:
    """What JSON has itself, nested at most so deeply."""
    writers: dict[type, Hook] = {int: identity, bool: identity, NoneType: identity, float: _number}
    if depth:
        inner = _anything(depth - 1)
        writers |= {list: list_of(inner).write, dict: dict_of(inner).write}
    return Plain(lambda value: writers.get(type(value), _text)(value), Any)


_NO_INT = Annotated[int, msgspec.Meta(gt=0, lt=0)]  # Without it, msgspec would make 3.0 of 3.

PLAIN: dict[type, Plain] = {kind: _exactly(kind) for kind in (int, bool)}
PLAIN[str] = Plain(_text, str)
PLAIN[float] = Plain(_number, float | _NO_INT)
PLAIN[date] = Plain(_day, date)
PLAIN[datetime] = Plain(_local_time, datetime)
ANY = _anything(20)
