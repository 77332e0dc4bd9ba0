"""State to bytes and back. The stored form is `{"version":N,"state":...}` in UTF-8."""

import json
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import cached_property
from typing import Any

from cattrs import Converter, transform_error

from .. import _arguments
from .._errors import LimitExceeded, StateError
from ._compare import blame, differing_field, same, share_a_part
from ._converter import make_converter
from ._plain import Check, compile_check
from ._shapes import (
    has_fields,
    is_model,
    is_record,
    record_fields,
    resolve_annotations,
    stray_attributes,
)

Migration = Callable[[dict[str, Any]], dict[str, Any]]

# ASCII output would merge two lone surrogates into one character.
_dumps = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")
).encode
_loads = json.JSONDecoder().decode


def _unreadable(problem: str) -> StateError:
    return StateError(
        f"This session's stored state cannot be read: {problem}. It was left as it is. "
        "Use the server version that wrote it, add a migration, or end the session and start a new one."
    )


def unpack(stored: bytes) -> tuple[int, Any]:
    """Return the version and the JSON value of stored state."""
    try:
        envelope = _loads(stored.decode("utf-8", "surrogatepass"))
        return _arguments.whole_number("version", envelope["version"]), envelope["state"]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise _unreadable("it is damaged") from error


def _describe(error: BaseException, _: object) -> str:
    return f"{type(error).__name__}: {error}"


class Codec:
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
        self._class = dict if state is None else _checked_class(state)
        self._is_dict = self._class is dict
        self._own_hooks = None if self._is_dict else converter
        self._converter = make_converter(self._own_hooks, detailed=False)
        self.max_bytes = max_bytes

    # Built on first use, when the forward references of a state class can be resolved.
    @cached_property
    def _hint(self) -> Any:
        try:
            resolve_annotations(self._class, set())
        except NameError as error:
            raise StateError(
                f"An annotation of {self._class.__name__} cannot be resolved: {error}. "
                "Import that name at run time, and define state classes at module level."
            ) from error
        return dict[str, Any] if self._is_dict else self._class

    @cached_property
    def _keys(self) -> frozenset[str] | None:
        """The keys under which the class stores its fields, unless pydantic or the author chooses them."""
        if self._own_hooks or not is_record(self._hint):
            return None
        fields = record_fields(self._hint)
        is_renamed = any(
            hasattr(note, "rename")
            for each in fields
            for note in getattr(each.type, "__metadata__", ())
        )
        return None if is_renamed else frozenset(field.name for field in fields)

    @cached_property
    def _is_plain(self) -> Check:
        return (lambda _: False) if self._own_hooks else compile_check(self._hint)

    @cached_property
    def _unstructure(self) -> Callable[[Any], Any]:
        return (
            (lambda state: state)
            if self._is_dict
            else self._converter.get_unstructure_hook(self._hint)
        )

    @cached_property
    def _shares_defaults(self) -> bool:
        """True for a field such as `items: list[str] = []`, which would show one session's items to the next."""
        return self._hint is self._class and share_a_part(self._class(), self._class())

    def is_another_class(self, hint: Any) -> bool:
        return has_fields(hint) and isinstance(hint, type) and not issubclass(self._class, hint)

    def fresh(self) -> Any:
        return deepcopy(self._class()) if self._shares_defaults else self._class()

    def to_json(self, state: Any) -> str:
        """Return the state's JSON, having made sure that it reads back as it is."""
        try:
            is_plain = self._is_plain(state)
            text = _dumps(self._unstructure(state))
            if is_plain or same(state, self._converter.structure(_loads(text), self._hint)):
                return text
        except Exception as error:
            raise self._refusal(state) from error
        raise self._refusal(state)

    def encode(
        self, state: Any, unless: bytes | None = None, foreign: dict[str, Any] | None = None
    ) -> bytes | None:
        """Return what to store, or `None` if that is `unless`: unchanged state is no write and meets no bound."""
        text = self.to_json(state)
        content = (_dumps(_loads(text) | foreign) if foreign else text).encode(
            "utf-8", "surrogatepass"
        )
        stored = b'{"version":%d,"state":%b}' % (len(self._migrations), content)
        if stored == unless:
            return None
        if 0 < self.max_bytes < len(content):
            raise LimitExceeded(
                f"The state would take {len(content):,} bytes, and max_state_bytes is {self.max_bytes:,}. "
                "Nothing was changed. Keep less in the session, or put large data in its workspace."
            )
        return stored

    def decode(self, stored: bytes | None) -> Any:
        return self.load(stored)[0]

    def load(self, stored: bytes | None) -> tuple[Any, dict[str, Any] | None]:
        """Return the state, and the stored fields that its class lacks: another server or version may need them."""
        if stored is None:
            return self.fresh(), None
        version, data = unpack(stored)
        if version != len(self._migrations):
            data = self._migrate(data, version)
        if self._is_dict and type(data) is dict:
            return data, None
        if type(data) is not dict and not (self._own_hooks or is_model(self._hint)):
            raise _unreadable("it is damaged")
        try:
            state = self._converter.structure(data, self._hint)
        except Exception as error:
            raise _unreadable(self._explain(data)) from error
        foreign = None
        if self._keys is not None and not self._keys.issuperset(data):
            foreign = {key: value for key, value in data.items() if key not in self._keys}
        return deepcopy(state) if self._shares_defaults else state, foreign

    def _explain(self, data: Any) -> str:
        try:
            make_converter(self._own_hooks, detailed=True).structure(data, self._hint)
        except Exception as error:
            return "; ".join(transform_error(error, "state", _describe)[:3])
        return "it does not fit the state class"

    def view(self, stored: bytes | None) -> tuple[Any, str]:
        """The state and its JSON, for a snapshot."""
        state = self.decode(stored)
        return state, _dumps(self._unstructure(state))

    def _migrate(self, data: Any, version: int) -> Any:
        if version > len(self._migrations):
            raise _unreadable(
                f"it has version {version}, which is newer than this server's {len(self._migrations)}"
            )
        for index, migration in enumerate(self._migrations[version:], version):
            try:
                data = migration(data)
            except Exception as error:
                raise _unreadable(f"migrations[{index}] raised {type(error).__name__}") from error
            if not isinstance(data, dict):
                raise _unreadable(
                    f"migrations[{index}] returned {type(data).__name__} instead of a dict"
                )
        return data

    def _trouble(self, value: Any, hint: Any) -> str | None:
        try:
            back = self._converter.structure(
                _loads(_dumps(self._converter.unstructure(value, hint))), hint
            )
            if same(value, back):
                return None
        except RecursionError:
            return "it contains itself, or is nested too deeply"
        except Exception as error:
            if type(value) is hint and has_fields(hint):  # A validator, which names the field.
                return f"this {hint.__name__} would not load again ({' '.join(_describe(error, None).split())[:300]})"
            wanted = "JSON" if hint is Any else hint.__name__ if type(hint) is type else str(hint)
            return f"this {type(value).__name__} cannot be stored and read back as {wanted}"
        if type(back) is type(value) and has_fields(type(value)):
            return f"its field {differing_field(value, back)} would read back as something else"
        if type(back) is type(value):
            return (
                f"this {type(value).__name__} would read back with other keys, values or settings"
            )
        return f"this {type(value).__name__} would read back as {type(back).__name__}"

    def _refusal(self, state: Any) -> StateError:
        path, complaint = blame(state, self._hint, self._trouble)
        return StateError(
            f"Cannot save {path}: {complaint or 'it is not plain JSON'}. The session keeps its last good state. "
            "Give the field a value of its annotated type, pass converter= for a type of your own, "
            "or keep the object out of the state with @store.live."
        )


def _checked_class(state: Any) -> Any:
    if state is not dict and not has_fields(state):
        raise TypeError(
            f"state must be an attrs class, a dataclass or a pydantic model class, not {state!r}."
        )
    if is_record(state) and (name := next(stray_attributes(state), None)):
        raise TypeError(
            f"state={state.__name__} has an attribute {name} that is no field: all sessions would share it, "
            "and none would store it. Annotate it in a decorated class, or mark it as a ClassVar."
        )
    try:
        state()
    except Exception as error:
        raise TypeError(
            f"state={state.__name__} must build with no arguments: give each field a default."
        ) from error
    return state
