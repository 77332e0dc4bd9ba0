"""Forms that leave a value to somebody else's code, and check that it comes back as it was."""

# ruff: noqa: SLF001 (see `Hooks`)

from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

from cattrs import Converter, UnstructureStrategy

from . import _shapes
from ._compare import are_equal, is_mutable, same, strays
from ._form import (
    CONVERT_IT,
    FATAL,
    NO_NOTE,
    WALK,
    Form,
    Misfit,
    Note,
    Walk,
    describe,
    facts_in,
    mark_own,
    type_name,
    unless_shared,
    without_own,
)
from ._json import as_stored, to_bytes
from ._models import DUMP
from ._records import STOCK, add_unknown, keep_unknown
from ._scalars import SCALARS


class Checked(Form):
    """A pair of functions that make the JSON of a value, and the value of that JSON."""

    remedy = CONVERT_IT

    def __init__(
        self, name: str, to_json: Callable[[Any], Any], from_json: Callable[[Any], Any]
    ) -> None:
        self.name = name
        self._to_json = to_json
        self._from_json = from_json

    def write(self, value: Any, walk: Walk) -> Any:
        is_new = id(value) not in walk.seen
        try:
            data = as_stored(self._to_json(value))
            back = self.read_back(data, NO_NOTE)
            is_kept = self.is_kept(value, back)
        except FATAL:
            raise
        except Exception as error:
            cause = f"this {type_name(value)} cannot be stored and read back as {self.name}"
            raise Misfit(f"{cause} ({describe(error)})", self.remedy) from error
        if not is_kept:
            other = "another" if type(back) is type(value) else type_name(back)
            raise Misfit(f"this {type_name(value)} would read back as {other}", self.remedy)
        if not (is_new and id(value) in walk.seen):  # The hooks may have used a form of ours.
            walk.enter(value, 0, is_mutable(value))
            walk.leave()
        if hasattr(value, "get_secret_value"):
            walk.note["secret"] = True
        if _shapes.has_fields(type(value)) and strays(value):
            walk.needs_reload = True
        return data

    def is_kept(self, value: Any, back: Any) -> bool:
        return same(value, back)

    def read(self, stored: Any, note: Note) -> Any:
        return unless_shared(self._from_json(stored), note)


class Adapted(Checked):
    """A type that only pydantic knows, such as `HttpUrl` or `AwareDatetime`.

    A value that pydantic accepts, and whose JSON would lose something, is left to `fallback`.
    """

    def __init__(self, name: str, hint: Any, fallback: Form) -> None:
        super().__init__(
            name,
            lambda value: self._adapter.dump_python(value, **DUMP),
            lambda stored: self._adapter.validate_json(to_bytes(stored)),
        )
        self._hint = hint
        self._fallback = fallback

    @cached_property
    def _adapter(self) -> Any:
        from pydantic import TypeAdapter

        return TypeAdapter(self._hint)

    def write(self, value: Any, walk: Walk) -> Any:
        with suppress(Exception):
            probe = Walk(walk.room)
            self._fallback.write(value, probe)
            is_lossy = probe.note.keys() - {"type"}  # It has a fold, or the name of an offset.
            if is_lossy or getattr(getattr(value, "tzinfo", None), "key", None):
                self._adapter.validate_python(value, strict=True)
                return self._fallback.write(value, walk)
        return super().write(value, walk)

    def read(self, stored: Any, note: Note) -> Any:
        if note.keys() & {"type", "in", "each", "keys"}:  # The notes of the fallback.
            return self._fallback.read(stored, note)
        return super().read(stored, note)


class Wrapped(Form):
    """A class that is built from one simpler value: a subclass of `str`, or a `SecretStr`."""

    def __init__(self, kind: type, form: Form, unwrap: Callable[[Any], Any]) -> None:
        self.name = kind.__name__
        self.kind = kind
        self._form = form
        self._unwrap = unwrap

    def write(self, value: Any, walk: Walk) -> Any:
        if type(value) is not self.kind:
            raise self.misfit(value)
        walk.enter(value, 0, is_mutable(value))
        data = self._form.write(self._unwrap(value), walk)
        if not same(value, self.read_back(data, walk.note)):
            remedy = "Pass converter= with hooks for that class."
            raise Misfit(f"this {self.name} would read back as another", remedy)
        walk.leave()
        if hasattr(value, "get_secret_value"):
            walk.note["secret"] = True
        elif strays(value):
            walk.needs_reload = True
        return data

    def read(self, stored: Any, note: Note) -> Any:
        inner = {name: fact for name, fact in note.items() if name != "shared"}
        return unless_shared(self.kind(self._form.read(stored, inner)), note)


class Hooked(Checked):
    """A type for which the author has written hooks. They may hide it, so none is bypassed."""

    remedy = "Check the converter's hooks."

    def is_kept(self, value: Any, back: Any) -> bool:
        return same(value, back) or (type(back) is type(value) and are_equal(value, back))


class Configured(Form):
    """A type for which the author has configured cattrs. `own` stores what that would alter."""

    def __init__(self, checked: Checked, own: Form, keys: set[str] | None) -> None:
        """`keys` are all that cattrs may use for the fields of a class, if they are known."""
        self.name = own.name
        self.kind = own.kind
        self._checked = checked
        self._own = own
        self._keys = keys

    def write(self, value: Any, walk: Walk) -> Any:
        try:
            data = walk.attempt(self._checked, value)
        except FATAL:
            raise
        except Misfit:
            data = self._own.write(value, walk)
            walk.note = mark_own(walk.note)
            return data
        if self._keys and id(value) in walk.unknown:
            add_unknown(value, data, walk)
        return data

    def read(self, stored: Any, note: Note) -> Any:
        # Version 1.1 also marked what cattrs wrote, if the union around it was bypassed.
        keys = getattr(self._own, "keys", None)
        is_cattrs_work = keys and note.keys() == {"own", "member"} and not set(stored) <= keys
        if "own" in note and not is_cattrs_work:
            return self._own.read(stored, without_own(note))
        value = self._checked.read(stored, note)
        if self._keys and not stored.keys() <= self._keys:
            keep_unknown(value, stored, self._keys, note)
        return value


class Hooks:
    """A copy of the author's converter, which uses our forms wherever it has no hook of its own."""

    def __init__(self, given: Converter | None, form_of: Callable[[Any], Form], met: list[type]):
        """`met` has the classes of the state so far, to which quoted names may refer."""
        self._met = met
        self._form_of = form_of
        self._given = given and given.copy()
        base = given or STOCK
        # cattrs has no public way to tell the author's hooks from its own, and `copy` leaves
        # those for unions behind.
        self._unions = dict(base._union_struct_registry)
        self._predicates: list[Any] = [self._unions.__contains__]
        for dispatch, stock in (
            (base._unstructure_func, base._unstruct_copy_skip),
            (base._structure_func, base._struct_copy_skip),
        ):
            pairs = dispatch._function_dispatch._handler_pairs[:-stock]
            classes = dispatch._single_dispatch.registry.keys() - {object, Enum, Path, PurePath}
            self._predicates += [classes.__contains__, *(pair[0] for pair in pairs)]
        self._has_options = bool(
            base.omit_if_default
            or base.type_overrides
            or getattr(base, "use_alias", False)
            or base.unstruct_strat is UnstructureStrategy.AS_TUPLE
        )

    @cached_property
    def _converter(self) -> Converter:
        converter = (self._given or STOCK).copy(detailed_validation=False)
        converter.register_unstructure_hook_factory(
            lambda hint: not self.apply_to(hint),
            lambda hint: lambda value: self._write(value, hint),
        )
        converter.register_structure_hook_func(lambda hint: not self.apply_to(hint), self._read)
        for union, hook in self._unions.items():
            converter.register_structure_hook(union, hook)
        for kind in {*SCALARS, Path} - {type(None)}:  # Hooks for classes come before all others.
            if not self._are_written_for(kind):
                converter.register_unstructure_hook(
                    kind, lambda each: self._write(each, type(each))
                )
                converter.register_structure_hook(kind, self._read)
        return converter

    def _write(self, value: Any, hint: Any) -> Any:
        walk = WALK.get()
        data = self._form_of(hint).write(value, walk)
        note = walk.take_note()  # There is no place for it inside another hook's JSON.
        if [*facts_in(note, "shared"), *facts_in(note, "secret")]:
            raise Misfit("it holds a secret, or an object that is in the state twice")
        return data

    def _read(self, stored: Any, hint: Any) -> Any:
        # cattrs has `None` for a field without an annotation.
        return self._form_of(hint or Any).read(stored, NO_NOTE)

    def _are_written_for(self, hint: Any) -> bool:
        """Whether the author's own code makes the JSON of a type."""
        if self._given is None:
            return False
        try:
            hook = self._given.get_unstructure_hook(hint, cache_result=False)
        except Exception:
            return False
        is_cattrs_choice = hook in (dict, list, tuple, set, frozenset) or (
            hook is str and hint in (Path, PurePath)
        )
        module = str(getattr(hook, "__module__", "builtins") or "cattrs")
        return not (is_cattrs_choice or module.startswith("cattrs"))

    def apply_to(self, hint: Any) -> bool:
        """Whether the author has told cattrs anything about a type."""
        if _shapes.has_overrides(hint, self._met) or self._are_written_for(hint):
            return True
        if self._has_options and _shapes.is_record(hint):
            return True
        for is_meant in self._predicates:
            with suppress(Exception):  # As in cattrs, a predicate need not expect every type.
                if hint not in SCALARS and is_meant(hint):
                    return True
        return False

    def form_for(self, hint: Any, own: Form) -> Form:
        """The form of a type that the hooks apply to."""
        is_written = self._are_written_for(hint)
        checked = (Hooked if is_written else Checked)(
            own.name,
            lambda value: self._converter.unstructure(value, hint),
            lambda stored: self._converter.structure(stored, hint),
        )
        checked.kind = own.kind
        return checked if is_written else Configured(checked, own, self._keys(hint))

    def _keys(self, hint: Any) -> set[str] | None:
        if not _shapes.is_record(hint):
            return None
        overrides = getattr(self._converter.get_unstructure_hook(hint), "overrides", None)
        if overrides is None:
            return None
        fields = _shapes.record_fields(hint)
        names = {name for each in fields for name in (each.name, getattr(each, "alias", each.name))}
        return names | {each.rename for each in overrides.values()}
