"""Chooses the form for an annotation, however it is spelled."""

import sys
import typing
from collections import Counter
from collections.abc import Callable, Hashable
from decimal import Decimal
from enum import Enum
from functools import cache, partial
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from types import NoneType, UnionType
from typing import Any, ForwardRef, NamedTuple, TypeVar, get_args, get_origin
from uuid import UUID

from cattrs import Converter, override

from . import _shapes
from ._compare import from_numpy
from ._containers import MAPPINGS, SEQUENCES, Anything, Entries, FixedTuple, Items, TypedKeys
from ._factories import Factories
from ._form import Form, Note, Walk
from ._hooked import Adapted, Hooks, Wrapped
from ._models import Model, Models
from ._records import Record
from ._scalars import NONE, PATH, SCALARS, TEXT, Member, Native
from ._subclasses import Family
from ._unions import union_of

# These say something about a field, and nothing about its values.
_QUALIFIERS = {"Final", "Required", "NotRequired", "ReadOnly", "InitVar"}

# How a value of a subclass becomes one of the basic type. `str()` would call its own `__str__`.
_TO_BASE: dict[type, Any] = {str: str.__str__, int: int, float: float, bytes: bytes}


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

    def write(self, value: Any, note: Note, walk: Walk) -> Any:
        return self._find().write(value, note, walk)

    def read(self, stored: Any, note: Note, walk: Walk) -> Any:
        return self._find().read(stored, note, walk)


def _special(hint: Any) -> str | None:
    """The name of something from `typing`, or of its twin in `typing_extensions`."""
    is_special = getattr(hint, "__module__", None) in ("typing", "typing_extensions")
    return getattr(hint, "__name__", None) if is_special else None


class Forms:
    """The forms of one store."""

    def __init__(self, converter: Converter | None) -> None:
        self._factories = Factories()
        self._named: dict[Any, Form] = {}  # Classes and aliases, with the forms of their arguments.
        self._classes: list[type] = []
        self._hooks = Hooks(converter, partial(self._own_form, scope=_NOWHERE))
        self.anything = Anything(self._factories)

    def of(self, hint: Any, scope: Scope = _NOWHERE) -> Form:
        """Return the form of an annotation. Raises `NameError` for a name that is not defined."""
        form = self._own_form(hint, scope)
        if isinstance(hint, TypeVar | ForwardRef | str):
            return form
        is_renamed = _shapes.is_typed_dict(hint) and any(
            each != override() for each in self._hooks.overrides(hint, self._hints(hint)).values()
        )
        return self._hooks.for_type(hint, form, is_renamed)

    def _own_form(self, hint: Any, scope: Scope) -> Form:
        origin = get_origin(hint) or hint
        arguments = get_args(hint)
        if hint is Any or hint is any or origin is object or origin is Hashable:
            return self.anything
        if hint is None:
            return NONE
        if isinstance(hint, str | ForwardRef):  # What is still quoted is a recursive alias.
            text = hint if isinstance(hint, str) else hint.__forward_arg__
            return self._later(
                text, text, lambda: eval(text, vars(sys.modules[scope.module])), scope
            )
        if isinstance(hint, TypeVar) or _special(hint) == "Self":
            choices = getattr(hint, "__constraints__", ()) or [getattr(hint, "__bound__", 0) or Any]
            return dict(scope.variables).get(hint) or self._union(choices, scope)
        if hasattr(hint, "__metadata__"):
            form = self.of(hint.__origin__, scope)
            is_unknown = type(form) in (Adapted, Family)
            if is_unknown and any(map(_shapes.has_pydantic_schema, hint.__metadata__)):
                return Adapted(form.name, hint, self.anything)
            return form
        if _special(origin) in _QUALIFIERS:
            return self.of(arguments[0] if arguments else Any, scope)
        if _special(hint) == "LiteralString":
            return TEXT
        if _special(origin) == "Literal":
            return _literal(arguments)
        if origin in (typing.Union, UnionType):
            return self._union(arguments, scope)
        if hasattr(hint, "__supertype__"):  # A NewType.
            return self.of(hint.__supertype__, scope)
        forms = tuple(self.of(each, scope) for each in arguments if type(each) is not list)
        if type(origin).__name__ == "TypeAliasType":
            variables = tuple(zip(origin.__type_params__, forms, strict=False))
            inner = Scope(origin.__module__, variables, scope.is_in_model)
            return self._later(origin, origin.__name__, lambda: origin.__value__, inner)
        if origin is tuple and hint not in (tuple, typing.Tuple) and ... not in arguments:  # noqa: UP006
            name = f"tuple[{', '.join(form.name for form in forms)}]"
            return FixedTuple(name, tuple, lambda: dict(enumerate(forms)))
        first, second, *_ = (*forms, self.anything, self.anything)
        if origin is list and isinstance(first, Model):
            return Models(first)
        if origin in SEQUENCES:
            return Items(origin, first)
        if origin in MAPPINGS:  # A Counter can count in fractions.
            values = SCALARS[float] if origin is Counter else second
            return Entries(origin, first, values, self._factories)
        cls = origin if isinstance(origin, type) else type(origin)
        return (
            _scalar(cls) or self._with_fields(hint, forms, scope) or self._other(cls, hint, scope)
        )

    def _union(self, hints: Any, scope: Scope) -> Form:
        return union_of(self.of(hint, scope) for hint in hints)

    def _later(self, key: Any, name: str, find: Callable[[], Any], scope: Scope) -> Form:
        return self._named.setdefault((key, scope), Later(name, lambda: self.of(find(), scope)))

    def _with_fields(self, hint: Any, arguments: tuple[Form, ...], outer: Scope) -> Form | None:
        cls = get_origin(hint) or hint
        key = cls, arguments, outer.is_in_model
        if key in self._named:
            return self._named[key]
        forms = cache(lambda: self._fields(hint, self._scope_of(cls, arguments, outer)))
        if _shapes.is_model(cls):
            self._named[key] = Model(cls, forms, self.of)
        elif _shapes.is_record(cls):
            overrides = self._hooks.overrides(hint, self._hints(cls))
            self._named[key] = Record(cls, overrides, forms, self.of)
        elif _shapes.is_typed_dict(cls):
            self._named[key] = TypedKeys(cls, forms, self.anything)
        elif isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields"):
            self._named[key] = FixedTuple(cls.__name__, cls, forms)
        else:
            return None
        self._classes.append(cls)
        return self._named[key]

    def _scope_of(self, cls: type, arguments: tuple[Form, ...], outer: Scope) -> Scope:
        is_in_model = outer.is_in_model or _shapes.has_pydantic_schema(cls)
        variables = dict(zip(getattr(cls, "__parameters__", ()), arguments, strict=False))
        variables[typing.Self] = Later(cls.__name__, lambda: self.of(cls))
        for each in cls.__mro__:  # As in `class Names(Box[str])`.
            for base in vars(each).get("__orig_bases__", ()):
                so_far = Scope(each.__module__, tuple(variables.items()), is_in_model)
                parameters = getattr(get_origin(base), "__parameters__", ())
                for variable, argument in zip(parameters, get_args(base), strict=False):
                    variables[variable] = self.of(argument, so_far)
        return Scope(cls.__module__, tuple(variables.items()), is_in_model)

    def _hints(self, cls: Any) -> dict[str, Any]:
        return {name: _shapes.hint_of(cls, name, self._classes) for name in _shapes.fields(cls)}

    def _fields(self, hint: Any, scope: Scope) -> dict[str, Form]:
        """The forms of a class's fields. `None` fits those whose default it is."""
        cls = get_origin(hint) or hint
        hints = self._hints(cls)
        overrides = self._hooks.overrides(hint, hints)
        forms = {}
        for name, field in _shapes.fields(cls).items():
            form = self.of(hints[name], scope)
            if hints[name] is Any and field.converter:  # It gets a class back from the JSON.
                form = Anything(self._factories, self.of)
            # Making a default can have side effects, so only a mapping's is looked at.
            if any(word in form.name for word in ("dict[", "Mapping[", "Any")):
                self._factories.learn(f"{cls.__name__}.{name}", _shapes.default_of(field))
            form = union_of([form, NONE]) if field.default is None else form
            forms[name] = self._hooks.for_field(hints[name], form, overrides[name])
        for name in ("", *cls.__private_attributes__) if _shapes.is_model(cls) else ():
            try:
                forms[name] = union_of([self.of(_shapes.hint_of(cls, name), scope), NONE])
            except NameError:  # pydantic never needs to resolve a private attribute's annotation.
                forms[name] = self.anything
        return forms

    def _other(self, cls: type, hint: Any, scope: Scope) -> Form:
        """The form of a class without fields."""
        if hasattr(cls, "get_secret_value"):
            inner = {"SecretStr": str, "SecretBytes": bytes}.get(cls.__name__, Any)
            secret = self.of(next(iter(get_args(hint)), inner), scope)
            return Wrapped(cls, secret, lambda value: value.get_secret_value())
        if _shapes.has_pydantic_schema(cls):
            return Adapted(cls.__name__, hint, self.anything)
        if cls.__module__.startswith(("numpy", "pandas")) and not hasattr(cls, "__len__"):
            bases = (SCALARS[each] for each in cls.__mro__ if each in SCALARS)
            return Wrapped(cls, next(bases, self.anything), from_numpy)
        # Such as `class Name(str)` or `class Tags(list[str])`.
        for parent in (*getattr(cls, "__orig_bases__", ()), *cls.__mro__[1:]):
            base = get_origin(parent) or parent
            if base in (Decimal, UUID, PurePath):
                return Wrapped(cls, TEXT, str)
            if base in _TO_BASE:
                return Wrapped(cls, SCALARS[base], _TO_BASE[base])
            if base in (list, set, frozenset, dict):
                return Wrapped(cls, self.of(parent, scope._replace(module=cls.__module__)), base)
        # Such as `PathLike`, `Real` or `tzinfo`.
        is_abstract = cls.__module__ in ("datetime", "numbers", "os", "typing")
        if allowed := [SCALARS[each] for each in SCALARS if is_abstract and issubclass(each, cls)]:
            return union_of(allowed)
        name = cls.__name__ if hint is cls else str(hint).replace("typing.", "")
        other = Adapted(name, hint, self.anything) if scope.is_in_model else None
        return Family(cls, self.of, other)


def _scalar(cls: type) -> Form | None:
    if cls is complex:  # As for a type checker, a float or an int fits too.
        return union_of([SCALARS[complex], SCALARS[float]])
    if cls is PurePath:
        native = SCALARS[type(PurePath())]
        return union_of([native, PATH, SCALARS[PurePosixPath], SCALARS[PureWindowsPath]])
    if issubclass(cls, Enum) and len(cls):
        return Member(cls)
    return PATH if cls is Path else SCALARS.get(cls)


def _literal(values: tuple[Any, ...]) -> Form:
    forms: list[Form] = []
    if scalars := tuple(value for value in values if type(value) in (str, int, bool, float)):
        name = f"Literal[{', '.join(map(repr, scalars))}]"
        forms.append(Native(name, only=scalars))
    for kind in dict.fromkeys(map(type, values)):
        if issubclass(kind, Enum):
            forms.append(Member(kind, values))
        elif kind in (NoneType, bytes):
            forms.append(SCALARS[kind])
    return union_of(forms)
