"""Values of a subclass of the annotated class."""

import sys
from collections.abc import Callable, Iterator
from enum import Enum
from functools import cache
from typing import Any

from ._form import Form, Note, Walk
from ._problems import CONVERT_IT, Misfit, Unheard, type_name
from ._shapes import has_fields


def _descendants(base: type) -> Iterator[type]:
    subclass: type
    for subclass in type.__subclasses__(base):
        if has_fields(subclass) or issubclass(subclass, Enum):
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

    def write(self, value: Any, note: Note, walk: Walk) -> Any:
        kind = type(value)
        if self._base not in kind.__mro__[1:] or not (has_fields(kind) or issubclass(kind, Enum)):
            if self._other:
                return self._other.write(value, note, walk)
            if kind is self._base:
                raise Misfit(f"this {type_name(value)} cannot be stored", CONVERT_IT)
            raise self.misfit(value)
        # The short name survives a move to another module.
        for name in (kind.__name__, _full_name(kind)):
            found = name != self.name and self._find(name)
            if found and _full_name(found) == _full_name(kind):
                self._classes[name] = kind
                data = self._form_of(kind).write(value, note, walk)
                note["class"] = name
                return data
        raise Misfit(
            f"{kind.__name__} cannot be found safely as a subclass of {self.name}",
            "Annotate the field with that class, a union of classes, or a base class of your own.",
        )

    def read(self, stored: Any, note: Note, walk: Walk) -> Any:
        if "class" not in note:
            if self._other:
                return self._other.read(stored, note, walk)
            raise self.misfit(stored)
        if not (kind := self._find(note["class"])):
            raise Unheard(
                f"it is a {note['class']!r:.100}, and this server has not imported one subclass "
                f"of {self.name} with that name"
            )
        return self._form_of(kind).read(stored, note | {"class": kind.__name__}, walk)

    def _find(self, name: str) -> type | None:
        # Everything descends from BaseModel or ABC, so these would not narrow the choice.
        package = self._base.__module__.partition(".")[0]
        is_standard = package in sys.stdlib_module_names and not has_fields(self._base)
        if name not in self._classes and package != "pydantic" and not is_standard:
            # A class with slots is made twice by its decorator. The later one counts.
            known = {_full_name(each): each for each in _descendants(self._base)}
            found = [each for full, each in known.items() if name in (each.__name__, full)]
            if len(found) == 1:
                self._classes[name] = found[0]
        return self._classes.get(name)
