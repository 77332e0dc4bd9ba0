"""Names the factory of a `defaultdict` without calling it, and finds it again.

Stored data can only choose among factories that the program already has: a built-in class, the
class of the values, or one from a field's default. Version 1.1 also stored the value that a
factory makes, and trees. Those load, and are stored again as they were.
"""

from collections import Counter, OrderedDict, defaultdict, deque
from copy import deepcopy
from functools import partial
from typing import Any, get_origin

from ._form import Form
from ._problems import Refused
from ._scalars import SCALARS

_CLASSES = (list, tuple, set, frozenset, deque, dict, OrderedDict, Counter, defaultdict, *SCALARS)


def _tree() -> defaultdict[Any, Any]:
    return defaultdict(_tree)


class _Copies:
    """Makes copies of one stored value."""

    def __init__(self, description: dict[str, Any], values: Form) -> None:
        self.description = description
        self._sample = values.read_back(description["makes"], description["types"] or {})

    def __call__(self) -> Any:
        return deepcopy(self._sample)


class Factories:
    """The factories that one store can find again."""

    def __init__(self) -> None:
        self._by_name: dict[str, Any] = {kind.__name__: kind for kind in _CLASSES} | {"tree": _tree}

    def learn(self, field: str, default: object) -> None:
        """Remember the factory in a field's default, which can be any function."""
        if isinstance(default, defaultdict) and default.default_factory:
            self._by_name[field] = default.default_factory

    def describe(self, factory: Any, values: Form) -> Any:
        factory = get_origin(factory) or factory  # list[int] builds a list.
        if factory is None:
            return None
        if isinstance(factory, _Copies):
            return factory.description
        for name, known in [*self._by_name.items(), ("values", values.kind)]:
            if _source(factory) == _source(known):
                return name
        raise Refused(
            "the default_factory of this defaultdict is neither a built-in class, the class of its "
            "values, nor the factory in the field's default",
            "Set that factory in the field's default, or use a dict with setdefault().",
        )

    def find(self, description: Any, values: Form) -> Any:
        if isinstance(description, dict):
            return _Copies(description, values)
        # A factory that the class no longer has gives way to what the annotation says.
        return description and self._by_name.get(description, values.kind)


def _source(factory: Any) -> object:
    """Each default has a `lambda` or a `partial` of its own. Those made alike count as one."""
    if hasattr(factory, "__code__") and not hasattr(factory, "__self__"):
        return id(factory.__code__), factory.__closure__, factory.__defaults__
    if isinstance(factory, partial):
        return _source(factory.func), factory.args, factory.keywords
    return factory
