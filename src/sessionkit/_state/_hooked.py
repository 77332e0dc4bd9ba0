"""Forms that leave a value to somebody else's code, and check that it comes back as it was."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, cached_property, partial
from pathlib import Path
from types import NoneType
from typing import Any, get_origin

import attrs
from cattrs import Converter, override

from . import _shapes
from ._compare import are_equal, same, strays
from ._form import Form, Note, Unknown, Walk, facts_in
from ._json import as_stored, to_bytes
from ._models import DUMP
from ._plain import STOCK
from ._problems import CONVERT_IT, FATAL, Misfit, describe, type_name
from ._scalars import SCALARS

_OVERRIDE = type(override())
_UNKNOWN: ContextVar[Unknown] = ContextVar("unknown")  # For our forms, when a hook calls them.


def _call(hook: Callable[[Any], Any], value: Any, walk: Walk) -> Any:
    token = _UNKNOWN.set(walk.unknown)
    try:
        return hook(value)
    finally:
        _UNKNOWN.reset(token)


class Checked(Form):
    """A pair of functions that make the JSON of a value, and the value of that JSON.

    What they would alter is left to `bypass`. There is none for the author's own hooks, which may
    be there to hide the value.
    """

    _mark = "own"  # How often `bypass` was used, since one such form may be inside another.

    _other_marks: tuple[str, ...] = ()

    def __init__(self, like: Form, to_json: Any, from_json: Any, bypass: Form | None) -> None:
        self.name = like.name
        self.kind = like.kind
        self._to_json = to_json
        self._from_json = from_json
        self._bypass = bypass

    def write(self, value: Any, note: Note, walk: Walk) -> Any:
        own: Note = {}
        misfit = None
        try:  # This also sees to the size, and to circles and sharing, as no hook would.
            fallback = self._bypass and walk.attempt(self._bypass.write, value, own, walk)
        except Misfit as error:
            misfit = error
        try:
            if not misfit and (facts_in(own, "shared") or facts_in(own, "secret")):
                raise Misfit("only a note can tell what it holds")
            data = as_stored(_call(self._to_json, value, walk))
            back = self.read_back(data, {})
            is_equal = not self._bypass and type(back) is type(value) and are_equal(value, back)
            if not (is_equal or same(value, back)):
                raise Misfit(f"it would read back as another {type_name(back)}")
        except FATAL:
            raise
        except Exception as error:
            if not (self._bypass and self._fits(value)):
                cause = f"this {type_name(value)} cannot be stored and read back as {self.name}"
                remedy = CONVERT_IT if self._bypass else "Check the converter's hooks."
                raise Misfit(f"{cause} ({describe(error)})", remedy) from error
            if misfit:
                raise misfit from error
            note |= own | {self._mark: own.get(self._mark, 0) + 1}
            return fallback
        if hasattr(value, "get_secret_value"):
            note["secret"] = True
        walk.needs_reload |= _shapes.has_fields(type(value)) and bool(strays(value))
        return data

    def _fits(self, value: Any) -> bool:
        """Whether `bypass` may have a value. Usually it is the judge of that itself."""
        return True

    def read(self, stored: Any, note: Note, walk: Walk) -> Any:
        times = note.get(self._mark, 0)
        if self._bypass and (times or note.keys() & self._other_marks):
            return self._bypass.read(stored, note | {self._mark: times and times - 1}, walk)
        return _call(self._from_json, stored, walk)


class Adapted(Checked):
    """A type that only pydantic knows, such as `HttpUrl` or `AwareDatetime`."""

    _mark = "untyped"
    _other_marks = ("type", "in", "keys")  # Version 1.1 left only the notes of `Any`.

    def __init__(self, name: str, hint: Any, anything: Form) -> None:
        super().__init__(
            anything,
            lambda value: self._adapter.dump_python(value, **DUMP),
            lambda stored: self._adapter.validate_json(to_bytes(stored)),
            anything,
        )
        self.name = name
        self._hint = hint

    @cached_property
    def _adapter(self) -> Any:
        from pydantic import TypeAdapter

        return TypeAdapter(self._hint)

    def _fits(self, value: Any) -> bool:
        with suppress(Exception):
            self._adapter.validate_python(value, strict=True)
            return True
        return False


class Wrapped(Form):
    """A class that is built from one simpler value: a subclass of `str`, or a `SecretStr`."""

    def __init__(self, kind: type, form: Form, unwrap: Callable[[Any], Any]) -> None:
        self.name = kind.__name__
        self.kind = kind
        self._form = form
        self._unwrap = unwrap

    def write(self, value: Any, note: Note, walk: Walk) -> Any:
        if type(value) is not self.kind:
            raise self.misfit(value)
        data = self._form.write(self._unwrap(value), note, walk)
        if not same(value, self.read_back(data, note)):
            remedy = "Pass converter= with hooks for that class."
            raise Misfit(f"this {self.name} would read back as another", remedy)
        if hasattr(value, "get_secret_value"):
            note["secret"] = True
        elif strays(value):
            walk.needs_reload = True
        return data

    def read(self, stored: Any, note: Note, walk: Walk) -> Any:
        return self.kind(self._form.read(stored, note, walk))


def _hook(find: Callable[..., Any], hint: Any) -> Any:
    """One of a converter's hooks, or `None`: cattrs does not know all annotations."""
    with suppress(Exception):
        return find(hint, cache_result=False)
    return None


def _package(hook: Any) -> str:
    """Where a hook was written. A function that cattrs has generated is in no module."""
    return str(getattr(hook, "__module__", "builtins") or "cattrs") if hook else "cattrs"


class Hooks:
    """What the author has told cattrs: with a converter, or with `override` in an annotation."""

    def __init__(self, given: Converter | None, own_form: Callable[[Any], Form]) -> None:
        self._original = given
        self._given = given and given.copy()
        self._own_form = cache(own_form)

    def overrides(self, hint: Any, hints: dict[str, Any]) -> dict[str, Any]:
        """The settings for each field of a class, from the annotations of the fields."""
        given = self._given or STOCK
        written = getattr(self._given and _hook(given.get_unstructure_hook, hint), "overrides", {})
        read = getattr(self._given and _hook(given.get_structure_hook, hint), "overrides", {})
        found = {}
        for name, annotation in hints.items():
            extras = [x for x in getattr(annotation, "__metadata__", ()) if type(x) is _OVERRIDE]
            each = written.get(name, extras[0] if extras else override())
            alias = _shapes.fields(get_origin(hint) or hint)[name].alias
            found[name] = attrs.evolve(
                each,
                rename=each.rename or (alias if given.use_alias else None),
                omit_if_default=each.omit_if_default or (given.omit_if_default or None),
                struct_hook=read.get(name, each).struct_hook,
            )
        return found

    def for_field(self, hint: Any, own: Form, settings: Any) -> Form:
        """The form of a field, which may have hooks of its own."""
        if not (settings.unstruct_hook or settings.struct_hook):
            return own
        write = settings.unstruct_hook or partial(self._write, hint=hint)
        read = settings.struct_hook or self._read
        return Checked(own, write, lambda stored: read(stored, hint), own)

    def for_type(self, hint: Any, own: Form, has_overrides: bool = False) -> Form:
        """The form of an annotation: `own`, unless the converter has hooks for it."""
        if not (has_overrides or self._apply_to(hint)):
            return own
        # A copy of a converter lacks the hooks that read unions.
        reader = self._original if hasattr(own, "members") else None
        return Checked(
            own,
            lambda value: self._converter.unstructure(value, hint),
            lambda stored: (reader or self._converter).structure(stored, hint),
            None if self._are_written_for(hint) else own,
        )

    def _are_written_for(self, hint: Any) -> bool:
        """Whether the author's own code makes the JSON of a type."""
        hook = self._given and _hook(self._given.get_unstructure_hook, hint)
        stock = (
            dict,
            list,
            tuple,
            set,
            frozenset,
            hook and _hook(STOCK.get_unstructure_hook, hint),
        )
        return hook not in stock and not _package(hook).startswith("cattrs")

    def _apply_to(self, hint: Any) -> bool:
        if not (self._given and self._original) or self._are_written_for(hint):
            return bool(self._given)
        write = _hook(self._given.get_unstructure_hook, hint)
        read = _package(_hook(self._original.get_structure_hook, hint))
        return hint not in list(SCALARS) and (
            "cattrs.strategies" in _package(write) + read
            or not read.startswith("cattrs")
            or getattr(write, "__name__", "") == "unstructure_attrs_astuple"
        )

    @cached_property
    def _converter(self) -> Converter:
        """A copy of the author's converter, with our forms wherever it has no hook of its own."""
        converter = (self._given or Converter()).copy(detailed_validation=False)

        def is_ours(hint: Any) -> bool:
            return not (self._apply_to(hint) or _shapes.is_typed_dict(hint))

        converter.register_unstructure_hook_factory(is_ours, lambda h: partial(self._write, hint=h))
        converter.register_structure_hook_func(is_ours, self._read)
        for kind in filter(is_ours, {*SCALARS, Path} - {NoneType}):  # These come before factories.
            converter.register_unstructure_hook(kind, lambda each: self._write(each, type(each)))
            converter.register_structure_hook(kind, self._read)
        return converter

    def _write(self, value: Any, hint: Any) -> Any:
        note: Note = {}  # There is no place for it inside another hook's JSON.
        data = self._own_form(hint).write(value, note, Walk(unknown=_UNKNOWN.get()))
        if facts_in(note, "secret"):
            raise Misfit("it holds a secret")
        return data

    def _read(self, stored: Any, hint: Any) -> Any:
        # cattrs has `None` for a field without an annotation.
        return self._own_form(hint or Any).read(stored, {}, Walk(unknown=_UNKNOWN.get()))
