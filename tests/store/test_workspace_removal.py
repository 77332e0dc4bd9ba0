"""Workspaces go whatever is in them, and nothing else under `workspace_root` does."""

import inspect
import sys
from pathlib import Path

import pytest
from support.processes import on

from sessionkit import SessionError


@on("memory", "sqlite")
def test_an_authors_own_files_under_the_root_stay(make, tmp_path):
    root = tmp_path / "root"
    names = ("memory/notes/a.md", "memory/uv.lock", "copies/2026-01-02-old/a", "copies/uv.lock")
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    store = make(workspace_root=root)
    with store.open("a") as session:
        session.blobs.put("upload", session.file("upload").name.encode())
        session.blobs.path("upload")
    store.prune()
    assert [name for name in names if not (root / name).exists()] == []


@on("memory")
def test_an_endless_name_is_refused_without_being_resolved(make, monkeypatch):
    with make().open("a") as session, monkeypatch.context() as patch:
        patch.delattr(Path, "resolve")
        with pytest.raises(SessionError, match="not a file name"):
            session.file("a/" * 100_000)


@pytest.fixture
def short_stack():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 120)
    yield
    sys.setrecursionlimit(limit)


@on("sqlite")
@pytest.mark.posix  # Windows has no room for such a path.
def test_a_tree_deeper_than_the_stack_is_exported_restored_and_removed(make, tmp_path, short_stack):
    name = "a/" * 200 + "file"
    store = make(max_sessions=1)
    with store.open("deep") as session:
        session.file(name).write_text("content")
    store.export(tmp_path / "all.zip")
    store.delete("deep")
    store.restore(tmp_path / "all.zip")
    with store.open("deep") as session:
        workspace = session.workspace
        assert session.file(name).read_text() == "content"
    store.for_owner("ann").record("another", "Does this evict it?", "Yes.")
    assert not workspace.exists()
