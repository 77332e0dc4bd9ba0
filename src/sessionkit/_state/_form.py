"""What all forms share: their interface, the walk through a value's parts, and their errors."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from msgspec import Struct

from ._compare import same
from ._json import as_stored
from ._problems import CHANGE_IT, Misfit, Refused, TooLarge, path_of, plain_twin, type_name
from ._shapes import is_mutable

T = TypeVar("T")

_DEEPEST = 700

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

    plain: frozenset[type] = frozenset()
    """The classes whose values are their own JSON, if they are finite, and so need no call."""

    plain_parts: Mapping[type, tuple["Form", "Form | None"]] = {}
    """For `list` and `dict`, if they need no note: the forms of the items, or keys and values."""

    step = "[{!r:.60}]"
    """How a path shows the key of a part."""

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


class Walk(Struct):
    """One save or load. It sees to size, depth, paths and sharing, whatever the container."""

    room: float = math.inf  # The bytes that are left, by a count that is never too high.
    unknown: Unknown = {}
    shared: dict[int, Any] = {}  # What is there twice: labels by id, or in a load, it by label.
    seen: list[Any] = []  # The mutable objects that were written.
    inside: list[int] = []  # The ids of the containers that are being worked on.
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

    def is_plain(self, form: Form, value: Any) -> bool:
        """`are_plain` for one container. Only the outer ones try, lest each level look again."""
        is_worth_it = len(self.inside) < 2 and type(value) in form.plain_parts and len(value) > 1
        count = len(self.seen)
        if is_plain := is_worth_it and self.are_plain([(form, [value])]):
            del self.seen[count]  # The container around it sees to the value itself.
        return is_plain

    def are_plain(self, batches: list[tuple[Form, list[Any]]]) -> bool:
        """Whether some values of each form are their own JSON. If so, they count as written.

        Most state is like that, and one look at many values costs a fraction of a walk.
        """
        room = self.room
        seen: list[Any] = []
        for form, values in batches:
            kinds: set[Any] = set(map(type, values))
            for kind in kinds:
                group: Any = values if len(kinds) == 1 else [x for x in values if type(x) is kind]
                if kind in form.plain:
                    room -= sum(map(len, group)) if kind is str else 0
                    if kind is float and not math.isfinite(sum(group)):
                        return False
                    continue
                # The number of batches bounds the depth, and so ends a circle.
                is_container = kind in form.plain_parts and len(batches) < 100
                if not is_container or (room := room - sum(map(len, group))) < 0:
                    return False
                seen += group
                keys, items = form.plain_parts[kind]
                batches.append((keys, list(chain.from_iterable(group))))
                if items:
                    batches.append((items, list(chain.from_iterable(map(dict.values, group)))))
        if room < 0 or self.shared:
            return False
        self.room = room
        self.seen += seen
        return True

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
                if kind in form.plain and (kind is not float or math.isfinite(item)):
                    self.room -= len(item) + 2 if kind is str else 1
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
                if inner or type(data[key]) not in form.plain:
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
