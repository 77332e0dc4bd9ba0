import ast
import inspect
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest
from support.processes import ROOT

from sessionkit import SessionStore

SOURCE = ROOT / "src"
PUBLIC = ["", ".adapters", ".adapters.fastmcp", ".adapters.mcp", ".backends", ".status", ".testing"]

# Each may import those before it.
LAYERS = [
    *("_version", "_system", "_arguments", "_errors", "_config", "_values", "status"),
    *(
        "backends",
        "_engine",
        "_migration",
        "_state",
        "_live",
        "_files",
        "_store",
        "adapters",
        "__init__",
    ),
    *("_contract", "testing", "_cli", "__main__"),
]
FRAMEWORKS = {"mcp", "fastmcp", "starlette"}


def module_name(path):
    return ".".join(path.relative_to(SOURCE).with_suffix("").parts)


MODULES = {module_name(path): path for path in SOURCE.glob("sessionkit/**/*.py")}


def imports(path):
    """The modules that a file imports, those for type checkers and inside functions included."""
    package = module_name(path).rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                named = [f"{module}.{alias.name}", f"{module}.{alias.name}.__init__"]
                named += [module, f"{module}.__init__"]
                yield next((each for each in named if each in MODULES), module)


def test_imports_point_one_way():
    for name, path in MODULES.items():
        below = LAYERS[: LAYERS.index(name.split(".")[1]) + 1]
        if name == "sessionkit._engine._engine":  # Only when it finds an old format.
            below.append("_migration")
        found = [each.split(".") for each in imports(path)]
        assert {each[1] for each in found if each[0] == "sessionkit"} <= set(below), name
        is_a_frameworks = (
            path.stem in {*FRAMEWORKS, "_link_routes"} or path.parent.name == "_fastmcp"
        )
        assert is_a_frameworks or not FRAMEWORKS & {each[0] for each in found}, name


def test_no_imports_form_a_circle():
    order = TopologicalSorter({name: set(imports(path)) for name, path in MODULES.items()})
    assert set(order.static_order()) >= set(MODULES)


def test_few_lines_reach_into_another_objects_private_members():
    sources = [path.read_text(encoding="utf-8") for path in MODULES.values()]
    assert sum(source.count("SLF001") for source in sources) <= 20


def test_only_the_public_modules_lack_an_underscore():
    names = (each.removesuffix(".__init__") for each in MODULES)
    public = {name for name in names if "._" not in name}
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
    assert "attrs" in loaded and not loaded & {
        *FRAMEWORKS,
        "redis",
        "psycopg",
        "pydantic",
        "cryptography",
    }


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
    with SessionStore() as store, store.open("a") as session:
        document = store.document("d", load=print, save=print)
        handed_out = {
            "SessionStore.aio": store.aio,
            "Session.aio": session.aio,
            "Session.blobs": session.blobs,
            "Session.aio.blobs": session.aio.blobs,
            "SessionStore.document.result": document,
            "SessionStore.document.result.aio": document.aio,
            "SessionStore.live.result": store.live(lambda session: None),
        }
    for title, thing in handed_out.items():
        yield from members(f"sessionkit.{title}", type(thing))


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


@pytest.mark.long
def test_an_authors_server_passes_strict_type_checking(tmp_path):
    files = [Path(__file__).with_name("typed_server.py"), *ROOT.glob("examples/**/*.py")]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", *files],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
