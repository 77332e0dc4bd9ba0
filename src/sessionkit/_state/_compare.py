"""Looks at values whatever their annotation: are two the same, and how large is one?"""

import math
from collections import deque
from collections.abc import Iterator
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any

from ._shapes import field_hints, has_fields, is_frozen, is_record, part_names
from ._zones import offset_name, zone_key

_NUMBERS = (float, Decimal, complex)
_MOMENTS = (datetime, time)
_SEQUENCES = (list, tuple, deque)
_SETS = (set, frozenset)


def plain(value: Any) -> Any:
    """The Python value that a scalar of numpy or pandas is equal to, else the value itself."""
    if not type(value).__module__.startswith(("numpy", "pandas")):
        return value
    if hasattr(value, "to_pytimedelta"):
        converted = value.to_pytimedelta()
    elif hasattr(value, "to_pydatetime") and hasattr(value, "nanosecond"):
        converted = value.to_pydatetime(warn=False) if value == value else value  # Not NaT.
    elif getattr(value, "shape", None) == () and hasattr(value, "item"):
        converted = value.item()
        if value.dtype.kind in "mM" and type(converted) is int:  # A time in nanoseconds.
            rounded = value.astype(f"{value.dtype.kind}8[us]")
            return rounded.item() if rounded == value else value
    else:
        return value
    is_nan = type(converted) is float and math.isnan(converted)
    return converted if is_nan or are_equal(value, converted) else value


def are_equal(left: Any, right: Any) -> bool:
    try:
        return bool(left == right)
    except Exception:  # Arrays have no truth value.
        return False


def same(value: Any, back: Any) -> bool:
    """Whether what was read back is equal to a value, and behaves like it, all the way down.

    `==` alone takes True for 1, an enum for its text, and a fixed offset for a time zone.
    """
    kind = type(value)
    if value is back:
        return True
    if kind is not type(back):
        if kind is int and type(back) is float:
            return bool(value == back)
        converted = plain(value)
        return converted is not value and same(converted, back)
    if kind is str or kind is int or isinstance(value, Enum):
        return bool(value == back)
    if isinstance(value, _NUMBERS):
        return str(value) == str(back)  # NaN is not equal to itself, and 1.10 is equal to 1.1.
    if isinstance(value, _SEQUENCES):
        is_bounded_alike = getattr(value, "maxlen", None) == getattr(back, "maxlen", None)
        return is_bounded_alike and len(value) == len(back) and all(map(same, value, back))
    if isinstance(value, dict):
        return (
            len(value) == len(back)
            and all(map(same, value, back))
            and all(map(same, value.values(), back.values()))
            and _make_the_same(value, back)
        )
    if isinstance(value, _MOMENTS):
        return bool(value == back or value.isoformat() == back.isoformat()) and (
            _zone_of(value) == _zone_of(back)
        )
    if has_fields(kind):
        return all(
            same(getattr(value, name, None), getattr(back, name, None)) for name in part_names(kind)
        )
    if isinstance(value, _SETS):
        twins = {item: item for item in back}
        return len(value) == len(back) and all(
            item in twins and same(item, twins[item]) for item in value
        )
    # What is left may come from the author's own hooks, and need not have a usable `==`.
    equal = value == back
    return equal is not False or not any("__eq__" in vars(base) for base in kind.__mro__[:-1])


def _zone_of(moment: datetime | time) -> object:
    return zone_key(moment.tzinfo), offset_name(moment.tzinfo), moment.utcoffset(), moment.fold


def _make_the_same(left: Any, right: Any) -> bool:
    """Whether two dicts give the same for a missing key."""
    first, second = getattr(left, "default_factory", None), getattr(right, "default_factory", None)
    if first is None or second is None or first is second:
        return first is second
    made, twin = first(), second()
    factories = getattr(made, "default_factory", None), getattr(twin, "default_factory", None)
    if factories == (first, second):  # Each makes its own kind without end.
        return type(made) is type(twin) and bool(made == twin)
    return same(made, twin)


def weight(value: Any, limit: float, known: dict[int, float] | None = None) -> float:
    """About the fewest characters of JSON that a value takes. Counting stops above `limit`.

    A value that contains itself has an infinite weight.
    """
    kind = type(value)
    if kind is str or kind is bytes:
        return len(value)
    if kind is int or kind is float or value is None:
        return 0
    known = {} if known is None else known
    if id(value) not in known:
        known[id(value)] = math.inf
        total: float = 0
        for part in _parts(value):
            total += 1 + weight(part, limit - total, known)
            if total > limit or total == math.inf:
                break
        known[id(value)] = total
    return known[id(value)]


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        for key, item in value.items():
            # pydantic wraps what is annotated as Iterable, and saving would use the wrapper up.
            if type(item).__name__ == "ValidatorIterator":
                value[key] = list(item)
            yield key
            yield value[key]
    elif isinstance(value, _SEQUENCES + _SETS):
        yield from value
    elif has_fields(type(value)):
        for name in part_names(type(value)):
            yield getattr(value, name, None)


def share_a_part(left: Any, right: Any) -> bool:
    """Whether changing one value in place could change the other."""
    kind = type(left)
    if left is right and (kind.__hash__ is None or (is_record(kind) and not is_frozen(kind))):
        return True
    if has_fields(kind):
        return any(
            share_a_part(getattr(left, name, None), getattr(right, name, None))
            for name in field_hints(kind)
        )
    if isinstance(left, dict) and isinstance(right, dict):
        return any(map(share_a_part, left.values(), right.values()))
    return kind in (list, tuple) and type(right) is kind and any(map(share_a_part, left, right))
