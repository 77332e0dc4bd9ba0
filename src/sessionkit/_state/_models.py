"""The form of pydantic models. pydantic is imported only if the state has something of its own.

A model is stored as it dumps itself, except for its *own* fields, which the forms of their
annotations store. Those are the fields that a dump would lose something of (a secret, a time zone,
what is noted of a nested class), and large ones, since pydantic lets no other thread run.
"""

import logging
import math
from collections import abc
from contextlib import suppress
from datetime import date, datetime
from enum import Enum
from functools import cached_property
from typing import Any, get_args, get_origin

from . import _shapes
from ._compare import are_equal, same, strays
from ._form import (
    FATAL,
    LARGE,
    NO_NOTE,
    WALK,
    Form,
    Misfit,
    Note,
    Walk,
    at_field,
    describe,
    facts_in,
    mark_own,
    notes_inside,
    path_of,
    unless_shared,
    without_own,
)
from ._json import as_stored, to_bytes
from ._plain import PlainModels
from ._records import WithFields, add_unknown, keep_unknown
from ._scalars import SCALARS

log = logging.getLogger("sessionkit")

DUMP: dict[str, Any] = {"mode": "json", "by_alias": True, "round_trip": True, "warnings": False}
_PORTABLE = [SCALARS[kind] for kind in (str, int, float, bool, date, datetime)]
_LOWEST_VERSION = (2, 11)  # The first that validates by the names of fields, on request.

Written = dict[str, tuple[Any, Note]]
"""The JSON and the note of fields, by name."""


def check_version() -> None:
    from pydantic import VERSION

    if tuple(map(int, VERSION.split(".")[:2])) < _LOWEST_VERSION:
        raise Misfit(
            f"models in the state need pydantic 2.11 or later, and this is {VERSION}",
            "Upgrade pydantic.",
        )


def _is_portable(value: Any, kind: Any) -> bool:
    """Whether pydantic's JSON of a value is ours, and loses nothing."""
    if kind is datetime:
        return type(value) is kind and not (value.tzinfo or value.fold)
    return type(value) is kind and not (isinstance(value, float) and not math.isfinite(value))


def _is_beyond_a_dump(hint: Any) -> bool:
    """Whether an annotation may hold a class, or a set, which pydantic dumps in no fixed order."""
    origin = get_origin(hint) or hint
    if isinstance(origin, type) and (_shapes.has_fields(origin) or issubclass(origin, abc.Set)):
        return True
    return hasattr(hint, "__value__") or any(map(_is_beyond_a_dump, get_args(hint)))


def _unwrap_iterators(value: Any) -> Any:
    """pydantic wraps what is annotated as `Iterable`, and saving would use the wrapper up."""
    if type(value).__name__ == "ValidatorIterator":
        value = list(value)
    if type(value) in (list, dict):
        for key in range(len(value)) if type(value) is list else value:
            value[key] = _unwrap_iterators(value[key])
    return value


class Model(WithFields):
    """`forms` has those of the private attributes too, and under "" that of extras."""

    def __init__(self, cls: Any, *arguments: Any) -> None:
        check_version()
        super().__init__(cls, *arguments)
        self._is_root = cls.__pydantic_root_model__
        self._generic = cls.__pydantic_generic_metadata__["origin"]  # Page(...) fits Page[int].
        self._converted: set[str] = set()
        if not cls.__pydantic_complete__:
            cls.model_rebuild(raise_errors=False)
        fields = self._fields = _shapes.declared_fields(cls)
        self._key_of = {name: field.serialization_alias or name for name, field in fields.items()}
        self._name_of = {key: name for name, key in self._key_of.items()}
        self.keys = self._name_of.keys()
        self._size = sum(len(key) + 4 for key in self.keys)
        self._has_validators = _shapes.has_validators(cls)
        self._is_simple = _shapes.is_simple(cls)
        self._extra = cls.model_config.get("extra")
        self._known = {*self.keys, *cls.model_fields, *cls.__private_attributes__}

    @cached_property
    def _serialized(self) -> set[str]:
        """The fields whose JSON the author has chosen. They are own only as a last resort."""
        decorators = self.kind.__pydantic_decorators__
        serializers = decorators.field_serializers.values()
        names = {name for each in serializers for name in each.info.fields}
        if decorators.model_serializers or "*" in names:
            return set(self._fields)
        return names | {name for name, each in self._fields.items() if "Serializer(" in repr(each)}

    @cached_property
    def _nested(self) -> set[str]:
        names = {name for name, each in self._fields.items() if _is_beyond_a_dump(each.annotation)}
        return names - self._serialized

    def write(self, value: Any, walk: Walk) -> Any:
        if type(value) is not self.kind and type(value) is not self._generic:
            return super().write(value, walk)
        walk.enter(value, self._size, self._is_mutable)
        written = self._needs_no_check and self._write_simply(value, walk)
        data, notes = written or walk.descend(self._write_checked, value, walk)
        private = value.__pydantic_private__ or len(vars(value)) > len(self._fields)
        if private and (stored := self._write_private(value, walk)):
            walk.note["private"] = stored
        if self._is_root and notes:
            walk.note["root"] = notes.pop("root")
        walk.leave(notes)
        given = value.__pydantic_fields_set__
        if not given >= self._fields.keys():
            walk.note["unset"] = [name for name in self._fields if name not in given]
        if walk.unknown and id(value) in walk.unknown:
            add_unknown(value, data, walk)
        return data

    def _write_simply(self, model: Any, walk: Walk) -> tuple[Any, Note] | None:
        """The JSON of a model that needs no check, since it is sure to load as it is."""
        values = vars(model)
        if not all(_is_portable(values.get(name), kind) for name, kind in self._kinds.items()):
            return None
        data, notes = {}, {}
        for name in self._fields:
            data[name] = at_field(name, self.forms[name].write, values.get(name), walk)
            if name not in self._kinds:
                notes[name] = mark_own(walk.take_note())
        return data, notes

    @cached_property
    def _kinds(self) -> dict[str, Any]:
        """The annotations of the fields that are not lists of simple models."""
        fields = self._fields.items()
        return {
            name: each.annotation
            for name, each in fields
            if type(self.forms[name]) is not PlainModels
        }

    @cached_property
    def _needs_no_check(self) -> bool:
        return self._is_simple and all(self.forms[name] in _PORTABLE for name in self._kinds)

    def _write_checked(self, model: Any, walk: Walk) -> tuple[Any, Note]:
        values = {name: getattr(model, name, None) for name in self._fields}
        values |= model.__pydantic_extra__ or {}
        written: Written = {}
        refused: dict[str, Misfit] = {}
        own: Written = {}
        for name in values:
            room = walk.room
            try:
                written[name] = data, note = at_field(
                    name, self._write_field, model, values, name, walk
                )
            except FATAL:
                raise
            except Misfit as error:
                refused[name] = error
                continue
            is_worth_it = note or (data and name in self._nested) or room - walk.room > LARGE
            if is_worth_it and name not in self._serialized:
                own[name] = data, note
        data = self._settle(model, values, own, written, refused)
        notes = {}
        for name, (item, note) in written.items():
            key = self._key_of.get(name, name)
            if name in own:
                notes[key] = mark_own(note)
                data = item if self._is_root else data | {key: item}
            elif any(facts_in(note, "secret")):  # A serializer of the author's may show it.
                notes[key] = {"secret": True}
        return data, notes

    def _form(self, name: str) -> Form:
        return self.forms[name if name in self._fields else ""]

    def _write_field(self, model: Any, values: Any, name: str, walk: Walk) -> tuple[Any, Note]:
        try:
            return walk.attempt(self._form(name), values[name]), walk.take_note()
        except Misfit as error:
            if "ValidatorIterator" not in str(error):
                raise
        values[name] = vars(model)[name] = _unwrap_iterators(values[name])
        return walk.attempt(self._form(name), values[name]), walk.take_note()

    def _write_private(self, model: Any, walk: Walk) -> dict[str, Any]:
        """What cannot be stored, such as a lock, has to come back by itself."""
        private = {}
        for name, item in strays(model).items():
            try:
                private[name] = [walk.attempt(self.forms[name], item), walk.take_note()]
            except (Misfit, KeyError):
                walk.needs_reload = True
        return private

    def _settle(
        self, model: Any, values: Any, own: Written, written: Written, refused: dict[str, Misfit]
    ) -> Any:
        """Add to the `own` fields until the model reads back as it is, and return the others."""
        while True:
            try:
                dumped = self._dump_without(model, own)
                given = {name: values[name] for name in own}
                if self._has_validators:  # They must not get at the values of the live state.
                    given = {name: self._form(name).read_back(*own[name]) for name in own}
                # A validator may know a key that the model does not, such as a former name.
                unknown = WALK.get().unknown.get(id(model), (None, None))[1]
                back = self._build(unknown | dumped if unknown else dumped, given, own)
            except FATAL:
                raise
            except Exception as error:
                blamed = self._blamed(error)
                suspects = [blamed] if blamed else written.keys() - self._serialized
                more = [name for name in written if name in suspects and name not in own]
                if not more:
                    cause = refused.get(blamed) if blamed else next(iter(refused.values()), None)
                    raise cause or self._refusal(error, blamed) from error
                own |= {name: written[name] for name in more}
                continue
            loaded = vars(back) | (back.__pydantic_extra__ or {})
            altered = [name for name, item in values.items() if not same(item, loaded.get(name))]
            for name in altered:
                if name in own:
                    raise self._refusal(Misfit("a validator changes it"), name)
                if name in refused:
                    self._accept_conversion(name, values[name], loaded.get(name), refused[name])
            if not (more := [name for name in altered if name in written]):
                return dumped
            own |= {name: written[name] for name in more}

    def _dump_without(self, model: Any, own: Written) -> Any:
        if not own:
            return as_stored(model.model_dump(**DUMP))
        if self._is_root or len(own) == len(self._fields) + len(model.__pydantic_extra__ or ()):
            return {}
        # A serializer of the whole model takes no notice of `exclude`.
        keys = {self._key_of.get(name, name) for name in own}
        dumped = as_stored(model.model_dump(**DUMP, exclude=set(own)))
        return {key: item for key, item in dumped.items() if key not in keys}

    def _blamed(self, error: Exception) -> str | None:
        """The field at which a validation error begins."""
        location = error.errors()[0]["loc"] if hasattr(error, "errors") else ()
        if self._is_root:
            return "root"
        for name, field in self._fields.items():
            if location and location[0] in (name, field.validation_alias, self._key_of[name]):
                return str(name)
        return None

    def _refusal(self, error: Exception, name: str | None) -> Misfit:
        # In a union, the members that were not meant complain of their tags and missing keys.
        problems = error.errors() if hasattr(error, "errors") else []
        problems.sort(key=lambda each: each["type"] in ("literal_error", "missing"))
        cause = problems[0]["msg"] if problems else describe(error)
        refusal = Misfit(
            f"{self.name} would not load again ({cause})", "Give it a value that the model accepts."
        )
        path_of(refusal).extend([f".{name}"] if name else [])
        return refusal

    def _accept_conversion(self, name: str, value: Any, back: Any, cause: Misfit) -> None:
        """Allow a value of another type that pydantic converts to an equal one, and say so once."""
        if not are_equal(value.value if isinstance(value, Enum) else value, back):
            raise cause
        field = name if name in self._fields else "<extra>"  # An extra's name is data.
        if field not in self._converted:
            self._converted.add(field)
            log.warning(
                f"{self.name}.{field} is stored as pydantic converts it, and comes back equal but "
                f"may not behave the same: {cause}. {cause.remedy}"
            )

    def read(self, stored: Any, note: Note) -> Any:
        if note.get("class", self.name) != self.name:
            return super().read(stored, note)
        is_usual = self._needs_no_check and type(stored) is dict and "in" not in note
        if is_usual and stored.keys() == self._kinds.keys() == self.keys:
            model = self.kind.__pydantic_validator__.validate_python(stored)
        else:
            model = WALK.get().descend(self._read_fields, stored, note)
        if note:
            model.__pydantic_fields_set__.difference_update(note.get("unset", ()))
        return unless_shared(model, note)

    def _read_fields(self, stored: Any, note: Note) -> Any:
        is_object = type(stored) is dict and not self._is_root
        fields = stored if is_object else {"root": stored}
        notes = notes_inside(note) if is_object else {"root": note.get("root", NO_NOTE)}
        written: Written = {
            self._name_of.get(key, key): (fields[key], without_own(each))
            for key, each in notes.items()
            if "own" in each and key in fields and (key in self.keys or self._extra == "allow")
        }
        own = {name: at_field(name, self._form(name).read, *each) for name, each in written.items()}
        dumped = stored
        has_unknown = is_object and self._extra != "allow" and not stored.keys() <= self.keys
        if is_object and own:
            dumped = {key: stored[key] for key in stored if self._name_of.get(key, key) not in own}
        model = self._build(dumped, own, written)
        if is_object:
            self._restore(model, stored, own)
        for name, (data, inner) in note.get("private", NO_NOTE).items():
            if name in self.kind.__private_attributes__:
                model.__pydantic_private__[name] = self.forms[name].read(data, inner)
        if has_unknown or "private" in note:
            keep_unknown(model, stored if has_unknown else {}, self._known, note)
        return model

    @cached_property
    def _accepted(self) -> set[Any]:
        """The keys that the model takes, even if it forbids extras."""
        aliases = [field.validation_alias for field in self._fields.values()]
        choices = [each for alias in aliases for each in getattr(alias, "choices", [alias])]
        return self._known | {getattr(each, "path", [each])[0] for each in choices}

    def _restore(self, model: Any, stored: dict[str, Any], own: dict[str, Any]) -> None:
        """See to the fields that pydantic has filled by itself."""
        for name in self._nested:
            if name not in own and stored.get(self._key_of[name]):
                with suppress(Exception):  # Read by its form, it keeps its unknown fields.
                    twin = self.forms[name].read(stored[self._key_of[name]], NO_NOTE)
                    if same(vars(model)[name], twin):
                        vars(model)[name] = twin
        if not stored.keys() >= self.keys:
            missing = [each for each in self._fields.items() if self._key_of[each[0]] not in stored]
            self._unshare_defaults(model, missing)

    def _build(self, dumped: Any, own: dict[str, Any], written: Written) -> Any:
        """Validate a model, and then put back the very values that pydantic has made copies of."""
        if self._extra == "forbid" and type(dumped) is dict:
            dumped = {key: item for key, item in dumped.items() if key in self._accepted}
        if not own:
            try:
                return self.kind.model_validate_json(to_bytes(dumped))
            except ValueError:
                if not self._is_simple:  # A simple one may hold a lone surrogate without a note.
                    raise
                return self.kind.model_validate(dumped)
        try:
            model = self._validate(dumped, own)
        except Exception as error:
            try:  # A validator may insist on getting JSON, and no objects.
                model = self._validate(dumped, {name: as_stored(written[name][0]) for name in own})
            except Exception:
                raise error from None
        for name, value in own.items():
            holder = vars(model) if name in self._fields else model.__pydantic_extra__
            holder[name] = value
            model.__pydantic_fields_set__.add(name)
        return model

    def _validate(self, dumped: Any, own: dict[str, Any]) -> Any:
        # With `name: str = None`, pydantic takes None as the default, and not as input.
        given = {
            name: value
            for name, value in own.items()
            if value is not None or getattr(self._fields.get(name), "default", ...) is not None
        }
        given = own["root"] if self._is_root else dumped | given
        return self.kind.model_validate(given, strict=False, by_name=True)
