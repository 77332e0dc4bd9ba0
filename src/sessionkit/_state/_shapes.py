"""What kind of class a state value has, and which fields."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, ForwardRef, Literal, get_args, get_origin, get_type_hints

import attrs
from cattrs import override

if sys.version_info >= (3, 14):
    import annotationlib

    def _own_annotations(cls: type) -> dict[str, Any]:
        """A name that is defined further down the module is no error yet."""
        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)

else:
    _own_annotations = inspect.get_annotations


def is_record(hint: Any) -> bool:
    """Whether this is an attrs class or a dataclass."""
    cls = get_origin(hint) or hint
    return isinstance(cls, type) and (attrs.has(cls) or dataclasses.is_dataclass(cls))


def is_model(hint: Any) -> bool:
    """Whether this is a pydantic model, found without importing pydantic."""
    return isinstance(hint, type) and hasattr(hint, "model_validate_json")


def is_typed_dict(hint: Any) -> bool:
    """`typing.is_typeddict` does not know those of `typing_extensions`."""
    cls = get_origin(hint) or hint
    return isinstance(cls, type) and issubclass(cls, dict) and hasattr(cls, "__required_keys__")


@lru_cache(maxsize=1024)
def _has_fields(cls: type) -> bool:
    return is_record(cls) or is_model(cls)


def has_fields(hint: Any) -> bool:
    return _has_fields(hint) if isinstance(hint, type) else is_record(hint)


def has_pydantic_schema(thing: Any) -> bool:
    return hasattr(thing, "__get_pydantic_core_schema__") or hasattr(thing, "__pydantic_fields__")


def has_cattrs_settings(hint: Any) -> bool:
    """Whether a class relies on cattrs: for a field's `override`, or to feed an attrs converter."""
    if is_record(hint):
        fields = record_fields(hint)
        if any(getattr(field, "converter", None) for field in fields):
            return True
        return any(overrides(field.type) for field in fields)
    return is_typed_dict(hint) and any(
        map(overrides, type_hints(get_origin(hint) or hint).values())
    )


def overrides(hint: Any) -> list[Any]:
    notes = getattr(hint, "__metadata__", ())
    return [note for note in notes if isinstance(note, type(override()))]


def type_arguments(hint: Any) -> tuple[Any, ...]:
    """The arguments of a generic class with fields."""
    cls = get_origin(hint)
    is_tuple = isinstance(cls, type) and issubclass(cls, tuple)
    return get_args(hint) if is_record(cls) or is_typed_dict(cls) or is_tuple else ()


def record_fields(hint: Any) -> tuple[Any, ...]:
    cls = get_origin(hint) or hint
    return attrs.fields(cls) if attrs.has(cls) else dataclasses.fields(cls)


def init_name(field: Any) -> str | None:
    """The argument of `__init__` for a record's field. attrs drops a leading underscore."""
    return getattr(field, "alias", field.name) if field.init else None


def has_default(field: Any) -> bool:
    if isinstance(field, dataclasses.Field):
        return (field.default, field.default_factory) != (dataclasses.MISSING,) * 2
    return field.default is not attrs.NOTHING


def default_of(field: Any) -> Any:
    """Make the default of any kind of field. It is `None` if that needs arguments."""
    factory = getattr(field, "default_factory", None) or getattr(field.default, "factory", None)
    try:
        return factory() if callable(factory) else field.default
    except TypeError:
        return None


def required_names(cls: Any) -> list[str]:
    """The fields that a state class has no default for."""
    if is_typed_dict(cls):
        return sorted(required_keys(cls))
    if is_model(cls):
        return [name for name, field in cls.model_fields.items() if field.is_required()]
    return [field.name for field in record_fields(cls) if field.init and not has_default(field)]


def required_keys(cls: Any) -> set[str]:
    """A TypedDict's own list is wrong where its annotations are quoted."""
    required = set(cls.__required_keys__)
    for key, hint in type_hints(cls).items():
        while get_args(hint):
            qualifier = getattr(get_origin(hint), "__name__", None)
            if qualifier == "Required":
                required.add(key)
            elif qualifier == "NotRequired":
                required.discard(key)
            elif qualifier not in ("Annotated", "ReadOnly"):
                break
            hint = get_args(hint)[0]
    return required


def is_frozen(cls: Any) -> bool:
    if attrs.has(cls):
        return bool(cls.__setattr__.__name__ == "_frozen_setattrs")
    return bool(cls.__dataclass_params__.frozen)


def runs_no_code(cls: Any) -> bool:
    """Whether building a record only assigns its fields, so that it cannot refuse or alter them."""
    generated = getattr(cls.__init__, "__code__", None)
    fields = record_fields(cls)
    hooks = ("__attrs_pre_init__", "__attrs_post_init__", "__post_init__")
    return (
        generated is not None
        and generated.co_filename.startswith(("<attrs", "<string"))
        and generated.co_argcount + generated.co_kwonlyargcount == 1 + len(fields)  # No InitVar.
        and not any(hasattr(cls, hook) for hook in hooks)
        and all(field.init for field in fields)
        and not any(getattr(field, "validator", None) for field in fields)
        and not any(getattr(field, "converter", None) for field in fields)
    )


def stray_attributes(cls: type) -> Iterator[str]:
    """A record's class attributes that look as if they were meant to be fields."""
    declared = {field.name for field in record_fields(cls)}
    for base in cls.__mro__:  # ClassVar and InitVar.
        declared.update(name for name, hint in _own_annotations(base).items() if "Var" in str(hint))
    for base in cls.__mro__:
        for name, value in vars(base).items():
            is_code = callable(value) or hasattr(value, "__get__")
            if not (is_code or name.startswith("_") or name.isupper() or name in declared):
                yield name


def _field_hints(cls: Any) -> dict[str, Any]:
    """The stored fields of a record or a model, with their annotations."""
    if is_model(cls):
        fields = cls.model_fields
        return {name: field.annotation for name, field in fields.items() if not field.exclude}
    return {field.name: field.type for field in record_fields(cls)}


field_hints: Callable[[Any], dict[str, Any]] = lru_cache(maxsize=1024)(_field_hints)


def _part_names(cls: Any) -> tuple[str, ...]:
    """The attributes that hold all that is stored of a record or a model."""
    return (*field_hints(cls), "model_extra") if is_model(cls) else tuple(field_hints(cls))


part_names: Callable[[Any], tuple[str, ...]] = lru_cache(maxsize=1024)(_part_names)


def type_hints(cls: Any, neighbours: set[type] | None = None) -> dict[str, Any]:
    """A class's annotations, with quoted names resolved. Raises `NameError`."""
    try:
        return get_type_hints(cls, include_extras=True)
    except NameError:  # A class that is defined in a function may still refer to itself.
        names = {each.__name__: each for each in (*(neighbours or ()), cls)}
        return get_type_hints(cls, localns=names, include_extras=True)


def _is_quoted(hint: Any) -> bool:
    if hasattr(hint, "__metadata__"):
        return _is_quoted(hint.__origin__)
    arguments = () if get_origin(hint) is Literal else get_args(hint)
    return isinstance(hint, str | ForwardRef) or any(map(_is_quoted, arguments))


def resolve_annotations(hint: Any, seen: set[type]) -> None:
    """Replace quoted annotations in every record below `hint`, as `attrs.resolve_types` does.

    cattrs would do it only for those that are quoted as a whole, not for `list["Item"]`.
    """
    cls = get_origin(hint) or hint
    if is_record(cls) and cls not in seen:
        seen.add(cls)
        fields = record_fields(cls)
        if quoted := [field for field in fields if _is_quoted(field.type)]:
            hints = type_hints(cls, seen)
            for field in quoted:
                object.__setattr__(field, "type", hints.get(field.name, field.type))
        for field in fields:
            resolve_annotations(field.type, seen)
    for argument in get_args(hint):
        resolve_annotations(argument, seen)
