"""The forms of what is stored as a JSON object with free keys: dicts of every kind."""

from collections import ChainMap, Counter, OrderedDict, abc, defaultdict
from collections.abc import Callable
from functools import cached_property
from itertools import repeat
from types import MappingProxyType
from typing import Any

from ._compare import same
from ._factories import Factories
from ._form import Form, Misfit, Note, Walk, notes_inside, path_of
from ._json import parse, quote
from ._scalars import TEXT
from ._sequences import read_items, write_items

KINDS: dict[str, type] = {
    kind.__name__: kind
    for kind in (dict, OrderedDict, defaultdict, Counter, ChainMap, MappingProxyType)
}

# What an abstract annotation reads back as, unless a note says otherwise.
USUAL_KINDS: dict[Any, type] = {
    abc.Mapping: dict,
    abc.MutableMapping: dict,
} | {kind: kind for kind in KINDS.values()}


def _step(key: object) -> str:
    return f"[{key[:40] if isinstance(key, str) else key!r:.60}]"


class Entries(Form):
    """What mappings and typed dicts share: the walk over keys and values."""

    key: Form = TEXT
    keeps_text_keys = True
    value: Form
    values_by_key: dict[str, Form] | None = None  # Where some keys have a form of their own.

    def write_entries(self, mapping: Any, walk: Walk) -> str:
        texts = []
        notes = {}
        key_notes: dict[str, Note] = {}
        names: set[str] = set()
        by_key = self.values_by_key
        form = self.value
        size = walk.size
        key = None
        walk.enter(mapping)
        try:
            for key, item in mapping.items():
                if type(key) is str and self.keeps_text_keys:
                    name = key
                    if len(name) > 1000:
                        walk.reserve(len(name))
                else:
                    name = self._name_for(key, mapping, names, key_notes, walk)
                if by_key:
                    form = by_key.get(name, self.value)
                text = f"{quote(name)}:{form.write(item, walk)}"
                size += len(text) + 1
                if size > walk.next_stop:
                    walk.stop_at(size)
                walk.size = size
                if walk.note:
                    notes[name] = walk.take_note()
                texts.append(text)
        except Exception as error:
            path_of(error).append(_step(key))
            raise
        finally:
            walk.inside.remove(id(mapping))
        if notes:
            walk.add_note("in", notes)
        if key_notes:
            walk.add_note("keys", key_notes)
        return f"{{{','.join(texts)}}}"

    def read_entries(self, stored: Any, note: Note) -> dict[Any, Any]:
        if not isinstance(stored, dict):
            raise self.misfit(stored)
        entries = {}
        notes = notes_inside(note)
        key_notes = note.get("keys", {}) if note else {}
        by_key = self.values_by_key or {}
        try:
            for name, item in stored.items():
                key = name if self.key is TEXT else self._key_for(name, key_notes.get(name))
                entries[key] = by_key.get(name, self.value).read(item, notes.get(name))
        except Exception as error:
            path_of(error).append(_step(name))
            raise
        return entries

    def _name_for(
        self, key: Any, mapping: Any, taken: set[str], notes: dict[str, Note], walk: Walk
    ) -> str:
        """Return the text that stands for a key, since JSON has no other keys, and add its note."""
        try:
            text = self.key.write(key, walk)
        except Misfit as error:
            raise Misfit(f"its key does not fit: {error}", error.remedy) from error
        note = walk.take_note()
        name: str = parse(text) if text.startswith('"') else text

        def is_taken() -> bool:
            by_text = self.keeps_text_keys and not isinstance(key, str) and name in mapping
            return by_text or name in taken

        if is_taken() or (name is text and (note or not same(key, self._key_for(name, None)))):
            note = {**(note or {}), "json": True}
            name = text
            while is_taken():  # As with the keys 1 and "1". Spaces mean nothing to the parser.
                name += " "
        if note:
            notes[name] = note
        taken.add(name)
        return name

    def _key_for(self, name: Any, note: Note) -> Any:
        if note and "json" in note:
            return self.key.read(parse(name), note)
        try:
            return self.key.read(name, note)
        except Exception:  # JSON has made text of a number, a boolean or a tuple.
            return self.key.read(parse(name), note)


class Mapping(Entries):
    """Keys of one form and values of another, in any of the `KINDS` that the annotation allows."""

    kind: type

    def __init__(
        self, annotated: type, key: Form, value: Form, factories: Factories, is_open: bool = False
    ) -> None:
        """`is_open` says that the keys are not annotated, and text keys thus need no form."""
        self.name = f"{annotated.__name__}[{key.name}, {value.name}]"
        self.kind = USUAL_KINDS[annotated]
        self.allowed = {kind for kind in KINDS.values() if issubclass(kind, annotated)}
        self.key = key
        self.keeps_text_keys = key is TEXT or is_open
        self.value = value
        self.factories = factories

    def write(self, value: Any, walk: Walk) -> str:
        kind = type(value)
        if kind not in self.allowed:
            raise self.misfit(value)
        if kind is ChainMap and len(value.maps) > 1:
            text = write_items(value.maps, repeat(self._layer.write), walk)
        else:
            text = self.write_entries(value, walk)
        if kind is not self.kind:
            walk.add_note("type", kind.__name__)
        if kind is defaultdict:
            walk.add_note("factory", self.factories.describe(value.default_factory, self.value))
        return text

    def read(self, stored: Any, note: Note) -> Any:
        kind = self.kind
        if note and KINDS.get(note.get("type", "")) in self.allowed:
            kind = KINDS[note["type"]]
        if kind is ChainMap and type(stored) is list:
            return ChainMap(*read_items(stored, self._layer.read, note))
        entries = self.read_entries(stored, note)
        if kind is not defaultdict:
            return entries if kind is dict else kind(entries)
        if note and "factory" in note:
            return defaultdict(self.factories.find(note["factory"], self.value), entries)
        return defaultdict(self.value.kind, entries)

    @cached_property
    def _layer(self) -> Form:
        return Mapping(abc.Mapping, self.key, self.value, self.factories, self.keeps_text_keys)


class TypedKeys(Entries):
    """A `TypedDict`. Keys that it does not declare are kept, with values of the form `other`."""

    kind = dict

    def __init__(
        self, name: str, find_keys: Callable[[], tuple[dict[str, Form], set[str]]], other: Form
    ) -> None:
        self.name = name
        self.find_keys = find_keys  # Called on first use, since a class may contain its own kind.
        self.value = other

    def keys(self) -> set[str]:
        return set(self.find_keys()[0])

    def write(self, value: Any, walk: Walk) -> str:
        self._check(value)
        return self.write_entries(value, walk)

    def read(self, stored: Any, note: Note) -> Any:
        self._check(stored)
        return self.read_entries(stored, note)

    def _check(self, entries: Any) -> None:
        self.values_by_key, required = self.find_keys()
        if type(entries) is not dict:
            raise self.misfit(entries)
        if missing := required - entries.keys():
            raise Misfit(
                f"it lacks the key {min(missing)!r}, which {self.name} requires",
                "Add the key, or mark it as NotRequired.",
            )
