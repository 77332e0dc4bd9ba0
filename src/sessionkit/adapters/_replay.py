"""Recognises a call that a client has sent again, and keeps the results to answer it with.

A session has 32 parts for results, and one for their index. All are read under the session's lock
and written with its commit, so a call and the memory of it are stored together or not at all.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from .._errors import SessionError
from .._store import _for_adapters as blocks
from .._store._for_adapters import RESULT_INDEX, RESULT_SLOTS
from .._store._session import Session
from .._system._files import digest
from ._identity._caller import Identifier, call_id, checked, random_call_id

_KEPT_FOR = 600 * 10**6  # Microseconds.
_MAX_BYTES = 64 * 1024
_TOOK_EFFECT = (
    "This call already took effect, so it was not run again. Its result could not be kept. "
    "Do not repeat it."
)


class ResultFormat:
    """Turns a tool's result into JSON and back, as one framework does. This one knows none."""

    def check(self, result: Any) -> None:
        """Raise if the framework or the client would refuse it."""

    def dump(self, result: Any) -> dict[str, Any]:
        raise NotImplementedError

    def load(self, stored: dict[str, Any]) -> Any:
        raise SessionError(_TOOK_EFFECT)


def call_id_reader(replay: bool | Identifier | None) -> Identifier | None:
    """Check `replay=`, and return the function that finds a call's id."""
    if replay is None:
        return random_call_id
    if isinstance(replay, bool):
        return call_id if replay else None
    return checked("replay", replay)


def _spelled(value: object) -> str:
    """The same text for the same arguments. Its digest is stored, so it must never change."""
    if isinstance(value, Mapping):
        return str(sorted((_spelled(key), _spelled(each)) for key, each in value.items()))
    if isinstance(value, list | tuple):
        return str(list(map(_spelled, value)))
    return repr(value)


def _to_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "surrogatepass")


def _is_json(value: object) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(each) for key, each in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)


class Replay:
    """One call's use of its session's results: `find` before the tool runs, `keep` after it.

    Args:
        sent: What the call has in common with its repeats.
        request: The framework's object for the client's request, if there is one.
    """

    _has_edited = False
    _is_counted = False

    def __init__(
        self, sent: object, results: ResultFormat, request: object, clock: Callable[[], int]
    ) -> None:
        self._call = _spelled(sent)
        self._results = results
        self._clock = clock
        # A tool may make the same call twice through its server, both with its own request's id.
        notes = {} if request is None else vars(request)
        self._earlier_in_request: Counter[str] = notes.setdefault("sessionkit_calls", Counter())

    def _index(self, session: Session[Any]) -> dict[str, tuple[int, str]]:
        """The time and the slot of each call that still counts, by fingerprint and oldest first."""
        stored, since = json.loads(blocks.result_index(session) or b"[]"), self._clock() - _KEPT_FOR
        return {fingerprint: (time, slot) for fingerprint, time, slot in stored if time >= since}

    async def find(self, session: Session[Any]) -> bytes | None:
        """What was kept of this call, if it has been committed before."""
        if not self._is_counted:
            self._fingerprint = digest(f"{self._call}{self._earlier_in_request[self._call]}")
        if entry := self._index(session).get(self._fingerprint):
            self._count()
            return await blocks.read_result(session, entry[1]) or b"{}"
        blocks.before_each_edit(session, self._note_edit)
        return None

    def _count(self) -> None:
        """Once, however often middleware runs it, and before the next call gets the session."""
        self._earlier_in_request[self._call] += not self._is_counted
        self._is_counted = True

    def first_result(self, found: bytes) -> Any:
        """What the call that `find` found returned. Raises if that could not be kept."""
        stored = json.loads(found)
        if "value" in stored:
            return stored["value"]
        if "message" in stored:
            return self._results.load(stored["message"])
        raise SessionError(_TOOK_EFFECT)

    async def keep(self, session: Session[Any], result: object, runs_again: bool) -> None:
        """A read-only call is kept only if it has edited, and by one more edit."""
        if not blocks.is_readonly(session):
            self._put(session, self._dump(result))
        elif self._has_edited:
            with suppress(SessionError):  # A repeat is then told that the call has taken effect.
                async with session.edit() as latest:
                    blocks.before_each_edit(session, lambda _: None)
                    self._put(latest, None if runs_again else self._dump(result))

    def _put(self, session: Session[Any], kept: bytes | None) -> None:
        """Replace what the session has of this call. With `None`, it has nothing."""
        index, parts = self._index(session), {}
        index.pop(self._fingerprint, None)
        entries = [(call, *entry) for call, entry in index.items()][1 - len(RESULT_SLOTS) :]
        if kept is not None:
            used = {slot for _, _, slot in entries}
            slot = next(each for each in RESULT_SLOTS if each not in used)
            entries.append((self._fingerprint, self._clock(), slot))
            parts[slot] = kept
        blocks.keep_results(session, parts | {RESULT_INDEX: _to_json(entries)})
        self._count()

    def _note_edit(self, session: Session[Any]) -> None:
        """A read-only tool takes effect with its first `edit()`, long before it has a result."""
        if self._fingerprint not in self._index(session):
            self._put(session, b"{}")
        elif not self._has_edited:
            raise SessionError(_TOOK_EFFECT)
        self._has_edited = True

    def _dump(self, result: object) -> bytes:
        # Whatever goes wrong here, the call itself has succeeded.
        with suppress(Exception):
            if _is_json(result):
                stored, pieces = {"value": result}, [result]
            elif not isinstance(result, Iterator):
                message = self._results.dump(result)
                # A message holds the result twice, as text and as structured content.
                stored, pieces = {"message": message}, list(message.values())
            else:
                return b"{}"
            if all(len(_to_json(piece)) <= _MAX_BYTES for piece in pieces):
                return _to_json(stored)
        return b"{}"
