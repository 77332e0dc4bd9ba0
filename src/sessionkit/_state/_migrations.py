"""Runs migrations, which see plain JSON, and keeps each note with its value wherever that goes."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

from ._form import Note, note_of_part
from ._problems import Misfit

Migration = Callable[[dict[str, Any]], dict[str, Any]]


def migrate(
    state: Any, note: Note, migrations: Iterable[tuple[int, Migration]]
) -> tuple[Any, Note]:
    """Return the state and its note after the numbered migrations. Raises `Misfit`."""
    for index, migration in migrations:
        follower = _Follower(state, note) if note else None
        try:
            state = migration(state)
        except Exception as error:
            raise Misfit(f"migrations[{index}] raised {type(error).__name__}") from error
        if not isinstance(state, dict):
            raise Misfit(f"migrations[{index}] returned {type(state).__name__} instead of a dict")
        if follower:
            note = follower.note_of(state)
    return deepcopy(state), note  # A migration may have put in a constant of the author's.


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value)}
    return value if isinstance(value, dict) else {}


def _has_identity(value: Any) -> bool:
    """Python shares small numbers and one-letter strings, so `is` says nothing about these."""
    return isinstance(value, list | dict) or (isinstance(value, str) and len(value) > 1)


class _Follower:
    """Recognises the values from before a migration. One that it has rewritten is plain JSON."""

    def __init__(self, state: Any, note: Note) -> None:
        self._root = deepcopy(state), note
        self._known: dict[int, tuple[Any, Note]] = {}  # By id: a copy as it was, and its note.
        self._alive: list[Any] = []  # So that no new value is given the id of a dropped one.
        self._remember(state, *self._root)

    def note_of(self, state: Any) -> Note:
        return self._follow(state, *self._root)

    def _remember(self, value: Any, copy: Any, note: Note) -> None:
        if _has_identity(value):
            self._known[id(value)] = copy, note
            self._alive.append(value)
        copies = _parts(copy)
        for key, part in _parts(value).items():
            self._remember(part, copies[key], note_of_part(note, key))

    def _follow(self, value: Any, old: Any, note: Note) -> Note:
        """`old` and `note` are what stood in the value's place. They count unless it has moved."""
        old, note = self._known.get(id(value), (old, note))
        secret: Note = {"secret": True} if "secret" in note else {}  # Rewritten, it is still one.
        if type(old) is not type(value) or not (isinstance(value, list | dict) or old == value):
            old, note = None, secret
        facts = {name: fact for name, fact in note.items() if name not in ("in", "each")}
        if "member" in facts and old != value:  # It may have become another of its union.
            facts["changed"] = True
        parts = _parts(value)
        old_parts = _parts(old)
        gone = [key for key in note.get("in", ()) if key in old_parts and key not in parts]
        inner = {}
        for key, part in parts.items():
            source = key
            if key not in old_parts and not _has_identity(part):  # It may have been renamed.
                source = next((each for each in gone if old_parts[each] == part), key)
            old_note = note_of_part(note, source)
            if found := self._follow(part, old_parts.get(source), old_note):
                inner[key] = found
        if inner:
            facts["in"] = inner
        return facts
