"""Values of a subclass of the annotated class."""

import sys
from collections.abc import Callable, Iterator
from enum import Enum
from functools import cache
from typing import Any

from ._form import CONVERT_IT, Form, Misfit, Note, Unheard, Walk, type_name
from ._shapes import has_fields


def _descendants(base: type) -> Iterator[type]:
    subclass: type
    for subclass in type.__subclasses__(base):
        yield subclass
        yield from _descendants(subclass)


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


class Family(Form):
    """A class without fields of its own, such as an abstract one. Only its subclasses fit.

    They are stored by name. A name is only ever looked up among those that the program has
    defined, so stored data cannot cause an import, or choose a class that is not allowed.
    """

    def __init__(self, base: type, form_of: Callable[[type], Form], other: Form | None = None):
        """`other` is the form for values that are of no such subclass."""
        self.name = other.name if other else base.__name__
        self._other = other
        self._base = base
        self._form_of: Callable[[type], Form] = cache(form_of)
        self._classes: dict[str, type] = {}

    def write(self, value: Any, walk: Walk) -> Any:
        kind = type(value)
        if self._base not in kind.__mro__[1:] or not (has_fields(kind) or issubclass(kind, Enum)):
            if self._other:
                return self._other.write(value, walk)
            raise self.misfit(value)
        # The short name survives a move to another module.
        for name in (kind.__name__, _full_name(kind)):
            found = name != self.name and self._find(name)
            if found and _full_name(found) == _full_name(kind):
                self._classes[name] = kind
                data = self._form_of(kind).write(value, walk)
                walk.note["class"] = name
                return data
        raise Misfit(
            f"{kind.__name__} cannot be found safely as a subclass of {self.name}",
            "Annotate the field with that class, a union of classes, or a base class of your own.",
        )

    def read(self, stored: Any, note: Note) -> Any:
        if "class" not in note:
            if self._other:
                return self._other.read(stored, note)
            raise self.misfit(stored)
        kind = self._find(note["class"])
        if kind is None:
            raise Unheard(
                f"it is a {note['class']!r:.100}, and this server has not imported one subclass "
                f"of {self.name} with that name"
            )
        rest = {key: fact for key, fact in note.items() if key != "class"}
        return self._form_of(kind).read(stored, rest)

    def misfit(self, value: object) -> Misfit:
        if type(value) is not self._base:
            return super().misfit(value)
        return Misfit(f"this {type_name(value)} cannot be stored", CONVERT_IT)

    def _find(self, name: str) -> type | None:
        if name in self._classes:
            return self._classes[name]
        # Everything descends from BaseModel or ABC, so these would not narrow the choice.
        package = self._base.__module__.partition(".")[0]
        if package == "pydantic" or (
            package in sys.stdlib_module_names and not has_fields(self._base)
        ):
            return None
        # A class with slots is made twice by its decorator. The later one counts.
        found = {
            _full_name(each): each
            for each in _descendants(self._base)
            if name in (each.__name__, _full_name(each))
            and (has_fields(each) or issubclass(each, Enum))
        }
        if len(found) == 1:
            self._classes[name] = found.popitem()[1]
        return self._classes.get(name)
