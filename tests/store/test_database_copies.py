"""A database and a copy of it, which share one `workspace_root`."""

import shutil
import sqlite3
from contextlib import ExitStack, closing

import pytest
from support.processes import every_backend

from sessionkit import SessionConfig, SessionStore


@pytest.fixture
def store_at(tmp_path, clock):
    """Opens a SQLite file, which may begin as a copy of another store's."""
    with ExitStack() as stack:

        def open_store(name, copy_of=None, workspace_root=tmp_path / "root"):
            if copy_of:
                source, target = (sqlite3.connect(tmp_path / each) for each in (copy_of, name))
                with closing(source), closing(target):
                    source.backup(target)
            options = {"backend": tmp_path / name, "workspace_root": workspace_root, "clock": clock}
            return stack.enter_context(SessionStore(SessionConfig(ttl=1000), **options))

        yield open_store


def use(store, session_id="s"):
    with store.open(session_id) as session:
        session.file("a.txt").touch()
        return session.workspace


def as_made_by(release, workspace):
    if release != "2.0":
        shutil.rmtree(workspace.with_suffix(".users"), ignore_errors=True)
    if release == "1.0":
        workspace.with_suffix(".key").unlink()
    return workspace


by_each_release = pytest.mark.parametrize("release", ["1.0", "1.1", "2.0"])


@by_each_release
def test_a_sweep_leaves_the_workspaces_of_sessions_that_only_the_other_has(store_at, release):
    original = store_at("a.db")
    use(original)
    copy = store_at("b.db", copy_of="a.db")
    newer, trial = as_made_by(release, use(original, "newer")), use(copy, "trial")
    copy.prune()
    original.prune()
    assert (newer.exists(), trial.exists()) == (True, True)
    copy.delete("trial")
    assert list(trial.parent.glob(f"{trial.name}*")) == []


@by_each_release
@pytest.mark.parametrize("copy_uses_it", [False, True])
@pytest.mark.parametrize("ending", ["deleted", "expired"])
def test_an_ending_in_the_copy_leaves_the_originals(store_at, clock, release, copy_uses_it, ending):
    workspace = as_made_by(release, use(store_at("a.db")))
    copy = store_at("b.db", copy_of="a.db")
    if copy_uses_it:
        assert use(copy) == workspace
    copy.delete("s") if ending == "deleted" else clock.advance(1001)
    copy.prune()
    assert (copy.session_count(), (workspace / "a.txt").exists()) == (0, True)


@pytest.mark.parametrize("order", [list, reversed])
def test_a_workspace_that_both_have_used_goes_with_the_second_ending(store_at, order):
    original = store_at("a.db")
    workspace = use(original)
    copy = store_at("b.db", copy_of="a.db")
    use(copy)
    first, second = order([original, copy])
    first.delete("s")
    first.prune()
    assert (workspace / "a.txt").exists()
    second.delete("s")
    assert list(workspace.parent.iterdir()) == []


@pytest.mark.no_wine
def test_a_default_root_that_is_a_link_counts_as_shared(store_at, tmp_path):
    (tmp_path / "large disk").mkdir()
    for name in ("a.db", "b.db"):
        (tmp_path / f"{name}-sessionkit").mkdir()
        (tmp_path / f"{name}-sessionkit" / "workspaces").symlink_to(tmp_path / "large disk")
    workspace = use(store_at("a.db", workspace_root=None))
    store_at("b.db", copy_of="a.db", workspace_root=None).delete("s")
    assert (workspace / "a.txt").exists()


@every_backend
def test_one_database_under_two_addresses_leaves_nothing(make, place, tmp_path):
    backend = place.backend()
    backend.location = "another name of the host"
    first, second = make(workspace_root=tmp_path), make(workspace_root=tmp_path, backend=backend)
    workspace = use(first)
    assert use(second) == workspace
    second.delete("s")
    first.prune()
    assert list(workspace.parent.iterdir()) == []


@by_each_release
def test_erase_removes_an_owners_workspaces_from_before_a_move(store_at, tmp_path, release):
    old = store_at("a.db")
    use(old.for_owner("ann"), "replaced")
    old.export(tmp_path / "all.zip")
    names = ("ended", "live", "replaced")
    anns = [as_made_by(release, use(old.for_owner("ann"), name)) for name in names]
    bobs = as_made_by(release, use(old.for_owner("bob")))
    moved = store_at("b.db", copy_of="a.db")
    moved.for_owner("bob").delete("s")
    moved.for_owner("ann").delete("ended")
    moved.restore(tmp_path / "all.zip", overwrite=True)
    moved.for_owner("ann").erase()
    assert [each.exists() for each in (*anns, bobs)] == [False, False, False, True]


@by_each_release
def test_workspaces_that_move_with_their_sqlite_file_still_go(store_at, tmp_path, release):
    (tmp_path / "old").mkdir()
    store = store_at("old/a.db", workspace_root=None)
    as_made_by(release, use(store))
    store.close()
    (tmp_path / "old").rename(tmp_path / "new")
    (file,) = tmp_path.glob("new/**/a.txt")
    store_at("new/a.db", workspace_root=None).delete("s")
    assert list(file.parents[1].iterdir()) == []
