"""Describes the factory of a `defaultdict` as data, and finds one that behaves the same again.

Stored data can only choose among factories that the program already has: a built-in class, the
class of the values, or one from a field's default. For others, it holds the value that they make.
"""

import builtins
import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from copy import deepcopy
from decimal import Decimal
from functools import partial
from inspect import getclosurevars, isfunction
from typing import Any, get_origin

from ._compare import same
from ._form import Form, Misfit, Walk
from ._json import parse

Factory = Callable[[], Any]

_CLASSES = (str, int, float, bool, bytes, Decimal, list, tuple, set, frozenset, deque, dict)
_BY_NAME: dict[str, Factory] = {kind.__name__: kind for kind in (*_CLASSES, OrderedDict, Counter)}
_OF_VALUES = "values"
_TREE = "tree"


def _tree() -> defaultdict[Any, Any]:
    return defaultdict(_tree)


class _Copies:
    """Makes copies of one value."""

    def __init__(self, sample: Any) -> None:
        self.sample = sample

    def __call__(self) -> Any:
        return deepcopy(self.sample)


def _is_constant(factory: Any, *, may_recur: bool = False) -> bool:
    """Whether a factory can only build values, as `lambda: []` does, and not read a clock."""
    if isinstance(factory, partial):
        return isinstance(factory.func, type)
    if not isfunction(factory):
        return isinstance(factory, type | _Copies)
    used = getclosurevars(factory)
    known = {**vars(builtins), **used.globals, **used.nonlocals}
    for name in (*factory.__code__.co_names, *used.nonlocals):
        if may_recur and known.get(name) is factory:
            continue
        if name in known:
            candidates = [known[name]]
        else:  # An attribute, as in `collections.deque` or `date.today`.
            candidates = [getattr(each, name, None) for each in (*used.globals.values(),)]
        if any(callable(each) and not isinstance(each, type) for each in candidates):
            return False
    return True


def _is_tree(factory: Any) -> bool:
    """Whether a factory does what `_tree` does."""
    sample = factory() if _is_constant(factory, may_recur=True) else None
    return type(sample) is defaultdict and not sample and sample.default_factory is factory


class Factories:
    """The factories that one store can find again."""

    def __init__(self) -> None:
        self._of_fields: dict[str, Factory] = {}

    def learn(self, field: str, default: object) -> None:
        """Remember the factory in a field's default, which can be any function."""
        if isinstance(default, defaultdict) and default.default_factory:
            self._of_fields[field] = default.default_factory

    def describe(self, factory: Any, values: Form) -> Any:
        factory = get_origin(factory) or factory  # list[int] builds a list.
        if factory is None:
            return None
        if factory in _BY_NAME.values():
            return factory.__name__
        if factory is values.kind:
            return _OF_VALUES
        for field, known in self._of_fields.items():
            if factory == known or (isfunction(factory) and _have_one_source(factory, known)):
                return field
        if _is_tree(factory):
            return _TREE
        sample = factory() if _is_constant(factory) else None
        if not _is_constant(factory) or not same(sample, factory()):
            raise Misfit(
                "the default_factory of this defaultdict does not always make the same value",
                "Set that factory in the field's default, or use a dict with setdefault().",
            )
        walk = Walk(math.inf)
        try:
            return {"makes": parse(values.write(sample, walk)), "types": walk.note}
        except Misfit as error:
            raise Misfit(f"what its default_factory makes does not fit: {error}") from error

    def find(self, description: Any, values: Form) -> Factory | None:
        if description is None:
            return None
        if description == _TREE:
            return _tree
        if isinstance(description, dict):
            return _Copies(values.read(description["makes"], description["types"]))
        # A factory that the class no longer has gives way to what the annotation says.
        return _BY_NAME.get(description) or self._of_fields.get(description, values.kind)


def _have_one_source(left: Any, right: Any) -> bool:
    """Whether two functions come from the same `lambda`, with nothing captured that may differ."""
    is_self_contained = not (left.__closure__ or left.__defaults__)
    return is_self_contained and left.__code__ is getattr(right, "__code__", None)
