"""What can be wrong with a value, and how the author is told."""

from enum import Enum

from .._errors import NewerState, StateError
from ._shapes import is_record

CHANGE_IT = "Give it a value of its annotated type, or widen the annotation."
KEEP_IT_OUT = "keep it out of the state with @store.document or @store.live"
CONVERT_IT = (
    "Store plain data instead, annotate the field with a dataclass or a model, pass converter= "
    f"for a type of your own, or {KEEP_IT_OUT}."
)


class Refused(Exception):
    """A value that cannot be stored or read, and what the author can do about it."""

    def __init__(self, cause: str, remedy: str = CHANGE_IT, at: str | None = None) -> None:
        super().__init__(cause)
        self.remedy = remedy
        self.state_path = [at] if at else []


class Misfit(Refused):
    """A value that does not fit one form. It may fit another."""


class Unheard(Misfit):
    """A stored choice that the annotation does not list, as a newer version of it may."""


class TooLarge(Exception):
    """The JSON has passed the limit of its `Walk`."""


FATAL = (TooLarge, RecursionError, MemoryError, NameError)
"""Errors that are not the fault of the code that happened to meet them."""


def path_of(error: BaseException) -> list[str]:
    """The steps from the failed value up to the state. Each container on the way adds its own."""
    steps: list[str] = vars(error).setdefault("state_path", [])
    return steps


def describe(error: BaseException) -> str:
    """An error in one short line."""
    text = str(error) if isinstance(error, Refused) else f"{type(error).__name__}: {error}"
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


def path(error: BaseException, most: int = 12) -> str:
    steps = path_of(error)[::-1]
    return "state" + "".join(steps[:most]) + ("..." if len(steps) > most > 2 else "")


def cannot_save(error: Exception) -> StateError:
    if isinstance(error, NameError):
        return StateError(
            f"The state class cannot be used: {error}. Import that name at run time, and define "
            "state classes at module level."
        )
    cause, remedy = describe(error), getattr(error, "remedy", CHANGE_IT)
    if isinstance(error, RecursionError):
        cause, remedy = "it is nested too deeply", "Store it as a flat list."
    return StateError(
        f"Cannot save {path(error)}: {cause}. {remedy} The session keeps its last good state."
    )


def cannot_load(error: Exception, is_migrated: bool) -> StateError:
    if isinstance(error, NameError):
        return cannot_save(error)
    problem = f"{path(error)}: {describe(error)}" if path_of(error) else describe(error)
    kinds = {each["type"] for each in error.errors()} if hasattr(error, "errors") else set()
    is_unheard = isinstance(error, Unheard) or kinds & {
        "enum",
        "literal_error",
        "union_tag_invalid",
    }
    if is_unheard and not is_migrated:
        return newer(f"{problem}. If that was removed, it needs a migration")
    return unreadable(problem)


def newer(sign: str) -> NewerState:
    return NewerState(
        f"This session's state comes from a newer version of the server ({sign}). It was left as "
        "it is. Try again shortly."
    )


def unreadable(problem: str) -> StateError:
    return StateError(
        f"This session's stored state cannot be read: {problem}. It was left as it is. Use the "
        "server version that wrote it, add a migration, or end the session and start a new one."
    )
