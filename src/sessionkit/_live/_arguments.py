"""Remembers what a live object was built from, to tell whether a later call asks for the same."""

import dataclasses
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import attrs

from ._table import Entry

# Containers in one call's arguments. Any more are kept as they are, so that a call stays cheap.
_MOST_COPIED = 500

# Values of these types may be one object by chance, so their identity means nothing.
_IMMUTABLE = (str, bytes, int, float, tuple, type(None))


class Arguments:
    """A call's arguments as they were: the state that they come from may be changed in place.

    `used` has the entries that the block has, by the `id` of their values.
    """

    def __init__(self, values: list[Any], used: Mapping[int, Entry]) -> None:
        self._values = _copy(values, used, set())

    def __eq__(self, other: object) -> bool:
        try:
            return isinstance(other, Arguments) and self._values == other._values
        except Exception:  # Arrays have no truth value.
            return False

    def __hash__(self) -> int:
        return self._first_hash

    @cached_property
    def _first_hash(self) -> int:
        return _hash(self._values)


def _copy(value: Any, used: Mapping[int, Entry], seen: set[int], depth: int = 20) -> Any:
    """Copy plain data, and keep other objects."""
    if not isinstance(value, _IMMUTABLE) and (entry := used.get(id(value))):
        return entry.stamp or value  # A document has a stamp, and a live object stands for itself.
    kind = type(value)
    fields = _field_names(kind) if kind.__hash__ is None else ()
    is_plain = fields or kind in (list, tuple, set, dict)
    if not is_plain or id(value) in seen or len(seen) > _MOST_COPIED or not depth:
        return value
    if kind is not tuple:  # Equal tuples may or may not be one object.
        seen.add(id(value))
    if fields:
        return kind, [_copy(getattr(value, name, None), used, seen, depth - 1) for name in fields]
    if kind is dict:
        return {key: _copy(item, used, seen, depth - 1) for key, item in value.items()}
    return kind(_copy(item, used, seen, depth - 1) for item in value)


def _field_names(kind: type) -> Collection[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return attrs.fields_dict(kind) if attrs.has(kind) else getattr(kind, "model_fields", ())


def _hash(value: Any, depth: int = 5) -> int:
    """The same for equal values, lists and dicts among them."""
    if isinstance(value, dict):
        return sum(_hash(item, depth) for item in value.items())
    if isinstance(value, list | tuple):
        return hash(tuple(_hash(item, depth - 1) for item in value)) if depth else 0
    try:
        return hash(value)
    except TypeError:
        return 0
