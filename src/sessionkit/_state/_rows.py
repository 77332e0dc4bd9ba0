"""A shortcut for rows: records of text, numbers and booleans, which are the bulk of most states.

A call for each field costs three times as much as one function for the whole class, so such a
function is generated, as attrs and cattrs do. It hands all that is unusual to the general form.
"""

from copy import copy
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from ._form import Form
from ._json import quote
from ._records import Record
from ._shapes import init_name, record_fields, runs_no_code

# For each annotation: when a value, @, needs no closer look, and its JSON inside an f-string.
_USUAL: list[tuple[type, str, str]] = [
    (str, "type(@) is str and len(@) < 1000", "quote(@)"),
    (int, "type(@) is int", "@"),
    (float, "type(@) is float and @ - @ == 0.0", "repr(@)"),  # Neither infinite nor NaN.
    (bool, "type(@) is bool", "words[@]"),
]
_WORDS = {True: "true", False: "false", None: "null"}

_SOURCE = """
def write_usual(values):
    texts = []
    try:
        for value in values:
            if type(value) is not cls:
                return None
            {get_attributes}
            if not ({are_usual}):
                return None
            texts.append(f'{json}')
    except (AttributeError, ValueError):
        return None
    return texts

def read_usual(rows):
    values = []
    try:
        for stored in rows:
            if type(stored) is not dict:
                return None
            {get_items}
            if not ({are_usual}):
                return None
            values.append(cls({arguments}))
    except KeyError:
        return None
    return values

def write(value, walk):
    texts = write_usual((value,))
    return texts[0] if texts else general.write(value, walk)

def read(stored, note):
    values = None if note else read_usual((stored,))
    return values[0] if values else general.read(stored, note)
"""


def _usual(hint: Any) -> tuple[str, str] | None:
    if get_origin(hint) in (Union, UnionType) and get_args(hint)[1:] == (NoneType,):
        inner = _usual(get_args(hint)[0])
        return inner and (f"(@ is None or {inner[0]})", f"words[@] if @ is None else {inner[1]}")
    return next(((test, text) for kind, test, text in _USUAL if kind is hint), None)


def with_shortcut(general: Record) -> Form:
    """Return a faster form for a class of rows, and `general` itself for any other class."""
    fields = record_fields(general.kind)
    if not fields or not runs_no_code(general.kind):
        return general
    attributes, items, tests, texts, positional, named = [], [], [], [], [], []
    for number, field in enumerate(fields):
        usual = _usual(field.type)
        if usual is None:
            return general
        variable = f"v{number}"
        attributes.append(f"{variable} = value.{field.name}")
        items.append(f"{variable} = stored[{field.name!r}]")
        tests.append(usual[0].replace("@", variable))
        texts.append(f"{quote(field.name)}:{{{usual[1].replace('@', variable)}}}")
        if field.kw_only:
            named.append(f"{init_name(field)}={variable}")
        else:
            positional.append(variable)
    source = _SOURCE.format(
        get_attributes="; ".join(attributes),
        get_items="; ".join(items),
        are_usual=" and ".join(tests),
        json="{{" + ",".join(texts) + "}}",
        arguments=", ".join(positional + named),
    )
    names = {"cls": general.kind, "general": general, "quote": quote, "words": _WORDS}
    exec(source, names)
    shortcut = copy(general)
    for method in ("write", "read", "write_usual", "read_usual"):
        setattr(shortcut, method, names[method])
    return shortcut
