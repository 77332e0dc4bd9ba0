"""What all forms have in common: their interface, the progress of one walk, and their errors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from enum import Enum
from typing import Any, TypeVar

from msgspec import Struct

from ._compare import same
from ._json import as_stored
from ._shapes import is_record

T = TypeVar("T")

_DEEPEST = 500

LARGE = 32 * 1024
"""The bytes of JSON from which work on a state would be felt on an event loop."""

Note = dict[str, Any]
"""What a value's JSON leaves open. The notes of its parts are under "in", by key or position."""

NO_NOTE: Note = {}

Unknown = dict[int, tuple[Any, dict[str, Any], Note]]
"""By the id of a loaded object: the object, the stored fields that its class lacks, their note."""

CHANGE_IT = "Give it a value of its annotated type, or widen the annotation."
KEEP_IT_OUT = "keep it out of the state with @store.document or @store.live"
CONVERT_IT = (
    "Store plain data instead, annotate the field with a dataclass or a model, pass converter= "
    f"for a type of your own, or {KEEP_IT_OUT}."
)


class Misfit(Exception):
    """A value that its form cannot store or read, and what the author can do about it."""

    def __init__(self, cause: str, remedy: str = CHANGE_IT) -> None:
        super().__init__(cause)
        self.remedy = remedy


class Refused(Misfit):
    """A value that must not be stored in any other way either."""


class Unheard(Misfit):
    """A stored choice that the annotation does not list, as a newer version of it may."""


class TooLarge(Exception):
    """The JSON has passed the limit of its `Walk`."""


FATAL = (Refused, TooLarge, RecursionError, MemoryError, NameError)
"""Errors after which it is no use to try another form."""


def path_of(error: BaseException) -> list[str]:
    """The steps from the failed value up to the state. Each form on the way appends its own."""
    steps: list[str] = vars(error).setdefault("state_path", [])
    return steps


def at_field(name: str, work: Callable[..., T], *arguments: Any) -> T:
    """Do work whose errors lie in a field."""
    try:
        return work(*arguments)
    except Exception as error:
        path_of(error).append(f".{name}")
        raise


def describe(error: BaseException) -> str:
    """An error in one short line."""
    text = str(error) if isinstance(error, Misfit) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())[:400]


def type_name(value: object) -> str:
    """The name of a value's class, with its package, since numpy has a `bool` too."""
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    return f"{package}.{kind.__name__}" if package in ("numpy", "pandas") else kind.__name__


def plain_twin(value: object) -> str | None:
    """How an author gets plain data from an object, in words."""
    if isinstance(value, Enum):
        return "its .value"
    if is_record(type(value)):
        return "its asdict()"
    methods = ("model_dump", "_asdict", "to_dict", "tolist")
    return next((f"its {name}()" for name in methods if hasattr(type(value), name)), None)


class Walk(Struct):
    """The progress of one save or load."""

    room: float = math.inf  # The bytes that are left, by a count that is never too high.
    unknown: Unknown = {}
    labels: dict[int, int] = {}  # By id, for the objects that are known to be in the state twice.
    loaded: dict[int, Any] = {}  # Those objects by their labels, in a load.
    note: Note = {}  # Of the value that was written last, until its container takes it.
    seen: dict[int, Any] = {}  # Mutable objects by id.
    repeated: list[int] = []
    inside: dict[int, None] = {}  # The ids of the objects that are being written.
    depth: int = 0  # Of classes within classes.
    is_migrated: bool = False  # What is read need not be JSON, and may be the author's object.
    needs_reload: bool = False  # Only a load of the whole can show that all comes back.

    def spend(self, size: int) -> None:
        """Count bytes before they are made, so that a huge value is refused without a copy."""
        self.room -= size
        if self.room < 0:
            raise TooLarge

    def enter(self, value: object, size: int, is_mutable: bool = True) -> None:
        """Begin an object that has parts."""
        self.spend(size)
        key = id(value)
        if key in self.inside:
            raise Refused("it contains itself", "Refer to the outer object by a key or an id.")
        self.inside[key] = None
        if len(self.inside) > 50:  # Reading can take more of the stack than writing.
            self.needs_reload = True
        if key in self.seen:
            self.repeated.append(key)
        elif is_mutable:
            self.seen[key] = value

    def leave(self, inner: dict[str, Note] | None = None) -> None:
        """End the object that was entered last. `inner` has the notes of its parts."""
        key, _ = self.inside.popitem()
        if inner:
            self.note["in"] = inner
        if key in self.labels:
            self.note["shared"] = self.labels[key]

    def descend(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Work on the fields of a class, which takes more of the stack than a list does."""
        if self.depth >= _DEEPEST:
            raise RecursionError
        self.depth += 1
        try:
            return work(*arguments) if self.depth % 80 else on_a_new_stack(work, *arguments)
        finally:
            self.depth -= 1

    def take_note(self) -> Note:
        note, self.note = self.note, {}
        return note

    def attempt(self, form: "Form", value: Any) -> Any:
        """Write a value. If it does not fit, nothing of it stays in the walk."""
        room, seen, inside = self.room, len(self.seen), len(self.inside)
        repeated = len(self.repeated)
        try:
            return form.write(value, self)
        except Misfit:
            self.room, self.note = room, {}
            del self.repeated[repeated:]
            for table, length in ((self.seen, seen), (self.inside, inside)):
                while len(table) > length:
                    table.popitem()
            raise


WALK: ContextVar[Walk] = ContextVar("walk")
"""The current walk, for hooks that cattrs calls with a value alone."""


def on_a_new_stack(work: Callable[..., T], *arguments: Any) -> T:
    """How deeply state may nest must not depend on how deep in its own stack the caller is."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(copy_context().run, work, *arguments).result()


def within(walk: Walk, work: Callable[..., Any], *arguments: Any) -> Any:
    token = WALK.set(walk)
    try:
        return work(*arguments)
    finally:
        WALK.reset(token)


class Form(ABC):
    """How the values of one annotation are stored."""

    name: str
    """The annotation in words. Notes tell the members of a union apart by it."""

    kind: Any = None
    """The class of the values that `read` returns when there is no note."""

    @abstractmethod
    def write(self, value: Any, walk: Walk) -> Any:
        """Return the value as JSON data, and leave its note in `walk`. Raises `Misfit`."""

    @abstractmethod
    def read(self, stored: Any, note: Note) -> Any:
        """Return the value for JSON data, which may come from a migration or an older class."""

    def read_back(self, data: Any, note: Note) -> Any:
        """Return what a load would make of what `write` has returned."""
        return within(Walk(), self.read, as_stored(data), note)

    def misfit(self, value: object) -> Misfit:
        cause = f"expected {self.name:.200}, found {type_name(value)}"
        if call := plain_twin(value):
            return Misfit(cause, f"{CHANGE_IT} Where plain data is wanted, store {call}.")
        return Misfit(cause)


def unless_shared(value: Any, note: Note) -> Any:
    """Return the value, or its twin from earlier in this load if the two were one object."""
    if "shared" not in note:
        return value
    first = WALK.get().loaded.setdefault(note["shared"], value)
    return first if same(first, value) else value  # A migration may have changed one.


def notes_inside(note: Note) -> dict[str, Note]:
    """The notes of a value's parts."""
    inner: dict[str, Note] = note.get("in", NO_NOTE)
    return inner


def note_of_part(note: Note, key: object) -> Note:
    """The note of one part. The items of a list may have one in common."""
    usual: Note = note.get("each", NO_NOTE)
    return notes_inside(note).get(str(key), usual)


def facts_in(note: Note, name: str) -> Iterator[Any]:
    """What a note says under one name, of its value and of all parts."""
    if name in note:
        yield note[name]
    for inner in filter(None, [note.get("each"), *notes_inside(note).values()]):
        yield from facts_in(inner, name)


def mark_own(note: Note) -> Note:
    """Note that a converter or pydantic was bypassed for a value. Both may have been."""
    return note | {"own": note.get("own", 0) + 1}


def without_own(note: Note) -> Note:
    rest = {name: fact for name, fact in note.items() if name != "own"}
    return rest | {"own": note["own"] - 1} if note["own"] > 1 else rest
