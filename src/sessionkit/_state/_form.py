"""What all forms have in common: their interface, the progress of one save, and their errors."""

from abc import ABC, abstractmethod
from enum import Enum
from typing import Any

from ._json import LARGE, pause
from ._shapes import is_record

Note = dict[str, Any] | None
"""What a value's JSON leaves open. The notes of its parts are under "in", by key or position."""

CHANGE_IT = "Give it a value of its annotated type, or widen the annotation."
CONVERT_IT = (
    "Store plain data instead, annotate the field with a dataclass or a model, pass converter= "
    "for a type of your own, or keep the object out of the state with @store.live."
)


class Misfit(Exception):
    """A value that its form cannot store or read, and what the author can do about it."""

    def __init__(self, cause: str, remedy: str = CHANGE_IT) -> None:
        super().__init__(cause)
        self.remedy = remedy


class TooLarge(Exception):
    """The JSON has passed the limit of its `Walk`."""


class Circular(Exception):
    """A value contains itself."""


FATAL = (TooLarge, Circular, RecursionError, MemoryError)
"""Errors after which it is no use to try another way of storing the value."""


def path_of(error: BaseException) -> list[str]:
    """The steps from the failed value up to the state. Each form on the way appends its own."""
    steps: list[str] = vars(error).setdefault("state_path", [])
    return steps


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
    for method in ("model_dump", "_asdict", "to_dict", "tolist"):
        if hasattr(type(value), method):
            return f"its {method}()"
    return None


class Walk:
    """The progress of one save. It stops at once when the state is circular or too large."""

    __slots__ = ("inside", "is_deep", "limit", "next_stop", "note", "size")

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.next_stop: float = LARGE  # The size beyond which containers call `stop_at`.
        self.size = 0  # Characters so far. Containers keep it up to date.
        self.note: Note = None  # Of the value that was written last, until its container takes it.
        self.inside: set[int] = set()  # The ids of the containers that are being written.
        self.is_deep = False

    @property
    def is_brief(self) -> bool:
        """Whether this only tries if the state is small enough to be saved on an event loop."""
        return self.limit == LARGE

    def enter(self, container: object) -> None:
        """Begin a container. Its form removes it from `inside` again."""
        if id(container) in self.inside:
            raise Circular
        self.inside.add(id(container))
        if len(self.inside) > 50:
            self.is_deep = True

    def stop_at(self, size: int) -> None:
        """Refuse a size that is over the limit, and otherwise let other threads have a turn."""
        if size > self.limit:
            raise TooLarge
        self.next_stop = min(self.limit, size + 8 * LARGE)
        pause()

    def reserve(self, characters: float) -> None:
        """Count text before it is made, so that a huge value is refused without being copied."""
        if self.size + characters > self.limit:
            raise TooLarge
        self.size += int(characters)

    def rewind(self, size: int) -> None:
        """Forget an attempt that began at `size`."""
        self.size = size
        self.note = None

    def add_note(self, name: str, fact: object) -> None:
        """Note something about the value that has just been written."""
        if self.note is None:
            self.note = {}
        self.note[name] = fact

    def mark_own(self) -> None:
        """Note that cattrs or pydantic was bypassed for the value. Several layers may have been."""
        self.add_note("own", (self.note or {}).get("own", 0) + 1)

    def take_note(self) -> Note:
        note = self.note
        self.note = None
        return note


class Form(ABC):
    """How the values of one annotation are stored."""

    name: str
    """The annotation in words. Notes tell the members of a union apart by it."""

    kind: type | None = None
    """The class of the values that `read` returns when there is no note."""

    def write_usual(self, values: Any) -> list[str] | None:
        """The JSON of several values at once, if none of them needs a closer look."""
        return None

    def read_usual(self, stored: Any) -> list[Any] | None:
        """Several values without notes at once, if none of them needs a closer look."""
        return None

    @abstractmethod
    def write(self, value: Any, walk: Walk) -> str:
        """Return the value's JSON, and leave its note in `walk`. Raises `Misfit`."""

    @abstractmethod
    def read(self, stored: Any, note: Note) -> Any:
        """Return the value for parsed JSON, which may come from a migration or an older class."""

    def misfit(self, value: object) -> Misfit:
        cause = f"expected {self.name:.200}, found {type_name(value)}"
        if call := plain_twin(value):
            return Misfit(cause, f"{CHANGE_IT} Where plain data is wanted, store {call}.")
        return Misfit(cause)


def without_own(note: dict[str, Any]) -> Note:
    """Undo `Walk.mark_own`."""
    rest = {**note, "own": note["own"] - 1}
    if not rest["own"]:
        del rest["own"]
    return rest or None


def notes_inside(note: Note) -> dict[str, Note]:
    """The notes of a value's parts."""
    return note.get("in", {}) if note else {}
