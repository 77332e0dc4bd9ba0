"""The form of attrs classes and dataclasses."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from ._compare import same
from ._form import FATAL, Form, Misfit, Note, Walk, describe, notes_inside, path_of
from ._json import parse, quote
from ._shapes import (
    has_default,
    has_pydantic_schema,
    init_name,
    is_frozen,
    record_fields,
    runs_no_code,
)
from ._subclasses import Subclasses


class Field(NamedTuple):
    name: str
    label: str  # What precedes its value in the JSON.
    form: Form
    argument: str | None  # Its name in `__init__`, if that takes it.
    is_required: bool


class Record(Form):
    """An object with a key for each field. Reading calls the class, so its validators run."""

    kind: type

    def __init__(
        self, cls: type, find_forms: Callable[[], dict[str, Form]], subclasses: Subclasses
    ) -> None:
        self.name = cls.__name__
        self.kind = cls
        self._find_forms = find_forms  # Called on first use: a class may contain its own kind.
        self._subclasses = subclasses
        self._runs_code = not runs_no_code(cls)
        # With `name: str = None`, pydantic takes None as the default, and not as an argument.
        validated = record_fields(cls) if has_pydantic_schema(cls) else ()
        self._none_by_default = [field.name for field in validated if field.default is None]

    @cached_property
    def fields(self) -> list[Field]:
        forms = self._find_forms()
        return [
            Field(
                field.name,
                f"{quote(field.name)}:",
                forms[field.name],
                init_name(field),
                is_required=field.init and not has_default(field),
            )
            for field in record_fields(self.kind)
        ]

    @cached_property
    def _stored_fields(self) -> list[Field]:
        """What a frozen class computes for itself is stored only if it would come out otherwise."""
        return [field for field in self.fields if field.argument or not is_frozen(self.kind)]

    def keys(self) -> set[str]:
        return {field.name for field in self.fields}

    def write(self, value: Any, walk: Walk, fields: list[Field] | None = None) -> str:
        if type(value) is not self.kind:
            return self._subclasses.write(value, walk)
        chosen = fields or self._stored_fields
        texts = []
        notes = {}
        size = walk.size
        walk.enter(value)
        try:
            for name, label, form, argument, _ in chosen:
                if not (argument or hasattr(value, name)):  # It has not been given a value yet.
                    continue
                texts.append(label + form.write(getattr(value, name), walk))
                if walk.note:
                    notes[name] = walk.take_note()
        except Exception as error:
            path_of(error).append(f".{name}")
            raise
        finally:
            walk.inside.remove(id(value))
        if notes:
            walk.add_note("in", notes)
        text = f"{{{','.join(texts)}}}"
        if self._runs_code and not fields and (altered := self._altered(value, text, walk.note)):
            walk.rewind(size)
            wanted = [each for each in self.fields if each in self._stored_fields + altered]
            text = self.write(value, walk, wanted)
            walk.add_note("assign", [field.name for field in altered])
        return text

    def read(self, stored: Any, note: Note) -> Any:
        if note and self._subclasses.is_named_in(note):
            return self._subclasses.read(stored, note)
        if type(stored) is not dict:
            raise self.misfit(stored)
        fields = self.fields
        notes = notes_inside(note)
        to_assign = note.get("assign", ()) if note else ()
        arguments = {}
        assignments = {}
        try:
            for name, _, form, argument, is_required in fields:
                if name not in stored:
                    if is_required:
                        raise Misfit("it is missing, and has no default")
                    continue
                if argument:
                    arguments[argument] = form.read(stored[name], notes.get(name))
                if name in to_assign or not (argument or is_frozen(self.kind)):
                    assignments[name] = form.read(stored[name], notes.get(name))
        except Exception as error:
            path_of(error).append(f".{name}")
            raise
        for argument in self._none_by_default:
            if argument in arguments and arguments[argument] is None:
                del arguments[argument]
        record = self.kind(**arguments)
        for name, item in assignments.items():
            object.__setattr__(record, name, item)
        return record

    def _altered(self, record: Any, text: str, note: Note) -> list[Field]:
        """The fields that the class's own code would change. It may also refuse the values."""
        try:
            back = self.read(parse(text), note)
        except FATAL:
            raise
        except Exception as error:
            raise Misfit(
                f"this {self.name} would not load again ({describe(error)})",
                "Give it values that its class accepts as arguments.",
            ) from error
        return [
            field
            for field in self.fields
            if not same(getattr(record, field.name, None), getattr(back, field.name, None))
        ]
