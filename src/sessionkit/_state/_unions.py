"""The form of unions."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from ._compare import from_numpy
from ._form import Form, Note, Walk
from ._plain import Plain, optional
from ._problems import FATAL, Misfit, Unheard, path_of
from ._scalars import NONE, Native


class Union(Form):
    """The first member that takes the value. Unless that is a JSON scalar, a note names it."""

    def __init__(self, members: list[Form]) -> None:
        others = [member for member in members if member is not NONE]
        # Beside `None`, a single member needs no note.
        self._only = others[0] if len(others) == 1 else None
        self.kind = self._only and self._only.kind
        self.members: dict[str, Form] = {}
        members = [*others, NONE] if self._only else members
        self.name = " | ".join(member.name for member in members)
        for member in members:
            name = member.name
            while name in self.members:  # Two classes of one name.
                name += "'"
            self.members[name] = member
        self._natives = [member for member in members if isinstance(member, Native)]
        self.scalars = frozenset().union(*(member.scalars for member in self._natives))

    @cached_property
    def plain(self) -> Plain | None:
        return optional(self._only.plain) if self._only and self._only.plain else None

    def write(self, value: Any, note: Note, walk: Walk) -> Any:
        if self._only:
            data = None if value is None else self._only.write(value, note, walk)
            if data is None and value is not None:  # An enum's member can have the value None.
                note["some"] = True
            return data
        errors = []
        kind = type(from_numpy(value))
        for name, member in sorted(self.members.items(), key=lambda each: each[1].kind is not kind):
            try:
                data = walk.attempt(member.write, value, note, walk)
            except Misfit as error:
                note.clear()
                if member.kind is kind or path_of(error):
                    errors.append(error)
                continue
            if note or type(data) is not kind or not self._stands_for_itself(data):
                # A recursive alias can put one union directly into another.
                note["member"] = [name, *note.get("member", ())]
            return data
        raise max(errors, key=_closeness, default=self.misfit(value))

    def read(self, stored: Any, note: Note, walk: Walk) -> Any:
        if self._only:
            is_none = stored is None and "some" not in note
            return None if is_none else self._only.read(stored, note, walk)
        name = named = None
        if note.get("member"):
            name, *inner = note["member"]
            named = self.members.get(name)
            note = note | {"member": inner}
            if named and "changed" not in note:
                return named.read(stored, note, walk)
            # With a converter, version 1.1 named a union within this one as a whole.
            parts = [each for key, each in self.members.items() if f"| {key} |" in f"| {name} |"]
            if parts and not named:
                return union_of(parts).read(stored, note, walk)
        if self._stands_for_itself(stored):
            return stored
        # It comes from a migration, from version 1.0, or from a time when this was no union.
        errors = []
        members = self.members.values()
        for member in sorted(members, key=lambda each: (_distance(each, stored), each != named)):
            try:
                return member.read(stored, note, walk)
            except FATAL:
                raise
            except Exception as error:
                if path_of(error):
                    errors.append(error)
        if name and not named:
            raise Unheard(f"expected {self.name:.200}, found {name!s:.100}")
        raise max(errors, key=_closeness, default=self.misfit(stored))

    def _stands_for_itself(self, data: Any) -> bool:
        return any(each.allows(data) for each in self._natives)


def _closeness(error: Exception) -> tuple[bool, int]:
    """How far a member got. A wrong tag, such as a role, only shows that another was meant."""
    depth = len(path_of(error))
    return not (depth == 1 and str(error).startswith("expected Literal")), depth


def _distance(member: Form, stored: Any) -> tuple[int, int]:
    """How many stored keys a class does not know, and how many of its own are missing."""
    if type(stored) is not dict or not hasattr(member, "keys"):
        return 0, 1
    return len(stored.keys() - member.keys), len(member.keys - stored.keys())


def union_of(forms: Iterable[Form]) -> Form:
    """One form for the values of several."""
    members: dict[Form, None] = {}
    for form in forms:
        members |= dict.fromkeys(form.members.values() if isinstance(form, Union) else [form])
    return Union(list(members)) if len(members) > 1 else next(iter(members))
