"""Reads and removes a namespace's keys of format 1, through `format1.lua`."""

import json
from pathlib import Path
from typing import Any

from .._format1 import NOT_TEXT, PAGE_BYTES, TOTALS, OldEnding, OldEntry, OldSession, Summary
from ._client import Client
from ._script import declared_keys, prefix

_SCRIPT = Path(__file__).with_name("format1.lua").read_bytes()


class RedisReader:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._namespace = namespace

    def summary(self) -> Summary | None:
        origin, bounds, *totals = self._run("summary")
        named = dict(zip(TOTALS, map(_number, totals), strict=True))
        return None if origin is None else Summary(origin.decode("latin-1"), bounds or b"", named)

    def sessions(self, after: int, limit: int) -> list[OldSession | OldEnding]:
        return [_session(*each) for each in self._run("sessions", f"({after}", limit, PAGE_BYTES)]

    def endings(self, after: int, limit: int) -> list[OldEnding]:
        page = self._run("endings", f"({after}", limit)
        return [OldEnding(*each) for each in page]

    def remove_some(self, limit: int) -> bool:
        return bool(self._run("remove_some", "-inf", limit))

    def _run(self, *arguments: str | int) -> Any:
        script = ("EVAL", _SCRIPT, *declared_keys(self._namespace), prefix(self._namespace))
        return self._client.send(self._namespace, (*script, *map(str, arguments)))


def _session(owner: bytes, name: bytes, sequence: int, *keys: Any) -> OldSession | OldEnding:
    """A key of the wrong type is `None`."""
    head, tallies, turns, changes = keys
    if not any(head or ()):  # Only its place in the order is left.
        return OldEnding(owner, name, sequence, b"")
    uid, state, *numbers = head
    contents = state, _tallies(tallies), _entries(turns), _entries(changes)
    return OldSession._make([owner, name, sequence, uid or b"", *map(_number, numbers), *contents])


def _number(stored: bytes | None) -> int:
    try:
        return int(float(stored or 0))
    except (ValueError, OverflowError):
        return 0


def _to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _entries(stored: list[bytes] | None) -> list[OldEntry]:
    return [(NOT_TEXT, None, 0)] if stored is None else [_entry(each) for each in stored]


def _entry(stored: bytes) -> OldEntry:
    try:
        _, at, first, second = json.loads(stored)
        return _to_bytes(first), None if second is None else _to_bytes(second), int(at)
    except (ValueError, TypeError, AttributeError, OverflowError):
        return NOT_TEXT + stored, None, 0


def _tallies(stored: list[bytes] | None) -> bytes | None:
    if stored is None:
        return b"damaged"
    try:
        tallies = {
            name.decode("utf-8", "surrogatepass"): (
                int(amount) if amount.lstrip(b"-").isdigit() else float(amount)
            )
            for name, amount in zip(stored[::2], stored[1::2], strict=True)
        }
    except ValueError:
        return b"damaged"
    return _to_bytes(json.dumps(tallies, ensure_ascii=False)) if tallies else None
