"""The forms of what is stored as a JSON array: lists, tuples, sets and deques."""

from collections import abc, deque
from collections.abc import Callable, Iterable
from itertools import count, repeat
from typing import Any

from ._form import Form, Misfit, Note, Walk, notes_inside, path_of

_FEW = 200  # Items that are written before anybody looks at their size.
_KINDS = (list, tuple, set, frozenset, deque)
KINDS: dict[str, type] = {kind.__name__: kind for kind in _KINDS}

# What an abstract annotation reads back as, unless a note says otherwise.
USUAL_KINDS: dict[Any, type] = {
    abc.Sequence: tuple,
    abc.MutableSequence: list,
    abc.Set: frozenset,
    abc.MutableSet: set,
    abc.Collection: list,
    abc.Container: list,
    abc.Iterable: list,
    abc.Reversible: list,
} | {kind: kind for kind in KINDS.values()}


def write_items(items: Any, writers: Iterable[Callable[[Any, Walk], str]], walk: Walk) -> str:
    texts: list[str] = []
    notes = {}
    size = walk.size
    walk.enter(items)
    try:
        for item, write in zip(items, writers):  # noqa: B905 (a keyword makes it much slower)
            text = write(item, walk)
            size += len(text) + 1
            if size > walk.next_stop:
                walk.stop_at(size)
            walk.size = size
            if walk.note:
                notes[str(len(texts))] = walk.take_note()
            texts.append(text)
    except Exception as error:
        path_of(error).append(f"[{len(texts)}]")
        raise
    finally:
        walk.inside.remove(id(items))
    if notes:
        walk.add_note("in", notes)
    return f"[{','.join(texts)}]"


def read_items(stored: Any, read: Callable[[Any, Note], Any], note: Note) -> list[Any]:
    notes = map(notes_inside(note).get, map(str, count())) if note else repeat(None)
    items: list[Any] = []
    try:
        items += map(read, stored, notes)
    except Exception as error:
        path_of(error).append(f"[{len(items)}]")
        raise
    return items


class Items(Form):
    """Any number of items of one form, in any of the `KINDS` that the annotation allows."""

    kind: type

    def __init__(self, annotated: type, item: Form) -> None:
        self.name = f"{annotated.__name__}[{item.name}]"
        self.kind = USUAL_KINDS[annotated]
        self.allowed = {kind for kind in KINDS.values() if issubclass(kind, annotated)}
        self.writers = repeat(item.write)
        self.item = item
        self._allows_range = issubclass(range, annotated)

    def write(self, value: Any, walk: Walk) -> str:
        kind = type(value)
        if kind not in self.allowed and not (kind is range and self._allows_range):
            raise self.misfit(value)
        if len(value) <= _FEW and (texts := self.item.write_usual(value)):
            text = f"[{','.join(texts)}]"
            walk.reserve(len(text))
        else:
            text = write_items(value, self.writers, walk)
        if kind is not self.kind and kind is not range:
            walk.add_note("type", kind.__name__)
        if kind is range:
            walk.add_note("range", [value.start, value.stop, value.step])
        if kind is deque and value.maxlen is not None:
            walk.add_note("maxlen", value.maxlen)
        return text

    def read(self, stored: Any, note: Note) -> Any:
        if type(stored) not in _KINDS:  # A migration may give a set.
            raise self.misfit(stored)
        items = None if note else self.item.read_usual(stored)
        if items is None:
            items = read_items(stored, self.item.read, note)
        if note and "range" in note and self._allows_range:
            numbers = range(*note["range"])
            if list(numbers[: len(items) + 1]) == items:  # Unless a migration has changed them.
                return numbers
        kind = self.kind
        if note and KINDS.get(note.get("type", "")) in self.allowed:
            kind = KINDS[note["type"]]
        if kind is deque and note and "maxlen" in note:
            if len(items) > note["maxlen"]:  # A migration has added some.
                raise Misfit(f"it has more items than its bound of {note['maxlen']}")
            return deque(items, note["maxlen"])
        return items if kind is list else kind(items)


class FixedTuple(Form):
    """A tuple or a named tuple with a form for each position."""

    kind: Any

    def __init__(self, name: str, kind: type, find_forms: Callable[[], list[Form]]) -> None:
        self.name = name
        self.kind = kind
        self.find_forms = find_forms  # Called on first use, since a class may contain its own kind.

    def write(self, value: Any, walk: Walk) -> str:
        if type(value) is not self.kind:
            raise self.misfit(value)
        return write_items(value, [form.write for form in self._forms_for(value)], walk)

    def read(self, stored: Any, note: Note) -> Any:
        if not isinstance(stored, list | tuple):
            raise self.misfit(stored)
        forms = iter(self._forms_for(stored))
        items = read_items(stored, lambda item, note: next(forms).read(item, note), note)
        return tuple(items) if self.kind is tuple else self.kind._make(items)

    def _forms_for(self, items: Any) -> list[Form]:
        forms = self.find_forms()
        if len(items) != len(forms):
            raise Misfit(f"expected {len(forms)} items for {self.name}, found {len(items)}")
        return forms
