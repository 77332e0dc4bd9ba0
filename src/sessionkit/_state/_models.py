"""The form of pydantic models. pydantic is imported only if the state has something of its own.

A model is stored as it dumps itself, except for the fields that it would lose or alter: bytes that
are no text, a secret, a time zone, a subclass. The forms of their annotations store these, and a
note marks them as "own". Large fields go the same way, since pydantic lets no other thread run.
"""

import json
import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from enum import Enum
from functools import cached_property
from typing import Any

from ._compare import are_equal, same, weight
from ._form import (
    CONVERT_IT,
    FATAL,
    Form,
    Misfit,
    Note,
    TooLarge,
    Walk,
    describe,
    notes_inside,
    path_of,
    type_name,
    without_own,
)
from ._json import LARGE, dumps, parse, quote
from ._shapes import field_hints
from ._subclasses import Subclasses

log = logging.getLogger("sessionkit")

_DUMP: dict[str, Any] = {"mode": "json", "by_alias": True, "round_trip": True, "warnings": False}


def dump(model: Any, **options: Any) -> Any:
    return model.model_dump(**_DUMP, **options)


def validate(stored: Any, cls: Any) -> Any:
    return cls.model_validate_json(json.dumps(stored))


def _values(model: Any) -> dict[str, Any]:
    declared = {name: getattr(model, name, None) for name in field_hints(type(model))}
    return declared | (model.model_extra or {})


def _steps_in(value: Any, location: tuple[Any, ...]) -> list[str]:
    """The part of a validation error's location that leads into a value. It also names types."""
    steps = []
    for step in location[1:]:
        if isinstance(value, dict | list | tuple):
            with suppress(LookupError, TypeError):
                value = value[step]
                steps.append(f"[{step!r}]")
    return steps


class Model(Form):
    kind: Any

    def __init__(self, cls: Any, form_of: Callable[[str], Form], subclasses: Subclasses) -> None:
        self.name = cls.__name__
        self.kind = cls
        self.form_of = form_of
        self.is_root = any(base.__name__ == "RootModel" for base in cls.__mro__)
        self._subclasses = subclasses
        self._converted: set[str] = set()
        self._generic = cls.__pydantic_generic_metadata__["origin"]  # Page(...) fits Page[int].

    @cached_property
    def keys_by_name(self) -> dict[str, str]:
        fields = self.kind.model_fields
        return {name: fields[name].serialization_alias or name for name in field_hints(self.kind)}

    @cached_property
    def _none_by_default(self) -> set[str]:
        return {name for name, field in self.kind.model_fields.items() if field.default is None}

    @cached_property
    def with_serializers(self) -> set[str]:
        """The fields whose JSON the author has chosen. Their size is no reason to bypass that."""
        decorators = self.kind.__pydantic_decorators__
        names = {
            name for each in decorators.field_serializers.values() for name in each.info.fields
        }
        if decorators.model_serializers or "*" in names:
            return set(self.kind.model_fields)
        fields = self.kind.model_fields.items()
        return names | {name for name, field in fields if "Serializer(" in repr(field)}

    def keys(self) -> set[str]:
        return set(self.keys_by_name.values())

    def warn_of_conversion(self, name: str, cause: Misfit) -> None:
        """Say once that a field loses something. It is not refused, since version 1.0 stored it."""
        field = name if name in self.keys_by_name else "<extra>"  # An extra's name is data.
        if field not in self._converted:
            self._converted.add(field)
            log.warning(
                "%s.%s is stored as pydantic converts it, and comes back equal but may not behave "
                "the same: %s. %s",
                self.name,
                field,
                cause,
                cause.remedy,
            )

    def write(self, value: Any, walk: Walk) -> str:
        if type(value) is not self.kind and type(value) is not self._generic:
            return self._subclasses.write(value, walk)
        walk.enter(value)
        try:
            return _Saving(self, value, walk).text()
        finally:
            walk.inside.remove(id(value))

    def read(self, stored: Any, note: Note) -> Any:
        if not note:
            return validate(stored, self.kind)
        if self._subclasses.is_named_in(note):
            return self._subclasses.read(stored, note)
        if self.is_root and "root" in note:
            return self.build({}, {"root": self.read_own("root", stored, note["root"])})
        if self.is_root or type(stored) is not dict:
            return validate(stored, self.kind)
        names = {key: name for name, key in self.keys_by_name.items()}
        rest = dict(stored)
        own = {}
        for key, field_note in notes_inside(note).items():
            is_kept = key in names or self.kind.model_config.get("extra") == "allow"
            if field_note and "own" in field_note and key in rest and is_kept:
                name = names.get(key, key)
                own[name] = self.read_own(name, rest.pop(key), field_note)
        return self.build(rest, own)

    def read_own(self, name: str, stored: Any, note: Any) -> Any:
        try:
            return self.form_of(name).read(stored, without_own(note))
        except Exception as error:
            path_of(error).append(f".{name}")
            raise

    def build(self, dumped: Any, own: dict[str, Any]) -> Any:
        """Validate a model, and then put back the very values that pydantic has made copies of."""
        if not own:
            return validate(dumped, self.kind)
        if self.is_root:
            given = own["root"]
        else:  # With `name: str = None`, pydantic takes None as the default, and not as input.
            unset = {name for name in own.keys() & self._none_by_default if own[name] is None}
            given = dumped | {name: value for name, value in own.items() if name not in unset}
        model = self.kind.model_validate(given, strict=False, by_name=True)
        for name, value in own.items():
            holder = vars(model) if name in self.keys_by_name else model.model_extra
            holder[name] = value
        return model


class _Saving:
    """Finds out which fields of one model must be stored by their own forms, and writes it."""

    def __init__(self, form: Model, model: Any, walk: Walk) -> None:
        self._form = form
        self._model = model
        self._walk = walk
        self._values = _values(model)
        self._large = list(filter(self._is_large, self._values))
        self._written: dict[str, tuple[str, Note]] = {}
        self._refused: dict[str, Misfit] = {}

    def text(self) -> str:
        if self._large and self._walk.is_brief:
            raise TooLarge
        if self._large:
            with suppress(Misfit):  # A validator may insist on getting JSON, and no objects.
                return self._settle([name for name in self._large if self._write_own(name)])
        return self._settle([])

    def _is_large(self, name: str) -> bool:
        limit = self._walk.limit if name in self._form.with_serializers else LARGE
        return weight(self._values[name], limit) > limit

    def _as_loaded(self, name: str) -> Any:
        """What validation will be given for an own field. A large one is not worth reading back."""
        if name in self._large:
            return self._values[name]
        text, note = self._written[name]
        return self._form.read_own(name, parse(text), note)

    def _settle(self, own: list[str]) -> str:
        """Add to the `own` fields until the model reads back as it is."""
        while True:
            try:
                dumped = self._dump_without(own)
                dumped_text = dumps(dumped)
                back = self._form.build(dumped, {name: self._as_loaded(name) for name in own})
            except FATAL:
                raise
            except Exception as error:
                own += self._remedy_for(error, own)
                continue
            altered = self._altered(_values(back), own)
            if not altered:
                return self._join(dumped_text, own)
            own += altered

    def _dump_without(self, own: Collection[str]) -> Any:
        if not own:
            return dump(self._model)
        if len(own) == len(self._values):
            return {}
        dumped = dump(self._model, exclude=set(own))
        # A serializer of the whole model takes no notice of `exclude`.
        keys = {self._form.keys_by_name.get(name, name) for name in own}
        return {key: value for key, value in dumped.items() if key not in keys}

    def _altered(self, back: dict[str, Any], own: list[str]) -> list[str]:
        altered = []
        for name, value in self._values.items():
            if name in own or (name in back and same(value, back[name])):
                continue
            if self._write_own(name):
                altered.append(name)
            elif are_equal(value.value if isinstance(value, Enum) else value, back.get(name)):
                self._form.warn_of_conversion(name, self._refused[name])
            else:
                raise self._refused[name]
        return altered

    def _remedy_for(self, error: Exception, own: list[str]) -> list[str]:
        """Return more fields to store by their own forms, or raise if that cannot help."""
        problems = error.errors() if hasattr(error, "errors") else []
        suspects = [self._field_at(each["loc"]) for each in problems] or self._failing_to_dump(own)
        untried = [name for name in self._values if name not in own]
        blamed = [name for name in untried if name in suspects]
        for name in blamed:
            if not self._write_own(name):
                raise self._refused[name] from error
        if blamed:
            return blamed
        if not any(suspects) and (others := [name for name in untried if self._write_own(name)]):
            return others
        raise self._refusal(error, problems) from error

    def _refusal(self, error: Exception, problems: list[dict[str, Any]]) -> Misfit:
        # In a union, the members that were not meant complain of their tags and missing keys.
        problems = sorted(problems, key=lambda each: each["type"] in ("literal_error", "missing"))
        cause = problems[0]["msg"] if problems else describe(error)
        refusal = Misfit(
            f"{self._form.name} would not load again ({cause})",
            "Give it a value that the model accepts.",
        )
        if problems and (name := self._field_at(problems[0]["loc"])):
            steps = _steps_in(self._values.get(name), problems[0]["loc"])
            path_of(refusal).extend([*reversed(steps), f".{name}"])
        return refusal

    def _field_at(self, location: tuple[Any, ...]) -> str | None:
        """The field at which a validation error's location begins."""
        if self._form.is_root:
            return "root"
        for name, field in self._form.kind.model_fields.items():
            if location and location[0] in (
                name,
                field.validation_alias,
                field.serialization_alias,
            ):
                return str(name)
        return location[0] if location and location[0] in self._values else None

    def _failing_to_dump(self, own: list[str]) -> list[str | None]:
        failing: list[str | None] = []
        for name in self._values.keys() - own:
            try:
                dumps(dump(self._model, include=None if self._form.is_root else {name}))
            except Exception:
                failing.append(name)
        return failing

    def _write_own(self, name: str) -> bool:
        """Write a field by the form of its annotation, once. Returns whether it fits."""
        if name not in self._written and name not in self._refused:
            size = self._walk.size
            try:
                text = self._form.form_of(name).write(self._values[name], self._walk)
                self._walk.mark_own()
                self._written[name] = text, self._walk.take_note()
            except Exception as error:
                path_of(error).append(f".{name}")
                if not isinstance(error, Misfit):
                    raise
                self._refused[name] = error
                self._walk.rewind(size)
        return name in self._written

    def _join(self, dumped: str, own: list[str]) -> str:
        if not own:
            return dumped
        if self._form.is_root:
            text, note = self._written["root"]
            self._walk.add_note("root", note)
            return text
        texts = [] if dumped == "{}" else [dumped[1:-1]]
        notes = {}
        for name in own:
            key = self._form.keys_by_name.get(name, name)
            text, notes[key] = self._written[name]
            texts.append(f"{quote(key)}:{text}")
        self._walk.add_note("in", notes)
        return f"{{{','.join(texts)}}}"


class Adapted(Form):
    """A type that only pydantic knows, such as `HttpUrl` or `AwareDatetime`.

    A value that pydantic accepts, and whose JSON would lose something, is left to `fallback`.
    """

    def __init__(self, name: str, hint: Any, fallback: Form) -> None:
        self.name = name
        self._hint = hint
        self._fallback = fallback

    @cached_property
    def _adapter(self) -> Any:
        from pydantic import TypeAdapter

        return TypeAdapter(self._hint)

    def write(self, value: Any, walk: Walk) -> str:
        try:
            text = dumps(self._adapter.dump_python(value, **_DUMP))
            back = self.read(parse(text), None)
            if same(value, back):
                return text
            if type(back) is type(value) and self._adapter.validate_python(value) == value:
                text = self._fallback.write(value, walk)
                walk.mark_own()
                return text
        except FATAL:
            raise
        except Exception as error:
            raise self.misfit(value) from error
        raise self.misfit(value)

    def read(self, stored: Any, note: Note) -> Any:
        if note and "own" in note:
            return self._fallback.read(stored, without_own(note))
        return self._adapter.validate_json(json.dumps(stored))

    def misfit(self, value: object) -> Misfit:
        cause = f"pydantic cannot store this {type_name(value)} and read it back as {self.name}"
        return Misfit(cause, CONVERT_IT)
