"""Compares a value with what it reads back as, and finds the field to blame."""

from collections import deque
from collections.abc import Callable, Iterator
from decimal import Decimal
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from ._shapes import field_hints, is_frozen, is_model, is_record


def same(left: Any, right: Any) -> bool:
    """Equal and of the same type all the way down: `==` alone takes True for 1 and an enum for its text."""
    kind = type(left)
    if kind is not type(right):
        return False
    if kind is str or kind is int:
        return bool(left == right)
    if isinstance(left, float | Decimal):
        return str(left) == str(right)  # NaN is not equal to itself.
    if is_record(kind) or is_model(kind):
        return all(same(getattr(left, name, None), getattr(right, name, None)) for name in field_hints(kind))
    if isinstance(left, dict):
        return same(list(left.items()), list(right.items()))
    if isinstance(left, list | tuple | deque):
        return len(left) == len(right) and all(map(same, left, right))
    if isinstance(left, set | frozenset):
        twins = {item: item for item in right}
        return len(left) == len(right) and all(item in twins and same(item, twins[item]) for item in left)
    # What is left may come from the author's own hooks, and need not have a usable `==`.
    equal = left == right
    return equal is not False or not any("__eq__" in vars(base) for base in kind.__mro__[:-1])


def share_a_part(left: Any, right: Any) -> bool:
    """Whether changing one value in place could change the other."""
    kind = type(left)
    if left is right and (kind.__hash__ is None or (is_record(kind) and not is_frozen(kind))):
        return True
    if is_record(kind) or is_model(kind):
        return any(share_a_part(getattr(left, name, None), getattr(right, name, None)) for name in field_hints(kind))
    if isinstance(left, dict) and isinstance(right, dict):
        return any(map(share_a_part, left.values(), right.values()))
    return kind in (list, tuple) and type(right) is kind and any(map(share_a_part, left, right))


def _parts(value: Any, hint: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield the path, value and annotation of each part, if the value has the shape that its annotation asks for."""
    if get_origin(hint) in (Union, UnionType) and get_args(hint)[1:] == (NoneType,):
        hint = get_args(hint)[0]
    kind, arguments = type(value), get_args(hint)
    if kind is hint and (is_record(kind) or is_model(kind)):
        yield from ((f".{name}", getattr(value, name, None), each) for name, each in field_hints(kind).items())
    elif kind in (list, dict) and (hint is Any or (get_origin(hint) or hint) is kind):
        items = enumerate(value) if kind is list else value.items()
        yield from ((f"[{key!r}]", item, arguments[-1] if arguments else Any) for key, item in items)


def blame(value: Any, hint: Any, trouble: Callable[[Any, Any], str | None]) -> tuple[str, str | None]:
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
