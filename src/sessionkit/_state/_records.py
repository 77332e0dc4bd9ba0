"""The form of attrs classes and dataclasses, and what pydantic's models have in common with it."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

import attrs
from cattrs import Converter, override
from cattrs.gen import make_dict_structure_fn_from_attrs, make_dict_unstructure_fn_from_attrs

from . import _shapes
from ._compare import same, share_a_part, strays
from ._form import (
    FATAL,
    NO_NOTE,
    WALK,
    Form,
    Misfit,
    Note,
    Walk,
    describe,
    notes_inside,
    path_of,
    unless_shared,
    within,
)
from ._subclasses import Family

STOCK = Converter(detailed_validation=False)


def copy_of(value: Any, form: Form) -> Any:
    """A copy by way of JSON, which works for all that a state can hold."""
    walk = Walk()
    return form.read_back(within(walk, form.write, value, walk), walk.note)


def keep_unknown(value: Any, stored: dict[str, Any], known: Any, note: Note) -> None:
    """Remember the stored fields that a class lacks. Another version of it may need them."""
    fields = {key: item for key, item in stored.items() if key not in known}
    kept = {
        "in": {key: each for key, each in notes_inside(note).items() if key in fields},
        "unset": [name for name in note.get("unset", ()) if name not in known],
        "private": {key: each for key, each in note.get("private", {}).items() if key not in known},
    }
    WALK.get().unknown[id(value)] = value, fields, kept


def add_unknown(value: Any, data: Any, walk: Walk) -> None:
    """Put back what `keep_unknown` has kept."""
    _, fields, kept = walk.unknown[id(value)]
    for key, item in fields.items():
        data.setdefault(key, item)
    for name, facts in kept.items():
        if facts:
            own = walk.note.get(name, type(facts)())
            walk.note[name] = own + facts if isinstance(facts, list) else facts | own


class WithFields(Family):
    """A class with fields, and its subclasses."""

    def __init__(
        self, cls: Any, find_forms: Callable[[], dict[str, Form]], form_of: Callable[[type], Form]
    ) -> None:
        super().__init__(cls, form_of)
        self.kind = cls
        self._find_forms = find_forms
        self._is_mutable = not _shapes.is_frozen(cls)

    @cached_property
    def forms(self) -> dict[str, Form]:
        """By field. They are found on first use, since a class may contain its own kind."""
        return self._find_forms()

    def _unshare_defaults(self, value: Any, fields: Iterable[tuple[str, Any]]) -> None:
        """A default such as `[]` would show one session's items to the next."""
        for name, field in fields:
            item = getattr(value, name, None)
            if share_a_part(item, _shapes.default_of(field)):
                object.__setattr__(value, name, copy_of(item, self.forms[name]))


class _Noted(NamedTuple):
    """A field's JSON with its note, on the way through cattrs."""

    data: Any
    note: Note


def _hooks(name: str, form: Form) -> Any:
    """A form as the hooks of one field."""

    def write(value: Any) -> Any:
        walk = WALK.get()
        try:
            data = form.write(value, walk)
        except Exception as error:
            path_of(error).append(f".{name}")
            raise
        return _Noted(data, walk.take_note()) if walk.note else data

    def read(stored: Any, _: Any = None) -> Any:
        try:
            return form.read(*stored) if type(stored) is _Noted else form.read(stored, NO_NOTE)
        except Exception as error:
            path_of(error).append(f".{name}")
            raise

    return override(unstruct_hook=write, struct_hook=read)


class Record(WithFields):
    """An object with a key for each field. Reading calls the class, so its validators run."""

    def __init__(self, cls: Any, *arguments: Any) -> None:
        super().__init__(cls, *arguments)
        self._fields = _shapes.declared_fields(cls)
        self.keys = self._fields.keys()
        self._size = sum(len(name) + 4 for name in self.keys)
        self._runs_code = not _shapes.runs_no_code(cls)
        # What a frozen class computes for itself is stored only if it would come out otherwise.
        hidden = [name for name, field in self._fields.items() if not field.init]
        self._assigned = hidden if self._is_mutable else []
        # With `name: str = None`, pydantic takes None as the default, and not as an argument.
        validated = self._fields.values() if _shapes.has_pydantic_schema(cls) else ()
        self._none_by_default = [field.name for field in validated if field.default is None]

    @cached_property
    def _hooks(self) -> dict[str, Any]:
        return {name: _hooks(name, form) for name, form in self.forms.items()}

    @cached_property
    def _cattrs(self) -> tuple[Any, Any]:
        """The functions that cattrs makes for the arguments of the class: to JSON, and from it."""
        arguments = {
            name: attrs.field(
                default=None if _shapes.has_default(field) else attrs.NOTHING,
                alias=getattr(field, "alias", name),
                kw_only=True,
                type=object,
            )
            for name, field in self._fields.items()
            if field.init
        }
        given = _shapes.as_attributes(arguments), self.kind, STOCK
        # The forms of the fields have seen to type variables.
        variables = {each.__name__: object for each in getattr(self.kind, "__parameters__", ())}
        return (
            make_dict_unstructure_fn_from_attrs(*given, variables, **self._hooks),
            make_dict_structure_fn_from_attrs(*given, variables, **self._hooks),
        )

    def write(self, value: Any, walk: Walk) -> Any:
        if type(value) is not self.kind:
            return super().write(value, walk)
        walk.enter(value, self._size, self._is_mutable)
        data = walk.descend(self._cattrs[0], value)
        notes: dict[str, Note] = {}
        self._complete(value, data, self._assigned, notes)
        if self._runs_code and (altered := self._altered(value, data, {"in": notes})):
            self._complete(value, data, altered, notes)
            walk.note["assign"] = altered
            if lost := self._altered(value, data, {"in": notes, "assign": altered}):
                raise Misfit(f"{self.name}.{lost[0]} would read back as another value")
        walk.leave(notes)
        if walk.unknown and id(value) in walk.unknown:
            add_unknown(value, data, walk)
        if not getattr(value, "__dict__", NO_NOTE).keys() <= self.keys and strays(value):
            walk.needs_reload = True
        return data

    def _complete(self, value: Any, data: Any, names: list[str], notes: dict[str, Note]) -> None:
        """Add fields that are no arguments, if they have a value, and take out all notes."""
        for name in names:
            if name not in data and hasattr(value, name):
                data[name] = self._hooks[name].unstruct_hook(getattr(value, name))
        for name, item in data.items():
            if type(item) is _Noted:
                data[name], notes[name] = item

    def _altered(self, record: Any, data: Any, note: Note) -> list[str]:
        """The fields that the class's own code would change. It may also refuse the values."""
        try:
            back = self.read_back(data, note)
        except FATAL:
            raise
        except Exception as error:
            raise Misfit(
                f"this {self.name} would not load again ({describe(error)})",
                "Give it values that its class accepts as arguments.",
            ) from error
        return [
            name
            for name in self.keys
            if not same(getattr(record, name, None), getattr(back, name, None))
        ]

    def read(self, stored: Any, note: Note) -> Any:
        if note.get("class", self.name) != self.name:
            return super().read(stored, note)
        if type(stored) is not dict:
            raise self.misfit(stored)
        given, assigned = stored, self._assigned
        if note or self._none_by_default:
            notes = {key: each for key, each in notes_inside(note).items() if key in stored}
            given = stored | {key: _Noted(stored[key], each) for key, each in notes.items()}
            for name in self._none_by_default:
                if given.get(name, ...) is None:
                    del given[name]
            # A converter would make a copy of what is shared.
            shared = [key for key, each in notes.items() if "shared" in each]
            assigned = [*assigned, *note.get("assign", ()), *(shared if self._runs_code else ())]
        missing = [] if stored.keys() == self.keys else self._missing(stored)
        record = WALK.get().descend(self._cattrs[1], given)
        for name in assigned:
            if name in given and name in self.keys:
                object.__setattr__(record, name, self._hooks[name].struct_hook(given[name]))
        if missing:
            self._unshare_defaults(record, missing)
        if not stored.keys() <= self.keys:
            keep_unknown(record, stored, self.keys, note)
        return unless_shared(record, note) if note else record

    def _missing(self, stored: dict[str, Any]) -> list[tuple[str, Any]]:
        missing = [(name, field) for name, field in self._fields.items() if name not in stored]
        for name, field in missing:
            if field.init and not _shapes.has_default(field):
                error = Misfit("it is missing, and has no default")
                path_of(error).append(f".{name}")
                raise error
        return missing
