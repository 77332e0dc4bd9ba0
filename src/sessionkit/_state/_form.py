"""What all forms share: their interface, the walk through a value's parts, and their errors."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import cached_property, partial
from typing import Any, TypeVar

from msgspec import convert, field

from ._compare import same
from ._json import as_stored
from ._plain import Plain, Tally
from ._problems import CHANGE_IT, Misfit, Refused, TooLarge, path_of, plain_twin, type_name
from ._shapes import is_mutable

T = TypeVar("T")

_DEEPEST = 700
_SHORT_WAY_LEVELS = 4  # Only the outer ones try it, lest each level look at the same values again.

LARGE = 32 * 1024
"""The bytes of JSON from which work on a state would be felt on an event loop."""

Note = dict[str, Any]
"""What a value's JSON leaves open. The notes of its parts are under "in", by key or position."""

NO_NOTE: Note = {}

Unknown = dict[int, tuple[Any, dict[str, Any], Note]]
"""By the id of a loaded object: the object, the stored fields that its class lacks, their note."""


def on_a_new_stack(work: Callable[..., T], *arguments: Any) -> T:
    """How deeply state may nest must not depend on how deep in its own stack the caller is."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(copy_context().run, work, *arguments).result()


def _is_stack_short() -> bool:
    """Whether twenty more levels of state might not fit on this thread's stack."""
    try:
        return bool(sys._getframe(sys.getrecursionlimit() - 300))  # noqa: SLF001 (it is documented)
    except ValueError:
        return False


def with_a_whole_stack(work: Callable[..., T], *arguments: Any) -> T:
    try:
        return work(*arguments)
    except RecursionError:
        return on_a_new_stack(work, *arguments)


def note_of_part(note: Note, key: object) -> Note:
    """The note of one part. The items of a list may have one in common."""
    found: Note = note.get("in", NO_NOTE).get(str(key), note.get("each", NO_NOTE))
    return found


def facts_in(note: Note, name: str) -> list[Any]:
    """What a note says under one name, of its value and of all parts."""
    inner = filter(None, [note.get("each"), *note.get("in", NO_NOTE).values()])
    own = [note[name]] if name in note else []
    return own + [fact for each in inner for fact in facts_in(each, name)]


class Form(ABC):
    """How the values of one annotation are stored."""

    name: str
    """The annotation in words. Notes tell the members of a union apart by it."""

    kind: Any = None
    """The class of the values that `read` returns when there is no note."""

    scalars: frozenset[type] = frozenset()
    """The classes whose values are their own JSON, if they are finite, and so need no call."""

    step = "[{!r:.60}]"
    """How a path shows the key of a part."""

    @cached_property
    def plain(self) -> Plain | None:
        """The values that can take the short way."""
        return None

    @abstractmethod
    def write(self, value: Any, note: Note, walk: "Walk") -> Any:
        """Return the value as JSON data, and fill in its note. Raises `Refused`."""

    @abstractmethod
    def read(self, stored: Any, note: Note, walk: "Walk") -> Any:
        """Return the value for JSON data, which may come from a migration or an older class."""

    def read_back(self, data: Any, note: Note) -> Any:
        """Return what a load would make of what `write` has made."""
        return self.read(as_stored(data), as_stored(note), Walk())

    def misfit(self, value: object) -> Misfit:
        cause = f"expected {self.name:.200}, found {type_name(value)}"
        if call := plain_twin(value):
            return Misfit(cause, f"{CHANGE_IT} Where plain data is wanted, store {call}.")
        return Misfit(cause)


Parts = Iterable[tuple[Any, Form]]
"""The keys or positions in a container, each with the form of what is there."""


class Walk(Tally):
    """One save or load. It sees to size, depth, paths and sharing, whatever the container."""

    unknown: Unknown = field(default_factory=dict)
    # What is there twice: labels by id, or in a load, it by label.
    shared: dict[int, Any] = field(default_factory=dict)
    inside: list[int] = field(default_factory=list)  # The ids of the containers being worked on.
    is_migrated: bool = False  # What is read need not be JSON.
    needs_reload: bool = False  # Only a load of the whole can show that all comes back.

    def spend(self, size: int) -> None:
        """Count bytes before they are made, so that a huge value is refused without a copy."""
        self.room -= size
        if self.room < 0:
            raise TooLarge

    def attempt(self, write: Callable[..., Any], *arguments: Any) -> Any:
        """Write a value. If it does not fit, nothing of it stays in the walk."""
        room, seen = self.room, len(self.seen)
        try:
            return write(*arguments)
        except Misfit:
            self.room = room
            del self.seen[seen:]
            raise

    def write_plain(self, plain: Plain | None, value: Any) -> Any:
        """Return the JSON data of a value, or `None` if it cannot take the short way."""
        if plain is None or self.unknown or self.shared or len(self.inside) >= _SHORT_WAY_LEVELS:
            return None
        return self.write(plain, value)

    def read_plain(self, plain: Plain | None, stored: Any) -> Any:
        """Return the value of JSON data without a note, or `None` if that is not plain."""
        if plain and not self.is_migrated and len(self.inside) < _SHORT_WAY_LEVELS:
            with suppress(ValueError):
                return plain.build(convert(stored, plain.json))
        return None

    def write_parts(self, owner: Any, data: Any, parts: Parts, note: Note, step: str) -> None:
        """Replace the parts in `data`, a shallow copy of `owner`, by their JSON."""
        inside = self.inside
        if id(owner) in inside:
            raise Refused("it contains itself", "Refer to the outer object by a key or an id.")
        if len(inside) >= _DEEPEST:
            raise RecursionError
        inside.append(id(owner))
        if len(inside) > 50:  # With its notes, it may be too deep for the parser.
            self.needs_reload = True
        is_deep = not len(inside) % 20 and _is_stack_short()
        try:
            for key, form in parts:
                item = data[key]
                kind = type(item)
                if kind in form.scalars and (kind is not float or math.isfinite(item)):
                    self.room -= len(item) + 2 if kind is str else 1
                elif (plain := self.write_plain(form.plain, item)) is not None:
                    data[key] = plain
                else:
                    inner: Note = {}
                    write = partial(on_a_new_stack, form.write) if is_deep else form.write
                    data[key] = write(item, inner, self)
                    if is_mutable(kind):
                        self.seen.append(item)
                        if id(item) in self.shared:
                            inner["shared"] = self.shared[id(item)]
                    if inner:
                        note.setdefault("in", {})[key] = inner
                if self.room < 0:
                    raise TooLarge
        except Exception as error:
            path_of(error).append(step.format(key))
            raise
        finally:
            self.inside.pop()

    def read_parts(self, data: Any, parts: Parts, note: Note, step: str) -> Any:
        """Return a copy of a JSON array or object, with the values of its parts."""
        data = data.copy()
        self.inside.append(id(data))
        is_deep = not len(self.inside) % 20 and _is_stack_short()
        try:
            for key, form in parts:
                inner = note and note_of_part(note, key)
                if not inner and type(data[key]) in form.scalars:
                    continue
                if not inner and (item := self.read_plain(form.plain, data[key])) is not None:
                    data[key] = item
                else:
                    read = partial(on_a_new_stack, form.read) if is_deep else form.read
                    data[key] = item = read(data[key], inner, self)
                    if "shared" in inner:
                        first = self.shared.setdefault(inner["shared"], item)
                        if same(first, item):  # Unless a migration has changed one.
                            data[key] = first
        except Exception as error:
            path_of(error).append(step.format(key))
            raise
        finally:
            self.inside.pop()
        return data
