"""Recognises a call that a client has sent again, and keeps the results to answer it with.

A session has 32 parts for results, and one for their index. All are read under the session's lock
and written with its commit, so a call and the memory of it are stored together or not at all.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple, Protocol

from .. import _arguments
from .._engine._drivers import Awaiting
from .._engine._head import RESULT_INDEX, RESULT_SLOTS, to_bytes
from .._errors import SessionError
from .._store._transaction import Transaction
from .._system._files import digest
from ._identity._caller import Caller

CallId = Callable[[Caller], str | None]

# Not VS Code's `vscode.requestId`, which names a whole chat request with all its calls.
_ID_KEYS = ("claudecode/toolUseId", "callId", "idempotencyKey")
_KEPT_FOR = 600 * 10**6  # Microseconds.
_MAX_BYTES = 64 * 1024
_TOOK_EFFECT = (
    "This call already took effect, so it was not run again. Its result could not be kept. "
    "Do not repeat it."
)


class ResultFormat(Protocol):
    """Turns a tool's result into JSON and back, as one framework does."""

    def dump(self, result: Any) -> dict[str, Any]: ...

    def load(self, stored: dict[str, Any]) -> Any: ...


class Called(NamedTuple):
    """What a client has called. `request` is the framework's object for its request, if any."""

    tool: str
    arguments: Mapping[str, Any]
    results: ResultFormat | None
    request: object


class _Entry(NamedTuple):
    fingerprint: str
    time: int
    slot: str


def _id_in_meta(caller: Caller) -> str | None:
    for key in _ID_KEYS:
        found = caller.meta.get(key)
        if type(found) is int or (isinstance(found, str) and found.strip()):
            return str(found)
    return None


def call_id_reader(replay: bool | CallId) -> CallId | None:
    """Check `replay=`, and return the function that finds a call's id."""
    if isinstance(replay, bool):
        return _id_in_meta if replay else None
    _arguments.plain_function("replay, if it is not True or False,", replay)

    def checked(caller: Caller) -> str | None:
        found = replay(caller)
        return None if found is None else _arguments.text("The result of replay", found)

    return checked


def _canonical(value: Any) -> str:
    """Spell an argument, which may have been validated, the same way in every process."""
    if isinstance(value, Mapping):
        return str(sorted((_canonical(key), _canonical(each)) for key, each in value.items()))
    if isinstance(value, set | frozenset):
        return str(sorted(map(_canonical, value)))
    if isinstance(value, list | tuple):
        return str(list(map(_canonical, value)))
    if hasattr(value, "model_fields_set"):  # A default may be new each time, such as the time.
        return _canonical({name: getattr(value, name) for name in value.model_fields_set})
    if is_dataclass(value):
        return _canonical([getattr(value, each.name, None) for each in fields(value)])
    if hasattr(value, "get_secret_value"):
        return repr(value.get_secret_value())
    text = repr(value)
    return type(value).__name__ if text == object.__repr__(value) else text  # Not its address.


def _to_json(value: object) -> bytes:
    return to_bytes(json.dumps(value, ensure_ascii=False))


def _is_json(value: object) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(each) for key, each in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)


def _entries(transaction: Transaction) -> list[_Entry]:
    """Those of the index that still count, oldest first."""
    if transaction.is_cleared:
        return []
    since = transaction.shared.engine.now() - _KEPT_FOR
    stored = json.loads(transaction.stored_parts.get(RESULT_INDEX, b"[]"))
    return [entry for entry in map(_Entry._make, stored) if entry.time >= since]


class Replay:
    """One call's use of its session's results: `find` before the tool runs, `keep` after it."""

    def __init__(self, call_id: str, called: Called) -> None:
        self._call = _canonical([call_id, called.tool, called.arguments])
        self._results = called.results
        # A tool may make the same call twice through its server, both with its own request's id.
        notes = {} if called.request is None else vars(called.request)
        self._earlier_in_request: Counter[str] = notes.setdefault("sessionkit_calls", Counter())
        self._found = b"{}"
        self.is_repeat = False

    async def find(self, transaction: Transaction) -> bool:
        """Whether this call has been committed before."""
        self._fingerprint = digest(f"{self._call}{self._earlier_in_request[self._call]}")
        for entry in _entries(transaction):
            if entry.fingerprint == self._fingerprint:
                with Awaiting() as io:
                    parts = await transaction.read_parts(io, [entry.slot])
                self._found = parts.get(entry.slot, self._found)
                self._earlier_in_request[self._call] += 1
                self.is_repeat = True
        return self.is_repeat

    def first_result(self) -> Any:
        """What the call that `find` found returned. Raises if that could not be kept."""
        stored = json.loads(self._found)
        if "value" in stored:
            return stored["value"]
        if "message" in stored and self._results is not None:
            return self._results.load(stored["message"])
        raise SessionError(_TOOK_EFFECT)

    def keep(self, transaction: Transaction, result: object) -> None:
        entries = _entries(transaction)
        if len(entries) == len(RESULT_SLOTS):
            del entries[0]
        used = {entry.slot for entry in entries}
        slot = next(each for each in RESULT_SLOTS if each not in used)
        entries.append(_Entry(self._fingerprint, transaction.shared.engine.now(), slot))
        transaction.new_parts[RESULT_INDEX] = _to_json(entries)
        transaction.new_parts[slot] = self._dump(result)
        self._earlier_in_request[self._call] += 1

    def _dump(self, result: object) -> bytes:
        # Whatever goes wrong here, the call itself has succeeded.
        with suppress(Exception):
            if _is_json(result):
                stored, pieces = {"value": result}, [result]
            elif self._results is not None and not isinstance(result, Iterator):
                message = self._results.dump(result)
                # A message holds the result twice, as text and as structured content.
                stored, pieces = {"message": message}, list(message.values())
            else:
                return b"{}"
            if all(len(_to_json(piece)) <= _MAX_BYTES for piece in pieces):
                return _to_json(stored)
        return b"{}"
