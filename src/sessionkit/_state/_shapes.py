"""What kind of class a state value has, and which fields."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import lru_cache
from inspect import get_annotations
from typing import Any, ForwardRef, Literal, get_args, get_origin, get_type_hints

import attrs


def is_record(hint: Any) -> bool:
    """Whether this is an attrs class or a dataclass."""
    cls = get_origin(hint) or hint
    return isinstance(cls, type) and (attrs.has(cls) or dataclasses.is_dataclass(cls))


def is_model(hint: Any) -> bool:
    """Whether this is a pydantic model, found without importing pydantic."""
    return isinstance(hint, type) and hasattr(hint, "model_validate_json")


def has_fields(hint: Any) -> bool:
    return is_record(hint) or is_model(hint)


def record_fields(hint: Any) -> tuple[Any, ...]:
    cls = get_origin(hint) or hint
    return attrs.fields(cls) if attrs.has(cls) else dataclasses.fields(cls)


def is_frozen(cls: Any) -> bool:
    if attrs.has(cls):
        return cls.__setattr__.__name__ == "_frozen_setattrs"
    return bool(cls.__dataclass_params__.frozen)


def stray_attributes(cls: type) -> Iterator[str]:
    """A record's class attributes that look as if they were meant to be fields."""
    declared = {field.name for field in record_fields(cls)}
    for base in cls.__mro__:  # ClassVar and InitVar.
        declared.update(name for name, hint in get_annotations(base).items() if "Var" in str(hint))
    for base in cls.__mro__:
        for name, value in vars(base).items():
            is_data = not (
                callable(value)
                or hasattr(value, "__get__")
                or name.startswith("_")
                or name.isupper()
            )
            if is_data and name not in declared:
                yield name


def _field_hints(cls: Any) -> dict[str, Any]:
    """The stored fields of a record or a model, with their annotations. Cached, so resolve those first."""
    if is_model(cls):
        return {
            name: field.annotation for name, field in cls.model_fields.items() if not field.exclude
        }
    return {field.name: _bare(field.type or Any) for field in record_fields(cls)}


field_hints: Callable[[Any], dict[str, Any]] = lru_cache(maxsize=1024)(_field_hints)


def _bare(hint: Any) -> Any:
    return hint.__origin__ if hasattr(hint, "__metadata__") else hint


def _is_quoted(hint: Any) -> bool:
    arguments = () if get_origin(hint) is Literal else get_args(_bare(hint))
    return isinstance(hint, str | ForwardRef) or any(map(_is_quoted, arguments))


def resolve_annotations(hint: Any, seen: set[type]) -> None:
    """Replace quoted annotations in every record below `hint`, as `attrs.resolve_types` does. Raises `NameError`.

    cattrs would do it only for those that are quoted as a whole, not for `list["Item"]`.
    """
    cls = get_origin(hint) or hint
    if is_record(cls) and cls not in seen:
        seen.add(cls)
        fields = record_fields(cls)
        if quoted := [field for field in fields if _is_quoted(field.type)]:
            try:
                hints = get_type_hints(cls, include_extras=True)
            except NameError:  # A class that is defined in a function may still refer to itself.
                hints = get_type_hints(
                    cls, localns={each.__name__: each for each in seen}, include_extras=True
                )
            for field in quoted:
                object.__setattr__(field, "type", hints.get(field.name, field.type))
        for field in fields:
            resolve_annotations(field.type, seen)
    for argument in get_args(hint):
        resolve_annotations(argument, seen)
