"""Counters and alerts. They are stored as one mapping, told apart by a prefix."""

import json
from collections.abc import Mapping

from .._errors import LimitExceeded
from ._encryption import Cipher
from ._head import Head, damaged

Tallies = dict[str, float]

COUNTER, ALERT = "c:", "a:"
# Adapters add to these directly, so that a session whose names are used up can still be called.
TOOL_CALLS, TOOL_ERRORS = f"{COUNTER}tool_calls", f"{COUNTER}tool_errors"
ADAPTERS_OWN = frozenset([TOOL_CALLS, TOOL_ERRORS])
_MAX_NAMES = 256

_dumps = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_loads = json.JSONDecoder().raw_decode


def of_kind(kind: str, tallies: Tallies) -> Tallies:
    named = sorted(tallies.items())
    return {name.removeprefix(kind): amount for name, amount in named if name.startswith(kind)}


def added(base: Tallies, amounts: Mapping[str, float]) -> Tallies:
    total = base.copy()
    for name, amount in amounts.items():
        total[name] = total.get(name, 0) + amount
    return total


def checked(kind: str, amounts: Tallies) -> Tallies:
    """An author's amounts under their stored names."""
    for name, amount in amounts.items():
        if not 0 < len(name) <= 512:
            raise ValueError("The name of a counter or an alert must have 1 to 512 characters.")
        if not isinstance(amount, int | float) or isinstance(amount, bool):
            raise TypeError(f"The amount for {name} must be a number, not {type(amount).__name__}.")
        if not abs(amount) <= 2**53:
            raise ValueError(f"The amount for {name} must be a finite number within 2**53.")
    return {kind + name: amount for name, amount in amounts.items()}


def without_room(base: Tallies, amounts: Mapping[str, float]) -> set[str]:
    """The new names among `amounts`, if there is no room for all of them."""
    new = amounts.keys() - base.keys() - ADAPTERS_OWN
    return new if len(base) + len(new) > _MAX_NAMES else set()


def with_room(base: Tallies, amounts: Mapping[str, float], *, may_leave_out: bool) -> Tallies:
    """The sums. If there is no room for all new names, those are left out, or it raises."""
    total = added(base, amounts)
    if len(total) <= _MAX_NAMES or not (refused := without_room(base, amounts)):
        return total
    if may_leave_out:
        return {name: amount for name, amount in total.items() if name not in refused}
    raise LimitExceeded(
        f"A session has at most {_MAX_NAMES} counters and alerts. Use a fixed set of names."
    )


def read(head: Head, key: str, cipher: Cipher) -> Tallies:
    if not head.tallies:
        return {}
    try:
        tallies: Tallies = _loads(cipher.unseal_text(head.tallies, key, head.uid, "tallies"))[0]
    except ValueError as error:
        raise damaged("tallies") from error
    return tallies


def write(head: Head, key: str, cipher: Cipher, tallies: Tallies) -> None:
    head.tallies = cipher.seal_text(_dumps(tallies), key, head.uid, "tallies")
