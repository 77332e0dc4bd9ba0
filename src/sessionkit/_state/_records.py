"""The form of attrs classes and dataclasses, and what pydantic's models have in common with it."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from cattrs import override
from cattrs.fns import identity
from cattrs.gen import make_dict_structure_fn_from_attrs, make_dict_unstructure_fn_from_attrs

from . import _shapes
from ._compare import same, strays
from ._form import NO_NOTE, Form, Note, Walk
from ._plain import STOCK, Plain, record
from ._problems import FATAL, Misfit, Refused, describe
from ._subclasses import Family


def share_a_part(form: Form, *values: Any) -> bool:
    """Whether changing one of the values in place could change another."""
    walks = [Walk() for _ in values]
    for value, walk in zip(values, walks, strict=True):
        with suppress(Refused):  # That is told, with its path, if it is still there at the commit.
            walk.write_parts(None, [value], [(0, form)], {}, "")
    return bool(set.intersection(*({*map(id, walk.seen)} for walk in walks)))


def copy_of(form: Form, value: Any) -> Any:
    """A copy by way of JSON, which works for all that a state can hold."""
    note: Note = {}
    return form.read_back(form.write(value, note, Walk()), note)


class WithFields(Family):
    """A class with fields, and its subclasses. It keeps the stored fields that it does not know."""

    step = ".{}"

    key_of: dict[str, str]
    """The key under which each field is stored."""

    generic: Any = None
    """The class without its arguments, if that is another: `Page(...)` fits `Page[int]`."""

    is_simple: bool
    """Whether the class only holds its fields, so that it cannot refuse or alter them."""

    def __init__(
        self, cls: Any, find_forms: Callable[[], dict[str, Form]], form_of: Callable[[type], Form]
    ) -> None:
        super().__init__(cls, form_of)
        self.kind = cls
        self.fields = _shapes.fields(cls)
        self._find_forms = find_forms
        self._size = sum(len(name) + 3 for name in self.fields)

    @cached_property
    def forms(self) -> dict[str, Form]:
        """By field. They are found on first use, since a class may contain its own kind."""
        return self._find_forms()

    @cached_property
    def keys(self) -> set[str]:
        return set(self.key_of.values())

    @abstractmethod
    def write_fields(self, value: Any, note: Note, walk: Walk) -> Any:
        """`write`, for a value of this very class."""

    @abstractmethod
    def read_fields(self, stored: Any, note: Note, walk: Walk) -> Any:
        """`read`, for a value of this very class."""

    def arguments(self, values: dict[str, Any]) -> dict[str, Any]:
        """With `name: str = None`, pydantic takes None as the default, and not as input."""
        nones = [name for name, field in self.fields.items() if field.default is None]
        return {key: item for key, item in values.items() if item is not None or key not in nones}

    def write(self, value: Any, note: Note, walk: Walk) -> Any:
        if type(value) is not self.kind and type(value) is not self.generic:
            return super().write(value, note, walk)
        walk.room -= self._size
        data = self.write_fields(value, note, walk)
        if id(value) in walk.unknown:
            _, unknown, kept = walk.unknown[id(value)]
            data |= {key: item for key, item in unknown.items() if key not in data}
            for name, facts in kept.items():
                own = note.get(name, type(facts)())
                note[name] = own + facts if isinstance(facts, list) else facts | own
        if not getattr(value, "__dict__", NO_NOTE).keys() <= self.fields.keys() and strays(value):
            walk.needs_reload = True
        return data

    def read(self, stored: Any, note: Note, walk: Walk) -> Any:
        if note.get("class", self.name) != self.name:
            return super().read(stored, note, walk)
        return self.read_fields(stored, note, walk)

    def mend(self, value: Any, stored: Any, known: Any, note: Note, walk: Walk) -> None:
        """See to a value that another version of its class has stored."""
        for name, key in self.key_of.items():
            if key not in stored:  # A default such as `[]` would show one session's items to all.
                form, item = self.forms[name], getattr(value, name, None)
                if share_a_part(form, item, _shapes.default_of(self.fields[name])):
                    object.__setattr__(value, name, copy_of(form, item))
        kept = {
            "in": {key: each for key, each in note.get("in", {}).items() if key not in known},
            "unset": [name for name in note.get("unset", ()) if name not in known],
            "private": {k: each for k, each in note.get("private", {}).items() if k not in known},
        }
        unknown = {key: item for key, item in stored.items() if key not in known}
        if unknown or kept["private"]:
            walk.unknown[id(value)] = value, unknown, {k: kept[k] for k in kept if kept[k]}

    @cached_property
    def plain_fields(self) -> Plain | None:
        """The values of a simple class whose fields are all plain."""
        self.plain_fields = None  # A class that contains its own kind finds this, and is not plain.
        with suppress(Exception):  # The long way tells what is wrong, if a value is there.
            if self.is_simple:
                parts = {name: part for name in self.fields if (part := self.forms[name].plain)}
                return record(self.kind, parts) if len(parts) == len(self.fields) else None
        return None


def _runs_no_code(cls: Any) -> bool:
    """Whether building a record only assigns its fields."""
    generated = getattr(cls.__init__, "__code__", None)
    fields = _shapes.fields(cls).values()
    hooks = ("__attrs_pre_init__", "__attrs_post_init__", "__post_init__")
    has_setter = hasattr(cls, "__dataclass_params__") and cls.__setattr__ is not object.__setattr__
    return (
        generated is not None
        and generated.co_filename.startswith(("<attrs", "<string"))
        and generated.co_argcount + generated.co_kwonlyargcount == 1 + len(fields)  # No InitVar.
        and "_attrs_cached_hash" not in (*generated.co_consts, *generated.co_names)
        and cls.__new__ is object.__new__
        and not any(hasattr(cls, hook) for hook in hooks)
        and not any(field.validator or field.converter or not field.init for field in fields)
        and not (has_setter and _shapes.is_mutable(cls))
    )


class Record(WithFields):
    """An object with a key for each field. Reading calls the class, so its validators run."""

    def __init__(self, cls: Any, overrides: dict[str, Any], *arguments: Any) -> None:
        """`overrides` has what the author has told cattrs about each field."""
        super().__init__(cls, *arguments)
        self.key_of = {name: overrides[name].rename or name for name in self.fields}
        self._runs_code = not _runs_no_code(cls) or any(each.omit for each in overrides.values())
        self.is_simple = not self._runs_code and all(o == override() for o in overrides.values())
        # What a frozen class computes for itself is stored only if it would come out otherwise.
        hidden = [name for name, field in self.fields.items() if not field.init]
        self._assigned = hidden if _shapes.is_mutable(cls) else []
        # cattrs takes the class apart and builds it, and leaves the values of fields to our forms.
        fields = [
            field.evolve(type=object, converter=identity, kw_only=True)
            for field in self.fields.values()
            if field.init
        ]
        options: Any = {
            name: override(each.omit_if_default, each.rename, each.omit, unstruct_hook=identity)
            for name, each in overrides.items()
        }
        variables = {each.__name__: object for each in getattr(cls, "__parameters__", ())}
        self._split = make_dict_unstructure_fn_from_attrs(fields, cls, STOCK, variables, **options)
        self._join = make_dict_structure_fn_from_attrs(fields, cls, STOCK, variables, **options)

    @cached_property
    def _by_key(self) -> dict[str, Form]:
        return {key: self.forms[name] for name, key in self.key_of.items()}

    @cached_property
    def plain(self) -> Plain | None:
        return self.plain_fields

    def write_fields(self, value: Any, note: Note, walk: Walk) -> Any:
        data: dict[str, Any] = self._split(value)
        if self.is_simple:
            walk.write_parts(value, data, self._by_key.items(), note, self.step)
            return data
        walk.write_parts(value, data, [(key, self._by_key[key]) for key in data], note, self.step)
        self._add(value, self._assigned, data, note, walk)
        if self._runs_code and (altered := self._altered(value, data, note)):
            self._add(value, altered, data, note, walk)
            note["assign"] = altered
            if lost := self._altered(value, data, note):
                raise Misfit("it would read back as another value", at=f".{lost[0]}")
        return data

    def _add(self, value: Any, names: list[str], data: Any, note: Note, walk: Walk) -> None:
        """Write fields that cattrs has left out, if they have a value."""
        for name in names:
            if (key := self.key_of[name]) not in data and hasattr(value, name):
                data[key] = getattr(value, name)
                walk.write_parts(value, data, [(key, self.forms[name])], note, self.step)

    def _altered(self, value: Any, data: Any, note: Note) -> list[str]:
        """The fields that the class's own code would change. It may also refuse the values."""
        try:
            back = self.read_back(data, note)
        except FATAL:
            raise
        except Exception as error:
            cause = f"this {self.name} would not load again ({describe(error)})"
            raise Misfit(cause, "Give it values that its class accepts as arguments.") from error
        return [n for n in self.fields if not same(getattr(value, n, None), getattr(back, n, None))]

    def read_fields(self, stored: Any, note: Note, walk: Walk) -> Any:
        if type(stored) is not dict:
            raise self.misfit(stored)
        if self.is_simple and stored.keys() == self.keys:
            return self._join(walk.read_parts(stored, self._by_key.items(), note, self.step), None)
        stored, notes = self._under_keys(stored), self._under_keys(note.get("in", {}))
        for name in _shapes.required_names(self.kind):
            if self.key_of[name] not in stored:
                raise Misfit("it is missing, and has no default", at=f".{name}")
        parts = [(key, form) for key, form in self._by_key.items() if key in stored]
        given = walk.read_parts(stored, parts, {"in": notes}, self.step)
        is_validated = _shapes.has_pydantic_schema(self.kind)
        value = self._join(self.arguments(given) if is_validated else given, None)
        assigned = [*self._assigned, *note.get("assign", ())]
        for name, key in self.key_of.items():
            # A converter would make a copy of what is shared.
            if key in given and (name in assigned or "shared" in notes.get(key, ())):
                object.__setattr__(value, name, given[key])
        if stored.keys() != self.keys:
            self.mend(value, stored, self.keys, {"in": notes}, walk)
        return value

    def _under_keys(self, stored: dict[str, Any]) -> dict[str, Any]:
        """A field that cattrs renames may have been stored under its name, or its alias."""
        if stored.keys() <= self.keys:
            return stored
        keys = {self.fields[name].alias: key for name, key in self.key_of.items()} | self.key_of
        moved = {k: keys[k] for k in keys.keys() - self.keys if keys[k] not in stored}
        return {moved.get(key, key): item for key, item in stored.items()}
