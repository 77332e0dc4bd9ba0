"""What kind of class a state value has, and its fields. All kinds are described as attrs does."""

import builtins
import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import lru_cache
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import attrs
from attrs import NOTHING, Factory

T = TypeVar("T")

_FIELD = attrs.fields(attrs.make_class("Blank", ["field"]))[0]

if sys.version_info >= (3, 14):
    import annotationlib

    def _own_annotations(cls: type) -> dict[str, Any]:
        """A name that is defined further down the module is no error yet."""
        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)

else:
    _own_annotations = inspect.get_annotations


def _cached(function: Callable[[Any], T]) -> Callable[[Any], T]:
    return lru_cache(maxsize=1024)(function)


def is_record(cls: Any) -> bool:
    """Whether this is an attrs class or a dataclass."""
    return isinstance(cls, type) and (attrs.has(cls) or dataclasses.is_dataclass(cls))


def is_model(cls: Any) -> bool:
    """Whether this is a pydantic model, found without importing pydantic."""
    return isinstance(cls, type) and hasattr(cls, "model_validate_json")


def check_pydantic() -> None:
    from pydantic import VERSION

    # That is the first that validates by the names of fields, on request.
    if tuple(map(int, VERSION.split(".")[:2])) < (2, 11):
        raise TypeError(f"Models in the state need pydantic 2.11 or later, and this is {VERSION}.")


def is_typed_dict(cls: Any) -> bool:
    """`typing.is_typeddict` does not know those of `typing_extensions`."""
    return isinstance(cls, type) and issubclass(cls, dict) and hasattr(cls, "__required_keys__")


@_cached
def has_fields(cls: Any) -> bool:
    return is_record(cls) or is_model(cls)


def has_pydantic_schema(thing: Any) -> bool:
    return hasattr(thing, "__get_pydantic_core_schema__") or hasattr(thing, "__pydantic_fields__")


def has_equality(cls: type) -> bool:
    return any("__eq__" in vars(base) for base in cls.__mro__[:-1])


@_cached
def is_mutable(cls: Any) -> bool:
    if is_model(cls):
        return not cls.model_config.get("frozen")
    if attrs.has(cls):
        return bool(cls.__setattr__.__name__ != "_frozen_setattrs")
    if is_record(cls):
        return not cls.__dataclass_params__.frozen
    # An object with attributes and without `==` is hashable, and may well change.
    is_open = cls.__dictoffset__ and not (issubclass(cls, Enum) or has_equality(cls))
    return bool(cls.__hash__ is None or is_open)


@_cached
def fields(cls: Any) -> dict[str, Any]:
    """The stored fields of a class. A key that a TypedDict may lack has the default `None`."""
    if attrs.has(cls):
        return attrs.fields_dict(cls)
    if is_record(cls):
        found = {
            f.name: (_default(f, dataclasses.MISSING), f.init) for f in dataclasses.fields(cls)
        }
    elif is_model(cls):
        from pydantic_core import PydanticUndefined

        stored = [(name, field) for name, field in cls.model_fields.items() if not field.exclude]
        found = {name: (_default(field, PydanticUndefined), True) for name, field in stored}
    elif is_typed_dict(cls):
        found = {key: (_key_default(cls, key), True) for key in _own_annotations(cls)}
    else:
        found = {name: (cls._field_defaults.get(name, NOTHING), True) for name in cls._fields}
    return {
        name: _FIELD.evolve(name=name, alias=name, default=default, init=init)
        for name, (default, init) in found.items()
    }


def _default(field: Any, missing: object) -> Any:
    if field.default_factory not in (missing, None):
        return Factory(field.default_factory)
    return NOTHING if field.default is missing else field.default


def _key_default(cls: Any, key: str) -> Any:
    """A TypedDict's own list of required keys is wrong where its annotations are quoted."""
    hint = hint_of(cls, key)
    while (wrapper := getattr(get_origin(hint), "__name__", None)) in ("Annotated", "ReadOnly"):
        hint = get_args(hint)[0]
    is_required = wrapper == "Required" or (
        key in cls.__required_keys__ and wrapper != "NotRequired"
    )
    return NOTHING if is_required else None


def required_names(cls: Any) -> list[str]:
    """The fields that a class has no default for."""
    if is_model(cls):  # Those that are not stored count too.
        return [name for name, field in cls.model_fields.items() if field.is_required()]
    return [name for name, field in fields(cls).items() if field.init and field.default is NOTHING]


def default_of(field: Any) -> Any:
    """Make a field's default. It is `None` if that needs arguments."""
    try:
        return field.default.factory() if type(field.default) is Factory else field.default
    except TypeError:
        return None


def hint_of(cls: Any, name: str, neighbours: Iterable[type] = ()) -> Any:
    """The annotation of one attribute, with quoted names resolved. Raises `NameError`."""
    if is_model(cls) and name in cls.model_fields:
        return cls.model_fields[name].rebuild_annotation()
    owner = next((each for each in cls.__mro__ if name in _own_annotations(each)), cls)
    hint = fields(cls)[name].type if attrs.has(cls) else None
    hint = hint or _own_annotations(owner).get(name, Any)
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    # A name that a TypedDict has inherited belongs to the module of its base.
    home = getattr(sys.modules.get(getattr(hint, "__forward_module__", "")), "__dict__", module)
    # A class that is defined in a function may still refer to itself, and to those around it.
    names = {each.__name__: each for each in (*neighbours, cls)} | dict(vars(owner))
    names |= vars(builtins) | home
    names |= {each.__name__: each for each in getattr(owner, "__type_params__", ())}
    holder = type("Holder", (), {"__annotations__": {name: hint}})
    try:
        return get_type_hints(holder, module, names, include_extras=True)[name]
    except NameError as error:
        raise NameError(f"{error} in the annotation of {owner.__name__}.{name}") from error


def stray_attributes(cls: type) -> Iterator[str]:
    """A record's class attributes that look as if they were meant to be fields."""
    declared = set(fields(cls))
    for base in cls.__mro__:  # ClassVar and InitVar.
        declared.update(name for name, hint in _own_annotations(base).items() if "Var" in str(hint))
    for base in cls.__mro__:
        for name, value in vars(base).items():
            is_code = callable(value) or hasattr(value, "__get__")
            if not (is_code or name.startswith("_") or name.isupper() or name in declared):
                yield name
