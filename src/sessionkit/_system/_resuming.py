"""Runs code that is written once for blocking and async callers, without an event loop."""

from collections.abc import Coroutine, Generator
from typing import Any, TypeVar

T = TypeVar("T")


def run(operation: Coroutine[Any, Any, T] | Generator[Any, Any, T], sent: Any = None) -> T:
    """Resume an operation that has nothing more to wait for, and return its result."""
    try:
        operation.send(sent)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise AssertionError("A blocking operation tried to suspend.")
