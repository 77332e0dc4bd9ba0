"""What kind of class a state value has, and which fields."""

import dataclasses
from collections.abc import Callable
from functools import lru_cache
from typing import Any, get_origin, get_type_hints

import attrs


def is_record(hint: Any) -> bool:
    """Whether this is an attrs class or a dataclass."""
    cls = get_origin(hint) or hint
    return isinstance(cls, type) and (attrs.has(cls) or dataclasses.is_dataclass(cls))


def is_model(hint: Any) -> bool:
    """Whether this is a pydantic model, found without importing pydantic."""
    return isinstance(hint, type) and hasattr(hint, "model_validate_json")


def record_fields(hint: Any) -> tuple[Any, ...]:
    cls = get_origin(hint) or hint
    return attrs.fields(cls) if attrs.has(cls) else dataclasses.fields(cls)


def is_frozen(cls: Any) -> bool:
    if attrs.has(cls):
        return cls.__setattr__.__name__ == "_frozen_setattrs"
    return bool(cls.__dataclass_params__.frozen)


def _field_hints(cls: Any) -> dict[str, Any]:
    """The stored fields of a record or a model, with their annotations."""
    if is_model(cls):
        return {name: field.annotation for name, field in cls.model_fields.items() if not field.exclude}
    try:
        hints = get_type_hints(cls)
    except NameError:  # A local class: cattrs manages if `attrs.resolve_types` was called on it.
        hints = {}
    return {field.name: hints.get(field.name) or field.type or Any for field in record_fields(cls)}


field_hints: Callable[[Any], dict[str, Any]] = lru_cache(maxsize=1024)(_field_hints)
