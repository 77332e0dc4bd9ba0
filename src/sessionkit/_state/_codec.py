"""State to bytes and back. The stored form is `{"version":N,"state":...,"types":...}` in UTF-8."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import cached_property
from typing import Any, Final, TypeVar, get_origin

from cattrs import Converter

from .. import _arguments
from .._errors import LimitExceeded, MissingState, NewerState, StateError
from . import _shapes
from ._annotations import Forms
from ._compare import same, share_a_part
from ._form import (
    CHANGE_IT,
    Circular,
    Form,
    Misfit,
    Note,
    TooLarge,
    Walk,
    describe,
    notes_inside,
    path_of,
)
from ._json import LARGE, dumps, dumps_if_plain, dumps_with_pauses, parse, pause
from ._migrations import Migration as Migration
from ._migrations import migrate
from ._shapes import default_of

T = TypeVar("T")

_DICT = dict[str, Any]

NO_STATE: Final[Any] = object()
"""What a session holds while its class has required fields and nobody has given it a state."""

Foreign = dict[str, tuple[Any, Note]] | None
"""The stored fields that the class lacks, with their notes. Another server may need them."""


class NotBrief(Exception):
    """Raised by a `brief` call for a state that is worth a thread."""


def is_large(stored: bytes | None) -> bool:
    """Whether an async caller should load this state in a thread."""
    return stored is not None and len(stored) > LARGE


def unpack(stored: bytes) -> tuple[int, Any]:
    """Return the version and the JSON value of stored state."""
    envelope = _open_envelope(stored)
    return envelope["version"], envelope["state"]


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
        self._converter = None if self._hint is _DICT else converter
        self._forms = Forms(self._converter)
        self.max_bytes = max_bytes

    # What follows is found on first use, when the forward references of the class can be resolved.
    @cached_property
    def _form(self) -> Form:
        return self._forms.of(self._hint)

    @cached_property
    def _required(self) -> list[str]:
        try:
            _ = self._form
            return [] if self._class is dict else _shapes.required_names(self._class)
        except NameError as error:
            raise self._unresolved(error) from error

    @cached_property
    def _keys(self) -> frozenset[str] | None:
        """The keys under which the class stores its fields, unless somebody else chooses them."""
        if self._converter or not _shapes.is_record(self._class):
            return None
        fields = _shapes.record_fields(self._class)
        if any(_shapes.overrides(field.type) for field in fields):
            return None
        return frozenset(field.name for field in fields)

    @cached_property
    def _shares_defaults(self) -> bool:
        """True for `items: list[str] = []`, which would show one session's items to the next."""
        if not _shapes.has_fields(self._class):
            return False
        if not self._required:
            return share_a_part(self._class(), self._class())
        fields = _shapes.record_fields(self._class) if _shapes.is_record(self._class) else ()
        return any(share_a_part(default_of(field), default_of(field)) for field in fields)

    def is_another_class(self, hint: Any) -> bool:
        """Whether `Session[hint]` is wrong for this store."""
        if not (isinstance(hint, type) and _shapes.has_fields(hint)):
            return False
        return not issubclass(self._class, hint)

    def fresh(self) -> Any:
        """The state of a new session, which may be `NO_STATE`."""
        if self._required:
            return NO_STATE
        return deepcopy(self._class()) if self._shares_defaults else self._class()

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
        """Return what to store, or `None` if that is `unless`: no write, which meets no bound.

        A `brief` call soon raises `NotBrief` for a large state.
        """
        if brief and is_large(unless):
            raise NotBrief
        # There is room to spare, so that an error can give the size of a state that is just over.
        limit = max(self.max_bytes or math.inf, len(unless or b"")) + 2 * LARGE
        text, note, is_deep = self._write(state, LARGE if brief else limit)
        if foreign and state is not NO_STATE:
            text, note = _with_foreign(text, note, foreign)
        content = _to_bytes(text)
        stored = self._envelope(content, note)
        if stored == unless:
            return None
        if 0 < self.max_bytes < len(content):
            raise self._too_large(f"{len(content):,}")
        if is_deep:  # Reading can take more of the stack than writing.
            try:
                self.load(stored)
            except StateError as error:
                raise _refusal(RecursionError()) from error
        return stored

    def to_json(self, state: Any, brief: bool = False) -> "Likeness":
        """Return something that compares equal for as long as the state has not changed."""
        text, note, _ = self._write(state, LARGE if brief else math.inf)
        return Likeness(self, self._envelope(_to_bytes(text), note))

    def decode(self, stored: bytes | None) -> Any:
        """The state, or `None` where there is none yet."""
        state = self.load(stored)[0]
        return None if state is NO_STATE else state

    def load(self, stored: bytes | None) -> tuple[Any, Foreign]:
        """Return the state, which may be `NO_STATE`, and the stored fields that its class lacks."""
        if stored is None:
            return self.fresh(), None
        try:
            return _with_a_whole_stack(self._load, stored)
        except RecursionError as error:
            raise _unreadable("it is damaged, or nested too deeply") from error

    def view(self, stored: bytes | None) -> tuple[Any, str]:
        """The state and its JSON, for a snapshot."""
        state = self.decode(stored)
        if state is None:
            return None, "null"
        try:
            return state, self._write(state, math.inf)[0]
        except StateError:  # A migration or a default has left what could not be saved.
            if stored is None:
                raise
            return state, dumps(unpack(stored)[1])

    def _write(self, state: Any, limit: float) -> tuple[str, Note, bool]:
        if state is NO_STATE:
            return "null", {"missing": True}, False
        if self._hint is _DICT and type(state) is dict and (text := dumps_if_plain(state)):
            return text, None, False
        try:
            return _with_a_whole_stack(self._walk, state, limit)
        except MemoryError:
            raise LimitExceeded(
                "The state is too large for this process's memory. Nothing was changed. "
                "Keep less in the state, or put large data in session.blobs or the workspace."
            ) from None
        except TooLarge as error:
            if limit == LARGE:
                raise NotBrief from None
            raise self._too_large(f"more than {limit:,}", _path(error, 2)) from None
        except NameError as error:
            raise self._unresolved(error) from error
        except Exception as error:
            raise _refusal(error) from error

    def _walk(self, state: Any, limit: float) -> tuple[str, Note, bool]:
        walk = Walk(limit)
        return self._form.write(state, walk), walk.note, walk.is_deep

    def _envelope(self, content: bytes, note: Note) -> bytes:
        types = b""
        if note:
            write = dumps_with_pauses if is_large(content) else dumps
            types = b',"types":' + _to_bytes(write(note))
        return b'{"version":%d,"state":%b%b}' % (len(self._migrations), content, types)

    def _load(self, stored: bytes) -> tuple[Any, Foreign]:
        envelope = _open_envelope(stored)
        version, data, note = envelope["version"], envelope["state"], envelope.get("types")
        if version > len(self._migrations):
            raise NewerState(
                f"This session's state has version {version}, which is newer than this server's "
                f"{len(self._migrations)}. It was left as it is. Try again shortly."
            )
        if note == {"missing": True}:
            return self.fresh(), None
        try:
            if version < len(self._migrations):
                data, note = migrate(data, note, list(enumerate(self._migrations))[version:])
            # Only a hook or a model can make a whole state into anything but an object.
            if not (isinstance(data, dict) or self._converter or _shapes.is_model(self._class)):
                raise Misfit("it is damaged")
            if self._hint is _DICT and type(data) is dict and not note:
                return data, None
            state = self._form.read(data, note)
        except (RecursionError, MemoryError):
            raise
        except NameError as error:
            raise self._unresolved(error) from error
        except Exception as error:
            place = f"{_path(error)}: " if path_of(error) else ""
            raise _unreadable(place + describe(error)) from error
        foreign = None
        if self._keys is not None and not self._keys.issuperset(data):
            known = _shapes.field_hints(type(state))
            notes = notes_inside(note)
            foreign = {key: (data[key], notes.get(key)) for key in data if key not in known}
        return deepcopy(state) if self._shares_defaults else state, foreign

    def _too_large(self, size: str, place: str = "state") -> LimitExceeded:
        where = "" if place == "state" else f" It passed the bound at {place}."
        return LimitExceeded(
            f"The state would take {size} bytes, and max_state_bytes is {self.max_bytes:,}."
            f"{where} Nothing was changed. Keep less in the state, or put large data in "
            "session.blobs or the workspace."
        )

    def _unresolved(self, error: NameError) -> StateError:
        return StateError(
            f"An annotation in {self._class.__name__} cannot be resolved: {error}. "
            "Import that name at run time, and define state classes at module level."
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
    """How deeply state may nest must not depend on how deep in its own stack the caller is."""
    try:
        return work(*arguments)
    except RecursionError:
        pass
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work, *arguments).result()


def _to_bytes(text: str) -> bytes:
    if len(text) > 8 * LARGE:  # Joining it has taken a while, and so will copying it.
        pause()
    return text.encode("utf-8", "surrogatepass")


def _open_envelope(stored: bytes) -> dict[str, Any]:
    try:
        envelope: dict[str, Any] = parse(stored.decode("utf-8", "surrogatepass"))
        is_whole = type(envelope["version"]) is int and envelope["version"] >= 0
    except (ValueError, TypeError, KeyError) as error:
        raise _unreadable("it is damaged") from error
    if not is_whole or "state" not in envelope:
        raise _unreadable("it is damaged")
    return envelope


def _with_foreign(text: str, note: Note, foreign: dict[str, tuple[Any, Note]]) -> tuple[str, Note]:
    own = parse(text)
    merged = own | {key: value for key, (value, _) in foreign.items() if key not in own}
    notes = {key: each for key, (_, each) in foreign.items() if each and key not in own}
    if notes:
        note = {**(note or {}), "in": notes_inside(note) | notes}
    return dumps(merged), note


def _path(error: BaseException, most: int = 12) -> str:
    steps = path_of(error)[::-1]
    return "state" + "".join(steps[:most]) + ("..." if len(steps) > most > 2 else "")


def _refusal(error: Exception) -> StateError:
    if isinstance(error, Circular):
        cause, remedy = "it contains itself", "Refer to the outer object by a key or an id."
    elif isinstance(error, RecursionError):
        cause, remedy = "it is nested too deeply, or contains itself", "Store it as a flat list."
    else:
        cause, remedy = describe(error), getattr(error, "remedy", CHANGE_IT)
    return StateError(
        f"Cannot save {_path(error)}: {cause}. {remedy} The session keeps its last good state."
    )


def _unreadable(problem: str) -> StateError:
    return StateError(
        f"This session's stored state cannot be read: {problem}. It was left as it is. Use the "
        "server version that wrote it, add a migration, or end the session and start a new one."
    )


def _check_class(cls: Any, given: Any) -> None:
    if cls is dict or _shapes.is_typed_dict(cls):
        return
    if not _shapes.has_fields(cls):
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
