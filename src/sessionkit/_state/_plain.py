"""A guard that lets cattrs' stock hooks do the work where they lose nothing.

Most state is text, numbers and booleans, in lists, dicts and simple classes. One look at all
values of a kind together costs a fraction of a hook for each. What the guard does not pass goes to
the general form, which makes the notes and the errors.
"""

import math
from collections.abc import Callable
from itertools import chain
from operator import attrgetter
from types import GenericAlias, NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import attrs
import msgspec
from cattrs import Converter
from cattrs.fns import identity
from cattrs.gen import make_dict_structure_fn_from_attrs

from . import _shapes
from ._form import NO_NOTE, WALK, Form, Note, Walk, notes_inside

_DEEPEST = 30


class Shape(msgspec.Struct):
    """What a plain value looks like."""

    kinds: set[type]
    stored: Any  # The type against which msgspec checks its JSON.
    item: "Shape | None" = None  # Of a list or a dict.
    fields: list[tuple[Callable[[Any], Any], "Shape"]] = []
    has_class: bool = False
    is_frozen: bool = False
    has_dict: bool = False


_ANY = Shape({str, int, float, bool, NoneType, list, dict}, Any)
_ANY.item = _ANY
_TEXT = Shape({str}, str)


def shape_of(hint: Any, is_hooked: Callable[[Any], bool], outer: Any = ()) -> Shape | None:
    """The shape of an annotation, if it has one. `outer` has the classes around it."""
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if hint is Any:
        return _ANY
    if is_hooked(hint):
        return None
    if hint in (str, int, float, bool):
        return Shape({hint}, hint)
    if origin is list or (origin is dict and arguments[:1] == (str,) and not is_hooked(str)):
        item = shape_of(arguments[-1] if arguments else Any, is_hooked, outer)
        stored = item and origin[(*arguments[:-1], item.stored)]
        return item and Shape({origin}, stored, item, has_class=item.has_class)
    if origin in (Union, UnionType) and arguments[1:] == (NoneType,):
        inner = shape_of(arguments[0], is_hooked, outer)
        return inner and msgspec.structs.replace(
            inner, kinds=inner.kinds | {NoneType}, stored=inner.stored | None
        )
    is_class = isinstance(hint, type) and hint not in outer
    if not (is_class and _shapes.is_record(hint) and _shapes.is_simple(hint)):
        return None
    return _class_shape(hint, is_hooked, outer)


def _class_shape(hint: Any, is_hooked: Callable[[Any], bool], outer: Any = ()) -> Shape | None:
    hints = _shapes.field_hints(hint, outer)
    shapes = {name: shape_of(each, is_hooked, (*outer, hint)) for name, each in hints.items()}
    fields = {name: shape for name, shape in shapes.items() if shape}
    if len(fields) < len(shapes):
        return None
    stored_fields = [(name, shape.stored) for name, shape in fields.items()]
    return Shape(
        {hint},
        msgspec.defstruct("Stored", stored_fields, forbid_unknown_fields=True, gc=False),
        fields=[(attrgetter(name), shape) for name, shape in fields.items()],
        has_class=True,
        is_frozen=_shapes.is_frozen(hint),
        has_dict=hint.__dictoffset__ != 0,
    )


def _has_no_class(hint: Any) -> bool:
    is_class = isinstance(hint, type) and _shapes.has_fields(hint)
    return not is_class and all(map(_has_no_class, get_args(hint)))


def _structure_record(cls: Any, converter: Converter) -> Any:
    """All fields are there, which spares cattrs the defaults, and most need no hook."""
    arguments: dict[str, Any] = {
        field.name: attrs.field(
            type=field.type or Any,
            alias=getattr(field, "alias", field.name),
            kw_only=field.kw_only,
            converter=identity if _has_no_class(field.type) else None,
        )
        for field in sorted(_shapes.record_fields(cls), key=attrgetter("kw_only"))
    }
    attributes = _shapes.as_attributes(arguments)
    return make_dict_structure_fn_from_attrs(attributes, cls, converter)


# What has passed the guard is JSON already, but for its classes.
_CONVERTER = Converter(detailed_validation=False, prefer_attrib_converters=True)
_CONVERTER.register_unstructure_hook_func(_has_no_class, identity)
_CONVERTER.register_structure_hook_func(_has_no_class, lambda stored, _: stored)
_CONVERTER.register_structure_hook(float, lambda stored, _: stored)  # An int stays one.
_CONVERTER.register_structure_hook_factory(_shapes.is_record, _structure_record)


def guarded(hint: Any, form: Form, is_hooked: Callable[[Any], bool]) -> Form:
    """Return a faster form for an annotation that has parts, all of them plain."""
    shape = shape_of(hint, is_hooked)
    if shape and (shape.item or shape.fields) and hint is not Any:
        hooks = _CONVERTER.get_unstructure_hook(hint), _CONVERTER.get_structure_hook(hint)
        return Plain(hint, shape, form, *hooks)
    model = next(iter(get_args(hint)), None)
    if get_origin(hint) is not list or is_hooked(hint) or is_hooked(model):
        return form
    row = _shapes.is_model(model) and _shapes.is_simple(model) and _class_shape(model, is_hooked)
    if not row or any(field.has_class for _, field in row.fields):
        return form
    shape = Shape({list}, GenericAlias(list, row.stored), row)
    return PlainModels(model, shape, form, lambda rows: list(map(vars, rows)), _validate_each)


def _validate_each(rows: list[Any], model: Any) -> list[Any]:
    validate = model.__pydantic_validator__.validate_python
    return [validate(row) for row in rows]  # Not in one call, which lets no other thread run.


class Plain(Form):
    """A form with the guard before it."""

    def __init__(
        self, hint: Any, shape: Shape, general: Form, unstructure: Any, structure: Any
    ) -> None:
        self.name = general.name
        self._hint = hint
        self._shape = shape
        self._general = general
        self._unstructure = unstructure
        self._structure = structure

    def write(self, value: Any, walk: Walk) -> Any:
        if walk.labels or walk.unknown or not self._passes(value, walk):
            return self._general.write(value, walk)
        return self._unstructure(value)

    def read(self, stored: Any, note: Note) -> Any:
        if note or not self._fits(stored):
            return self._general.read(stored, note)
        return self._structure(stored, self._hint)

    def _fits(self, stored: Any) -> bool:
        try:
            msgspec.convert(stored, self._shape.stored)
        except (msgspec.ValidationError, UnicodeError):
            return False
        return not WALK.get().is_migrated

    def _passes(self, value: Any, walk: Walk) -> bool:
        """Whether a value has the shape, fits the room, and holds no object twice."""
        room = walk.room
        mutable: list[Any] = []
        batches: list[tuple[Any, list[Any], int]] = [(self._shape, [value], 0)]
        for shape, values, depth in batches:
            kinds = set(map(type, values))
            if depth > _DEEPEST or not kinds <= shape.kinds:
                return False
            for kind in kinds:
                group: Any = values
                if len(kinds) > 1:
                    group = [each for each in values if type(each) is kind]
                if kind is str:
                    room -= sum(map(len, group))
                elif kind is float:
                    if not math.isfinite(sum(group)):
                        return False
                elif kind is list or kind is dict:
                    room -= 2 * sum(map(len, group))
                    if room < 0:
                        return False
                    mutable += group
                    if kind is dict:
                        batches.append((_TEXT, list(chain.from_iterable(group)), depth))
                    items = map(dict.values, group) if kind is dict else group
                    batches.append((shape.item, list(chain.from_iterable(items)), depth + 1))
                elif shape.has_class and kind is not NoneType:
                    count = len(shape.fields) * len(group)
                    room -= 6 * count
                    if shape.has_dict and sum(map(len, map(vars, group))) != count:
                        return False
                    mutable += () if shape.is_frozen else group
                    for get, field in shape.fields:
                        batches.append((field, list(map(get, group)), depth))
        seen = dict(zip(map(id, mutable), mutable))  # noqa: B905 (a keyword makes it slower)
        if room < 0 or len(seen) < len(mutable) or not seen.keys().isdisjoint(walk.seen.keys()):
            return False
        walk.room = room
        walk.seen |= seen
        return True


class PlainModels(Plain):
    """A list of simple models, whose only notes say which fields were not set."""

    def write(self, value: Any, walk: Walk) -> Any:
        if walk.labels or walk.unknown or not self._passes(value, walk):
            return self._general.write(value, walk)
        given = list(map(attrgetter("__pydantic_fields_set__"), value))
        names = _shapes.field_names(self._hint)
        # Rows tend to be built alike, so the first one's note stands for all that have none.
        notes = {
            str(index): {"unset": [name for name in names if name not in each]}
            for index, each in enumerate(given)
            if each != given[0]
        }
        walk.note = {"in": notes} if notes else {}
        if unset := given and [name for name in names if name not in given[0]]:
            walk.note["each"] = {"unset": unset}
        return self._unstructure(value)

    def read(self, stored: Any, note: Note) -> Any:
        notes = notes_inside(note)
        usual: Note = note.get("each", NO_NOTE)
        is_plain = note.keys() <= {"in", "each"} and set(usual).union(*notes.values()) <= {"unset"}
        if not (is_plain and self._fits(stored)):
            return self._general.read(stored, note)
        models = self._structure(stored, self._hint)
        for index, model in enumerate(models if note else ()):
            own = notes.get(str(index), usual) if notes else usual
            model.__pydantic_fields_set__.difference_update(own.get("unset", ()))
        return models
