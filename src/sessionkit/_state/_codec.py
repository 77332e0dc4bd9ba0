"""State to bytes and back. The stored form is `{"version":N,"state":...,"types":...}` in UTF-8."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Annotated, Any, Final, TypeVar, get_origin

import msgspec
from cattrs import Converter

from .. import _arguments
from .._errors import LimitExceeded, MissingState, NewerState, StateError
from . import _shapes
from ._annotations import Forms
from ._compare import lost_attribute, same, share_a_part
from ._form import (
    CHANGE_IT,
    LARGE,
    NO_NOTE,
    WALK,
    Form,
    Misfit,
    Note,
    TooLarge,
    Unheard,
    Unknown,
    Walk,
    describe,
    facts_in,
    note_of_part,
    on_a_new_stack,
    path_of,
)
from ._json import from_bytes, to_bytes
from ._migrations import Migration as Migration
from ._migrations import migrate
from ._models import check_version
from ._records import copy_of

T = TypeVar("T")

_DICT = dict[str, Any]
_MISSING = {"missing": True}
_MASK = "**********"
_UNBOUNDED = 2.0**53  # Unlike infinity, it shows how much of it a value has taken.

NO_STATE: Final[Any] = object()
"""What a session holds while its class has required fields and nobody has given it a state."""

Foreign = Unknown | None
"""The stored fields that the classes of a loaded state lack. Those of the state are under 0 too."""


class NotBrief(Exception):
    """Raised by a `brief` call for a state that is worth a thread."""


class _Envelope(msgspec.Struct, omit_defaults=True):
    version: Annotated[int, msgspec.Meta(ge=0)]
    state: Any
    types: Note = {}


_decode = msgspec.json.Decoder(_Envelope).decode


def is_large(stored: bytes | None) -> bool:
    """Whether an async caller should load this state in a thread."""
    return stored is not None and len(stored) > LARGE


def unpack(stored: bytes) -> tuple[int, Any]:
    """Return the version and the JSON value of stored state."""
    envelope = _open(stored)
    return envelope.version, envelope.state


def shown(stored: bytes) -> Any:
    """Return the JSON value of stored state, with its secrets masked."""
    envelope = _open(stored)
    return _masked(envelope.state, envelope.types)


class Codec:
    """Saves and loads the state of one store."""

    def __init__(
        self,
        state: type | None,
        migrations: Iterable[Migration],
        converter: Converter | None,
        max_bytes: int,
    ) -> None:
        if converter is not None and not isinstance(converter, Converter):
            raise TypeError(
                f"converter must be a cattrs.Converter, not {type(converter).__name__}."
            )
        if not isinstance(migrations, Iterable):
            raise TypeError("migrations must be a list of functions from dict to dict.")
        self._migrations = tuple(migrations)
        for migration in self._migrations:
            _arguments.function("Each of migrations", migration)
        self._hint: Any = _DICT if state in (None, dict) else state
        self._class: Any = get_origin(self._hint) or self._hint
        _check_class(self._class, state)
        self._forms = Forms(None if self._hint is _DICT else converter)
        self.max_bytes = max_bytes

    # What follows is found on first use, when the forward references of the class can be resolved.
    @cached_property
    def _form(self) -> Form:
        return self._forms.guarded(self._hint, self._forms.of(self._hint))

    @cached_property
    def _required(self) -> list[str]:
        try:
            _ = self._form
            return [] if self._class is dict else _shapes.required_names(self._class)
        except NameError as error:
            raise _unresolved(error) from error

    @cached_property
    def _shares_defaults(self) -> bool:
        """True for `items: list[str] = []`, which would show one session's items to the next."""
        return share_a_part(self._class(), self._class())

    def is_another_class(self, hint: Any) -> bool:
        """Whether `Session[hint]` is wrong for this store."""
        if not (isinstance(hint, type) and _shapes.has_fields(hint)):
            return False
        return not issubclass(self._class, hint)

    def fresh(self) -> Any:
        """The state of a new session, which may be `NO_STATE`."""
        if self._required:
            return NO_STATE
        if not self._shares_defaults:
            return self._class()
        try:
            return copy_of(self._class(), self._form)
        except Misfit as error:
            raise _refusal(error) from error

    def missing(self) -> MissingState:
        """The error for reading `NO_STATE`."""
        name = self._class.__name__
        return MissingState(
            f"This session has no state yet, because {name} has no default for "
            f"{', '.join(self._required)}. First call the tool that sets it up, which passes a "
            f"{name} to store.create() or assigns one to session.state."
        )

    def encode(
        self, state: Any, unless: bytes | None = None, foreign: Foreign = None, brief: bool = False
    ) -> bytes | None:
        """Return what to store, or `None` if that is `unless`, the state that is stored now.

        A state that does not grow meets no bound. A `brief` call soon raises `NotBrief` for a
        large state.
        """
        before = len(unless or b"")
        if brief and before > LARGE:
            raise NotBrief
        bound = max(self.max_bytes or _UNBOUNDED, before)
        # There is room to spare, so that an error can give the size of a state that is just over.
        stored = self._save(state, LARGE if brief else bound + 2 * LARGE, foreign)
        if len(stored) > bound:
            raise self._too_large(f"{len(stored):,}")
        return None if stored == unless else stored

    def to_json(self, state: Any, brief: bool = False) -> "Likeness":
        """Return something that compares equal for as long as the state has not changed."""
        return Likeness(self, self._save(state, LARGE if brief else _UNBOUNDED))

    def decode(self, stored: bytes | None) -> Any:
        """The state, or `None` where there is none yet."""
        state = self.load(stored)[0]
        return None if state is NO_STATE else state

    def load(self, stored: bytes | None) -> tuple[Any, Foreign]:
        """Return the state, which may be `NO_STATE`, and the stored fields that its class lacks."""
        if stored is None:
            return self.fresh(), None
        try:
            return _with_a_whole_stack(self._read, stored)
        except RecursionError as error:
            raise _unreadable("it is damaged, or nested too deeply") from error

    def view(self, stored: bytes | None) -> tuple[Any, str]:
        """The state and its JSON with secrets masked, for a snapshot."""
        state = self.decode(stored)
        if state is None:
            return None, "null"
        try:
            stored = self._save(state, _UNBOUNDED)
        except StateError:  # A migration or a default has left what could not be saved.
            if stored is None:
                raise
        text = _with_a_whole_stack(lambda: to_bytes(shown(stored)))
        return state, text.decode("utf-8", "surrogatepass")

    def _save(self, state: Any, room: float, foreign: Foreign = None) -> bytes:
        if state is NO_STATE:
            return to_bytes({"version": len(self._migrations), "state": None, "types": _MISSING})
        # The unknown fields of the state itself stay when a tool assigns another state.
        unknown = foreign | {id(state): foreign[0]} if foreign and 0 in foreign else foreign or {}
        try:
            return _with_a_whole_stack(self._write, state, room, unknown, {})
        except (TooLarge, MemoryError) as error:
            if room == LARGE:
                raise NotBrief from None
            raise self._too_large(f"more than {room:,.0f}", _path(error, 2)) from None
        except NameError as error:
            raise _unresolved(error) from error
        except Exception as error:
            raise _refusal(error) from error

    def _write(self, state: Any, room: float, unknown: Unknown, labels: dict[int, int]) -> bytes:
        walk = Walk(room, unknown, labels)
        token = WALK.set(walk)
        try:
            envelope = _Envelope(len(self._migrations), self._form.write(state, walk), walk.note)
        finally:
            WALK.reset(token)
        if walk.repeated and not walk.labels:  # Write it again, to mark first occurrences too.
            kept = [facts_in(note, "shared") for _, _, note in walk.unknown.values()]
            first = 1 + max((label for labels in kept for label in labels), default=0)
            labels = {key: first + n for n, key in enumerate(dict.fromkeys(walk.repeated))}
            return self._write(state, room, unknown, labels)
        try:
            stored = msgspec.json.encode(envelope)
        except UnicodeError:
            notes = {"types": walk.note} if walk.note else {}
            stored = to_bytes({"version": envelope.version, "state": envelope.state} | notes)
        if walk.needs_reload and (path := lost_attribute(state, self._read(stored)[0])):
            error = Misfit(
                "it is not a field, and would not come back as it is",
                "Declare it as a field, or compute it in a property or a cached_property.",
            )
            path_of(error).append(path)
            raise error
        return stored

    def _read(self, stored: bytes) -> tuple[Any, Foreign]:
        envelope = _open(stored)
        data, note, version = envelope.state, envelope.types, envelope.version
        if version > len(self._migrations):
            raise _newer(f"it has version {version}, and this server {len(self._migrations)}")
        if note == _MISSING:
            return self.fresh(), None
        walk = Walk(is_migrated=version < len(self._migrations))
        token = WALK.set(walk)
        try:
            if walk.is_migrated:
                data, note = migrate(data, note, list(enumerate(self._migrations))[version:])
            state = self._form.read(data, note)
        except (RecursionError, MemoryError):
            raise
        except NameError as error:
            raise _unresolved(error) from error
        except Exception as error:
            if not (path_of(error) or isinstance(data, dict)):
                raise _unreadable("it is damaged") from error
            problem = f"{_path(error)}: {describe(error)}" if path_of(error) else describe(error)
            if _is_unheard(error) and not walk.is_migrated:
                raise _newer(f"{problem}. If that was removed, it needs a migration") from error
            raise _unreadable(problem) from error
        finally:
            WALK.reset(token)
        if id(state) in walk.unknown:
            walk.unknown[0] = walk.unknown[id(state)]
        return state, walk.unknown or None

    def _too_large(self, size: str, place: str = "state") -> LimitExceeded:
        where = "" if place == "state" else f" It passed the bound at {place}."
        return LimitExceeded(
            f"The state would take {size} bytes, and max_state_bytes is {self.max_bytes:,}."
            f"{where} Nothing was changed. Keep less in the state, or put large data in "
            "session.blobs or the workspace."
        )


class Likeness:
    """A state as it was at one moment."""

    def __init__(self, codec: Codec, stored: bytes) -> None:
        self.codec = codec
        self.stored = stored

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Likeness):
            return NotImplemented
        if self.stored == other.stored:
            return True
        # A hook that encrypts gives other JSON each time. Only then does JSON prove nothing.
        state = self.codec.decode(self.stored)
        varies = self.codec.to_json(state).stored != self.codec.to_json(state).stored
        return varies and same(state, self.codec.decode(other.stored))


def _with_a_whole_stack(work: Callable[..., T], *arguments: Any) -> T:
    try:
        return work(*arguments)
    except RecursionError:
        return on_a_new_stack(work, *arguments)


def _open(stored: bytes) -> _Envelope:
    try:
        try:
            if len(stored) <= LARGE:
                return _decode(stored)
            # The state and its notes one by one, since no other thread runs meanwhile.
            parts = msgspec.json.decode(stored, type=dict[str, msgspec.Raw])
            whole = {name: msgspec.json.decode(part) for name, part in parts.items()}
            return msgspec.convert(whole, _Envelope)
        except ValueError:  # It may hold a lone surrogate.
            return msgspec.convert(from_bytes(stored), _Envelope)
    except ValueError as error:
        raise _unreadable("it is damaged") from error


def _masked(data: Any, note: Note) -> Any:
    if "secret" in note:
        return _MASK
    if "root" in note:
        return _masked(data, note["root"])
    if note and isinstance(data, list | dict):
        for key in range(len(data)) if isinstance(data, list) else data:
            data[key] = _masked(data[key], note_of_part(note, key))
    if any("secret" in inner for inner in note.get("keys", NO_NOTE).values()):
        return _MASK
    return data


def _unresolved(error: NameError) -> StateError:
    return StateError(
        f"The state class cannot be used: {error}. Import that name at run time, and define state "
        "classes at module level."
    )


def _path(error: BaseException, most: int = 12) -> str:
    steps = path_of(error)[::-1]
    return "state" + "".join(steps[:most]) + ("..." if len(steps) > most > 2 else "")


def _refusal(error: Exception) -> StateError:
    if isinstance(error, RecursionError):
        cause, remedy = "it is nested too deeply", "Store it as a flat list."
    else:
        cause, remedy = describe(error), getattr(error, "remedy", CHANGE_IT)
    return StateError(
        f"Cannot save {_path(error)}: {cause}. {remedy} The session keeps its last good state."
    )


def _is_unheard(error: Exception) -> bool:
    """Whether what is stored has a choice that a newer class may have added."""
    kinds = {each["type"] for each in error.errors()} if hasattr(error, "errors") else set()
    return isinstance(error, Unheard) or bool(
        kinds & {"enum", "literal_error", "union_tag_invalid"}
    )


def _newer(sign: str) -> NewerState:
    return NewerState(
        f"This session's state comes from a newer version of the server ({sign}). It was left as "
        "it is. Try again shortly."
    )


def _unreadable(problem: str) -> StateError:
    return StateError(
        f"This session's stored state cannot be read: {problem}. It was left as it is. Use the "
        "server version that wrote it, add a migration, or end the session and start a new one."
    )


def _check_class(cls: Any, given: Any) -> None:
    if cls is dict or _shapes.is_typed_dict(cls):
        return
    if not (isinstance(cls, type) and _shapes.has_fields(cls)):
        raise TypeError(
            "state must be a dataclass, an attrs class, a pydantic model class or a TypedDict, "
            f"not {given!r}."
        )
    if _shapes.is_record(cls) and (name := next(_shapes.stray_attributes(cls), None)):
        raise TypeError(
            f"state={cls.__name__} has an attribute {name} that is no field: all sessions would "
            "share it, and none would store it. Annotate it in a decorated class, or mark it as a "
            "ClassVar."
        )
    if _shapes.is_model(cls):
        try:
            check_version()
        except Misfit as error:
            raise TypeError(f"state={cls.__name__}: {error}. {error.remedy}") from None
    # A model may still be waiting for a class that is defined further down.
    if _shapes.required_names(cls) or not getattr(cls, "__pydantic_complete__", True):
        return
    try:
        cls()
    except Exception as error:
        raise TypeError(
            f"state={cls.__name__} has a default for each field, and yet fails to build with no "
            f"arguments ({describe(error)})."
        ) from error
