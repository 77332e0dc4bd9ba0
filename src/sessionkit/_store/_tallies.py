"""Counters and alerts. They are stored as one mapping, told apart by a prefix."""

from .._errors import LimitExceeded
from ..backends._interface import Tallies

COUNTER, ALERT = "c:", "a:"
# Adapters add to these directly, so that a session whose names are used up can still be called.
TOOL_CALLS, TOOL_ERRORS = f"{COUNTER}tool_calls", f"{COUNTER}tool_errors"
_MAX_NAMES = 256


def of_kind(kind: str, tallies: Tallies) -> Tallies:
    return {
        name[len(kind) :]: amount
        for name, amount in sorted(tallies.items())
        if name.startswith(kind)
    }


def added(base: Tallies, amounts: Tallies) -> Tallies:
    return base | {name: base.get(name, 0) + amount for name, amount in amounts.items()}


def add(kind: str, amounts: Tallies, pending: Tallies, stored: Tallies) -> None:
    """Add all of `amounts` to `pending`, or none."""
    for name, amount in amounts.items():
        if not 0 < len(name) <= 512:
            raise ValueError("The name of a counter or an alert must have 1 to 512 characters.")
        if not isinstance(amount, int | float) or isinstance(amount, bool):
            raise TypeError(f"The amount for {name} must be a number, not {type(amount).__name__}.")
        if not abs(amount) <= 2**53:
            raise ValueError(f"The amount for {name} must be a finite number within 2**53.")
    named = {kind + name: amount for name, amount in amounts.items()}
    new = [name for name in named if name not in stored and name not in pending]
    if new and len(stored.keys() | pending.keys()) + len(new) > _MAX_NAMES:
        raise LimitExceeded(
            f"A session has at most {_MAX_NAMES} counters and alerts. Use a fixed set of names."
        )
    for name, amount in named.items():
        pending[name] = pending.get(name, 0) + amount
