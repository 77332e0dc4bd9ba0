"""Compares a value with what it reads back as, and finds the field to blame."""

from collections import deque
from collections.abc import Callable, Iterator
from decimal import Decimal
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from ._shapes import field_hints, has_fields, is_frozen, is_model, is_record


def same(left: Any, right: Any) -> bool:
    """Equal and of the same type all the way down: `==` alone takes True for 1 and an enum for its text."""
    kind = type(left)
    if kind is not type(right):
        return False
    if kind is str or kind is int or isinstance(left, Enum):
        return bool(left == right)
    if isinstance(left, float | Decimal):
        return str(left) == str(right)  # NaN is not equal to itself.
    if has_fields(kind):
        return differing_field(left, right) is None
    if isinstance(left, dict):
        return same(list(left.items()), list(right.items())) and same(
            _default_item(left), _default_item(right)
        )
    if isinstance(left, list | tuple | deque):
        is_bounded_alike = getattr(left, "maxlen", None) == getattr(right, "maxlen", None)
        return is_bounded_alike and len(left) == len(right) and all(map(same, left, right))
    if isinstance(left, set | frozenset):
        twins = {item: item for item in right}
        return len(left) == len(right) and all(
            item in twins and same(item, twins[item]) for item in left
        )
    # What is left may come from the author's own hooks, and need not have a usable `==`.
    equal = left == right
    return equal is not False or not any("__eq__" in vars(base) for base in kind.__mro__[:-1])


def _default_item(mapping: Any) -> Any:
    return mapping.default_factory() if getattr(mapping, "default_factory", None) else None


def differing_field(left: Any, right: Any) -> str | None:
    """The first field in which two records or models of one class differ."""
    is_lenient = is_model(
        type(left)
    )  # pydantic's own rules turn 0 into 0.0, and may turn an enum into its value.
    for name in (*field_hints(type(left)), *(["model_extra"] if is_lenient else [])):
        first, second = getattr(left, name, None), getattr(right, name, None)
        if not (
            same(first, second)
            or (is_lenient and (first.value if isinstance(first, Enum) else first) == second)
        ):
            return name
    return None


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


def _parts(value: Any, hint: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield the path, value and annotation of each part, if the value has the shape that its annotation asks for."""
    if get_origin(hint) in (Union, UnionType) and get_args(hint)[1:] == (NoneType,):
        hint = get_args(hint)[0]
    kind, arguments = type(value), get_args(hint)
    if kind is hint and has_fields(kind):
        yield from (
            (f".{name}", getattr(value, name, None), each)
            for name, each in field_hints(kind).items()
        )
    elif kind in (list, dict) and (hint is Any or (get_origin(hint) or hint) is kind):
        items = enumerate(value) if kind is list else value.items()
        yield from (
            (f"[{key!r}]", item, arguments[-1] if arguments else Any) for key, item in items
        )


def blame(
    value: Any, hint: Any, trouble: Callable[[Any, Any], str | None]
) -> tuple[str, str | None]:
    """Return the path of the innermost part for which `trouble` has a complaint, and that complaint."""
    path, complaint = "state", trouble(value, hint)
    seen: set[int] = set()
    while id(value) not in seen and len(seen) < 20:
        seen.add(id(value))
        for step, part, part_hint in _parts(value, hint):
            if inner := trouble(part, part_hint):
                path, complaint, value, hint = path + step, inner, part, part_hint
                break
    return path, complaint
