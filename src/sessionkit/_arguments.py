"""Checks for arguments. Each error names the argument."""

from __future__ import annotations

import os
from datetime import timedelta

Duration = timedelta | float


def seconds(name: str, value: object) -> float:
    """Return a duration in seconds, which may be zero or infinite."""
    if isinstance(value, timedelta):
        amount = float("inf") if value == timedelta.max else value.total_seconds()
    elif isinstance(value, int | float) and not isinstance(value, bool):
        amount = float(value)
    else:
        raise TypeError(
            f"{name} must be a timedelta or a number of seconds, not {type(value).__name__}."
        )
    if not amount >= 0:
        raise ValueError(f"{name} must be zero or more, not {value!r}.")
    return amount


def whole_number(name: str, value: object) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {type(value).__name__}.")
    if value < 0:
        raise ValueError(f"{name} must be zero or more, not {value}.")
    return value


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text, not {type(value).__name__}.")
    return str.__str__(value)  # A subclass, such as an enum member, is stored as its plain text.


def label(name: str, value: object) -> str:
    if not (checked := text(name, value)):
        raise ValueError(f"{name} must not be empty.")
    return checked


def path(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be text or a Path, not {type(value).__name__}.")
    return os.fsdecode(value)


def function(name: str, value: object) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {type(value).__name__}.")


def plain_function(name: str, value: object) -> None:
    """Refuse what cannot be called for an answer, such as an `async def`."""
    from inspect import iscoroutinefunction  # Late, since `sessionkit status` loads this module.

    function(name, value)
    if iscoroutinefunction(value) or iscoroutinefunction(type(value).__call__):
        raise TypeError(f"{name} must be a plain function, not an `async def`: nothing awaits it.")


def socket_timeout(name: str, value: object) -> float | None:
    """Return seconds, or `None` for no limit."""
    amount = float("inf") if value is None else seconds(name, value)
    if not amount:
        raise ValueError(f"{name} must be above zero, or None to wait for ever.")
    return None if amount == float("inf") else amount


def clock(value: object) -> None:
    now = value() if callable(value) else None
    # Beyond 9e9, a double loses microseconds.
    if not (isinstance(now, int | float) and abs(now) < 9e9):
        raise TypeError(
            "clock must be a function that returns seconds since the epoch, like time.time."
        )
