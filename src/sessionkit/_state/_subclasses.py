"""Values of a subclass of the annotated class, and annotations that subclass a basic type."""

import sys
from collections.abc import Callable, Iterator
from enum import Enum
from functools import cache
from typing import Any

from ._compare import same
from ._form import CHANGE_IT, Form, Misfit, Note, Walk, type_name
from ._json import parse
from ._shapes import has_fields


def _descendants(base: type) -> Iterator[type]:
    subclass: type
    for subclass in type.__subclasses__(base):
        yield subclass
        yield from _descendants(subclass)


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _is_data(cls: type) -> bool:
    return has_fields(cls) or issubclass(cls, Enum)


class Subclasses:
    """The subclasses of an annotated class, by name.

    A name is only ever looked up among those that the program has defined, so stored data cannot
    cause an import, or choose a class that the annotation does not allow.
    """

    def __init__(self, base: type, form_of: Callable[[type], Form]) -> None:
        self._base = base
        self._form_of: Callable[[type], Form] = cache(form_of)
        self._names: dict[type, str] = {}
        self._classes: dict[str, type] = {}
        # Everything descends from BaseModel or ABC, so these would not narrow the choice.
        package = base.__module__.partition(".")[0]
        self._is_too_wide = package == "pydantic" or (
            package in sys.stdlib_module_names and not has_fields(base)
        )

    def include(self, value: Any) -> bool:
        return self._base in type(value).__mro__[1:] and _is_data(type(value))

    def write(self, value: Any, walk: Walk) -> str:
        kind = type(value)
        if not self.include(value):
            raise Misfit(f"expected {self._base.__name__}, found {type_name(value)}", CHANGE_IT)
        if kind not in self._names:
            self._names[kind] = self._choose_name(kind)
        text = self._form_of(kind).write(value, walk)
        walk.add_note("class", self._names[kind])
        return text

    def is_named_in(self, note: Note) -> bool:
        return bool(note and note.get("class", self._base.__name__) != self._base.__name__)

    def read(self, stored: Any, note: Any) -> Any:
        name = note["class"]
        kind = self._classes.get(name) or self._find(name)
        if kind is None:
            raise Misfit(
                f"it is a {name!r:.100}, and this server has not imported one subclass of "
                f"{self._base.__name__} with that name"
            )
        self._classes[name] = kind
        rest = {key: fact for key, fact in note.items() if key != "class"}
        return self._form_of(kind).read(stored, rest)

    def _choose_name(self, kind: type) -> str:
        # The short name survives a move to another module.
        for name in (kind.__name__, _full_name(kind)):
            found = self._find(name)
            if found and _full_name(found) == _full_name(kind) and name != self._base.__name__:
                self._classes[name] = kind
                return name
        raise Misfit(
            f"{kind.__name__} cannot be found safely as a subclass of {self._base.__name__}",
            "Annotate the field with that class, a union of classes, or a base class of your own.",
        )

    def _find(self, name: str) -> type | None:
        if self._is_too_wide:
            return None
        # A class with slots is made twice by its decorator. The later one counts.
        found = {
            _full_name(each): each
            for each in _descendants(self._base)
            if name in (each.__name__, _full_name(each)) and _is_data(each)
        }
        return next(iter(found.values())) if len(found) == 1 else None


class Family(Form):
    """A base class that has no fields itself, such as an abstract one, and its subclasses."""

    def __init__(self, base: Form, subclasses: Subclasses) -> None:
        self.name = base.name
        self._base = base
        self._subclasses = subclasses

    def write(self, value: Any, walk: Walk) -> str:
        if self._subclasses.include(value):
            return self._subclasses.write(value, walk)
        return self._base.write(value, walk)

    def read(self, stored: Any, note: Note) -> Any:
        if self._subclasses.is_named_in(note):
            return self._subclasses.read(stored, note)
        return self._base.read(stored, note)


class Wrapped(Form):
    """A class that is built from one simpler value: a subclass of `str`, or a `SecretStr`."""

    kind: type

    def __init__(self, kind: type, form: Form, unwrap: Callable[[Any], Any]) -> None:
        self.name = kind.__name__
        self.kind = kind
        self._form = form
        self._unwrap = unwrap

    def write(self, value: Any, walk: Walk) -> str:
        if type(value) is not self.kind:
            raise self.misfit(value)
        text = self._form.write(self._unwrap(value), walk)
        if not same(value, self.read(parse(text), walk.note)):
            raise Misfit(
                f"this {self.name} would read back as another",
                "Pass converter= with hooks for that class.",
            )
        return text

    def read(self, stored: Any, note: Note) -> Any:
        return self.kind(self._form.read(stored, note))
