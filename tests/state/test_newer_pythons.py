"""Spellings that only newer versions of Python have. Older ones leave these tests out."""

import sys
from datetime import date
from types import ModuleType

import pytest
from support.states import round_trip

from sessionkit import SessionStore, StateError

HEADER = """
import dataclasses, attrs, typing
from datetime import date
from sessionkit import SessionStore
"""


@pytest.fixture
def define(monkeypatch):
    def run(source):
        module = ModuleType("authors_module")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(HEADER + source, vars(module))
        return module

    return run


if sys.version_info >= (3, 14):

    @pytest.mark.parametrize(
        ("header", "default"),
        [
            ("@dataclasses.dataclass\nclass State:", " = None"),
            ("@dataclasses.dataclass\nclass State:", ""),
            ("@attrs.define\nclass State:", " = None"),
            ("class State(typing.TypedDict):", ""),
        ],
    )
    def test_an_unquoted_name_may_be_defined_after_the_store(define, header, default):
        module = define(f"""
{header}
    items: list[Item] | None{default}
    parent: State | None{default}

store = SessionStore(state=State)

@dataclasses.dataclass
class Item:
    due: date
    parts: list[Item]
""")
        item = module.Item(date.min, [module.Item(date.max, [])])
        state = module.State(items=[item], parent=module.State(items=None, parent=None))
        assert module.store.snapshot(module.store.create(state)).state == state

    def test_an_unquoted_name_that_is_never_defined_is_named(define):
        module = define("@dataclasses.dataclass\nclass State:\n    item: Unimported | None = None")
        with pytest.raises(StateError, match="Unimported"):
            SessionStore(state=module.State).create()


if sys.version_info >= (3, 12):

    def test_type_statements_and_type_parameters(define):
        module = define("""
type Tree[T] = T | list[Tree[T]]

@dataclasses.dataclass
class Box[T]:
    content: Tree[T]

@dataclasses.dataclass
class State:
    box: Box[date]
""")
        state = module.State(module.Box([date.min, [[date.max]]]))
        assert round_trip(module.State, state) == state
