"""The forms of what is stored as a JSON array, or as an object with free keys, and of `Any`."""

from abc import abstractmethod
from collections import ChainMap, Counter, OrderedDict, abc, defaultdict, deque
from collections.abc import Callable
from functools import cached_property
from itertools import repeat
from types import MappingProxyType
from typing import Any

from . import _shapes
from ._compare import from_numpy, same
from ._factories import Factories
from ._form import Form, Note, Parts, Walk
from ._json import dumps, parse
from ._plain import ANY, Plain, dict_of, list_of
from ._problems import CONVERT_IT, KEEP_IT_OUT, Misfit, plain_twin, type_name
from ._scalars import JSON_SCALARS, SCALARS, TEXT

_SEQUENCES = (list, tuple, set, frozenset, deque)
_MAPPINGS = (dict, OrderedDict, defaultdict, Counter, ChainMap, MappingProxyType)
_SCALARS_BY_NAME = {form.name: form for form in SCALARS.values()}
_LISTS = (abc.MutableSequence, abc.Collection, abc.Container, abc.Iterable, abc.Reversible)

# What an annotation reads back as, unless a note says otherwise.
SEQUENCES: dict[Any, type] = {abc.Sequence: tuple, abc.Set: frozenset, abc.MutableSet: set}
SEQUENCES |= dict.fromkeys(_LISTS, list) | {kind: kind for kind in _SEQUENCES}
MAPPINGS: dict[Any, type] = {abc.Mapping: dict, abc.MutableMapping: dict}
MAPPINGS |= {kind: kind for kind in _MAPPINGS}


class Container(Form):
    """Any container that an annotation allows. A note names it, unless it is the usual one."""

    allowed: dict[str, Any]
    """The classes, by name."""

    @abstractmethod
    def write_content(self, value: Any, note: Note, walk: Walk) -> Any:
        """`write`, for an allowed container."""

    @abstractmethod
    def read_content(self, kind: Any, stored: Any, note: Note, walk: Walk) -> Any:
        """The reverse of `write_content`."""

    def write(self, value: Any, note: Note, walk: Walk) -> Any:
        kind = type(value)
        if kind not in self.allowed.values():
            raise self.misfit(value)
        if kind not in (self.kind, range):
            note["type"] = kind.__name__
        walk.spend(len(value))
        return self.write_content(value, note, walk)

    def read(self, stored: Any, note: Note, walk: Walk) -> Any:
        kind = self.allowed.get(note.get("type", ""), self.kind)
        return self.read_content(kind, stored, note, walk)


class Items(Container):
    """Any number of items of one form."""

    def __init__(self, annotated: type, item: Form) -> None:
        self.name = f"{annotated.__name__}[{item.name}]"
        self.kind = SEQUENCES[annotated]
        self.allowed = {k.__name__: k for k in (*_SEQUENCES, range) if issubclass(k, annotated)}
        self._item = item

    @cached_property
    def plain(self) -> Plain | None:
        return list_of(self._item.plain) if self.kind is list and self._item.plain else None

    def _parts(self, items: Any) -> Parts:
        return enumerate(repeat(self._item, len(items)))

    def write_content(self, value: Any, note: Note, walk: Walk) -> Any:
        data = list(value)
        if type(value) is range:
            note["range"] = [value.start, value.stop, value.step]
        elif type(value) is deque and value.maxlen is not None:
            note["maxlen"] = value.maxlen
        elif type(value) in (set, frozenset):  # Its order differs between processes.
            data.sort(key=None if {*map(type, data)} in ({str}, {int}) else repr)
        walk.write_parts(value, data, self._parts(data), note, self.step)
        notes = list(note.get("in", {}).values())
        if len(notes) > 1 and notes.count(notes[0]) == len(data):
            note["each"] = note.pop("in")[0]
        return data

    def read_content(self, kind: Any, stored: Any, note: Note, walk: Walk) -> Any:
        if type(stored) not in _SEQUENCES:  # A migration may give a set.
            raise self.misfit(stored)
        items = walk.read_parts(list(stored), self._parts(stored), note, self.step)
        if "range" in note and "range" in self.allowed:
            numbers = range(*note["range"])
            if list(numbers[: len(items) + 1]) == items:  # Unless a migration has changed them.
                return numbers
        if kind is deque and "maxlen" in note:
            if len(items) > note["maxlen"]:  # A migration has added some.
                raise Misfit(f"it has more items than its bound of {note['maxlen']}")
            return deque(items, note["maxlen"])
        return getattr(kind, "_make", kind)(items)


class FixedTuple(Items):
    """A tuple or a named tuple with a form for each position."""

    def __init__(self, name: str, kind: type, find_forms: Callable[[], dict[Any, Form]]) -> None:
        self.name = name
        self.kind = kind
        self.allowed = {name: kind}
        self._find_forms = find_forms  # Called on first use: a class may contain its own kind.

    def _parts(self, items: Any) -> Parts:
        forms = self._find_forms().values()
        if len(items) != len(forms):
            raise Misfit(f"expected {len(forms)} items for {self.name}, found {len(items)}")
        return enumerate(forms)


class Entries(Container):
    """Keys of one form and values of another."""

    def __init__(self, annotated: type, key: Form, value: Form, factories: Factories) -> None:
        self.name = f"{annotated.__name__}[{key.name}, {value.name}]"
        self.kind = MAPPINGS[annotated]
        self.allowed = {kind.__name__: kind for kind in _MAPPINGS if issubclass(kind, annotated)}
        self._key = key
        self._value = value
        self._factories = factories

    @cached_property
    def plain(self) -> Plain | None:
        is_an_object = self.kind is dict and str in self._key.scalars
        return dict_of(self._value.plain) if is_an_object and self._value.plain else None

    def _parts(self, entries: Any) -> Parts:
        return zip(entries, repeat(self._value))

    def _layers(self) -> Form:
        """The form of the maps of a `ChainMap`."""
        return Items(list, Entries(abc.Mapping, self._key, self._value, self._factories))

    def write_content(self, value: Any, note: Note, walk: Walk) -> Any:
        if type(value) is defaultdict:
            note["factory"] = self._factories.describe(value.default_factory, self._value)
        if type(value) is ChainMap and len(value.maps) > 1:
            return self._layers().write(list(value.maps), note, walk)
        data = dict(value)
        walk.write_parts(value, data, self._parts(data), note, self.step)
        if str in self._key.scalars and {*map(type, data)} <= {str}:
            walk.spend(sum(map(len, data)) + 2 * len(data))
            return data
        named: dict[str, Any] = {}
        notes = note.pop("in", {})
        for key in data:
            name = self._name_for(key, data, named, note, walk)
            named[name] = data[key]
            if key in notes:
                note.setdefault("in", {})[name] = notes[key]
        return named

    def _name_for(self, key: Any, keys: Any, taken: Any, note: Note, walk: Walk) -> str:
        """Return the text that stands for a key, since JSON has no other keys, and add its note."""
        inner: Note = {}
        try:
            data = self._key.write(key, inner, walk)
        except Misfit as error:
            cause = f"its key does not fit: {error}"
            raise Misfit(cause, error.remedy, at=self.step.format(key)) from error
        name: str = data if isinstance(data, str) else dumps(data)

        def is_taken() -> bool:
            by_text = self._key.name == "Any" and not isinstance(key, str) and name in keys
            return by_text or name in taken

        if is_taken() or (name is not data and (inner or not same(key, self._key_for(name, {})))):
            inner["json"] = True
            name = dumps(data)
            while is_taken():  # As with the keys 1 and "1". Spaces mean nothing to the parser.
                name += " "
        if inner:
            note.setdefault("keys", {})[name] = inner
        return name

    def read_content(self, kind: Any, stored: Any, note: Note, walk: Walk) -> Any:
        if kind is ChainMap and type(stored) is list:
            return ChainMap(*self._layers().read(stored, note, walk))
        if not isinstance(stored, dict):
            raise self.misfit(stored)
        entries = walk.read_parts(dict(stored), self._parts(stored), note, self.step)
        if "keys" in note or str not in self._key.scalars:
            notes = note.get("keys", {})
            entries = {self._key_for(name, notes.get(name, {})): entries[name] for name in entries}
        if kind is defaultdict:
            return kind(self._factories.find(note.get("factory", "values"), self._value), entries)
        return kind(entries)

    def _key_for(self, name: Any, note: Note) -> Any:
        try:
            return self._key.read(parse(name) if "json" in note else name, note, Walk())
        except Exception:  # JSON has made text of a number, a boolean or a tuple.
            return self._key.read(parse(name), note, Walk())


class TypedKeys(Entries):
    """A `TypedDict`. Keys that it does not declare are kept, with values of any type."""

    def __init__(self, cls: type, find_forms: Callable[[], dict[str, Form]], other: "Anything"):
        super().__init__(dict, TEXT, other, other.factories)
        self.name = cls.__name__
        self.keys = _shapes.fields(cls).keys()
        self.plain = None
        self.allowed = {"dict": dict}
        self._required = set(_shapes.required_names(cls))
        self._find_forms = find_forms  # Called on first use: a class may contain its own kind.

    def _parts(self, entries: Any) -> Parts:
        if missing := self._required - entries.keys():
            cause = f"it lacks the key {min(missing)!r}, which {self.name} requires"
            raise Misfit(cause, "Add the key, or mark it as NotRequired.")
        forms = self._find_forms()
        return [(key, forms.get(key, self._value)) for key in entries]


class Anything(Form):
    """Python's own types, each with a note that names it. Stored data never names another class."""

    name = "Any"
    scalars = frozenset(JSON_SCALARS)

    def __init__(self, factories: Factories, form_of: Callable[[type], Form] | None = None) -> None:
        """With `form_of` it writes other classes too, for a field whose converter restores them."""
        self.plain = ANY
        self.factories = factories
        self._form_of = form_of
        self._items = Items(abc.Iterable, self)
        self._entries = Entries(abc.Mapping, self, self, factories)

    def write(self, value: Any, note: Note, walk: Walk) -> Any:
        if type(value) in _SEQUENCES:
            return self._items.write(value, note, walk)
        if type(value) in _MAPPINGS:
            return self._entries.write(value, note, walk)
        if form := SCALARS.get(type(value := from_numpy(value))):
            data = form.write(value, note, walk)
            if data is not value:
                note["type"] = form.name
            return data
        if self._form_of:
            return self._form_of(type(value)).write(value, note, walk)
        cause = f"this {type_name(value)} cannot be stored"
        twin = plain_twin(value)
        if type(value).__module__.startswith(("numpy", "pandas")):  # No annotation would help.
            raise Misfit(cause, f"Store {twin or 'a value of Python itself'}, or {KEEP_IT_OUT}.")
        remedy = f"Store {twin}, or name its class in an annotation of the state class."
        raise Misfit(f"{cause} without an annotation", remedy if twin else CONVERT_IT)

    def read(self, stored: Any, note: Note, walk: Walk) -> Any:
        if not note:
            return stored
        if form := _SCALARS_BY_NAME.get(note.get("type", "")):
            return form.read(stored, note, walk)
        if type(stored) is dict or note.get("type") == "ChainMap":
            return self._entries.read(stored, note, walk)
        return self._items.read(stored, note, walk) if type(stored) is list else stored
