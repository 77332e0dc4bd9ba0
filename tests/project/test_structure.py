import ast
import inspect
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

from support.processes import ROOT

SOURCE = ROOT / "src"
PUBLIC = ["", ".adapters", ".adapters.fastmcp", ".adapters.mcp", ".backends", ".status", ".testing"]

BASICS = {"_arguments", "_config", "_errors", "_values", "_version", "_system"}
MAY_IMPORT = {
    "_system": set(),
    "status": {"_arguments", "_system"},
    "backends": BASICS,
    "_state": BASICS,
    "_store": BASICS | {"_state", "backends"},
    "adapters": BASICS | {"_store", "backends", "status"},
    "_cli": BASICS | {"_state", "_store", "backends", "status"},
    "__init__": BASICS | {"_store"},
    "__main__": {"_cli"},
}
FRAMEWORKS = {"mcp", "fastmcp", "starlette", "anyio"}


def imports(path):
    package = ".".join(path.relative_to(SOURCE).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}".split(".") for alias in node.names)


def test_imports_point_one_way():
    for path in SOURCE.glob("sessionkit/**/*.py"):
        layer, found = path.relative_to(SOURCE).with_suffix("").parts[1], list(imports(path))
        assert {name[1] for name in found if name[0] == "sessionkit"} <= {
            layer,
            *MAY_IMPORT.get(layer, BASICS),
        }, path
        is_a_frameworks = path.stem in FRAMEWORKS or path.parent.name == "_fastmcp"
        assert is_a_frameworks or not FRAMEWORKS & {name[0] for name in found}, path


def test_only_the_public_modules_lack_an_underscore():
    modules = (
        ".".join(path.relative_to(SOURCE).with_suffix("").parts)
        for path in SOURCE.glob("sessionkit/**/*.py")
    )
    public = {name for each in modules if "._" not in (name := each.removesuffix(".__init__"))}
    assert public == {f"sessionkit{each}" for each in PUBLIC}


def test_nothing_optional_is_imported_until_it_is_used():
    script = """
import sys, sessionkit
assert "attrs" not in sys.modules
from sessionkit import *
from sessionkit.adapters import *
from sessionkit.backends import *
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "attrs" in loaded and not loaded & {*FRAMEWORKS, "redis", "psycopg", "pydantic"}


def signature(function):
    found = inspect.signature(function)
    text = str(
        inspect.Signature(
            [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
        )
    )
    return re.sub(r"<(?:built-in )?function (\w+).*?>", r"\1", text)


def surface():
    for module in (import_module(f"sessionkit{each}") for each in PUBLIC):
        for name in module.__all__:
            thing, title = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(thing):
                yield title + (signature(thing) if inspect.isfunction(thing) else "")
            elif issubclass(thing, Exception | str):
                yield f"{title}: {thing.__base__.__name__}"
            else:
                yield title + ("" if name == "Session" else signature(thing))
                yield from members(title, thing)
    yield from members(
        "sessionkit.SessionStore.aio", type(import_module("sessionkit").SessionStore().aio)
    )


def members(title, cls):
    for name, member in inspect.getmembers(cls):
        if not name.startswith(("_", "test_")):  # The contract's tests may change.
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            kind = " async" if inspect.iscoroutinefunction(member) else ""
            yield f"{title}.{name}{signature(member) if is_method else ''}{kind}"


def test_the_public_names_and_signatures_are_pinned():
    assert list(surface()) == Path(__file__).with_name("api.txt").read_text().splitlines()


def test_the_reference_names_everything_public():
    reference = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text()))
    names = {
        re.match(r"[\w.]+", line)[0].rpartition(".")[2]
        for line in surface()
        if ".SessionConfig." not in line
    }
    assert names <= reference


def test_an_authors_server_passes_strict_type_checking(tmp_path):
    files = [Path(__file__).with_name("typed_server.py"), *ROOT.glob("examples/**/*.py")]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", *files],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
