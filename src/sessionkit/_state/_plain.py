"""A quick proof that a value will read back as it is, which saves actually reading it back.

The proof covers the common shapes only. False means "not proven", never "wrong".
"""

import math
from collections.abc import Callable
from datetime import date, timedelta
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin
from uuid import UUID

from ._shapes import field_hints, is_record, record_fields

Check = Callable[[Any], bool]

_EXACT = (str, int, bool, NoneType, bytes, date, timedelta, UUID)


def is_json(value: Any) -> bool:
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return True
    if kind is dict:
        return all(type(key) is str for key in value) and all(map(is_json, value.values()))
    if kind is list:
        return all(map(is_json, value))
    return kind is float and math.isfinite(value)


def _runs_no_code(cls: Any) -> bool:
    """Whether building the class only assigns its fields. A validator could refuse what was stored."""
    generated = getattr(cls.__init__, "__code__", None)
    return (
        generated is not None
        and generated.co_filename.startswith(("<attrs", "<string"))
        and generated.co_argcount + generated.co_kwonlyargcount
        == 1 + len(record_fields(cls))  # No InitVar.
        and not any(
            hasattr(cls, hook)
            for hook in ("__attrs_pre_init__", "__attrs_post_init__", "__post_init__")
        )
        and all(
            field.init
            and not getattr(field, "validator", None)
            and not getattr(field, "converter", None)
            for field in record_fields(cls)
        )
    )


def compile_check(hint: Any, enclosing: tuple[Any, ...] = ()) -> Check:
    """Build the proof for one annotation as a single expression: a call for each field would cost three times more."""
    names: dict[str, Any] = {}

    def named(thing: object) -> str:
        names[f"_{len(names)}"] = thing
        return f"_{len(names) - 1}"

    def test(value: str, hint: Any, enclosing: tuple[Any, ...]) -> str:
        origin, arguments = get_origin(hint), get_args(hint)
        if hint is Any:
            return f"{named(is_json)}({value})"
        if hint is float:
            return f"(type({value}) is float or type({value}) is int and -2**53 < {value} < 2**53)"
        if hint is Path:
            return f"type({value}) is {named(type(Path()))}"
        if hint in _EXACT or (
            isinstance(hint, type) and issubclass(hint, Enum) and _has_plain_values(hint)
        ):
            return f"type({value}) is {named(hint)}"
        if origin in (Union, UnionType) and len(arguments) == 2 and arguments[1] is NoneType:
            return f"({value} is None or {test(value, arguments[0], enclosing)})"
        if origin is list and arguments:
            return f"type({value}) is list and all(map({named(compile_check(arguments[0], enclosing))}, {value}))"
        if origin is dict and arguments[:1] == (str,):
            keys, values = (named(compile_check(argument, enclosing)) for argument in arguments)
            return f"type({value}) is dict and all(map({keys}, {value})) and all(map({values}, {value}.values()))"
        if origin is None and is_record(hint) and hint not in enclosing and _runs_no_code(hint):
            fields = (
                test(f"{value}.{name}", each, (*enclosing, hint))
                for name, each in field_hints(hint).items()
            )
            return " and ".join([f"type({value}) is {named(hint)}", *fields])
        return "False"

    check: Check = eval(f"lambda value: {test('value', hint, enclosing)}", names)
    return check


def _has_plain_values(kind: type[Enum]) -> bool:
    return all(type(member.value) in (str, int) for member in kind)
