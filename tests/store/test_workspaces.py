import os
import stat
from pathlib import Path
from unicodedata import normalize

import pytest
from support.processes import on
from support.waiting import until

from sessionkit import BackendError, SessionError, StateError

pytestmark = on("memory", "sqlite")


def upload(store, session_id="s"):
    with store.open(session_id) as session:
        path = session.file("data/a.csv")
        path.write_text("1")
        return session.workspace


def test_every_id_and_owner_gets_its_own_private_place_inside_the_root(stores, tmp_path):
    store = stores(workspace_root=tmp_path / "root")
    ids = ["a:b", "a_b", "A_B", "../x", "*", "CON", "/", ".", "\0", "x" * 512]
    places = {upload(store.for_owner(owner), each) for each in ids for owner in (None, "../ann")}
    assert len({str(each).lower() for each in places}) == 20
    assert all(each.is_relative_to(tmp_path / "root") for each in places)
    if os.name == "posix":
        assert {stat.S_IMODE(each.stat().st_mode) for each in places} == {0o700}


@pytest.mark.parametrize(
    "name",
    [
        "",
        ".",
        "..",
        "../x",
        "a/../../x",
        "..\\x",
        "/etc/x",
        "a\0",
        pytest.param("link/x", marks=pytest.mark.no_wine),
        "x" * 300,
    ],
)
def test_a_name_that_leaves_the_workspace_is_refused(make, tmp_path, name):
    with make().open("s") as session:
        (session.workspace / "link").symlink_to(tmp_path)
        with pytest.raises(SessionError, match="inside the workspace"):
            session.file(name)


@pytest.mark.windows
@pytest.mark.parametrize(
    "name", ["NUL", "com1.txt", "aux/a.csv", "a.csv:hidden", "why?.csv", "D:a"]
)
def test_a_name_that_windows_reserves_is_refused(make, name):
    with make().open("s") as session, pytest.raises(SessionError, match="plain name"):
        session.file(name)


@pytest.mark.parametrize("name", ["console.txt", "com10", "null/a.csv", ".env", "my report.tar.gz"])
def test_a_name_that_only_resembles_a_reserved_one_is_taken(make, name):
    with make().open("s") as session:
        session.file(name).write_text("1")
        assert (session.workspace / name).read_text() == "1"


@pytest.mark.parametrize("forms", [("NFC", "NFD"), ("NFD", "NFC")])
def test_a_file_is_found_however_its_accents_are_spelled(make, forms):
    written, asked = (normalize(form, "été/résumé.txt") for form in forms)
    with make().open("s") as session:
        session.file(written).write_text("1")
        assert session.file(asked).read_text() == "1"


@pytest.mark.parametrize("kept_as", [Path, str, Path.as_uri])
def test_a_state_with_a_path_in_the_workspace_is_not_forked(store, kept_as):
    with store.open("s") as session:
        session.state["files"] = [kept_as(session.file("a.csv"))]
    with pytest.raises(StateError, match="Keep the name"):
        store.fork("s")
    assert store.session_count() == 1
    with store.open("s") as session:
        session.state["files"] = ["a.csv"]
    assert upload(store, store.fork("s")) != upload(store)


@pytest.mark.linux
@pytest.mark.parametrize("root", [None, "~/files"])
def test_without_a_home_directory_only_local_files_are_refused(make, monkeypatch, tmp_path, root):
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)  # As under `docker run --user 12345`.
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    store = make(backend=None, workspace_root=root)
    with store.open("s") as session:
        session.blobs.put("a", b"content")
        for call in (session.file, session.blobs.path):
            with pytest.raises(BackendError, match=r"no home directory.*workspace_root"):
                call("a")
    store.prune()
    store.close()
    assert os.listdir() == []


def test_a_workspace_survives_clear_and_rollback_but_is_not_inherited(stores):
    store = stores()
    workspace = upload(store)
    with store.open("s") as session:
        session.clear()
    with pytest.raises(ZeroDivisionError), store.open("s") as session:
        session.file("b").touch()
        raise ZeroDivisionError
    assert sorted(each.name for each in workspace.iterdir()) == ["b", "data"]
    store.delete("s")
    with store.open("s") as session:
        assert list(session.workspace.iterdir()) == []


@pytest.mark.parametrize("ending", ["deleted", "evicted", "expired"])
def test_it_goes_with_its_session_after_on_end_has_seen_it(stores, clock, tmp_path, ending):
    seen = []
    store = stores(
        max_sessions=1,
        ttl=1000,
        on_end=lambda ended: seen.append((ended.reason, workspace.exists())),
    )
    workspace, outside = upload(store), tmp_path / "outside" / "keep"
    outside.mkdir(parents=True)
    (workspace / "link").symlink_to(outside.parent)
    (workspace / "data").chmod(0o500)
    clock.advance(1001 if ending == "expired" else 0)
    store.delete("s") if ending == "deleted" else store.record("other", "q", "a")
    assert (seen, workspace.exists(), outside.exists()) == ([(ending, True)], False, True)


def test_an_idle_server_removes_it_without_a_call(make, clock):
    workspace = upload(make(ttl=0.05))
    clock.advance(1)
    assert until(lambda: not workspace.exists())


def test_stores_that_share_a_root_leave_each_other_alone(make, place, tmp_path):
    root = tmp_path / "root"
    stores = [make(workspace_root=root), make(workspace_root=root, namespace=f"{place.namespace}2")]
    stores += [
        make(workspace_root=root, backend=backend) for backend in (None, tmp_path / "other.db")
    ]
    workspaces = {upload(store) for store in stores}
    assert [store.prune() for store in stores] == [0] * 4
    assert [each.exists() for each in workspaces] == [True] * 4


def test_what_a_killed_process_left_is_removed_and_a_live_sessions_never_is(
    make, place, children, tmp_path
):
    def server(store):
        with store.open("ended") as session:
            print(session.workspace)
        input()

    root = tmp_path / "root"
    child = children.with_store(place, server, options=f"workspace_root={str(root)!r}")
    left, store = Path(child.hear()), make(workspace_root=root)
    kept = upload(store)
    store.prune()
    assert left.exists()
    child.die()
    make(workspace_root=tmp_path / "another host").delete("ended")
    store.prune()
    assert (left.exists(), kept.exists()) == (False, True)
