"""What kind of class a state value has, and which fields."""

import builtins
import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import attrs
from cattrs import override

T = TypeVar("T")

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


def _cached(function: Callable[[Any], T]) -> Callable[[Any], T]:
    return lru_cache(maxsize=1024)(function)


@_cached
def has_fields(cls: Any) -> bool:
    return is_record(cls) or is_model(cls)


def has_pydantic_schema(thing: Any) -> bool:
    return hasattr(thing, "__get_pydantic_core_schema__") or hasattr(thing, "__pydantic_fields__")


def has_overrides(hint: Any, neighbours: Iterable[type]) -> bool:
    """Whether a field of a class is annotated with cattrs' `override`."""
    if not (is_record(hint) or is_typed_dict(hint)):
        return False
    hints = field_hints(get_origin(hint) or hint, neighbours).values()
    extras = (extra for each in hints for extra in getattr(each, "__metadata__", ()))
    return any(isinstance(extra, type(override())) for extra in extras)


def record_fields(hint: Any) -> tuple[Any, ...]:
    cls = get_origin(hint) or hint
    return attrs.fields(cls) if attrs.has(cls) else dataclasses.fields(cls)


def has_validators(model: Any) -> bool:
    """Whether code of the author's runs when a model is built."""
    decorators = model.__pydantic_decorators__
    kinds = ("validators", "field_validators", "root_validators", "model_validators")
    return bool(
        any(getattr(decorators, kind) for kind in kinds)
        or model.__pydantic_post_init__
        or model.__pydantic_custom_init__
        or "Validator(" in repr(model.model_fields)
    )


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
    for key, hint in field_hints(cls).items():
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
    if is_model(cls):
        return bool(cls.model_config.get("frozen"))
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
        and (attrs.has(cls) or is_frozen(cls) or cls.__setattr__ is object.__setattr__)
    )


def is_simple(cls: Any) -> bool:
    """Whether a record or a model only holds its fields, under their names."""
    if is_record(cls):
        return runs_no_code(cls) and not getattr(cls, "__parameters__", ())
    decorators = cls.__pydantic_decorators__
    settings = ("metadata", "exclude", "exclude_if", "validation_alias", "serialization_alias")
    return (
        cls.model_config.keys() <= {"frozen", "validate_assignment", "arbitrary_types_allowed"}
        and not (cls.__pydantic_root_model__ or has_validators(cls))
        and not (decorators.field_serializers or decorators.model_serializers)
        and not any(getattr(f, name, None) for f in cls.model_fields.values() for name in settings)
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


@_cached
def field_names(cls: Any) -> tuple[str, ...]:
    """The stored fields of a record or a model."""
    if is_model(cls):
        return tuple(name for name, field in cls.model_fields.items() if not field.exclude)
    return tuple(field.name for field in record_fields(cls))


def field_hints(cls: Any, neighbours: Iterable[type] = ()) -> dict[str, Any]:
    """The annotations of a class's fields, with quoted names resolved. Raises `NameError`."""
    if is_model(cls):
        return {name: cls.model_fields[name].rebuild_annotation() for name in field_names(cls)}
    # A class that is defined in a function may still refer to itself, and to those around it.
    local = {each.__name__: each for each in (*neighbours, cls)}
    if not is_record(cls):
        return {
            name: _resolve(owner, name, hint, local)
            for owner in reversed(cls.__mro__)
            for name, hint in _own_annotations(owner).items()
        }
    for field in record_fields(cls):
        # In place, as `attrs.resolve_types` does it, since cattrs looks there.
        owner = next((each for each in cls.__mro__ if field.name in _own_annotations(each)), cls)
        if field.type is not None:
            object.__setattr__(field, "type", _resolve(owner, field.name, field.type, local))
    return {field.name: field.type or Any for field in record_fields(cls)}


def _resolve(cls: type, name: str, hint: Any, local: dict[str, type]) -> Any:
    """Each field is resolved alone, so that an error can name it."""
    holder = type("Holder", (), {"__annotations__": {name: hint}})
    module = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    variables = {each.__name__: each for each in getattr(cls, "__type_params__", ())}
    # A name that a TypedDict has inherited belongs to the module of its base.
    home = getattr(sys.modules.get(getattr(hint, "__forward_module__", "")), "__dict__", module)
    names = local | dict(vars(cls)) | vars(builtins) | home | variables
    try:
        return get_type_hints(holder, module, names, include_extras=True)[name]
    except NameError as error:
        raise NameError(f"{error} in the annotation of {cls.__name__}.{name}") from error


def as_attributes(fields: dict[str, Any]) -> list[Any]:
    """What cattrs takes for the fields of a class, from values of `attrs.field`."""
    return list(attrs.fields(attrs.make_class("Arguments", fields)))


def declared_fields(cls: Any) -> dict[str, Any]:
    """What attrs, dataclasses or pydantic know of each stored field."""
    if is_model(cls):
        return {name: cls.model_fields[name] for name in field_names(cls)}
    return {field.name: field for field in record_fields(cls)} if is_record(cls) else {}


def private_hints(model: Any) -> dict[str, Any]:
    """The annotations of a model's private attributes. pydantic never needs to resolve them."""
    hints = dict.fromkeys(model.__private_attributes__, Any)
    for base in reversed(model.__mro__):
        for name, hint in _own_annotations(base).items():
            if name in hints:
                with suppress(NameError):
                    hints[name] = _resolve(base, name, hint, {})
    return hints
