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
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from . import _shapes
from ._compare import are_equal, same
from ._containers import Items
from ._form import LARGE, NO_NOTE, Note, Walk, facts_in
from ._json import as_stored, to_bytes
from ._plain import NotPlain, Plain, list_of
from ._problems import FATAL, Misfit, describe
from ._records import WithFields

log = logging.getLogger("sessionkit")

DUMP: dict[str, Any] = {"mode": "json", "by_alias": True, "round_trip": True, "warnings": False}
_PORTABLE = (str, int, float, bool, NoneType, date, datetime)


def _is_bare(hint: Any) -> bool:
    """Whether an annotation asks nothing of a value that its form does not check."""
    if get_origin(hint) in (list, dict, Union, UnionType):
        return all(map(_is_bare, get_args(hint)))
    return hint in (*_PORTABLE, Any) or _shapes.is_model(hint)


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
        _shapes.check_pydantic()
        cls.model_rebuild(raise_errors=False)
        super().__init__(cls, *arguments)
        declared = {name: cls.model_fields[name] for name in self.fields}
        self.key_of = {name: field.serialization_alias or name for name, field in declared.items()}
        self.generic = cls.__pydantic_generic_metadata__["origin"]
        self._name_of = {key: name for name, key in self.key_of.items()}
        self._is_root = cls.__pydantic_root_model__
        self._extra = cls.model_config.get("extra")
        self._converted: set[str] = set()
        # By each key that the model takes, the attribute that it stands for.
        self._known = {name: name for name in (*cls.model_fields, *cls.__private_attributes__)}
        for name, field in declared.items():
            for alias in getattr(field.validation_alias, "choices", [field.validation_alias]):
                self._known[getattr(alias, "path", [alias])[0]] = name
        self._known |= self._name_of
        # The fields whose JSON the author has chosen are own only as a last resort.
        decorators = cls.__pydantic_decorators__
        chosen = {name for f in decorators.field_serializers.values() for name in f.info.fields}
        chosen |= {name for name, field in declared.items() if "Serializer(" in repr(field)}
        self._serialized = {*declared} if decorators.model_serializers or "*" in chosen else chosen
        self._nested = {name for name, f in declared.items() if _is_beyond_a_dump(f.annotation)}
        self._bare = {name for name, field in declared.items() if _is_bare(field.annotation)}
        kinds = ("validators", "field_validators", "root_validators", "model_validators")
        self._runs_code = (
            any(getattr(decorators, kind) for kind in kinds)
            or cls.__pydantic_post_init__
            or cls.__pydantic_custom_init__
            or "Validator(" in repr(declared)
        )
        fields = cls.model_fields.values()
        settings = ("metadata", "exclude", "exclude_if", "validation_alias", "serialization_alias")
        self.is_simple = not (
            self._runs_code
            or self._serialized
            or self._is_root
            or cls.model_config.keys()
            - {"frozen", "validate_assignment", "arbitrary_types_allowed"}
            or any(getattr(f, name, None) for f in fields for name in settings)
            or len(self._bare) < len(fields)
            or any(f.default is None and NoneType not in get_args(f.annotation) for f in fields)
        )

    @cached_property
    def plain(self) -> Plain | None:
        """Those of `plain_fields` whose fields are all set."""
        if not (plain := self.plain_fields):
            return None
        count = len(self.fields)

        def write(model: Any) -> Any:
            if type(model) is not self.kind or len(model.__pydantic_fields_set__) < count:
                raise NotPlain
            return plain.write(model)

        return plain._replace(write=write)

    def note_unset(self, model: Any, note: Note) -> None:
        if not (given := model.__pydantic_fields_set__) >= self.fields.keys():
            note["unset"] = [name for name in self.fields if name not in given]

    def write_fields(self, model: Any, note: Note, walk: Walk) -> Any:
        values: dict[str, Any] = {name: getattr(model, name, None) for name in self.fields}
        values |= model.__pydantic_extra__ or {}
        written: dict[str, tuple[Any, Note]] = {}
        refused, own = {}, set()
        is_sure = self.is_simple
        for name in values:
            if self.is_simple and self._is_sure(name, values[name]):
                walk.spend(len(values[name]) if type(values[name]) is str else 1)
                written[name] = values[name], {}
                continue
            room = walk.room
            try:
                data, inner = written[name] = self._write(model, values, name, walk)
            except Misfit as error:
                refused[name] = error
                continue
            is_worth_it = (
                inner
                or (name in self._nested and (data or self.is_simple))
                or room - walk.room > LARGE
            )
            if is_worth_it and name not in self._serialized:
                own.add(name)
            else:
                is_sure = False
        if is_sure and not refused:
            data = self._assemble(values, written, own, note)
        else:
            data = self._settle(model, values, written, refused, own, note, walk)
        for name in (private := model.__pydantic_private__) or ():
            with suppress(Misfit):  # What cannot be stored, such as a lock, must restore itself.
                note.setdefault("private", {})[name] = self._write(model, private, name, walk)
        walk.needs_reload |= bool(private) and len(private) > len(note.get("private", ()))
        self.note_unset(model, note)
        return data

    def _is_sure(self, name: str, item: Any) -> bool:
        """Whether a field of a simple model comes back from the JSON that msgspec makes of it."""
        kind = type(item)
        if kind is not self.forms[name].kind:
            return item is None and NoneType in self.forms[name].scalars
        if kind is datetime:
            return not (item.tzinfo or item.fold)
        return math.isfinite(item) if kind is float else kind in _PORTABLE

    def _write(self, model: Any, values: Any, name: str, walk: Walk) -> tuple[Any, Note]:
        """The JSON and the note of one attribute."""
        data = {name: values[name]}
        parts = [(name, self.forms.get(name, self.forms[""]))]
        note: Note = {}
        try:
            walk.attempt(walk.write_parts, model, data, parts, note, self.step)
        except Misfit as error:
            if "ValidatorIterator" not in str(error):
                raise
            data[name] = values[name] = vars(model)[name] = _unwrap_iterators(values[name])
            walk.attempt(walk.write_parts, model, data, parts, note, self.step)
        return data[name], note["in"][name] if note else {}

    def _assemble(self, dumped: Any, written: Any, own: set[str], note: Note) -> Any:
        """Return a dump with the own fields in it, and note these."""
        notes = {}
        for name, (data, inner) in written.items():
            key = self.key_of.get(name, name)
            if name in own:
                notes[key] = inner | {"own": inner.get("own", 0) + 1}
                if self._is_root:
                    dumped = data
                else:
                    dumped[key] = data
            elif inner and facts_in(inner, "secret"):  # A serializer of the author's may show it.
                notes[key] = {"secret": True}
        note |= {"in": notes} if notes and not self._is_root else notes
        return dumped

    def _settle(
        self,
        model: Any,
        values: Any,
        written: Any,
        refused: Any,
        own: set[str],
        note: Note,
        walk: Walk,
    ) -> Any:
        """Add to the `own` fields until the model reads back as it is, and return its JSON."""
        while True:
            failure = None
            try:
                is_all_own = own and len(own) == len(values)
                dumped = {} if is_all_own else model.model_dump(**DUMP, exclude=own or None)
                if id(model) in walk.unknown:  # A validator may know such a key, as a former name.
                    dumped |= walk.unknown[id(model)][1]
                data = self._assemble(as_stored(dumped), written, own, note)
                # The author's code must not get at the values of the live state.
                live = {name: values[name] for name in own}
                back = self.read_back(data, note) if self._runs_code else self._build(data, live)
                loaded = vars(back) | (back.__pydantic_extra__ or {})
                suspects = [name for name in values if not same(values[name], loaded.get(name))]
            except FATAL:
                raise
            except Exception as error:
                blamed, failure = self._blame(error, refused)
                suspects = [blamed] if blamed else list(written.keys() - self._serialized)
            if not (more := (written.keys() & suspects) - own):
                break
            own |= more
        if failure:
            raise failure
        for name in suspects:
            if name not in refused:
                raise Misfit("a validator changes it", at=f".{name}")
            self._accept_conversion(name, values[name], loaded.get(name), refused[name])
        return data

    def _blame(self, error: Exception, refused: dict[str, Misfit]) -> tuple[str | None, Misfit]:
        """The field at which a model fails to load, if that is known, and what to tell of it."""
        problems = error.errors() if hasattr(error, "errors") else []
        location = problems and problems[0]["loc"]
        name = "root" if self._is_root else self._known.get(location[0] if location else "")
        if cause := refused.get(name) if name else next(iter(refused.values()), None):
            return name, cause
        # In a union, the members that were not meant complain of their tags and missing keys.
        problems.sort(key=lambda each: each["type"] in ("literal_error", "missing"))
        text = problems[0]["msg"] if problems else describe(error)
        text = f"{self.name} would not load again ({text})"
        return name, Misfit(text, "Give it a value that the model accepts.", name and f".{name}")

    def _accept_conversion(self, name: str, value: Any, back: Any, cause: Misfit) -> None:
        """Allow a value of another type that pydantic converts to an equal one, and say so once."""
        if not are_equal(value.value if isinstance(value, Enum) else value, back):
            raise cause
        field = name if name in self.fields else "<extra>"  # An extra's name is data.
        if field not in self._converted:
            self._converted.add(field)
            log.warning(
                f"{self.name}.{field} is stored as pydantic converts it, and comes back equal but "
                f"may not behave the same: {cause}. {cause.remedy}"
            )

    def read_fields(self, stored: Any, note: Note, walk: Walk) -> Any:
        is_object = type(stored) is dict and not self._is_root
        fields, notes = (stored, note.get("in", {})) if is_object else ({"root": stored}, note)
        own = {}
        for key in filter(fields.__contains__, notes):
            if notes[key].get("own") and (key in self.keys or self._extra == "allow"):
                name = self._name_of.get(key, key)
                inner = notes[key] | {"own": notes[key]["own"] - 1}  # A converter's is left.
                own[name] = self._read(name, fields[key], inner, walk)
        twins = self._with_unknown_fields(fields, own, walk)
        # In other fields, the JSON of a dump may mean something else to our forms.
        own |= {name: twins[name] for name in twins.keys() & self._bare}
        model = self._build(stored, own)
        vars(model).update({n: twin for n, twin in twins.items() if same(vars(model)[n], twin)})
        for name, (data, inner) in note.get("private", {}).items():
            if name in self.kind.__private_attributes__:
                model.__pydantic_private__[name] = self._read(name, data, inner, walk)
        model.__pydantic_fields_set__.difference_update(note.get("unset", ()))
        if is_object and (stored.keys() != self.keys or "private" in note):
            known = self._known | stored if self._extra == "allow" else self._known
            self.mend(model, stored, known, note, walk)
        return model

    def _with_unknown_fields(self, fields: Any, own: Any, walk: Walk) -> dict[str, Any]:
        """The values of the other fields in which pydantic would drop what a class lacks."""
        found = {}
        for name in self._nested - self._serialized - own.keys():
            before = len(walk.unknown)
            with suppress(Exception):
                value = self._read(name, fields[self.key_of[name]], {}, walk)
                if len(walk.unknown) > before:
                    found[name] = value
        return found

    def _read(self, name: str, data: Any, note: Note, walk: Walk) -> Any:
        parts = [(name, self.forms.get(name, self.forms[""]))]
        return walk.read_parts({name: data}, parts, {"each": note}, self.step)[name]

    def _build(self, stored: Any, own: dict[str, Any]) -> Any:
        """Validate a model, and then put back the very values that pydantic has made copies of."""
        if self._extra == "forbid" and type(stored) is dict:
            stored = {key: item for key, item in stored.items() if key in self._known}
        if not own and self.is_simple:
            return self.kind.__pydantic_validator__.validate_python(stored)
        if not own:
            return self.kind.model_validate_json(to_bytes(stored))
        try:
            model = self._validate(stored, own)
        except Exception as error:
            try:  # A validator may insist on getting JSON, and no objects.
                raw = {n: stored if self._is_root else stored[self.key_of.get(n, n)] for n in own}
                model = self._validate(stored, as_stored(raw))
            except Exception:
                raise error from None
        for name, item in own.items():
            (vars(model) if name in self.fields else model.__pydantic_extra__)[name] = item
            model.__pydantic_fields_set__.add(name)
        return model

    def _validate(self, stored: Any, own: dict[str, Any]) -> Any:
        if self._is_root:
            return self.kind.model_validate(own["root"], strict=False)
        given = {key: stored[key] for key in stored if self._name_of.get(key, key) not in own}
        return self.kind.model_validate(given | self.arguments(own), strict=False, by_name=True)


class Models(Items):
    """A list of models. It takes the short way if they are plain, and have the same fields set."""

    def __init__(self, model: Model) -> None:
        super().__init__(list, model)
        self._model = model

    @cached_property
    def _rows(self) -> Plain | None:
        row = self._model.plain_fields
        return row and list_of(row)

    def write_content(self, value: Any, note: Note, walk: Walk) -> Any:
        given = [getattr(model, "__pydantic_fields_set__", None) for model in value]
        is_alike = given and given.count(given[0]) == len(given)
        # A copy, since the list itself is counted where it is held.
        if is_alike and (data := walk.write_plain(self._rows, list(value))):
            each: Note = {}
            self._model.note_unset(value[0], each)
            note |= {"each": each} if each else {}
            return data
        return super().write_content(value, note, walk)

    def read_content(self, kind: Any, stored: Any, note: Note, walk: Walk) -> Any:
        each = note.get("each", NO_NOTE)
        is_alike = "in" not in note and each.keys() <= {"unset"}
        if not (models := is_alike and walk.read_plain(self._rows, stored)):
            return super().read_content(kind, stored, note, walk)
        for model in models if each else ():
            model.__pydantic_fields_set__.difference_update(each["unset"])
        return models
