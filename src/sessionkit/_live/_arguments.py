"""Remembers what a live object was built from, to tell whether a later call asks for the same."""

from typing import Any

from .._state._shapes import field_hints, has_fields, is_model, record_fields

_COPIED = 500  # Containers in one call's arguments. Those beyond are kept as they are, so that a call stays cheap.


def as_it_is_now(value: Any, seen: set[int], depth: int = 20) -> Any:
    """Copy plain data, since part of the state may be changed in place before the next call. Keep other objects."""
    kind = type(value)
    is_mutable_record = kind.__hash__ is None and has_fields(kind)
    if (
        not (is_mutable_record or kind in (list, tuple, set, dict))
        or id(value) in seen
        or len(seen) > _COPIED
        or not depth
    ):
        return value
    if kind is not tuple:  # Equal tuples may or may not be one object.
        seen.add(id(value))
    if is_mutable_record:
        names = (
            field_hints(kind) if is_model(kind) else (field.name for field in record_fields(kind))
        )
        return kind, [as_it_is_now(getattr(value, name, None), seen, depth - 1) for name in names]
    if kind is dict:
        return {key: as_it_is_now(item, seen, depth - 1) for key, item in value.items()}
    return (
        set(value) if kind is set else kind(as_it_is_now(item, seen, depth - 1) for item in value)
    )


def are_equal(left: dict[str, Any], right: dict[str, Any]) -> bool:
    try:
        return left == right
    except Exception:  # Arrays have no truth value.
        return False
