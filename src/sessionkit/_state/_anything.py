"""The form of `Any`, and so of dict state: the value's own class chooses, and a note names it."""

import math
from collections import abc
from typing import Any

from . import _mappings, _sequences
from ._compare import plain
from ._factories import Factories
from ._form import CONVERT_IT, Form, Misfit, Note, Walk, plain_twin, type_name
from ._json import quote
from ._scalars import JSON_SCALARS, SCALARS

_SCALARS_BY_NAME = {form.name: form for form in SCALARS.values()}


class Anything(Form):
    name = "Any"

    def __init__(self, factories: Factories) -> None:
        self.items = _sequences.Items(abc.Iterable, self)
        self.mapping = _mappings.Mapping(abc.Mapping, self, self, factories, is_open=True)

    def write(self, value: Any, walk: Walk) -> str:
        kind = type(value)
        if kind is str and len(value) < 1000:
            return quote(value)
        if kind is int or (kind is float and math.isfinite(value)):
            return repr(value)
        if kind is dict:
            return self.mapping.write_entries(value, walk)
        if kind is list:
            return _sequences.write_items(value, self.items.writers, walk)
        if form := SCALARS.get(kind):
            text = form.write(value, walk)
            if kind is float or kind not in JSON_SCALARS:
                walk.add_note("type", form.name)
            return text
        if kind in self.items.allowed:
            return self.items.write(value, walk)
        if kind in self.mapping.allowed:
            return self.mapping.write(value, walk)
        if (converted := plain(value)) is not value:
            return self.write(converted, walk)
        raise self.misfit(value)

    def read(self, stored: Any, note: Note) -> Any:
        if not note:
            return stored
        name = note.get("type")
        if name in _SCALARS_BY_NAME:
            return _SCALARS_BY_NAME[name].read(stored, note)
        if name in _mappings.KINDS:
            return self.mapping.read(stored, note)
        if type(stored) is dict:
            return self.mapping.read_entries(stored, note)
        return self.items.read(stored, note) if type(stored) is list else stored

    def misfit(self, value: object) -> Misfit:
        cause = f"this {type_name(value)} cannot be stored"
        twin = plain_twin(value)
        if type(value).__module__.startswith(("numpy", "pandas")):  # No annotation would help.
            instead = twin or "None or a value of Python's own"
            return Misfit(cause, f"Store {instead}, or keep it out of the state with @store.live.")
        remedy = f"Store {twin}, or name its class in an annotation of the state class."
        return Misfit(f"{cause} without an annotation", remedy if twin else CONVERT_IT)
