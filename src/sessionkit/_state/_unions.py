"""The forms of unions."""

from collections.abc import Iterable
from typing import Any

from ._compare import plain
from ._form import FATAL, Form, Misfit, Note, Walk, path_of
from ._scalars import FLOAT, INTEGER, JSON_SCALARS, NONE, TEXT, Constant


class Optional(Form):
    """`None`, or a value of one form."""

    def __init__(self, form: Form) -> None:
        self.name = f"{form.name} | None"
        self.kind = form.kind
        self.form = form

    def write(self, value: Any, walk: Walk) -> str:
        if value is None:
            return "null"
        text = self.form.write(value, walk)
        if text == "null":  # An enum's member can have the value None.
            walk.add_note("some", True)
        return text

    def read(self, stored: Any, note: Note) -> Any:
        if stored is None and not (note and "some" in note):
            return None
        return self.form.read(stored, note)


class Union(Form):
    """The first member that takes the value. Unless that is a JSON scalar, a note names it."""

    def __init__(self, members: list[Form]) -> None:
        self.name = " | ".join(member.name for member in members)
        self.members: dict[str, Form] = {}
        for member in members:
            name = member.name
            while name in self.members:  # Two classes of one name.
                name += "'"
            self.members[name] = member
        self._scalars = {member.kind for member in members if member in (TEXT, INTEGER, FLOAT)}
        self._constants = [member for member in members if isinstance(member, Constant)]
        self._orders: dict[type, list[tuple[str, Form]]] = {}

    def write(self, value: Any, walk: Walk) -> str:
        size = walk.size
        closest: Misfit | None = None
        for name, member in self._order_for(value):
            try:
                text = member.write(value, walk)
            except Misfit as error:
                walk.rewind(size)
                if _is_closer(error, closest, member.kind is type(value)):
                    closest = error
                continue
            is_infinite = member is FLOAT and text.startswith('"')
            if walk.note or is_infinite or not self._stands_for_itself(plain(value)):
                # A recursive alias can put one union directly into another.
                walk.add_note("member", [name, *(walk.note or {}).get("member", ())])
            return text
        raise closest or self.misfit(value)

    def read(self, stored: Any, note: Note) -> Any:
        named = None
        if note and note.get("member"):
            name, *inner = note["member"]
            named = self.members.get(name)
            note = {**note, "member": inner}
            if named and "changed" not in note:
                return named.read(stored, note)
        if self._stands_for_itself(stored):
            return stored
        # It comes from a migration, from version 1.0, or from a time when this was no union.
        closest: Exception | None = None
        members = self.members.values()
        for member in sorted(
            members, key=lambda each: (_distance(each, stored), each is not named)
        ):
            try:
                return member.read(stored, note)
            except FATAL:
                raise
            except Exception as error:
                if _is_closer(error, closest, False):
                    closest = error
        raise closest or self.misfit(stored)

    def _stands_for_itself(self, value: Any) -> bool:
        if type(value) not in JSON_SCALARS:
            return False
        return type(value) in self._scalars or any(each.allows(value) for each in self._constants)

    def _order_for(self, value: Any) -> list[tuple[str, Form]]:
        """The members, beginning with those for the value's very class."""
        if type(value) not in self._orders:
            kind = type(plain(value))
            order = sorted(self.members.items(), key=lambda each: each[1].kind is not kind)
            self._orders[type(value)] = order
        return self._orders[type(value)]


def _is_closer(error: Exception, closest: Exception | None, has_the_class: bool) -> bool:
    """Whether an error says more than that no member fits: it got further into the value."""
    if closest is None:
        return has_the_class or bool(path_of(error))
    # A wrong tag, such as the role of a message, only shows that another member was meant.
    return (not _is_wrong_tag(error), len(path_of(error))) > (
        not _is_wrong_tag(closest),
        len(path_of(closest)),
    )


def _is_wrong_tag(error: Exception) -> bool:
    return len(path_of(error)) == 1 and str(error).startswith("expected Literal")


def _distance(member: Form, stored: Any) -> tuple[int, int]:
    """How many stored keys a class does not know, and how many of its own are missing."""
    if type(stored) is not dict or not hasattr(member, "keys"):
        return 0, 1
    keys = member.keys()
    return len(stored.keys() - keys), len(keys - stored.keys())


def union_of(forms: Iterable[Form]) -> Form:
    """One form for the values of several."""
    members: list[Form] = []
    for form in forms:
        members += [each for each in _alternatives(form) if each not in members]
    others = [member for member in members if member is not NONE]
    if len(members) == 1:
        return members[0]
    return Optional(others[0]) if len(others) == 1 else Union(members)


def _alternatives(form: Form) -> list[Form]:
    if isinstance(form, Optional):
        return [form.form, NONE]
    return list(form.members.values()) if isinstance(form, Union) else [form]
