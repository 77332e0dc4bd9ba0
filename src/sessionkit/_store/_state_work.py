"""Keeps the work on a large state off an async caller's event loop."""

from collections.abc import Callable
from typing import TypeVar

from .._engine._drivers import Driver
from .._state._codec import NotBrief, is_large

T = TypeVar("T")


async def loading(io: Driver, load: Callable[[bytes | None], T], stored: bytes | None) -> T:
    """Return `load(stored)`."""
    return await io.call(load, stored) if is_large(stored) else load(stored)


async def saving(io: Driver, save: Callable[[bool], T]) -> T:
    """Return `save(brief)`. Only saving shows a state's size, so a brief try comes first."""
    try:
        return save(not io.blocks)
    except NotBrief:
        pass
    return await io.call(save, False)
