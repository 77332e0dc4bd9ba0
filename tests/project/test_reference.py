"""The docstrings and docs/api.md describe all that an author can reach, and nothing else."""

import inspect
import re
from importlib import import_module

import pytest
from support.processes import ROOT

from sessionkit import SessionStore

MODULES = ["", "adapters", "adapters.fastmcp", "adapters.mcp", "backends", "status", "testing"]
REFERENCE = (ROOT / "docs" / "api.md").read_text()


def handed_out():
    """Objects whose classes are not exported, but whose members an author calls."""
    with SessionStore() as store, store.open("a") as session:
        document = store.document("d", load=print, save=print)
        live = store.live(lambda session: None)
        return [
            store.aio,
            session.aio,
            session.blobs,
            session.aio.blobs,
            document,
            document.aio,
            live,
        ]


@pytest.fixture(scope="module")
def public():
    """Each public class, function, method and property, with its name."""
    modules = [import_module(f"sessionkit.{each}".rstrip(".")) for each in MODULES]
    found = [(name, getattr(module, name)) for module in modules for name in module.__all__]
    found = [(name, thing) for name, thing in found if callable(thing)]
    classes = [thing for _, thing in found if inspect.isclass(thing)]
    for cls in [*classes, *map(type, handed_out())]:
        for name, member in inspect.getmembers(cls):
            function = member.fget if isinstance(member, property) else member
            is_ours = str(getattr(function, "__module__", "")).startswith("sessionkit")
            if is_ours and inspect.isroutine(function) and not name.startswith(("_", "test_")):
                found.append((name, member))
    return found


def test_everything_public_has_a_docstring(public):
    def docstring(thing):
        # A method may inherit its docstring, but a class needs its own.
        return thing.__doc__ if inspect.isclass(thing) else inspect.getdoc(thing)

    things = [*(thing for _, thing in public), *map(type, handed_out())]
    assert [thing for thing in things if not docstring(thing)] == []


def test_the_reference_names_all_that_can_be_called(public):
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", REFERENCE))))
    assert {name for name, _ in public} - named == set()


def parameters(function):
    found = inspect.signature(function).parameters
    return [name for name in found if name != "self"]


def test_the_signatures_in_the_reference_are_the_real_ones(public):
    # What stands at the start of a line or in a table's first column defines a name.
    definitions = re.findall(r"(?m)^[\w.]+\([^`|]*?\)$|^\| [^|]*", REFERENCE)
    calls = re.findall(r"(\w+)\(((?:[^()]|\([^()]*\))*)\)", "\n".join(definitions))
    assert len(calls) > 50
    for name, arguments in calls:
        shown = re.findall(r"(?:^|,)\s*\**(\w+)", re.sub(r"\(.*?\)", "", arguments))
        things = [thing for each, thing in public if each == name]
        # The arguments of a decorator are those of its overloads.
        if name not in ("live", "inject"):
            assert shown in [parameters(thing) for thing in things if callable(thing)], name
