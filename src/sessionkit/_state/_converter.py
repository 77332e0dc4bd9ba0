"""Leaves a value to cattrs: for the author's `converter=`, and for annotations with no form."""

import json
import math
from collections import abc, deque
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache, cached_property
from pathlib import Path, PurePath
from types import UnionType
from typing import Any, Union, get_args, get_origin
from uuid import UUID

from cattrs import Converter, transform_error
from cattrs.cols import list_structure_factory
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn
from cattrs.strategies import configure_union_passthrough

from . import _models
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
    type_name,
    without_own,
)
from ._json import dumps, parse
from ._scalars import FLOAT, SCALARS, enum_from_json, enum_to_json
from ._shapes import is_frozen, is_model, is_record, record_fields, resolve_annotations

Hook = Callable[..., Any]


def _read_exactly(stored: object, kind: type) -> object:
    # cattrs would coerce instead: None to "None", "no" to True.
    if type(stored) is kind:
        return stored
    if kind in (str, int, bool):
        raise SCALARS[kind].misfit(stored)
    return kind(stored)  # An enum or another subclass.


def _read_float(stored: object, kind: type) -> object:
    number = FLOAT.read(stored, None)
    return number if kind is float else kind(number)


def _hooks_of(form: Any) -> tuple[Hook, Hook]:
    return form.to_json, lambda stored, _: form.from_json(stored)


_HOOKS: dict[type, tuple[Hook, Hook]] = {
    float: (lambda value: value if math.isfinite(value) else str(value), _read_float),
    **{kind: _hooks_of(SCALARS[kind]) for kind in (bytes, datetime, date, time, timedelta)},
    Enum: (enum_to_json, enum_from_json),
    **dict.fromkeys((Decimal, UUID, PurePath, Path), (str, lambda stored, kind: kind(stored))),
}


class Hooks:
    """A copy of the author's converter, with our JSON wherever it has no hook of its own."""

    def __init__(self, given: Converter | None) -> None:
        self._given = given
        self._converter = given and self._build(detailed=False)  # Copied before it can change.

    @property
    def converter(self) -> Converter:
        self._converter = self._converter or self._build(detailed=False)
        return self._converter

    @cached_property
    def detailed(self) -> Converter:
        """A slower converter, which names the field that it cannot read."""
        return self._build(detailed=True)

    def are_given_for(self, hint: Any) -> bool:
        """Whether the author has chosen how this type is written."""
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

    def _is_given_union(self, hint: Any) -> bool:
        if self._given is None or get_origin(hint) not in (Union, UnionType):
            return False
        try:
            hook = self._given.get_structure_hook(hint, cache_result=False)
        except Exception:
            return False
        return getattr(hook, "__module__", None) not in ("cattrs.converters", "cattrs.fns")

    def _build(self, *, detailed: bool) -> Converter:
        base = self._given or Converter()
        converter = base.copy(
            unstruct_collection_overrides={abc.Set: list, deque: list}, detailed_validation=detailed
        )
        converter.register_structure_hook_factory(  # `copy` leaves these behind.
            self._is_given_union, lambda hint: base.get_structure_hook(hint, cache_result=False)
        )
        for scalar in (str, int):
            if not self.are_given_for(scalar):
                converter.register_structure_hook(scalar, _read_exactly)
        for kind, (write, read) in _HOOKS.items():
            if not self.are_given_for(kind):
                converter.register_unstructure_hook(kind, write)
                converter.register_structure_hook(kind, read)
        configure_union_passthrough(str | bool | int | float | None, converter)
        self._add_collections(converter)
        self._add_classes(converter)
        return converter

    def _add_collections(self, converter: Converter) -> None:
        def is_list(hint: Any) -> bool:
            return get_origin(hint) is list and not self.are_given_for(hint)

        def read_list(hint: Any) -> Hook:
            read = list_structure_factory(hint, converter)

            def read_checked(stored: object, _: object) -> object:
                if type(stored) is not list:  # cattrs would split "abc" into letters.
                    raise Misfit(f"expected list, found {type_name(stored)}")
                return read(stored, hint)

            return read_checked

        def write_list(hint: Any) -> Hook:
            # Found on first use, because a class may hold a list of its own kind.
            item = next(iter(get_args(hint)), Any)
            item_hook = cache(lambda: converter.get_unstructure_hook(item))
            return lambda items: list(map(item_hook(), items))

        def has_scalar_keys(hint: Any) -> bool:
            is_mapping = get_origin(hint) in (dict, abc.Mapping, abc.MutableMapping)
            key = next(iter(get_args(hint)), Any)
            return is_mapping and key not in (str, Any) and not self.are_given_for(hint)

        def read_mapping(stored: dict[str, object], hint: Any) -> object:
            key_type, value_type = get_args(hint)

            def read_key(key: str) -> object:
                try:
                    return converter.structure(key, key_type)
                except Exception:  # JSON has made text of a number or a boolean.
                    return converter.structure(json.loads(key), key_type)

            return {
                read_key(key): converter.structure(value, value_type)
                for key, value in stored.items()
            }

        converter.register_structure_hook_factory(is_list, read_list)
        converter.register_unstructure_hook_factory(is_list, write_list)
        converter.register_structure_hook_func(has_scalar_keys, read_mapping)

    def _add_classes(self, converter: Converter) -> None:
        def has_hidden_fields(hint: Any) -> bool:  # cattrs leaves out what __init__ does not take.
            is_mutable = isinstance(hint, type) and is_record(hint) and not is_frozen(hint)
            return is_mutable and not all(field.init for field in record_fields(hint))

        def dumps_itself(hint: Any) -> bool:
            return is_model(hint) and not self.are_given_for(hint)

        converter.register_unstructure_hook_factory(
            has_hidden_fields,
            lambda cls: make_dict_unstructure_fn(cls, converter, _cattrs_include_init_false=True),
        )
        converter.register_structure_hook_factory(
            has_hidden_fields,
            lambda cls: make_dict_structure_fn(cls, converter, _cattrs_include_init_false=True),
        )
        converter.register_unstructure_hook_func(dumps_itself, _models.dump)
        converter.register_structure_hook_func(dumps_itself, _models.validate)


class Converted(Form):
    """What cattrs makes of a value, if that reads back as it is. If not, `fallback` is used."""

    def __init__(self, name: str, hint: Any, hooks: Hooks, fallback: Form | None) -> None:
        resolve_annotations(hint, set())
        self.name = name
        self.kind = fallback.kind if fallback else None
        self._hint = hint
        self._hooks = hooks
        # A hook may be there to keep a value from being stored as it is, so it is never bypassed.
        self._is_hooked = hooks.are_given_for(hint)
        self._fallback = None if self._is_hooked else fallback

    def write(self, value: Any, walk: Walk) -> str:
        size = walk.size
        # cattrs cannot stop half-way at a circle or at the limit, as the fallback can.
        is_within_limit = weight(value, walk.limit) < walk.limit
        if walk.is_brief and not is_within_limit:
            raise TooLarge
        if self._fallback is None:
            return self._convert(value, walk, may_be_huge=not is_within_limit)
        if is_within_limit:
            with suppress(Misfit):
                return self._convert(value, walk, may_be_huge=False)
        walk.rewind(size)
        text = self._fallback.write(value, walk)
        walk.mark_own()
        return text

    def read(self, stored: Any, note: Note) -> Any:
        if note and "own" in note and self._fallback:
            return self._fallback.read(stored, without_own(note))
        try:
            return self._hooks.converter.structure(stored, self._hint)
        except FATAL:
            raise
        except Exception as error:
            raise Misfit(self._explain(stored)) from error

    def _convert(self, value: Any, walk: Walk, may_be_huge: bool) -> str:
        try:
            converted = self._hooks.converter.unstructure(value, self._hint)
            if may_be_huge:
                walk.reserve(weight(converted, walk.limit))
            text = dumps(converted)
            back = self._hooks.converter.structure(parse(text), self._hint)
            is_kept = same(value, back)
        except FATAL:
            raise
        except Exception as error:
            cause = f"this {type_name(value)} cannot be stored and read back as {self.name}"
            if self._is_hooked:
                raise Misfit(
                    f"{cause} ({describe(error)})", "Check the converter's hooks."
                ) from error
            raise Misfit(cause, CONVERT_IT) from error
        if is_kept or (self._is_hooked and type(back) is type(value) and are_equal(value, back)):
            return text
        other = "another" if type(back) is type(value) else type_name(back)
        raise Misfit(f"this {type_name(value)} would read back as {other}", CONVERT_IT)

    def _explain(self, stored: Any) -> str:
        try:
            self._hooks.detailed.structure(stored, self._hint)
        except Exception as error:
            problems = transform_error(error, "state", lambda each, _: describe(each))
            return "; ".join(problems[:3])
        return f"it does not fit {self.name}"
