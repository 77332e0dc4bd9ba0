"""Remembers what a live object was built from, to tell whether a later call asks for the same."""

from typing import Any

from .._state._shapes import field_hints, has_fields, is_model, record_fields

# Containers in one call's arguments. Any more are kept as they are, so that a call stays cheap.
_MOST_COPIED = 500


def as_it_is_now(value: Any, seen: set[int], depth: int = 20) -> Any:
    """Copy plain data, and keep other objects.

    An argument is often part of the state, which may be changed in place before the next call.
    """
    kind = type(value)
    is_mutable_record = kind.__hash__ is None and has_fields(kind)
    if not (is_mutable_record or kind in (list, tuple, set, dict)):
        return value
    if id(value) in seen or len(seen) > _MOST_COPIED or not depth:
        return value
    if kind is not tuple:  # Equal tuples may or may not be one object.
        seen.add(id(value))
    if is_mutable_record:
        fields = [getattr(value, name, None) for name in _field_names(kind)]
        return kind, [as_it_is_now(field, seen, depth - 1) for field in fields]
    if kind is dict:
        return {key: as_it_is_now(item, seen, depth - 1) for key, item in value.items()}
    if kind is set:
        return set(value)
    return kind(as_it_is_now(item, seen, depth - 1) for item in value)


def _field_names(kind: type) -> list[str]:
    if is_model(kind):
        return list(field_hints(kind))
    return [field.name for field in record_fields(kind)]
