"""The cattrs converter for state. The JSON forms chosen here are part of the stored format."""

import json
import math
from base64 import b64decode, b64encode
from collections import abc, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from pathlib import Path, PurePath
from typing import Any, get_args, get_origin
from uuid import UUID
from zoneinfo import ZoneInfo

from cattrs import Converter
from cattrs.cols import list_structure_factory
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn
from cattrs.strategies import configure_union_passthrough

from ._shapes import is_frozen, is_model, is_record, record_fields

Hook = Callable[..., Any]


def _mismatch(expected: str, found: object) -> TypeError:
    return TypeError(f"expected {expected}, found {type(found).__name__}")


def _read_scalar(stored: object, kind: type) -> object:
    # cattrs would coerce instead: None to "None", "no" to True.
    if type(stored) is kind:
        return stored
    if kind in (str, int, bool):
        raise _mismatch(kind.__name__, stored)
    return kind(stored)  # An enum or another subclass.


def _read_float(stored: Any, kind: type) -> object:
    if type(stored) is float or type(stored) is int:
        return stored if kind is float else kind(stored)
    if stored in ("inf", "-inf", "nan"):
        return kind(stored)
    raise _mismatch("float", stored)


def _write_datetime(value: datetime) -> str:
    return value.isoformat() + (
        f"[{value.tzinfo.key}]" if isinstance(value.tzinfo, ZoneInfo) else ""
    )


def _read_datetime(stored: str, _: type) -> datetime:
    stamp, _bracket, zone = stored.partition("[")
    value = datetime.fromisoformat(stamp)
    return value.astimezone(ZoneInfo(zone[:-1])) if zone else value


def _write_enum(member: Enum) -> object:
    return member.value if isinstance(member.value, str | int | float | None) else member.name


def _read_enum(stored: Any, kind: type[Enum]) -> Enum:
    named = kind.__members__.get(stored) if isinstance(stored, str) else None
    return named if named is not None and _write_enum(named) == stored else kind(stored)


def _construct(stored: str, kind: type) -> object:
    return kind(stored)


_FORMS: dict[type, tuple[Hook, Hook]] = {
    float: (lambda value: value if math.isfinite(value) else str(value), _read_float),
    bytes: (
        lambda value: b64encode(value).decode(),
        lambda stored, _: b64decode(stored, validate=True),
    ),
    datetime: (_write_datetime, _read_datetime),
    date: (date.isoformat, lambda stored, _: date.fromisoformat(stored)),
    time: (time.isoformat, lambda stored, _: time.fromisoformat(stored)),
    timedelta: (
        lambda value: [value.days, value.seconds, value.microseconds],
        lambda stored, _: timedelta(*stored),
    ),
    Enum: (_write_enum, _read_enum),
    Decimal: (str, _construct),
    UUID: (str, _construct),
    PurePath: (str, _construct),
    Path: (str, _construct),
}


def _add_collections(converter: Converter, is_ours: Callable[[Any], bool]) -> None:
    def read_list(hint: Any) -> Hook:
        read = list_structure_factory(hint, converter)

        def read_checked(stored: object, _: object) -> object:
            if type(stored) is not list:  # cattrs would split "abc" into letters.
                raise _mismatch("list", stored)
            return read(stored, hint)

        return read_checked

    def write_list(hint: Any) -> Hook:
        # Found on first use, because a class may hold a list of its own kind. cattrs' own hook is slower.
        item_hook = cache(lambda: converter.get_unstructure_hook(next(iter(get_args(hint)), Any)))
        return lambda items: list(map(item_hook(), items))

    def is_list(hint: Any) -> bool:
        return get_origin(hint) is list and is_ours(hint)

    def has_scalar_keys(hint: Any) -> bool:
        is_mapping = get_origin(hint) in (dict, abc.Mapping, abc.MutableMapping)
        return is_mapping and next(iter(get_args(hint)), Any) not in (str, Any) and is_ours(hint)

    def read_mapping(stored: dict[str, object], hint: Any) -> object:
        key_type, value_type = get_args(hint)

        def read_key(key: str) -> object:
            try:
                return converter.structure(key, key_type)
            except Exception:  # JSON has made text of a number or a boolean.
                return converter.structure(json.loads(key), key_type)

        return {
            read_key(key): converter.structure(value, value_type) for key, value in stored.items()
        }

    converter.register_structure_hook_factory(is_list, read_list)
    converter.register_unstructure_hook_factory(is_list, write_list)
    converter.register_structure_hook_func(has_scalar_keys, read_mapping)


def _add_classes(converter: Converter, is_ours: Callable[[Any], bool]) -> None:
    def has_hidden_fields(hint: Any) -> bool:  # cattrs leaves out what __init__ does not take.
        is_mutable = isinstance(hint, type) and is_record(hint) and not is_frozen(hint)
        return is_mutable and not all(field.init for field in record_fields(hint))

    converter.register_unstructure_hook_factory(
        has_hidden_fields,
        lambda cls: make_dict_unstructure_fn(cls, converter, _cattrs_include_init_false=True),
    )
    converter.register_structure_hook_factory(
        has_hidden_fields,
        lambda cls: make_dict_structure_fn(cls, converter, _cattrs_include_init_false=True),
    )
    converter.register_unstructure_hook_func(
        lambda hint: is_model(hint) and is_ours(hint),
        lambda model: model.model_dump(mode="json", by_alias=True, round_trip=True, warnings=False),
    )
    converter.register_structure_hook_func(
        lambda hint: is_model(hint) and is_ours(hint),
        lambda stored, cls: cls.model_validate_json(json.dumps(stored)),
    )


def make_converter(given: Converter | None, *, detailed: bool) -> Converter:
    """Add our forms to a copy of the author's converter, wherever it has no hook of its own.

    A `detailed` one names the field that it cannot read, and is slower.
    """
    base = given or Converter()
    converter = base.copy(
        unstruct_collection_overrides={abc.Set: list, deque: list}, detailed_validation=detailed
    )

    def is_ours(kind: Any) -> bool:
        if given is None:
            return True
        try:
            hook = given.get_unstructure_hook(kind, cache_result=False)
        except Exception:
            return True
        if hook in (dict, list) or (
            hook is str and kind in (Path, PurePath)
        ):  # cattrs' own choices.
            return True
        return str(getattr(hook, "__module__", "builtins") or "cattrs").startswith("cattrs")

    converter._union_struct_registry.update(
        base._union_struct_registry
    )  # `copy` leaves these hooks behind.

    for scalar in filter(is_ours, (str, int)):
        converter.register_structure_hook(scalar, _read_scalar)
    for kind in filter(is_ours, _FORMS):
        converter.register_unstructure_hook(kind, _FORMS[kind][0])
        converter.register_structure_hook(kind, _FORMS[kind][1])
    configure_union_passthrough(str | bool | int | float | None, converter)
    _add_collections(converter, is_ours)
    _add_classes(converter, is_ours)
    return converter
