"""Chooses the form for an annotation, however it is spelled."""

import sys
import typing
from collections import Counter
from collections.abc import Callable, Hashable
from decimal import Decimal
from enum import Enum
from functools import cache
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from types import NoneType, UnionType
from typing import Any, ForwardRef, NamedTuple, TypeVar, get_args, get_origin
from uuid import UUID

from cattrs import Converter

from . import _mappings, _sequences, _shapes
from ._anything import Anything
from ._compare import plain
from ._converter import Converted, Hooks
from ._factories import Factories
from ._form import Form, Note, Walk
from ._models import Adapted, Model
from ._records import Record
from ._rows import with_shortcut
from ._scalars import NONE, PATH, SCALARS, TEXT, Constant, Member
from ._subclasses import Family, Subclasses, Wrapped
from ._unions import union_of

# These say something about a field, and nothing about its values.
_QUALIFIERS = {"Final", "Required", "NotRequired", "ReadOnly", "InitVar"}

# How a value of a subclass becomes one of the basic type. `str()` would call its own `__str__`.
_TO_BASE: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int,
    float: float,
    bytes: bytes,
}

_PLAIN_FORMS = (Anything, Model, _mappings.Mapping, _sequences.Items)


class Scope(NamedTuple):
    """Where an annotation was written."""

    module: str = "builtins"
    variables: tuple[tuple[Any, Form], ...] = ()  # What each type variable, and Self, stands for.
    is_in_model: bool = False


_NOWHERE = Scope()


class Later(Form):
    """A form that is found on first use, since it may be part of itself."""

    def __init__(self, name: str, find: Callable[[], Form]) -> None:
        self.name = name
        self._find = cache(find)

    def write(self, value: Any, walk: Walk) -> str:
        return self._find().write(value, walk)

    def read(self, stored: Any, note: Note) -> Any:
        return self._find().read(stored, note)


def _name(hint: Any) -> str:
    return hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "")


def _special(hint: Any) -> str | None:
    """The name of something from `typing`, or of its twin in `typing_extensions`."""
    is_special = getattr(hint, "__module__", None) in ("typing", "typing_extensions")
    return getattr(hint, "__name__", None) if is_special else None


class Forms:
    """The forms of one store."""

    def __init__(self, converter: Converter | None) -> None:
        self._converter = converter
        self._factories = Factories()
        self._named: dict[Any, Form] = {}  # Classes and aliases, with the forms of their arguments.
        self._hooks = Hooks(converter)
        self.anything = Anything(self._factories)

    def of(self, hint: Any, scope: Scope = _NOWHERE) -> Form:
        """Return the form of an annotation. Raises `NameError` for a name that is not defined."""
        form = self._own_form(hint, scope)
        if isinstance(form, Converted) or isinstance(hint, TypeVar | ForwardRef | str):
            return form
        if self._needs_cattrs(hint, form):
            return Converted(form.name, hint, self._hooks, form)
        return form

    def _needs_cattrs(self, hint: Any, form: Form) -> bool:
        if self._converter is None:
            return _shapes.has_cattrs_settings(hint)
        # For a class or a union, the author's hooks may be cattrs' own work, and look like none.
        is_plain = form in SCALARS.values() or isinstance(form, _PLAIN_FORMS)
        return not is_plain or self._hooks.are_given_for(hint)

    def _own_form(self, hint: Any, scope: Scope) -> Form:
        origin = get_origin(hint) or hint
        arguments = get_args(hint)
        if hint is Any or hint is any or origin is object or origin is Hashable:
            return self.anything
        if hint is None:
            return NONE
        if isinstance(hint, str | ForwardRef):
            return self._quoted(hint if isinstance(hint, str) else hint.__forward_arg__, scope)
        if isinstance(hint, TypeVar) or _special(hint) == "Self":
            return dict(scope.variables).get(hint) or self._unbound(hint, scope)
        if hasattr(hint, "__metadata__"):
            return self._annotated(hint, scope)
        if _special(origin) in _QUALIFIERS:
            return self.of(arguments[0] if arguments else Any, scope)
        if _special(hint) == "LiteralString":
            return TEXT
        if _special(origin) == "Literal":
            return _literal(arguments)
        if origin in (typing.Union, UnionType):
            return union_of(self.of(member, scope) for member in arguments)
        if hasattr(hint, "__supertype__"):  # A NewType.
            return self.of(hint.__supertype__, scope)
        if type(origin).__name__ == "TypeAliasType":
            return self._alias(origin, arguments, scope)
        if isinstance(origin, type):
            return self._container(hint, scope) or self._class(origin, hint, scope)
        return Converted(_name(hint), hint, self._hooks, None)

    def _quoted(self, text: str, scope: Scope) -> Form:
        """What is still quoted after a class's annotations were resolved: a recursive alias."""
        key = text, scope
        if key not in self._named:
            names = vars(sys.modules[scope.module])
            self._named[key] = Later(text, lambda: self.of(eval(text, names), scope))
        return self._named[key]

    def _alias(self, alias: Any, arguments: tuple[Any, ...], scope: Scope) -> Form:
        forms = [self.of(argument, scope) for argument in arguments]
        variables = tuple(zip(alias.__type_params__, forms, strict=False))
        inner = Scope(alias.__module__, variables, scope.is_in_model)
        key = alias, inner
        if key not in self._named:
            self._named[key] = Later(alias.__name__, lambda: self.of(alias.__value__, inner))
        return self._named[key]

    def _unbound(self, variable: Any, scope: Scope) -> Form:
        bound = getattr(variable, "__bound__", None)
        choices = getattr(variable, "__constraints__", ()) or [bound or Any]
        return union_of(self.of(choice, scope) for choice in choices)

    def _annotated(self, hint: Any, scope: Scope) -> Form:
        form = self.of(hint.__origin__, scope)
        is_unknown = isinstance(form, Adapted | Family)
        if is_unknown and any(map(_shapes.has_pydantic_schema, hint.__metadata__)):
            return Adapted(form.name, hint, self.anything)
        return form

    def _container(self, hint: Any, scope: Scope) -> Form | None:
        origin = get_origin(hint) or hint
        arguments = get_args(hint)
        if origin is tuple and hint not in (tuple, typing.Tuple) and ... not in arguments:  # noqa: UP006
            forms = [self.of(argument, scope) for argument in arguments]
            name = f"tuple[{', '.join(form.name for form in forms)}]"
            return _sequences.FixedTuple(name, tuple, lambda: forms)
        if origin in _sequences.USUAL_KINDS:
            return _sequences.Items(origin, self.of(arguments[0] if arguments else Any, scope))
        if origin in _mappings.USUAL_KINDS:
            key = self.of(arguments[0] if arguments else Any, scope)
            counts = float if origin is Counter else Any  # A Counter can count in fractions.
            value = self.of(arguments[1] if len(arguments) > 1 else counts, scope)
            return _mappings.Mapping(origin, key, value, self._factories, key is self.anything)
        return None

    def _class(self, cls: type, hint: Any, scope: Scope) -> Form:
        if cls is complex:  # As for a type checker, a float or an int fits too.
            return union_of([SCALARS[complex], SCALARS[float]])
        if cls in SCALARS:
            return SCALARS[cls]
        if cls is Path:
            return PATH
        if cls is PurePath:
            native = SCALARS[type(PurePath())]
            return union_of([native, PATH, SCALARS[PurePosixPath], SCALARS[PureWindowsPath]])
        if issubclass(cls, Enum) and len(cls):
            return Member(cls)
        arguments = tuple(self.of(argument, scope) for argument in _shapes.type_arguments(hint))
        key = cls, arguments, scope.is_in_model
        if key not in self._named:
            form = self._with_fields(cls, arguments, scope)
            if form is None:
                return self._without_fields(cls, hint, scope)
            self._named[key] = form
        return self._named[key]

    def _with_fields(self, cls: type, arguments: tuple[Form, ...], outer: Scope) -> Form | None:
        @cache
        def scope() -> Scope:
            is_in_model = outer.is_in_model or _shapes.has_pydantic_schema(cls)
            return self._scope_of(cls, arguments, is_in_model)

        if _shapes.is_model(cls):
            field_form = cache(lambda name: self._model_field(cls, name, scope()))
            return Model(cls, field_form, Subclasses(cls, self.of))
        if _shapes.is_record(cls):
            _shapes.resolve_annotations(cls, set())
            subclasses = Subclasses(cls, self.of)
            record = Record(cls, lambda: self._record_fields(cls, scope()), subclasses)
            return with_shortcut(record) if self._converter is None else record
        if _shapes.is_typed_dict(cls):
            keys = cache(lambda: self._typed_keys(cls, scope()))
            return _mappings.TypedKeys(cls.__name__, keys, self.anything)
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            positions = cache(lambda: self._positions(cls, scope()))
            return _sequences.FixedTuple(cls.__name__, cls, positions)
        return None

    def _without_fields(self, cls: type, hint: Any, scope: Scope) -> Form:
        if hasattr(cls, "get_secret_value"):
            inner = {"SecretStr": str, "SecretBytes": bytes}.get(cls.__name__, Any)
            secret = self.of(next(iter(get_args(hint)), inner), scope)
            return Wrapped(cls, secret, lambda value: value.get_secret_value())
        if _shapes.has_pydantic_schema(cls):
            return Adapted(cls.__name__, hint, self.anything)
        if wrapped := self._subtype(cls, scope):
            return wrapped
        if allowed := _scalars_under(cls):
            return union_of(allowed)
        subclasses = Subclasses(cls, self.of)
        if scope.is_in_model:
            return Family(Adapted(_name(hint), hint, self.anything), subclasses)
        return Family(Converted(_name(hint), hint, self._hooks, None), subclasses)

    def _subtype(self, cls: type, scope: Scope) -> Form | None:
        """The form of a class such as `class Name(str)`, `class Tags(list[str])` or `np.int64`."""
        if cls.__module__.startswith(("numpy", "pandas")) and not hasattr(cls, "__len__"):
            bases = (SCALARS[each] for each in cls.__mro__ if each in SCALARS)
            return Wrapped(cls, next(bases, self.anything), plain)
        for hint in (*getattr(cls, "__orig_bases__", ()), *cls.__mro__[1:]):
            base = get_origin(hint) or hint
            if base in (Decimal, UUID, PurePath):
                return Wrapped(cls, TEXT, str)
            if base in _TO_BASE:
                return Wrapped(cls, SCALARS[base], _TO_BASE[base])
            if base in (list, set, frozenset, dict):
                return Wrapped(cls, self.of(hint, scope._replace(module=cls.__module__)), base)
        return None

    def _scope_of(self, cls: type, arguments: tuple[Form, ...], is_in_model: bool) -> Scope:
        variables = dict(zip(getattr(cls, "__parameters__", ()), arguments, strict=False))
        variables[typing.Self] = Later(cls.__name__, lambda: self.of(cls))
        for each in cls.__mro__:  # As in `class Names(Box[str])`.
            for base in vars(each).get("__orig_bases__", ()):
                so_far = Scope(each.__module__, tuple(variables.items()), is_in_model)
                parameters = getattr(get_origin(base), "__parameters__", ())
                for variable, argument in zip(parameters, get_args(base), strict=False):
                    variables[variable] = self.of(argument, so_far)
        return Scope(cls.__module__, tuple(variables.items()), is_in_model)

    def _field(self, title: str, hint: Any, field: Any, scope: Scope) -> Form:
        form = self.of(hint, scope)
        # Making a default can have side effects, so only a mapping's is looked at.
        if "dict[" in form.name.lower() or "Mapping[" in form.name:
            self._factories.learn(title, _shapes.default_of(field))
        return union_of([form, NONE]) if field.default is None else form

    def _record_fields(self, cls: type, scope: Scope) -> dict[str, Form]:
        return {
            field.name: self._field(f"{cls.__name__}.{field.name}", field.type or Any, field, scope)
            for field in _shapes.record_fields(cls)
        }

    def _model_field(self, cls: Any, name: str, scope: Scope) -> Form:
        field = cls.model_fields.get(name)
        if field is None:  # One of the extras that the model allows.
            return self.anything
        return self._field(f"{cls.__name__}.{name}", field.rebuild_annotation(), field, scope)

    def _typed_keys(self, cls: type, scope: Scope) -> tuple[dict[str, Form], set[str]]:
        required = _shapes.required_keys(cls)
        forms = {}
        for key, hint in _shapes.type_hints(cls).items():
            form = self.of(hint, scope)
            # A message's `model_dump()` has None for the keys that its dict may leave out.
            forms[key] = form if key in required else union_of([form, NONE])
        return forms, required

    def _positions(self, cls: Any, scope: Scope) -> list[Form]:
        hints = _shapes.type_hints(cls)
        forms = {name: self.of(hints.get(name, Any), scope) for name in cls._fields}
        for name, default in cls._field_defaults.items():
            if default is None:
                forms[name] = union_of([forms[name], NONE])
        return list(forms.values())


def _scalars_under(cls: type) -> list[Form]:
    """The forms that an abstract class such as `PathLike`, `Real` or `tzinfo` allows."""
    if cls.__module__ not in ("datetime", "numbers", "os", "typing"):
        return []
    return [form for kind, form in SCALARS.items() if issubclass(kind, cls)]


def _literal(values: tuple[Any, ...]) -> Form:
    by_class: dict[type, list[Any]] = {}
    for value in values:
        by_class.setdefault(type(value), []).append(value)
    forms: list[Form] = []
    for kind, members in by_class.items():
        if issubclass(kind, Enum):
            forms.append(Member(kind, tuple(members)))
        elif kind in (NoneType, bytes):
            forms.append(SCALARS[kind])
    if scalars := tuple(value for value in values if type(value) in (str, int, bool, float)):
        forms.insert(0, Constant(f"Literal[{', '.join(map(repr, scalars))}]", scalars))
    return union_of(forms)
