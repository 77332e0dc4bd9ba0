"""The forms of what is stored as a JSON array, or as an object with free keys, and of `Any`."""

import math
from collections import ChainMap, Counter, OrderedDict, abc, defaultdict, deque
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import repeat
from types import MappingProxyType
from typing import Any

from ._compare import plain, same
from ._factories import Factories
from ._form import (
    CONVERT_IT,
    KEEP_IT_OUT,
    NO_NOTE,
    Form,
    Misfit,
    Note,
    Walk,
    note_of_part,
    notes_inside,
    path_of,
    plain_twin,
    type_name,
    unless_shared,
)
from ._json import dumps, parse
from ._scalars import JSON_SCALARS, SCALARS, TEXT

_SEQUENCES = (list, tuple, set, frozenset, deque)
_MAPPINGS = (dict, OrderedDict, defaultdict, Counter, ChainMap, MappingProxyType)
_KINDS: dict[Any, type] = {kind.__name__: kind for kind in (*_SEQUENCES, *_MAPPINGS)}
_SCALARS_BY_NAME = {form.name: form for form in SCALARS.values()}

# What an annotation reads back as, unless a note says otherwise.
SEQUENCES: dict[Any, type] = {
    abc.Sequence: tuple,
    abc.Set: frozenset,
    abc.MutableSet: set,
    **dict.fromkeys(
        (abc.MutableSequence, abc.Collection, abc.Container, abc.Iterable, abc.Reversible), list
    ),
} | {kind: kind for kind in _SEQUENCES}
MAPPINGS: dict[Any, type] = {abc.Mapping: dict, abc.MutableMapping: dict}
MAPPINGS |= {kind: kind for kind in _MAPPINGS}


class Items(Form):
    """Any number of items of one form, in any container that the annotation allows."""

    def __init__(self, annotated: type, item: Form) -> None:
        self.name = f"{annotated.__name__}[{item.name}]"
        self.kind = SEQUENCES[annotated]
        self.allowed: set[type] = {
            kind for kind in (*_SEQUENCES, range) if issubclass(kind, annotated)
        }
        self._item = item

    def forms_for(self, items: Any) -> Iterable[Form]:
        return repeat(self._item)

    def write(self, value: Any, walk: Walk) -> Any:
        kind = type(value)
        if kind not in self.allowed:
            raise self.misfit(value)
        forms = self.forms_for(value)
        walk.enter(value, 2 * len(value), is_mutable=kind.__hash__ is None)
        data: list[Any] = []
        notes = {}
        last = NO_NOTE
        try:
            for item, form in zip(_in_order(value), forms, strict=False):
                data.append(form.write(item, walk))
                if walk.note:
                    note = walk.take_note()
                    notes[str(len(data) - 1)] = last = last if note == last else note
        except Exception as error:
            path_of(error).append(f"[{len(data)}]")
            raise
        if len(notes) == len(data) > 1 and all(note is last for note in notes.values()):
            walk.note["each"], notes = last, {}
        walk.leave(notes)
        if kind is range:
            walk.note["range"] = [value.start, value.stop, value.step]
        elif kind is not self.kind:
            walk.note["type"] = kind.__name__
        if kind is deque and value.maxlen is not None:
            walk.note["maxlen"] = value.maxlen
        return data

    def read(self, stored: Any, note: Note) -> Any:
        if type(stored) not in _SEQUENCES:  # A migration may give a set.
            raise self.misfit(stored)
        forms = self.forms_for(stored)
        items: list[Any] = []
        try:
            for item, form in zip(stored, forms, strict=False):
                items.append(form.read(item, note and note_of_part(note, len(items))))
        except Exception as error:
            path_of(error).append(f"[{len(items)}]")
            raise
        if "range" in note and range in self.allowed:
            numbers = range(*note["range"])
            if list(numbers[: len(items) + 1]) == items:  # Unless a migration has changed them.
                return numbers
        kind = _noted_kind(self, note)
        if kind is deque and "maxlen" in note:
            if len(items) > note["maxlen"]:  # A migration has added some.
                raise Misfit(f"it has more items than its bound of {note['maxlen']}")
            return unless_shared(deque(items, note["maxlen"]), note)
        return unless_shared(getattr(kind, "_make", kind)(items), note)


def _in_order(items: Any) -> Any:
    """A set's own order differs between processes, and would look like a change."""
    if not isinstance(items, set | frozenset):
        return items
    return sorted(items, key=None if {*map(type, items)} in ({str}, {int}) else repr)


def _noted_kind(form: "Items | Entries", note: Note) -> Any:
    kind = _KINDS.get(note.get("type"))
    return kind if kind in form.allowed else form.kind


class FixedTuple(Items):
    """A tuple or a named tuple with a form for each position."""

    def __init__(self, name: str, kind: type, find_forms: Callable[[], list[Form]]) -> None:
        self.name = name
        self.kind = kind
        self.allowed = {kind}
        self._find_forms = find_forms  # Called on first use: a class may contain its own kind.

    def forms_for(self, items: Any) -> list[Form]:
        forms = self._find_forms()
        if len(items) != len(forms):
            raise Misfit(f"expected {len(forms)} items for {self.name}, found {len(items)}")
        return forms


class Entries(Form):
    """Keys of one form and values of another, in any mapping that the annotation allows."""

    def __init__(self, annotated: type, key: Form, value: Form, factories: Factories) -> None:
        self.name = f"{annotated.__name__}[{key.name}, {value.name}]"
        self.kind = MAPPINGS[annotated]
        self.allowed = {kind for kind in _MAPPINGS if issubclass(kind, annotated)}
        self._key = key
        self._keeps_text_keys = key is TEXT or isinstance(key, Anything)
        self._value = value
        self._factories = factories

    def forms_for(self, entries: Any) -> dict[str, Form]:
        """The keys that have a form of their own."""
        return {}

    def write(self, value: Any, walk: Walk) -> Any:
        kind = type(value)
        if kind not in self.allowed:
            raise self.misfit(value)
        forms = self.forms_for(value)
        walk.enter(value, 5 * len(value))
        data: Any = {}
        notes = {}
        key_notes: dict[str, Note] = {}
        has_layers = kind is ChainMap and len(value.maps) > 1
        try:
            for key, item in () if has_layers else value.items():
                if type(key) is str and self._keeps_text_keys:
                    walk.spend(len(name := key))
                else:
                    name = self._name_for(key, value, data, key_notes, walk)
                data[name] = forms.get(name, self._value).write(item, walk)
                if walk.note:
                    notes[name] = walk.take_note()
        except Exception as error:
            path_of(error).append(_step(key))
            raise
        if has_layers:
            data = self._layers.write(list(value.maps), walk)
        walk.leave(notes)
        if key_notes:
            walk.note["keys"] = key_notes
        if kind is not self.kind:
            walk.note["type"] = kind.__name__
        if kind is defaultdict:
            walk.note["factory"] = self._factories.describe(value.default_factory, self._value)
        return data

    def read(self, stored: Any, note: Note) -> Any:
        kind = _noted_kind(self, note)
        if kind is ChainMap and type(stored) is list:
            layers = self._layers.read(
                stored, {name: note[name] for name in note.keys() & {"in", "each"}}
            )
            return unless_shared(ChainMap(*layers), note)
        if not isinstance(stored, dict):
            raise self.misfit(stored)
        forms = self.forms_for(stored)
        notes = notes_inside(note)
        key_notes = note.get("keys", NO_NOTE)
        entries = {}
        try:
            for name, item in stored.items():
                key = name if self._key is TEXT else self._key_for(name, key_notes.get(name, {}))
                entries[key] = forms.get(name, self._value).read(item, notes.get(name, NO_NOTE))
        except Exception as error:
            path_of(error).append(_step(name))
            raise
        if kind is defaultdict:
            factory = self._factories.find(note.get("factory", "values"), self._value)
            return unless_shared(defaultdict(factory, entries), note)
        return unless_shared(entries if kind is dict else kind(entries), note)

    @cached_property
    def _layers(self) -> Form:
        return Items(list, Entries(abc.Mapping, self._key, self._value, self._factories))

    def _name_for(self, key: Any, mapping: Any, taken: Any, notes: Note, walk: Walk) -> str:
        """Return the text that stands for a key, since JSON has no other keys, and add its note."""
        try:
            data = self._key.write(key, walk)
        except Misfit as error:
            raise Misfit(f"its key does not fit: {error}", error.remedy) from error
        note = walk.take_note()
        name: str = data if isinstance(data, str) else dumps(data)

        def is_taken() -> bool:
            by_text = self._keeps_text_keys and not isinstance(key, str) and name in mapping
            return by_text or name in taken

        if is_taken() or (name is not data and (note or not same(key, self._key_for(name, {})))):
            note["json"] = True
            name = dumps(data)
            while is_taken():  # As with the keys 1 and "1". Spaces mean nothing to the parser.
                name += " "
        if note:
            notes[name] = note
        return name

    def _key_for(self, name: Any, note: Note) -> Any:
        try:
            return self._key.read(parse(name) if "json" in note else name, note)
        except Exception:  # JSON has made text of a number, a boolean or a tuple.
            return self._key.read(parse(name), note)


def _step(key: object) -> str:
    return f"[{key[:40] if isinstance(key, str) else key!r:.60}]"


class TypedKeys(Entries):
    """A `TypedDict`. Keys that it does not declare are kept, with values of any type."""

    def __init__(
        self, name: str, find: Callable[[], tuple[dict[str, Form], set[str]]], other: "Anything"
    ) -> None:
        super().__init__(dict, TEXT, other, other.factories)
        self.name = name
        self.allowed = {dict}
        self._find = find  # Called on first use: a class may contain its own kind.

    @property
    def keys(self) -> set[str]:
        return set(self._find()[0])

    def forms_for(self, entries: Any) -> dict[str, Form]:
        forms, required = self._find()
        if missing := required - entries.keys():
            raise Misfit(
                f"it lacks the key {min(missing)!r}, which {self.name} requires",
                "Add the key, or mark it as NotRequired.",
            )
        return forms


class Anything(Form):
    """Python's own types, each with a note that names it. Stored data never names another class."""

    name = "Any"

    def __init__(self, factories: Factories) -> None:
        self.factories = factories
        self._items = Items(abc.Iterable, self)
        self._entries = Entries(abc.Mapping, self, self, factories)

    def write(self, value: Any, walk: Walk) -> Any:
        kind = type(value)
        if form := SCALARS.get(kind):
            data = form.write(value, walk)
            if kind not in JSON_SCALARS or (kind is float and not math.isfinite(value)):
                walk.note["type"] = form.name
            return data
        if kind in _SEQUENCES:
            return self._items.write(value, walk)
        if kind in _MAPPINGS:
            return self._entries.write(value, walk)
        if (converted := plain(value)) is not value:
            return self.write(converted, walk)
        raise self.misfit(value)

    def read(self, stored: Any, note: Note) -> Any:
        if not note:
            return stored
        if form := _SCALARS_BY_NAME.get(note.get("type", "")):
            return form.read(stored, note)
        if type(stored) is dict or note.get("type") == "ChainMap":
            return self._entries.read(stored, note)
        return self._items.read(stored, note) if type(stored) is list else stored

    def misfit(self, value: object) -> Misfit:
        cause = f"this {type_name(value)} cannot be stored"
        twin = plain_twin(value)
        if type(value).__module__.startswith(("numpy", "pandas")):  # No annotation would help.
            return Misfit(cause, f"Store {twin or 'a value of Python itself'}, or {KEEP_IT_OUT}.")
        remedy = f"Store {twin}, or name its class in an annotation of the state class."
        return Misfit(f"{cause} without an annotation", remedy if twin else CONVERT_IT)
