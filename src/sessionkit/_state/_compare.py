"""Looks at values whatever their annotation: are two the same, and do they share a part?"""

import math
import re
from collections import ChainMap, deque
from collections.abc import Iterator
from datetime import datetime, time, tzinfo
from decimal import Decimal
from enum import Enum
from functools import cached_property
from types import MappingProxyType
from typing import Any
from zoneinfo import ZoneInfo

from ._shapes import field_names, has_fields, is_frozen, is_model

_ATOMS = {str, int, bool, type(None)}
_ABSENT = object()


def plain(value: Any) -> Any:
    """The Python value that a scalar of numpy or pandas is equal to, else the value itself."""
    if not type(value).__module__.startswith(("numpy", "pandas")):
        return value
    converted = value
    if hasattr(value, "to_pytimedelta"):
        converted = value.to_pytimedelta()
    elif hasattr(value, "to_pydatetime") and hasattr(value, "nanosecond") and value == value:
        converted = value.to_pydatetime(warn=False)
    elif getattr(value, "shape", None) == () and hasattr(value, "item"):
        converted = value.item()
        if value.dtype.kind in "mM" and type(converted) is int:  # A time in nanoseconds.
            rounded = value.astype(f"{value.dtype.kind}8[us]")
            return rounded.item() if rounded == value else value
    is_nan = type(converted) is float and math.isnan(converted)
    return converted if is_nan or are_equal(value, converted) else value


def are_equal(left: Any, right: Any) -> bool:
    try:
        return bool(left == right)
    except Exception:  # Arrays have no truth value.
        return False


def zone_key(zone: tzinfo | None) -> str | None:
    """The name of a zone such as Europe/Paris, or `None` for a fixed offset."""
    if isinstance(zone, ZoneInfo):
        return zone.key
    if zone is None or zone.utcoffset(None) is not None:
        return None
    # pytz and dateutil show the name only in their repr.
    found = re.search(r"(?:TzInfo '|/zoneinfo/)([\w/+-]+)'", repr(zone))
    return found[1] if found else None


def _parts(value: Any) -> list[tuple[str, Any]] | None:
    """What is stored of a container or a class, each with the step that leads to it."""
    if isinstance(value, list | tuple | deque):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    if isinstance(value, dict | MappingProxyType | ChainMap):
        return [part for key, item in value.items() for part in (("", key), (f"[{key!r}]", item))]
    if not has_fields(type(value)):
        return None
    fields = [(f".{name}", getattr(value, name, _ABSENT)) for name in field_names(type(value))]
    return [*fields, ("", value.model_extra)] if is_model(type(value)) else fields


def _pairs(left: Any, right: Any) -> Iterator[tuple[str, Any, Any, bool | None]]:
    """Two values and their parts side by side: the path, both, and if they have as many parts."""
    waiting = [("", left, right)]
    seen = {}
    while waiting:
        path, left, right = waiting.pop()
        is_one_class = type(left) is type(right)
        if (is_one_class and type(left) in _ATOMS and left == right) or (
            (id(left), id(right)) in seen
        ):
            continue
        seen[id(left), id(right)] = left, right
        parts = _parts(left) if is_one_class else None
        twins = parts is not None and _parts(right)
        yield path, left, right, None if parts is None else len(parts) == len(twins or ())
        for (step, part), (_, twin) in zip(parts or (), twins or (), strict=False):
            waiting.append((path + step, part, twin))


def same(value: Any, back: Any) -> bool:
    """Whether what was read back is equal to a value, and behaves like it, all the way down.

    `==` alone takes True for 1, an enum for its text, and a fixed offset for a time zone.
    """
    if value is back:
        return True
    if type(value) in _ATOMS or type(value) in (float, datetime):
        return _are_alike(value, back)
    return all(
        _are_alike(left, right) if match is None else match and _traits(left) == _traits(right)
        for _, left, right, match in _pairs(value, back)
    )


def _traits(container: Any) -> object:
    factory = getattr(container, "default_factory", None)
    return getattr(container, "maxlen", None), factory is None


def _are_alike(value: Any, back: Any) -> bool:
    """`same` for values without parts."""
    kind = type(value)
    if kind is not type(back):
        if kind is int and type(back) is float:
            return bool(value == back)
        return plain(value) is not value and same(plain(value), back)
    if value is back or kind in _ATOMS:
        return value is back or bool(value == back)
    if isinstance(value, float | Decimal | complex):
        return str(value) == str(back)  # NaN is not equal to itself, and 1.10 is equal to 1.1.
    if isinstance(value, datetime | time):
        return _clock(value) == _clock(back)
    if isinstance(value, set | frozenset):
        twins = {item: item for item in back}
        return len(value) == len(back) and all(same(each, twins.get(each)) for each in value)
    if not _has_equality(value):
        return True  # It comes from the author's own code, and there is no way to tell.
    equal = value == back
    return bool(equal.all(axis=None) if hasattr(equal, "all") else equal)


def _has_equality(value: Any) -> bool:
    return any("__eq__" in vars(base) for base in type(value).__mro__[:-1])


def _clock(moment: datetime | time) -> object:
    zone = moment.tzinfo
    if zone is None:
        return moment, moment.fold
    return moment.replace(tzinfo=None), moment.fold, moment.utcoffset(), zone_key(zone)


def strays(value: Any) -> dict[str, Any]:
    """The attributes of an object that are no fields, and that no `cached_property` made."""
    kind = type(value)
    known = {"__orig_class__", *getattr(kind, "model_fields", ())}
    known.update(field_names(kind) if has_fields(kind) else ())
    return {
        name: item
        for name, item in getattr(value, "__dict__", {}).items()
        if name not in known and not isinstance(getattr(kind, name, None), cached_property)
    } | (getattr(value, "__pydantic_private__", None) or {})


def lost_attribute(state: Any, back: Any) -> str | None:
    """The path of an attribute that is no field, and that a load did not bring back."""
    for path, value, twin, match in _pairs(state, back):
        if match is None and not isinstance(value, str | int | float | bytes | set):
            continue
        for name, item in strays(value).items():
            other = getattr(twin, name, _ABSENT)
            if not (same(item, other) and same(_inner_state(item), _inner_state(other))):
                return f"{path}.{name}"
    return None


def _inner_state(value: Any) -> Any:
    """What tells two objects without `==` apart, such as two `Random`s."""
    try:
        return value.__getstate__() if not _has_equality(value) else None
    except TypeError:  # It is a class, or cannot be pickled.
        return None


def share_a_part(left: Any, right: Any) -> bool:
    """Whether changing one value in place could change the other."""
    return any(one is other and is_mutable(one) for _, one, other, _ in _pairs(left, right))


def is_mutable(value: Any) -> bool:
    kind = type(value)
    if has_fields(kind):
        return not is_frozen(kind)
    # An object with attributes and without `==` is hashable, and may well change.
    is_open = hasattr(value, "__dict__") and not (callable(value) or isinstance(value, Enum))
    return kind.__hash__ is None or (is_open and not _has_equality(value))
