"""Looks at values whatever their annotation: is what was read back the same as what was written?"""

import math
import re
from collections import ChainMap, deque
from collections.abc import Iterator
from datetime import datetime, time, timezone, tzinfo
from decimal import Decimal
from functools import cached_property
from types import MappingProxyType, NoneType
from typing import Any
from zoneinfo import ZoneInfo

from ._shapes import fields, has_equality, has_fields

_ATOMS = {str, int, bool, NoneType}
_ABSENT = object()


def from_numpy(value: Any) -> Any:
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
        equal = left == right
        return bool(equal.all(axis=None) if hasattr(equal, "all") else equal)  # As for arrays.
    except Exception:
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


def offset_name(zone: tzinfo | None) -> str | None:
    """The name that the author gave to a fixed offset, as in `timezone(offset, "IST")`."""
    is_named = type(zone) is timezone and str(zone) != str(timezone(zone.utcoffset(None)))
    return str(zone) if is_named else None


def _parts(value: Any) -> list[tuple[str, Any]] | None:
    """What counts of a value that `==` would judge too kindly, each with the step to it."""
    if isinstance(value, list | tuple | deque | set | frozenset):
        items = (
            sorted(map(from_numpy, value), key=repr)
            if isinstance(value, set | frozenset)
            else value
        )
        bound = getattr(value, "maxlen", None)
        return [("", bound), *((f"[{index}]", item) for index, item in enumerate(items))]
    if isinstance(value, dict | MappingProxyType | ChainMap):
        traits = [list(value), getattr(value, "default_factory", None) is None]
        return [("", traits), *((f"[{key!r}]", item) for key, item in value.items())]
    if isinstance(value, float | Decimal | complex):
        return [("", str(value))]  # NaN is not equal to itself, and 1.10 is equal to 1.1.
    if isinstance(value, datetime | time):
        zone = value.tzinfo
        return [("", f"{value.isoformat()} {value.fold} {zone_key(zone)} {offset_name(zone)}")]
    if has_fields(type(value)):
        names = [*fields(type(value)), "__pydantic_extra__"]
        return [(f".{name}", getattr(value, name, _ABSENT)) for name in names]
    return None


def _pairs(left: Any, right: Any) -> Iterator[tuple[str, Any, Any, bool]]:
    """Two values and their parts side by side: the path, both, and if they match at that level."""
    waiting = [("", left, right)]
    seen = {}
    while waiting:
        path, left, right = waiting.pop()
        is_same_atom = type(left) in _ATOMS and type(left) is type(right) and left == right
        if is_same_atom or left is right or (id(left), id(right)) in seen:
            continue
        seen[id(left), id(right)] = left, right
        if type(left) is not type(right) and type(left := from_numpy(left)) is not type(right):
            yield path, left, right, type(left) is int and type(right) is float and left == right
        elif (parts := _parts(left)) is None:
            # Without `==` it comes from the author's own code, and there is no way to tell.
            yield path, left, right, not has_equality(type(left)) or are_equal(left, right)
        else:
            twins = _parts(right) or []
            yield path, left, right, len(parts) == len(twins)
            for (step, part), (_, twin) in zip(parts, twins, strict=False):
                waiting.append((path + step, part, twin))


def same(value: Any, back: Any) -> bool:
    """Whether what was read back is equal to a value, and behaves like it, all the way down.

    `==` alone takes True for 1, an enum for its text, and a fixed offset for a time zone.
    """
    return all(match for *_, match in _pairs(value, back))


def strays(value: Any) -> dict[str, Any]:
    """The attributes of an object that are no fields, and that no `cached_property` made."""
    kind = type(value)
    known = {"__orig_class__", *getattr(kind, "model_fields", ())}
    known.update(fields(kind) if has_fields(kind) else ())
    return {
        name: item
        for name, item in getattr(value, "__dict__", {}).items()
        if name not in known and not isinstance(getattr(kind, name, None), cached_property)
    } | (getattr(value, "__pydantic_private__", None) or {})


def lost_attribute(state: Any, back: Any) -> str | None:
    """The path of an attribute that is no field, and that a load did not bring back."""
    for path, value, twin, _ in _pairs(state, back):
        if has_fields(type(value)) or isinstance(
            value, str | int | float | bytes | set | list | dict
        ):
            for name, item in strays(value).items():
                other = getattr(twin, name, _ABSENT)
                if not (same(item, other) and same(_inner_state(item), _inner_state(other))):
                    return f"{path}.{name}"
    return None


def _inner_state(value: Any) -> Any:
    """What tells two objects without `==` apart, such as two `Random`s."""
    try:
        return None if has_equality(type(value)) else value.__getstate__()
    except TypeError:  # It is a class, or cannot be pickled.
        return None
