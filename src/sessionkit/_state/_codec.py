"""State to bytes and back. The stored form is `{"version":N,"state":...,"types":...}` in UTF-8."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Final, get_origin

import msgspec
from cattrs import Converter

from .. import _arguments
from .._errors import LimitExceeded, MissingState, StateError
from . import _problems, _shapes
from ._annotations import Forms
from ._compare import lost_attribute, same
from ._form import LARGE, Form, Note, Unknown, Walk, facts_in, note_of_part, with_a_whole_stack
from ._json import from_bytes, to_bytes
from ._migrations import Migration as Migration
from ._migrations import migrate
from ._plain import PlainCodec
from ._problems import Misfit, Refused, TooLarge, cannot_load, cannot_save, unreadable
from ._records import copy_of, share_a_part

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
        return self._forms.of(self._hint)

    @cached_property
    def _short_way(self) -> PlainCodec | None:
        with suppress(NameError):  # The long way tells of that.
            return self._form.plain and PlainCodec(self._form.plain, len(self._migrations))
        return None

    @cached_property
    def _required(self) -> list[str]:
        return [] if self._class is dict else _shapes.required_names(self._class)

    @cached_property
    def _shares_defaults(self) -> bool:
        """True for `items: list[str] = []`, which would show one session's items to the next."""
        return share_a_part(self._form, self._class(), self._class())

    def is_another_class(self, hint: Any) -> bool:
        """Whether `Session[hint]` is wrong for this store."""
        is_class = isinstance(hint, type) and _shapes.has_fields(hint)
        return is_class and not issubclass(self._class, hint)

    def fresh(self) -> Any:
        """The state of a new session, which may be `NO_STATE`."""
        try:
            if self._form and self._required:  # The form comes first, to complete a model.
                return NO_STATE
            return copy_of(self._form, self._class()) if self._shares_defaults else self._class()
        except (NameError, Refused) as error:
            raise cannot_save(error) from error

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
        if self._short_way and (state := self._short_way.load(stored)) is not None:
            return state, None
        try:
            return with_a_whole_stack(self._read, stored)
        except RecursionError as error:
            raise unreadable("it is damaged, or nested too deeply") from error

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
        text = with_a_whole_stack(lambda: to_bytes(shown(stored)))
        return state, text.decode("utf-8", "surrogatepass")

    def _save(self, state: Any, room: float, foreign: Foreign = None) -> bytes:
        if state is NO_STATE:
            return to_bytes(_Envelope(len(self._migrations), None, _MISSING))
        if self._short_way and not foreign and (stored := self._short_way.save(state, room)):
            return stored
        # The unknown fields of the state itself stay when a tool assigns another state.
        unknown = foreign | {id(state): foreign[0]} if foreign and 0 in foreign else foreign or {}
        try:
            return with_a_whole_stack(self._write, state, room, unknown, {})
        except (TooLarge, MemoryError) as error:
            if room == LARGE:
                raise NotBrief from None
            raise self._too_large(f"more than {room:,.0f}", _problems.path(error, 2)) from None
        except Exception as error:
            raise cannot_save(error) from error

    def _write(self, state: Any, room: float, unknown: Unknown, labels: dict[int, int]) -> bytes:
        walk = Walk(room, unknown=unknown, shared=labels)
        note: Note = {}
        data = self._form.write(state, note, walk)
        if not labels and walk.has_seen_one_twice():
            # Only now is it known what is there twice. Unknown fields keep the labels they have.
            taken = [label for *_, kept in unknown.values() for label in facts_in(kept, "shared")]
            twice = [key for key, times in Counter(map(id, walk.seen)).items() if times > 1]
            labels = {key: label for label, key in enumerate(twice, max(taken, default=0) + 1)}
            return self._write(state, room, unknown, labels)
        stored = to_bytes(_Envelope(len(self._migrations), data, note))
        if walk.needs_reload and (path := lost_attribute(state, self._read(stored)[0])):
            remedy = "Declare it as a field, or compute it in a property or a cached_property."
            raise Misfit("it is not a field, and would not come back as it is", remedy, at=path)
        return stored

    def _read(self, stored: bytes) -> tuple[Any, Foreign]:
        envelope = _open(stored)
        data, note, version = envelope.state, envelope.types, envelope.version
        if version > len(self._migrations):
            raise _problems.newer(
                f"it has version {version}, and this server {len(self._migrations)}"
            )
        if note == _MISSING:
            return self.fresh(), None
        walk = Walk(is_migrated=version < len(self._migrations))
        try:
            if walk.is_migrated:
                data, note = migrate(data, note, list(enumerate(self._migrations))[version:])
            state = self._form.read(data, note, walk)
        except (RecursionError, MemoryError):
            raise
        except Exception as error:
            if self._class is dict and not (walk.is_migrated or isinstance(data, dict)):
                raise unreadable("it is damaged") from error
            raise cannot_load(error, walk.is_migrated) from error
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


@dataclass(eq=False)
class Likeness:
    """A state as it was at one moment."""

    codec: Codec
    stored: bytes

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Likeness):
            return NotImplemented
        if self.stored == other.stored:
            return True
        # A hook that encrypts gives other JSON each time. Only then does JSON prove nothing.
        state = self.codec.decode(self.stored)
        varies = self.codec.to_json(state).stored != self.codec.to_json(state).stored
        return varies and same(state, self.codec.decode(other.stored))


def _open(stored: bytes) -> _Envelope:
    try:
        try:
            return _decode(stored)
        except ValueError:  # It may hold a lone surrogate.
            return msgspec.convert(from_bytes(stored), _Envelope)
    except ValueError as error:
        raise unreadable("it is damaged") from error


def _masked(data: Any, note: Note) -> Any:
    if "secret" in note:
        return _MASK
    if "root" in note:
        return _masked(data, note["root"])
    if note and isinstance(data, list | dict):
        for key in range(len(data)) if isinstance(data, list) else data:
            data[key] = _masked(data[key], note_of_part(note, key))
    if any("secret" in inner for inner in note.get("keys", {}).values()):
        return _MASK
    return data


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
        _shapes.check_pydantic()
    # A model may still be waiting for a class that is defined further down.
    if _shapes.required_names(cls) or not getattr(cls, "__pydantic_complete__", True):
        return
    try:
        cls()
    except Exception as error:
        raise TypeError(
            f"state={cls.__name__} has a default for each field, and yet fails to build with no "
            f"arguments ({_problems.describe(error)})."
        ) from error
